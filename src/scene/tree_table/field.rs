//! The fields that a column can be bound to, with their aliases, default units and limits.

use serde::{Deserialize, Serialize};

use crate::geo::MeasurementUnit;
use crate::scene::species::SIZE_LIMITS;

/// A field's value type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FieldValueType {
    Text,
    /// In metres, or in the unit of its coordinate system.
    Coordinate,
    Degrees,
    /// A length or an area, with its default unit and limits. A value of 0 is treated as missing if it is out of range.
    Size(MeasurementUnit, [f64; 2]),
    /// A number with a fixed unit, and its limits.
    Number([f64; 2]),
}

use FieldValueType::{Coordinate, Degrees, Number, Size, Text};

/// Inventories include trees below the minima of `SIZE_LIMITS`, so only its maxima apply.
const MIN_SIZE: f64 = 0.01;
const HEIGHT: FieldValueType = Size(MeasurementUnit::METRE, [MIN_SIZE, SIZE_LIMITS[0][1]]);
const CROWN_LEVEL: FieldValueType = Size(MeasurementUnit::METRE, [0.0, SIZE_LIMITS[0][1]]);
const DIAMETER: FieldValueType = Size(MeasurementUnit::CENTIMETRE, [MIN_SIZE, SIZE_LIMITS[1][1]]);
const GIRTH: FieldValueType = Size(MeasurementUnit::CENTIMETRE, [MIN_SIZE, std::f64::consts::PI * SIZE_LIMITS[1][1]]);
const WIDTH: FieldValueType = Size(MeasurementUnit::METRE, [MIN_SIZE, SIZE_LIMITS[2][1]]);
const MEAN_RADIUS: FieldValueType = Size(MeasurementUnit::METRE, [MIN_SIZE / 2.0, SIZE_LIMITS[2][1] / 2.0]);
const RADIUS: FieldValueType = Size(MeasurementUnit::METRE, [0.0, SIZE_LIMITS[2][1] / 2.0]);
const POSITIVE_NUMBER: FieldValueType = Number([0.001, 1e6]);
const ANY_NUMBER: FieldValueType = Number([f64::MIN, f64::MAX]);

macro_rules! define_fields {
    ($($field:ident: $quantity:expr, $aliases:literal;)*) => {
        /// A quantity or label that a column can be bound to.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[expect(missing_docs, reason = "each variant is named after its column")]
        pub enum Field { $($field),* }

        impl Field {
            /// Every field.
            pub const ALL: &[Self] = &[$(Self::$field),*];
        }

        /// Each field's quantity, aliases and variant name.
        const DEFINITIONS: &[(FieldValueType, &str, &str)] = &[$(($quantity, $aliases, stringify!($field))),*];
    };
}

// Aliases are in lower case without spaces or diacritics, in order of priority. A leading `?` marks an
// ambiguous alias, which matches only if the column's cells are valid for the field.
define_fields! {
    X: Coordinate, "x easting east xpos posx positionx pointx adjeasting gx rechtswert ostwert";
    Y: Coordinate, "y northing north ypos posy positiony pointy adjnorthing gy hochwert nordwert";
    Lon: Degrees, "lon long lng longitude adjdecimallongitude decimallongitude longitud";
    Lat: Degrees, "lat latitude adjdecimallatitude decimallatitude latitud";
    Col: ANY_NUMBER, "col column";
    Row: ANY_NUMBER, "row";
    Xmin: ANY_NUMBER, "xmin";
    Ymin: ANY_NUMBER, "ymin";
    Xmax: ANY_NUMBER, "xmax";
    Ymax: ANY_NUMBER, "ymax";
    Geometry: Text, "?geometry ?wkt ?geom ?thegeom ?wktgeom ?geometrywkt ?wktgeometry ?shape ?point";
    Image: Text, "imagepath";
    Elevation: Size(MeasurementUnit::METRE, [-1000.0, 9000.0]),
        "adjelevation elevation elev altitude alt groundelevation z ele altitud seehohe";
    Id: Text, "id treeid idtree treeno no number tag individualid baumnr baumnummer";
    Tree: Text, "tree treeid treenumber treeno treename idtree individualid treetag tag baumnr baumnummer";
    Stem: Text, "stem stemid stemno stemnumber stemtag tempstemid";
    Plot: Text, "plot plotid plotno plotnumber plotname plotcode placette parcela probeflache sheet";
    Subplot: Text, "subplot subplotid subp quadrat";
    Census: Text, "census censusid invyr measyear censusyear surveyyear inventoryyear year jahr annee ano \
        surveydate measurementdate exactdate date datum fecha";
    Species: Text, "species speciesname scientificname taxon spclatin latinname latin botanicalname speciescode spp sp \
        ?label ?s taxonid spcode spcd baumart essence espece especie specie boomsoort tradslag treslag puulaji \
        gatunek порода 树种 樹種 commonname spccommon genus ?art";
    Status: Text, "status ?state livedead plantstatus statuscd statuscode dfstatus ?vitality ?dead ?isdead ?alive \
        ?isalive ?live ?condition ?health ?vigor ?vigour ?zustand ?etat ?estado";
    Height: HEIGHT, "height treeheight ht h tht ?th totht hgt actualht hohe hoehe baumhohe baumhoehe hauteur \
        hauteurtotale altura alturatotal altezza hoogte hojd hoyde pituus wysokosc высота 树高 樹高";
    Dbh: DIAMETER, "dbh diameteratbreastheight diameterbreastheight breastheightdiameter diameter diam dia d13 bhd d \
        trunkdiameter dbhob dap dhp durchmesser brusthohendurchmesser stammdurchmesser diametre diametro \
        lapimitta piersnica диаметр 胸径 胸高直径";
    Girth: GIRTH, "gbh cbh130 girth circumference girthatbreastheight circumferenceatbreastheight trunkcircumference \
        circ c130 c13 umfang stammumfang circonference circunferencia circonferenza omtrek ?cap";
    CrownWidth: WIDTH, "crownwidth crowndiameter crownspread cw diametercrown crowndiam canopywidth canopydiameter \
        canopyspread kronendurchmesser kronenbreite diametrecouronne diametrehouppier diametrocopa 冠幅";
    CrownWidthA: WIDTH, "maxcrowndiameter crownwidth1 crowndiameter1 cw1 crownwidthns crowndiameterns cwns crownmax";
    CrownWidthB: WIDTH, "ninetycrowndiameter crownwidth2 crowndiameter2 cw2 crownwidthew crowndiameterew cwew crown90";
    CrownRadius: MEAN_RADIUS, "crownradius kronenradius";
    RadiusNorth: RADIUS, "crownradiusnorth crownradiusn radiusnorth radiusn ?crn ?rn";
    RadiusEast: RADIUS, "crownradiuseast crownradiuse radiuseast radiuse ?cre ?re";
    RadiusSouth: RADIUS, "crownradiussouth crownradiuss radiussouth radiuss ?crs ?rs";
    RadiusWest: RADIUS, "crownradiuswest crownradiusw radiuswest radiusw ?crw ?rw";
    CrownBase: CROWN_LEVEL, "crownbaseheightgreen crownbase crownbaseheight heightcrownbase hcb hbase basecrownheight \
        heightlivecrown kronenansatz kronenansatzhohe 枝下高";
    CrownDepth: HEIGHT, "crowndepth crownlength lcl kronenlange";
    Score: ANY_NUMBER, "score confidence";
    Hcw: CROWN_LEVEL, "hcw hmax heightofwidestcrown";
    Age: Number([0.0, 1e4]), "age";
    PlotArea: Size(MeasurementUnit::HECTARE, [0.0001, 1e5]), "plotarea plotsize areaha";
    Hdom: HEIGHT, "hdom dominantheight topheight";
    Ddom: DIAMETER, "ddom dominantdiameter";
    Dq: DIAMETER, "dq qmd quadraticmeandbh quadraticmeandiameter";
    BaM2PerHa: POSITIVE_NUMBER, "bam2perha bam2ha basalaream2perha basalaream2ha";
    BasalArea: Number([0.0, 1e3]), "ba basalarea";
    BalM2PerHa: Number([0.0, 1e6]), "bal balm2perha balm2ha";
    NPerHa: POSITIVE_NUMBER, "nperha nha ntreesha stemsperha treesperha stemsha tph";
    Hdr: POSITIVE_NUMBER, "hdr";
    Dqmd: POSITIVE_NUMBER, "dqmd";
    Rsi: POSITIVE_NUMBER, "rsi";
    Sdi: POSITIVE_NUMBER, "sdi standdensityindex";
    Direction: Text, "direction dir side azimuth bearing";
    RelativeCrownHeight: Number([0.0, 1.0]), "relativecrownheight rch";
    Depth: CROWN_LEVEL, "depth depthfromtop ch";
    Radius: RADIUS, "radius crownradius cr";
    File: Text, "file filename path filepath cloud";
    HalleModel: Text, "hallemodel";
    HeightSource: Text, "heightsource";
    DbhSource: Text, "dbhsource";
    CrownSource: Text, "crownsource crownwidthsource";
    CrownBaseSource: Text, "crownbasesource";
    SpeciesSource: Text, "speciessource";
    ProfileSource: Text, "profilesource";
    HeightLow: HEIGHT, "heightlow";
    HeightHigh: HEIGHT, "heighthigh";
    DbhLow: DIAMETER, "dbhlow";
    DbhHigh: DIAMETER, "dbhhigh";
}

impl Field {
    /// The crown's radii to the north, east, south and west.
    pub const RADII: [Self; 4] = [Self::RadiusNorth, Self::RadiusEast, Self::RadiusSouth, Self::RadiusWest];
    /// Two crown widths at a right angle to each other.
    pub const CROSS_WIDTHS: [Self; 2] = [Self::CrownWidthA, Self::CrownWidthB];

    pub(super) fn get_value_type(self) -> FieldValueType {
        DEFINITIONS[self as usize].0
    }

    /// Each alias, and whether it is ambiguous.
    pub(super) fn iter_aliases(self) -> impl Iterator<Item = (&'static str, bool)> {
        DEFINITIONS[self as usize].1.split(' ').map(|alias| (alias.trim_start_matches('?'), alias.starts_with('?')))
    }

    /// The unit of returned values, which is also assumed for a column with no stated unit.
    pub(super) fn get_unit(self) -> Option<MeasurementUnit> {
        match self.get_value_type() {
            Size(unit, _) => Some(unit),
            Coordinate => Some(MeasurementUnit::METRE),
            _ => None,
        }
    }

    pub(super) fn get_limits(self) -> [f64; 2] {
        match self.get_value_type() {
            Size(_, limits) | Number(limits) => limits,
            _ => [-1e8, 1e8],
        }
    }

    /// Returns the field that stores this field's provenance, if any.
    pub(super) fn get_source_field(self) -> Option<Self> {
        match self {
            Self::Height => Some(Self::HeightSource),
            Self::Dbh | Self::Girth => Some(Self::DbhSource),
            Self::CrownWidth | Self::CrownRadius => Some(Self::CrownSource),
            _ if Self::RADII.contains(&self) || Self::CROSS_WIDTHS.contains(&self) => Some(Self::CrownSource),
            Self::CrownBase => Some(Self::CrownBaseSource),
            Self::Species => Some(Self::SpeciesSource),
            Self::Radius => Some(Self::ProfileSource),
            _ => None,
        }
    }

    /// Returns the fields that store the lower and upper bounds of this field's interval, if any.
    pub(super) fn get_interval_fields(self) -> Option<[Self; 2]> {
        match self {
            Self::Height => Some([Self::HeightLow, Self::HeightHigh]),
            Self::Dbh => Some([Self::DbhLow, Self::DbhHigh]),
            _ => None,
        }
    }

    /// The field's name in `--column`.
    pub fn get_name(self) -> String {
        let mut name = String::new();
        for letter in DEFINITIONS[self as usize].2.chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|field| field.get_name() == name)
    }
}
