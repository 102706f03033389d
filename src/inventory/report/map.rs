//! The crowns' outlines over the ground image, as SVG.

use base64::prelude::{BASE64_STANDARD, Engine};
use image::imageops;
use maud::{Html, html};

use crate::common::image_codec;
use crate::scene::{Scene, Tree};

const MAX_SIDE_PX: f64 = 2048.0;
/// More outlines are illegible and make the page slow to scroll.
const MAX_OUTLINE_COUNT: usize = 20_000;

pub(super) fn render_map(Scene { plot, trees }: &Scene) -> Html {
    let (ground, size) = (&plot.ground, plot.ground.size());
    let display_size = (size * (MAX_SIDE_PX / size.max_element()).min(1.0)).as_uvec2().max(bevy::math::UVec2::ONE);
    let jpeg = match display_size == size.as_uvec2() {
        true => image_codec::encode_jpeg(&ground.image, 82),
        false => image_codec::encode_jpeg(&imageops::thumbnail(&*ground.image, display_size.x, display_size.y), 82),
    };
    let pixel_from_map = ground.map_from_pixel.inverse();
    let points = |tree: &Tree| -> String {
        let outline = tree.get_apparent_outline(plot);
        let pixels = outline.exterior().coords().map(|point| pixel_from_map.transform_point2(point.x_y().into()));
        pixels.map(|pixel| format!("{:.1},{:.1} ", pixel.x, pixel.y)).collect()
    };
    html! {
        @if trees.len() <= MAX_OUTLINE_COUNT {
            input #outlines type="checkbox" checked;
            label for="outlines" { " Outlines. Point at one for its tree's sizes." }
        } @else {
            p.faint { "There are too many crowns to outline here; open trees.gpkg in a GIS." }
        }
        svg.map viewBox={ "0 0 " (size.x) " " (size.y) } role="img" aria-label="The crowns over the image" {
            image width=(size.x) height=(size.y) preserveAspectRatio="none" href={ "data:image/jpeg;base64," (BASE64_STANDARD.encode(jpeg)) } {}
            @for tree in trees.iter().filter(|_| trees.len() <= MAX_OUTLINE_COUNT) {
                polygon points=(points(tree)) {
                    title {
                        (format!("Tree {}, {}: {:.1} m tall, DBH {:.0} cm, crown {:.1} m wide", tree.id.0, tree.taxon.name, tree.sizes.height_m.value, tree.sizes.dbh_cm.value, tree.crown.width_m))
                    }
                }
            }
        }
    }
}
