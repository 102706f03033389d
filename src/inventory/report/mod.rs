//! `report.html`: a self-contained page with a scene's statistics and their provenance.

mod map;

use std::collections::BTreeMap;
use std::fs;

use maud::{Html, html};

use crate::common::chart::Chart;
use crate::common::error::{InFile, Result};
use crate::common::output::Output;
use crate::common::page::{render_page, render_table};
use crate::scene::{Estimate, Plot, Provenance, REPORT_FILE, Scene, Stand, Thinning, Tree, TreeRef, Vitality};

/// Writes `scene` and its report into `output`, and publishes `output`.
pub fn save_scene_with_report(scene: &Scene, output: Output) -> Result<()> {
    let (output, page) = rayon::join(|| scene.write_to_staging(output), || render_report(scene));
    let (report_path, output) = output.map(|output| (output.path().join(REPORT_FILE), output))?;
    fs::write(&report_path, page).in_file(&report_path)?;
    output.publish().map(drop)
}

/// Creates histograms of the live trees' height, DBH and crown width.
pub fn create_size_histograms<'a>(trees: impl Iterator<Item = TreeRef<'a>>, plot: &Plot) -> [Chart; 3] {
    let trees = trees.filter(|tree| tree.taxon.get_vitality(&plot.library) == Vitality::Live);
    let (heights, dbhs, widths): (Vec<_>, Vec<_>, Vec<_>) =
        trees.map(|tree| (tree.sizes.height_m.value, tree.sizes.dbh_cm.value, tree.crown.width_m)).collect();
    [("Trees by height (m)", heights), ("Trees by DBH (cm)", dbhs), ("Trees by crown width (m)", widths)]
        .map(|(title, values)| Chart::histogram(title, &values))
}

/// Renders `report.html`.
pub fn render_report(scene: &Scene) -> String {
    let Scene { plot, trees } = scene;
    let title = plot.lineage.format_title().unwrap_or("Synthetic forest".to_owned());
    let has_detections = trees.iter().any(|tree| tree.detection.score.is_some());
    let body = html! {
        p.faint { (plot.georeference.crs.as_ref().map_or("No coordinate system".to_owned(), |crs| crs.format_label())) " · crownscape " (env!("CARGO_PKG_VERSION")) }
        dl.figures { @for (name, value) in scene.compute_stand().list_statistics() { div { dt { (name) } dd { (value) } } } }
        @if has_detections {
            p { "These figures count only trees whose crowns show from above. Trees under the canopy are missing, so the true stem count and basal area are higher." }
        }
        @if trees.iter().filter(|tree| tree.sizes.height_m.source == Provenance::TPRN).count() * 2 > trees.len() {
            p { "Heights and DBHs are estimated from the image alone, and in an unfamiliar forest can all be far off. A height raster (--chm or --dsm) or about ten measured trees (--field) corrects them." }
        }
        @for note in plot.lineage.list_notes() { p { (note) } }
        h2 { "Crowns" }
        (map::render_map(scene))
        @if !trees.is_empty() {
            h2 { "Sizes" }
            div.charts { @for chart in create_size_histograms(trees.iter().map(Tree::as_parts), plot) { (chart) } }
            (render_compartments(scene))
            h2 { "Species" }
            (render_species(scene))
            h2 { "How each value was obtained" }
            (render_methods(scene))
        }
    };
    render_page(&title, body)
}

fn group_trees<'a, Key: Ord>(trees: &'a [Tree], key: impl Fn(&'a Tree) -> Key) -> BTreeMap<Key, Vec<&'a Tree>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    trees.iter().for_each(|tree| groups.entry(key(tree)).or_default().push(tree));
    groups
}

/// Renders the statistics of each compartment, and a thinning comparison if any tree is marked.
fn render_compartments(Scene { plot, trees }: &Scene) -> Html {
    let compartments = Stand::from_compartments(trees, plot);
    let trees = || trees.iter().map(Tree::as_parts);
    html! {
        @if !compartments.is_empty() {
            h2 { "Compartments" }
            (render_table(&Stand::tabulate_stands(plot.compartments.iter().map(|part| part.name.as_str()).zip(&compartments))))
        }
        @if trees().any(|tree| Thinning::is_marked(&tree)) {
            h2 { "Thinning" }
            (render_table(&Thinning::tabulate_comparison(trees, plot, None)))
        }
    }
}

fn render_species(Scene { plot, trees }: &Scene) -> Html {
    let compute_mean_size =
        |trees: &[&Tree], size: fn(&Tree) -> f64| trees.iter().map(|tree| size(tree)).sum::<f64>() / trees.len() as f64;
    html! {
        table {
            tr { th { "Name" } th { "Trees" } th { "Mean height" } th { "Mean DBH" } th { "Grown as" } }
            @for (name, trees) in group_trees(trees, |tree| &tree.taxon.name) {
                tr {
                    td { (name) }
                    td { (trees.len()) }
                    td { (format!("{:.1} m", compute_mean_size(&trees, |tree| tree.sizes.height_m.value))) }
                    td { (format!("{:.1} cm", compute_mean_size(&trees, |tree| tree.sizes.dbh_cm.value))) }
                    td { (plot.library.describe_fallback(name).unwrap_or_else(|| plot.library.resolve_name(name).0.name.clone())) }
                }
            }
        }
    }
}

fn render_methods(Scene { plot, trees }: &Scene) -> Html {
    let size = |name: &str, unit: &str, size: fn(&Tree) -> &Estimate| {
        html! {
            tr { th { (name) } td {
                @for (source, trees) in group_trees(trees, |tree| &size(tree).source) {
                    @let widths: Vec<_> = trees.iter().filter_map(|tree| size(tree).interval).map(|[low, high]| high - low).collect();
                    div {
                        (trees.len()) " trees: " (source.format_description()) "."
                        @if !widths.is_empty() {
                            (format!(" Their 90% intervals are {:.1} {unit} wide on average.", widths.iter().sum::<f64>() / widths.len() as f64))
                        }
                    }
                }
            } }
        }
    };
    html! {
        table {
            tr { th { "Crown" } td {
                @for (source, trees) in group_trees(trees, |tree| &tree.crown.source) { div { (trees.len()) " trees: " (source.format_description()) "." } }
                "Its width is the mean of the east-west and north-south extents."
            } }
            (size("Height", "m", |tree| &tree.sizes.height_m))
            (size("DBH", "cm", |tree| &tree.sizes.dbh_cm))
            tr { th { "Species" } td { @for (source, trees) in group_trees(trees, |tree| &tree.taxon.source) { div { (trees.len()) " trees: " (source.format_description()) "." } } } }
            tr { th { "Crown base" } td { @for (source, trees) in group_trees(trees, |tree| &tree.sizes.crown_base_source) { div { (trees.len()) " trees: " (source.format_description()) "." } } } }
            tr { th { "Stand" } td { (Stand::EQUATIONS) } }
            @for (role, name) in &plot.lineage.models { tr { th { "Model for " (role) } td { (name) } } }
        }
    }
}
