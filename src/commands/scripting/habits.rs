//! What a connection's scripts have been like, from which follows how its next ones are run.

/// In ticks of the interpreter, of about a microsecond. A longer script is worth waking another shard for.
const HEAVY: u32 = 24;
const LONGEST_BACKOFF: u32 = 4096;

#[derive(Default)]
pub struct ScriptHabits {
    /// How many more are to hold every slice.
    whole_runs: u32,
    /// It doubles each time that one strays.
    backoff: u32,
    mean_ticks: u32,
}

impl ScriptHabits {
    /// Call once for each script that is about to run.
    #[inline]
    pub fn take_whole_run(&mut self) -> bool {
        self.whole_runs.checked_sub(1).map(|rest| self.whole_runs = rest).is_some()
    }

    #[inline]
    pub fn are_heavy(&self) -> bool {
        self.mean_ticks >= HEAVY
    }

    #[inline]
    pub(super) fn note_ticks(&mut self, ticks: u32) {
        self.mean_ticks = self.mean_ticks.midpoint(ticks.min(4 * HEAVY));
    }

    /// For one that did not hold every slice. `was_in_vain` is whether it should have.
    pub(super) fn note_attempt(&mut self, was_in_vain: bool) {
        if was_in_vain {
            self.backoff = (self.backoff * 2 + 1).min(LONGEST_BACKOFF);
            self.whole_runs = self.backoff;
        } else {
            self.backoff -= self.backoff.div_ceil(16);
        }
    }
}
