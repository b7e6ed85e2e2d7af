//! One attached replica, as all the shards that feed it see it. It changes only atomically.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use crate::access::Session;
use crate::base::time::Moment;
use crate::base::{Id, MemberId, Offset, ReplicaToken};
use crate::net::Endpoint;
use crate::replication::redis::RedisStream;
use crate::replication::{EffectsVersion, Outdated};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    Full,
    Partial,
}

pub struct Replica {
    /// What its other links present to join the first.
    pub token: ReplicaToken,
    pub run_id: Id,
    /// Where it serves clients.
    pub address: Endpoint,
    /// The connection that opened the sync, which stands for all the links in `CLIENT LIST`.
    pub session: Session,
    pub sync: SyncKind,
    /// The stream starts after this offset.
    pub start: Offset,
    /// The server's offset when it asked.
    pub opened_at: Offset,
    pub member: Option<MemberId>,
    /// Set if it speaks Redis's protocol.
    pub redis: Option<Box<RedisStream>>,
    /// The newest that both ends know.
    pub effects: EffectsVersion,
    pub takes_lz4: bool,
    /// Set once a write has needed a newer one.
    outdated: OnceLock<Outdated>,
    /// One more than the highest offset acknowledged; zero until it has finished its sync.
    acknowledged: AtomicU64,
    /// The same for what it has synced to disk; zero while it has no log.
    synced: AtomicU64,
    /// One more than the offset at which it may have died; zero if nothing suggests that.
    suspected: AtomicU64,
    dropped: AtomicBool,
    last_heard: AtomicU64,
    /// Stream bytes that its links have yet to send, less the snapshot bytes that held them back.
    lag: AtomicI64,
}

impl Replica {
    pub fn new(
        token: ReplicaToken,
        run_id: Id,
        address: Endpoint,
        session: Session,
        sync: SyncKind,
        start: Offset,
    ) -> Replica {
        Replica {
            token,
            run_id,
            address,
            last_heard: AtomicU64::new(session.last_active.0),
            session,
            sync,
            start,
            opened_at: start,
            member: None,
            redis: None,
            effects: EffectsVersion::NEWEST,
            takes_lz4: false,
            outdated: OnceLock::new(),
            acknowledged: AtomicU64::new(0),
            synced: AtomicU64::new(0),
            suspected: AtomicU64::new(0),
            dropped: AtomicBool::new(false),
            lag: AtomicI64::new(0),
        }
    }

    pub fn acknowledged(&self) -> Option<Offset> {
        self.acknowledged.load(SeqCst).checked_sub(1).map(Offset)
    }

    /// The offset up to which it counts for `WAIT`.
    #[inline]
    pub fn confirmed(&self) -> Option<Offset> {
        self.acknowledged_past_suspicion().filter(|_| !self.is_dropped())
    }

    #[inline]
    pub fn acknowledged_past_suspicion(&self) -> Option<Offset> {
        self.acknowledged().filter(|&offset| Some(offset) > self.suspected_at())
    }

    /// The offset up to which it counts for `WAITAOF`.
    pub fn synced(&self) -> Option<Offset> {
        self.synced.load(SeqCst).checked_sub(1).map(Offset).min(self.confirmed())
    }

    /// Returns whether that is more than before.
    #[inline]
    pub fn note_synced(&self, offset: Option<Offset>) -> bool {
        let (known, told) = (self.synced.load(SeqCst), offset.map_or(0, |offset| offset.0 + 1));
        if told > known {
            self.synced.fetch_max(told, SeqCst);
        } else if told == 0 && known > 0 {
            self.synced.store(0, SeqCst);
        }
        told > known
    }

    /// Returns the offset up to which it counted before.
    pub fn acknowledge(&self, offset: Offset) -> Option<Offset> {
        let before = self.acknowledged.fetch_max(offset.0 + 1, SeqCst).checked_sub(1).map(Offset);
        before.filter(|_| before > self.suspected_at())
    }

    /// Stops it counting until it acknowledges something after `offset`. Anything less may have been on its
    /// way since before it died.
    pub fn suspect(&self, offset: Offset) {
        self.suspected.store(offset.0 + 1, SeqCst);
    }

    pub fn suspected_at(&self) -> Option<Offset> {
        self.suspected.load(SeqCst).checked_sub(1).map(Offset)
    }

    pub fn hear(&self, now: Moment) {
        self.last_heard.store(now.0, Relaxed);
    }

    pub fn last_heard(&self) -> Moment {
        Moment(self.last_heard.load(Relaxed))
    }

    /// Returns the lag over all links.
    pub fn add_lag(&self, change: i64) -> i64 {
        if change == 0 { self.lag.load(Relaxed) } else { self.lag.fetch_add(change, Relaxed) + change }
    }

    #[inline]
    pub fn is_dropped(&self) -> bool {
        self.dropped.load(SeqCst)
    }

    /// Whether it may be sent something. If not, it is dropped, and may be sent nothing more.
    ///
    /// Only an older replica costs a call of `needs`.
    #[inline]
    pub(super) fn admit(&self, needs: impl FnOnce() -> EffectsVersion) -> bool {
        self.effects >= EffectsVersion::NEWEST || self.admit_to_older(needs())
    }

    #[cold]
    fn admit_to_older(&self, needs: EffectsVersion) -> bool {
        if needs > self.effects {
            let Replica { run_id, token, effects: knows, .. } = *self;
            let outdated =
                Outdated { run_id, address: self.address.clone(), token: Some(token), knows, needs };
            if self.outdated.set(outdated.clone()).is_ok() {
                outdated.log();
            }
            self.dropped.store(true, SeqCst);
        }
        self.outdated().is_none()
    }

    pub fn outdated(&self) -> Option<&Outdated> {
        self.outdated.get()
    }

    /// One link is no use without the others, so every shard closes its own when it sees this.
    pub fn drop_links(&self, why: &str) {
        if !self.dropped.swap(true, SeqCst) {
            tracing::warn!("Replica {} is disconnected: {why}", self.address);
        }
    }
}

impl std::fmt::Display for SyncKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == SyncKind::Full { "full" } else { "partial" })
    }
}
