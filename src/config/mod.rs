//! The server's settings. One table serves the config file, the command line, `--help` and `CONFIG`.

mod access;
mod file;
mod load;
pub mod process;
mod rewrite;
mod setting;
mod settings;
mod tls;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use access::Access;
pub use file::{ConfigFile, quote};
pub use load::{Loader, is_directive};
pub use process::{LogLevel, ProcessConfig, Supervision};
pub use rewrite::rewrite;
pub use setting::{Change, Setting};
pub use settings::SETTINGS;
pub use settings::cluster::ClusterConfig;
pub use settings::failover::FailoverConfig;
pub use settings::group::{EtcdConfig, GroupConfig, show_endpoint};
pub use settings::monitoring::Monitoring;
pub use settings::persistence::{Fsync, Persistence, StopRequest};
pub use tls::Tls;
pub use values::{BindAddress, OutputLimit, OutputLimits, Share};

use crate::net::Endpoint;
use crate::store::Rules;
use crate::store::types::stream::Retention;

/// `Config::new` gives the defaults, which the table states.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub file: Option<ConfigFile>,
    pub process: ProcessConfig,
    pub databases: usize,
    pub port: u16,
    /// Whether `port` was given as anything but 0.
    wants_plain_port: bool,
    pub bind: Vec<BindAddress>,
    pub unix_socket: Option<PathBuf>,
    pub unix_socket_mode: u32,
    /// A name or a number. Empty leaves it the server's.
    pub unix_socket_group: String,
    /// The host name or address that links to other servers come from, or empty.
    pub source_address: String,
    /// Zero is none.
    pub socket_mark: u32,
    pub tcp_backlog: i32,
    pub tcp_keepalive: Duration,
    pub tls: Tls,
    pub max_clients: usize,
    /// The most that the limit on open files allows, once the server has started.
    pub room_for_clients: Option<usize>,
    /// Zero is no limit.
    pub idle_timeout: Duration,
    pub dir: PathBuf,
    pub shards: usize,
    /// Whether all of them serve connections, whatever the load.
    pub always_spreads: bool,
    pub replicaof: Option<Endpoint>,
    pub serve_stale_data: bool,
    pub repl_timeout: Duration,
    pub backlog_size: usize,
    pub output_limits: OutputLimits,
    pub max_bulk_len: usize,
    pub query_buffer_limit: usize,
    /// Zero is no limit.
    pub maxmemory: usize,
    /// For the buffers of all clients together. Zero is no limit.
    pub maxmemory_clients: Share,
    pub min_replicas: usize,
    pub min_replicas_max_lag: Duration,
    /// How long a script runs before other clients get `BUSY`.
    pub busy_threshold: Duration,
    pub rules: Rules,
    pub stream_retention: Retention,
    pub persistence: Persistence,
    pub failover: FailoverConfig,
    pub group: GroupConfig,
    pub cluster: ClusterConfig,
    pub access: Access,
    pub monitoring: Monitoring,
    /// Values of the settings that have no effect, kept for `CONFIG GET`.
    inert: Arc<BTreeMap<&'static str, String>>,
    /// Those of them that the file or the command line names.
    inert_given: BTreeSet<String>,
    requested: Requested,
    stated: Stated,
}

/// The settings that a start fits to the host, as they were given.
#[derive(Clone, Copy, Debug, Default)]
struct Requested {
    port: u16,
    tls_port: Option<u16>,
    max_clients: usize,
}

/// The settings that take more than is honoured, as they were given.
#[derive(Clone, Debug, Default)]
struct Stated {
    max_bulk_len: usize,
    query_buffer_limit: usize,
    keepalive_seconds: usize,
    has_no_dump_name: bool,
}

impl Config {
    pub fn new() -> Config {
        let mut config = Config::default();
        for setting in SETTINGS.iter() {
            // A default fails only if the working directory is gone, which its first use reports.
            let _ = setting.store(&mut config, setting.default);
        }
        config
    }

    /// What a file should say, so that the next start is not bound to what this one found.
    fn as_requested(&self) -> Config {
        let (mut config, Requested { port, tls_port, max_clients }) = (self.clone(), self.requested);
        (config.port, config.tls.port, config.max_clients) = (port, tls_port, max_clients);
        // A group gives out the roles.
        config.replicaof.take_if(|_| self.group.is_on());
        config
    }

    pub fn log_inert_settings(&self) {
        if !self.inert_given.is_empty() {
            let names: Vec<_> = self.inert_given.iter().map(String::as_str).collect();
            tracing::warn!("These settings have no effect on Quorate: {}", names.join(", "));
        }
        SETTINGS.iter().for_each(|setting| setting.log_caveat(self));
    }
}
