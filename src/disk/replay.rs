//! Merges the shards' logs back into one order, as far as every batch is whole. It changes no file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::loader::Loader;
use super::log_reader::{LogReader, take_batch};
use super::manifest::{self, Listed, Manifest};
use super::{Naming, Result};
use crate::base::Offset;
use crate::control::Loading;
use crate::log::PersistedReplState;
use crate::log::format::{Identity, Note};
use crate::replication::wire::Header;

const REPORT_EVERY: Duration = Duration::from_secs(2);

pub struct Replay<'a> {
    pub loader: Loader,
    pub offset: Offset,
    /// Any of these means that the data is less than what was synced.
    pub faults: Vec<String>,
    /// What was dropped from the tails, as a crash explains it.
    pub remarks: Vec<String>,
    /// Each generation that added anything, with its end.
    pub generations: Vec<Listed>,
    /// What has been read but may be only in the page cache.
    pub unsynced: Vec<(PathBuf, Range<u64>)>,
    pub recent: VecDeque<(Offset, Bytes)>,
    /// `recent` has every frame after this.
    pub recent_floor: Offset,
    recent_room: isize,
    notes: Vec<Note>,
    pub(super) progress: Progress<'a>,
}

pub(super) struct Progress<'a> {
    pub loading: &'a Loading,
    reported: Instant,
}

impl Progress<'_> {
    fn add(&mut self, bytes: u64) {
        let loaded = self.loading.loaded_bytes.fetch_add(bytes, Relaxed) + bytes;
        if self.reported.elapsed() >= REPORT_EVERY {
            self.reported = Instant::now();
            let total = self.loading.total_bytes.load(Relaxed).max(loaded).max(1);
            tracing::info!("Loading: {}% of {} MiB", loaded * 100 / total, total >> 20);
        }
    }
}

pub(super) struct Counted<'p, 'a>(pub File, pub &'p mut Progress<'a>);

impl Read for Counted<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| self.1.add(len as u64))
    }
}

pub fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

impl<'a> Replay<'a> {
    /// It keeps the last `backlog_size` bytes of frames.
    pub fn new(loader: Loader, loading: &'a Loading, backlog_size: usize) -> Replay<'a> {
        Replay {
            loader,
            offset: Offset(0),
            faults: Vec::new(),
            remarks: Vec::new(),
            generations: Vec::new(),
            unsynced: Vec::new(),
            recent: VecDeque::new(),
            recent_floor: Offset(0),
            recent_room: backlog_size as isize,
            notes: Vec::new(),
            progress: Progress { loading, reported: Instant::now() },
        }
    }

    pub fn read_rdb(&mut self, path: &Path) -> Result<()> {
        self.progress.loading.total_bytes.fetch_max(size_of_file(path), Relaxed);
        let file = File::open(path).cannot("read", path)?;
        self.loader.read_rdb(Counted(file, &mut self.progress)).cannot("load", path)
    }

    /// An error means that the base is unusable. What is wrong with the logs goes to `faults`.
    pub fn read_log(&mut self, directory: &Path, manifest: &Manifest) -> Result<()> {
        let total = manifest.names().map(|name| size_of_file(&directory.join(name))).sum();
        self.progress.loading.total_bytes.store(total, Relaxed);
        if let Some(base) = manifest.base {
            self.read_rdb(&directory.join(manifest::base_name(base)))?;
        }
        self.read_generations(directory, manifest.start, &manifest.generations);
        Ok(())
    }

    pub fn read_generations(&mut self, directory: &Path, start: Offset, generations: &[Listed]) {
        (self.offset, self.recent_floor) = (start, start);
        for &listed in generations {
            let (before, mut readers) = (self.offset, Vec::new());
            for (shard, name) in listed.names().enumerate() {
                let identity =
                    Identity { generation: listed.number, shard: shard as u16, shards: listed.shards as u16 };
                match LogReader::open(&directory.join(name), identity) {
                    Ok(reader) => readers.push(reader),
                    Err(fault) => self.faults.push(fault),
                }
            }
            let outcome = self.merge(&mut readers, listed.end).and_then(|()| match listed.end {
                Some(end) => self.check_end(&readers, end),
                None => readers.iter_mut().try_for_each(|reader| self.check_tail(reader)),
            });
            self.faults.extend(outcome.err());
            self.generations
                .extend((self.offset > before).then_some(Listed { end: Some(self.offset), ..listed }));
        }
    }

    fn merge(&mut self, readers: &mut [LogReader], end: Option<Offset>) -> Result<()> {
        let (mut parts, mut unreported) = (Vec::new(), 0);
        while end.is_none_or(|end| self.offset < end) {
            let next = self.offset.next();
            if !take_batch(readers, next, &mut parts)? {
                break;
            }
            for (_, frame) in parts.drain(..) {
                unreported += frame.len() as u64;
                self.loader.replay(&frame[Header::LEN..]);
                self.keep(next, frame);
            }
            self.offset = next;
            if unreported >= 1 << 20 {
                self.progress.add(std::mem::take(&mut unreported));
            }
        }
        if !parts.is_empty() && end.is_none() {
            self.remarks
                .push(format!("Batch {} is dropped, as only a part of it was written", self.offset.next()));
        }
        Ok(())
    }

    #[inline]
    fn keep(&mut self, offset: Offset, frame: Bytes) {
        self.recent_room -= frame.len() as isize;
        self.recent.push_back((offset, frame));
        while let Some((offset, frame)) = self.recent.pop_front_if(|_| self.recent_room < 0) {
            (self.recent_floor, self.recent_room) = (offset, self.recent_room + frame.len() as isize);
        }
    }

    fn check_end(&self, readers: &[LogReader], end: Offset) -> Result<()> {
        if self.offset >= end || !self.faults.is_empty() {
            return Ok(());
        }
        Err(readers.iter().find_map(LogReader::damage).unwrap_or_else(|| {
            let ended = readers.iter().filter(|reader| !reader.has_frames_left());
            let places: Vec<_> = ended
                .map(|reader| format!("{} at byte {}", reader.path.display(), reader.position))
                .collect();
            format!(
                "the log was synced up to offset {end} but breaks off after {}: see {}",
                self.offset,
                places.join(", ")
            )
        }))
    }

    fn check_tail(&mut self, reader: &mut LogReader) -> Result<()> {
        reader.skip_to_end()?;
        let path = reader.path.display();
        if let Some(damage) = reader.damage() {
            self.faults.push(damage);
        } else if reader.position < reader.len {
            self.remarks.push(format!(
                "A torn tail of {} unsynced bytes is dropped from {path}",
                reader.len - reader.position
            ));
        } else if reader.has_frames_left() {
            self.remarks
                .push(format!("The tail of {path} is dropped, as an earlier write never reached the disk"));
        }
        if reader.synced_len < reader.position {
            self.unsynced.push((reader.path.clone(), reader.synced_len..reader.position));
        }
        self.notes.append(&mut reader.notes);
        Ok(())
    }

    /// As of the offset that it has reached.
    pub fn repl_state(&self, manifest: &Manifest) -> PersistedReplState {
        let reached = self
            .notes
            .iter()
            .filter(|note| !manifest.is_clean && note.repl_state.position.offset <= self.offset);
        let newest = reached.max_by_key(|note| note.serial);
        let mut repl_state = newest.map_or(&manifest.repl_state, |note| &note.repl_state).clone();
        repl_state.position.offset = self.offset;
        repl_state
    }
}
