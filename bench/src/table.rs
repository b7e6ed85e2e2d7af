//! Collects samples, and prints their medians as a Markdown table.

use std::fmt;

use crate::servers::Contender;

#[derive(Clone, Copy)]
pub struct Sample {
    /// Operations per second.
    pub rate: f64,
    pub p99_micros: f64,
}

pub struct Table<'a> {
    contenders: &'a [Contender],
    rows: Vec<(String, Vec<Vec<Sample>>)>,
}

impl<'a> Table<'a> {
    pub fn new(contenders: &'a [Contender]) -> Table<'a> {
        Table { contenders, rows: Vec::new() }
    }

    pub fn add(&mut self, name: &str, column: usize, sample: Sample) {
        let row = self.rows.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.rows.push((name.into(), vec![Vec::new(); self.contenders.len()]));
            self.rows.len() - 1
        });
        self.rows[row].1[column].push(sample);
    }
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

fn median_rate(samples: &[Sample]) -> f64 {
    median(samples.iter().map(|sample| sample.rate))
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.contenders.iter().map(|contender| contender.name.as_str()).collect();
        writeln!(f, "| load | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()))?;
        for (name, columns) in &self.rows {
            let cells = || self.contenders.iter().zip(columns);
            let peers = cells().filter(|(contender, _)| contender.is_peer).map(|(_, samples)| samples);
            let best = peers.max_by(|one, other| median_rate(one).total_cmp(&median_rate(other)));
            write!(f, "| {name} |")?;
            for (contender, samples) in cells() {
                if let Some(best) = best.filter(|_| !contender.is_peer) {
                    // Round by round, which cancels most of the machine's drift.
                    write!(
                        f,
                        " **{:.2}**:",
                        median(samples.iter().zip(best).map(|(ours, theirs)| ours.rate / theirs.rate))
                    )?;
                }
                let p99 = median(samples.iter().map(|sample| sample.p99_micros));
                write!(f, " {:.1}k/s, {:.2} ms |", median_rate(samples) / 1000.0, p99 / 1000.0)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
