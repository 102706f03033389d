//! Units of length and area, and their spellings in headings and cells.

/// A unit of length or area.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MeasurementUnit {
    /// The symbol, such as `cm`.
    pub symbol: &'static str,
    /// The size in metres or square metres.
    size: f64,
    is_area: bool,
}

macro_rules! define_units {
    ($($name:ident: $symbol:literal, $size:literal, $is_area:literal, $spellings:literal;)*) => {
        impl MeasurementUnit {
            $(
                #[doc = concat!("`", $symbol, "`")]
                pub(crate) const $name: Self = Self { symbol: $symbol, size: $size, is_area: $is_area };
            )*
        }
        const SPELLINGS: &[(MeasurementUnit, &str)] = &[$((MeasurementUnit::$name, concat!($symbol, " ", $spellings))),*];
    };
}

define_units! {
    MILLIMETRE: "mm", 0.001, false, "millimetre millimetres millimeter millimeters мм";
    CENTIMETRE: "cm", 0.01, false, "centimetre centimetres centimeter centimeters zentimeter см 厘米";
    DECIMETRE: "dm", 0.1, false, "decimetre decimetres decimeter decimeters";
    METRE: "m", 1.0, false, "metre metres meter meters metros м 米";
    INCH: "in", 0.0254, false, "inch inches \" ″ ”";
    FOOT: "ft", 0.3048, false, "foot feet ' ′ ’";
    SQUARE_METRE: "m2", 1.0, true, "m² sqm qm";
    HECTARE: "ha", 10_000.0, true, "hectare hectares";
    ACRE: "ac", 4_046.856_422_4, true, "acre acres";
}

impl MeasurementUnit {
    /// Parses `text` as a unit symbol or name, case-insensitively.
    pub(crate) fn from_name(text: &str) -> Option<Self> {
        let text = text.trim_end_matches('.').to_lowercase();
        SPELLINGS.iter().find(|(_, spellings)| spellings.split(' ').any(|known| known == text)).map(|(unit, _)| *unit)
    }

    /// Splits a cell such as `18 m` into its number and its unit.
    pub(crate) fn split_suffix(text: &str) -> Option<(&str, Self)> {
        let starts = text.char_indices().filter(|&(index, letter)| index > 0 && !letter.is_ascii_digit());
        starts.map(|(index, _)| text.split_at(index)).take(12).find_map(|(number, suffix)| {
            let unit =
                suffix.starts_with(|letter: char| !letter.is_whitespace()).then(|| Self::from_name(suffix))??;
            Some((number.trim_end(), unit))
        })
    }

    /// Returns the conversion factor from this unit to `target`; `None` between a length and an area.
    pub(crate) fn compute_conversion_factor(self, target: Self) -> Option<f64> {
        (self.is_area == target.is_area).then(|| self.size / target.size)
    }
}
