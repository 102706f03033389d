//! Each directory of `src` imports only the directories listed before it.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 16] = [
    "common",
    "mesh",
    "geo",
    "scene",
    "growth",
    "inventory",
    "detect",
    "import",
    "sensor",
    "export",
    "synth",
    "evaluate",
    "render",
    "modules",
    "viewer",
    "cli",
];

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Lists the references in the source under `path` to layers above `layer_index`. `depth` is the number of `super::`
/// segments from `path` to the crate root.
fn find_violations(path: &Path, layer_index: usize, depth: usize) -> Vec<String> {
    if path.is_dir() {
        let get_depth = |entry: &Path| depth + usize::from(!entry.ends_with("mod.rs"));
        return list_entries(path)
            .iter()
            .flat_map(|entry| find_violations(entry, layer_index, get_depth(entry)))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    // A grouped import would bypass the layer check, and the crate root re-exports `chart` and `error`.
    let forbidden_names = LAYERS[layer_index + 1..].iter().chain(&["{", "chart", "error"]);
    let forbidden_paths = forbidden_names.flat_map(|name| [format!("crate::{name}"), "super::".repeat(depth) + name]);
    forbidden_paths
        .filter(|import| code.contains(import))
        .map(|import| format!("{}: {import}", path.display()))
        .collect()
}

#[test]
fn imports_point_to_lower_layers() {
    let mut violations = Vec::new();
    for entry in list_entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
        match LAYERS.iter().position(|layer| entry.ends_with(layer)) {
            Some(layer_index) => violations.extend(find_violations(&entry, layer_index, 1)),
            None => assert!(entry.ends_with("lib.rs") || entry.ends_with("main.rs"), "{entry:?} is in no layer"),
        }
    }
    assert_eq!(violations, [""; 0]);
}
