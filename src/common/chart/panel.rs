//! Draws charts and images in an egui panel.

use bevy_egui::egui::{self, Color32, Ui};
use egui_plot::{AxisHints, Bar, BarChart, GridInput, GridMark, Legend, Line, Plot, Points};
use image::RgbImage;

use super::{Chart, SeriesStyle, round_up_step};

/// Uploads `image` as an egui texture, which is freed when the handle is dropped.
pub fn load_texture(context: &egui::Context, image: &RgbImage) -> egui::TextureHandle {
    let colour_image = egui::ColorImage::from_rgb([image.width(), image.height()].map(|side| side as usize), image);
    context.load_texture("image", colour_image, egui::TextureOptions::LINEAR)
}

/// Creates a grid spacer with at most `max_intervals` equal intervals and a label at every tick.
fn create_grid_spacer(max_intervals: f64) -> impl Fn(GridInput) -> Vec<GridMark> {
    move |GridInput { bounds: (low, high), .. }| {
        let step = round_up_step((high - low) / max_intervals);
        let values = (0..=max_intervals as u32).map(|tick| ((low / step).ceil() + f64::from(tick)) * step);
        values.filter(|&value| value <= high).map(|value| GridMark { value, step_size: step }).collect()
    }
}

impl Chart {
    /// Draws the chart at the panel's full width, `height` points tall.
    pub fn show(&self, ui: &mut Ui, height: f32) {
        ui.label(&self.title);
        let mut plot = Plot::new(&self.title)
            .height(height)
            .allow_drag(false)
            .allow_scroll(false)
            .allow_zoom(false)
            .allow_boxed_zoom(false);
        let configure_axis = |hints: AxisHints<'static>, name: &str| vec![hints.label(name).label_spacing(4.0..=8.0)];
        plot = plot
            .custom_x_axes(configure_axis(AxisHints::new_x(), &self.axis_labels[0]))
            .custom_y_axes(configure_axis(AxisHints::new_y(), &self.axis_labels[1]))
            .show_grid(false)
            .x_grid_spacer(create_grid_spacer(6.0))
            .y_grid_spacer(create_grid_spacer(if self.row_labels.is_empty() {
                4.0
            } else {
                self.row_labels.len() as f64 + 2.0
            }));
        if self.series.iter().any(|series| !series.name.is_empty()) {
            plot = plot.legend(Legend::default());
        }
        if !self.row_labels.is_empty() {
            let get_row_label =
                |row: f64| self.row_labels.get(row as usize).filter(|_| row >= 0.0 && row.fract() == 0.0).cloned();
            plot = plot.y_axis_formatter(move |mark, _| get_row_label(mark.value).unwrap_or_default());
        }
        plot.show(ui, |plot| {
            for series in &self.series {
                let ([red, green, blue], name, points) = (series.colour.0, &series.name, series.points.clone());
                let colour = Color32::from_rgb(red, green, blue);
                let build_bar_chart = |create_bar: &dyn Fn([f64; 2]) -> Bar| {
                    BarChart::new(name, series.points.iter().map(|&point| create_bar(point).fill(colour)).collect())
                        .color(colour)
                };
                match series.mark {
                    SeriesStyle::Dots => plot.points(Points::new(name, points).color(colour).radius(1.6)),
                    SeriesStyle::Line => plot.line(Line::new(name, points).color(colour).width(1.8)),
                    SeriesStyle::Bars(width) => {
                        plot.bar_chart(build_bar_chart(&|[x, y]| Bar::new(x, y).width(0.85 * width)));
                    }
                    SeriesStyle::HorizontalBars => {
                        plot.bar_chart(build_bar_chart(&|[x, y]| Bar::new(y, x).width(0.8)).horizontal());
                    }
                }
            }
        });
    }
}
