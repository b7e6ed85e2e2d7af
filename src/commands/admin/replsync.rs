//! `REPLSYNC`: what other Quorate servers ask of this one.

use std::sync::Arc;

use crate::base::{Fork, Id, Offset, Position};
use crate::commands::row::*;
use crate::commands::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::{Failover, FailoverKind, LinkState, ServerState};
use crate::net::Endpoint;
use crate::replication::handshake::{
    Answer, Ask, CATCHING_UP, Grant, Intent, Join, Open, PeerRole, Purpose, WOULD_WIPE,
};
use crate::replication::{PromotionPlan, Replica, SyncKind};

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
    if call.server.storage.loading.is_some() {
        return Err(Error::LOADING);
    }
    let (may_resume, intent) =
        (intent != Intent::Copy, if intent == Intent::Copy { Intent::CatchUp } else { intent });
    if intent == Intent::Switch && call.server.config.replicaof.is_some() {
        take_over(call, &caller.position, &address)?;
    } else if intent != Intent::CatchUp && is_asked_by_heir(call.server, &address) {
        take_back(call, &address);
    }
    if intent != Intent::CatchUp && call.server.promotion.is_some() {
        return Err(Error::from_bytes(format!(
            "{CATCHING_UP} it is taking what it lacks from the other copies"
        )));
    }
    if intent != Intent::CatchUp && call.server.is_replica() && call.server.link != LinkState::Up {
        return Err(Error::coded("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let own = call.server.position(call.offset);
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
    let (server, floor) = (&mut *call.server, call.reports.iter().map(|report| report.backlog_floor).max());
    let can_resume = may_resume && own.continues(&caller.position) && Some(caller.position.offset) >= floor;
    let (sync, start) =
        if can_resume { (SyncKind::Partial, caller.position.offset) } else { (SyncKind::Full, call.offset) };
    server.syncs.partial_ok += u64::from(can_resume);
    server.syncs.full += u64::from(!can_resume);
    server.syncs.partial_err += u64::from(!can_resume && caller.position.offset > Offset(0));
    if intent != Intent::CatchUp {
        server.remember(&address, call.now.moment);
    }
    if let Some(Failover { kind: FailoverKind::Deposed { successor, has_connected }, .. }) =
        &mut server.failover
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
pub(in crate::commands) fn enlist(call: &mut ServerCall, replica: Arc<Replica>) {
    let server = &mut *call.server;
    // Links that died unnoticed must not make one replica count twice. The same address with another run
    // id is a restart, unless the old one takes a new batch: two replicas can share an address behind NAT.
    for known in server.live_replicas() {
        if known.run_id == replica.run_id {
            known.drop_links("it has connected again");
        } else if known.address == replica.address {
            known.doubt(call.offset);
        }
    }
    server.replicas.push(replica.clone());
    server.recording = true;
    tracing::info!("Replica {} starts a {} sync at offset {}", replica.address, replica.sync, replica.start);
    *call.next = Next::Link { replica, shard: call.shard };
}

/// This server's primary, which is at `position`, has sent `FAILOVER` its way.
fn take_over(call: &mut ServerCall, position: &Position, caller: &Endpoint) -> Outcome {
    let (server, now) = (&mut *call.server, call.now.moment);
    if !position.continues(&server.position(call.offset)) {
        return Err(Error::new("this server is no replica of the caller's data"));
    }
    tracing::info!("Taking over from {caller}, which is failing over");
    server.redirect_siblings(now);
    // A forced failover does not wait for this server, but the writes are still there to be had.
    let (former, patience) = (server.config.replicaof.clone(), server.config.failover.catch_up_timeout);
    let peers = former.iter().filter(|_| position.offset > call.offset).cloned().collect();
    let plan = PromotionPlan::new(Fork::Promotion, former, peers, patience);
    server.succeed(plan, call.offset, Id::random(call.rng), now);
    Ok(())
}

/// The server that this one made way for wants to follow it, so each would wait for the other for ever.
fn is_asked_by_heir(server: &ServerState, caller: &Endpoint) -> bool {
    server.has_handed_over
        && server.failover.is_none()
        && server.link != LinkState::Up
        && server.config.replicaof.as_ref() == Some(caller)
}

fn take_back(call: &mut ServerCall, heir: &Endpoint) {
    let (server, now) = (&mut *call.server, call.now.moment);
    tracing::warn!("Taking over again, as {heir}, to which this server handed over, has become its replica");
    server.redirect_siblings(now);
    let peers = server.siblings.iter().chain([heir]).cloned().collect();
    let plan = PromotionPlan::new(
        Fork::Promotion,
        Some(heir.clone()),
        peers,
        server.config.failover.catch_up_timeout,
    );
    // The request may be one that it made before it took over.
    server.succeed(
        PromotionPlan { defers_to: Some(heir.clone()), ..plan },
        call.offset,
        Id::random(call.rng),
        now,
    );
}

/// A primary that has just started, and finds a replica with data that it lacks, is likely the one that is wrong.
fn consider_standing_down(call: &mut ServerCall, replica: &Endpoint) {
    let server = &mut *call.server;
    if call.now.moment < server.may_stand_down_until
        && !server.has_stood_down
        && server.confirmations(Offset(0)) == 0
    {
        server.has_stood_down = true;
        tracing::error!(
            "Standing down: replica {replica} has data that this server lacks. Promote that replica, as Sentinel will, \
             and make this server follow it; or send REPLICAOF NO ONE here to go on without its data"
        );
    }
}

fn join(call: &mut SessionCall) -> Outcome {
    let join =
        Join::parse(call.args).filter(|join| join.link < call.server.config.shards).ok_or(Error::SYNTAX)?;
    let replica = call.server.live_replicas().find(|replica| replica.token == join.token);
    let replica = replica.ok_or_else(|| Error::new("that sync has ended"))?.clone();
    call.reply.ok();
    *call.next = Next::Link { replica, shard: join.link };
    Ok(())
}

fn ask(call: &mut ServerCall) -> Outcome {
    let Ask { caller, purpose, former } = Ask::parse(call.args).map_err(Error::new)?;
    let (server, address) = (&mut *call.server, caller.address(call.session.peer.remote.ip()));
    if server.storage.loading.is_some() {
        return Err(Error::LOADING);
    }
    let position = server.position(call.offset);
    let kinship = position.history.kinship(&caller.position.history);
    let (is_same_primary, is_ahead) =
        (kinship.is_some_and(|kin| kin.is_same_primary), position.continues(&caller.position));
    // A list of siblings may name a server that has since been put to another use.
    let has_same_primary = former.is_some() && server.config.replicaof == former;
    let is_sibling = server.config.replicaof.is_some()
        && caller.run_id != server.run_id
        && (is_same_primary || has_same_primary);
    if purpose == Purpose::Greet
        && is_sibling
        && !server.siblings.contains(&address)
        && server.siblings.len() < MAX_SIBLINGS
    {
        server.siblings.push(address.clone());
    }
    let is_concerned = matches!(purpose, Purpose::Recruit | Purpose::Depose)
        && caller.run_id != server.run_id
        && match server.is_replica() {
            true => is_same_primary || is_ahead || has_same_primary,
            false => is_same_primary || purpose == Purpose::Depose && kinship.is_some(),
        };
    // One that an operator has since pointed elsewhere, or that is busy with a role of its own, stays as it is.
    let is_left_behind = purpose == Purpose::Redirect
        && server.config.replicaof.as_ref().is_some_and(|primary| *primary != address)
        && server.failover.is_none()
        && (has_same_primary || server.siblings.contains(&address))
        && (caller.position.supersedes(&position)
            || !server.holds_data
            || server.position_under_redis().is_some());
    if is_left_behind {
        tracing::info!("Following {address}, which has taken over from its primary");
        let was_under_redis = server.position_under_redis().is_some();
        server.follow(address);
        server.assign_role();
        (server.may_wipe, server.wants_config_rewritten) =
            (was_under_redis, !server.config.persistence.is_log_on);
    } else if is_concerned && server.is_replica() {
        tracing::info!("Following {address}, which a Sentinel has promoted");
        let was_primary = server.is_loading() || server.failover.is_some();
        // Under Redis the two have separate histories, of which the caller's will not show this promotion.
        let was_under_redis = server.position_under_redis().is_some();
        server.follow(address);
        server.assign_role();
        server.may_wipe = was_primary || was_under_redis;
        server.wants_config_rewritten = true;
    } else if is_concerned {
        tracing::warn!("Writes are held, to hand over to {address}, which a Sentinel has promoted");
        let kind = FailoverKind::Deposed { successor: caller.run_id, has_connected: false };
        let deadline = Some(call.now.moment + server.config.failover.catch_up_timeout * 2);
        server.failover = Some(Failover { target: Some(address), deadline, kind });
    }
    let role = match (server.is_replica(), is_concerned) {
        (true, _) => PeerRole::Replica,
        (false, true) => PeerRole::Yielding,
        (false, false) => PeerRole::Primary,
    };
    call.reply.status(Answer { role, under_redis: server.position_under_redis(), position }.to_string());
    Ok(())
}
