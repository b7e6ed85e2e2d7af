//! A write that comes after a blocking command in the order knows of its slot.

use std::rc::Rc;
use std::sync::Arc;

use quorate_loom::base::time::UnixMs;
use quorate_loom::order::{Advance, BlockedSlots, Sequencer};
use quorate_loom::store::{Placement, slot_of};

use crate::{model_with_preemptions, spawn, ticket};

const KEY: &[u8] = &[1];

/// `earlier_key` is that of another connection, which stops blocking meanwhile.
fn check(earlier_key: Option<&'static [u8]>) {
    model_with_preemptions(4, move || {
        let shared = Rc::new((Sequencer::new(0), Arc::new(BlockedSlots::new(Placement::new(1)))));
        let earlier = earlier_key.map(|key| shared.1.declare([key].into_iter()));
        let leaver = earlier.map(|guard| loom::thread::spawn(|| drop(guard)));
        let blocker = spawn(&shared, |(sequencer, slots)| {
            let guard = slots.declare([KEY].into_iter());
            (ticket(sequencer, Advance::Stay).unwrap(), guard)
        });
        let writer = spawn(&shared, |(sequencer, slots)| {
            let version = slots.version();
            let is_whole = !slots.shards().is_empty() && slots.covers(slot_of(KEY));
            (sequencer.take_ticket(UnixMs(0), Advance::Next, || version == slots.version()), is_whole)
        });

        let ((blocked, guard), (write, is_whole)) = (blocker.join().unwrap(), writer.join().unwrap());
        assert!(
            is_whole || write.is_none_or(|write| write.ticket < blocked.ticket),
            "a write missed the slot"
        );
        leaver.into_iter().for_each(|leaver| leaver.join().unwrap());
        drop(guard);
        assert!(shared.1.shards().is_empty() && !shared.1.covers(slot_of(KEY)));
    });
}

#[test]
fn a_later_write_sees_a_blocked_slot() {
    check(None);
}

#[test]
fn another_connection_that_leaves_the_slot_does_not_hide_it() {
    check(Some(KEY));
}
