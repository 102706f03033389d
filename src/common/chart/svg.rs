//! Renders a chart as inline SVG.

use maud::{Html, Output, ToHtml, html};

use super::{Chart, SeriesStyle, round_up_step};

const PLOT_SIZE: [f64; 2] = [300.0, 190.0];
const ROW_HEIGHT: f64 = 15.0;

/// A linear axis whose limits are multiples of `step`.
struct Axis {
    limits: [f64; 2],
    tick_step: f64,
    length_px: f64,
}

impl Axis {
    fn from_values(values: impl Iterator<Item = f64>, length: f64) -> Self {
        let [low, high] = values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)]);
        let [low, high] = if low < high { [low, high] } else { [low.min(1e9) - 1.0, low.min(1e9) + 1.0] };
        let step = round_up_step((high - low) / 6.0);
        Self {
            limits: [(low / step + 1e-9).floor() * step, (high / step - 1e-9).ceil() * step],
            tick_step: step,
            length_px: length,
        }
    }

    fn scale_value(&self, value: f64) -> f64 {
        (10.0 * self.length_px * (value - self.limits[0]) / (self.limits[1] - self.limits[0])).round() / 10.0
    }

    fn compute_ticks(&self) -> Vec<(f64, String)> {
        let decimals = (-self.tick_step.log10().floor()).max(0.0) as usize;
        let values = (0..=((self.limits[1] - self.limits[0]) / self.tick_step).round() as u32)
            .map(|tick| self.limits[0] + f64::from(tick) * self.tick_step);
        values.map(|value| (self.scale_value(value), format!("{:.decimals$}", value + 1e-6 * self.tick_step))).collect()
    }
}

impl ToHtml for Chart {
    fn append_html_to(&self, output: &mut Output) {
        output.push(self.render_svg());
    }
}

impl Chart {
    fn render_svg(&self) -> Html {
        let corners = self.series.iter().flat_map(|series| {
            series.points.iter().flat_map(|&[x, y]| match series.mark {
                SeriesStyle::Bars(width) => [[x - width / 2.0, 0.0], [x + width / 2.0, y]],
                SeriesStyle::HorizontalBars => [[0.0, y], [x, y]],
                _ => [[x, y]; 2],
            })
        });
        let row_count = self.row_labels.len() as f64;
        let x_axis = Axis::from_values(corners.clone().map(|corner| corner[0]), PLOT_SIZE[0]);
        let y_axis = match self.row_labels.is_empty() {
            true => Axis::from_values(corners.map(|corner| corner[1]), PLOT_SIZE[1]),
            false => Axis { limits: [-0.5, row_count - 0.5], tick_step: 1.0, length_px: ROW_HEIGHT * row_count },
        };
        let row_ticks =
            self.row_labels.iter().zip(0..).map(|(name, row)| (y_axis.scale_value(row.into()), name.clone()));
        let y_ticks = if self.row_labels.is_empty() { y_axis.compute_ticks() } else { row_ticks.collect() };
        let left_margin = 24.0 + 6.0 * y_ticks.iter().map(|(_, text)| text.chars().count()).max().unwrap_or(0) as f64;
        let (x, y) = (|value| x_axis.scale_value(value), |value| y_axis.length_px - y_axis.scale_value(value));
        html! {
            figure {
                svg viewBox={ (-left_margin) " -10 " (PLOT_SIZE[0] + left_margin + 14.0) " " (y_axis.length_px + 44.0) } role="img" aria-label=(self.title) {
                    @for (offset, text) in &y_ticks {
                        path.rule d={ "M0 " (y_axis.length_px - offset) "H" (PLOT_SIZE[0]) } {}
                        text x="-5" y=(y_axis.length_px - offset) text-anchor="end" dominant-baseline="middle" { (text) }
                    }
                    @for (offset, text) in x_axis.compute_ticks() { text x=(offset) y=(y_axis.length_px + 14.0) text-anchor="middle" { (text) } }
                    text x=(PLOT_SIZE[0] / 2.0) y=(y_axis.length_px + 29.0) text-anchor="middle" { (self.axis_labels[0]) }
                    text transform={ "translate(" (10.0 - left_margin) " " (y_axis.length_px / 2.0) ") rotate(-90)" } text-anchor="middle" { (self.axis_labels[1]) }
                    @for series in &self.series {
                        @let path: String = series.points.iter().enumerate().map(|(index, &[data_x, data_y])| match series.mark {
                            SeriesStyle::Dots => format!("M{} {}h0", x(data_x), y(data_y)),
                            SeriesStyle::Line => format!("{}{} {}", if index == 0 { 'M' } else { 'L' }, x(data_x), y(data_y)),
                            SeriesStyle::Bars(width) => format!("M{} {}V{}H{}V{}Z", x(data_x - 0.45 * width), y(0.0), y(data_y), x(data_x + 0.45 * width), y(0.0)),
                            SeriesStyle::HorizontalBars => format!("M{} {}H{}V{}H{}Z", x(0.0), y(data_y - 0.4), x(data_x), y(data_y + 0.4), x(0.0)),
                        }).collect();
                        @match series.mark {
                            SeriesStyle::Dots => path.dots d=(path) stroke=(series.colour) {},
                            SeriesStyle::Line => path.curve d=(path) stroke=(series.colour) {},
                            _ => path d=(path) fill=(series.colour) {},
                        }
                    }
                }
                figcaption {
                    (self.title)
                    @for series in self.series.iter().filter(|series| !series.name.is_empty()) {
                        " " span.key { span style={ "color:" (series.colour) } { "■ " } (series.name) }
                    }
                }
            }
        }
    }
}
