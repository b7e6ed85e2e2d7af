//! The group that a server is a member of, and the etcd that holds its record.

use std::path::PathBuf;
use std::time::Duration;

use ureq::http::Uri;

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::{self, Parsed};
use crate::net::Address;

const MAX_NAME_LEN: usize = 200;
const ETCD_PORT: u16 = 2379;

#[derive(Clone, Debug, Default)]
pub struct GroupConfig {
    /// Empty outside a group.
    pub name: String,
    pub prefix: String,
    pub etcd: EtcdConfig,
    pub timeout: Duration,
    pub may_degrade: bool,
    /// Zero is none.
    pub sentinel_port: u16,
    pub sentinel_password: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdConfig {
    pub endpoints: Vec<Uri>,
    pub user: String,
    pub password: String,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl GroupConfig {
    #[inline]
    pub fn is_on(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn is_sentinel_port(&self, local: Address) -> bool {
        self.sentinel_port != 0 && local.port() == self.sentinel_port
    }

    /// The group's key in etcd.
    pub fn key(&self) -> String {
        format!("{}/groups/{}", self.prefix.trim_end_matches('/'), self.name)
    }

    /// For the settings that make sense only together.
    pub fn check(&self) -> Parsed<()> {
        let etcd = &self.etcd;
        let has_tls_files = etcd.ca_file.is_some() || etcd.cert_file.is_some();
        Err(if self.is_on() == etcd.endpoints.is_empty() {
            "group and etcd go together; set both at once, or neither"
        } else if etcd.cert_file.is_some() != etcd.key_file.is_some() {
            "etcd-cert-file and etcd-key-file go together; set both at once, or neither"
        } else if etcd.user.is_empty() != etcd.password.is_empty() {
            "etcd-user and etcd-password go together; set both at once, or neither"
        } else if has_tls_files
            && etcd.endpoints.iter().any(|endpoint| endpoint.scheme_str() != Some("https"))
        {
            "etcd has certificates, but an endpoint without TLS; start each endpoint with https://"
        } else {
            return Ok(());
        }
        .into())
    }

    /// The same for a running server, which can join a group but not leave it.
    pub fn check_change(&self, before: &GroupConfig) -> Parsed<()> {
        if before.is_on() && self.key() != before.key() {
            return Err("a member cannot change its group or etcd-prefix while it runs".into());
        }
        self.check()
    }
}

fn show_path(path: &Option<PathBuf>) -> String {
    path.as_ref().map_or_else(String::new, |path| path.display().to_string())
}

fn set_path(path: &mut Option<PathBuf>, text: &str) -> Parsed<()> {
    *path = (!text.is_empty()).then(|| text.into());
    Ok(())
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("group", "NAME", "", "The group to join, which fails over by itself. Sentinel clients know it by this name.")
        .field(|config| config.group.name.clone(), set_name),
    row("etcd", "URL...", "", "The etcd endpoints, with commas or spaces between them. Any one that answers will do.").field(
        |config| config.group.etcd.endpoints.iter().map(show_endpoint).collect::<Vec<_>>().join(" "),
        set_endpoints,
    ),
    row("etcd-prefix", "KEY", "/quorate", "What the keys in etcd start with, so that one etcd serves many installations.").field(
        |config| config.group.prefix.clone(),
        |config, text| word(text).map(|prefix| config.group.prefix = prefix),
    ),
    row("etcd-user", "NAME", "", "The user to log in to etcd as.").field(
        |config| config.group.etcd.user.clone(),
        |config, text| { config.group.etcd.user = text.into(); Ok(()) },
    ),
    row("etcd-password", "PASSWORD", "", "That user's password.").secret().field(
        |config| config.group.etcd.password.clone(),
        |config, text| { config.group.etcd.password = text.into(); Ok(()) },
    ),
    row("etcd-ca-cert-file", "FILE", "", "The authorities that etcd's certificate is checked against, in place of the system's.").at_start()
        .field(|config| show_path(&config.group.etcd.ca_file), |config, text| set_path(&mut config.group.etcd.ca_file, text)),
    row("etcd-cert-file", "FILE", "", "The certificate to show etcd.").at_start()
        .field(|config| show_path(&config.group.etcd.cert_file), |config, text| set_path(&mut config.group.etcd.cert_file, text)),
    row("etcd-key-file", "FILE", "", "Its key.").at_start()
        .field(|config| show_path(&config.group.etcd.key_file), |config, text| set_path(&mut config.group.etcd.key_file, text)),
    row("group-timeout", "MILLISECONDS", "2000", "How long a group's primary may be silent before it is replaced.").field(
        |config| config.group.timeout.as_millis().to_string(),
        |config, text| values::integer(text, 100..=600_000).map(|millis| config.group.timeout = Duration::from_millis(millis as u64)),
    ),
    row("group-degrade", "yes|no", "no", "Whether a primary with too few replicas goes on alone. For groups of two.").field(
        |config| values::show_switch(config.group.may_degrade),
        |config, text| values::switch(text).map(|on| config.group.may_degrade = on),
    ),
    row("sentinel-port", "PORT", "0", "A port on which this member is a Sentinel and serves no data. 0 opens none.").at_start().field(
        |config| config.group.sentinel_port.to_string(),
        |config, text| values::integer(text, 0..=65535).map(|port| config.group.sentinel_port = port as u16),
    ),
    row("sentinel-password", "PASSWORD", "", "The password of that port. It gives no right on any other.").secret().field(
        |config| config.group.sentinel_password.clone(),
        |config, text| { config.group.sentinel_password = text.into(); Ok(()) },
    ),
];

/// Sentinel's messages have a name between spaces.
fn word(text: &str) -> Parsed<String> {
    let is_word = text.len() <= MAX_NAME_LEN && !text.contains(|c: char| c.is_whitespace() || c.is_control());
    is_word
        .then(|| text.into())
        .ok_or_else(|| format!("give at most {MAX_NAME_LEN} bytes, with no space or control character"))
}

fn set_name(config: &mut Config, text: &str) -> Parsed<()> {
    config.group.name = word(text)?;
    let failover = &mut config.failover;
    failover.default_sync_replicas = usize::from(!text.is_empty());
    failover.inherit(failover.primary_sync_replicas);
    Ok(())
}

pub fn show_endpoint(endpoint: &Uri) -> String {
    endpoint.to_string().trim_end_matches('/').into()
}

fn set_endpoints(config: &mut Config, text: &str) -> Parsed<()> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    config.group.etcd.endpoints = words.map(endpoint).collect::<Parsed<_>>()?;
    Ok(())
}

fn endpoint(word: &str) -> Parsed<Uri> {
    if word.contains('@') {
        return Err("give the login in etcd-user and etcd-password, and not in the URL".into());
    }
    let url = match (word.contains("://"), word.parse::<Uri>()) {
        (true, _) => word.into(),
        (false, Ok(bare)) if bare.port().is_none() && !word.contains(':') => {
            format!("http://{word}:{ETCD_PORT}")
        }
        (false, _) => format!("http://{word}"),
    };
    let is_usable = |uri: &Uri| {
        let has_no_port = uri.authority().map(|authority| authority.as_str()) == uri.host();
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
            && (has_no_port || uri.port_u16().is_some())
            && uri.query().is_none()
    };
    url.parse()
        .ok()
        .filter(is_usable)
        .ok_or_else(|| format!("{word:?} is not a URL such as http://10.0.0.9:{ETCD_PORT}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_are_taken_as_people_type_them() {
        let mut config = Config::new();
        set_endpoints(&mut config, "HTTP://a:1/, b:2,,c https://[::1]:3").unwrap();
        let shown: Vec<_> = config.group.etcd.endpoints.iter().map(show_endpoint).collect();
        assert_eq!(shown, ["http://a:1", "http://b:2", "http://c:2379", "https://[::1]:3"]);
        for bad in ["ftp://a:1", "http://", "http://a:99999", "a:b", "http://user:secret@a:1"] {
            assert!(!set_endpoints(&mut config, bad).unwrap_err().contains("secret"), "{bad}");
        }
    }
}
