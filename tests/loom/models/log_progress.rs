//! The marks of the logs never pass a frame that is still owed, and those who wait for them are woken.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use quorate_loom::base::Offset;
use quorate_loom::order::{Advance, Sequencer};
use quorate_loom::progress::{LogProgress, Stage};
use quorate_loom::store::ShardId;
use quorate_loom::sync::AtomicBool;

use crate::{model_with_preemptions, spawn, ticket};

const FIRST: Offset = Offset(1);

/// An offset passes from one lane to another, which a reader may look at earlier or later.
fn check_hand_over(origin: ShardId, logger: ShardId) {
    model_with_preemptions(3, move || {
        let shared =
            Rc::new((Sequencer::new(0), LogProgress::new(2, Offset(0)), <[AtomicBool; 2]>::default()));
        // Messages put these steps of the two shards in one sequence.
        let batch = spawn(&shared, move |(sequencer, progress, [is_written, is_synced])| {
            progress.owe(origin, Stage::Running, Some(sequencer.offset().next()));
            let offset = ticket(sequencer, Advance::Next).unwrap().offset;
            progress.owe(logger, Stage::Unwritten, Some(offset));
            progress.owe(origin, Stage::Running, None);
            is_written.store(true, Relaxed);
            progress.owe(logger, Stage::Unsynced, Some(offset));
            progress.owe(logger, Stage::Unwritten, None);
            is_synced.store(true, Relaxed);
            progress.owe(logger, Stage::Unsynced, None);
        });
        let reader = spawn(&shared, |(sequencer, progress, [is_written, is_synced])| {
            progress.settle(sequencer.offset());
            assert!(progress.written() < FIRST || is_written.load(Relaxed), "an unwritten frame was passed");
            assert!(progress.synced() < FIRST || is_synced.load(Relaxed), "an unsynced frame was passed");
        });
        [batch, reader].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn the_marks_pass_no_frame_on_its_way_between_shards_or_stages() {
    check_hand_over(0, 1);
    check_hand_over(1, 0);
}

#[test]
fn the_last_shard_to_finish_moves_the_mark_and_wakes_a_waiter() {
    for stage in [Stage::Unwritten, Stage::Unsynced] {
        model_with_preemptions(2, move || {
            let progress = Rc::new(LogProgress::new(2, Offset(0)));
            let is_for_sync = matches!(stage, Stage::Unsynced);
            let mark = if is_for_sync { LogProgress::synced } else { LogProgress::written };
            (0..2).for_each(|shard| _ = progress.owe(shard, stage, Some(FIRST)));
            let finish = move |progress: &LogProgress, shard| {
                progress.owe(shard, stage, None);
                progress.settle(FIRST).contains(0)
            };
            let other = spawn(&progress, move |progress| finish(progress, 1));
            let waiter = spawn(&progress, move |progress| {
                finish(progress, 0);
                progress.announce(0, (!is_for_sync).then_some(FIRST), is_for_sync.then_some(FIRST));
                mark(progress) == FIRST
            });
            assert!(other.join().unwrap() | waiter.join().unwrap(), "the waiter sleeps on");
            assert_eq!(mark(&progress), FIRST);
        });
    }
}

#[test]
fn a_wish_for_a_sync_is_seen_by_a_shard_that_has_just_written_or_wakes_it() {
    loom::model(|| {
        let progress = Rc::new(LogProgress::new(1, Offset(0)));
        let waiter = spawn(&progress, |progress| progress.want_sync(FIRST).contains(0));
        let logger = spawn(&progress, |progress| {
            progress.owe(0, Stage::Unsynced, Some(FIRST));
            progress.sync_wanted() >= FIRST
        });
        assert!(waiter.join().unwrap() | logger.join().unwrap(), "no sync starts");
    });
}
