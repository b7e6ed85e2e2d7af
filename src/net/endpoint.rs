//! Where another server is reached.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// The host appears in `INFO` and the log, so it may hold only what a name or address does.
    pub fn new(host: &str, port: u16) -> Result<Endpoint, String> {
        let is_host = (1..=255).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte));
        let endpoint = is_host.then(|| Endpoint { host: host.to_ascii_lowercase(), port });
        endpoint.ok_or_else(|| "the host must be a name or an IP address".into())
    }

    /// For one that has come from etcd or another server.
    pub fn is_sound(&self) -> bool {
        Endpoint::new(&self.host, self.port).is_ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    pub fn parse_optional(text: &str) -> Result<Option<Endpoint>, String> {
        match text.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
            [] | ["no", "one"] => Ok(None),
            [host, port] => {
                let port: i128 = port.parse().map_err(|_| "argument couldn't be parsed into an integer")?;
                let port = port.try_into().ok().filter(|&port| port > 0);
                Endpoint::new(host, port.ok_or("argument must be between 1 and 65535 inclusive")?).map(Some)
            }
            _ => Err("give a host and a port, with a space between them".into()),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Endpoint { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
