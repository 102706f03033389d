use super::*;
use crate::modules::test_scene::{TestScene, create_plot, create_tree};
use crate::scene::{History, Provenance};

#[test]
fn calibration_resizes_modelled_crowns_and_can_be_undone() {
    // Crown width is 0.2 m per cm of DBH. Tree 1 has no measured crown.
    let build_tree = |id: u64| {
        let dbh_cm = 20.0 + id as f64;
        create_tree(id, [id as f64; 2], dbh_cm, (id > 1).then_some(0.2 * dbh_cm + 0.02 * (id % 2) as f64))
    };
    let mut scene = TestScene::new(create_plot(), (1..30).map(build_tree));
    let mut run_step = |step: fn(&mut World)| {
        scene.run_step(step);
        assert!(!scene.0.world().resource::<PanelState>().is_busy);
        let world = std::cell::RefCell::new(scene.0.world_mut());
        egui::__run_test_ui(|ui| world.borrow_mut().run_system_cached_with(show_panel, ui).unwrap());
        scene.get_tree(1)
    };
    let original_crown = run_step(|_| {}).crown;
    assert_eq!(run_step(start_fitting).crown, original_crown);
    let resized = run_step(request_resizing);
    assert!((resized.crown.width_m - 4.2).abs() < 0.03 && resized.crown.source == Provenance::CROWN_WIDTH);
    assert!((resized.attributes.get("predicted_crown_width_m").number().unwrap() - 4.2).abs() < 0.03);
    assert_eq!(run_step(History::undo).crown, original_crown);
}
