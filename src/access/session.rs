//! What the server remembers about one client connection.

use super::Login;
use crate::base::time::Moment;
use crate::base::{ClientId, DatasetId, Offset};
use crate::net::Peer;
use crate::protocol::Protocol;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    SkipNext,
}

#[derive(Clone, Debug)]
pub struct Session {
    pub id: ClientId,
    pub peer: Peer,
    pub login: Login,
    pub db: usize,
    pub protocol: Protocol,
    pub reply_mode: ReplyMode,
    pub name: String,
    pub lib_name: String,
    pub lib_version: String,
    pub no_evict: bool,
    pub no_touch: bool,
    /// Set by `CLIENT CAPA redirect`.
    pub follows_redirects: bool,
    /// Set by `READONLY`.
    pub reads_from_replica: bool,
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Whether it has published one of Sentinel's hellos.
    pub has_said_hello: bool,
    pub created: Moment,
    pub last_active: Moment,
    pub last_command: &'static str,
    /// The data set and offset at which its last write command took effect.
    pub last_write: Option<(DatasetId, Offset)>,
}

impl Session {
    pub fn new(id: ClientId, peer: Peer, now: Moment) -> Session {
        Session {
            id,
            peer,
            login: Login::default(),
            db: 0,
            protocol: Protocol::Resp2,
            reply_mode: ReplyMode::On,
            name: String::new(),
            lib_name: String::new(),
            lib_version: String::new(),
            no_evict: false,
            no_touch: false,
            follows_redirects: false,
            reads_from_replica: false,
            commands: 0,
            bytes_in: 0,
            bytes_out: 0,
            has_said_hello: false,
            created: now,
            last_active: now,
            last_command: "NULL",
            last_write: None,
        }
    }

    /// Sentinel names its connection only once, which may fail, and says hello on it every two seconds.
    pub fn is_sentinel(&self) -> bool {
        self.has_said_hello || self.name.starts_with("sentinel-")
    }

    /// What `WAIT` waits for, on a server that is in `dataset_id` and has reached `current`.
    pub fn position(&self, dataset_id: DatasetId, current: impl FnOnce() -> Offset) -> Offset {
        match self.last_write {
            None => current(),
            Some((written_in, offset)) if written_in == dataset_id => offset,
            Some(_) => Offset::DISCARDED,
        }
    }

    /// Whether the next command's reply is thrown away.
    #[inline]
    pub fn take_mute(&mut self) -> bool {
        let muted = self.reply_mode != ReplyMode::On;
        if self.reply_mode == ReplyMode::SkipNext {
            self.reply_mode = ReplyMode::On;
        }
        muted
    }
}
