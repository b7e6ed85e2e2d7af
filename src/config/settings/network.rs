//! Where and how the server listens.

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("port", "PORT", "6379", "The TCP port for clients and replicas. 0 takes any free port.")
        .at_start()
        .field(
            |config| config.port.to_string(),
            |config, text| values::integer(text, 0..=65535).map(|port| config.port = port as u16),
        ),
    row(
        "bind",
        "ADDRESS...",
        "127.0.0.1 -::1",
        "The addresses to listen on. One with a leading - may be missing.",
    )
    .at_start()
    .field(|config| config.bind.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "), set_bind),
];

impl Config {
    /// The port that peers should dial.
    pub fn announced_port(&self) -> u16 {
        self.port
    }
}

fn set_bind(config: &mut Config, text: &str) -> Parsed<()> {
    config.bind = text.split_whitespace().map(str::parse).collect::<Parsed<_>>()?;
    if config.bind.is_empty() { Err("give at least one address".into()) } else { Ok(()) }
}
