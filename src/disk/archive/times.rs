//! The file that says how far a volume's log had come at which time, and in which history.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::base::time::UnixMs;
use crate::base::{History, Offset, Position};
use crate::disk::{Naming, Result};

pub const NAME: &str = "times";
/// An idle server repeats its last mark this often, to show that it was idle.
pub const REPEAT_AFTER_MS: i64 = 5000;

/// No write up to the offset was made after the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub time: UnixMs,
    pub offset: Offset,
    /// Only a primary knows that no other write had been made.
    pub is_primarys: bool,
}

/// What a server knows of the writes so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Primary,
    Replica,
    /// There may be writes that it has not heard of.
    CutOff,
}

pub struct TimesWriter {
    file: File,
    path: PathBuf,
    last: Option<(UnixMs, Position, Witness)>,
}

impl TimesWriter {
    pub fn open(volume: &Path) -> Result<TimesWriter> {
        let path = volume.join(NAME);
        let file = File::options().append(true).create(true).mode(0o640).open(&path).cannot("open", &path)?;
        Ok(TimesWriter { file, path, last: None })
    }

    pub fn mark(&mut self, time: UnixMs, position: &Position, witness: Witness) -> Result<()> {
        let heading = match &self.last {
            Some((_, last, _)) if last == position && witness == Witness::CutOff => return Ok(()),
            Some((at, last, was))
                if (last, *was) == (position, witness) && (0..REPEAT_AFTER_MS).contains(&(time.0 - at.0)) =>
            {
                return Ok(());
            }
            Some((_, last, _)) if last.history == position.history => String::new(),
            // The line before may be torn.
            _ => format!("\nhistory {};\n", position.history),
        };
        let role = if witness == Witness::Primary { " p" } else { "" };
        self.last = None;
        self.file
            .write_all(format!("{heading}{} {}{role};\n", time.0, position.offset).as_bytes())
            .cannot("write", &self.path)?;
        self.last = Some((time, position.clone(), witness));
        Ok(())
    }
}

/// The last history, and marks whose times and offsets never fall. Those of writes that a crash has taken are cut back.
pub fn parse(bytes: &[u8]) -> Option<(History, Vec<Mark>)> {
    let (mut history, mut marks) = (None::<History>, Vec::<Mark>::new());
    let cut_back = |marks: &mut [Mark], end: Offset| {
        marks.iter_mut().rev().take_while(|mark| mark.offset > end).for_each(|mark| mark.offset = end)
    };
    for line in
        bytes.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok()?.strip_suffix(';'))
    {
        let Some((first, rest)) = line.split_once(' ') else { continue };
        let (rest, is_primarys) = rest.strip_suffix(" p").map_or((rest, false), |rest| (rest, true));
        if first == "history" {
            let mut next = History::parse(rest.split(' ').map(str::as_bytes))?;
            if let Some((kinship, before)) = history.and_then(|before| Some((next.kinship(&before)?, before)))
            {
                if !kinship.is_same_primary {
                    // It may have gone on marking after it had been replaced.
                    marks.truncate(marks.partition_point(|mark| mark.offset < kinship.shared) + 1);
                }
                cut_back(&mut marks, kinship.shared);
                next.recall_ancestors(before);
            }
            history = Some(next);
        } else if let (Ok(time), Some(offset)) = (first.parse(), Offset::parse(rest.as_bytes())) {
            cut_back(&mut marks, offset);
            marks.push(Mark {
                time: marks.last().map_or(UnixMs(time), |last| last.time.max(UnixMs(time))),
                offset,
                is_primarys,
            });
        }
    }
    Some((history?, marks))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Fork, Id};

    #[test]
    fn a_time_never_names_writes_that_were_made_after_a_later_crash() {
        let (first, second) = (History::new(Id::NONE), Id::parse(&[b'1'; 40]).unwrap());
        let second = first.fork(second, Offset(15), Fork::Restart);
        let text = format!("history {first};\n1 10;\n2 20;\n3 3\nhistory {second};\n4 30 p;\n");
        let marks = [(1, 10), (2, 15), (4, 30)].map(|(time, offset)| Mark {
            time: UnixMs(time),
            offset: Offset(offset),
            is_primarys: time == 4,
        });
        assert_eq!(parse(text.as_bytes()), Some((second, marks.into())));
    }

    #[test]
    fn the_marks_of_a_primary_that_had_been_replaced_go_and_no_ancestor_is_forgotten() {
        let first = History::new(Id::NONE);
        let (mut text, mut history) = (format!("history {first};\n1 10 p;\n6 10 p;\n"), first.clone());
        for number in 1..40 {
            history = history.fork(
                Id::parse(format!("{number:040}").as_bytes()).unwrap(),
                Offset(9 + number),
                Fork::Promotion,
            );
            text += &format!("history {history};\n9 {};\n", 10 + number);
        }
        let (last, marks) = parse(text.as_bytes()).unwrap();
        assert_eq!((marks[1].offset, last.kinship(&first).unwrap().shared), (Offset(11), Offset(10)));
    }
}
