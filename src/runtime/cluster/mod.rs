//! A cluster's plain threads. They block on etcd and on other servers, and reach their own server as its clients.

mod connection;
mod feeders;
mod import;
mod orders;
mod relay;
mod source;
mod stored;
mod surroundings;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use futures::executor::block_on;

use self::stored::StoredDirectory;
use self::surroundings::Base;
use super::driver::Wiring;
use crate::cluster::{Mover, Node, Publication, Steward};
use crate::shard::Shared;

/// How often the steward looks at the group's members, and at the load.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const QUICK_RETRY: Duration = Duration::from_millis(10);
/// etcd tells of a write of this server's own well within this.
const REPEAT_AFTER: Duration = Duration::from_millis(500);
/// More commands than this in one look mean that clients are at work.
const IDLE_COMMANDS: u64 = 20;

pub fn start(wiring: Wiring, shared: Arc<Shared>) -> io::Result<()> {
    let base = Base::new(wiring);
    base.spawn("directory", |base| StoredDirectory::new(&base).follow(&base))?;
    base.spawn("steward", move |base| keep_listing(base, &shared))?;
    base.spawn("mover", make_moves)?;
    base.spawn("orders", orders::take)?;
    base.spawn("import", import::run)?;
    base.spawn("relay", relay::run)
}

fn make_moves(mut base: Base) {
    let mut mover = Mover::default();
    base.board.enrol();
    loop {
        let pause = if base.leads() {
            block_on(mover.turn(&mut base))
        } else {
            base.board.progress.swap(None).and(None)
        };
        pause.map_or_else(thread::park, thread::park_timeout);
    }
}

fn keep_listing(mut base: Base, shared: &Shared) {
    let (mut steward, mut stored, mut load) =
        (Steward::default(), StoredDirectory::new(&base), LoadGauge::default());
    let (mut written, mut failures) = (None::<(Publication, Instant)>, 0);
    base.board.enrol();
    loop {
        thread::park_timeout(if (1..10).contains(&failures) { QUICK_RETRY } else { LOOK_EVERY });
        load.look(&base, shared);
        if !base.leads() {
            continue;
        }
        base.review_if_unvetted();
        let (server, directory) = (base.server(), base.board.directory.load_full());
        let known = directory.listing(&server.config.group.name).map_or(&[][..], |listing| &listing.nodes);
        let outlook = server.group.board.outlook();
        // The shards take up the role a moment before the outlook shows it.
        let is_shown = outlook.is_primary_up && outlook.own().is_some_and(|own| own.is_primary);
        let outcome = is_shown.then(|| block_on(steward.turn(&mut base, Node::all_in(&outlook, known))));
        failures = if let Some(Ok(_)) = outcome { 0 } else { failures + 1 };
        match outcome {
            Some(Ok(Some(due)))
                if written.as_ref().is_none_or(|(last, at)| *last != due || at.elapsed() >= REPEAT_AFTER) =>
            {
                written = stored.publish(&due, &base).is_ok().then(|| (due, Instant::now()));
            }
            Some(Err(failure)) if failures == 50 => {
                tracing::warn!("Cluster: this server cannot reach itself, or confirm a write: {failure}")
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct LoadGauge {
    commands: u64,
    taken: Option<Instant>,
}

impl LoadGauge {
    fn look(&mut self, base: &Base, shared: &Shared) {
        if self.taken.is_some_and(|taken| taken.elapsed() < 2 * LOOK_EVERY) {
            return;
        }
        let commands = shared.samples().flatten().map(|sample| sample.stats.commands_on_slots).sum();
        base.board.is_busy.store(commands > self.commands + IDLE_COMMANDS, Relaxed);
        (self.commands, self.taken) = (commands, Some(Instant::now()));
    }
}
