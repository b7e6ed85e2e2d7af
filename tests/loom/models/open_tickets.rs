//! A shard with notices of some ticket learns of every earlier job, and is woken when that ends.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use quorate_loom::order::{Advance, OpenTickets, Sequencer};
use quorate_loom::sync::AtomicBool;

use crate::{model_with_preemptions, spawn, ticket};

#[test]
fn an_earlier_job_has_ended_or_wakes_its_watcher() {
    model_with_preemptions(4, || {
        let shared = Rc::new((Sequencer::new(0), OpenTickets::new(2), AtomicBool::new(false)));
        let job = spawn(&shared, |(sequencer, open, has_posted)| {
            open.prepare(0);
            let ticket = ticket(sequencer, Advance::Stay).unwrap().ticket;
            let woken = open.set(0, Some(ticket));
            has_posted.store(true, SeqCst);
            (ticket, (woken | open.set(0, None)).contains(1))
        });
        let watcher = spawn(&shared, |(sequencer, open, has_posted)| {
            let ticket = ticket(sequencer, Advance::Stay).unwrap().ticket;
            (ticket, open.are_done_before(ticket, 1), has_posted.load(SeqCst))
        });
        let ((first, wakes), (second, are_done, has_posted)) = (job.join().unwrap(), watcher.join().unwrap());
        assert!(are_done || wakes, "the watcher sleeps on");
        assert!(!are_done || has_posted || second < first, "an earlier job was missed");
    });
}
