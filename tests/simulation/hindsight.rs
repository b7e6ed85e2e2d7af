//! Where runs are cut short, for the size of their replies or at a script that strays.
//!
//! The model plays a batch when it gets its ticket, but a cut is made only as the batch runs, and later tickets may
//! have been taken by then. So a seed that meets a cut which was not foreseen is played again, with a checker that knows
//! of it beforehand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use quorate::shard::batch::Run;

#[derive(Default)]
pub struct Hindsight {
    /// By the number of the run: the first command that was left for later.
    known: BTreeMap<usize, usize>,
    /// The same for each run of this play, as the checker has taken it and as the server has it.
    watched: Vec<(usize, Arc<AtomicUsize>)>,
}

impl Hindsight {
    /// How many of the run's commands take effect with this ticket.
    pub fn len_of(&mut self, run: &Run, foreseen: Option<usize>) -> usize {
        let foreseen = foreseen.map_or(usize::MAX, |len| run.ops.start + len);
        let cut = self.known.get(&self.watched.len()).copied().unwrap_or(foreseen);
        self.watched.push((cut, run.watch_cut()));
        cut.min(run.ops.end) - run.ops.start
    }

    /// Ends a play. Returns whether it has mistaken a cut, and so proves nothing.
    pub fn learn(&mut self) -> bool {
        let cuts: Vec<_> = self.watched.drain(..).map(|(taken, cut)| (taken, cut.load(Relaxed))).collect();
        // A play that has ended early shows no cut for the runs that were still to come.
        let is_news = |&(run, &(taken, cut)): &(usize, &(usize, usize))| {
            cut < taken || cut > taken && !self.known.contains_key(&run)
        };
        let Some((run, &(_, cut))) = cuts.iter().enumerate().find(is_news) else { return false };
        // From here on the next play may take another course.
        self.known.retain(|&earlier, _| earlier < run);
        self.known.insert(run, cut);
        true
    }
}
