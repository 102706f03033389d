//! The light panel: date, time, weather and render quality.

use bevy::prelude::*;
use bevy_egui::egui::{Slider, Ui};

use crate::render::{Quality, TimeAndWeather};

pub(super) fn show_light_panel(
    InMut(ui): InMut<Ui>,
    mut conditions: ResMut<TimeAndWeather>,
    mut quality: ResMut<Quality>,
) {
    let mut day = conditions.get_day_of_year();
    let date_slider = Slider::new(&mut day, 1..=365).custom_formatter(|day, _| TimeAndWeather::format_day(day as u32));
    if ui
        .add(
            date_slider.custom_parser(|text| TimeAndWeather::parse_day(text).ok().map(f64::from)).text("Month and day"),
        )
        .changed()
    {
        conditions.day = Some(day);
    }
    ui.add(Slider::new(&mut conditions.hour, 0.0..=24.0).max_decimals(1).text("Solar hour"));
    ui.add(Slider::new(&mut conditions.latitude_deg, -80.0..=80.0).max_decimals(1).suffix("°").text("Latitude"));
    ui.separator();
    let TimeAndWeather {
        cloud_cover: cloud,
        haze_density: haze,
        wind_strength: wind,
        has_undergrowth: undergrowth,
        ..
    } = &mut *conditions;
    for (fraction, name) in [(cloud, "Cloud"), (haze, "Haze"), (wind, "Wind")] {
        ui.add(Slider::new(fraction, 0.0..=1.0).text(name));
    }
    ui.add_enabled_ui(*quality != Quality::Low, |ui| {
        ui.checkbox(undergrowth, "Grass and ferns (scenery, not measured)")
    });
    ui.separator();
    let mut selected_quality = *quality;
    ui.horizontal(|ui| {
        ui.label("Quality");
        for (choice, name) in [(Quality::Low, "Low"), (Quality::Medium, "Medium"), (Quality::High, "High")] {
            ui.selectable_value(&mut selected_quality, choice, name);
        }
    });
    quality.set_if_neq(selected_quality);
}
