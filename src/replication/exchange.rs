//! The start of a connection to another server: a login if there is a password, one request, and its one-line reply.

use bytes::Bytes;

use crate::config::Config;
use crate::net::Sender;
use crate::protocol::encode_request;

const MAX_LINE: usize = 4096;
const NOT_QUORATE: &str = "it is not a Quorate server";

#[derive(Clone, Default)]
pub struct Login(Bytes);

impl Login {
    pub fn new(config: &Config) -> Login {
        Login(match (config.failover.user.as_str(), config.failover.password.as_str()) {
            (_, "") => Bytes::new(),
            ("", password) => encode_request(&["AUTH", password]),
            (user, password) => encode_request(&["AUTH", user, password]),
        })
    }

    /// Empty if there is no password.
    pub fn request(&self) -> &[u8] {
        &self.0
    }
}

#[derive(PartialEq, Eq)]
pub struct Exchange {
    line: Vec<u8>,
    awaits_login: bool,
    login_error: Option<Vec<u8>>,
}

/// The other server's error, made fit for a log line.
pub struct Refusal(pub String);

impl Refusal {
    pub fn has_code(&self, code: &str) -> bool {
        self.0.split(' ').next() == Some(code)
    }

    pub fn is_of_unknown_command(&self) -> bool {
        self.0.starts_with("ERR unknown command")
    }

    pub fn reason(&self) -> String {
        match self.is_of_unknown_command() || self.0.is_empty() {
            true => NOT_QUORATE.into(),
            false => format!("it answered \"{}\"", self.0),
        }
    }
}

impl Exchange {
    pub fn send(login: &Login, request: &[u8], sender: &mut Sender) -> Exchange {
        sender.queued.put(&login.0);
        sender.queued.put(request);
        Exchange { line: Vec::new(), awaits_login: !login.0.is_empty(), login_error: None }
    }

    /// Takes bytes up to the end of the reply, and gives its status once it is whole.
    ///
    /// A failed login matters only if the request fails too, so a password can be given to replicas first.
    pub fn receive(&mut self, bytes: &mut &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            let line = [&std::mem::take(&mut self.line), &bytes[..end]].concat();
            *bytes = &bytes[end + 1..];
            match (std::mem::take(&mut self.awaits_login), line.trim_ascii_end()) {
                (true, line) => self.login_error = line.strip_prefix(b"-").map(Vec::from),
                (false, [b'+', status @ ..]) => return Ok(Some(status.into())),
                (false, line) => {
                    let error = line.strip_prefix(b"-").unwrap_or_default();
                    let is_for_stranger = error.starts_with(b"NOAUTH")
                        || error.starts_with(b"ERR Protocol error: unauthenticated");
                    let cause = self.login_error.as_deref().filter(|_| is_for_stranger).unwrap_or(error);
                    return Err(Refusal(cause[..cause.len().min(400)].escape_ascii().to_string()));
                }
            }
        }
        self.line.extend_from_slice(std::mem::take(bytes));
        if self.line.len() > MAX_LINE { Err(Refusal(String::new())) } else { Ok(None) }
    }
}
