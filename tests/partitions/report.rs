//! The table of what came of a run.

use crate::fault::{Fault, Response};
use crate::round::Round;

type Column = (&'static str, fn(&Round) -> usize);

const COUNTS: [Column; 8] = [
    ("rounds", |_| 1),
    ("failovers", |round| round.has_failed_over().into()),
    ("confirmed writes", |round| round.confirmed),
    ("lost", |round| round.findings.lost.len()),
    ("out of order", |round| round.findings.misordered.len()),
    ("reads on a primary", |round| round.reads),
    ("stale", |round| round.findings.stale.len()),
    ("rounds with no write until the repair", |round| round.outage.is_none().into()),
];
const PERCENTILES: [(&str, usize); 4] = [("min", 0), ("median", 50), ("p99", 99), ("max", 100)];

pub fn table(rounds: &[Round]) -> String {
    let names = COUNTS.map(|(name, _)| name).join(" | ");
    let percentiles = PERCENTILES.map(|(name, _)| name).join(" / ");
    let mut table = format!("| fault | {names} | ms until writes are back: {percentiles} |\n");
    table += &format!("{}|\n", "|---".repeat(COUNTS.len() + 2));
    let mut add_row = |title: &str, is_timed: bool, is_in_it: &dyn Fn(Fault) -> bool| {
        let rounds: Vec<_> = rounds.iter().filter(|round| is_in_it(round.fault)).collect();
        if !rounds.is_empty() {
            let sums = COUNTS.map(|(_, count)| rounds.iter().copied().map(count).sum::<usize>().to_string());
            let times = if is_timed { spread(&rounds) } else { String::new() };
            table += &format!("| {title} | {} | {times} |\n", sums.join(" | "));
        }
    };
    for fault in Fault::ALL {
        let note = if fault.response() == Response::StopsUntilThaw { ", timed from the thaw" } else { "" };
        add_row(&format!("{fault:?}{note}"), true, &|other| other == fault);
    }
    add_row("all losses of the primary alone", true, &|fault| fault.response() == Response::FailsOver);
    add_row("all planned switches", true, &|fault| fault.response() == Response::HandsOver);
    add_row("all", false, &|_| true);
    table
}

fn spread(rounds: &[&Round]) -> String {
    let mut times: Vec<_> = rounds.iter().filter_map(|round| round.outage).collect();
    times.sort();
    let at = |percent: usize| times.get((times.len() * percent).div_ceil(100).saturating_sub(1));
    PERCENTILES
        .map(|(_, percent)| at(percent).map_or("-".into(), |time| time.as_millis().to_string()))
        .join(" / ")
}
