//! How the other threads, and the script's own shard between its instructions, learn of a long script.

use std::sync::atomic::{AtomicU8, Ordering};

const QUIET: u8 = 0;
const SLOW: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptKind {
    Eval = 2,
    Function = 3,
}

/// A quick script never touches it.
#[derive(Default)]
pub struct ScriptMonitor {
    state: AtomicU8,
}

impl ScriptMonitor {
    /// From now on shards take no tickets, which keeps their clients free to be told `BUSY`.
    pub fn set_slow(&self) {
        self.state.store(SLOW, Ordering::SeqCst);
    }

    pub fn set_busy(&self, kind: ScriptKind) {
        self.state.store(kind as u8, Ordering::SeqCst);
    }

    pub fn set_finished(&self) {
        self.state.store(QUIET, Ordering::SeqCst);
    }

    #[inline]
    pub fn is_slow(&self) -> bool {
        self.state.load(Ordering::SeqCst) != QUIET
    }

    /// The kind of script that has run past `busy-reply-threshold`, if one has.
    #[inline]
    pub fn busy_with(&self) -> Option<ScriptKind> {
        let state = self.state.load(Ordering::SeqCst);
        [ScriptKind::Eval, ScriptKind::Function].into_iter().find(|&kind| kind as u8 == state)
    }
}
