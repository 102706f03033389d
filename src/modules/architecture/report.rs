//! A model's validation as charts, tables and a page. The panel shows the same ones.

use std::collections::BTreeMap;

use maud::html;

use super::confusion::ClassificationMetrics;
use super::features::{FeatureGroup, compute_moments, get_feature_name};
use super::model::{SpeciesClass, SpeciesModel};
use crate::common::chart::{Chart, PALETTE, SeriesStyle};
use crate::common::page::{render_page, render_table};
use crate::modules::named_enum::NamedEnum;

fn format_percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

fn format_p_value(p: f64) -> String {
    if p < 1e-4 { "< 0.0001".to_owned() } else { format!("= {p:.4}") }
}

fn to_table_row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).to_vec()
}

impl SpeciesModel {
    /// The number of training trees.
    pub(crate) fn count_trees(&self) -> usize {
        self.species.iter().map(|species| species.pair_values.len()).sum()
    }

    /// Formats the nested accuracy and kappa as one sentence.
    pub(crate) fn format_accuracy_summary(&self) -> String {
        let (ClassificationMetrics { accuracy, kappa, .. }, tree_count, species_count) =
            (&self.nested_metrics, self.count_trees(), self.species.len());
        format!(
            "Nested accuracy {} (kappa {kappa:.2}) on {tree_count} trees of {species_count} species, in {} folds.",
            format_percent(*accuracy),
            self.folds
        )
    }

    /// A scatter plot of `best_pair`, with each species' mean ± standard deviation and lines at the overall mean.
    pub(crate) fn build_quadrant_chart(&self) -> Chart {
        let all_points: Vec<_> = self.species.iter().flat_map(|species| species.pair_values.iter().copied()).collect();
        let compute_axis_moments =
            |points: &[[f64; 2]]| [0, 1].map(|axis| compute_moments(points.iter().map(|point| point[axis])));
        let [x_range, y_range] = [0, 1].map(|axis| {
            [f64::min, f64::max].map(|reduce| all_points.iter().map(|point| point[axis]).fold(f64::NAN, reduce))
        });
        let [[mean_x, _], [mean_y, _]] = compute_axis_moments(&all_points);
        let mut chart = Chart::new(
            "Quadrants of the best pair, with each species' mean and standard deviation",
            &self.best_pair[0],
            &self.best_pair[1],
        )
        .with_coloured_series("", SeriesStyle::Line, PALETTE[9], x_range.map(|x| [x, mean_y]))
        .with_coloured_series("", SeriesStyle::Line, PALETTE[9], y_range.map(|y| [mean_x, y]));
        for (species, &colour) in self.species.iter().zip(PALETTE.iter().cycle()) {
            let ([[x, sd_x], [y, sd_y]], name) = (
                compute_axis_moments(&species.pair_values),
                format!("{} ({})", species.name, species.halle_model.get_name()),
            );
            let cross = [[x - sd_x, y], [x + sd_x, y], [x, y], [x, y - sd_y], [x, y + sd_y]];
            chart = chart
                .with_coloured_series(&name, SeriesStyle::Dots, colour, species.pair_values.clone())
                .with_coloured_series("", SeriesStyle::Line, colour, cross);
        }
        chart
    }

    /// The best accuracy at each size of subset, in each search.
    pub(crate) fn build_subset_size_chart(&self) -> Chart {
        let searches = self.paper_protocol.iter().map(|search| (&*search.name, &search.accuracy_by_size));
        let chart = Chart::new("Best accuracy by subset size, within the search", "Features", "Accuracy (%)");
        std::iter::once(("greedy", &self.accuracy_by_size)).chain(searches).fold(chart, |chart, (name, points)| {
            chart.with_series(name, SeriesStyle::Line, points.iter().map(|&[size, accuracy]| [size, 100.0 * accuracy]))
        })
    }

    /// The confusion matrix (rows are true species, columns predicted), with recall and precision.
    pub(crate) fn build_confusion_table(&self, confusion: &ClassificationMetrics) -> Vec<Vec<String>> {
        let format_fraction =
            |value: &Option<f64>| value.map_or("–".to_owned(), |value| format!("{:.0}%", 100.0 * value));
        let column_headers = (1..=self.species.len()).map(|number| format!("as {number}"));
        let mut rows = vec![
            to_table_row(["True species"]).into_iter().chain(column_headers).chain(to_table_row(["Recall"])).collect(),
        ];
        for (((species, counts), recall), number) in
            self.species.iter().zip(&confusion.confusion_matrix).zip(&confusion.recall).zip(1..)
        {
            rows.push(
                [
                    vec![format!("{number} {}", species.name)],
                    counts.iter().map(usize::to_string).collect(),
                    vec![format_fraction(recall)],
                ]
                .concat(),
            );
        }
        rows.push(
            to_table_row(["Precision"]).into_iter().chain(confusion.precision.iter().map(format_fraction)).collect(),
        );
        rows
    }

    fn build_feature_table(
        &self,
        group: FeatureGroup,
        get_moments: fn(&SpeciesClass) -> &BTreeMap<String, [f64; 2]>,
    ) -> Vec<Vec<String>> {
        let format_moments = |feature_moments: Option<&[f64; 2]>| {
            let count_decimals = |sd: f64| (1.0 - sd.max(1e-3).log10().floor()).max(0.0) as usize;
            feature_moments.map_or("–".to_owned(), |&[mean, sd]| format!("{mean:.*} ± {sd:.0$}", count_decimals(sd)))
        };
        let build_row = |name: &str| {
            let format_cell = |species: &SpeciesClass| format_moments(get_moments(species).get(name));
            to_table_row([name]).into_iter().chain(self.species.iter().map(format_cell)).collect()
        };
        let header = to_table_row(["Feature"])
            .into_iter()
            .chain(self.species.iter().map(|species| species.name.clone()))
            .collect();
        std::iter::once(header).chain(group.get_feature_indices().map(get_feature_name).map(build_row)).collect()
    }

    /// Renders the HTML report.
    pub(crate) fn render_report(&self) -> String {
        let (hyperparameters, selected_features) =
            (&self.classifier.hyperparameters, self.list_selected_feature_names());
        let metrics = [
            ("Nested accuracy", format_percent(self.nested_metrics.accuracy)),
            ("Kappa", format!("{:.2}", self.nested_metrics.kappa)),
            ("Trees", self.count_trees().to_string()),
            ("Point density (points/m²)", format!("{:.0}", self.density_per_m2)),
        ];
        let body = html! {
            dl.figures { @for (name, value) in metrics { div { dt { (name) } dd { (value) } } } }
            p { "Each of " (self.folds) " folds was classified by an SVM whose features and hyperparameters were selected without it. Expect lower accuracy in another forest or from another scanner." }
            @for note in &self.notes { p { (note) } }
            div.charts { (self.build_quadrant_chart()) (self.build_subset_size_chart()) }
            h2 { "Confusion matrix" }
            (render_table(&self.build_confusion_table(&self.nested_metrics)))
            p.faint { "The saved SVM has C = " (hyperparameters.cost) ", gamma = " (format!("{:.4}", hyperparameters.gamma)) " and " (selected_features.len()) " features, the most discriminative first: " (selected_features.join(", ")) "." }
            h2 { "Architecture" }
            @for SpeciesClass { name, halle_model, halle_source, .. } in &self.species {
                @let habits = halle_model.get_growth_habits();
                p {
                    strong { (name) ": " (halle_model.get_name()) } span.faint { " (" (halle_source) ")" } br;
                    "Trunk " (habits.trunk) ". Branches " (habits.branches) ". Growth " (habits.growth) "."
                }
            }
            @if !self.paper_protocol.is_empty() {
                h2 { "The paper's protocol" }
                p { "The best of every subset, by leave-one-out on the same trees that selected it. These accuracies are optimistically biased." }
                @for search in &self.paper_protocol {
                    p { strong { "Best of " (search.name) ": " (format_percent(search.confusion.accuracy)) } ", kappa " (format!("{:.2}", search.confusion.kappa)) ", with " (search.features.join(", ")) "." }
                    (render_table(&self.build_confusion_table(&search.confusion)))
                }
            }
            @for (group, name) in FeatureGroup::PARTITION {
                h2 { @if group == FeatureGroup::Own { "Additional features" } @else { "The paper's " (name) " features" } }
                p {
                    "Mean ± standard deviation by true species. "
                    @match self.manova.get(name) {
                        Some(test) => (format!("MANOVA: Wilks' lambda {:.4}, F({:.0}, {:.0}) = {:.1}, p {}.", test.wilks_lambda, test.degrees[0], test.degrees[1], test.f, format_p_value(test.p))),
                        None => "There are too few trees for a MANOVA of this feature group.",
                    }
                }
                (render_table(&self.build_feature_table(group, |species| &species.features)))
                details { summary { "By predicted species" } (render_table(&self.build_feature_table(group, |species| &species.features_as_classified))) }
            }
        };
        render_page("Species and architecture from LiDAR", body)
    }
}
