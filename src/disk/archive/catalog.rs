//! What an archive has, and which of its volumes hold a point in time.

use std::path::PathBuf;
use std::str::FromStr;

use super::line::Line;
use super::volume::Volume;
use super::{index, show_time};
use crate::base::Offset;
use crate::base::time::UnixMs;
use crate::config::Config;
use crate::disk::Result;

/// A server's volume ends within this long of the beginning of its next.
const OVERLAP_MS: i64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    Latest,
    Time(UnixMs),
    /// With the name of a volume, it is taken from that one even if a failover has dropped it.
    Offset(Offset, Option<String>),
}

impl FromStr for Point {
    type Err = String;

    fn from_str(text: &str) -> Result<Point> {
        let text = text.trim();
        let (number, volume) =
            text.split_once('@').map_or((text, None), |(number, volume)| (number, Some(volume.into())));
        match (Offset::parse(number.as_bytes()), text.parse::<jiff::Timestamp>()) {
            (Some(offset), _) => Ok(Point::Offset(offset, volume)),
            (_, Ok(time)) => Ok(Point::Time(UnixMs(time.as_millisecond()))),
            _ if text.eq_ignore_ascii_case("latest") => Ok(Point::Latest),
            _ => Err("give latest, an offset, or a time with its zone, like 2026-03-01T14:30:00Z".into()),
        }
    }
}

pub struct Catalog {
    pub directory: PathBuf,
    /// Newest first.
    pub lines: Vec<Line>,
    /// Why volumes have been left out.
    pub faults: Vec<String>,
    /// The same for those whose copy was never completed, and that later ones have followed.
    pub remnants: Vec<String>,
}

impl Catalog {
    pub fn read(config: &Config) -> Result<Catalog> {
        let directory = config.archive().ok_or("name the archive with --archive-dir")?;
        let (mut volumes, mut unread) = (Vec::new(), Vec::new());
        for (begun, path) in index::volumes_in(&directory)?.into_iter().rev() {
            match Volume::open(&path) {
                Ok(volume) => volumes.push(volume),
                Err(fault) => unread.push((begun, index::exists(&path), fault)),
            }
        }
        // A group's data may have begun on servers that were in none.
        let wanted = &config.group.name;
        let is_of = |volume: &Volume, group: &str| wanted.is_empty() || volume.index.contents.group == group;
        volumes.retain(|volume| !volume.is_blank() && (is_of(volume, wanted) || is_of(volume, "")));
        let mut lines = Line::all_of(volumes);
        lines.retain(|line| line.0.iter().any(|stretch| is_of(&stretch.volume, wanted)));

        let (mut faults, mut remnants) = (Vec::new(), Vec::new());
        for (begun, has_index, fault) in unread {
            let goes_on =
                |volume: &Volume| volume.marks[0].time > begun || volume.last().time.0 > begun.0 + OVERLAP_MS;
            let is_remnant =
                !has_index && lines.iter().flat_map(|line| &line.0).any(|stretch| goes_on(&stretch.volume));
            if is_remnant { &mut remnants } else { &mut faults }.push(fault);
        }
        Ok(Catalog { directory, lines, faults, remnants })
    }

    /// The offset, and the volumes that have it.
    pub fn find(&self, point: &Point) -> Result<(Offset, Vec<&Volume>)> {
        let Some(newest) = self.lines.first() else {
            return Err(format!("{} has no volume to restore from", self.directory.display()));
        };
        let lines = self.lines.iter();
        let found: Vec<_> = match *point {
            Point::Offset(offset, Some(ref name)) => {
                let named = lines
                    .flat_map(|line| &line.0)
                    .map(|stretch| &stretch.volume)
                    .find(|volume| volume.name() == *name);
                let holder = named.filter(|volume| (volume.start()..=volume.last().offset).contains(&offset));
                return Ok((offset, vec![holder.ok_or("no volume of that name has that offset")?]));
            }
            Point::Offset(offset, None) => lines.map(|line| (line, offset)).collect(),
            Point::Latest if !self.faults.is_empty() => {
                return Err(format!(
                    "the latest writes may be in what cannot be read; the rest ends at offset {}",
                    newest.last_offset()
                ));
            }
            Point::Latest => {
                let current = lines.filter(|line| {
                    !self.lines.iter().any(|other| line.is_replaced_by(other) && !std::ptr::eq(*line, other))
                });
                current.map(|line| (line, line.last_offset())).collect()
            }
            Point::Time(time) => lines.filter_map(|line| Some((line, line.offset_at(time)?))).collect(),
        };
        let mut found: Vec<_> =
            found.into_iter().map(|(line, offset)| (offset, line.holders_of(offset))).collect();
        found.retain(|(_, holders)| !holders.is_empty());
        if found.len() > 1 {
            let choice = |(offset, holders): &(Offset, Vec<&Volume>)| {
                format!(
                    "{offset}@{} (written by {})",
                    holders[0].name(),
                    show_time(holders[0].time_of(*offset))
                )
            };
            return Err(format!(
                "the archive has that for unrelated data; give --group if it is of several groups, or else one of {}",
                found.iter().map(choice).collect::<Vec<_>>().join(", ")
            ));
        }
        found.pop().ok_or_else(|| {
            format!("the archive does not have that point. It has {}", self.extents().join(", and "))
        })
    }

    /// Each unbroken run of offsets, oldest first.
    pub fn extents(&self) -> Vec<String> {
        let mut extents = Vec::new();
        for line in self.lines.iter().rev() {
            let mut runs = Vec::<(Offset, Offset, UnixMs, UnixMs)>::new();
            for (volume, end) in line.in_order().into_iter().map(|stretch| (&stretch.volume, stretch.end())) {
                let (first, last) = (volume.marks[0].time, volume.last().time);
                match runs.last_mut() {
                    Some(run) if volume.start() <= run.1 => {
                        *run = (run.0, run.1.max(end), run.2.min(first), run.3.max(last))
                    }
                    _ => runs.push((volume.start(), end, first, last)),
                }
            }
            extents.extend(runs.into_iter().map(|(start, end, first, last)| {
                format!("offsets {start} to {end}, from {} to {}", show_time(first), show_time(last))
            }));
        }
        extents
    }
}
