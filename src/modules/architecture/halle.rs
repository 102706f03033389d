//! The paper's four Hallé models: their growth habits, known genera and branching parameters.

use serde::{Deserialize, Serialize};

use crate::geo::tokenize_name;
use crate::modules::named_enum::define_named_enum;
use crate::scene::GrowthOverrides;
use crate::scene::species::{Library, NameMatch, ParameterSlot};

define_named_enum! {
    /// An architectural model of Hallé, Oldeman and Tomlinson.
    #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
    pub(crate) enum HalleModel {
        /// Horizontal branches in whorls.
        Massart = "Massart",
        /// Upright branches in whorls.
        Rauh = "Rauh",
        /// Horizontal branches, borne continuously.
        Roux = "Roux",
        /// Upright branches, borne continuously.
        Attim = "Attim",
    }
}

/// Latin and English genus names. The first two of each model are from the paper, the others from botany texts.
const KNOWN_GENERA: [(HalleModel, &[&str]); 4] = [
    (HalleModel::Massart, &["picea", "spruce", "abies", "fir"]),
    (HalleModel::Rauh, &["pinus", "pine", "acer", "maple", "fraxinus"]),
    (HalleModel::Roux, &["populus", "aspen"]),
    (HalleModel::Attim, &["quercus", "oak", "eucalyptus"]),
];

/// The growth habits of a Hallé model, in the paper's terms.
#[derive(Serialize)]
pub(crate) struct GrowthHabits {
    /// The trunk's growth pattern.
    pub trunk: &'static str,
    /// The branches' orientation and arrangement.
    pub branches: &'static str,
    /// Rhythmic or continuous growth.
    pub growth: &'static str,
}

impl HalleModel {
    /// Looks up `name`, or its Latin name from the species library, in [`KNOWN_GENERA`].
    pub(crate) fn from_species_name(name: &str) -> Option<Self> {
        let find_model = |name: &str| {
            let name = tokenize_name(name);
            let first_and_last = [name.first()?, name.last()?];
            KNOWN_GENERA
                .iter()
                .find(|(_, genera)| first_and_last.iter().any(|word| genera.contains(&word.as_str())))
                .map(|entry| entry.0)
        };
        let library = Library::default();
        let (species, match_kind) = library.resolve_name(name);
        find_model(name).or(find_model(&species.latin_name).filter(|_| match_kind == NameMatch::Exact))
    }

    /// The model of a quadrant of P1 and P13.
    pub(crate) fn from_quadrant(high_p1: bool, high_p13: bool) -> Self {
        [[Self::Massart, Self::Roux], [Self::Rauh, Self::Attim]][usize::from(high_p1)][usize::from(high_p13)]
    }

    /// The model's growth habits.
    pub(crate) fn get_growth_habits(self) -> GrowthHabits {
        let upright = "orthotropic (upright), each like the trunk";
        let (trunk, branches, growth) = match self {
            Self::Massart => ("monopodial, indeterminate", "plagiotropic (level), in whorls", "rhythmic"),
            Self::Rauh => ("monopodial", upright, "rhythmic"),
            Self::Roux => {
                ("monopodial, indeterminate", "plagiotropic (level), monopodial, not leaf-like", "continuous")
            }
            Self::Attim => ("monopodial", upright, "more or less continuous"),
        };
        GrowthHabits { trunk, branches, growth }
    }

    /// Sets the model's Weber–Penn parameters in `overrides`, leaving the other parameters unchanged.
    pub(crate) fn apply_branching(self, overrides: &mut GrowthOverrides) {
        let (is_whorled, is_horizontal) =
            (matches!(self, Self::Massart | Self::Rauh), matches!(self, Self::Massart | Self::Roux));
        let select_by_orientation = |horizontal: f32, upright: f32| if is_horizontal { horizontal } else { upright };
        let values = [
            ("whorl.1", if is_whorled { 5.0 } else { 1.0 }),
            ("down_angle.1", select_by_orientation(85.0, 58.0)),
            ("down_angle_v.1", select_by_orientation(-14.0, -22.0)),
            ("curve.1", select_by_orientation(4.0, -30.0)),
            ("curve_back.1", 0.0),
            ("attraction_up", select_by_orientation(0.0, 1.0)),
        ];
        for (name, value) in values {
            let parameter = ParameterSlot::from_name(name).expect("the name is a valid Weber–Penn parameter");
            overrides.parameters.retain(|(other, _)| *other != parameter);
            overrides.parameters.push((parameter, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::HalleModel;

    #[test]
    fn paper_species_resolve_by_code_common_and_latin_name() {
        let names = ["PIAB", "Scots pine", "populus tremula L.", "Quercus robur", "Larix decidua", ""];
        let expected = [
            Some(HalleModel::Massart),
            Some(HalleModel::Rauh),
            Some(HalleModel::Roux),
            Some(HalleModel::Attim),
            None,
            None,
        ];
        assert_eq!(names.map(HalleModel::from_species_name), expected);
    }
}
