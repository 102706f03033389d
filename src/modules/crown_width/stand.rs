//! Sample plots, and the tree and stand variables that a curve can depend on.

use serde::{Deserialize, Serialize};

use crate::modules::named_enum::{NamedEnum, define_named_enum};
use crate::scene::{Field, StandVariables, compute_basal_area_m2};

/// Reineke's index is the stem count that the stand would have at this Dq, ten inches.
const REINEKE_DBH_CM: f64 = 25.4;
const REINEKE_SLOPE: f64 = 1.605;

define_named_enum! {
    /// A covariate. Its name in files and options is that of its column.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub(crate) enum Covariate {
        /// The tree's height.
        HeightM = "height_m",
        /// The crown base height.
        CrownBaseM = "crown_base_m",
        /// The mean height of the dominant trees.
        HdomM = "hdom_m",
        /// The mean DBH of the dominant trees.
        DdomCm = "ddom_cm",
        /// The quadratic mean DBH.
        DqCm = "dq_cm",
        /// The basal area.
        BaM2PerHa = "ba_m2_per_ha",
        /// The basal area of trees with a larger DBH than this one.
        BalM2PerHa = "bal_m2_per_ha",
        /// The stem count.
        NPerHa = "n_per_ha",
        /// Height over DBH.
        Hdr = "hdr",
        /// DBH over Dq.
        Dqmd = "dqmd",
        /// The relative spacing index: the mean distance between stems over dominant height.
        Rsi = "rsi",
        /// Reineke's stand density index.
        Sdi = "sdi",
    }
}

impl Covariate {
    /// The number of variants.
    pub(crate) const COUNT: usize = 12;

    /// Iterates over all variants.
    pub(crate) fn iter_all() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied()
    }

    /// The symbol used in equations.
    pub(crate) fn get_symbol(self) -> &'static str {
        ["H", "HCB", "HDOM", "DDOM", "Dq", "BA", "BAL", "N", "HDR", "DQMD", "RSI", "SDI"][self as usize]
    }

    /// Whether the variable differs between the trees of a plot.
    pub(crate) fn is_tree_level(self) -> bool {
        matches!(self, Self::HeightM | Self::CrownBaseM | Self::BalM2PerHa | Self::Hdr | Self::Dqmd)
    }

    /// The corresponding table field.
    pub(crate) fn to_field(self) -> Field {
        use Field::*;
        [Height, CrownBase, Hdom, Ddom, Dq, BaM2PerHa, BalM2PerHa, NPerHa, Hdr, Dqmd, Rsi, Sdi][self as usize]
    }

    /// Describes the input from which this variable can be read or computed.
    pub(crate) fn describe_required_input(self) -> String {
        let alternative = match self {
            Self::HdomM | Self::Hdr => ", or the trees' heights",
            Self::BaM2PerHa | Self::BalM2PerHa | Self::NPerHa | Self::Sdi => ", or --plot-area",
            Self::Rsi => ", or the trees' heights and --plot-area",
            _ => "",
        };
        format!("a column {}{alternative}", self.get_name())
    }
}

/// One live tree.
#[derive(Clone, Debug)]
pub(crate) struct InventoryStem {
    /// The index of the table row or scene tree.
    pub index: usize,
    /// The diameter at 1.3 m.
    pub dbh_cm: f64,
    /// The crown width, if it was measured.
    pub width_m: Option<f64>,
    /// Each [`Covariate`] that is known.
    pub covariate_values: [Option<f64>; Covariate::COUNT],
    /// Whether the tree is of the species being modelled. Others count only towards the stand variables.
    pub is_target_species: bool,
}

impl InventoryStem {
    /// Creates a stem with no covariates.
    pub(crate) fn new(index: usize, dbh_cm: f64, width_m: Option<f64>) -> Self {
        Self { index, dbh_cm, width_m, covariate_values: [None; Covariate::COUNT], is_target_species: true }
    }

    /// Returns the value of `variable`, if known.
    pub(crate) fn get_variable(&self, variable: Covariate) -> Option<f64> {
        self.covariate_values[variable as usize]
    }

    /// Sets `variable` unless it already has a value.
    pub(crate) fn set_missing_variable(&mut self, variable: Covariate, value: Option<f64>) {
        self.covariate_values[variable as usize] = self.get_variable(variable).or(value);
    }

    /// Computes the missing variables that are functions of this stem's other variables.
    fn derive_indices(&mut self) {
        use Covariate::*;
        let [stems_per_ha, dq_cm, hdom_m] = [NPerHa, DqCm, HdomM].map(|variable| self.get_variable(variable));
        self.set_missing_variable(Hdr, self.get_variable(HeightM).map(|height_m| height_m / self.dbh_cm));
        self.set_missing_variable(Dqmd, dq_cm.map(|dq_cm| self.dbh_cm / dq_cm));
        self.set_missing_variable(
            Rsi,
            stems_per_ha.zip(hdom_m).map(|(density, hdom_m)| (10_000.0 / density).sqrt() / hdom_m),
        );
        self.set_missing_variable(
            Sdi,
            stems_per_ha.zip(dq_cm).map(|(density, dq_cm)| density * (dq_cm / REINEKE_DBH_CM).powf(REINEKE_SLOPE)),
        );
    }
}

/// The trees of one plot, sorted by descending DBH.
#[derive(Clone, Debug)]
pub(crate) struct SamplePlot {
    /// The plot's name.
    pub name: String,
    /// The trees to model.
    pub stems: Vec<InventoryStem>,
}

impl SamplePlot {
    /// Computes the missing variables where possible, then retains the trees of the target species.
    pub(crate) fn from_stems(name: String, mut stems: Vec<InventoryStem>, area_ha: Option<f64>) -> Self {
        use Covariate::*;
        let get_sort_key = |stem: &InventoryStem| {
            [stem.dbh_cm, stem.get_variable(HeightM).unwrap_or(0.0), stem.width_m.unwrap_or(0.0)]
        };
        stems.sort_by(|a, b| get_sort_key(b).partial_cmp(&get_sort_key(a)).unwrap_or(std::cmp::Ordering::Equal));
        let stand = StandVariables::from_stems(
            stems.iter().map(|stem| (stem.dbh_cm, stem.get_variable(HeightM))).collect(),
            area_ha,
        );
        let computed = [
            (HdomM, stand.dominant_height_m.or_else(|| stems.iter().find_map(|stem| stem.get_variable(HeightM)))),
            (DdomCm, stand.dominant_dbh_cm),
            (DqCm, stand.quadratic_mean_dbh_cm),
            (BaM2PerHa, stand.basal_area_m2_per_ha),
            (NPerHa, stand.stems_per_ha),
        ];
        // A plot-level value is often present only in the plot's first row.
        let find_input_value = |variable| stems.iter().find_map(|stem| stem.get_variable(variable));
        let plot_values: Vec<_> = (computed.into_iter().chain([(Rsi, None), (Sdi, None)]))
            .map(|(variable, computed)| (variable, find_input_value(variable).or(computed)))
            .collect();

        let mut larger_basal_area_m2 = 0.0;
        for dbh_group in stems.chunk_by_mut(|a, b| a.dbh_cm == b.dbh_cm) {
            for stem in dbh_group.iter_mut() {
                plot_values.iter().for_each(|&(variable, value)| stem.set_missing_variable(variable, value));
                stem.set_missing_variable(BalM2PerHa, area_ha.map(|area_ha| larger_basal_area_m2 / area_ha));
                stem.derive_indices();
            }
            larger_basal_area_m2 += dbh_group.len() as f64 * compute_basal_area_m2(dbh_group[0].dbh_cm);
        }
        stems.retain(|stem| stem.is_target_species);
        Self { name, stems }
    }

    /// Sets the missing variables of `stem`, which is not among `stems`, without updating the plot's own.
    pub(crate) fn fill_variables(&self, stem: &mut InventoryStem) {
        use Covariate::*;
        let Some(first) = self.stems.first() else { return };
        for variable in Covariate::iter_all().filter(|variable| !variable.is_tree_level()) {
            stem.set_missing_variable(variable, first.get_variable(variable));
        }
        let next_smaller = self.stems.get(self.stems.partition_point(|other| other.dbh_cm > stem.dbh_cm));
        stem.set_missing_variable(
            BalM2PerHa,
            next_smaller.map_or(first.get_variable(BaM2PerHa), |other| other.get_variable(BalM2PerHa)),
        );
        stem.derive_indices();
    }

    /// The trees whose crowns were measured.
    pub(crate) fn iter_measured(&self) -> impl Iterator<Item = &InventoryStem> {
        self.stems.iter().filter(|stem| stem.width_m.is_some())
    }
}

/// The trees of all plots whose crowns were measured.
pub(crate) fn iter_measured_stems(plots: &[SamplePlot]) -> impl Iterator<Item = &InventoryStem> {
    plots.iter().flat_map(SamplePlot::iter_measured)
}

/// The minimum and maximum of `values`.
pub(crate) fn compute_range(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    values.into_iter().fold([f64::MAX, f64::MIN], |[min, max], value| [min.min(value), max.max(value)])
}
