//! The host at which a member is reached, unless `replica-announce-ip` says so.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

use ureq::http::Uri;

use crate::config::{BindAddress, Config, show_endpoint};
use crate::group::Obstacle;

/// The address that it binds, or with a wildcard the one from which it reaches etcd. It may block on a lookup.
pub fn own_host(config: &Config) -> Result<String, Obstacle> {
    let ip = |bind: &BindAddress| bind.host.parse::<IpAddr>().ok();
    let is_wildcard =
        |bind: &BindAddress| bind.host.ends_with('*') || ip(bind).is_some_and(|ip| ip.is_unspecified());
    let is_loopback =
        |bind: &BindAddress| bind.host == "localhost" || ip(bind).is_some_and(|ip| ip.is_loopback());
    let bound = config.bind.iter().min_by_key(|bind| (is_loopback(bind), is_wildcard(bind), bind.optional));
    if let Some(bound) = bound.filter(|bind| !is_wildcard(bind)) {
        return Ok(bound.host.to_ascii_lowercase());
    }
    if !config.source_address.is_empty() {
        return Ok(config.source_address.to_ascii_lowercase());
    }
    let endpoints = &config.group.etcd.endpoints;
    let found =
        endpoints.iter().filter_map(source_toward).min_by_key(IpAddr::is_loopback).map(|ip| ip.to_string());
    found.or(config.failover.announced_host.clone()).ok_or_else(|| {
        let listed = endpoints.iter().map(show_endpoint).collect::<Vec<_>>().join(", ");
        Obstacle::new(
            "etcd-unreachable",
            format!("etcd is unreachable ({listed}: no such host, or no route to it)"),
            "correct the etcd setting; the server keeps trying",
        )
    })
}

/// Connecting a UDP socket only looks the route up.
fn source_toward(endpoint: &Uri) -> Option<IpAddr> {
    let host = endpoint.host()?.trim_matches(['[', ']']);
    let source = |to: SocketAddr| {
        let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(to).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
    };
    (host, endpoint.port_u16().unwrap_or(1))
        .to_socket_addrs()
        .ok()?
        .filter_map(source)
        .min_by_key(IpAddr::is_ipv6)
}
