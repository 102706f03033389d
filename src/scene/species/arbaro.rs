//! Parses a species from the XML format of the Arbaro tree generator.

use super::{LeafShape, Library, Parameters, Shape, Species, Spray};
use crate::common::error::Error;
use crate::common::input::parse_xml;

pub(super) fn parse_species(id: &str, text: &str) -> Result<Species, Box<dyn std::error::Error>> {
    let document = parse_xml(text)?;
    let root = document
        .descendants()
        .find(|node| node.has_tag_name("species"))
        .ok_or("has no <species> element, so it is not an Arbaro file")?;
    let mut parameters = Parameters { leaf_stalk: 0.5, leaf_bend: 0.0, ..Parameters::default() };
    for node in root.children().filter(|node| node.has_tag_name("param")) {
        let (name, text) = (node.attribute("name").unwrap_or_default(), node.attribute("value").unwrap_or_default());
        let parse_number = || text.trim().parse::<f32>().map_err(|_| Error::parameter(name, text, "a number"));
        let parse_shape = || {
            text.trim()
                .parse()
                .ok()
                .and_then(|index: usize| Shape::BY_PAPER_INDEX.get(index))
                .ok_or_else(|| Error::parameter(name, text, "from 0 to 8"))
        };
        match name {
            "Shape" => parameters.shape = *parse_shape()?,
            "LeafDistrib" => parameters.leaf_distribution = *parse_shape()?,
            // Unrecognised names are Arbaro's mesh settings, and are ignored.
            _ => {
                for entry in parameters.list_entries().into_iter().filter(|entry| !entry.arbaro_name.is_empty()) {
                    let level = match (name.strip_suffix(entry.arbaro_name), entry.values.len()) {
                        (Some(""), 1) => Some(0),
                        (Some(level), 4) => level.parse::<usize>().ok(),
                        _ => None,
                    };
                    if let Some(slot) = level.and_then(|level| entry.values.get_mut(level)) {
                        *slot = parse_number()?;
                    }
                }
            }
        }
    }
    // Arbaro files have zeros in unused levels.
    parameters.curve_res =
        parameters.curve_res.map(|segment_count| if segment_count == 0.0 { 1.0 } else { segment_count });
    parameters.branches[0] = parameters.branches[0].max(1.0);
    parameters.check_ranges(true)?;

    let mut species = Species::clone(Library::default().resolve_name("broadleaf").0);
    (species.foliage.spray, species.foliage.shape) = (Spray::Single, LeafShape::Oval);
    Ok(Species {
        id: id.to_owned(),
        name: root.attribute("name").unwrap_or(id).replace('_', " "),
        aliases: Vec::new(),
        related_names: Vec::new(),
        parameters,
        variation: Vec::new(),
        grows_freely: true,
        source_text: text.to_owned(),
        ..species
    })
}
