//! The archive: a copy of the log as it has been, from which any point in time can be restored.
//!
//! It is a set of volumes, each a base with the writes after it and a note of when those were made. The [`Queue`] keeps the
//! log's files on the data disk until the [`Copier`] has them, so nothing in the server ever waits for the archive.

mod catalog;
mod copier;
mod index;
mod line;
mod queue;
mod restore;
mod retention;
mod search;
mod times;
mod volume;

use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwapOption;

pub use self::catalog::Point;
pub(super) use self::copier::Copier;
pub(super) use self::queue::Queue;
pub use self::restore::{Restored, check_restore_directory, restore};
pub use self::search::search;
pub(super) use self::times::Witness;
use super::Result;
use crate::base::time::UnixMs;

pub(super) fn now() -> UnixMs {
    UnixMs(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

fn show_time(time: UnixMs) -> String {
    jiff::Timestamp::from_millisecond(time.0).map_or_else(|_| time.0.to_string(), |time| format!("{time:.3}"))
}

/// Logs where a fault begins and ends.
pub(super) fn report(fault: &ArcSwapOption<String>, outcome: Result<()>) {
    let error = outcome.err().map(|error| Arc::new(error.replace(char::is_control, " ")));
    match (fault.swap(error.clone()), error) {
        (None, Some(error)) => tracing::error!("The archive is falling behind: {error}. Writes go on"),
        (Some(_), None) => tracing::info!("The archive goes on"),
        _ => {}
    }
}
