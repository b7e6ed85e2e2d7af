//! Each model calls the server's own code in the order that a shard does, and loom runs it in every
//! interleaving, with every outdated value that the orderings allow a load to see.

mod blocked_slots;
mod log_progress;
mod open_tickets;
mod sleep;
mod slices;
mod tickets;
mod waiters;

use std::rc::Rc;

use loom::thread::JoinHandle;
use quorate_loom::base::time::UnixMs;
use quorate_loom::order::{Advance, Sequencer, Stamp};

/// For a model that has too many interleavings. `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn model_with_preemptions(bound: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.check(model);
}

/// Loom's threads take turns on one real thread, so an `Rc` can be shared among them, and orders nothing.
fn spawn<S: 'static, T: 'static>(shared: &Rc<S>, run: impl FnOnce(&S) -> T + 'static) -> JoinHandle<T> {
    let shared = shared.clone();
    loom::thread::spawn(move || run(&shared))
}

/// `None` if the gate is closed.
fn ticket(sequencer: &Sequencer, advance: Advance) -> Option<Stamp> {
    sequencer.take_ticket(UnixMs(0), advance, || true)
}
