//! Saving, compacting the log, and stopping.

use crate::commands::call::keyword;
use crate::commands::row::*;
use crate::commands::{Awaited, Error, Next, Outcome, ServerCall, SessionCall};
use crate::config::StopRequest;

const OPERATOR: Flags = flags!(ADMIN NOSCRIPT);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    server("save", 1, save, OPERATOR.union(flags!(NO_MULTI ALONE)), "Writes a dump, and replies once it is on disk."),
    server("bgsave", -1, bgsave, OPERATOR, "Writes a dump in the background, or with CANCEL gives that up."),
    server("bgrewriteaof", 1, bgrewriteaof, OPERATOR, "Compacts the log in the background."),
    session("lastsave", 1, lastsave, flags!(LOADING STALE FAST DANGEROUS ADMIN_CATEGORY), "Gives the Unix time of the last dump."),
    session("shutdown", -1, shutdown, ALWAYS.union(flags!(ADMIN NO_MULTI ALLOW_BUSY)), "Stops the server."),
];

const ALREADY_SAVING: Error = Error::coded("ERR Background save already in progress");

fn save(call: &mut ServerCall) -> Outcome {
    if call.server.storage.save.is_busy() {
        return Err(ALREADY_SAVING);
    }
    *call.next = Next::Await(Awaited::Save(call.server.storage.save.ask()));
    Ok(())
}

fn bgsave(call: &mut ServerCall) -> Outcome {
    if call.args.len() == 1 && call.args.at(0).eq_ignore_ascii_case(b"cancel") {
        // A shutdown depends on its save.
        if call.server.stopping.is_some() || !call.server.storage.save.cancel() {
            return Err(Error::new("Background saving is currently not in progress or scheduled"));
        }
        call.reply.status("Background saving cancelled");
        return Ok(());
    }
    // A save never waits for a rewrite here, so there is nothing to schedule.
    if call.args.next().is_some_and(|option| &keyword(option)[..] != b"schedule") || !call.args.is_empty() {
        return Err(Error::SYNTAX);
    }
    if call.server.storage.save.is_busy() {
        return Err(ALREADY_SAVING);
    }
    call.server.storage.save.ask();
    call.reply.status("Background saving started");
    Ok(())
}

fn bgrewriteaof(call: &mut ServerCall) -> Outcome {
    if !call.server.config.persistence.is_log_on {
        return Err(Error::new("there is no log to rewrite, as appendonly is off"));
    }
    if call.server.storage.rewrite.is_busy() {
        return Err(Error::new("Background append only file rewriting already in progress"));
    }
    call.server.storage.rewrite.ask();
    call.reply.status("Background append only file rewriting started");
    Ok(())
}

fn lastsave(call: &mut SessionCall) -> Outcome {
    call.reply.integer(call.server.storage.last_saved.0 / 1000);
    Ok(())
}

fn shutdown(call: &mut SessionCall) -> Outcome {
    let aborts = call.args.len() == 1 && &keyword(call.args.at(0))[..] == b"abort";
    if !call.server.config.is_cluster()
        && call.args.clone().any(|word| word.eq_ignore_ascii_case(b"failover"))
    {
        return Err(Error::new("SHUTDOWN FAILOVER is only supported in cluster mode."));
    }
    // These two are Valkey's. A group's primary hands over unasked.
    let words = call.args.filter(|word| !matches!(&keyword(word)[..], b"safe" | b"failover"));
    let request = if aborts { None } else { Some(StopRequest::parse(words).ok_or(Error::SYNTAX)?) };
    if let Some(kind) =
        call.server.script.busy_with().filter(|_| request.and_then(|request| request.saves) != Some(false))
    {
        return Err(Error::busy(kind));
    }
    if aborts {
        call.server.stopping.ok_or_else(|| Error::new("No shutdown in progress."))?;
        if call.server.is_bound_to_stop() {
            return Err(Error::new("this member is writing its last files, so its shutdown goes on"));
        }
        call.reply.ok();
    }
    *call.next = Next::Stop(request);
    Ok(())
}
