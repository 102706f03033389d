//! `crownscape species`

use serde_json::json;

use crate::common::error::{Error, Result};
use crate::modules::Outcome;
use crate::scene::species::{Library, NameMatch};

/// List the built-in species, or print a species file to use as a template
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape species \"Picea abies\" > my-spruce.toml")]
pub(super) struct Arguments {
    /// A common name, Latin name or USDA code
    name: Option<String>,
}

impl Arguments {
    pub fn run_command(self) -> Result<Outcome> {
        let library = Library::default();
        let Some(name) = self.name else {
            let format_line = |species: &std::sync::Arc<crate::scene::species::Species>| {
                format!("{:<16}{:<25}{}\n", species.id, species.latin_name, species.allometry.source)
            };
            let entries = library.iter().map(|species| {
                json!({ "id": species.id, "name": species.name, "latin": species.latin_name, "group": species.group, "allometry": species.allometry.source })
            });
            return Ok(Outcome {
                summary: library.iter().map(format_line).collect(),
                json: json!({ "species": entries.collect::<Vec<_>>() }),
            });
        };
        let (species, name_match) = library.resolve_name(&name);
        if name_match == NameMatch::Unknown {
            return Err(Error::parameter(
                "the species",
                name,
                "one that `crownscape species` lists, or of the same genus",
            ));
        }
        let text = Library::get_built_in_text(&species.id).expect("a built-in species has a file");
        Ok(Outcome {
            summary: text.to_owned(),
            json: json!({ "id": species.id, "exact": name_match == NameMatch::Exact, "file": text }),
        })
    }
}
