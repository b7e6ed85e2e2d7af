//! Collects a suite's samples, and writes them as Markdown, JSON and plots.

mod plot;
mod statistics;

use std::fmt::{self, Display};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use procfs::{CpuInfo, Current};
use serde::Serialize;

pub use self::plot::{Line, Plot, XAxis};
pub use self::statistics::{Better, Spread, rounded};
use crate::servers::Contender;

/// What one table shows.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Metric {
    pub title: &'static str,
    pub better: Better,
}

impl Metric {
    pub const fn cost(title: &'static str) -> Metric {
        Metric { title, better: Better::Lower }
    }

    pub const fn fact(title: &'static str) -> Metric {
        Metric { title, better: Better::Neither }
    }
}

#[derive(Serialize)]
pub struct Report {
    machine: String,
    contenders: Vec<Contender>,
    tables: Vec<Table>,
    pub plots: Vec<Plot>,
}

#[derive(Serialize)]
struct Table {
    #[serde(flatten)]
    metric: Metric,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    /// One for each contender.
    cells: Vec<Cell>,
}

#[derive(Clone, Default, Serialize)]
struct Cell {
    /// One for each round.
    samples: Vec<f64>,
    spread: Option<Spread>,
    /// To the better peer, or with none to the first contender.
    ratio: Option<Spread>,
}

impl Report {
    pub fn new(contenders: &[Contender]) -> Result<Report> {
        let machine = format!(
            "{} cores ({}), Linux {}",
            std::thread::available_parallelism()?,
            CpuInfo::current()?.model_name(0).unwrap_or(std::env::consts::ARCH),
            rustix::system::uname().release().to_string_lossy()
        );
        Ok(Report { machine, contenders: contenders.into(), tables: Vec::new(), plots: Vec::new() })
    }

    pub fn add(&mut self, metric: Metric, row: impl Display, column: usize, sample: f64) {
        let name = row.to_string();
        let table =
            find_or_add(&mut self.tables, |table| table.metric == metric, Table { metric, rows: Vec::new() });
        let blank = Row { name: name.clone(), cells: vec![Cell::default(); self.contenders.len()] };
        let cells = &mut find_or_add(&mut table.rows, |row| row.name == name, blank).cells;
        cells[column].samples.push(sample);

        // Without a peer, the first stands in for one.
        let count = self.contenders.iter().filter(|contender| contender.is_peer).count().max(1);
        let peers = cells.iter().take(count);
        let best = metric.better.pick(peers.map(|cell| &cell.samples[..])).unwrap_or_default().to_vec();
        for (column, cell) in cells.iter_mut().enumerate() {
            cell.spread = Spread::of(cell.samples.iter().copied());
            cell.ratio = Spread::of_ratios(&cell.samples, &best).filter(|_| column >= count);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn write(&self, dir: &Path, name: &str) -> Result<()> {
        fs::write(dir.join(format!("{name}.md")), self.to_string())?;
        fs::write(dir.join(format!("{name}.json")), serde_json::to_string_pretty(self)?)?;
        self.plots
            .iter()
            .try_for_each(|plot| plot.draw(dir).with_context(|| format!("cannot draw {}", plot.file)))
    }
}

fn find_or_add<T>(items: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool, blank: T) -> &mut T {
    match items.iter().position(is_wanted) {
        Some(index) => &mut items[index],
        None => items.push_mut(blank),
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}.", self.machine)?;
        writeln!(
            f,
            "A cell is the median of the rounds, then the least and the most. In bold: the ratio to the better peer, or with none to the first column."
        )?;
        for Table { metric, rows } in &self.tables {
            let has_samples = |&column: &usize| rows.iter().any(|row| row.cells[column].spread.is_some());
            let columns: Vec<usize> = (0..self.contenders.len()).filter(has_samples).collect();
            write!(f, "\n### {}\n\n| |", metric.title)?;
            columns.iter().try_for_each(|&column| write!(f, " {} |", self.contenders[column].name))?;
            writeln!(f, "\n|---|{}", "---|".repeat(columns.len()))?;
            for row in rows {
                write!(f, "| {} |", row.name)?;
                columns.iter().try_for_each(|&column| write!(f, " {} |", row.cells[column]))?;
                writeln!(f)?;
            }
        }
        if !self.plots.is_empty() {
            writeln!(f, "\n### Plots\n")?;
        }
        self.plots.iter().try_for_each(|plot| writeln!(f, "![{}]({})", plot.title, plot.file))
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Spread { median, least, most }) = self.spread else { return Ok(()) };
        if let Some(ratio) = self.ratio {
            write!(f, "**{:.2}**: ", ratio.median)?;
        }
        f.write_str(&rounded(median))?;
        if self.samples.len() > 1 {
            write!(f, " ({}–{})", rounded(least), rounded(most))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_shows_spreads_and_our_ratio_to_the_better_peer() {
        let contenders = [("A", true), ("B", true), ("Q", false)].map(|(name, is_peer)| {
            let mut contender = Contender::quorate(Path::new(""), name.into(), 1);
            contender.is_peer = is_peer;
            contender
        });
        let mut report = Report::new(&contenders).unwrap();
        for round in [[8.0, 4.0, 1.0], [9.0, 6.0, 3.0], [7.0, 2.0, 1.5]] {
            (0..3).for_each(|column| report.add(Metric::cost("Cost"), "row", column, round[column]));
        }
        let table = "### Cost\n\n| | A | B | Q |\n|---|---|---|---|\n\
            | row | 8.00 (7.00–9.00) | 4.00 (2.00–6.00) | **0.50**: 1.50 (1.00–3.00) |\n";
        assert!(report.to_string().ends_with(table), "{report}");
    }
}
