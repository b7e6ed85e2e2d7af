//! The word that holds the ticket, the offset and the gate.

use std::rc::Rc;

use loom::cell::Cell;
use quorate_loom::base::Offset;
use quorate_loom::base::time::UnixMs;
use quorate_loom::order::{Advance, Sequencer};

use crate::{spawn, ticket};

#[test]
fn tickets_are_distinct_and_offsets_are_dense_in_their_order() {
    loom::model(|| {
        let sequencer = Rc::new(Sequencer::new(0));
        let shards = [(Advance::Next, 5), (Advance::Next, 4), (Advance::Stay, 5)].map(|(advance, now)| {
            spawn(&sequencer, move |sequencer| {
                let stamp = sequencer.take_ticket(UnixMs(now), advance, || true).unwrap();
                assert!(stamp.ticket.time() >= UnixMs(now));
                (stamp, advance)
            })
        });
        let mut stamps = shards.map(|shard| shard.join().unwrap());
        stamps.sort_by_key(|(stamp, _)| stamp.ticket);
        assert!(stamps.windows(2).all(|pair| pair[0].0.ticket < pair[1].0.ticket));
        let mut offset = Offset(0);
        for (stamp, advance) in stamps {
            offset = if advance == Advance::Next { offset.next() } else { offset };
            assert_eq!(stamp.offset, offset);
        }
        assert_eq!((sequencer.offset(), sequencer.time()), (Offset(2), UnixMs(5)));
    });
}

#[test]
fn a_write_comes_wholly_before_a_barrier_or_wholly_after_it() {
    loom::model(|| {
        let shared = Rc::new((Sequencer::new(0), Cell::new(false)));
        let writers = [(); 2].map(|()| {
            spawn(&shared, |(sequencer, has_new_role)| {
                let stamp = ticket(sequencer, Advance::Next)?;
                assert!(stamp.offset < Offset(100) || has_new_role.get());
                Some(stamp)
            })
        });
        let (sequencer, has_new_role) = &*shared;
        let barrier = ticket(sequencer, Advance::CloseGate).unwrap();
        has_new_role.set(true);
        assert_eq!(sequencer.offset(), barrier.offset, "the offset moved behind a closed gate");
        sequencer.open_gate(barrier.ticket, Offset(100));

        let stamps = writers.into_iter().filter_map(|writer| writer.join().unwrap());
        let (before, after): (Vec<_>, Vec<_>) = stamps.partition(|stamp| stamp.ticket < barrier.ticket);
        assert_eq!(barrier.offset, Offset(before.len() as u64));
        assert_eq!(sequencer.offset(), Offset(100 + after.len() as u64));
        assert!(after.iter().all(|stamp| stamp.ticket > barrier.ticket && stamp.offset > Offset(100)));
    });
}

#[test]
fn two_barriers_never_overlap() {
    loom::model(|| {
        let shared = Rc::new((Sequencer::new(0), Cell::new(0)));
        let barrier = |(sequencer, barriers): &(Sequencer, Cell<u64>)| {
            let Some(stamp) = ticket(sequencer, Advance::CloseGate) else { return 0 };
            assert_eq!(stamp.offset.0, barriers.replace(stamp.offset.0 + 1));
            sequencer.open_gate(stamp.ticket, stamp.offset.next());
            1
        };
        let other = spawn(&shared, barrier);
        let passed = barrier(&shared) + other.join().unwrap();
        assert!(passed > 0);
        assert_eq!(shared.0.offset(), Offset(passed));
    });
}
