//! `WAIT` and `WAITAOF`. The shard does the waiting.

use crate::base::Offset;
use crate::commands::blocking::timeout_in_millis;
use crate::commands::call::{count, integer};
use crate::commands::row::*;
use crate::commands::{Error, Next, Outcome, SessionCall};
use crate::control::ServerState;
use crate::protocol::{Reply, parse_integer};
use crate::replication::Need;

pub const NO_LOG: Error =
    Error::coded("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    session("wait", 3, wait, flags!(CONNECTION), "Blocks until replicas have applied this connection's writes."),
    session("waitaof", 4, waitaof, flags!(CONNECTION), "Blocks until this connection's writes are synced to disk, here and on replicas."),
];

fn wait(call: &mut SessionCall) -> Outcome {
    if call.server.is_replica() {
        return Err(Error::new("WAIT cannot be used with replica instances."));
    }
    let need = Need::Applied(match call.args.word() {
        word if word.eq_ignore_ascii_case(b"all") => replicas_now(call.server),
        // With the primary, that is more than half of the copies.
        word if word.eq_ignore_ascii_case(b"majority") => replicas_now(call.server).div_ceil(2),
        word => integer(word)?.max(0) as usize,
    });
    *call.next = Next::Wait { need, timeout: timeout_in_millis(call.args.word(), call.now.unix_ms())? };
    Ok(())
}

/// A group's voters, or else the replicas that are in step.
fn replicas_now(server: &ServerState) -> usize {
    server.group.terms().map_or_else(|| server.replicas.confirmations(Offset(0)), |terms| terms.voters.len())
}

fn waitaof(call: &mut SessionCall) -> Outcome {
    let local = parse_integer(call.args.word()).ok_or(Error::NOT_AN_INTEGER)?;
    if !(0..=1).contains(&local) {
        return Err(Error::new("value is out of range, value must between 0 and 1"));
    }
    let replicas = count(call.args.word(), 0, "value is out of range, must be positive")?;
    let timeout = timeout_in_millis(call.args.word(), call.now.unix_ms())?;
    if call.server.is_replica() {
        let remark = "Please also note that writes to replicas are just local and are not propagated.";
        return Err(Error::new(format_args!("WAITAOF cannot be used with replica instances. {remark}")));
    }
    if local == 1 && !call.server.config.persistence.is_log_on {
        return Err(NO_LOG);
    }
    let need = if local == 1 { Need::SyncedHere { then_replicas: replicas } } else { Need::Synced(replicas) };
    *call.next = Next::Wait { need, timeout };
    Ok(())
}

/// Replies with the copies that hold `position`. `replicas` is their count, if that is known already.
pub fn write_confirmations(
    reply: &mut Reply,
    server: &ServerState,
    need: Need,
    position: Offset,
    is_synced_here: bool,
    replicas: Option<usize>,
) {
    if let Need::Applied(_) = need {
        return reply.count(replicas.unwrap_or_else(|| server.copies(need, position)));
    }
    reply.array(2);
    reply.count((is_synced_here || server.storage.synced() >= Some(position)).into());
    reply.count(replicas.unwrap_or_else(|| server.copies(need, position)));
}
