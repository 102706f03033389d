//! GDAL's XML metadata for a raster, from an `.aux.xml` sidecar or the GDAL_METADATA TIFF tag.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use roxmltree::Node;

use crate::common::error::{InFile, Result};
use crate::common::input::{parse_xml, read_text};

/// The size limit of an `.aux.xml`, which may contain histograms and attribute tables.
const MAX_AUX_XML_MB: u64 = 32;

/// Metadata items, with lowercase names.
#[derive(Default)]
pub(super) struct GdalMetadata {
    /// Keyed by 0-based band index (`None` for the dataset) and name.
    values: BTreeMap<(Option<usize>, String), String>,
}

impl GdalMetadata {
    /// The path of the `.aux.xml` sidecar of `raster_path`.
    pub fn get_sidecar_path(raster_path: &Path) -> PathBuf {
        raster_path.with_added_extension("aux.xml")
    }

    /// Parses the `text` of a GDAL_METADATA tag. Invalid XML is ignored, as in GDAL.
    pub fn from_tag(text: &str) -> Self {
        let mut metadata = Self::default();
        for item in parse_xml(text).iter().flat_map(|document| document.root_element().children()) {
            let band = item.attribute("sample").and_then(|band| band.parse().ok());
            metadata.insert_item(band, item.attribute("name").unwrap_or_default(), item);
        }
        metadata
    }

    /// Overrides these items with those in the raster's `.aux.xml`, if it exists.
    pub fn with_sidecar(mut self, raster_path: &Path) -> Result<Self> {
        let path = Self::get_sidecar_path(raster_path);
        if !path.is_file() {
            return Ok(self);
        }
        let text = read_text(&path, MAX_AUX_XML_MB)?;
        let document = parse_xml(&text).in_file(&path)?;
        let root = document.root_element();
        // ArcGIS stores the coordinate system in a `WKT` element.
        root.descendants()
            .filter(|node| node.has_tag_name("WKT"))
            .take(1)
            .for_each(|node| self.insert_item(None, "SRS", node));
        for element in root.children() {
            let band = element.attribute("band").and_then(|band| band.parse::<usize>().ok()?.checked_sub(1));
            for node in
                element.descendants().filter(|node| band.is_some() || *node == element || node.has_tag_name("MDI"))
            {
                self.insert_item(band, node.attribute("key").unwrap_or(node.tag_name().name()), node);
            }
        }
        Ok(self)
    }

    fn insert_item(&mut self, band: Option<usize>, name: &str, node: Node) {
        let text = node.text().unwrap_or_default().trim();
        if !text.is_empty() || node.first_element_child().is_some() {
            self.values.insert((band, name.to_lowercase()), text.to_owned());
        }
    }

    /// Returns the item `name` of `band`, or of the dataset if `band` is `None`.
    pub fn get_item(&self, band: Option<usize>, name: &str) -> Option<&str> {
        self.values.get(&(band, name.to_owned())).map(String::as_str)
    }
}
