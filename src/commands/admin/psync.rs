//! `PSYNC`, `SYNC` and `REPLCONF`: what Redis's replicas and tools ask of a primary.

use std::sync::{Arc, mpsc};

use bytes::Bytes;
use crossbeam_queue::SegQueue;

use super::replsync::register;
use crate::base::{Id, Offset, Position, ReplicaToken};
use crate::commands::call::{integer, keyword};
use crate::commands::row::*;
use crate::commands::{Awaited, Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::{LinkState, Pipe, RoleEvent};
use crate::net::Endpoint;
use crate::protocol::parse_integer;
use crate::rdb::{Audience, Withheld};
use crate::replication::redis::{RedisStream, ReplicaKind, TOO_OLD};
use crate::replication::{Replica, SyncKind};

/// Each snapshot under way sets aside the old values of what is written.
const MAX_SNAPSHOTS: usize = 8;
/// Not zero, which a replica that has synced nothing to disk reports.
const FIRST_BYTE: u64 = 1;
const SYNCING: Flags = flags!(ADMIN NOSCRIPT NO_MULTI NEVER_PAUSED);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    server("psync", -3, psync, SYNCING, "Makes this connection the link to a Redis replica."),
    server("sync", 1, sync, SYNCING, "Sends a dump over this connection, and then the writes."),
    session("replconf", -1, replconf, ALWAYS.union(flags!(ADMIN ALLOW_BUSY NEVER_PAUSED)), "Describes the client of PSYNC or SYNC."),
];

/// What a connection has said of itself with `REPLCONF`.
#[derive(Clone, Default)]
pub struct ReplconfOptions {
    host: Option<String>,
    port: u16,
    takes_marked_file: bool,
    takes_new_id: bool,
    wants_only_file: bool,
    wants_only_functions: bool,
    /// As far as it has shown. Redis does not say its version, but only 8.0 and later offer a channel for the file.
    kind: ReplicaKind,
}

fn replconf(call: &mut SessionCall) -> Outcome {
    if !call.args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let mut options = call.modes.replconf_options.clone().unwrap_or_default();
    while let Some(option) = call.args.next() {
        let value = call.args.word();
        match &keyword(option)[..] {
            b"listening-port" => {
                options.port = integer(value)?.try_into().map_err(|_| Error::NOT_AN_INTEGER)?
            }
            b"ip-address" => {
                options.host =
                    Some(Endpoint::new(&String::from_utf8_lossy(value), 0).map_err(Error::new)?.host)
            }
            b"capa" => {
                options.takes_marked_file |= value.eq_ignore_ascii_case(b"eof");
                options.takes_new_id |= value.eq_ignore_ascii_case(b"psync2");
                if value.eq_ignore_ascii_case(b"rdb-channel-repl") {
                    options.kind = ReplicaKind::Redis8;
                }
            }
            b"rdb-only" => options.wants_only_file = integer(value)? != 0,
            b"version" => {
                let major = value.split(|&byte| byte == b'.').next().and_then(parse_integer);
                options.kind = if major >= Some(9) { ReplicaKind::Valkey9 } else { ReplicaKind::Old };
            }
            // Hints that save the replica time. Every version loads what is sent.
            b"rdb-no-compress" | b"rdb-no-checksum" => {}
            b"rdb-filter-only" if value.is_empty() => {}
            b"rdb-filter-only" if value.eq_ignore_ascii_case(b"functions") => {
                options.wants_only_functions = true
            }
            b"rdb-filter-only" => {
                return Err(Error::quoting("Unsupported rdb-filter-only option: ", value, ""));
            }
            _ => return Err(Error::quoting("Unrecognized REPLCONF option: ", option, "")),
        }
    }
    call.modes.replconf_options = Some(options);
    call.reply.ok();
    Ok(())
}

fn replconf_options(call: &ServerCall) -> ReplconfOptions {
    call.modes.replconf_options.as_deref().cloned().unwrap_or_default()
}

fn require_room_for_snapshot(call: &ServerCall) -> Outcome {
    if call.server.storage.exports.iter().filter(|export| !export.is_over()).count() >= MAX_SNAPSHOTS {
        return Err(Error::new(format_args!("{MAX_SNAPSHOTS} snapshots are under way already")));
    }
    Ok(())
}

fn start_snapshot(
    call: &mut ServerCall,
    withheld: Option<Arc<SegQueue<Withheld>>>,
) -> Outcome<mpsc::Receiver<Bytes>> {
    require_room_for_snapshot(call)?;
    let (bytes, receiver) = mpsc::sync_channel(4);
    let ReplconfOptions { kind, wants_only_functions, .. } = replconf_options(call);
    let audience = match kind {
        ReplicaKind::Valkey9 => Audience::Valkey,
        ReplicaKind::Redis8 => Audience::Redis,
        ReplicaKind::Old => call.server.config.persistence.audience,
    };
    let has_only_functions = wants_only_functions && withheld.is_none();
    call.server.storage.wanted_transfers.push(Pipe {
        shard: call.shard,
        bytes,
        withheld,
        audience,
        has_only_functions,
    });
    Ok(receiver)
}

fn sync(call: &mut ServerCall) -> Outcome {
    let options = replconf_options(call);
    if options.takes_marked_file && !options.wants_only_file {
        return attach(call, None, true);
    }
    *call.next =
        Next::Await(Awaited::Transfer { bytes: start_snapshot(call, None)?, last_moved: call.now.moment });
    Ok(())
}

fn psync(call: &mut ServerCall) -> Outcome {
    let (id, next_byte) = (Id::parse(call.args.word()), integer(call.args.word())?);
    if !replconf_options(call).takes_marked_file {
        return Err(Error::new(
            "PSYNC needs REPLCONF capa eof first, as the snapshot's length is not known ahead",
        ));
    }
    if replconf_options(call).kind == ReplicaKind::Old && call.keys.novelties().hashes > 0 {
        // Redis logs this code's text and tries again. After any other it would fall back on SYNC.
        return Err(Error::from_bytes(format!("NOMASTERLINK {TOO_OLD}")));
    }
    let asked = id.zip(u64::try_from(next_byte).ok().and_then(|next| next.checked_sub(1)));
    let resumption = match asked.filter(|_| replconf_options(call).takes_new_id) {
        Some((id, bytes)) => find_offset(call, id, bytes)?.map(|offset| (bytes, offset)),
        None => None,
    };
    if call.args.next().is_some_and(|option| option.eq_ignore_ascii_case(b"failover")) {
        // A refusal after taking over would leave two primaries.
        resumption.map_or_else(|| require_room_for_snapshot(call), |_| Ok(()))?;
        take_over(call, id)?;
    }
    attach(call, resumption, false)?;
    call.server.syncs.partial_err += u64::from(id.is_some() && resumption.is_none());
    call.server.redis.streams.retain(|known| Some(known.run_id) != id);
    Ok(())
}

/// This server's primary has sent `FAILOVER` its way, and has seen to it that nothing is missing.
fn take_over(call: &mut ServerCall, id: Option<Id>) -> Outcome {
    if !call.server.is_replica() {
        return Err(Error::new("PSYNC FAILOVER can't be sent to a master."));
    } else if call.server.redis.position.is_none_or(|position| Some(position.id) != id) {
        return Err(Error::new("PSYNC FAILOVER replid must match my replid."));
    }
    tracing::info!("Taking over from {}, which is failing over", call.session.peer.remote);
    call.change_role(RoleEvent::TakeOver { is_behind: false, is_from_redis: true }).map(drop)
}

/// The offset that stands for a place in one of Redis's streams or of ours, if the backlog reaches back to it.
fn find_offset(call: &ServerCall, id: Id, bytes: u64) -> Outcome<Option<Offset>> {
    if call.server.redis.position.is_some_and(|position| (position.id, position.bytes) == (id, bytes)) {
        return Ok(Some(call.offset));
    }
    let earlier = call.server.redis.streams.iter().find(|replica| replica.run_id == id);
    let Some((replica, stream)) = earlier.and_then(|replica| Some((replica, replica.redis.as_ref()?))) else {
        return Ok(None);
    };
    replica.drop_links("it has connected again");
    let points = stream.resume_points.get();
    // Redis tries again after this code, with the same position.
    let points = points.ok_or(Error::coded("NOMASTERLINK its earlier link is still being closed"))?;
    let (own, floor) =
        (call.server.position(call.offset), call.reports.iter().map(|report| report.backlog_floor).max());
    let found = points.iter().find(|&&(at, _)| at == bytes).map(|&(_, offset)| offset);
    Ok(found.filter(|&offset| {
        Some(offset) >= floor && own.continues(&Position { history: stream.history.clone(), offset })
    }))
}

/// Each link has a stream of its own, under a new id. `resumption` is a byte offset, and our offset there.
fn attach(call: &mut ServerCall, resumption: Option<(u64, Offset)>, is_listener: bool) -> Outcome {
    if call.server.role().is_handing_over() {
        return Err(Error::coded("NOMASTERLINK Can't SYNC while failing over"));
    } else if call.server.role().promotion().is_some()
        || call.server.is_replica() && call.server.role().link() != LinkState::Up
    {
        return Err(Error::coded("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let withheld = Arc::new(SegQueue::new());
    let (sync, snapshot) = match resumption {
        Some(_) => (SyncKind::Partial, None),
        None => (SyncKind::Full, Some(Box::new(start_snapshot(call, Some(withheld.clone()))?))),
    };
    let ((first_byte, start), options) =
        (resumption.unwrap_or((FIRST_BYTE, call.offset)), replconf_options(call));
    let address = Endpoint {
        host: options.host.unwrap_or_else(|| call.session.peer.remote.ip().to_string()),
        port: options.port,
    };
    let mut replica = Replica::new(
        ReplicaToken(call.rng.u64(..)),
        Id::random(call.rng),
        address,
        call.session.clone(),
        sync,
        start,
    );
    replica.redis = Some(Box::new(RedisStream {
        shard: call.shard,
        history: call.server.history.clone(),
        first_byte,
        granted_at: call.offset,
        is_listener,
        // What only listens is no copy, and is best told everything.
        kind: if is_listener { ReplicaKind::Redis8 } else { options.kind },
        inbox: Default::default(),
        snapshot: snapshot.into(),
        withheld,
        acknowledged_bytes: first_byte.into(),
        resume_points: Default::default(),
    }));
    let (replica, server) = (Arc::new(replica), &mut *call.server);
    server.syncs.partial_ok += u64::from(sync == SyncKind::Partial);
    server.syncs.full += u64::from(sync == SyncKind::Full);
    if options.port != 0 {
        server.replicas.remember(&replica.address, call.now.moment);
    }
    server.redis.streams.extend((!is_listener).then(|| replica.clone()));
    register(call, replica);
    Ok(())
}
