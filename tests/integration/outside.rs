//! The programs in `examples/`, which `cargo test` builds.

use std::path::Path;
use std::process::Command;

use crate::command::TestDirectory;

#[test]
fn an_external_module_adds_a_subcommand_and_a_column() {
    let directory = TestDirectory::new();
    let run_example = |command_line: &str| {
        let program = Path::new(env!("CARGO_BIN_EXE_crownscape")).with_file_name("examples").join("slenderness");
        let output =
            Command::new(program).args(command_line.split(' ')).current_dir(directory.get_path("")).output().unwrap();
        assert!(output.status.success(), "{command_line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    directory.write_file("stems.csv", "x,y,dbh_cm,height_m\n0,0,20,19\n5,5,40,22\n");
    directory.run_json("import stems.csv -o plain");
    assert!(run_example("--help").contains("Count the stems that are at risk"));
    assert_eq!(run_example("storm-risk plain --json").trim(), r#"{"at_risk":1}"#);
    run_example("export plain -o plain.glb");
    assert!(
        String::from_utf8_lossy(&directory.read_files("")[Path::new("plain.glb")]).contains(r#""slenderness":95.0"#)
    );
    run_example("export plain -o web/tileset.json");
    assert!(
        String::from_utf8_lossy(&directory.read_files("web")[Path::new("tiles/tile-0.glb")])
            .contains(r#""slenderness":{"values""#)
    );
    run_example("import stems.csv -o own");
    assert!(directory.read_text("own/trees.csv").ends_with(",55\n"));
}

#[test]
fn the_docs_contain_the_examples_verbatim() {
    assert!(include_str!("../../docs/embedding.md").contains(include_str!("../../examples/embed.rs")));
    assert!(include_str!("../../docs/modules.md").contains(include_str!("../../examples/slenderness.rs")));
}
