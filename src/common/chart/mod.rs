//! Chart data, rendered as SVG in a report or with egui in a panel.

#[cfg(feature = "viewer")]
mod panel;
mod svg;

#[cfg(feature = "viewer")]
pub use panel::load_texture;

use crate::common::colour::Srgb;

/// The series colours, in order. Colour-blind safe, and legible on light and dark backgrounds.
pub const PALETTE: [Srgb; 10] = [
    Srgb([84, 150, 70]),
    Srgb([230, 150, 20]),
    Srgb([60, 140, 220]),
    Srgb([214, 80, 60]),
    Srgb([170, 110, 200]),
    Srgb([40, 180, 175]),
    Srgb([225, 130, 175]),
    Srgb([160, 115, 80]),
    Srgb([200, 195, 60]),
    Srgb([120, 130, 150]),
];
const MAX_BIN_COUNT: f64 = 24.0;
/// The maximum points in a scatter series, to limit overplotting and SVG size.
const MAX_SCATTER_POINTS: usize = 3000;

/// The rendering style of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SeriesStyle {
    /// A dot at each point.
    Dots,
    /// A line through the points.
    Line,
    /// A vertical bar of this width from zero to each point.
    Bars(f64),
    /// A horizontal bar from zero to each point, for a chart with [`Chart::row_labels`].
    HorizontalBars,
}

/// One data series of a chart.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// The legend label; an empty name is omitted from the legend.
    pub name: String,
    /// The mark type.
    pub mark: SeriesStyle,
    /// The stroke or fill colour.
    pub colour: Srgb,
    /// The data points; all coordinates are finite.
    pub points: Vec<[f64; 2]>,
}

/// A chart with two axes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chart {
    /// The caption.
    pub title: String,
    /// The labels of the x and y axes.
    pub axis_labels: [String; 2],
    /// Category labels for y = 0, 1, 2…; empty for a numeric y axis.
    pub row_labels: Vec<String>,
    /// The data series.
    pub series: Vec<Series>,
}

/// The smallest step of 1, 2 or 5 times a power of ten that is at least `min_step`.
pub fn round_up_step(min_step: f64) -> f64 {
    let exponent = min_step.log10().floor() as i32;
    let scale_digit =
        |digit: f64| if exponent < 0 { digit / 10f64.powi(-exponent) } else { digit * 10f64.powi(exponent) };
    [1.0, 2.0, 5.0].map(scale_digit).into_iter().find(|&step| step >= min_step).unwrap_or(scale_digit(10.0))
}

impl Chart {
    /// An empty chart.
    pub fn new(title: impl Into<String>, x_label: &str, y_label: &str) -> Self {
        Self { title: title.into(), axis_labels: [x_label, y_label].map(str::to_owned), ..Self::default() }
    }

    /// Adds a series in the palette's next colour.
    pub fn with_series(self, name: &str, mark: SeriesStyle, points: impl IntoIterator<Item = [f64; 2]>) -> Self {
        let colour = PALETTE[self.series.len() % PALETTE.len()];
        self.with_coloured_series(name, mark, colour, points)
    }

    /// Adds a series in `colour`. A scatter series is subsampled to at most `MAX_SCATTER_POINTS`.
    pub fn with_coloured_series(
        mut self,
        name: &str,
        mark: SeriesStyle,
        colour: Srgb,
        points: impl IntoIterator<Item = [f64; 2]>,
    ) -> Self {
        let points: Vec<_> = points.into_iter().filter(|[x, y]| x.is_finite() && y.is_finite()).collect();
        let stride = if mark == SeriesStyle::Dots { points.len() / MAX_SCATTER_POINTS + 1 } else { 1 };
        self.series.push(Series {
            name: name.to_owned(),
            mark,
            colour,
            points: points.into_iter().step_by(stride).collect(),
        });
        self
    }

    /// A histogram of non-negative `values`, with bins that start at zero and have a rounded width.
    pub fn histogram(title: &str, values: &[f64]) -> Self {
        let max_value = values.iter().copied().fold(1.0, f64::max);
        let step = round_up_step(max_value / MAX_BIN_COUNT);
        let mut bars: Vec<_> = (0..=(max_value / step) as usize).map(|bar| [(bar as f64 + 0.5) * step, 0.0]).collect();
        values.iter().for_each(|value| bars[(value / step) as usize][1] += 1.0);
        Self::new(title, "", "").with_series("", SeriesStyle::Bars(step), bars)
    }

    /// A scatter plot of `[measured, estimate]` pairs, with the identity line.
    pub fn from_estimate_pairs(title: &str, pairs: &[[f64; 2]]) -> Self {
        let max_value = pairs.as_flattened().iter().copied().fold(1.0, f64::max);
        let chart = Self::new(title, "Measured", "Estimated").with_series("", SeriesStyle::Dots, pairs.iter().copied());
        chart.with_coloured_series("", SeriesStyle::Line, PALETTE[9], [[0.0; 2], [max_value; 2]])
    }
}
