//! How the other threads, and the script's own shard between its instructions, learn of a long script.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use arc_swap::ArcSwapOption;

use crate::base::time::Moment;
use crate::protocol::Words;

const QUIET: u8 = 0;
const SLOW: u8 = 1;
// At most one of these two is ever set, so a script that is killed has changed nothing.
const HAS_WRITTEN: u8 = 1 << 3;
const KILLED: u8 = 1 << 4;

/// Each is a bit of the state, set while a script of that kind is busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptKind {
    Eval = 1 << 1,
    Function = 1 << 2,
}

pub struct RunningScript {
    pub kind: ScriptKind,
    /// The command that started it.
    pub words: Words,
    pub started: Moment,
}

pub enum KillRefusal {
    NotBusy,
    HasWritten,
    OtherKind(ScriptKind),
}

/// A quick script never touches it.
#[derive(Default)]
pub struct ScriptMonitor {
    state: AtomicU8,
    running: ArcSwapOption<RunningScript>,
    /// Libraries in the upper half, functions in the lower.
    library_counts: AtomicU64,
}

fn busy_kind(state: u8) -> Option<ScriptKind> {
    [ScriptKind::Eval, ScriptKind::Function].into_iter().find(|&kind| state & kind as u8 != 0)
}

impl ScriptMonitor {
    /// From now on shards take no tickets, which keeps their clients free to be told `BUSY`.
    pub fn set_slow(&self, has_written: bool) {
        self.state.store(if has_written { SLOW | HAS_WRITTEN } else { SLOW }, Ordering::SeqCst);
    }

    pub fn set_busy(&self, script: RunningScript) {
        let kind = script.kind;
        self.running.store(Some(Arc::new(script)));
        self.state.fetch_or(kind as u8, Ordering::SeqCst);
    }

    pub fn set_finished(&self) {
        self.state.store(QUIET, Ordering::SeqCst);
        self.running.store(None);
    }

    #[inline]
    pub fn is_slow(&self) -> bool {
        self.state.load(Ordering::SeqCst) != QUIET
    }

    /// The kind of script that has run past `busy-reply-threshold`, if one has.
    #[inline]
    pub fn busy_with(&self) -> Option<ScriptKind> {
        busy_kind(self.state.load(Ordering::SeqCst))
    }

    /// The script that is busy.
    pub fn running(&self) -> Option<Arc<RunningScript>> {
        self.running.load_full()
    }

    /// Comes before a slow script's first write. False if it has been killed.
    pub fn begin_writing(&self) -> bool {
        let mark = |state| (state & KILLED == 0).then_some(state | HAS_WRITTEN);
        self.state.fetch_update(Ordering::SeqCst, Ordering::SeqCst, mark).is_ok()
    }

    pub fn kill(&self, kind: ScriptKind) -> Result<(), KillRefusal> {
        let mark =
            |state| (busy_kind(state) == Some(kind) && state & HAS_WRITTEN == 0).then_some(state | KILLED);
        let Err(state) = self.state.fetch_update(Ordering::SeqCst, Ordering::SeqCst, mark) else {
            return Ok(());
        };
        Err(match busy_kind(state) {
            None => KillRefusal::NotBusy,
            Some(_) if state & HAS_WRITTEN != 0 => KillRefusal::HasWritten,
            Some(other) => KillRefusal::OtherKind(other),
        })
    }

    pub fn is_killed(&self) -> bool {
        self.state.load(Ordering::SeqCst) & KILLED != 0
    }

    /// How many libraries and functions there are. `FUNCTION STATS` cannot look, as it runs beside a script.
    pub fn library_counts(&self) -> (usize, usize) {
        let counts = self.library_counts.load(Ordering::SeqCst);
        ((counts >> 32) as usize, counts as u32 as usize)
    }

    pub fn set_library_counts(&self, libraries: usize, functions: usize) {
        self.library_counts.store((libraries as u64) << 32 | functions as u64, Ordering::SeqCst);
    }
}
