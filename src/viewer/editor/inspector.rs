//! The inspector panel: the selected tree's image crop, editable sizes and other attributes.

use bevy::math::DVec2;
use bevy::prelude::*;
use bevy_egui::egui::{self, Stroke, Ui};
use image::RgbImage;

use super::tools::TreeLookup;
use super::widgets;
use crate::common::chart::load_texture;
use crate::scene::species::SIZE_LIMITS;
use crate::scene::{Correction, Estimate, Plot, Provenance, Selection, Tree, TreeRef, compute_extents};
use crate::viewer::overlay::HIGHLIGHT_COLOUR;

const CROP_SIZE_PX: u32 = 180;

/// The cached crop texture, keyed by its centre and side length in map coordinates.
#[derive(Default)]
pub(super) struct CrownCrop(Option<([DVec2; 2], egui::TextureHandle)>);

pub(super) fn show_inspector_panel(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    trees: TreeLookup,
    selection: Res<Selection>,
    mut crop: Local<CrownCrop>,
) {
    let (selected, plot): (Vec<_>, _) =
        (selection.0.iter().filter_map(|&id| trees.get_tree(id)).collect(), &trees.plot);
    let Some(&tree) = selected.last() else { return drop(ui.label("Click a tree, or type its id in the toolbar.")) };
    ui.heading(if selected.len() > 1 {
        format!("Tree {} and {} more", tree.id.0, selected.len() - 1)
    } else {
        format!("Tree {}", tree.id.0)
    });
    crop.show_crop(ui, tree, plot);
    let mut queue_correction = |name: &str, edit_tree: &dyn Fn(Tree) -> Tree| {
        commands.queue(Correction::put(name, selected.iter().map(|tree| edit_tree(tree.to_tree()))));
    };
    let describe_estimate = |size: &Estimate| {
        size.interval.map_or(size.source.to_string(), |[low, high]| format!("{low:.1} to {high:.1}, {}", size.source))
    };
    let [height_range_m, dbh_range_cm, width_range_m] = SIZE_LIMITS.map(|[min, max]| min..=max);
    egui::Grid::new("sizes").num_columns(3).show(ui, |ui| {
        let finish_row = |ui: &mut Ui, note: &str| {
            ui.add(egui::Label::new(egui::RichText::new(note).weak()).truncate());
            ui.end_row();
        };
        ui.label("Species");
        widgets::show_species_menu(ui, &tree.taxon.name, &plot.library)
            .inspect(|name| queue_correction("Change species", &|tree| tree.with_user_species(name)));
        finish_row(ui, &tree.taxon.source.to_string());
        ui.label("Height");
        if let Some(height_m) = widgets::show_number_field(ui, tree.sizes.height_m.value, height_range_m, " m") {
            queue_correction("Change height", &|mut tree| {
                tree.sizes.set_height(Estimate::new(height_m, Provenance::USER));
                tree
            });
        }
        finish_row(ui, &describe_estimate(&tree.sizes.height_m));
        ui.label("DBH");
        if let Some(dbh_cm) = widgets::show_number_field(ui, tree.sizes.dbh_cm.value, dbh_range_cm, " cm") {
            queue_correction("Change DBH", &|mut tree| {
                tree.sizes.dbh_cm = Estimate::new(dbh_cm, Provenance::USER);
                tree
            });
        }
        finish_row(ui, &describe_estimate(&tree.sizes.dbh_cm));
        ui.label("Crown width");
        if let Some(width_m) = widgets::show_number_field(ui, tree.crown.width_m, width_range_m, " m") {
            queue_correction("Change crown width", &|tree| {
                Tree { crown: tree.crown.with_width(tree.position.0, width_m, Provenance::USER), ..tree }
                    .with_pixel_columns(plot)
            });
        }
        finish_row(ui, &tree.crown.source.to_string());
        ui.label("Crown base");
        if let Some(base_m) =
            widgets::show_number_field(ui, tree.sizes.crown_base_m, 0.0..=tree.sizes.height_m.value, " m")
        {
            queue_correction("Change crown base", &|mut tree| {
                tree.sizes.crown_base_m = base_m.min(0.95 * tree.sizes.height_m.value);
                tree.sizes.crown_base_source = Provenance::USER;
                tree
            });
        }
        finish_row(ui, &tree.sizes.crown_base_source.to_string());
    });
    tree.sizes
        .get_height_and_dbh()
        .iter()
        .any(|size| size.interval.is_some())
        .then(|| ui.weak("Ranges are 90% intervals."));
    plot.library.describe_fallback(&tree.taxon.name).map(|note| ui.weak(note));
    ui.separator();
    let columns = crate::scene::Column::list_for_attributes([tree.attributes]);
    let extra_columns = columns
        .iter()
        .filter(|column| !column.is_standard() || ["x", "y", "score", "crown_area_m2"].contains(&&*column.name));
    widgets::show_table(
        ui,
        false,
        extra_columns
            .map(|column| [column.name.to_string(), column.get_cell(tree).to_string()])
            .filter(|row| !row[1].is_empty()),
    );
}

impl CrownCrop {
    fn show_crop(&mut self, ui: &mut Ui, tree: TreeRef, plot: &Plot) {
        if !plot.imagery.is_available {
            return;
        }
        let side_m =
            1.7 * (compute_extents(&tree.crown.outline) * plot.georeference.frame.metres_per_unit).max_element();
        let view @ [centre, side] =
            [tree.position.0, side_m / plot.georeference.frame.metres_per_unit * DVec2::new(1.0, -1.0)];
        self.0.take_if(|(cached_view, _)| *cached_view != view);
        let (_, crop) = self.0.get_or_insert_with(|| {
            let pixel_from_map = plot.ground.map_from_pixel.inverse();
            let crop_image = RgbImage::from_fn(CROP_SIZE_PX, CROP_SIZE_PX, |x, y| {
                let pixel = pixel_from_map
                    .transform_point2(centre + side * (UVec2::new(x, y).as_dvec2() / f64::from(CROP_SIZE_PX) - 0.5))
                    - 0.5;
                image::imageops::interpolate_bilinear(&*plot.ground.image, pixel.x as f32, pixel.y as f32)
                    .unwrap_or(image::Rgb([0; 3]))
            });
            (view, load_texture(ui.ctx(), &crop_image))
        });
        let rect = ui.image(&*crop).rect;
        let to_screen = |point: &geo::Coord| {
            rect.lerp_inside(((DVec2::from(point.x_y()) - centre) / side + 0.5).as_vec2().to_array())
        };
        ui.painter_at(rect)
            .line(tree.crown.outline.exterior().coords().map(to_screen).collect(), Stroke::new(1.5, HIGHLIGHT_COLOUR));
    }
}
