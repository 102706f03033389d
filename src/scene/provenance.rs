//! The provenance of a value: a fixed class for program logic, and a free-form method id for display.

use std::borrow::Cow;
use std::fmt;

/// The reliability class of a value, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ProvenanceClass {
    /// Computed from the tree's other values or from other trees. Never used as training data.
    Modelled,
    /// Inferred from an observation of this tree, such as its crown in an image.
    Estimated,
    /// Observed directly, or entered by the user. Never overwritten by a value of another class.
    Measured,
}

/// A post-processing step applied to a method's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Refinement {
    FieldCalibration,
    /// The outline's shape was predicted; the crown width is unchanged.
    CrownProfile,
}

/// The origin of one value. The `*_source` columns store its `Display` form.
///
/// ```
/// use crownscape::scene::{Provenance, ProvenanceClass};
///
/// let method = Provenance::new(ProvenanceClass::Modelled, "growth-model");
/// assert_eq!(method.to_string(), "modelled:growth-model");
/// assert_eq!(Provenance::parse("modelled:growth-model"), method);
/// assert!(Provenance::parse("field").is_measured());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Provenance {
    method: Cow<'static, str>,
    refinement: Option<Refinement>,
    class: ProvenanceClass,
}

const CLASS_NAMES: [(ProvenanceClass, &str); 3] = [
    (ProvenanceClass::Modelled, "modelled"),
    (ProvenanceClass::Estimated, "estimated"),
    (ProvenanceClass::Measured, "measured"),
];
const REFINEMENTS: [(Refinement, &str, &str); 2] = [
    (Refinement::FieldCalibration, "+field", "calibrated on the field trees"),
    (Refinement::CrownProfile, " and crown profile", "shaped by the crown profile model"),
];

macro_rules! define_methods {
    ($($name:ident: $class:ident, $id:literal, $description:literal;)*) => {
        impl Provenance {
            $(
                #[doc = concat!("`", $id, "`: ", $description, ".")]
                pub const $name: Self = Self::new(ProvenanceClass::$class, $id);
            )*
        }
        const BUILT_IN_METHODS: &[(ProvenanceClass, &str, &str)] = &[$((ProvenanceClass::$class, $id, $description)),*];
    };
}

define_methods! {
    TPRN: Estimated, "tprn", "estimated by a network from the crown's image and area";
    IMAGE: Estimated, "image", "outlined by a segmentation network, with the stem at the centroid";
    DSM: Estimated, "dsm", "the surface model less the ground found in its gaps";
    DSM_AND_TPRN: Estimated, "dsm+tprn", "read from the surface model, about a mean that a network estimated";
    CROWN_SHAPE: Estimated, "crown-shape", "classified by how pointed the top is";
    ARCHITECTURE: Estimated, "architecture", "classified from the LiDAR points";
    USER: Measured, "user", "given by you";
    FIELD: Measured, "field", "measured in the field";
    IMPORTED: Measured, "imported", "as the imported file gives it";
    MEASURED: Measured, "measured", "from a table of measurements";
    SYNTH: Measured, "synth", "drawn from the recipe, and so exact";
    REMOTE: Measured, "remote", "as the imported file gives it from remote sensing";
    CHM: Measured, "chm", "read from the canopy height model";
    DSM_MINUS_DTM: Measured, "dsm-dtm", "the surface model less the terrain model";
    LIDAR: Measured, "lidar", "measured from the LiDAR points";
    ALLOMETRY: Modelled, "allometry", "taken from the species' typical proportions";
    STAND_CURVE: Modelled, "stand-curve", "modelled from DBH, by the species' curve scaled to this stand's measured trees";
    CROWN_WIDTH: Modelled, "crown-width", "modelled from DBH by the crown width module";
    NEIGHBOUR: Modelled, "neighbour", "modelled on the nearest trees";
    ASSUMED: Modelled, "assumed", "assumed, as none was given";
}

impl Provenance {
    /// Creates a custom method. `method` should not be the id of a built-in method.
    pub const fn new(class: ProvenanceClass, method: &'static str) -> Self {
        Self { method: Cow::Borrowed(method), refinement: None, class }
    }

    /// Parses the `text` of a `*_source` column. Unrecognised text is user-entered, so its class is `Measured`.
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        if let Some((method, refinement)) =
            REFINEMENTS.iter().find_map(|&(refinement, suffix, _)| Some((text.strip_suffix(suffix)?, refinement)))
        {
            return Self::parse_method(method).with_refinement(refinement);
        }
        Self::parse_method(text)
    }

    fn parse_method(text: &str) -> Self {
        if let Some(&(class, id, _)) = BUILT_IN_METHODS.iter().find(|(_, id, _)| id.eq_ignore_ascii_case(text)) {
            return Self::new(class, id);
        }
        let (prefix, method) = text.split_once(':').unwrap_or((text, text));
        let (class, method) = match CLASS_NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(prefix)) {
            Some(&(class, _)) => (class, method),
            None => (ProvenanceClass::Measured, text),
        };
        Self { method: Cow::Owned(method.to_owned()), refinement: None, class }
    }

    fn with_refinement(self, refinement: Refinement) -> Self {
        let class = if refinement == Refinement::FieldCalibration { ProvenanceClass::Estimated } else { self.class };
        Self { refinement: Some(refinement), class, ..self }
    }

    /// Appends a field calibration step, which sets the class to `Estimated`.
    pub fn with_field_calibration(self) -> Self {
        self.with_refinement(Refinement::FieldCalibration)
    }

    /// Appends a crown profile step: a model shapes the outline, and the crown width is unchanged.
    pub fn with_crown_profile(self) -> Self {
        self.with_refinement(Refinement::CrownProfile)
    }

    /// Whether [`Self::with_crown_profile`] was applied.
    pub fn has_crown_profile(&self) -> bool {
        self.refinement == Some(Refinement::CrownProfile)
    }

    /// Returns the reliability class.
    pub fn class(&self) -> ProvenanceClass {
        self.class
    }

    /// Whether `class` is [`ProvenanceClass::Measured`].
    pub fn is_measured(&self) -> bool {
        self.class == ProvenanceClass::Measured
    }

    /// Whether `class` is [`ProvenanceClass::Modelled`].
    pub fn is_modelled(&self) -> bool {
        self.class == ProvenanceClass::Modelled
    }

    /// Whether the value was measured by a method other than remote sensing. A new scan does not overwrite it.
    pub fn is_ground_truth(&self) -> bool {
        let remote_sensing = [Self::REMOTE, Self::CHM, Self::DSM_MINUS_DTM, Self::LIDAR];
        self.is_measured() && remote_sensing.iter().all(|remote| remote.method != self.method)
    }

    fn find_built_in_description(&self) -> Option<&'static str> {
        BUILT_IN_METHODS.iter().find(|(_, id, _)| *id == self.method).map(|&(.., description)| description)
    }

    /// Formats a description of the method and its refinement, for the report.
    pub fn format_description(&self) -> String {
        let method = self.find_built_in_description().unwrap_or(&self.method);
        match REFINEMENTS.iter().find(|(refinement, ..)| Some(*refinement) == self.refinement) {
            Some((.., step)) => format!("{method}; then {step}"),
            None => method.to_owned(),
        }
    }
}

impl Default for Provenance {
    fn default() -> Self {
        Self::ASSUMED
    }
}

impl fmt::Display for Provenance {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let class_name = CLASS_NAMES[self.class as usize].1;
        if !self.is_measured() && self.find_built_in_description().is_none() && self.method != class_name {
            write!(formatter, "{class_name}:")?;
        }
        let suffix = REFINEMENTS.iter().find(|(refinement, ..)| Some(*refinement) == self.refinement);
        write!(formatter, "{}{}", self.method, suffix.map_or("", |(_, suffix, _)| suffix))
    }
}

#[cfg(test)]
mod tests {
    use super::ProvenanceClass::*;
    use super::*;

    #[test]
    fn text_round_trips_with_its_class() {
        let cases = [
            ("field", Measured),
            ("dsm+tprn", Estimated),
            ("chm+field", Estimated),
            ("dsm+tprn+field", Estimated),
            ("allometry and crown profile", Modelled),
            ("imported and crown profile", Measured),
            ("tape: 2024", Measured),
            ("estimated", Estimated),
            ("modelled:growth-model", Modelled),
        ];
        for (text, class) in cases {
            let provenance = Provenance::parse(text);
            assert_eq!((provenance.to_string().as_str(), provenance.class()), (text, class));
        }
    }
}
