//! The log and snapshots.

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::Parsed;

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("dir", "PATH", ".", "The data directory. It must exist; nothing is written to it yet.")
        .at_start()
        .field(|config| config.dir.display().to_string(), set_dir),
    row("appendonly", "no", "no", "Only \"no\" is supported: this version keeps its data in memory alone."),
    row("save", "\"\"", "", "Only \"\" is supported: this version keeps its data in memory alone.").accumulates(2),
];

fn set_dir(config: &mut Config, text: &str) -> Parsed<()> {
    config.dir = std::path::absolute(text).map_err(|error| error.to_string())?;
    if config.dir.is_dir() {
        Ok(())
    } else {
        Err("there is no such directory; create it or name another".into())
    }
}
