//! TPRN, the network that predicts a tree's sizes, class and branching from its crown's image, area and species group.

use rayon::prelude::*;

use super::engine::{Engine, Network, SessionSharing};
use super::models::{OnnxModel, TprnSettings};
use super::segment::Segment;
use super::tiles::PlanarImage;
use crate::common::error::{Error, InFile, Result};
use crate::common::input::catch_parser_panic;
use crate::scene::species::{ParameterSlot, SIZE_LIMITS, SpeciesGroup};
use crate::scene::{Estimate, GrowthOverrides, Limb, Provenance};

const BATCH_SIZE: usize = 8;
const CROP_PX: usize = 64;
/// Crop width divided by crown width. The margin includes some shadow and neighbouring crowns.
const CROP_SCALE: f32 = 1.5;
const FEATURE_COUNT: usize = 4;
/// Height and DBH, each with its interval, and one score per class. The growth parameters follow them.
const FIXED_OUTPUT_COUNT: usize = 9;
const CLASS_NAMES: [&str; 3] = ["conifer", "broadleaf", "dead"];

pub(super) struct TprnOutput {
    pub height_m: Estimate,
    pub dbh_cm: Estimate,
    /// The ID of the generic species with the highest class score.
    pub class_name: &'static str,
    pub growth_overrides: GrowthOverrides,
}

/// The layout of the outputs after the first `FIXED_OUTPUT_COUNT`.
pub(super) struct TprnOutputLayout {
    slots: Vec<ParameterSlot>,
    limb_count: usize,
}

pub(super) struct Tprn<'a> {
    model: &'a OnnxModel<TprnSettings>,
    network: Network<'a>,
    output_layout: TprnOutputLayout,
}

impl<'a> Tprn<'a> {
    pub fn new(engine: Engine, model: &'a OnnxModel<TprnSettings>) -> Result<Self> {
        let shapes = vec![vec![BATCH_SIZE, 3, CROP_PX, CROP_PX], vec![BATCH_SIZE, FEATURE_COUNT]];
        let network = catch_parser_panic(&model.path, || {
            Network::new(engine, &model.onnx, shapes, SessionSharing::PerThread).in_file(&model.path)
        })?;
        Ok(Self { model, network, output_layout: TprnOutputLayout::from_model(model)? })
    }

    /// The raw outputs for each of `crowns`. `group` is the species group, if `--species` was given.
    pub fn predict_tree_parameters(
        &self,
        tile: &PlanarImage,
        crowns: &[Segment],
        compute_area_m2: impl Fn(&Segment) -> f64 + Sync,
        group: Option<SpeciesGroup>,
    ) -> Result<Vec<Vec<f32>>> {
        let predict_batch = |batch: &[Segment]| -> Result<Vec<Vec<f32>>> {
            let (mut crops, mut features) = (Vec::new(), Vec::new());
            for crown in batch {
                tile.append_crop(
                    crown.bounds.center(),
                    CROP_SCALE * crown.bounds.size().max_element(),
                    CROP_PX,
                    &mut crops,
                );
                let [conifer, broadleaf] = [SpeciesGroup::Conifer, SpeciesGroup::Broadleaf]
                    .map(|candidate| f32::from(group == Some(candidate)));
                features.extend([compute_area_m2(crown).ln() as f32, crown.log_canopy_height, conifer, broadleaf]);
            }
            crops.resize(BATCH_SIZE * 3 * CROP_PX * CROP_PX, 0.0);
            features.resize(BATCH_SIZE * FEATURE_COUNT, 0.0);
            let outputs = catch_parser_panic(&self.model.path, || {
                self.network.run_inference(&[&crops, &features]).in_file(&self.model.path)
            })?;
            let output_count = self.output_layout.count_outputs();
            if outputs.len() % BATCH_SIZE != 0
                || outputs.len() < BATCH_SIZE * output_count
                || !outputs.iter().all(|value| value.is_finite())
            {
                return Err(Error::file(
                    &self.model.path,
                    "invalid TPRN output: wrong shape or non-finite values; see docs/models.md",
                ));
            }
            Ok(outputs
                .chunks(outputs.len() / BATCH_SIZE)
                .take(batch.len())
                .map(|outputs| outputs[..output_count].to_vec())
                .collect())
        };
        let batches: Vec<_> = crowns.par_chunks(BATCH_SIZE).map(predict_batch).collect::<Result<_>>()?;
        Ok(batches.into_iter().flatten().collect())
    }
}

impl TprnOutputLayout {
    pub fn from_model(model: &OnnxModel<TprnSettings>) -> Result<Self> {
        let parse_parameter = |name: &String| {
            ParameterSlot::from_name(name).ok_or_else(|| {
                Error::file(&model.path, format!("`parameters` lists the unknown Weber–Penn parameter {name}"))
            })
        };
        let slots = model.settings.parameters.iter().map(parse_parameter).collect::<Result<_>>()?;
        Ok(Self { slots, limb_count: model.settings.limbs.into() })
    }

    fn count_outputs(&self) -> usize {
        FIXED_OUTPUT_COUNT + self.slots.len() + 4 * self.limb_count
    }

    /// Returns `None` if `outputs` is shorter than the layout requires.
    pub fn decode_outputs(&self, outputs: &[f32]) -> Option<TprnOutput> {
        let outputs = outputs.get(..self.count_outputs())?;
        let decode_estimate = |size_index: usize| {
            let [min, max] = SIZE_LIMITS[size_index];
            let [value, low, high] =
                [0, 1, 2].map(|offset| f64::from(outputs[3 * size_index + offset]).clamp(min, max));
            Estimate { value, interval: Some([low, high]), source: Provenance::TPRN }
        };
        let best_class = CLASS_NAMES
            .iter()
            .zip(&outputs[6..])
            .max_by(|a, b| a.1.total_cmp(b.1))
            .expect("there is at least one class");
        // Rounded to the stored precision, so that a saved and reloaded tree generates the same mesh.
        let growth_values: Vec<_> =
            outputs[FIXED_OUTPUT_COUNT..].iter().map(|value| (value * 100.0).round() / 100.0).collect();
        let (parameters, points) = growth_values.split_at(self.slots.len());
        // A limb always starts on the trunk, so only the height of its predicted position is used.
        let limbs = points
            .as_chunks()
            .0
            .iter()
            .map(|&[_, _, rise, girth]| Limb { relative_height: rise, relative_diameter: girth });
        let growth_overrides = GrowthOverrides {
            parameters: self.slots.iter().copied().zip(parameters.iter().copied()).collect(),
            limbs: limbs.collect(),
            profile: None,
        };
        Some(TprnOutput {
            height_m: decode_estimate(0),
            dbh_cm: decode_estimate(1),
            class_name: best_class.0,
            growth_overrides,
        })
    }
}
