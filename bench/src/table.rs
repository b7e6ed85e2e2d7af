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

fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> f64 {
    let mut figures: Vec<f64> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> = self.contenders.iter().map(|contender| contender.name.as_str()).collect();
        writeln!(f, "| load | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()))?;
        for (name, columns) in &self.rows {
            let cells = || self.contenders.iter().zip(columns);
            let peers = cells().filter(|(contender, _)| contender.is_peer);
            let best = peers.map(|(_, samples)| median(samples, |sample| sample.rate)).reduce(f64::max);
            write!(f, "| {name} |")?;
            for (contender, samples) in cells() {
                let (rate, p99) =
                    (median(samples, |sample| sample.rate), median(samples, |sample| sample.p99_micros));
                if let Some(best) = best.filter(|_| !contender.is_peer) {
                    write!(f, " **{:.2}**:", rate / best)?;
                }
                write!(f, " {:.1}k/s, {:.2} ms |", rate / 1000.0, p99 / 1000.0)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
