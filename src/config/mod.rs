//! The server's settings. One table serves the command line, `--help` and `CONFIG`.

mod settings;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use settings::{Change, SETTINGS, Setting};
pub use values::{BindAddress, Endpoint, OutputLimit, OutputLimits};

use crate::store::Rules;

/// `Config::new` gives the defaults, which the table states.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub port: u16,
    pub bind: Vec<BindAddress>,
    pub dir: PathBuf,
    pub shards: usize,
    pub replicaof: Option<Endpoint>,
    pub serve_stale_data: bool,
    pub repl_timeout: Duration,
    pub backlog_size: usize,
    pub output_limits: OutputLimits,
    pub max_bulk_len: usize,
    pub query_buffer_limit: usize,
    /// Zero is no limit.
    pub maxmemory: usize,
    pub min_replicas: usize,
    pub min_replicas_max_lag: Duration,
    /// How long a script runs before other clients get `BUSY`.
    pub busy_threshold: Duration,
    pub rules: Rules,
    /// Values of the settings that have no effect, kept for `CONFIG GET`.
    inert: BTreeMap<&'static str, String>,
}

impl Config {
    pub fn new() -> Config {
        let mut config = Config::default();
        for setting in SETTINGS.iter() {
            setting.store(&mut config, setting.default).expect("the defaults are valid");
        }
        config
    }
}
