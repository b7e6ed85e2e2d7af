//! Where runs are cut short for the size of their replies.
//!
//! The model plays a batch when it gets its ticket, but a cut is made only as the batch runs, and later tickets may
//! have been taken by then. So a seed that meets a cut is played again, with a checker that knows of it beforehand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use quorate::shard::batch::Run;

#[derive(Default)]
pub struct Hindsight {
    /// By the number of the run: the first command that was left for later.
    known: BTreeMap<usize, usize>,
    /// The same for each run of this play, as the server has it.
    watched: Vec<Arc<AtomicUsize>>,
}

impl Hindsight {
    /// How many of the run's commands take effect with this ticket.
    pub fn len_of(&mut self, run: &Run) -> usize {
        let end = self.known.get(&self.watched.len()).copied().unwrap_or(run.ops.end);
        self.watched.push(run.watch_cut());
        end - run.ops.start
    }

    /// Ends a play. Returns whether it met a cut that the checker did not know of, and so proves nothing.
    pub fn learn(&mut self) -> bool {
        let mut cuts = self.watched.drain(..).map(|cut| cut.load(Relaxed)).enumerate();
        let Some((run, cut)) = cuts.find(|(run, cut)| cut < self.known.get(run).unwrap_or(&usize::MAX))
        else {
            return false;
        };
        // From here on the next play may take another course.
        self.known.retain(|&earlier, _| earlier < run);
        self.known.insert(run, cut);
        true
    }
}
