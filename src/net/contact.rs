//! What clients are told of a cluster's server.

use super::Endpoint;

/// Zero is no port, and an empty name none.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Contact {
    /// If empty, the host by which the other servers know it.
    pub host: String,
    pub hostname: String,
    pub port: u16,
    pub tls_port: u16,
}

impl Contact {
    /// For one that has come from etcd or another server.
    pub fn is_sound(&self) -> bool {
        [&self.host, &self.hostname].into_iter().all(|name| name.is_empty() || Endpoint::new(name, 0).is_ok())
    }
}
