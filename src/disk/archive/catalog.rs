//! Which volumes of an archive continue one another, and which of them hold a point in time.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::str::FromStr;

use super::volume::Volume;
use super::{index, show_time};
use crate::base::time::UnixMs;
use crate::base::{History, Offset};
use crate::config::Config;
use crate::disk::Result;

/// Two lines that both reach so near to the newest mark are those of unrelated servers.
const ALONGSIDE_MS: i64 = 10_000;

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

/// A volume, as far as no failover has dropped its writes.
pub struct Stretch {
    pub volume: Volume,
    pub end: Offset,
}

impl Stretch {
    fn holds(&self, offset: Offset) -> bool {
        (self.volume.start()..=self.end).contains(&offset)
    }
}

/// The volumes, from any servers, of data that has one origin. Within it an offset names one state.
pub struct Line(pub Vec<Stretch>);

impl Line {
    pub fn begins(&self) -> UnixMs {
        self.0.iter().map(|stretch| stretch.volume.marks[0].time).min().unwrap_or_default()
    }

    pub fn ends(&self) -> UnixMs {
        self.0[0].volume.last().time
    }

    fn last_offset(&self) -> Offset {
        self.offset_at(self.ends())
    }

    fn offset_at(&self, time: UnixMs) -> Offset {
        let reached = |Stretch { volume, end }: &Stretch| {
            let marks = &volume.marks[..volume.marks.partition_point(|mark| mark.time <= time)];
            Some(marks.last()?.offset.min(*end)).filter(|offset| *offset >= volume.start())
        };
        self.0.iter().filter_map(reached).max().unwrap_or_default()
    }

    /// Whether writes before that time may be missing.
    fn has_gap_at(&self, time: UnixMs) -> bool {
        let offset = self.offset_at(time);
        let spans = |volume: &Volume| (volume.marks[0].time..=volume.last().time).contains(&time);
        let goes_on =
            |stretch: &Stretch| stretch.holds(offset) && (stretch.end > offset || spans(&stretch.volume));
        offset < self.last_offset() && !self.0.iter().any(goes_on)
    }

    pub fn in_order(&self) -> Vec<&Stretch> {
        let mut stretches: Vec<_> =
            self.0.iter().filter(|stretch| stretch.volume.start() <= stretch.end).collect();
        stretches.sort_by_key(|stretch| stretch.volume.start());
        stretches
    }

    /// Those with the least to replay come first.
    fn holders_of(&self, offset: Offset) -> Vec<&Volume> {
        let mut holders: Vec<_> =
            self.0.iter().filter(|stretch| stretch.holds(offset)).map(|stretch| &stretch.volume).collect();
        holders.sort_by_key(|volume| Reverse(volume.start()));
        holders
    }
}

pub struct Catalog {
    pub directory: PathBuf,
    /// Newest first, as are the volumes of each.
    pub lines: Vec<Line>,
    /// Why volumes have been left out.
    pub faults: Vec<String>,
    /// The same for those whose copy was never completed, and that later ones have followed.
    pub remnants: Vec<String>,
}

impl Catalog {
    pub fn read(config: &Config) -> Result<Catalog> {
        let directory = config.archive().ok_or("name the archive with --archive-dir")?;
        let (mut volumes, mut faults, mut remnants) = (Vec::new(), Vec::new(), Vec::new());
        for (_, path) in index::volumes_in(&directory)?.into_iter().rev() {
            match Volume::open(&path) {
                Ok(volume) => volumes.push(volume),
                Err(fault) if !volumes.is_empty() && !index::exists(&path) => remnants.push(fault),
                Err(fault) => faults.push(fault),
            }
        }
        volumes.retain(|Volume { index, marks, .. }| {
            let (group, wanted) = (&index.contents.group, &config.group.name);
            let is_blank = index.contents.base.is_none() && marks.iter().all(|mark| mark.offset == Offset(0));
            !is_blank && (wanted.is_empty() || group.is_empty() || group == wanted)
        });
        Ok(Catalog { directory, lines: lines_of(volumes), faults, remnants })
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
                let alongside = lines.filter(|line| {
                    line.ends().0 >= newest.ends().0.saturating_sub(ALONGSIDE_MS).max(newest.begins().0)
                });
                alongside.map(|line| (line, line.last_offset())).collect()
            }
            Point::Time(time) => {
                let covering = lines
                    .filter(|line| (line.begins()..=line.ends()).contains(&time) && !line.has_gap_at(time));
                covering.map(|line| (line, line.offset_at(time))).collect()
            }
        };
        let mut found: Vec<_> =
            found.into_iter().map(|(line, offset)| (offset, line.holders_of(offset))).collect();
        found.retain(|(_, holders)| !holders.is_empty());
        if found.len() > 1 {
            let choices: Vec<_> =
                found.iter().map(|(offset, holders)| format!("{offset}@{}", holders[0].name())).collect();
            return Err(format!(
                "the archive has that for unrelated data; give --group, or one of {}",
                choices.join(", ")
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
            for Stretch { volume, end } in line.in_order() {
                let (first, last) = (volume.marks[0].time, volume.last().time);
                match runs.last_mut() {
                    Some(run) if volume.start() <= run.1 => {
                        *run = (run.0, run.1.max(*end), run.2.min(first), run.3.max(last))
                    }
                    _ => runs.push((volume.start(), *end, first, last)),
                }
            }
            extents.extend(runs.into_iter().map(|(start, end, first, last)| {
                format!("offsets {start} to {end}, from {} to {}", show_time(first), show_time(last))
            }));
        }
        extents
    }
}

/// The data that was written to last is what has counted. Each older volume counts as far as it agrees with a newer one.
fn lines_of(mut volumes: Vec<Volume>) -> Vec<Line> {
    volumes.sort_by_key(|volume| Reverse(volume.last().time));
    let mut lines = Vec::<(Line, Vec<(History, Offset)>)>::new();
    for volume in volumes {
        let agreed = |known: &[(History, Offset)]| {
            known
                .iter()
                .filter_map(|(history, limit)| Some(history.kinship(&volume.history)?.shared.min(*limit)))
                .max()
        };
        let found = lines.iter().enumerate().find_map(|(place, (_, known))| Some((place, agreed(known)?)));
        let (place, limit) = found.unwrap_or_else(|| {
            lines.push((Line(Vec::new()), Vec::new()));
            (lines.len() - 1, Offset::MAX)
        });
        let (line, known) = &mut lines[place];
        if known.iter().all(|(history, _)| *history != volume.history) {
            known.push((volume.history.clone(), limit));
        }
        line.0.push(Stretch { end: volume.last().offset.min(limit), volume });
    }
    lines.into_iter().map(|(line, _)| line).collect()
}
