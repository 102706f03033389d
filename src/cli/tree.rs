//! `crownscape tree`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use bevy::math::{UVec2, Vec3Swizzles};
use image::{RgbImage, imageops};
use rayon::prelude::*;
use serde_json::json;

use super::parse_image_size;
use crate::common::error::{InFile, Result, check_range};
use crate::common::output::Output;
use crate::common::random::{SeededRng, mix_seed};
use crate::export::{MeshFormat, MeshScene};
use crate::geo::get_extension;
use crate::growth::{BREAST_HEIGHT_M, Detail, GeneratedTree, TreeMeasurements, generate_crown_outline};
use crate::modules::{Host, Outcome};
use crate::scene::species::{Library, SIZE_LIMITS, Species, check_sizes};
use crate::sensor::{PreviewDirection, render_preview};

const DEFAULT_DBH_CM: f64 = 35.0;
const OUTLINE_IRREGULARITY: f32 = 0.12;

/// Generate a tree of a species with the given sizes
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "Example:\n  crownscape tree \"Scots pine\" --height 24 --dbh 38 -o pine.glb"
)]
pub(super) struct Arguments {
    /// A common name, Latin name or USDA code, a species file, or Arbaro's XML
    #[arg(value_name = "SPECIES_OR_FILE")]
    species: String,
    /// The tree height. Omitted sizes are derived from the species' allometry
    #[arg(long, value_name = "M")]
    height: Option<f64>,
    /// The trunk diameter at 1.3 m
    #[arg(long, value_name = "CM")]
    dbh: Option<f64>,
    /// The mean of the crown's east-west and north-south extents
    #[arg(long, value_name = "M")]
    crown_width: Option<f64>,
    /// The height of the lowest leaves
    #[arg(long, value_name = "M")]
    crown_base: Option<f64>,
    /// Use only the Weber–Penn parameters, which is the default for an Arbaro file with no sizes
    #[arg(long, conflicts_with_all = ["height", "dbh", "crown_width", "crown_base"])]
    free: bool,
    /// The level of detail
    #[arg(long, value_enum, default_value = "full")]
    detail: Detail,
    /// The number of trees to generate, each with a different seed; their mean statistics are reported
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// Write the first tree as .glb, .obj or .png
    #[arg(short, long, value_name = "F")]
    output: Option<PathBuf>,
    /// The views in an image, from left to right
    #[arg(long, value_enum, value_delimiter = ',', default_value = "side,top")]
    views: Vec<PreviewDirection>,
    /// The size of each view
    #[arg(long, value_name = "WxH", default_value = "720x900", value_parser = parse_image_size)]
    size: UVec2,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        let mut library = Library::default();
        let name = library.register_name_or_path(&self.species)?;
        let species = library.resolve_name(&name).0;
        let claim_output = |path: &Path| match MeshFormat::from_path(path, "") {
            Ok(format) => format.claim_output(path, host.overwrite),
            Err(_) => Output::claim_file(path, host.overwrite),
        };
        let output = self.output.as_deref().map(claim_output).transpose()?;
        let sizes = self.resolve_sizes(species)?;
        let generate_tree = |index: u32| {
            let seed = mix_seed(host.seed, index.into());
            let Some([height_m, dbh_cm, width_m, crown_base_m]) = sizes else {
                return GeneratedTree::grow_unconstrained_tree(species, seed);
            };
            let outline = generate_crown_outline(width_m, OUTLINE_IRREGULARITY, &mut SeededRng::new(seed, 0));
            GeneratedTree::grow_fitted_tree(
                species,
                &TreeMeasurements { height_m, dbh_cm, crown_base_m, outline },
                0.0,
                seed,
            )
        };
        // The first tree also generates the species' textures, so it is not timed.
        let first = generate_tree(0)?;
        first.build_mesh(self.detail);
        let tree_statistics: Vec<_> = (0..self.count)
            .into_par_iter()
            .map(|index| measure_tree(|| generate_tree(index), self.detail))
            .collect::<Result<_>>()?;
        let [trunks, limbs, branches, twigs, clones, leaves, triangles, height_m, dbh_cm, width_m, milliseconds] =
            std::array::from_fn(|statistic_index| {
                tree_statistics.iter().map(|tree| tree[statistic_index]).sum::<f64>() / f64::from(self.count)
            });
        let stems = &[trunks, limbs, branches, twigs][..species.parameters.levels as usize];
        let json = json!({
            "species": species.id,
            "stems_per_level": stems,
            "split_clones": clones,
            "leaves": leaves,
            "triangles": triangles,
            "height_m": height_m,
            "dbh_cm": dbh_cm,
            "crown_width_m": width_m,
            "milliseconds_per_tree": milliseconds,
        });
        if let (Some(output), Some(path)) = (output, &self.output) {
            self.write_output(&first, path, &output.path())?;
            output.publish()?;
        }
        if let Some(note) = library.describe_fallback(&name) {
            eprintln!("{note}");
        }
        let summary = format!(
            "{}: {height_m:.1} m tall, DBH {dbh_cm:.1} cm, crown {width_m:.1} m wide; {:.0} stems, {leaves:.0} leaves, {triangles:.0} triangles in {milliseconds:.1} ms.",
            species.name,
            stems.iter().sum::<f64>() + clones
        );
        Ok(Outcome { summary, json })
    }

    /// Returns the height, DBH, crown width and crown base, or `None` for unconstrained growth.
    fn resolve_sizes(&self, species: &Arc<Species>) -> Result<Option<[f32; 4]>> {
        let given = [("--height", self.height), ("--dbh", self.dbh), ("--crown-width", self.crown_width)];
        if self.free || species.grows_freely && given.iter().all(|size| size.1.is_none()) && self.crown_base.is_none() {
            return Ok(None);
        }
        for ((name, size), [low, high]) in given.into_iter().zip(SIZE_LIMITS) {
            size.map_or(Ok(()), |size| check_range(name, size, low, high))?;
        }
        let allometry = &species.allometry;
        let inferred = self
            .height
            .map(|height_m| allometry.predict_dbh_from_height(height_m))
            .or(self.crown_width.map(|width_m| allometry.predict_dbh_from_crown_width(width_m)));
        let dbh_cm = self.dbh.or(inferred).unwrap_or(DEFAULT_DBH_CM);
        let height_m = self.height.unwrap_or_else(|| allometry.predict_height_m(dbh_cm));
        let width_m = self.crown_width.unwrap_or_else(|| allometry.predict_crown_width_m(dbh_cm));
        let base_m = self.crown_base.unwrap_or_else(|| allometry.predict_crown_base_m(height_m));
        check_sizes(height_m, dbh_cm, width_m, base_m)?;
        Ok(Some([height_m, dbh_cm, width_m, base_m].map(|size| size as f32)))
    }

    fn write_output(&self, tree: &GeneratedTree, name: &Path, path: &Path) -> Result<()> {
        if get_extension(name) != "png" {
            let mesh_scene = MeshScene::from_tree(tree, self.detail, json!({ "species": tree.species.name }));
            return MeshFormat::from_path(name, ".glb, .obj or .png")?.write_meshes(&mesh_scene, false, path);
        }
        let (mesh, mut image) =
            (tree.build_mesh(self.detail), RgbImage::new(self.size.x * self.views.len() as u32, self.size.y));
        for (&direction, view_index) in self.views.iter().zip(0..) {
            imageops::replace(
                &mut image,
                &render_preview(&mesh, direction, self.size.as_ivec2()),
                view_index * i64::from(self.size.x),
                0,
            );
        }
        std::fs::write(path, crate::common::image_codec::encode_png(&image)).in_file(name)
    }
}

/// Generates and meshes one tree, and returns its element counts, sizes and elapsed milliseconds.
fn measure_tree(generate_tree: impl Fn() -> Result<GeneratedTree>, detail: Detail) -> Result<[f64; 11]> {
    let start_time = Instant::now();
    let tree = generate_tree()?;
    let mesh = tree.build_mesh(detail);
    let milliseconds = 1000.0 * start_time.elapsed().as_secs_f64();
    let (skeleton, [low, high]) = (&tree.skeleton, mesh.compute_bounds());
    let [trunks, limbs, branches, twigs] = skeleton.count_stems_per_level().map(|count| count as f64);
    let [clones, leaves, triangles] =
        [skeleton.count_split_clones(), skeleton.leaves.len(), mesh.count_triangles()].map(|count| count as f64);
    let sizes =
        [high.y, 200.0 * skeleton.interpolate_trunk_radius(BREAST_HEIGHT_M), (high - low).xz().element_sum() / 2.0];
    let [height_m, dbh_cm, width_m] = sizes.map(f64::from);
    Ok([trunks, limbs, branches, twigs, clones, leaves, triangles, height_m, dbh_cm, width_m, milliseconds])
}
