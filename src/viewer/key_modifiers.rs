//! Fixes shortcuts at low frame rates. bevy_egui assigns the end-of-frame modifier state to every key event, so a
//! Ctrl+S that is pressed and released within one frame would be reported as an unmodified S.

use bevy::input::keyboard::{Key, KeyboardInput};
use bevy::prelude::*;
use bevy_egui::input::ModifierKeysState;
use bevy_egui::{EguiInput, EguiPreUpdateSet, egui, helpers};

pub(super) fn plugin(app: &mut App) {
    app.add_systems(
        PreUpdate,
        restore_key_modifiers.after(EguiPreUpdateSet::ProcessInput).before(EguiPreUpdateSet::BeginPass),
    );
}

fn restore_key_modifiers(
    mut key_events: MessageReader<KeyboardInput>,
    (frame_end_modifiers, mut current_modifiers): (Res<ModifierKeysState>, Local<ModifierKeysState>),
    mut input: Single<&mut EguiInput>,
) {
    let mut start_index = 0;
    for KeyboardInput { logical_key, state, .. } in key_events.read() {
        match logical_key {
            Key::Shift => current_modifiers.shift = state.is_pressed(),
            Key::Control => current_modifiers.ctrl = state.is_pressed(),
            Key::Super | Key::Meta => current_modifiers.win = state.is_pressed(),
            _ if !state.is_pressed() => {}
            pressed => {
                let (event_modifiers, expected_key) =
                    (current_modifiers.to_egui_modifiers(), helpers::bevy_to_egui_key(pressed));
                for (index, event) in input.events.iter_mut().enumerate().skip(start_index) {
                    match (event, pressed) {
                        (egui::Event::Text(text), Key::Character(character))
                            if !current_modifiers.text_input_is_allowed() && text == character =>
                        {
                            text.clear();
                        }
                        (egui::Event::Key { key, pressed: true, modifiers, .. }, _) if Some(*key) == expected_key => {
                            (*modifiers, start_index) = (event_modifiers, index + 1);
                            break;
                        }
                        _ => {}
                    }
                }
            }
        }
    }
    *current_modifiers = *frame_end_modifiers;
}
