//! TLS for clients, replication and `MIGRATE`.

use std::path::PathBuf;

use super::{MAX_INT, Setting, row};
use crate::config::Config;
use crate::config::tls::{self, ClientAuth, Tls};
use crate::config::values::{self, Parsed};

macro_rules! path {
    ($name:literal, $($field:ident).+, $help:literal) => {
        row($name, "PATH", "", $help).field(
            |config| config.tls.$($field).+.as_ref().map_or_else(String::new, |path| path.display().to_string()),
            |config, text| set_path(config, text, |tls| &mut tls.$($field).+),
        )
    };
}

macro_rules! password {
    ($name:literal, $identity:ident, $help:literal) => {
        row($name, "PASSWORD", "", $help).secret().field(
            |config| config.tls.$identity.password.clone(),
            |config, text| change(config, |tls| tls.$identity.password = text.into()),
        )
    };
}

macro_rules! switch {
    ($name:literal, $field:ident, $help:literal) => {
        row($name, "yes|no", "no", $help).field(
            |config| values::show_switch(config.tls.$field),
            |config, text| values::switch(text).and_then(|on| change(config, |tls| tls.$field = on)),
        )
    };
}

const NO_RESUMPTION: &str = "It has no effect: TLS sessions are never resumed.";

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("tls-port", "PORT", "0", "The port for TLS connections. 0 is none, and any takes a free one.").at_start().field(
        |config| super::network::show_port(config.tls.port),
        |config, text| super::network::port(text).map(|port| (config.tls.port, config.requested.tls_port) = (port, port)),
    ),
    path!("tls-cert-file", identity.cert_file, "The server's certificate and its chain, as PEM. Setting the same path again reloads every file."),
    path!("tls-key-file", identity.key_file, "Its private key, as PEM."),
    path!("tls-client-cert-file", client_identity.cert_file, "The certificate to present when dialing, if not the server's."),
    path!("tls-client-key-file", client_identity.key_file, "Its private key."),
    path!("tls-ca-cert-file", ca_file, "The authorities that clients' and primaries' certificates must come from."),
    path!("tls-ca-cert-dir", ca_dir, "A directory of more of them, prepared with openssl rehash."),
    row("tls-auth-clients", "yes|no|optional", "yes", "Whether a TLS client must present a certificate.").field(show_client_auth, set_client_auth),
    row("tls-auth-clients-user", "off", "off", "Only \"off\" is supported: a certificate does not log a user in."),
    switch!("tls-replication", for_replication, "Whether a replica dials its primary with TLS."),
    switch!("tls-cluster", for_migration, "Whether MIGRATE dials its target with TLS."),
    row("tls-expected-peer-name", "NAME", "", "A host name or address that the certificate of a dialed server must hold.").field(
        |config| config.tls.peer_name.as_ref().map_or_else(String::new, |name| name.to_str().into()),
        set_peer_name,
    ),
    row("tls-protocols", "VERSION...", "", "TLSv1.2, TLSv1.3, or by default both.").field(|config| config.tls.protocols.clone(), set_protocols),
    row("tls-ciphers", "LIST", "", "The ciphers for TLS 1.2, by their OpenSSL names.").field(
        |config| config.tls.ciphers.clone(),
        |config, text| tls::tls12_suites(text).and_then(|_| change(config, |tls| tls.ciphers = text.into())),
    ),
    row("tls-ciphersuites", "LIST", "", "The ciphers for TLS 1.3, by their OpenSSL names.").field(
        |config| config.tls.ciphersuites.clone(),
        |config, text| tls::tls13_suites(text).and_then(|_| change(config, |tls| tls.ciphersuites = text.into())),
    ),
    switch!("tls-prefer-server-ciphers", prefers_own_ciphers, "Whether the order of those lists counts, rather than the client's."),
    password!("tls-key-file-pass", identity, "The password of tls-key-file, if that is encrypted."),
    password!("tls-client-key-file-pass", client_identity, "The same for tls-client-key-file."),
    row("tls-dh-params-file", "PATH", "", "It has no effect: keys are always agreed on elliptic curves.").at_start().inert(|_| Ok(())),
    row("tls-session-caching", "yes|no", "no", NO_RESUMPTION).inert(|text| values::switch(text).map(drop)),
    row("tls-session-cache-size", "N", "20480", NO_RESUMPTION).inert(|text| values::integer(text, 0..=MAX_INT).map(drop)),
    row("tls-session-cache-timeout", "SECONDS", "300", NO_RESUMPTION).inert(|text| values::integer(text, 0..=MAX_INT).map(drop)),
];

/// On a running server every change reads the files again, for the connections that follow.
fn change(config: &mut Config, edit: impl FnOnce(&mut Tls)) -> Parsed<()> {
    edit(&mut config.tls);
    if config.tls.is_loaded() { config.tls.load() } else { Ok(()) }
}

fn set_path(config: &mut Config, text: &str, field: fn(&mut Tls) -> &mut Option<PathBuf>) -> Parsed<()> {
    let path = Some(PathBuf::from(text)).filter(|_| !text.is_empty());
    if config.tls.is_loaded() && *field(&mut config.tls) != path {
        return Err("only the same path may be set, to read it again: can't set immutable config".into());
    }
    change(config, |tls| *field(tls) = path)
}

fn show_client_auth(config: &Config) -> String {
    match config.tls.client_auth {
        ClientAuth::Optional => "optional".into(),
        auth => values::show_switch(auth == ClientAuth::Required),
    }
}

fn set_client_auth(config: &mut Config, text: &str) -> Parsed<()> {
    let auth = match values::switch(text) {
        Ok(true) => ClientAuth::Required,
        Ok(false) => ClientAuth::Off,
        Err(_) if text.eq_ignore_ascii_case("optional") => ClientAuth::Optional,
        Err(_) => return Err("argument(s) must be one of the following: no, yes, optional".into()),
    };
    change(config, |tls| tls.client_auth = auth)
}

fn set_peer_name(config: &mut Config, text: &str) -> Parsed<()> {
    let name = (!text.is_empty()).then(|| text.to_owned().try_into()).transpose();
    let name = name.map_err(|_| "give one host name or IP address")?;
    change(config, |tls| tls.peer_name = name)
}

fn set_protocols(config: &mut Config, text: &str) -> Parsed<()> {
    if tls::versions(text)?.len() < text.split_whitespace().count() {
        tracing::warn!(
            "tls-protocols names a version before TLSv1.2. That has no effect: it is never spoken."
        );
    }
    change(config, |tls| tls.protocols = text.into())
}
