//! A primary's part in moves: it gives away the slots that the plan says, and clears what moves have left behind.
//!
//! The source's log says that the slots are frozen before the target is asked to take them. The target's log says whether
//! it has. Whichever primary finds slots frozen asks the target, and serves them again only after a refusal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Answer, Failure, Link, Move, MoveState, Progress, Request, Surroundings};
use crate::base::time::Moment;
use crate::store::slots::{Attempt, ClusterId, Handover, Holdings};

const RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// How often it looks whether the source of an arrival has gone silent.
const WATCH_ARRIVAL: Duration = Duration::from_secs(1);
/// One step's bytes while clients are at work, and otherwise.
const SMALL_STEP: usize = 8 * 1024;
const LARGE_STEP: usize = 512 * 1024;
const BYTES_PER_CLEARED_KEY: usize = 64;
/// With more changes than this waiting, it goes as fast as it can.
const URGENT_BACKLOG: usize = 1 << 20;
/// If the last changes take longer than this to send, the slots are served again and the move starts over.
const LONGEST_FREEZE: Duration = Duration::from_millis(80);

type Outcome<T = ()> = Result<T, Failure>;

#[derive(Default)]
pub struct Mover {
    /// As of `Board::changes` being that, unless it has acted since.
    known: Option<(u64, Option<Arc<Holdings>>)>,
    failures_in_a_row: u32,
    setback: String,
}

impl Mover {
    /// Does the next thing that is due, on a server that leads. Returns how soon to call again if nothing changes.
    pub async fn turn(&mut self, world: &mut impl Surroundings) -> Option<Duration> {
        match self.act(world).await {
            Ok(pause) => {
                (self.failures_in_a_row, self.setback) = Default::default();
                pause
            }
            Err(failure) => {
                if std::mem::replace(&mut self.setback, failure.to_string()) != self.setback {
                    tracing::info!("A move of slots has to wait: {failure}");
                }
                let shown = world.board().progress.load_full();
                let waiting = |shown: Arc<Progress>| Progress {
                    stage: "waiting",
                    setback: self.setback.clone(),
                    ..Progress::clone(&shown)
                };
                world.board().progress.store(shown.map(waiting).map(Arc::new));
                self.failures_in_a_row += 1;
                Some((RETRY * self.failures_in_a_row).min(LONGEST_RETRY))
            }
        }
    }

    async fn act(&mut self, world: &mut impl Surroundings) -> Outcome<Option<Duration>> {
        let changes = world.board().changes();
        let (holdings, is_untidy) = match self.known.take().filter(|(as_of, _)| *as_of == changes) {
            Some((_, holdings)) => (holdings, false),
            None => world.standing().await.map(|standing| (standing.holdings, standing.is_untidy))?,
        };
        if let Some(holdings) = &holdings {
            if let Some(handover) = &holdings.outgoing {
                // Clients are waiting.
                self.failures_in_a_row = 0;
                return settle(world, holdings.cluster, handover).await.map(|()| Some(Duration::ZERO));
            }
            if is_untidy {
                clear(world).await?;
            }
            if let Some(order) = next_move(world, holdings) {
                return self.make(world, holdings, &order).await.map(|()| Some(Duration::ZERO));
            }
        }
        world.board().progress.store(None);
        self.known = (!is_untidy).then_some((changes, holdings));
        Ok(is_untidy.then_some(WATCH_ARRIVAL))
    }

    async fn make(&mut self, world: &mut impl Surroundings, holdings: &Holdings, order: &Move) -> Outcome {
        let (attempt, slots) = (Attempt(world.random()), order.slots.clone());
        let progress = Progress {
            id: order.id,
            stage: "connecting",
            setback: self.setback.clone(),
            ..Progress::default()
        };
        world.board().progress.store(Some(Arc::new(progress.clone())));
        let target = connect(world, &order.target).await?;
        let mut transfer =
            Transfer { target, attempt, cluster: holdings.cluster, order, progress, is_in_doubt: false };
        let outcome = transfer.run(world).await;
        if outcome.is_err() && !transfer.is_in_doubt {
            world.ask(Request::Close { attempt, is_given: false }).await?;
            // The target need not wait to find out.
            let handover = Handover { attempt, slots, target: order.target.clone(), version: u64::MAX };
            let _ = transfer.target.call(Request::Settle { cluster: holdings.cluster, handover }, &[]).await;
        }
        let Move { slots, target, .. } = order;
        match outcome {
            Ok(()) => tracing::info!(
                "Slots {slots} have moved to group {target:?}, with {} keys",
                transfer.progress.keys
            ),
            Err(Failure::Lasting(why)) => {
                tracing::warn!("The move of slots {slots} to group {target:?} is given up: {why}");
                let mut failures = BTreeMap::clone(&world.board().failures.load());
                failures.insert(order.id, why);
                world.board().failures.store(Arc::new(failures));
                world.board().wake();
            }
            Err(passing) => return Err(passing),
        }
        Ok(())
    }
}

/// The first that it may make, and of those one whose target has no other move ahead of it.
fn next_move(world: &impl Surroundings, holdings: &Holdings) -> Option<Move> {
    let (directory, failures) = (world.board().directory.load_full(), world.board().failures.load_full());
    let moves = &directory.plan(holdings.cluster)?.moves;
    let is_own = |order: &Move| {
        order.source == holdings.group && order.end.is_none() && !failures.contains_key(&order.id)
    };
    moves.iter().any(is_own).then_some(())?;
    let map = directory.map_with(holdings);
    let pending: Vec<_> =
        moves.iter().filter(|order| order.state(&map, &directory) == MoveState::Pending).collect();
    let place_in_line = |order: &Move| {
        pending.iter().filter(|other| other.target == order.target && other.id < order.id).count()
    };
    pending
        .iter()
        .filter(|order| is_own(order))
        .min_by_key(|order| place_in_line(order))
        .map(|&order| order.clone())
}

async fn connect<W: Surroundings>(world: &mut W, group: &str) -> Outcome<W::Link> {
    let address = world.board().directory.load().primary_of(group).map(|node| node.address.clone());
    world
        .connect(
            group,
            &address.ok_or_else(|| Failure::Passing(format!("group {group:?} is not listed in etcd")))?,
        )
        .await
}

async fn settle(world: &mut impl Surroundings, cluster: ClusterId, handover: &Handover) -> Outcome {
    let map = world.board().directory.load().map(cluster);
    if !handover.seized_in(&map).is_empty() {
        return world.ask(Request::Learn { map: map.within(&handover.slots) }).await.map(drop);
    }
    let listed = map.slots_where(|span| span.version >= handover.version);
    // The map has only what a target has confirmed.
    let is_given = (&handover.slots - &listed).is_empty() || {
        let mut target = connect(world, &handover.target).await?;
        target.call(Request::Settle { cluster, handover: handover.clone() }, &[]).await?.is_taken
    };
    world.ask(Request::Close { attempt: handover.attempt, is_given }).await?;
    let Handover { slots, target, .. } = handover;
    tracing::info!(
        "Group {target:?} {} slots {slots}, whose move was cut short",
        if is_given { "has" } else { "has not taken" }
    );
    Ok(())
}

async fn clear(world: &mut impl Surroundings) -> Outcome {
    let (mut pace, mut cursor) = (Pace::new(world), 0);
    loop {
        let answer = world.ask(Request::Clear { cursor, count: pace.step() / BYTES_PER_CLEARED_KEY }).await?;
        if !answer.has_more {
            return Ok(());
        }
        cursor = answer.cursor;
        pace.end_step(world, answer.is_busy).await;
    }
}

/// Leaves clients most of the time, in short turns.
struct Pace {
    step_began: Moment,
    gives_way: bool,
}

impl Pace {
    fn new(world: &impl Surroundings) -> Pace {
        Pace { step_began: world.now().0, gives_way: true }
    }

    fn step(&self) -> usize {
        if self.gives_way { SMALL_STEP } else { LARGE_STEP }
    }

    async fn end_step(&mut self, world: &mut impl Surroundings, is_busy: bool) {
        let share = world.move_share();
        self.gives_way = is_busy && share < 100;
        if self.gives_way {
            world.rest((world.now().0.since(self.step_began) * (100 - share) / share).min(RETRY)).await;
        }
        self.step_began = world.now().0;
    }
}

/// One attempt at a move.
struct Transfer<'m, L> {
    target: L,
    attempt: Attempt,
    cluster: ClusterId,
    order: &'m Move,
    progress: Progress,
    /// Whether the target may have taken the slots.
    is_in_doubt: bool,
}

impl<L: Link> Transfer<'_, L> {
    async fn run(&mut self, world: &mut impl Surroundings) -> Outcome {
        let (attempt, cluster, Move { slots, source, target, .. }) =
            (self.attempt, self.cluster, self.order.clone());
        let Answer { keys, bytes, .. } = world.ask(Request::Open { attempt, slots: slots.clone() }).await?;
        self.target.call(Request::Begin { cluster, attempt, source, slots, bytes }, &[]).await?;
        (self.progress.stage, self.progress.total_keys) = ("copying", keys);
        self.copy(world).await?;
        // Twice, as the first syncs may take long, and what is written meanwhile would make those of the freeze slow.
        for _ in 0..2 {
            self.target.call(Request::Sync, &[]).await?;
            world.ask(Request::Sync).await?;
            self.copy(world).await?;
        }

        let frozen_at = world.now().0;
        let handover = world.ask(Request::Freeze { attempt, target }).await?.handover;
        let version = handover.ok_or_else(|| Failure::Passing("the slots were not frozen".into()))?.version;
        let read_began = world.now().0;
        let last = loop {
            let piece = world.ask(Request::Read { attempt, len: LARGE_STEP, is_last: true }).await?;
            if !piece.has_more {
                break piece;
            }
            self.target.call(Request::Put { attempt }, &piece.effects).await?;
            if world.now().0.since(read_began) > LONGEST_FREEZE {
                return Err(Failure::Passing(
                    "the last changes were too many to send in a short pause".into(),
                ));
            }
        };
        self.is_in_doubt = true;
        self.target.call(Request::Commit { attempt, version, time: last.time }, &last.effects).await?;
        world.ask(Request::Close { attempt, is_given: true }).await?;
        world.board().last_pause.store(world.now().0.since(frozen_at).as_micros() as u64, Relaxed);
        world.board().moves_made.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Until the target has all but what has been written since the last step.
    async fn copy(&mut self, world: &mut impl Surroundings) -> Outcome {
        let (attempt, mut pace) = (self.attempt, Pace::new(world));
        loop {
            let directory = world.board().directory.load_full();
            let mut orders = directory.plan(self.cluster).into_iter().flat_map(|plan| &plan.moves);
            if orders.any(|order| order.id == self.order.id && order.end.is_some()) {
                return Err(Failure::Passing("the move has been cancelled".into()));
            }

            let piece = world.ask(Request::Read { attempt, len: pace.step(), is_last: false }).await?;
            let is_busy =
                self.target.call(Request::Put { attempt }, &piece.effects).await?.is_busy || piece.is_busy;
            (self.progress.keys, self.progress.bytes) =
                (self.progress.keys + piece.keys, self.progress.bytes + piece.effects.len());
            world.board().progress.store(Some(Arc::new(self.progress.clone())));
            if !piece.has_more {
                return Ok(());
            }
            pace.end_step(world, is_busy && piece.bytes < URGENT_BACKLOG).await;
        }
    }
}
