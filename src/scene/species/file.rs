//! Reads a species from TOML.

use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value};

use super::parameters::ParameterScope;
use super::{Allometry, Bark, Foliage, Library, Parameters, Species, SpeciesGroup, arbaro};
use crate::common::error::{Error, InFile, Result, check_range};
use crate::common::input::{MAX_SETTINGS_MB, read_text};

const FORMAT_VERSION: i64 = 1;
const SECTIONS: [&str; 6] = ["species", "individual", "variation", "bark", "foliage", "allometry"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpeciesFile {
    name: Option<String>,
    #[serde(default)]
    latin: String,
    group: SpeciesGroup,
    #[serde(default)]
    names: Vec<String>,
    #[serde(default)]
    kin: Vec<String>,
    #[serde(default)]
    grows_freely: bool,
    species: Table,
    individual: Table,
    variation: Table,
    bark: Bark,
    foliage: Foliage,
    allometry: Allometry,
}

impl Species {
    /// Reads a TOML species file, or Arbaro's XML if `path` has the extension `.xml`.
    pub fn from_file(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_SETTINGS_MB)?;
        let id = path.file_stem().unwrap_or_default().to_string_lossy();
        match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml")) {
            true => arbaro::parse_species(&id, &text).in_file(path),
            false => Self::parse_toml(&id, &text).in_file(path),
        }
    }

    /// Parses a species file's `text`. Missing keys are inherited from the built-in species named by `like`.
    pub fn parse_toml(id: &str, text: &str) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let mut table = parse_with_inheritance(text)?;
        check_range(
            "format_version",
            table.remove("format_version").and_then(|version| version.as_integer()).unwrap_or(1),
            1,
            FORMAT_VERSION,
        )?;
        let file: SpeciesFile = table.try_into()?;
        let mut parameters = Parameters::default();
        for (name, value) in file.species.iter().chain(&file.individual) {
            set_parameter(&mut parameters, name, value)?;
        }
        parameters.check_ranges(false)?;
        file.allometry.check_ranges()?;
        file.foliage.check_ranges()?;
        let mut variation = Vec::new();
        for (name, fraction) in &file.variation {
            if !parameters
                .list_entries()
                .iter()
                .any(|entry| entry.name == name && entry.scope == ParameterScope::Individual)
            {
                return Err(Error::parameter("a key of [variation]", name, "an individual-level parameter").into());
            }
            let fraction = parse_number(name, fraction)?;
            check_range(format!("variation.{name}"), fraction, 0.0, 0.9)?;
            variation.push((name.clone(), fraction));
        }
        Ok(Self {
            id: id.to_owned(),
            name: file.name.unwrap_or_else(|| id.to_owned()),
            latin_name: file.latin,
            group: file.group,
            aliases: file.names,
            related_names: file.kin,
            parameters,
            variation,
            bark: file.bark,
            foliage: file.foliage,
            allometry: file.allometry,
            grows_freely: file.grows_freely,
            source_text: text.to_owned(),
        })
    }

    /// Returns a copy of this species with the given `id` and `parameters`.
    pub fn with_parameters(
        &self,
        id: &str,
        mut parameters: Parameters,
    ) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        parameters.check_ranges(false)?;
        let mut table =
            parse_with_inheritance(if self.is_arbaro() { "grows_freely = true" } else { &self.source_text })?;
        if id != self.id {
            table.retain(|key, _| !["latin", "names", "kin"].contains(&key));
            table.insert("name".into(), id.into());
        }
        let mut sections = [Table::new(), Table::new()];
        sections[0].insert("shape".into(), Value::try_from(parameters.shape)?);
        sections[0].insert("leaf_distribution".into(), Value::try_from(parameters.leaf_distribution)?);
        for entry in parameters.list_entries() {
            let mut values: Vec<_> =
                entry.values.iter().map(|&value| Value::from((f64::from(value) * 1e4).round() / 1e4)).collect();
            let value = if values.len() == 1 { values.remove(0) } else { values.into() };
            sections[usize::from(entry.scope == ParameterScope::Individual)].insert(entry.name.into(), value);
        }
        table.extend(SECTIONS.map(String::from).into_iter().zip(sections.map(Value::from)));
        Self::parse_toml(id, &table.to_string())
    }

    /// The source file's text.
    pub fn source_text(&self) -> &str {
        &self.source_text
    }

    pub(super) fn is_arbaro(&self) -> bool {
        self.source_text.trim_start_matches('\u{feff}').trim_start().starts_with('<')
    }
}

/// Parses `text` as TOML, and fills each section's missing keys from its base species.
fn parse_with_inheritance(text: &str) -> std::result::Result<Table, Box<dyn std::error::Error>> {
    let mut table: Table = toml::from_str(text)?;
    let base_id = table.remove("like");
    let group = table.get("group").and_then(Value::as_str).unwrap_or("broadleaf");
    let base_id = base_id.as_ref().and_then(Value::as_str).unwrap_or(group).to_owned();
    let base_species = Library::get_built_in_text(&base_id).ok_or_else(|| {
        Error::parameter("like or group", &base_id, "the id of a built-in species; see `crownscape species`")
    })?;
    if base_species == text {
        return Ok(table);
    }
    let mut base_species = parse_with_inheritance(base_species)?;
    table.entry("group").or_insert(base_species["group"].clone());
    for name in SECTIONS {
        if let (Some(Value::Table(defaults)), Value::Table(section)) =
            (base_species.remove(name), table.entry(name).or_insert(Table::new().into()))
        {
            if name == "allometry" && !section.is_empty() {
                section.entry("source").or_insert("Given in the species file.".into());
            }
            for (key, value) in defaults {
                section.entry(key).or_insert(value);
            }
        }
    }
    // A parameter in the wrong section would be silently overridden by the inherited value.
    for entry in Parameters::default().list_entries() {
        let (expected_section, other_section) =
            if entry.scope == ParameterScope::Species { ("species", "individual") } else { ("individual", "species") };
        if table[other_section].get(entry.name).is_some() {
            return Err(Error::parameter(
                entry.name,
                format!("under [{other_section}]"),
                format!("under [{expected_section}]"),
            )
            .into());
        }
    }
    Ok(table)
}

fn set_parameter(parameters: &mut Parameters, name: &str, value: &Value) -> Result<()> {
    let parse_shape = || {
        value
            .clone()
            .try_into()
            .map_err(|error: toml::de::Error| Error::parameter(name, value, format!("a shape: {}", error.message())))
    };
    match name {
        "shape" => parameters.shape = parse_shape()?,
        "leaf_distribution" => parameters.leaf_distribution = parse_shape()?,
        _ => {
            let entry = parameters.list_entries().into_iter().find(|entry| entry.name == name);
            let entry =
                entry.ok_or_else(|| Error::parameter("a key", name, "one of the parameters in docs/trees.md"))?;
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            if values.len() > entry.values.len() || value.is_array() != (entry.values.len() > 1) {
                return Err(Error::parameter(
                    name,
                    value,
                    if entry.values.len() > 1 { "a list of up to four numbers, one per level" } else { "one number" },
                ));
            }
            for (slot, value) in entry.values.iter_mut().zip(values) {
                *slot = parse_number(name, value)?;
            }
        }
    }
    Ok(())
}

fn parse_number(name: &str, value: &Value) -> Result<f32> {
    let number = value.as_float().or(value.as_integer().map(|number| number as f64));
    number.map(|number| number as f32).ok_or_else(|| Error::parameter(name, value, "a number"))
}
