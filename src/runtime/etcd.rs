//! A blocking client of etcd, over the JSON gateway that every version since 3.4 has.

use std::fmt::Display;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use ureq::http::Response;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body};

use crate::config::{EtcdConfig, Tls, show_endpoint};
use crate::group::Obstacle;

const MAX_ANSWER: u64 = 64 << 20;
const MAX_QUOTED: usize = 200;
/// etcd takes long over a password on purpose.
const LOGIN_TIME: Duration = Duration::from_secs(5);

/// gRPC's codes, which the gateway passes on.
const INVALID_ARGUMENT: u64 = 3;
const PERMISSION_DENIED: u64 = 7;
const RESOURCE_EXHAUSTED: u64 = 8;
const FAILED_PRECONDITION: u64 = 9;
const UNAUTHENTICATED: u64 = 16;

pub struct Etcd {
    /// What it needs access to.
    key: String,
    config: EtcdConfig,
    /// Made anew after a failure, which reads renewed certificates too.
    agent: Option<Agent>,
    /// The endpoint that has answered last.
    preferred: usize,
    /// Empty if etcd asks for none.
    token: Option<String>,
}

enum Failure {
    /// Another endpoint may do better.
    Unreachable(String),
    Tls(String),
    Refused {
        code: u64,
        message: String,
    },
}

impl Etcd {
    pub fn new(key: String) -> Etcd {
        Etcd { key, config: EtcdConfig::default(), agent: None, preferred: 0, token: None }
    }

    /// Each request gives the settings as they are by then.
    pub fn configure(&mut self, config: &EtcdConfig) {
        if *config != self.config {
            *self = Etcd { config: config.clone(), ..Etcd::new(self.key.clone()) };
        }
    }

    /// Gives the lines that etcd sends for up to `span`. Call after a request that has succeeded.
    pub fn stream(&self, path: &str, body: &Value, span: Duration) -> Option<impl BufRead + use<>> {
        let endpoint = show_endpoint(&self.config.endpoints[self.preferred]);
        let response = send(
            self.agent.as_ref()?,
            &endpoint,
            path,
            self.token.as_deref().unwrap_or_default(),
            body,
            span,
        )
        .ok()?;
        response.status().is_success().then(|| BufReader::new(response.into_body().into_reader()))
    }

    /// Each endpoint is given `timeout`, so the request may be carried out twice.
    pub fn post_to_any(&mut self, path: &str, body: &Value, timeout: Duration) -> Result<Value, Obstacle> {
        let agent = self.agent.take().map_or_else(|| agent_for(&self.config), Ok)?;
        let mut failures = Vec::new();
        for _ in 0..self.config.endpoints.len() {
            let endpoint = show_endpoint(&self.config.endpoints[self.preferred]);
            match self.post_as_user(&agent, &endpoint, path, body, timeout) {
                Ok(answer) => {
                    self.agent = Some(agent);
                    return Ok(answer);
                }
                Err(failure) => failures.push((endpoint, failure)),
            }
            self.preferred = (self.preferred + 1) % self.config.endpoints.len();
        }
        failures.sort_by(|one, other| one.0.cmp(&other.0));
        Err(self.explain(&failures))
    }

    fn post_as_user(
        &mut self,
        agent: &Agent,
        endpoint: &str,
        path: &str,
        body: &Value,
        timeout: Duration,
    ) -> Result<Value, Failure> {
        if let Some(token) = &self.token {
            match post(agent, endpoint, path, token, body, timeout) {
                // It has expired, or etcd's users have changed since.
                Err(Failure::Refused {
                    code: UNAUTHENTICATED | INVALID_ARGUMENT | PERMISSION_DENIED | FAILED_PRECONDITION,
                    ..
                }) => {}
                outcome => return outcome,
            }
        }
        self.token = None;
        let token = self.log_in(agent, endpoint, timeout)?;
        post(agent, endpoint, path, self.token.insert(token), body, timeout)
    }

    fn log_in(&self, agent: &Agent, endpoint: &str, timeout: Duration) -> Result<String, Failure> {
        if self.config.user.is_empty() {
            return Ok(String::new());
        }
        let login = json!({ "name": self.config.user, "password": self.config.password });
        match post(agent, endpoint, "auth/authenticate", "", &login, timeout.max(LOGIN_TIME)) {
            // It has no users, as after a wipe.
            Err(Failure::Refused { code: FAILED_PRECONDITION, .. }) => Ok(String::new()),
            answer => Ok(answer?["token"].as_str().unwrap_or_default().into()),
        }
    }

    fn explain(&self, failures: &[(String, Failure)]) -> Obstacle {
        let refusal = failures.iter().find_map(|(_, failure)| match failure {
            Failure::Refused { code, message } => Some((*code, message)),
            _ => None,
        });
        let (kind, what, cure) = match refusal {
            Some((RESOURCE_EXHAUSTED, _)) => {
                ("etcd-full", "etcd is full", "compact and defragment it, and disarm its alarm".into())
            }
            Some((PERMISSION_DENIED, _)) => {
                ("etcd-login", "etcd denies access", format!("let etcd-user read and write {:?}", self.key))
            }
            Some(_) => ("etcd-login", "etcd refuses the login", "set etcd-user and etcd-password to a user of it".into()),
            None if failures.iter().any(|(_, failure)| matches!(failure, Failure::Tls(_))) => (
                "etcd-tls",
                "TLS with etcd has failed",
                "check etcd-ca-cert-file, etcd-cert-file and etcd-key-file, and that its certificate names the endpoint".into(),
            ),
            None => (
                "etcd-unreachable",
                "etcd is unreachable",
                "start etcd, or correct the etcd setting; the server keeps trying".into(),
            ),
        };
        let details = failures.iter().map(|(endpoint, failure)| {
            let (Failure::Unreachable(why) | Failure::Tls(why) | Failure::Refused { message: why, .. }) =
                failure;
            format!("{endpoint}: {}", why.chars().take(MAX_QUOTED).collect::<String>().escape_debug())
        });
        Obstacle::new(kind, format!("{what} ({})", details.collect::<Vec<_>>().join("; ")), cure)
    }
}

fn send(
    agent: &Agent,
    endpoint: &str,
    path: &str,
    token: &str,
    body: &Value,
    timeout: Duration,
) -> Result<Response<Body>, Failure> {
    let request = agent.post(format!("{endpoint}/v3/{path}")).config().timeout_global(Some(timeout)).build();
    // A member of etcd that has lost its leader then says so at once.
    let mut request = request.header("Grpc-Metadata-hasleader", "true");
    if !token.is_empty() {
        request = request.header("Authorization", token);
    }
    request.send(body.to_string()).map_err(transport_failure)
}

fn post(
    agent: &Agent,
    endpoint: &str,
    path: &str,
    token: &str,
    body: &Value,
    timeout: Duration,
) -> Result<Value, Failure> {
    let mut response = send(agent, endpoint, path, token, body, timeout)?;
    let text =
        response.body_mut().with_config().limit(MAX_ANSWER).read_to_vec().map_err(transport_failure)?;
    let answer: Value = serde_json::from_slice(&text).unwrap_or_default();
    if response.status().is_success() && answer["header"].is_object() {
        return Ok(answer);
    }
    Err(match (answer["code"].as_u64(), answer["message"].as_str()) {
        (
            Some(
                code @ (INVALID_ARGUMENT | PERMISSION_DENIED | RESOURCE_EXHAUSTED | FAILED_PRECONDITION
                | UNAUTHENTICATED),
            ),
            Some(message),
        ) => Failure::Refused { code, message: message.into() },
        (_, Some(message)) => Failure::Unreachable(message.into()),
        _ => Failure::Unreachable(format!("{} {}", response.status(), String::from_utf8_lossy(&text).trim())),
    })
}

fn transport_failure(error: ureq::Error) -> Failure {
    let is_tls = match &error {
        ureq::Error::Io(error) => error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, ureq::Error::Rustls(_) | ureq::Error::Tls(_)),
    };
    match error {
        _ if is_tls => Failure::Tls(error.to_string()),
        ureq::Error::Timeout(_) => Failure::Unreachable("it has not answered in time".into()),
        ureq::Error::Io(error) => Failure::Unreachable(error.to_string()),
        other => Failure::Unreachable(other.to_string()),
    }
}

/// Reads the files that the settings name.
pub fn agent_for(config: &EtcdConfig) -> Result<Agent, Obstacle> {
    let roots = config.ca_file.as_deref().map(|path| certificates("etcd-ca-cert-file", path)).transpose()?;
    let identity = |(cert_file, key_file): (&Path, &Path)| {
        let text = fs::read(key_file).map_err(|error| unreadable("etcd-key-file", key_file, error))?;
        let key =
            PrivateKey::from_pem(&text).map_err(|error| unreadable("etcd-key-file", key_file, error))?;
        Ok(ClientCert::new_with_certs(&certificates("etcd-cert-file", cert_file)?, key))
    };
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(Tls::default_provider()))
        .root_certs(roots.map_or(RootCerts::PlatformVerifier, |roots| RootCerts::new_with_certs(&roots)))
        .client_cert(config.cert_file.as_deref().zip(config.key_file.as_deref()).map(identity).transpose()?);
    let agent = Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .proxy(None)
        .max_redirects(0);
    Ok(agent.build().new_agent())
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<Certificate<'static>>, Obstacle> {
    let text = fs::read(path).map_err(|error| unreadable(setting, path, error))?;
    let found = parse_pem(&text)
        .filter_map(|item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None });
    Some(Vec::from_iter(found))
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unreadable(setting, path, "it holds no PEM certificate"))
}

fn unreadable(setting: &str, path: &Path, why: impl Display) -> Obstacle {
    Obstacle::new(
        "etcd-tls",
        format!("cannot read {setting} {path:?}: {why}"),
        "name a PEM file that the server may read",
    )
}
