//! The subcommands of `MEMORY` that are about the whole server. They give only figures that are measured.

use crate::base::{machine, memory};
use crate::commands::{Error, Outcome, ServerCall, SessionCall};
use crate::stats::ClientTotals;

/// Below this, no proportion of it is worth a remark.
const NOTABLE: usize = 32 << 20;

/// With two decimals and a letter for the unit, as in `INFO`.
pub fn human(bytes: usize) -> String {
    let unit = [('T', 40), ('G', 30), ('M', 20), ('K', 10)].into_iter().find(|(_, shift)| bytes >> shift > 0);
    unit.map_or_else(
        || format!("{bytes}B"),
        |(letter, shift)| format!("{}{letter}", Hundredths::of(bytes, 1 << shift)),
    )
}

/// A ratio to two places, which is far quicker to write than a float.
pub struct Hundredths(u128);

impl Hundredths {
    pub fn of(part: usize, whole: usize) -> Hundredths {
        Hundredths((part as u128 * 200 / whole.max(1) as u128).div_ceil(2))
    }
}

impl std::fmt::Display for Hundredths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:02}", (self.0 / 100) as u64, (self.0 % 100) as u8)
    }
}

pub fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// What the shards report, and so nothing inside a script: the backlog, and the buffers of replicas and clients.
pub fn buffers(call: &ServerCall) -> Option<[usize; 3]> {
    let replicas = call.server.replicas.live().map(|replica| replica.add_lag(0).max(0) as usize).sum();
    let backlog = call.reports.iter().map(|report| report.backlog_len).sum();
    (!call.reports.is_empty()).then(|| [backlog, replicas, ClientTotals::total(call.reports).buffered])
}

pub fn stats(call: &mut ServerCall) -> Outcome {
    let (used, peak, resident) = (memory::allocated(), memory::peak(), machine::resident_memory());
    let keys: usize = call.keys.all_tables().map(|(_, table)| table.len()).sum();
    let mut sizes = vec![("peak.allocated", peak), ("total.allocated", used)];
    let names = ["replication.backlog", "clients.slaves", "clients.normal"];
    sizes.extend(names.into_iter().zip(buffers(call).into_iter().flatten()));
    sizes.extend([("keys.count", keys), ("keys.bytes-per-key", used.checked_div(keys).unwrap_or(0))]);
    let reply = &mut call.reply;
    reply.map(sizes.len() + 1 + resident.map_or(0, |_| 2));
    sizes.into_iter().for_each(|(name, size)| reply.field(name).count(size));
    reply.field("peak.percentage").double(ratio(used, peak) * 100.0);
    if let Some(resident) = resident {
        reply.field("fragmentation").double(ratio(resident, used));
        reply.field("fragmentation.bytes").integer(resident as i64 - used as i64);
    }
    Ok(())
}

pub fn doctor(call: &mut ServerCall) -> Outcome {
    let (used, limit) = (memory::allocated(), call.server.config.maxmemory);
    let idle = machine::resident_memory().unwrap_or(0).saturating_sub(used);
    let [_, replicas, clients] = buffers(call).unwrap_or_default();
    let is_large = |bytes: usize, share: usize| bytes > NOTABLE && bytes > used / share;
    let findings = [
        (
            is_large(idle, 2),
            idle,
            "is resident but not in use. MEMORY PURGE returns what it can to the system.",
        ),
        (
            is_large(clients, 4),
            clients,
            "is in clients' buffers. CLIENT LIST shows whose, under qbuf and omem.",
        ),
        (is_large(replicas, 4), replicas, "waits to be sent to replicas. Check their links and their load."),
        (limit > 0 && used > limit / 10 * 9, limit, "is maxmemory, and more than 90% of it is in use."),
    ];
    let found = findings.iter().filter(|(applies, ..)| *applies);
    let found: String = found.map(|(_, bytes, text)| format!("{} {text}\n", human(*bytes))).collect();
    let found = if found.is_empty() { "Nothing stands out.\n" } else { &found };
    call.reply.verbatim(&format!(
        "{} is in use, and the peak was {}.\n{found}",
        human(used),
        human(memory::peak())
    ));
    Ok(())
}

pub fn malloc_stats(call: &mut SessionCall) -> Outcome {
    let stats = mimalloc::stats_json().ok_or_else(|| Error::new("the allocator gave no statistics"))?;
    call.reply.verbatim(stats.as_str());
    Ok(())
}

pub fn purge(call: &mut SessionCall) -> Outcome {
    mimalloc::collect(true);
    call.reply.ok();
    Ok(())
}
