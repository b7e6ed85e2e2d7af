//! A primary's part in the import of a Redis Cluster: it follows each of that cluster's primaries that has any of its
//! slots. Whenever either cluster changes, the group starts its copy again.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::source::{Reach, SourceNode, Tap};
use super::surroundings::Base;
use crate::cluster::{FOLLOWING, Failure, ImportOrder, ImportPhase, Request, Surroundings};
use crate::net::Endpoint;
use crate::store::slots::{Attempt, Holdings, Import, SlotSet};

const LOOK_EVERY: Duration = Duration::from_millis(5);
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long the cut-over waits for a replica of the source to have all that its primary has.
const REPLICA_PATIENCE: Duration = Duration::from_secs(1);
/// Thirty days, in which the source is to be shut down.
const PAUSE_MS: &str = "2592000000";

type Outcome<T = ()> = Result<T, Failure>;

pub fn run(mut base: Base) {
    let (mut seeds, mut given_up, mut setbacks) = (Vec::new(), None, 0);
    base.board.enrol();
    loop {
        let Some((order, holdings)) = due(&base) else {
            (seeds, setbacks) = (Vec::new(), 0);
            show(&base, "");
            thread::park();
            continue;
        };
        let tried_at = Instant::now();
        let outcome = match order.phase {
            ImportPhase::Cancelled => base.call(Request::Abandon { id: order.id }, &[]).map(drop),
            ImportPhase::Following if given_up == Some(order.id) => {
                thread::park();
                continue;
            }
            _ => copy(&mut base, &order, &holdings, &mut seeds),
        };
        if **base.board.import.load() == FOLLOWING && tried_at.elapsed() > LONGEST_RETRY {
            setbacks = 0;
        }
        match outcome {
            Ok(()) => {}
            // Once others may have finished, it is tried until the cause has been mended.
            Err(Failure::Lasting(why))
                if due(&base).is_none_or(|(now, _)| now.phase != ImportPhase::Finishing) =>
            {
                tracing::error!("The import from {} has failed: {why}", order.source);
                show(&base, &format!("failed: {why}"));
                given_up = Some(order.id);
            }
            Err(Failure::Passing(why) | Failure::Lasting(why)) => {
                tracing::warn!("The import from {} starts again: {why}", order.source);
                show(&base, &format!("retrying: {why}"));
                // Each try has the source fork.
                let (began, pause) =
                    (Instant::now(), (Duration::from_millis(100) * (1 << setbacks)).min(LONGEST_RETRY));
                while began.elapsed() < pause && due(&base).is_some_and(|(now, _)| now == order) {
                    thread::park_timeout(SURVEY_EVERY.min(pause));
                }
                setbacks = (setbacks + 1).min(9);
            }
        }
    }
}

fn show(base: &Base, state: &str) {
    if **base.board.import.load() != state {
        base.board.import.store(Arc::new(state.into()));
        base.board.wake();
    }
}

/// The import that this server has to work on. One that the group has begun goes on even if etcd has lost it.
fn due(base: &Base) -> Option<(ImportOrder, Arc<Holdings>)> {
    let (holdings, directory) =
        (base.server().own_holdings().filter(|_| base.leads())?.clone(), base.board.directory.load());
    let planned = directory.plan(holdings.cluster).and_then(|plan| plan.import.clone());
    let order = match (&holdings.import, planned) {
        (Some(begun), Some(planned)) if planned.id == begun.id => planned,
        (Some(Import { id, host, port, .. }), planned) => {
            let phase = if planned.is_some_and(|planned| planned.id > *id) {
                ImportPhase::Cancelled
            } else {
                ImportPhase::Following
            };
            ImportOrder {
                id: *id,
                source: Endpoint { host: host.clone(), port: *port },
                groups: Vec::new(),
                phase,
            }
        }
        (None, planned) => planned.filter(|order| {
            order.id > holdings.last_import
                && order.groups.contains(&holdings.group)
                && order.phase != ImportPhase::Cancelled
        })?,
    };
    Some((order, holdings))
}

fn nodes_of(connection: &mut Connection, host: &str) -> Result<Vec<SourceNode>, String> {
    Ok(SourceNode::all_in(&connection.ask::<String>(&["CLUSTER", "NODES"])?, host))
}

fn offset_of(connection: &mut Connection) -> Result<u64, String> {
    let info = connection.ask::<String>(&["INFO", "replication"])?;
    let offset = info.lines().find_map(|line| line.strip_prefix("master_repl_offset:")?.parse().ok());
    offset.ok_or_else(|| "it gives no offset".into())
}

/// A server of the source that has answered, with what it says of its cluster.
struct Informant {
    connection: Connection,
    nodes: Vec<SourceNode>,
}

impl Informant {
    fn at(address: &Endpoint, base: &Base) -> Result<Informant, String> {
        let mut connection = base.dial(address)?;
        let nodes = nodes_of(&mut connection, &address.host).map_err(|why| format!("{address}: {why}"))?;
        Ok(Informant { connection, nodes })
    }

    fn owners_of<'a>(&'a self, slots: &'a SlotSet) -> impl Iterator<Item = &'a SourceNode> {
        self.nodes.iter().filter(|node| node.is_primary && !(&node.slots & slots).is_empty())
    }

    /// A replica that the source promotes later must take no writes. A paused one takes none from its primary either.
    fn pause_if_replica_of(&mut self, primary: &SourceNode, end: u64) {
        if self.nodes.iter().any(|node| node.is_myself && node.follows == primary.id) {
            let began = Instant::now();
            while began.elapsed() < REPLICA_PATIENCE
                && offset_of(&mut self.connection).is_ok_and(|offset| offset < end)
            {
                thread::sleep(LOOK_EVERY);
            }
            let _ = self.connection.ask::<()>(&["CLIENT", "PAUSE", PAUSE_MS, "WRITE"]);
        }
    }
}

/// One of the source's primaries.
struct Origin {
    address: Endpoint,
    control: Connection,
    /// What it has said of itself before the copy.
    node: SourceNode,
    reach: Arc<Reach>,
}

impl Origin {
    fn describe(control: &mut Connection, address: &Endpoint) -> Outcome<SourceNode> {
        let nodes =
            nodes_of(control, &address.host).map_err(|why| Failure::Passing(format!("{address}: {why}")))?;
        let own = nodes.into_iter().find(|node| node.is_myself && node.is_primary && !node.is_resharding);
        own.ok_or_else(|| Failure::Passing(format!("{address} is moving slots, or is no longer a primary")))
    }

    fn check(&mut self) -> Outcome {
        match Origin::describe(&mut self.control, &self.address)? == self.node {
            true => Ok(()),
            false => Err(Failure::Passing(format!("the slots of {} have changed", self.address))),
        }
    }

    /// One that is cut off from its cluster still passes for a primary.
    fn check_standing(&mut self, informants: &[Informant]) -> Outcome {
        let is_successor = |node: &SourceNode| node.id != self.node.id && node.epoch > self.node.epoch;
        let is_replaced =
            informants.iter().any(|informant| informant.owners_of(&self.node.slots).any(is_successor));
        let info = self.control.ask::<String>(&["CLUSTER", "INFO"]).map_err(Failure::Passing)?;
        match is_replaced || !info.contains("cluster_state:ok") {
            true => {
                Err(Failure::Passing(format!("{} has been replaced, or its cluster is down", self.address)))
            }
            false => Ok(()),
        }
    }

    /// Stops its writes, and gives the offset at which they end.
    fn pause(&mut self) -> Outcome<u64> {
        let paused = self.control.ask::<()>(&["CLIENT", "PAUSE", PAUSE_MS, "WRITE"]);
        let offset = paused.and_then(|()| offset_of(&mut self.control));
        offset.map_err(|why| Failure::Passing(format!("{} cannot be paused: {why}", self.address)))
    }
}

/// `seeds` are the source's other servers, for when the one that was named has gone.
fn survey(
    base: &Base,
    order: &ImportOrder,
    holdings: &Holdings,
    seeds: &mut Vec<Endpoint>,
) -> Outcome<Vec<Origin>> {
    // One that has left its cluster, or is cut off from it, answers too.
    let ask = |seed: &Endpoint| {
        let informant = Informant::at(seed, base)?;
        let unowned = informant
            .owners_of(&holdings.owned)
            .fold(holdings.owned.clone(), |rest, node| &rest - &node.slots);
        if unowned.is_empty() {
            Ok(informant)
        } else {
            Err(format!("{seed} knows no primary for slots {unowned}"))
        }
    };
    let answers =
        [&order.source].into_iter().chain(seeds.iter().filter(|seed| **seed != order.source)).map(ask);
    let recency = |informant: &Informant| informant.owners_of(&holdings.owned).map(|node| node.epoch).max();
    let newest =
        answers.min_by_key(|answer| Reverse(answer.as_ref().ok().map(recency))).expect("one is named");
    let nodes = newest.map_err(Failure::Passing)?.nodes;
    *seeds = nodes.iter().map(|node| node.address.clone()).collect();
    let origin = |listed: SourceNode| {
        let mut control = base.dial(&listed.address).map_err(Failure::Passing)?;
        let node = Origin::describe(&mut control, &listed.address)?;
        let origin = (node.slots == listed.slots).then(|| Origin {
            address: listed.address,
            control,
            node,
            reach: Arc::default(),
        });
        origin.ok_or_else(|| Failure::Passing("the source's servers disagree on their slots".into()))
    };
    nodes
        .into_iter()
        .filter(|node| node.is_primary && !(&node.slots & &holdings.owned).is_empty())
        .map(origin)
        .collect()
}

fn copy(base: &mut Base, order: &ImportOrder, holdings: &Holdings, seeds: &mut Vec<Endpoint>) -> Outcome {
    let (mut origins, attempt) = (survey(base, order, holdings, seeds)?, Attempt(base.random()));
    base.call(
        Request::Follow(Import {
            id: order.id,
            attempt,
            host: order.source.host.clone(),
            port: order.source.port,
        }),
        &[],
    )?;
    show(base, "copying");
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let tap = |origin: &Origin| {
            let (base, slots, reach, address) = (
                base.clone(),
                &origin.node.slots & &holdings.owned,
                origin.reach.clone(),
                origin.address.clone(),
            );
            scope.spawn(move || {
                let Err(mut failure) = Tap { base, attempt, slots, reach: &reach, is_over }.run(&address);
                let (Failure::Passing(why) | Failure::Lasting(why)) = &mut failure;
                *why = format!("{address}: {why}");
                failure
            })
        };
        let mut taps: Vec<_> = origins.iter().map(tap).collect();
        let failure = || {
            Some(
                taps.extract_if(.., |tap| tap.is_finished())
                    .next()?
                    .join()
                    .expect("a panic ends the process"),
            )
        };
        let outcome = oversee(base, order.id, &holdings.owned, attempt, &mut origins, seeds, failure);
        is_over.store(true, SeqCst);
        outcome
    })
}

fn oversee(
    base: &mut Base,
    id: u64,
    slots: &SlotSet,
    attempt: Attempt,
    origins: &mut [Origin],
    servers: &[Endpoint],
    mut failure: impl FnMut() -> Option<Failure>,
) -> Outcome {
    let (mut surveyed, mut ends) = (Instant::now(), None::<Vec<u64>>);
    loop {
        failure().map_or(Ok(()), Err)?;
        let Some((order, holdings)) =
            due(base).filter(|(order, _)| order.id == id && order.phase != ImportPhase::Cancelled)
        else {
            return Ok(());
        };
        if holdings.owned != *slots {
            return Err(Failure::Passing("this group's slots have changed".into()));
        }
        if surveyed.elapsed() >= SURVEY_EVERY {
            origins.iter_mut().try_for_each(Origin::check)?;
            surveyed = Instant::now();
        }
        let has_snapshots = origins.iter().all(|origin| origin.reach.offset.load(SeqCst) > 0);
        if has_snapshots && order.phase == ImportPhase::Finishing && ends.is_none() {
            ends = Some(origins.iter_mut().map(Origin::pause).collect::<Outcome<_>>()?);
        }
        if let Some(ends) = &ends
            && origins.iter().zip(ends).all(|(origin, &end)| origin.reach.offset.load(SeqCst) > end)
        {
            return finish(base, attempt, origins, ends, servers);
        }
        show(base, if has_snapshots { FOLLOWING } else { "copying" });
        thread::sleep(LOOK_EVERY);
    }
}

fn finish(
    base: &mut Base,
    attempt: Attempt,
    origins: &mut [Origin],
    ends: &[u64],
    servers: &[Endpoint],
) -> Outcome {
    // One that is down can neither be asked nor paused.
    let mut informants: Vec<_> =
        servers.iter().filter_map(|server| Informant::at(server, base).ok()).collect();
    origins
        .iter_mut()
        .try_for_each(|origin| origin.check().and_then(|()| origin.check_standing(&informants)))?;
    if origins.iter().any(|origin| origin.reach.has_guessed.load(SeqCst)) {
        return Err(Failure::Passing(
            "it has stored results that only it knows, so it is copied once more while it is paused".into(),
        ));
    }
    for (origin, &end) in origins.iter().zip(ends) {
        informants.iter_mut().for_each(|informant| informant.pause_if_replica_of(&origin.node, end));
    }
    base.call(Request::Finish { attempt }, &[])?;
    tracing::info!("The import has finished, and this group takes writes");
    Ok(())
}
