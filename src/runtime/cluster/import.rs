//! A primary's part in the import of a Redis Cluster: it follows each of that cluster's primaries that has any of its
//! slots. Whenever either cluster changes, the group starts its copy again.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::source::{Reach, SourceNode, Tap};
use super::surroundings::Base;
use crate::cluster::{Failure, ImportOrder, ImportPhase, Request, Surroundings};
use crate::net::Endpoint;
use crate::store::slots::{Attempt, Holdings, Import};

const LOOK_EVERY: Duration = Duration::from_millis(5);
const SURVEY_EVERY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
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
        let outcome = match order.phase {
            ImportPhase::Cancelled => base.call(Request::Abandon { id: order.id }, &[]).map(drop),
            _ if given_up == Some(order.id) => {
                thread::park();
                continue;
            }
            _ => copy(&mut base, &order, &holdings, &mut seeds),
        };
        match outcome {
            Ok(()) => {}
            Err(Failure::Lasting(why)) => {
                tracing::error!("The import from {} has failed: {why}", order.source);
                show(&base, &format!("failed: {why}"));
                given_up = Some(order.id);
            }
            Err(Failure::Passing(why)) => {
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

    /// Stops its writes, and gives the offset at which they end.
    fn pause(&mut self) -> Outcome<u64> {
        let paused = self.control.ask::<()>(&["CLIENT", "PAUSE", PAUSE_MS, "WRITE"]);
        let info = paused.and_then(|()| self.control.ask::<String>(&["INFO", "replication"]));
        let offset = info.and_then(|info| {
            info.lines()
                .find_map(|line| line.strip_prefix("master_repl_offset:")?.parse().ok())
                .ok_or_else(|| "it gives no offset".into())
        });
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
    let ask =
        |seed: &Endpoint| nodes_of(&mut base.dial(seed)?, &seed.host).map_err(|why| format!("{seed}: {why}"));
    let nodes = ask(&order.source)
        .or_else(|why| seeds.iter().find_map(|seed| ask(seed).ok()).ok_or(why))
        .map_err(Failure::Passing)?;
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
        let outcome = oversee(base, order.id, attempt, &mut origins, seeds, failure);
        is_over.store(true, SeqCst);
        outcome
    })
}

fn oversee(
    base: &mut Base,
    id: u64,
    attempt: Attempt,
    origins: &mut [Origin],
    servers: &[Endpoint],
    mut failure: impl FnMut() -> Option<Failure>,
) -> Outcome {
    let (mut surveyed, mut ends) = (Instant::now(), None::<Vec<u64>>);
    loop {
        failure().map_or(Ok(()), Err)?;
        let Some((order, _)) =
            due(base).filter(|(order, _)| order.id == id && order.phase != ImportPhase::Cancelled)
        else {
            return Ok(());
        };
        if surveyed.elapsed() >= SURVEY_EVERY {
            origins.iter_mut().try_for_each(Origin::check)?;
            surveyed = Instant::now();
        }
        let has_snapshots = origins.iter().all(|origin| origin.reach.offset.load(SeqCst) > 0);
        if has_snapshots && order.phase == ImportPhase::Finishing && ends.is_none() {
            ends = Some(origins.iter_mut().map(Origin::pause).collect::<Outcome<_>>()?);
        }
        if ends.as_ref().is_some_and(|ends| {
            origins.iter().zip(ends).all(|(origin, &end)| origin.reach.offset.load(SeqCst) > end)
        }) {
            return finish(base, attempt, origins, servers);
        }
        show(base, if has_snapshots { "following" } else { "copying" });
        thread::sleep(LOOK_EVERY);
    }
}

fn finish(base: &mut Base, attempt: Attempt, origins: &mut [Origin], servers: &[Endpoint]) -> Outcome {
    origins.iter_mut().try_for_each(Origin::check)?;
    if origins.iter().any(|origin| origin.reach.has_guessed.load(SeqCst)) {
        return Err(Failure::Passing(
            "it has stored results that only it knows, so it is copied once more while it is paused".into(),
        ));
    }
    base.call(Request::Finish { attempt }, &[])?;
    tracing::info!("The import has finished, and this group takes writes");
    // A replica that the source promotes later must take none. One that is down cannot be told.
    for server in servers {
        let is_replica = |connection: &mut Connection| {
            nodes_of(connection, &server.host)
                .is_ok_and(|nodes| nodes.iter().any(|node| node.is_myself && !node.is_primary))
        };
        if let Ok(mut connection) = base.dial(server)
            && is_replica(&mut connection)
        {
            let _ = connection.ask::<()>(&["CLIENT", "PAUSE", PAUSE_MS, "WRITE"]);
        }
    }
    Ok(())
}
