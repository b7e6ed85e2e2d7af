//! The subcommands of `LATENCY`.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::commands::{Command, Error, Outcome, ServerCall, SessionCall};
use crate::control::ServerState;
use crate::stats::{CommandStats, Record, SPIKE_EVENTS, Spike};

const GRAPH_WIDTH: u64 = 50;

pub fn histogram(call: &mut ServerCall) -> Outcome {
    let named =
        call.args.filter_map(Command::named).flat_map(|command| command.subcommands.iter().chain([command]));
    let named: BTreeSet<usize> = named.map(|command| command.id).collect();
    let totals = CommandStats::total(call.reports);
    let shown: Vec<_> = (Command::all().zip(&totals.commands))
        .filter(|(command, _)| call.args.is_empty() || named.contains(&command.id))
        .filter_map(|(command, counts)| Some((command.name, counts.timings.as_ref()?)))
        .collect();
    let reply = &mut call.reply;
    reply.map(shown.len());
    for (name, timings) in shown {
        let doublings = timings.doublings();
        reply.field(name).map(2);
        reply.field("calls").integer(timings.count() as i64);
        reply.field("histogram_usec").map(doublings.len());
        for (nanos, count) in doublings {
            reply.integer(nanos as i64 / 1000);
            reply.integer(count as i64);
        }
    }
    Ok(())
}

fn events(server: &ServerState) -> impl Iterator<Item = (&'static str, &Record<Spike>)> {
    SPIKE_EVENTS.into_iter().zip(&server.incidents.spikes)
}

/// Oldest first.
fn spikes_of(server: &ServerState, event: &[u8]) -> Vec<Arc<Spike>> {
    let records = events(server).filter(|(name, _)| name.as_bytes() == event);
    records.flat_map(|(_, record)| record.entries().into_iter().rev()).map(|(_, spike)| spike).collect()
}

pub fn latest(call: &mut SessionCall) -> Outcome {
    let latest: Vec<_> = events(call.server)
        .filter_map(|(name, record)| Some((name, record.entries().pop_front()?.1)))
        .collect();
    call.reply.array(latest.len());
    for (name, spike) in latest {
        call.reply.array(4);
        call.reply.field(name).integer(spike.second);
        call.reply.integer(spike.millis as i64);
        call.reply.integer(spike.worst_ever as i64);
    }
    Ok(())
}

pub fn history(call: &mut SessionCall) -> Outcome {
    let spikes = spikes_of(call.server, call.args.word());
    call.reply.array(spikes.len());
    for spike in spikes {
        call.reply.array(2);
        call.reply.integer(spike.second);
        call.reply.integer(spike.millis as i64);
    }
    Ok(())
}

fn summary(event: &str, spikes: &[Arc<Spike>]) -> Option<String> {
    let millis = || spikes.iter().map(|spike| spike.millis);
    let (high, low, worst) = (millis().max()?, millis().min()?, spikes.last()?.worst_ever);
    Some(format!("{event} - high {high} ms, low {low} ms (all time high {worst} ms)\n"))
}

pub fn graph(call: &mut SessionCall) -> Outcome {
    let event = call.args.word();
    let spikes = spikes_of(call.server, event);
    let mut text = summary(&String::from_utf8_lossy(event), &spikes)
        .ok_or_else(|| Error::quoting("No samples available for event '", event, "'"))?;
    let high = spikes.iter().map(|spike| spike.millis).fold(1, u64::max);
    for Spike { second, millis, .. } in spikes.iter().map(Arc::as_ref) {
        let (age, bar) =
            (call.now.since_epoch.as_secs() as i64 - second, (millis * GRAPH_WIDTH).div_ceil(high));
        text += &format!("{age:>7} s ago {} {millis} ms\n", "#".repeat(bar as usize));
    }
    call.reply.verbatim(&text);
    Ok(())
}

pub fn doctor(call: &mut SessionCall) -> Outcome {
    let found: String = SPIKE_EVENTS
        .iter()
        .filter_map(|event| summary(event, &spikes_of(call.server, event.as_bytes())))
        .collect();
    call.reply.verbatim(&match (found.is_empty(), call.server.config.monitoring.spike_millis) {
        (true, 0) => "Spikes are not recorded. Set latency-monitor-threshold to record them.\n".into(),
        (true, millis) => format!("No command has taken {millis} ms or more.\n"),
        (false, _) => format!(
            "{found}\nSLOWLOG GET names the commands. A spike in a fast command usually means that the host \
             took the CPU away from a shard. A held reply waited for replicas or for the disk.\n"
        ),
    });
    Ok(())
}

pub fn reset(call: &mut SessionCall) -> Outcome {
    let is_named = |name: &str| call.args.is_empty() || call.args.clone().any(|word| word == name.as_bytes());
    let chosen = events(call.server).filter(|(name, record)| is_named(name) && !record.entries().is_empty());
    let cleared = chosen.inspect(|(_, record)| record.clear()).count();
    call.reply.count(cleared);
    Ok(())
}
