//! A shard never sleeps through a call. If it did, loom would report a deadlock.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::mpsc::channel;
use quorate_loom::sleep_state::SleepState;
use quorate_loom::sync::AtomicBool;

use crate::{model_with_preemptions, spawn};

#[test]
fn a_shard_finds_what_each_caller_has_left() {
    model_with_preemptions(4, || {
        // The news is relaxed, so only the call itself makes it seen.
        let shared = Rc::new((SleepState::default(), [AtomicBool::new(false), AtomicBool::new(false)]));
        let (doorbell, rings) = channel();
        let callers = [0, 1].map(|caller| {
            let doorbell = doorbell.clone();
            spawn(&shared, move |(state, news)| {
                news[caller].store(true, Relaxed);
                if state.call() {
                    doorbell.send(()).unwrap();
                }
            })
        });

        let (state, news) = &*shared;
        loop {
            state.wake_up();
            if news.iter().all(|news| news.load(Relaxed)) {
                break;
            }
            if state.fall_asleep() {
                rings.recv().unwrap();
            }
        }
        callers.into_iter().for_each(|caller| caller.join().unwrap());
    });
}
