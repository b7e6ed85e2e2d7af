//! The subcommands of `REPLSYNC` by which a cluster's threads reach their own server, and other primaries.

use std::sync::atomic::Ordering::Relaxed;

use super::require_cluster;
use crate::base::{machine, memory};
use crate::cluster::{self, Answer, Facts, Failure, Request};
use crate::commands::scripting::add_library;
use crate::commands::{CompoundCall, Error, Flags, Next, Outcome, SessionCall};
use crate::replication::Need;
use crate::store::{Effect, Effects};

/// Takes the name of the group, the request as JSON, and its effects in any number of words. Gives the outcome as JSON,
/// and the answer's effects.
pub fn serve(call: &mut CompoundCall) -> Outcome {
    let server = &call.context.server;
    require_cluster(server)?;
    if call.args.word() != server.config.group.name.as_bytes() || server.group.terms().is_none() {
        return Err(Error::new("this server is not the primary of that group"));
    }
    let request: Request = serde_json::from_slice(call.args.word())
        .map_err(|_| Error::new("this server does not know that request"))?;
    if (request.needs_barrier(), request.writes())
        != (call.command.has(Flags::BARRIER), call.command.has(Flags::WRITE))
    {
        return Err(Error::SYNTAX);
    }
    let outcome = match call.args.len() {
        1 => carry_out(request, call.args.at(0), call),
        _ => carry_out(request, &call.args.collect::<Vec<_>>().concat(), call),
    };
    call.reply.array(2);
    call.reply.bulk(serde_json::to_vec(&outcome).expect("it is plain data"));
    call.reply.shared_bulk(outcome.map(|answer| answer.effects).unwrap_or_default().into());
    Ok(())
}

fn carry_out(request: Request, effects: &[u8], call: &mut CompoundCall) -> Result<Answer, Failure> {
    let (context, server) = (&*call.context, call.context.server.clone());
    let room = match server.config.maxmemory {
        _ if !matches!(request, Request::Begin { .. }) => 0,
        0 => machine::installed_memory().saturating_sub(memory::allocated()),
        limit => limit.saturating_sub(memory::counted()),
    };
    let facts = Facts {
        group: &server.config.group.name,
        now: context.batch_context.now.moment,
        room,
        is_out_of_memory: context.batch_context.admission.out_of_memory,
        has_unsent_pops: context.barrier.reports.iter().any(|report| report.has_frozen_pops),
    };
    let (is_repeat, is_begin) =
        (matches!(request, Request::Repeat { .. }), matches!(request, Request::Begin { .. }));
    if matches!(request, Request::Put { .. } | Request::Commit { .. }) {
        // They come first in a piece.
        for effect in Effects(effects).take_while(|effect| effect.target().is_none()) {
            let Effect::Library { name, code } = effect else { continue };
            add_library(call, name, code).map_err(|error| {
                Failure::Lasting(format!(
                    "the target cannot load the library {}: {}",
                    name.escape_ascii(),
                    error.as_ref().escape_ascii()
                ))
            })?;
        }
    }
    let drops_libraries = matches!(request, Request::Follow(_) | Request::Abandon { .. });
    let mut answer = cluster::serve(&mut call.context.keys, request, effects, &facts)?;
    if drops_libraries {
        call.context.notice_libraries();
    }
    if is_repeat {
        answer.has_guessed =
            call.context.repeat(effects, call.client.session.clone()).map_err(Failure::Lasting)?;
    } else if is_begin {
        server.cluster.board.note_change();
    }
    Ok(Answer { is_busy: server.cluster.board.is_busy.load(Relaxed), ..answer })
}

/// Waits until the connection's writes are confirmed by the group's own terms, or with `SYNCED` are on this server's disk.
pub fn confirm(call: &mut SessionCall) -> Outcome {
    let terms =
        call.server.group.terms().ok_or_else(|| Error::new("this server is not its group's primary"))?;
    let need = match call.args.next() {
        None => Need::Applied(terms.need),
        Some(_) if call.server.config.persistence.is_log_on => Need::SyncedHere { then_replicas: 0 },
        Some(_) => Need::Applied(0),
    };

    *call.next = Next::Wait { need, timeout: None };
    Ok(())
}

/// Takes a bookmark, and gives the next with the news, both as JSON.
pub fn directory(call: &mut SessionCall) -> Outcome {
    let board = &call.server.cluster.board;
    if !board.directory.load().is_known || board.etcd_fault.load().is_some() {
        return Err(Error::new("this server's directory may be out of date"));
    }
    let bookmark = serde_json::from_slice(call.args.word()).map_err(|_| Error::SYNTAX)?;
    call.reply.bulk(serde_json::to_vec(&board.mirror.load().since(bookmark)).expect("it is plain data"));
    Ok(())
}

/// From now on the connection gets what this server's clients publish.
pub fn relay(call: &mut CompoundCall) -> Outcome {
    require_cluster(call.context.server)?;
    call.context.keys.registry_mut().relay = Some(call.client.modes.recipient);
    call.client.modes.is_relay = true;
    call.reply.ok();
    Ok(())
}

/// A message from another server, which goes no further than this group.
pub fn publish(call: &mut CompoundCall) -> Outcome {
    require_cluster(call.context.server)?;
    if call.context.server.is_replica() {
        return Err(Error::READ_ONLY);
    }
    call.reply.count(call.context.keys.publish(call.args.at(0), call.args.at(1), false));
    Ok(())
}
