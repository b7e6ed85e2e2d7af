//! One shard announces what it waits for and then looks; another brings it about and then looks for
//! announcements. At least one of the two must see the other.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use quorate_loom::base::Offset;
use quorate_loom::order::Sequencer;
use quorate_loom::sync::{AtomicBool, AtomicU64};

use crate::spawn;

fn positions(first: u64, last: u64) -> Option<RangeInclusive<Offset>> {
    Some(Offset(first)..=Offset(last))
}

#[test]
fn an_acknowledgement_is_seen_by_a_new_waiter_or_wakes_it() {
    for earlier in [None, positions(1, 2), positions(8, 9)] {
        loom::model(move || {
            let shared = Rc::new((Sequencer::new(1), AtomicU64::new(3)));
            shared.0.announce_waiters(0, earlier.as_ref());
            let link = spawn(&shared, |(sequencer, acknowledged)| {
                let before = acknowledged.fetch_max(4, SeqCst);
                sequencer.may_release(0, Some(Offset(before)), Offset(4))
            });
            let waiter = spawn(&shared, |(sequencer, acknowledged)| {
                sequencer.announce_waiters(0, positions(4, 4).as_ref());
                acknowledged.load(SeqCst) >= 4
            });
            assert!(link.join().unwrap() | waiter.join().unwrap(), "the waiter sleeps on");
        });
    }
}

#[test]
fn a_reported_sync_is_seen_by_a_new_waiter_or_wakes_it() {
    loom::model(|| {
        let shared = Rc::new((Sequencer::new(1), AtomicBool::new(false)));
        let link = spawn(&shared, |(sequencer, has_synced)| {
            has_synced.store(true, SeqCst);
            sequencer.awaits_syncs(0)
        });
        let waiter = spawn(&shared, |(sequencer, has_synced)| {
            sequencer.announce_sync_waiters(0, true);
            has_synced.load(SeqCst)
        });
        assert!(link.join().unwrap() | waiter.join().unwrap(), "the waiter sleeps on");
    });
}

#[test]
fn no_shard_keeps_frames_back_from_a_new_waiter() {
    loom::model(|| {
        let sequencer = Rc::new(Sequencer::new(1));
        sequencer.count_waiting_shard(true);
        let leaver = spawn(&sequencer, |sequencer| sequencer.count_waiting_shard(false));
        let waiter = spawn(&sequencer, |sequencer| {
            sequencer.count_waiting_shard(true);
            sequencer.is_pacing(0)
        });
        let pacer = spawn(&sequencer, |sequencer| {
            sequencer.announce_pacing(0, true);
            sequencer.has_waiting_shard()
        });
        assert!(waiter.join().unwrap() | pacer.join().unwrap(), "the frames stay back");
        leaver.join().unwrap();
    });
}
