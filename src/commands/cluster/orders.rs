//! What an operator asks of a cluster. The reply waits until etcd has the order.

use std::sync::mpsc;

use super::topology::Topology;
use super::{require_cluster, slot};
use crate::cluster::{ImportPhase, MoveState, Order, Wish};
use crate::commands::call::{integer, keyword};
use crate::commands::{Awaited, Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::ServerState;
use crate::net::Endpoint;
use crate::store::slots::{Holdings, SlotSet};

/// Each takes a thread while it lasts.
const MAX_WAITING: usize = 16;

fn holdings_of(server: &ServerState) -> Outcome<&Holdings> {
    require_cluster(server)?;
    let holdings = server.own_holdings().map(|holdings| &**holdings);
    holdings.ok_or_else(|| {
        Error::coded("CLUSTERDOWN this server's group is not in the cluster yet; see CLUSTER INFO")
    })
}

pub fn give(order: Order, call: &mut ServerCall) -> Outcome {
    holdings_of(call.server)?;
    let ((sender, verdict), board) = (mpsc::channel(), &call.server.cluster.board);
    if board.orders.len() >= MAX_WAITING {
        return Err(Error::new("too many orders are waiting; try again"));
    }
    tracing::info!("{} asks the cluster for this: {order:?}", call.session.peer.remote);
    board.orders.push((order, sender));
    board.wake();
    *call.next = Next::Await(Awaited::Verdict(verdict));
    Ok(())
}

fn text(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(256)]).into()
}

pub fn rebalance(call: &mut ServerCall) -> Outcome {
    give(Order::Plan(Wish::Rebalance), call)
}

pub fn drain(call: &mut ServerCall) -> Outcome {
    give(Order::Plan(Wish::Drain(text(call.args.word()).into())), call)
}

pub fn cancel(call: &mut ServerCall) -> Outcome {
    give(Order::Plan(Wish::Cancel), call)
}

pub fn forget(call: &mut ServerCall) -> Outcome {
    give(Order::Forget(text(call.args.word()).into()), call)
}

/// Reads pairs of slots up to the word `end`, and takes that too.
fn ranges_until(end: &[u8], call: &mut ServerCall) -> Outcome<SlotSet> {
    let mut slots = SlotSet::default();
    loop {
        let first = call.args.next().ok_or(Error::SYNTAX)?;
        if first.eq_ignore_ascii_case(end) {
            return if slots.is_empty() { Err(Error::SYNTAX) } else { Ok(slots) };
        }
        let (first, last) = (slot(first)?, slot(call.args.next().ok_or(Error::SYNTAX)?)?);
        if first > last {
            return Err(Error::new(format_args!(
                "Start slot number {first} is greater than end slot number {last}"
            )));
        }
        if let Some(twice) = (first..=last).find(|&slot| slots.has(slot)) {
            return Err(Error::new(format_args!("Slot {twice} specified multiple times")));
        }
        slots = &slots | &(first..=last).collect();
    }
}

pub fn migrate(call: &mut ServerCall) -> Outcome {
    require_cluster(call.server)?;
    let (mut orders, mut named) = (Vec::new(), SlotSet::default());
    while let Some(word) = call.args.next() {
        if !word.eq_ignore_ascii_case(b"slotsrange") {
            return Err(Error::SYNTAX);
        }
        let slots = ranges_until(b"node", call)?;
        if let Some(twice) = (&slots & &named).iter().next() {
            return Err(Error::new(format_args!("Slot {twice} specified multiple times")));
        }
        named = &named | &slots;
        orders.push((slots, text(call.args.next().ok_or(Error::SYNTAX)?)));
    }
    give(Order::Plan(Wish::Migrate(orders)), call)
}

pub fn take_slots(call: &mut ServerCall) -> Outcome {
    require_cluster(call.server)?;
    if !call.args.last().is_some_and(|word| word.eq_ignore_ascii_case(b"force")) {
        return Err(Error::new(
            "this takes the slots without their keys, and is for those of a group that is lost for good. Add FORCE to do so",
        ));
    }
    let slots = ranges_until(b"force", call)?;
    if !call.args.is_empty() {
        return Err(Error::SYNTAX);
    }
    give(Order::Seize(slots), call)
}

pub fn failover(call: &mut ServerCall) -> Outcome {
    require_cluster(call.server)?;
    match (call.args.next().map(keyword).as_deref(), call.args.len()) {
        _ if !call.server.is_replica() => Err(Error::new("You should send CLUSTER FAILOVER to a replica")),
        (None, _) => give(Order::TakeOver, call),
        (Some(b"force" | b"takeover"), 0) => Err(Error::new(
            "a group replaces a lost primary by itself. If it cannot, see GROUP STATUS and GROUP PROMOTE",
        )),
        _ => Err(Error::SYNTAX),
    }
}

pub fn import(call: &mut ServerCall) -> Outcome {
    let followed = holdings_of(call.server)?
        .import
        .as_ref()
        .map(|import| (import.id, Endpoint { host: import.host.clone(), port: import.port }));
    let wish = match (&keyword(call.args.word())[..], call.args.len()) {
        (b"from", 2) => {
            let (host, port) = (text(call.args.word()), u16::try_from(integer(call.args.word())?));
            Wish::Import(
                Endpoint::new(&host, port.map_err(|_| Error::new("Invalid port"))?).map_err(Error::new)?,
            )
        }
        (b"finish", 0) => Wish::EndImport(ImportPhase::Finishing, followed),
        (b"cancel", 0) => Wish::EndImport(ImportPhase::Cancelled, followed),
        (b"status", 0) => return import_status(call),
        _ => return Err(Error::new("give FROM host port, STATUS, FINISH or CANCEL")),
    };
    give(Order::Plan(wish), call)
}

fn import_status(call: &mut ServerCall) -> Outcome {
    let (cluster, directory) =
        (holdings_of(call.server)?.cluster, call.server.cluster.board.directory.load());
    let import = directory.plan(cluster).and_then(|plan| plan.import.as_ref());
    call.reply.map(directory.listings(cluster).count());
    for (group, listing) in directory.listings(cluster) {
        call.reply.field(group).bulk(match import.filter(|import| import.groups.contains(group)) {
            _ if !listing.import.is_empty() => &listing.import,
            Some(import) if import.phase == ImportPhase::Cancelled => "cancelled",
            Some(import) if listing.last_import >= import.id => "finished",
            Some(_) => "starting",
            None => "none",
        });
    }
    Ok(())
}

/// Only the source's primary knows how far a move is.
pub fn migrations(call: &mut SessionCall) -> Outcome {
    let (holdings, topology, board) =
        (holdings_of(call.server)?, Topology::new(call.server, call.session)?, &call.server.cluster.board);
    let (directory, progress, reply) = (board.directory.load(), board.progress.load_full(), &mut call.reply);
    let moves = directory.plan(holdings.cluster).map_or(&[][..], |plan| &plan.moves);
    reply.array(moves.len());
    for order in moves.iter().rev() {
        let (state, progress) = (
            order.state(&topology.map, &directory),
            progress.as_ref().filter(|progress| progress.id == order.id),
        );
        let (name, message) = match (&state, progress) {
            (MoveState::Done, _) => ("success", ""),
            (MoveState::Cancelled, _) => ("cancelled", ""),
            (MoveState::Failed(why), _) => ("failed", why.as_str()),
            (MoveState::Pending, Some(progress)) => (progress.stage, progress.setback.as_str()),
            (MoveState::Pending, None) => ("pending", ""),
        };
        reply.map(10 + progress.map_or(0, |_| 3));
        reply.field("name").bulk(order.id.to_string());
        reply.field("operation").bulk(if order.target == holdings.group { "IMPORT" } else { "EXPORT" });
        reply.field("slot_ranges").bulk(order.slots.to_string());
        reply.field("target_node").bulk(topology.primary_id_of(&order.target));
        reply.field("source_node").bulk(topology.primary_id_of(&order.source));
        reply.field("target_group").bulk(&*order.target);
        reply.field("source_group").bulk(&*order.source);
        reply.field("create_time").integer(order.id as i64 / 1000);
        reply.field("state").bulk(name);
        reply.field("message").bulk(message);
        if let Some(progress) = progress {
            reply.field("keys_sent").count(progress.keys);
            reply.field("keys_total").count(progress.total_keys);
            reply.field("bytes_sent").count(progress.bytes);
        }
    }
    Ok(())
}
