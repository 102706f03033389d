use std::time::Duration;

use bevy::math::IVec2;
use crownscape::scene::Scene;
use crownscape::synth::{Recipe, SemanticClass};
use serde_json::Value;

use crate::command::TestDirectory;

const SYNTH_COMMAND: &str = "synth suburb --images 6 --size 160 --seed 4 --lidar 2";

#[test]
fn output_is_identical_across_shards_threads_and_resumption() {
    let directory = TestDirectory::new();
    directory.run_json(&format!("{SYNTH_COMMAND} -o whole --threads 1"));
    (0..2).for_each(|shard| {
        drop(directory.run_json(&format!("{SYNTH_COMMAND} -o part{shard} --shard {shard}/2 --threads 3")));
    });
    directory.assert_fails("merge part0 -o merged", "no part holds image 1");
    directory.run_json("merge part1 part0 -o merged");
    assert!(directory.read_files("whole") == directory.read_files("merged"));

    let mut process = directory.create_command(&format!("{SYNTH_COMMAND} -o resumed --threads 1")).spawn().unwrap();
    while !directory.get_path("resumed.partial/labels/000000.json").exists() {
        assert!(process.try_wait().unwrap().is_none(), "the process exited before it was killed");
        std::thread::sleep(Duration::from_millis(1));
    }
    process.kill().and_then(|()| process.wait()).unwrap();
    assert!(!directory.get_path("resumed").exists());
    directory.assert_fails("synth savanna --images 1 -o resumed", "other settings");
    directory.run_json(&format!("{SYNTH_COMMAND} -o resumed"));
    assert!(
        directory.read_files("whole") == directory.read_files("resumed")
            && !directory.get_path("resumed.partial").exists()
    );
}

#[test]
fn overwriting_drops_stale_layers_and_keeps_the_users_files() {
    let directory = TestDirectory::new();
    directory.run_json("synth savanna --images 1 --size 64 -o set");
    directory.write_file("set/notes.txt", "mine");
    directory.run_json("synth savanna --images 1 --size 64 -o set --seed 2 --layers chm --overwrite");
    assert!(
        directory.read_text("set/notes.txt") == "mine"
            && directory.get_path("set/chm").exists()
            && !directory.get_path("set/depth").exists()
    );
}

#[test]
fn outlines_rasters_and_the_camera_describe_the_same_trees() {
    let directory = TestDirectory::new();
    for recipe in Recipe::list_builtin_names() {
        directory.run_json(&format!("synth {recipe} --images 1 --size 400 --by-species --seed 6 -o {recipe}"));
        let label: Value = serde_json::from_str(&directory.read_text(&format!("{recipe}/labels/000000.json"))).unwrap();
        let instances =
            image::open(directory.get_path(&format!("{recipe}/instances/000000.png"))).unwrap().into_luma16();
        let classes = image::open(directory.get_path(&format!("{recipe}/classes/000000.png"))).unwrap().into_luma8();
        assert!(
            classes
                .pixels()
                .zip(instances.pixels())
                .all(|(class, id)| class[0] > 0 && (class[0] >= SemanticClass::FIRST_TREE) == (id[0] > 0)),
            "{recipe}"
        );
        let (mut inside_count, mut pixel_count) = (0, 0);
        for crown in label["crowns"].as_array().unwrap() {
            let [left, top, right, bottom]: [f32; 4] = serde_json::from_value(crown["bbox"].clone()).unwrap();
            for (x, y, _) in instances.enumerate_pixels().filter(|(.., id)| crown["id"] == id[0]) {
                assert_eq!(crown["category"], classes[(x, y)][0] - SemanticClass::FIRST_TREE);
                let pixel = IVec2::new(x as i32, y as i32).as_vec2() + 0.5;
                inside_count += usize::from((left..right).contains(&pixel.x) && (top..bottom).contains(&pixel.y));
                pixel_count += 1;
            }
        }
        assert!(
            inside_count as f32 > 0.93 * pixel_count as f32,
            "{recipe}: {inside_count} of {pixel_count} pixels are in their crown's box"
        );
    }
}

#[test]
fn an_invalid_recipe_error_names_the_line_and_key() {
    let directory = TestDirectory::new();
    let cases = [
        ("[stand]\nheight_m = [30, 10]", "line 4: stand.height_m"),
        ("[stand]\nhieght_m = 3", "hieght_m"),
        ("[light]\ncloud = \"some\"", "line 4"),
        ("[stand]\nrow_spacing_m = 0.001", "line 4: stand.row_spacing_m"),
        ("[[species]]\nname = \"triffid\"", "line 4: species.name"),
    ];
    for (text, expected_message) in cases {
        directory.write_file("recipe.toml", format!("[[species]]\nname = \"birch\"\n{text}\n"));
        directory.assert_fails("synth recipe.toml --images 1 -o set", expected_message);
    }
    directory.assert_fails("synth jungle --images 1 -o set", "rainforest");
}

#[test]
fn the_like_option_matches_a_scenes_sizes_and_density() {
    let directory = TestDirectory::new();
    directory.run_json("synth closed-broadleaf --scene --area-ha 0.6 -o first");
    directory.run_json("synth --like first --scene --area-ha 0.6 -o second");
    let [first, second] =
        ["first", "second"].map(|name| Scene::load(&directory.get_path(name)).unwrap().compute_stand());
    let ratios = [
        second.stems_per_ha / first.stems_per_ha,
        second.mean_height_m / first.mean_height_m,
        second.mean_crown_width_m / first.mean_crown_width_m,
    ];
    assert!(ratios.iter().all(|ratio| (0.75..1.3).contains(ratio)), "{ratios:?}");
}
