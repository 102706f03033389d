use image::RgbImage;

use crate::command::TestDirectory;

const RED_TREES: &str = "[stand]\nheight_m = 9\nspacing = 1.5\nclearings = 0\ndead = 0\nsuppressed = 0\ncolour_spread = 0\n\
    [ground]\nslope_deg = 0\ngrass = 1\nsoil = 0\nlitter = 0\nrock = 0\ndryness = 0\ntrack = 0\nlogs_per_ha = 0\n";

fn create_red_forest(directory: &TestDirectory, species: &str, area_ha: f64) {
    directory.write_file("red.toml", format!("{RED_TREES}[[species]]\nname = \"{species}\"\ncolour = \"#e01010\"\n"));
    directory.run_json(&format!("synth red.toml --scene --area-ha {area_ha} -o scene --overwrite"));
}

fn render_screenshot(directory: &TestDirectory, options: &str) -> (RgbImage, u64) {
    let triangles =
        directory.run_json(&format!("view scene --screenshot shot.png --overwrite {options}"))["triangles"].as_u64();
    (image::open(directory.get_path("shot.png")).unwrap().into_rgb8(), triangles.unwrap())
}

fn compute_red_fraction(screenshot: &RgbImage) -> f64 {
    screenshot.pixels().filter(|pixel| f32::from(pixel[0]) > 1.45 * f32::from(pixel[1])).count() as f64
        / screenshot.pixels().len() as f64
}

/// Larger screenshots of one scene select higher LOD tiers: impostors, shared meshes, then per-tree meshes.
#[test]
fn every_level_of_detail_preserves_canopy_cover() {
    let directory = TestDirectory::new();
    for species in ["maple", "norway-spruce"] {
        create_red_forest(&directory, species, 0.05);
        let screenshots = [96, 170, 400, 900].map(|side| {
            render_screenshot(&directory, &format!("--camera top --quality high --hour 12 --size {side}x{side}"))
        });
        let (covers, triangles) = (
            screenshots.each_ref().map(|screenshot| compute_red_fraction(&screenshot.0)),
            screenshots.each_ref().map(|screenshot| screenshot.1),
        );
        println!("{species}: cover {covers:.3?} with {triangles:?} triangles");
        assert!(triangles.is_sorted() && triangles[3] > triangles[0] + 30_000, "{triangles:?}");
        assert!(
            covers[0] > 0.1 && covers.windows(2).all(|pair| (pair[0] / pair[1] - 1.0).abs() < 0.05),
            "{species}: {covers:?}"
        );
    }
}

#[test]
fn only_deciduous_trees_lose_foliage_in_winter() {
    let directory = TestDirectory::new();
    for (species, is_evergreen) in [("maple", false), ("norway-spruce", true)] {
        create_red_forest(&directory, species, 0.05);
        let cover = compute_red_fraction(
            &render_screenshot(&directory, "--camera top --quality low --size 200x200 --hour 12 --date 01-15").0,
        );
        assert_eq!(cover > 0.1, is_evergreen, "{species}: {cover}");
    }
}

#[test]
fn a_tour_and_a_benchmark_need_no_display() {
    let directory = TestDirectory::new();
    create_red_forest(&directory, "birch", 0.1);
    directory.run_json("view scene --tour frames --frames 4 --size 96x64 --quality low");
    directory.run_json("view scene --tour frames --frames 3 --size 96x64 --quality low --overwrite");
    let frames: Vec<_> = directory.read_files("frames").into_values().collect();
    assert!(frames.len() == 3 && frames[0] != frames[1] && frames[1] != frames[2]);
    let benchmark = directory.run_json("view scene --benchmark 3 --size 96x64 --quality low");
    assert!(benchmark["triangles"].as_u64() > Some(100));
}

#[test]
fn an_invalid_playlist_is_rejected_before_the_kiosk_starts() {
    let directory = TestDirectory::new();
    for (text, expected_message) in [
        ("idle_seconds = 5", "[[scene]]"),
        ("font = \"show.toml\"\n[[scene]]\npath = \"a\"", "not a TrueType"),
        ("[words]\nheigth = \"H\"\n[[scene]]\npath = \"a\"", "heigth"),
        ("[[scene]]\npath = \"a\"\ndate = \"31-12\"", "such as 10-15"),
    ] {
        directory.write_file("show.toml", text);
        directory.assert_fails("view show.toml --kiosk", expected_message);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_missing_driver_error_names_the_package() {
    let directory = TestDirectory::new();
    directory.run_json("synth --scene --area-ha 0.01 -o scene");
    let mut command = directory.create_command("view scene --screenshot top.png");
    let output = command.env("VK_DRIVER_FILES", "none.json").env("VK_ICD_FILENAMES", "none.json").output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("mesa-vulkan-drivers"));
}
