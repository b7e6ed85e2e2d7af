//! `SLOWLOG`, `LATENCY` and `MONITOR`.

mod latency;
mod observe;
mod secrets;

use crate::commands::row::*;
use crate::commands::{Error, Outcome, ServerCall, SessionCall};
use crate::protocol::parse_integer;
use crate::stats::Monitor;

pub use observe::CommandTrace;

const READING: Flags = flags!(ADMIN LOADING STALE);
const OPERATOR: Flags = ALWAYS.union(flags!(ADMIN));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    server("monitor", 1, monitor, OPERATOR, "Shows every command from now on, in the order that they take effect."),
    family("slowlog", &[
        session("slowlog|get", -2, slowlog_get, READING, "Gives the latest slow commands: 10, or as many as asked, or with -1 all."),
        session("slowlog|len", 2, slowlog_len, READING, "Counts the slow commands that are kept."),
        session("slowlog|reset", 2, slowlog_reset, READING, "Forgets the slow commands."),
        help("slowlog|help"),
    ], "Inspects the log of slow commands."),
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

fn slowlog_get(call: &mut SessionCall) -> Outcome {
    let most = match (call.args.next().map(parse_integer), call.args.len()) {
        (_, 1..) => return Err(Error::subcommand_syntax(call.command)),
        (None, _) => 10,
        (Some(Some(count @ -1..)), _) => count.try_into().unwrap_or(usize::MAX),
        _ => return Err(Error::new("count should be greater than or equal to -1")),
    };
    let (entries, reply) = (call.server.incidents.slow.entries(), &mut call.reply);
    reply.array(entries.len().min(most));
    for (id, slow) in entries.iter().take(most) {
        reply.array(6);
        [*id as i64, slow.at.0 / 1000, slow.micros as i64]
            .into_iter()
            .for_each(|number| reply.integer(number));
        reply.bulks(&slow.words);
        reply.bulk(&slow.address);
        reply.bulk(&slow.client_name);
    }
    Ok(())
}

fn slowlog_len(call: &mut SessionCall) -> Outcome {
    call.reply.count(call.server.incidents.slow.entries().len());
    Ok(())
}

fn slowlog_reset(call: &mut SessionCall) -> Outcome {
    call.server.incidents.slow.clear();
    call.reply.ok();
    Ok(())
}
