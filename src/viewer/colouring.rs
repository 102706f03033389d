//! Filters and colours trees by any attribute.

use std::collections::{BTreeMap, BTreeSet};

use bevy::prelude::*;

use crate::common::chart::PALETTE;
use crate::common::colour::Srgb;
use crate::geo::CellType;
use crate::render::{TreeAppearance, TreeStyle};
use crate::scene::{Column, Stage, Thinning, TreeRef};

/// Control points of the Viridis colour map.
const COLOUR_RAMP: [Srgb; 5] =
    [Srgb([68, 1, 84]), Srgb([59, 82, 139]), Srgb([33, 145, 140]), Srgb([94, 201, 98]), Srgb([253, 231, 37])];
pub(super) const MISSING_VALUE_COLOUR: Srgb = Srgb([150, 150, 150]);
pub(super) const MARKED_COLOUR: Srgb = Srgb([240, 90, 20]);
/// The maximum class count of a legend. Less frequent values use `MISSING_VALUE_COLOUR`.
const MAX_CLASSES: usize = 30;

#[derive(Clone, PartialEq)]
pub(super) enum Legend {
    /// The colour ramp spans `range`, and values within `filter_range` are visible.
    Ramp { range: [f64; 2], filter_range: [f64; 2] },
    /// `values` lists each class with its tree count, and `hidden` lists the classes excluded by the filter.
    Classes { values: Vec<(String, usize)>, hidden: BTreeSet<String> },
}

/// The display mode of trees marked for thinning.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ThinningDisplay {
    Before,
    #[default]
    Marked,
    After,
}

#[derive(Resource, Clone, Default, PartialEq)]
pub(super) struct Colouring {
    pub attribute: Option<(Column, Legend)>,
    /// If true, the legend filters trees but does not override their colours.
    pub filter_only: bool,
    pub thinning_display: ThinningDisplay,
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<Colouring>()
        .add_systems(Update, update_tree_style.run_if(resource_changed::<Colouring>).in_set(Stage::Measure));
}

fn update_tree_style(colouring: Res<Colouring>, mut style: ResMut<TreeStyle>) {
    let colouring = colouring.clone();
    *style = TreeStyle::new(move |tree| match colouring.get_tree_colour(tree) {
        _ if !colouring.is_visible(tree) => TreeAppearance::Hidden,
        Some(colour) => TreeAppearance::Coloured(Color::srgb_u8(colour.0[0], colour.0[1], colour.0[2])),
        None => TreeAppearance::Natural,
    });
}

impl Legend {
    pub fn from_column<'a>(column: &Column, trees: impl Iterator<Item = TreeRef<'a>>) -> Self {
        let cells = trees.map(|tree| column.get_cell(tree));
        if column.kind != CellType::Text {
            let range = cells
                .filter_map(|cell| cell.number())
                .fold([f64::MAX, f64::MIN], |[min, max], value| [min.min(value), max.max(value)]);
            let range = if range[0] > range[1] { [0.0, 1.0] } else { range };
            return Self::Ramp { range, filter_range: range };
        }
        let mut counts = BTreeMap::new();
        cells.for_each(|cell| *counts.entry(cell.to_string()).or_insert(0) += 1);
        let mut values: Vec<_> = counts.into_iter().collect();
        values.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        values.truncate(MAX_CLASSES);
        Self::Classes { values, hidden: BTreeSet::new() }
    }

    pub fn sample_ramp(fraction: f32) -> Srgb {
        let position =
            if fraction.is_nan() { 0.5 } else { fraction.clamp(0.0, 0.9999) } * (COLOUR_RAMP.len() - 1) as f32;
        Srgb::from_linear(
            COLOUR_RAMP[position as usize]
                .to_linear()
                .lerp(COLOUR_RAMP[position as usize + 1].to_linear(), position.fract()),
        )
    }

    pub fn get_class_colour(index: usize) -> Srgb {
        Srgb::from_linear(PALETTE[index % PALETTE.len()].to_linear() * [1.0, 0.35, 1.8][index / PALETTE.len() % 3])
    }
}

impl Colouring {
    pub fn is_visible(&self, tree: TreeRef) -> bool {
        let passes_filter = match &self.attribute {
            Some((column, Legend::Ramp { range, filter_range })) if range != filter_range => {
                column.get_cell(tree).number().is_some_and(|value| (filter_range[0]..=filter_range[1]).contains(&value))
            }
            Some((column, Legend::Classes { hidden, .. })) if !hidden.is_empty() => {
                !hidden.contains(&column.get_cell(tree).to_string())
            }
            _ => true,
        };
        passes_filter && !(self.thinning_display == ThinningDisplay::After && Thinning::is_marked(&tree))
    }

    /// Returns the override colour of `tree`, or `None` for its natural colour.
    pub fn get_tree_colour(&self, tree: TreeRef) -> Option<Srgb> {
        if self.thinning_display == ThinningDisplay::Marked && Thinning::is_marked(&tree) {
            return Some(MARKED_COLOUR);
        }
        let (column, legend) = self.attribute.as_ref().filter(|_| !self.filter_only)?;
        let cell = column.get_cell(tree);
        let colour = match legend {
            Legend::Ramp { range: [min, max], .. } => {
                cell.number().map(|value| Legend::sample_ramp(((value - min) / (max - min)) as f32))
            }
            Legend::Classes { values, .. } => cell
                .as_text()
                .and_then(|text| values.iter().position(|(value, _)| value == text))
                .map(Legend::get_class_colour),
        };
        Some(colour.unwrap_or(MISSING_VALUE_COLOUR))
    }
}
