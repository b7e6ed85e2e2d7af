//! Reads one volume of the archive.

use std::fs;
use std::path::{Path, PathBuf};

use super::index::{self, Index};
use super::times::{self, Mark};
use crate::base::time::UnixMs;
use crate::base::{History, Offset};
use crate::disk::log_reader::{LogReader, take_batch};
use crate::disk::{Naming, Result};
use crate::log::format::Identity;
use crate::replication::wire::Header;

pub struct Volume {
    pub path: PathBuf,
    pub index: Index,
    pub history: History,
    /// At least one, and none before the base.
    pub marks: Vec<Mark>,
}

impl Volume {
    pub fn open(path: &Path) -> Result<Volume> {
        let (index, times) = (index::read::<Index>(path)?, path.join(times::NAME));
        let bytes = fs::read(&times).cannot("read", &times)?;
        let indexed = index.lengths.get(times::NAME).and_then(|&len| bytes.get(..len as usize));
        let parsed =
            indexed.filter(|bytes| crc32fast::hash(bytes) == index.times_checksum).and_then(times::parse);
        let (history, mut marks) = parsed.ok_or("it is damaged").cannot("read", &times)?;
        marks.iter_mut().for_each(|mark| mark.offset = mark.offset.max(index.contents.start));
        marks.first().ok_or("it is damaged").cannot("read", &times)?;
        Ok(Volume { path: path.into(), index, history, marks })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn start(&self) -> Offset {
        self.index.contents.start
    }

    /// Whether it has neither data nor a write.
    pub fn is_blank(&self) -> bool {
        self.index.contents.base.is_none() && self.last().offset == Offset(0)
    }

    pub fn last(&self) -> Mark {
        self.marks[self.marks.len() - 1]
    }

    /// The first time at which the log is known to have had that write.
    pub fn time_of(&self, offset: Offset) -> UnixMs {
        self.marks.get(self.marks.partition_point(|mark| mark.offset < offset)).unwrap_or(&self.last()).time
    }

    /// When it got its last write.
    pub fn written_at(&self) -> UnixMs {
        self.time_of(self.last().offset)
    }

    /// Shows the effects of each batch after the base, up to `end`. It fails unless it gets there.
    pub fn walk(&self, end: Offset, mut visit: impl FnMut(Offset, &[u8]) -> Result<()>) -> Result<()> {
        let (mut offset, mut parts, mut flaws) = (self.start(), Vec::new(), Vec::new());
        for listed in &self.index.contents.generations {
            if offset >= end {
                break;
            }
            let open = |(shard, name)| {
                let identity =
                    Identity { generation: listed.number, shard: shard as u16, shards: listed.shards as u16 };
                LogReader::open(&self.path.join::<String>(name), identity)
            };
            let mut readers = listed.names().enumerate().map(open).collect::<Result<Vec<_>>>()?;
            let last = listed.end.map_or(end, |cut| cut.min(end));
            while offset < last && take_batch(&mut readers, offset.next(), &mut parts)? {
                offset = offset.next();
                parts.iter().try_for_each(|(_, frame)| visit(offset, &frame[Header::LEN..]))?;
            }
            for (reader, name) in readers.iter().zip(listed.names()).filter(|_| offset < last) {
                if !reader.has_frames_left()
                    && self.index.lengths.get(&name).is_some_and(|&len| reader.position < len)
                {
                    flaws.push(format!(
                        "{} is damaged or cut short at byte {}",
                        reader.path.display(),
                        reader.position
                    ));
                }
            }
        }
        flaws.push(format!("the log in {} breaks off after offset {offset}", self.path.display()));
        if offset >= end { Ok(()) } else { Err(flaws.join(", so ")) }
    }
}
