//! `REPLSYNC`: what other Quorate servers ask of this one.

use std::sync::Arc;

use super::role;
use crate::base::{Id, Offset, Position, ReplicaToken};
use crate::commands::cluster::peers;
use crate::commands::row::*;
use crate::commands::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::{LinkState, RoleEvent};
use crate::net::Endpoint;
use crate::replication::handshake::{
    Answer, Ask, CATCHING_UP, Grant, Intent, Join, Open, PeerRole, Purpose, UPGRADE, WOULD_WIPE,
};
use crate::replication::{EffectsVersion, Outdated, Replica, SyncKind};

/// Greetings add no more than this.
const MAX_SIBLINGS: usize = 64;
const PEER: Flags = ALWAYS.union(flags!(ADMIN NO_MULTI NEVER_PAUSED));

const ON_SLOTS: Flags = flags!(NOSCRIPT ADMIN NO_MULTI ALONE);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("replsync", &[
        server("replsync|open", -3, open, PEER.union(Flags::READS_BACKLOG), "Starts a sync and becomes its first link."),
        session("replsync|join", 4, join, PEER, "Becomes a further link of a sync."),
        server("replsync|ask", -3, ask, PEER, "Tells a server that is about to be a primary what this one holds."),
        session("replsync|group", 2, link_members, PEER.union(Flags::NEVER_BUSY), "Becomes a link between two members of a group."),
        compound("replsync|slots", -4, peers::serve, ON_SLOTS.union(flags!(WRITE BARRIER)), &[], "Changes which slots the group has, or begins or ends a move."),
        compound("replsync|write", -4, peers::serve, ON_SLOTS.union(flags!(WRITE)), &[], "Takes or clears the keys of a move."),
        compound("replsync|read", 4, peers::serve, ON_SLOTS, &[], "Gives the next keys of a move."),
        session("replsync|confirm", -2, peers::confirm, PEER, "Waits until the group has confirmed this connection's writes."),
        session("replsync|directory", 3, peers::directory, PEER.union(Flags::NEVER_BUSY), "Gives what has changed in the cluster's directory."),
        compound("replsync|relay", 2, peers::relay, PEER.union(flags!(ALONE)), &[], "Gets the messages that are for the rest of the cluster."),
        compound("replsync|publish", 4, peers::publish, ALWAYS.union(flags!(ADMIN NO_MULTI MAY_REPLICATE)), &[], "Sends another server's message to this group.").any_shard(),
        server("replsync|failover", -2, role::failover, ON_SLOTS, "The same as FAILOVER, for a replica that has had CLUSTER FAILOVER."),
        help("replsync|help"),
    ], "The handshake between servers."),
];

fn open(call: &mut ServerCall) -> Outcome {
    let Open { caller, intent, is_assigned, effects, member, takes_lz4 } =
        Open::parse(call.args).map_err(Error::new)?;
    let address = caller.address(call.session.peer.remote.ip());
    if call.server.storage.loading.is_some() {
        return Err(Error::LOADING);
    }
    let (may_resume, intent) =
        (intent != Intent::Copy, if intent == Intent::Copy { Intent::CatchUp } else { intent });
    if intent == Intent::Switch
        && (call.server.config.replicaof.is_some() || call.server.config.group.is_on())
    {
        take_over(call, &caller.position, &address)?;
    } else if intent != Intent::CatchUp {
        let yields = !is_assigned || caller.run_id > call.server.run_id;
        if call.change_role(RoleEvent::AskedToLead { caller: address.clone(), yields })? {
            tracing::warn!(
                "Taking over, as {address}, which a failover had made the primary, wants to follow this server"
            );
        }
    }
    if intent != Intent::CatchUp && call.server.role().promotion().is_some() {
        return Err(Error::from_bytes(format!(
            "{CATCHING_UP} it is taking what it lacks from the other copies"
        )));
    }
    if intent != Intent::CatchUp && call.server.is_replica() && call.server.role().link() != LinkState::Up {
        return Err(Error::coded("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let own = call.server.position(call.offset);
    let is_ahead = own.continues(&caller.position) || own.is_later_run_than(&caller.position);
    match intent {
        Intent::CatchUp if caller.position.offset > Offset(0) && !is_ahead => {
            return Err(Error::new("its data no longer continues the caller's"));
        }
        Intent::Guarded | Intent::Switch if !own.supersedes(&caller.position) => {
            let has_other_replica = call.server.replicas.confirmations(Offset(0)) > 0;
            if call.change_role(RoleEvent::ReplicaIsAhead { has_other_replica })? {
                tracing::error!(
                    "Standing down: replica {address} has data that this server lacks. Promote that replica, as Sentinel \
                     will, and make this server follow it; or send REPLICAOF NO ONE here to go on without its data"
                );
            }
            return Err(Error::from_bytes(format!(
                "{WOULD_WIPE} this server lacks data that the caller has"
            )));
        }
        _ => {}
    }
    let effects = effects.min(EffectsVersion::NEWEST);
    require_version(call, caller.run_id, &address, effects, intent)?;
    let floor = call.reports.iter().map(|report| report.backlog_floor).max();
    let can_resume = may_resume
        && own.continues(&caller.position)
        && Some(caller.position.offset) >= floor
        // A member must go on knowing the epoch of its last write.
        && (!call.server.config.group.is_on() || own.history.writer_of(caller.position.offset).is_some())
        && can_take_backlog(call, caller.position.offset, effects);
    let server = &mut *call.server;
    let (sync, start) =
        if can_resume { (SyncKind::Partial, caller.position.offset) } else { (SyncKind::Full, call.offset) };
    server.syncs.partial_ok += u64::from(can_resume);
    server.syncs.full += u64::from(!can_resume);
    server.syncs.partial_err += u64::from(!can_resume && caller.position.offset > Offset(0));
    if intent != Intent::CatchUp {
        server.replicas.remember(&address, call.now.moment);
    }
    call.change_role(RoleEvent::ReplicaConnected(caller.run_id))?;
    let mut replica = Replica::new(
        ReplicaToken(call.rng.u64(..)),
        caller.run_id,
        address,
        call.session.clone(),
        sync,
        start,
    );
    (replica.effects, replica.member, replica.opened_at) = (effects, member, call.offset);
    replica.takes_lz4 = takes_lz4 && call.server.config.persistence.compresses;
    let (token, links, start) = (replica.token, call.reports.len(), Position { offset: start, ..own });
    call.reply.status(Grant { sync, token, links, link: call.shard, start }.to_string());
    register(call, Arc::new(replica));
    Ok(())
}

/// Refuses a caller that is too old for the data, or has been too old for a write.
fn require_version(
    call: &mut ServerCall,
    run_id: Id,
    address: &Endpoint,
    knows: EffectsVersion,
    intent: Intent,
) -> Outcome {
    if knows == EffectsVersion::NEWEST {
        return Ok(());
    }
    // An old primary in a `FAILOVER` takes any other error to mean that this server has not taken over.
    let code = if intent == Intent::Switch { CATCHING_UP } else { UPGRADE };
    let refusal = |outdated: &Outdated| Err(Error::from_bytes(format!("{code} {outdated}")));
    let replicas = &mut call.server.replicas;
    // A catch-up tries only once, and may be all that saves a confirmed write.
    if let Some(known) = replicas.outdated().find(|known| known.run_id == run_id && intent != Intent::CatchUp)
    {
        return refusal(known);
    }
    let needs = EffectsVersion::of_data(call.keys);
    if needs <= knows {
        return Ok(());
    }
    let outdated = Outdated { run_id, address: address.clone(), token: None, knows, needs };
    outdated.log();
    replicas.note_outdated(outdated.clone());
    refusal(&outdated)
}

/// A write that has left no trace in the data can still be in the backlog, and then only a full sync will do.
fn can_take_backlog(call: &ServerCall, after: Offset, knows: EffectsVersion) -> bool {
    let mut blocks = call.reports.iter().flat_map(|report| &report.backlog);
    knows == EffectsVersion::NEWEST
        || blocks.all(|block| EffectsVersion::of_frames_after(block, after) <= knows)
}

/// Makes the connection the first link of a new replica.
pub(in crate::commands) fn register(call: &mut ServerCall, replica: Arc<Replica>) {
    let server = &mut *call.server;
    // Links that died unnoticed must not make one replica count twice. The same address with another run
    // id is a restart, unless the old one takes a new batch: two replicas can share an address behind NAT.
    for known in server.replicas.live() {
        if known.run_id == replica.run_id || known.member.is_some() && known.member == replica.member {
            known.drop_links("it has connected again");
        } else if known.address == replica.address {
            known.suspect(call.offset);
        }
    }
    server.replicas.attach(replica.clone());
    server.recording = true;
    tracing::info!("Replica {} starts a {} sync at offset {}", replica.address, replica.sync, replica.start);
    if replica.effects < EffectsVersion::NEWEST {
        tracing::info!(
            "Replica {} is an older server, which takes effects up to version {}",
            replica.address,
            replica.effects
        );
    }
    *call.next = Next::Link { replica, shard: call.shard };
}

/// This server's primary, which is at `position`, has sent `FAILOVER` its way.
fn take_over(call: &mut ServerCall, position: &Position, caller: &Endpoint) -> Outcome {
    if !position.continues(&call.server.position(call.offset)) {
        return Err(Error::new("this server is no replica of the caller's data"));
    }
    tracing::info!("Taking over from {caller}, which is failing over");
    call.change_role(RoleEvent::TakeOver { is_behind: position.offset > call.offset, is_from_redis: false })
        .map(drop)
}

fn join(call: &mut SessionCall) -> Outcome {
    let join =
        Join::parse(call.args).filter(|join| join.link < call.server.config.shards).ok_or(Error::SYNTAX)?;
    if let Some(outdated) = call.server.replicas.outdated().find(|known| known.token == Some(join.token)) {
        // The caller may be the old primary in a `FAILOVER`; see `require_version`.
        return Err(Error::from_bytes(format!("{CATCHING_UP} {outdated}")));
    }
    let replica = call.server.replicas.live().find(|replica| replica.token == join.token);
    let replica = replica.ok_or_else(|| Error::new("that sync has ended"))?.clone();
    call.reply.ok();
    *call.next = Next::Link { replica, shard: join.link };
    Ok(())
}

fn link_members(call: &mut SessionCall) -> Outcome {
    if !super::group::outlook_of(call.server)?.has_started || call.server.is_loading() {
        return Err(Error::LOADING);
    }
    call.reply.ok();
    *call.next = Next::MemberLink;
    Ok(())
}

fn ask(call: &mut ServerCall) -> Outcome {
    let Ask { caller, purpose, former, compares_primaries } = Ask::parse(call.args).map_err(Error::new)?;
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
        && !server.config.group.is_on()
        && caller.run_id != server.run_id
        && match server.is_replica() {
            true => is_same_primary || is_ahead || has_same_primary,
            false => is_same_primary || purpose == Purpose::Depose && kinship.is_some(),
        };
    // One that an operator has since pointed elsewhere stays as it is.
    let is_under_redis = server.position_under_redis().is_some();
    let is_left_behind = purpose == Purpose::Redirect
        && (has_same_primary || server.siblings.contains(&address))
        && (caller.position.supersedes(&position) || !server.holds_data || is_under_redis);
    let primary = address.clone();
    if is_concerned {
        call.change_role(RoleEvent::Recruited { primary, run_id: caller.run_id, is_under_redis })?;
        match call.server.is_replica() {
            true => tracing::info!("Following {address}, which a Sentinel has promoted"),
            false => {
                tracing::warn!("Writes are held, to hand over to {address}, which a Sentinel has promoted")
            }
        }
    } else if is_left_behind && call.change_role(RoleEvent::Redirected { primary, is_under_redis })? {
        tracing::info!("Following {address}, which has taken over from its primary");
    }
    let server = &*call.server;
    let role = match (server.is_replica(), is_concerned) {
        (true, _) => PeerRole::Replica,
        (false, true) => PeerRole::Yielding,
        (false, false) => PeerRole::Primary,
    };
    let (has_same_primary, under_redis) =
        (has_same_primary && compares_primaries, server.position_under_redis());
    call.reply.status(Answer { role, has_same_primary, under_redis, position }.to_string());
    Ok(())
}
