//! `SLOWLOG`, `COMMANDLOG`, `LATENCY` and `MONITOR`.

mod latency;
mod observe;
mod secrets;

use crate::commands::call::keyword;
use crate::commands::row::*;
use crate::commands::{Error, Outcome, ServerCall, SessionCall};
use crate::protocol::parse_integer;
use crate::stats::{LogKind, LoggedCommand, Monitor, Record};

pub use observe::CommandTrace;

const READING: Flags = flags!(ADMIN LOADING STALE);
const OPERATOR: Flags = ALWAYS.union(flags!(ADMIN));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    server("monitor", 1, monitor, OPERATOR, "Shows every command from now on, in the order that they take effect."),
    family("slowlog", &[
        session("slowlog|get", -2, get, READING, "Gives the latest slow commands: 10, or as many as asked, or with -1 all."),
        session("slowlog|len", 2, len, READING, "Counts the slow commands that are kept."),
        session("slowlog|reset", 2, reset, READING, "Forgets the slow commands."),
        help("slowlog|help"),
    ], "Inspects the log of slow commands."),
    family("commandlog", &[
        session("commandlog|get", 4, get, READING, "Gives that many of the latest SLOW, LARGE-REQUEST or LARGE-REPLY commands, or with -1 all."),
        session("commandlog|len", 3, len, READING, "Counts those of one kind that are kept."),
        session("commandlog|reset", 3, reset, READING, "Forgets those of one kind."),
        help("commandlog|help"),
    ], "Inspects the logs of slow and large commands."),
    family("latency", &[
        server("latency|histogram", -2, latency::histogram, OPERATOR.union(Flags::READS_CALLS), "Gives the spread of these commands' times, or of all."),
        session("latency|latest", 2, latency::latest, OPERATOR, "Gives each event's latest and worst spike."),
        session("latency|history", 3, latency::history, OPERATOR, "Gives an event's spikes, oldest first."),
        session("latency|graph", 3, latency::graph, OPERATOR, "Draws an event's spikes."),
        session("latency|doctor", 2, latency::doctor, OPERATOR, "Sums up the spikes in words."),
        session("latency|reset", -2, latency::reset, OPERATOR, "Forgets the spikes of these events, or of all."),
        help("latency|help"),
    ], "Inspects how long commands take."),
];

fn monitor(call: &mut ServerCall) -> Outcome {
    if call.modes.monitor.is_none() {
        let (monitor, lease) = Monitor::start(call.modes.recipient);
        call.server.monitors.retain(|monitor| monitor.is_active());
        call.server.monitors.push(monitor);
        call.modes.monitor = Some(lease);
    }
    call.reply.ok();
    Ok(())
}

/// Takes the last argument, unless the command is `SLOWLOG`.
fn chosen_log<'a>(call: &mut SessionCall<'a>) -> Outcome<&'a Record<LoggedCommand>> {
    let name = call.command.name.starts_with("commandlog").then(|| call.args.at(call.args.len() - 1));
    call.args = call.args.window(0, call.args.len() - usize::from(name.is_some()));
    let kind = match name.map(keyword).as_deref() {
        None | Some(b"slow") => LogKind::Slow,
        Some(b"large-request") => LogKind::LargeRequest,
        Some(b"large-reply") => LogKind::LargeReply,
        _ => return Err(Error::new("type should be one of the following: slow, large-request, large-reply")),
    };
    Ok(&call.server.incidents.commands[kind as usize])
}

fn get(call: &mut SessionCall) -> Outcome {
    let log = chosen_log(call)?;
    let most = match (call.args.next().map(parse_integer), call.args.len()) {
        (_, 1..) => return Err(Error::subcommand_syntax(call.command)),
        (None, _) => 10,
        (Some(Some(count @ -1..)), _) => count.try_into().unwrap_or(usize::MAX),
        _ => return Err(Error::new("count should be greater than or equal to -1")),
    };
    let (entries, reply) = (log.entries(), &mut call.reply);
    reply.array(entries.len().min(most));
    for (id, slow) in entries.iter().take(most) {
        reply.array(6);
        [*id as i64, slow.at.0 / 1000, slow.amount as i64]
            .into_iter()
            .for_each(|number| reply.integer(number));
        reply.bulks(&slow.words);
        reply.bulk(&slow.address);
        reply.bulk(&slow.client_name);
    }
    Ok(())
}

fn len(call: &mut SessionCall) -> Outcome {
    let log = chosen_log(call)?;
    call.reply.count(log.entries().len());
    Ok(())
}

fn reset(call: &mut SessionCall) -> Outcome {
    chosen_log(call)?.clear();
    call.reply.ok();
    Ok(())
}
