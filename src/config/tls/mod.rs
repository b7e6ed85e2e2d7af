//! The TLS settings, and the rustls configurations that are loaded from them.

mod algorithms;
mod certificate;
mod files;
mod key_file;
mod provider;
mod signature;
mod signing;
mod verifier;

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, NoServerSessionStorage};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};

pub(super) use self::algorithms::{tls12_suites, tls13_suites, versions};
use self::verifier::{PeerVerifier, Trusted};
use super::values::Parsed;

#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Zero stands for any free port until the server listens.
    pub port: Option<u16>,
    pub for_replication: bool,
    pub for_migration: bool,
    pub(super) identity: Identity,
    pub(super) client_identity: Identity,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) ca_dir: Option<PathBuf>,
    pub(super) client_auth: ClientAuth,
    pub(super) peer_name: Option<ServerName<'static>>,
    pub(super) protocols: String,
    pub(super) ciphers: String,
    pub(super) ciphersuites: String,
    pub(super) prefers_own_ciphers: bool,
    loaded: Option<Loaded>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Identity {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub password: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ClientAuth {
    #[default]
    Required,
    Optional,
    Off,
}

#[derive(Clone, Debug)]
struct Loaded {
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
}

impl Tls {
    /// Reads the files that the settings call for. After a failure, what was loaded before stays.
    pub fn load(&mut self) -> Parsed<()> {
        let server = self.port.map(|_| self.server_config()).transpose()?;
        let client =
            (self.for_replication || self.for_migration).then(|| self.client_config()).transpose()?;
        self.loaded = Some(Loaded { server: server.map(Arc::new), client: client.map(Arc::new) });
        Ok(())
    }

    /// Whether the server has started, and so a change must be loaded at once.
    pub(super) fn is_loaded(&self) -> bool {
        self.loaded.is_some()
    }

    pub fn accept(&self) -> Result<ServerConnection, rustls::Error> {
        let config = self.loaded.as_ref().and_then(|loaded| loaded.server.clone());
        ServerConnection::new(config.expect("it is loaded whenever there is a TLS port"))
    }

    pub fn connect(&self, host: &str) -> Result<ClientConnection, rustls::Error> {
        let config = self.loaded.as_ref().and_then(|loaded| loaded.client.clone());
        // A proxy may route by the name. An address in its place sends none.
        let name = ServerName::try_from(host.to_owned()).unwrap_or(std::net::Ipv4Addr::UNSPECIFIED.into());
        ClientConnection::new(config.expect("it is loaded whenever something dials with TLS"), name)
    }

    /// For a client that the `tls-` settings do not concern.
    pub fn default_provider() -> CryptoProvider {
        provider::with_suites(rustls::crypto::ring::ALL_CIPHER_SUITES.into())
    }

    fn provider(&self) -> Parsed<Arc<CryptoProvider>> {
        let cipher_suites = [tls13_suites(&self.ciphersuites)?, tls12_suites(&self.ciphers)?].concat();
        Ok(Arc::new(provider::with_suites(cipher_suites)))
    }

    fn authorities(&self, cure: &str) -> Parsed<Trusted> {
        if self.ca_file.is_none() && self.ca_dir.is_none() {
            return Err(format!("there is nothing to check certificates against; {cure}"));
        }
        files::authorities(self.ca_file.as_deref(), self.ca_dir.as_deref())
    }

    fn server_config(&self) -> Parsed<ServerConfig> {
        let (provider, identity) = (self.provider()?, files::identity(&self.identity, "tls")?);
        let verifier: Arc<dyn ClientCertVerifier> = match self.client_auth {
            ClientAuth::Off => Arc::new(NoClientAuth),
            auth => Arc::new(PeerVerifier {
                trusted: self
                    .authorities("set tls-ca-cert-file or tls-ca-cert-dir, or tls-auth-clients no")?,
                name: None,
                is_optional: auth == ClientAuth::Optional,
            }),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(&self.protocols)?)
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(identity));
        config.ignore_client_order = self.prefers_own_ciphers;
        // A cache of sessions would be a lock that all shards share.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }

    fn client_config(&self) -> Parsed<ClientConfig> {
        let provider = self.provider()?;
        let verifier = PeerVerifier {
            trusted: self.authorities("set tls-ca-cert-file or tls-ca-cert-dir")?,
            name: self.peer_name.clone(),
            is_optional: false,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(&self.protocols)?)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let identities = [(&self.client_identity, "tls-client"), (&self.identity, "tls")];
        let mut config =
            match identities.into_iter().find(|(own, _)| own.cert_file.is_some() || own.key_file.is_some()) {
                Some((identity, prefix)) => {
                    builder.with_client_cert_resolver(Arc::new(files::identity(identity, prefix)?))
                }
                None => builder.with_no_client_auth(),
            };
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}
