//! Cluster mode, and what its servers tell clients of themselves.

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};
use crate::net::{Contact, Endpoint};
use crate::store::Placement;

/// Whether it is on is in `Config::rules`.
#[derive(Clone, Debug, Default)]
pub struct ClusterConfig {
    announced: Contact,
    pub prefers_hostnames: bool,
    pub move_share: u32,
}

impl Config {
    #[inline]
    pub fn is_cluster(&self) -> bool {
        self.rules.is_cluster
    }

    pub fn placement(&self) -> Placement {
        Placement::of(self.shards, self.is_cluster())
    }

    /// What the keys of the cluster's directory start with in etcd.
    pub fn cluster_prefix(&self) -> String {
        format!("{}/cluster/", self.group.prefix.trim_end_matches('/'))
    }

    pub fn contact(&self) -> Contact {
        let Contact { port, tls_port, .. } = self.cluster.announced;
        let seen_as = |announced: u16, own: u16| match announced {
            0 if own != 0 && own == self.announced_port() => self.port_for_peers(),
            0 => own,
            _ => announced,
        };
        Contact {
            port: seen_as(port, self.port),
            tls_port: seen_as(tls_port, self.tls.port.unwrap_or(0)),
            ..self.cluster.announced.clone()
        }
    }

    pub fn check_cluster(&self) -> Parsed<()> {
        match self.is_cluster() && !self.group.is_on() {
            true => Err("cluster-enabled needs group and etcd, as a cluster is made of groups".into()),
            false => Ok(()),
        }
    }
}

fn name(text: &str) -> Parsed<String> {
    if text.is_empty() { Ok(String::new()) } else { Endpoint::new(text, 0).map(|endpoint| endpoint.host) }
}

fn set_endpoint_type(config: &mut Config, text: &str) -> Parsed<()> {
    config.cluster.prefers_hostnames = match &text.to_ascii_lowercase()[..] {
        "ip" => false,
        "hostname" => true,
        _ => return Err("argument(s) must be one of the following: ip, hostname".into()),
    };
    Ok(())
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("cluster-enabled", "yes|no", "no", "Whether the group shares the slots with the others under its etcd-prefix.").at_start().field(
        |config| values::show_switch(config.rules.is_cluster),
        |config, text| values::switch(text).map(|on| config.rules.is_cluster = on),
    ),
    row("cluster-announce-ip", "HOST", "", "The address that clients are sent to, if not the one that other servers use.").at_start()
        .field(|config| config.cluster.announced.host.clone(), |config, text| name(text).map(|host| config.cluster.announced.host = host)),
    row("cluster-announce-hostname", "NAME", "", "This server's name for clients.").at_start()
        .field(|config| config.cluster.announced.hostname.clone(), |config, text| name(text).map(|host| config.cluster.announced.hostname = host)),
    row("cluster-announce-port", "PORT", "0", "The port that clients are sent to. 0 is this server's own.").at_start().field(
        |config| config.cluster.announced.port.to_string(),
        |config, text| values::integer(text, 0..=65535).map(|port| config.cluster.announced.port = port as u16),
    ),
    row("cluster-announce-tls-port", "PORT", "0", "The same for clients that use TLS.").at_start().field(
        |config| config.cluster.announced.tls_port.to_string(),
        |config, text| values::integer(text, 0..=65535).map(|port| config.cluster.announced.tls_port = port as u16),
    ),
    row("cluster-preferred-endpoint-type", "ip|hostname", "ip", "Whether this server sends clients to the others by address or by name.")
        .field(|config| if config.cluster.prefers_hostnames { "hostname" } else { "ip" }.into(), set_endpoint_type),
    row("cluster-move-share", "PERCENT", "20", "How much of the time a move of slots may take while clients are at work.").field(
        |config| config.cluster.move_share.to_string(),
        |config, text| values::integer(text, 1..=100).map(|share| config.cluster.move_share = share as u32),
    ),
];
