//! Counts accepted connections, so that clients stay within `maxclients` and never take the files that the
//! server needs for itself.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::StartError;
use crate::config::Config;
use crate::store::MAX_SHARDS;

/// For the standard streams, listeners, files on disk, and the links to a primary with the most shards.
const OWN_FILES: usize = 32 + MAX_SHARDS;
/// For rings, doorbells and logs.
const OWN_FILES_PER_SHARD: usize = 16;
/// The links of this many replicas fit beside `maxclients` clients.
const REPLICAS: usize = 8;
/// For connections that are being told that there is no room.
const REFUSALS: usize = 16;

pub struct ConnectionLimiter {
    /// The most accepted sockets of any kind.
    room: usize,
    open: AtomicUsize,
    clients: AtomicUsize,
}

/// Lives as long as an accepted socket.
pub struct Permit {
    limiter: Arc<ConnectionLimiter>,
    is_client: bool,
}

impl ConnectionLimiter {
    /// Raises the limit on open files as far as it may. If that is too little, it lowers `maxclients` and says so.
    pub fn fitted(config: &mut Config) -> Result<(Arc<ConnectionLimiter>, Option<String>), StartError> {
        let given = getrlimit(Resource::Nofile);
        // If this fails, the limit that the server was given still holds.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..given });
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let own = OWN_FILES + OWN_FILES_PER_SHARD * config.shards;
        let kept = own + REPLICAS * config.shards + REFUSALS;
        let cure = format!("raise it to {} (ulimit -n, or LimitNOFILE)", kept + config.max_clients);
        if files <= kept {
            return Err(format!("the limit of {files} open files leaves none for clients; {cure}"));
        }
        let room = files - kept;
        let shortage = (config.max_clients > room).then(|| {
            format!("maxclients is lowered to {room} to fit the limit of {files} open files; {cure}")
        });
        (config.max_clients, config.room_for_clients) = (config.max_clients.min(room), Some(room));
        let limiter =
            ConnectionLimiter { room: files - own, open: AtomicUsize::new(0), clients: AtomicUsize::new(0) };
        Ok((Arc::new(limiter), shortage))
    }

    /// Only refusals fill the last places, and they soon end. Until then the kernel holds new connections.
    pub fn await_room(&self) {
        while self.open.load(Relaxed) >= self.room {
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn permit(self: &Arc<ConnectionLimiter>) -> Permit {
        self.open.fetch_add(1, Relaxed);
        Permit { limiter: self.clone(), is_client: false }
    }
}

impl Permit {
    /// Returns whether the connection may be a client.
    pub fn admit_client(&mut self, max_clients: usize) -> bool {
        let has_room = self.limiter.open.load(Relaxed) + REFUSALS <= self.limiter.room;
        let increment = |clients| (has_room && clients < max_clients).then_some(clients + 1);
        self.is_client = self.limiter.clients.fetch_update(Relaxed, Relaxed, increment).is_ok();
        self.is_client
    }

    /// A replica's link is no client.
    pub fn release_client(&mut self) {
        if std::mem::take(&mut self.is_client) {
            self.limiter.clients.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release_client();
        self.limiter.open.fetch_sub(1, Relaxed);
    }
}
