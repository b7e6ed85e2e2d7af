//! `REPLSYNC`: what other Quorate servers ask of this one.

use std::sync::Arc;

use super::row::*;
use super::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::config::Endpoint;
use crate::node::{
    Failover, FailoverKind, Fork, Id, LinkState, Node, Offset, Position, Replica, Succession, SyncKind,
};
use crate::replication::handshake::{
    Answer, Ask, CATCHING_UP, Grant, Intent, Join, Open, Purpose, Stance, WOULD_WIPE,
};

/// Greetings add no more than this.
const MAX_SIBLINGS: usize = 64;
const PEER: Flags = ALWAYS.union(flags!(ADMIN NO_MULTI NEVER_PAUSED));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("replsync", &[
        server("replsync|open", -3, open, PEER, "Starts a sync and becomes its first link."),
        session("replsync|join", 4, join, PEER, "Becomes a further link of a sync."),
        server("replsync|ask", -3, ask, PEER, "Tells a server that is about to be a primary what this one holds."),
        help("replsync|help"),
    ], "The handshake between servers."),
];

fn open(call: &mut ServerCall) -> Outcome {
    let Open { caller, intent } = Open::parse(call.args).map_err(Error::new)?;
    let address = caller.address(call.session.peer.remote.ip());
    if call.node.storage.loading.is_some() {
        return Err(Error::LOADING);
    }
    let (may_resume, intent) =
        (intent != Intent::Copy, if intent == Intent::Copy { Intent::CatchUp } else { intent });
    if intent == Intent::Switch && call.node.config.replicaof.is_some() {
        take_over(call, &caller.position, &address)?;
    } else if intent != Intent::CatchUp && is_asked_by_heir(call.node, &address) {
        take_back(call, &address);
    }
    if intent != Intent::CatchUp && call.node.succession.is_some() {
        return Err(Error::from_bytes(format!(
            "{CATCHING_UP} it is taking what it lacks from the other copies"
        )));
    }
    if intent != Intent::CatchUp && call.node.is_replica() && call.node.link != LinkState::Up {
        return Err(Error::coded("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let own = call.node.position(call.offset);
    let is_ahead = own.continues(&caller.position) || own.is_later_run_than(&caller.position);
    match intent {
        Intent::CatchUp if caller.position.offset > Offset(0) && !is_ahead => {
            return Err(Error::new("its data no longer continues the caller's"));
        }
        Intent::Guarded | Intent::Switch if !own.supersedes(&caller.position) => {
            consider_standing_down(call, &address);
            return Err(Error::from_bytes(format!(
                "{WOULD_WIPE} this server lacks data that the caller has"
            )));
        }
        _ => {}
    }
    let (node, floor) = (&mut *call.node, call.reports.iter().map(|report| report.backlog_floor).max());
    let can_resume = may_resume && own.continues(&caller.position) && Some(caller.position.offset) >= floor;
    let (sync, start) =
        if can_resume { (SyncKind::Partial, caller.position.offset) } else { (SyncKind::Full, call.offset) };
    node.syncs.partial_ok += u64::from(can_resume);
    node.syncs.full += u64::from(!can_resume);
    node.syncs.partial_err += u64::from(!can_resume && caller.position.offset > Offset(0));
    if intent != Intent::CatchUp {
        node.remember(&address, call.now.moment);
    }
    if let Some(Failover { kind: FailoverKind::Deposed { successor, has_connected }, .. }) =
        &mut node.failover
    {
        *has_connected |= *successor == caller.run_id;
    }
    let replica =
        Arc::new(Replica::new(call.rng.u64(..), caller.run_id, address, call.session.clone(), sync, start));
    let (token, links, start) = (replica.token, call.reports.len(), Position { offset: start, ..own });
    call.reply.status(Grant { sync, token, links, link: call.shard, start }.to_string());
    enlist(call, replica);
    Ok(())
}

/// Makes the connection the first link of a new replica.
pub(super) fn enlist(call: &mut ServerCall, replica: Arc<Replica>) {
    let node = &mut *call.node;
    // Links that died unnoticed must not make one replica count twice. The same address with another run
    // id is a restart, unless the old one takes a new batch: two replicas can share an address behind NAT.
    for known in node.live_replicas() {
        if known.run_id == replica.run_id {
            known.drop_links("it has connected again");
        } else if known.address == replica.address {
            known.doubt(call.offset);
        }
    }
    node.replicas.push(replica.clone());
    node.recording = true;
    tracing::info!("Replica {} starts a {} sync at offset {}", replica.address, replica.sync, replica.start);
    *call.next = Next::Link { replica, shard: call.shard };
}

/// This server's primary, which is at `position`, has sent `FAILOVER` its way.
fn take_over(call: &mut ServerCall, position: &Position, caller: &Endpoint) -> Outcome {
    let (node, now) = (&mut *call.node, call.now.moment);
    if !position.continues(&node.position(call.offset)) {
        return Err(Error::new("this server is no replica of the caller's data"));
    }
    tracing::info!("Taking over from {caller}, which is failing over");
    node.recruit_siblings(now);
    // A forced failover does not wait for this server, but the writes are still there to be had.
    let (former, patience) = (node.config.replicaof.clone(), node.config.failover.catch_up_timeout);
    let peers = former.iter().filter(|_| position.offset > call.offset).cloned().collect();
    let plan = Succession::new(Fork::Promotion, former, peers, patience);
    node.succeed(plan, call.offset, Id::random(call.rng), now);
    Ok(())
}

/// The server that this one made way for wants to follow it, so each would wait for the other for ever.
fn is_asked_by_heir(node: &Node, caller: &Endpoint) -> bool {
    node.has_handed_over
        && node.failover.is_none()
        && node.link != LinkState::Up
        && node.config.replicaof.as_ref() == Some(caller)
}

fn take_back(call: &mut ServerCall, heir: &Endpoint) {
    let (node, now) = (&mut *call.node, call.now.moment);
    tracing::warn!("Taking over again, as {heir}, to which this server handed over, has become its replica");
    node.recruit_siblings(now);
    let peers = node.siblings.iter().chain([heir]).cloned().collect();
    let plan =
        Succession::new(Fork::Promotion, Some(heir.clone()), peers, node.config.failover.catch_up_timeout);
    // The request may be one that it made before it took over.
    node.succeed(
        Succession { defers_to: Some(heir.clone()), ..plan },
        call.offset,
        Id::random(call.rng),
        now,
    );
}

/// A primary that has just started, and finds a replica with data that it lacks, is likely the one that is wrong.
fn consider_standing_down(call: &mut ServerCall, replica: &Endpoint) {
    let node = &mut *call.node;
    if call.now.moment < node.may_stand_down_until
        && !node.has_stood_down
        && node.confirmations(Offset(0)) == 0
    {
        node.has_stood_down = true;
        tracing::error!(
            "Standing down: replica {replica} has data that this server lacks. Promote that replica, as Sentinel will, \
             and make this server follow it; or send REPLICAOF NO ONE here to go on without its data"
        );
    }
}

fn join(call: &mut SessionCall) -> Outcome {
    let join =
        Join::parse(call.args).filter(|join| join.link < call.node.config.shards).ok_or(Error::SYNTAX)?;
    let replica = call.node.live_replicas().find(|replica| replica.token == join.token);
    let replica = replica.ok_or_else(|| Error::new("that sync has ended"))?.clone();
    call.reply.ok();
    *call.next = Next::Link { replica, shard: join.link };
    Ok(())
}

fn ask(call: &mut ServerCall) -> Outcome {
    let Ask { caller, purpose, former } = Ask::parse(call.args).map_err(Error::new)?;
    let (node, address) = (&mut *call.node, caller.address(call.session.peer.remote.ip()));
    if node.storage.loading.is_some() {
        return Err(Error::LOADING);
    }
    let position = node.position(call.offset);
    let kinship = position.history.kinship(&caller.position.history);
    let (is_same_primary, is_ahead) =
        (kinship.is_some_and(|kin| kin.is_same_primary), position.continues(&caller.position));
    // A list of siblings may name a server that has since been put to another use.
    let has_same_primary = former.is_some() && node.config.replicaof == former;
    let is_sibling = node.config.replicaof.is_some()
        && caller.run_id != node.run_id
        && (is_same_primary || has_same_primary);
    if purpose == Purpose::Greet
        && is_sibling
        && !node.siblings.contains(&address)
        && node.siblings.len() < MAX_SIBLINGS
    {
        node.siblings.push(address.clone());
    }
    let is_concerned = matches!(purpose, Purpose::Recruit | Purpose::Depose)
        && caller.run_id != node.run_id
        && match node.is_replica() {
            true => is_same_primary || is_ahead || has_same_primary,
            false => is_same_primary || purpose == Purpose::Depose && kinship.is_some(),
        };
    // One that an operator has since pointed elsewhere, or that is busy with a role of its own, stays as it is.
    let is_left_behind = purpose == Purpose::Redirect
        && node.config.replicaof.as_ref().is_some_and(|primary| *primary != address)
        && node.failover.is_none()
        && (has_same_primary || node.siblings.contains(&address))
        && (caller.position.supersedes(&position)
            || !node.holds_data
            || node.position_under_redis().is_some());
    if is_left_behind {
        tracing::info!("Following {address}, which has taken over from its primary");
        let was_under_redis = node.position_under_redis().is_some();
        node.follow(address);
        node.assign_role();
        (node.may_wipe, node.wants_config_rewritten) = (was_under_redis, !node.config.persistence.is_log_on);
    } else if is_concerned && node.is_replica() {
        tracing::info!("Following {address}, which a Sentinel has promoted");
        let was_primary = node.is_loading() || node.failover.is_some();
        // Under Redis the two have separate histories, of which the caller's will not show this promotion.
        let was_under_redis = node.position_under_redis().is_some();
        node.follow(address);
        node.assign_role();
        node.may_wipe = was_primary || was_under_redis;
        node.wants_config_rewritten = true;
    } else if is_concerned {
        tracing::warn!("Writes are held, to hand over to {address}, which a Sentinel has promoted");
        let kind = FailoverKind::Deposed { successor: caller.run_id, has_connected: false };
        let deadline = Some(call.now.moment + node.config.failover.catch_up_timeout * 2);
        node.failover = Some(Failover { target: Some(address), deadline, kind });
    }
    let stance = match (node.is_replica(), is_concerned) {
        (true, _) => Stance::Replica,
        (false, true) => Stance::Yielding,
        (false, false) => Stance::Primary,
    };
    call.reply.status(Answer { stance, under_redis: node.position_under_redis(), position }.to_string());
    Ok(())
}
