//! Saving, compacting the log, sending a dump, and stopping.

use std::sync::mpsc;

use super::call::keyword;
use super::row::*;
use super::{Awaited, Error, Next, Outcome, ServerCall, SessionCall};
use crate::config::StopRequest;
use crate::node::Pipe;

/// Each snapshot under way sets aside the old values of what is written.
const MAX_SNAPSHOTS: usize = 8;
const OPERATOR: Flags = flags!(ADMIN NOSCRIPT);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    server("save", 1, save, OPERATOR.union(flags!(NO_MULTI ALONE)), "Writes a dump, and replies once it is on disk."),
    server("bgsave", -1, bgsave, OPERATOR, "Writes a dump in the background."),
    server("bgrewriteaof", 1, bgrewriteaof, OPERATOR, "Compacts the log in the background."),
    session("lastsave", 1, lastsave, flags!(LOADING STALE FAST DANGEROUS ADMIN_CATEGORY), "Gives the Unix time of the last dump."),
    server("sync", 1, sync, OPERATOR.union(flags!(NO_MULTI)), "Sends a dump over this connection."),
    session("replconf", -1, replconf, ALWAYS.union(flags!(ADMIN ALLOW_BUSY)), "Says what the client of SYNC can take."),
    session("shutdown", -1, shutdown, ALWAYS.union(flags!(ADMIN NO_MULTI ALLOW_BUSY)), "Stops the server."),
];

const ALREADY_SAVING: Error = Error::coded("ERR Background save already in progress");

fn save(call: &mut ServerCall) -> Outcome {
    if call.node.storage.save.is_busy() {
        return Err(ALREADY_SAVING);
    }
    *call.next = Next::Await(Awaited::Save(call.node.storage.save.ask()));
    Ok(())
}

fn bgsave(call: &mut ServerCall) -> Outcome {
    // A save never waits for a rewrite here, so there is nothing to schedule.
    if call.args.next().is_some_and(|option| &keyword(option)[..] != b"schedule") || !call.args.is_empty() {
        return Err(Error::SYNTAX);
    }
    if call.node.storage.save.is_busy() {
        return Err(ALREADY_SAVING);
    }
    call.node.storage.save.ask();
    call.reply.status("Background saving started");
    Ok(())
}

fn bgrewriteaof(call: &mut ServerCall) -> Outcome {
    if !call.node.config.persistence.is_log_on {
        return Err(Error::new("there is no log to rewrite, as appendonly is off"));
    }
    if call.node.storage.rewrite.is_busy() {
        return Err(Error::new("Background append only file rewriting already in progress"));
    }
    call.node.storage.rewrite.ask();
    call.reply.status("Background append only file rewriting started");
    Ok(())
}

fn lastsave(call: &mut SessionCall) -> Outcome {
    call.reply.integer(call.node.storage.last_saved.0 / 1000);
    Ok(())
}

fn sync(call: &mut ServerCall) -> Outcome {
    if call.node.storage.exports.iter().filter(|export| !export.is_over()).count() >= MAX_SNAPSHOTS {
        return Err(Error::new(format_args!("{MAX_SNAPSHOTS} snapshots are under way already")));
    }
    let (bytes, receiver) = mpsc::sync_channel(4);
    call.node.storage.wanted_transfers.push(Pipe { shard: call.shard, bytes });
    *call.next = Next::Await(Awaited::Transfer { bytes: receiver, last_moved: call.now.moment });
    Ok(())
}

fn replconf(call: &mut SessionCall) -> Outcome {
    if !call.args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    if let Some(option) =
        call.args.step_by(2).find(|option| !matches!(&keyword(option)[..], b"capa" | b"rdb-only"))
    {
        return Err(Error::quoting("Unrecognized REPLCONF option: ", option, ""));
    }
    call.reply.ok();
    Ok(())
}

fn shutdown(call: &mut SessionCall) -> Outcome {
    let aborts = call.args.len() == 1 && &keyword(call.args.at(0))[..] == b"abort";
    let request = if aborts { None } else { Some(StopRequest::parse(call.args).ok_or(Error::SYNTAX)?) };
    if let Some(kind) =
        call.node.script.busy_with().filter(|_| request.and_then(|request| request.saves) != Some(false))
    {
        return Err(Error::busy(kind));
    }
    if aborts {
        call.node.stopping.ok_or_else(|| Error::new("No shutdown in progress."))?;
        call.reply.ok();
    }
    *call.next = Next::Stop(request);
    Ok(())
}
