//! `WAIT`, the commands that show and change the role, and the primary's side of the sync handshake.

use std::sync::Arc;

use super::blocking::timeout_in_millis;
use super::call::integer;
use super::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::config::Endpoint;
use crate::node::{Id, LinkState, Offset, Replica, SyncKind};
use crate::protocol::parse_integer;
use crate::replication::handshake::{Grant, Join, Open};

pub fn wait(call: &mut SessionCall) -> Outcome {
    if call.node.is_replica() {
        return Err(Error::new("WAIT cannot be used with replica instances."));
    }
    let replicas = integer(call.args.word())?.max(0) as usize;
    let timeout = timeout_in_millis(call.args.word(), call.now.unix_ms())?;
    *call.next = Next::Wait { replicas, timeout };
    Ok(())
}

pub fn replicaof(call: &mut ServerCall) -> Outcome {
    let (host, port) = (call.args.word(), call.args.word());
    if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        if call.node.is_replica() {
            call.node.follow(None);
            call.node.set_history(call.node.history.fork(Id::random(call.rng), call.offset));
            tracing::info!("Promoted to primary at offset {}, by {}", call.offset, call.session.peer.remote);
        }
        call.reply.ok();
        return Ok(());
    }
    let port = parse_integer(port)
        .and_then(|port| port.try_into().ok())
        .ok_or_else(|| Error::new("Invalid master port"))?;
    let primary = Endpoint::new(&String::from_utf8_lossy(host), port).map_err(Error::new)?;
    if call.node.config.replicaof.as_ref() == Some(&primary) {
        call.reply.status("OK Already connected to specified master");
        return Ok(());
    }
    tracing::info!("Following {primary}, as asked by {}", call.session.peer.remote);
    call.node.follow(Some(primary));
    call.reply.ok();
    Ok(())
}

pub fn role(call: &mut ServerCall) -> Outcome {
    let reply = &mut call.reply;
    let Some(primary) = &call.node.config.replicaof else {
        let online: Vec<_> = call
            .node
            .live_replicas()
            .filter_map(|replica| Some((replica.address, replica.acknowledged()?)))
            .collect();
        reply.array(3);
        reply.bulk("master");
        reply.integer(call.offset.0 as i64);
        reply.array(online.len());
        for (address, offset) in online {
            reply.bulks([address.ip().to_string(), address.port().to_string(), offset.to_string()]);
        }
        return Ok(());
    };
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(&primary.host);
    reply.integer(primary.port.into());
    reply.bulk(match call.node.link {
        LinkState::Down { .. } => "connect",
        LinkState::Syncing { .. } => "sync",
        LinkState::Up => "connected",
    });
    reply.integer(call.offset.0 as i64);
    Ok(())
}

pub fn open(call: &mut ServerCall) -> Outcome {
    let open = Open::parse(call.args).map_err(Error::new)?;
    let node = &mut *call.node;
    if node.is_replica() && node.link != LinkState::Up {
        return Err(Error::coded("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let floor = call.reports.iter().map(|report| report.backlog_floor).max().unwrap_or_default();
    let can_resume =
        node.history.continues(open.history, open.offset) && (floor..=call.offset).contains(&open.offset);
    let (sync, start) =
        if can_resume { (SyncKind::Partial, open.offset) } else { (SyncKind::Full, call.offset) };
    node.syncs.partial_ok += u64::from(can_resume);
    node.syncs.full += u64::from(!can_resume);
    node.syncs.partial_err += u64::from(!can_resume && open.offset > Offset(0));

    let replica =
        Arc::new(Replica::new(call.rng.u64(..), open.run_id, open.port, call.session.clone(), sync, start));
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
    tracing::info!("Replica {} starts a {sync} sync at offset {start}", replica.address);

    let (token, links, history) = (replica.token, call.reports.len(), node.history.clone());
    call.reply.status(Grant { sync, token, links, link: call.shard, start, history }.to_string());
    *call.next = Next::Link { replica, shard: call.shard };
    Ok(())
}

pub fn join(call: &mut SessionCall) -> Outcome {
    let join =
        Join::parse(call.args).filter(|join| join.link < call.node.config.shards).ok_or(Error::SYNTAX)?;
    let replica = call.node.live_replicas().find(|replica| replica.token == join.token);
    let replica = replica.ok_or_else(|| Error::new("that sync has ended"))?.clone();
    call.reply.ok();
    *call.next = Next::Link { replica, shard: join.link };
    Ok(())
}
