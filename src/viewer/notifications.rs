//! Messages for the user: the status of the last action, and the current error.

use bevy::prelude::*;

use crate::common::error::Result;
use crate::scene::{Forest, GrowthError};

#[derive(Resource, Default)]
pub(super) struct Notifications {
    pub status_message: String,
    /// The error message, displayed until dismissed.
    pub error_message: Option<String>,
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<Notifications>().add_observer(report_growth_error);
}

/// Reports only errors that target a forest entity: unique mesh errors duplicate the prototype errors.
fn report_growth_error(
    insert: On<Insert<GrowthError>>,
    errors: Query<&GrowthError, With<Forest>>,
    mut notifications: ResMut<Notifications>,
) {
    if let Ok(GrowthError(error)) = errors.get(insert.entity) {
        notifications.error_message = Some(error.to_string());
    }
}

impl Notifications {
    pub fn report_error<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.error_message = Some(error.to_string())).ok()
    }
}
