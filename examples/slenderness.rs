//! An outside module: how slender each stem is, and so how likely to break in a storm.

use std::path::PathBuf;

use crownscape::bevy::prelude::*;
use crownscape::error::Result;
use crownscape::geo::Cell;
use crownscape::modules::{Host, ModuleAttributes, ModuleCommands, Outcome};
use crownscape::scene::{Sizes, Stage};
use crownscape::{clap, serde_json};

/// Height over DBH.
#[derive(Component)]
struct Slenderness(f64);

/// Count the stems that are at risk in a storm
#[derive(clap::Args)]
struct Arguments {
    scene: PathBuf,
    /// The slenderness from which a stem is at risk
    #[arg(long, default_value_t = 80.0)]
    limit: f64,
}

fn plugin(app: &mut App) {
    app.add_systems(Update, measure.in_set(Stage::Model))
        .add_tree_attribute("slenderness", |slenderness: &Slenderness| Cell::rounded(slenderness.0, 1))
        .add_subcommand("storm-risk", count);
    #[cfg(feature = "viewer")]
    crownscape::modules::ModulePanels::add_panel(app, "Storms", panel);
}

fn measure(mut commands: Commands, trees: Query<(Entity, &Sizes), Changed<Sizes>>) {
    for (tree, sizes) in &trees {
        commands.entity(tree).insert(Slenderness(100.0 * sizes.height_m.value / sizes.dbh_cm.value));
    }
}

fn count(Arguments { scene, limit }: Arguments, host: &Host) -> Result<Outcome> {
    let trees = host.load(&scene)?.trees;
    let at_risk = trees.iter().filter(|tree| tree.attributes.get("slenderness").number() >= Some(limit)).count();
    Ok(Outcome { summary: format!("{at_risk} stems are at risk."), json: serde_json::json!({ "at_risk": at_risk }) })
}

#[cfg(feature = "viewer")]
fn panel(InMut(ui): InMut<crownscape::egui::Ui>, trees: Query<&Slenderness>) {
    let values: Vec<_> = trees.iter().map(|slenderness| slenderness.0).collect();
    crownscape::chart::Chart::histogram("Stems by slenderness", &values).show(ui, 160.0);
}

fn main() -> std::process::ExitCode {
    crownscape::run_with(plugin)
}
