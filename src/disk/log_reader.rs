//! Reads one log file up to its first flaw.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::manifest::other_version;
use super::{Naming, Result};
use crate::base::Offset;
use crate::log::format::{self, BlockHeader, BlockKind, HEAD_LEN, HeadError, Identity, Note};
use crate::replication::wire::{Header, Kind};

pub struct LogReader {
    pub path: PathBuf,
    file: BufReader<File>,
    pub len: u64,
    pub synced_len: u64,
    /// Where the next block starts, or the flaw if there is one.
    pub position: u64,
    is_at_end: bool,
    /// What is left of the last block.
    frames: Bytes,
    pub notes: Vec<Note>,
}

impl LogReader {
    pub fn open(path: &Path, expected: Identity) -> Result<LogReader> {
        let (file, mut head) = (File::open(path).cannot("read", path)?, [0; HEAD_LEN]);
        let (len, mut file) =
            (file.metadata().cannot("read", path)?.len(), BufReader::with_capacity(256 * 1024, file));
        let synced_len = match file.read_exact(&mut head).map(|()| format::decode_head(&head)) {
            Ok(Ok((identity, synced_len))) if identity == expected => Ok(synced_len),
            Ok(Ok(_)) => Err("it is another file of the log under this name".into()),
            Ok(Err(HeadError::NotALog)) => Err("it is not a Quorate log".into()),
            Ok(Err(HeadError::Version(version))) => Err(other_version(version)),
            Ok(Err(HeadError::Damaged)) => Err("its head is damaged".into()),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err("it is cut short".into()),
            Err(error) => Err(error.to_string()),
        };
        let (path, synced_len, position) = (path.into(), synced_len.cannot("read", path)?, HEAD_LEN as u64);
        Ok(LogReader {
            path,
            file,
            len,
            synced_len,
            position,
            is_at_end: false,
            frames: Bytes::new(),
            notes: Vec::new(),
        })
    }

    /// The next frame, if it is a part of that batch.
    #[inline]
    fn take_part(&mut self, offset: Offset) -> Result<Option<(Header, Bytes)>> {
        while self.frames.is_empty() && !self.is_at_end {
            self.read_block().cannot("read", &self.path)?;
        }
        let header =
            self.frames.first_chunk().and_then(Header::decode).filter(|header| header.offset == offset);
        Ok(header.map(|header| (header, self.frames.split_to(header.message_len()))))
    }

    /// Checks the rest of the file.
    pub fn skip_to_end(&mut self) -> Result<()> {
        while !self.is_at_end {
            self.read_block().cannot("read", &self.path)?;
        }
        Ok(())
    }

    pub fn has_frames_left(&self) -> bool {
        !self.frames.is_empty()
    }

    fn read_block(&mut self) -> io::Result<()> {
        self.is_at_end = true;
        let (Some(room), mut header) =
            ((self.len - self.position).checked_sub(BlockHeader::LEN as u64), [0; _])
        else {
            return Ok(());
        };
        self.file.read_exact(&mut header)?;
        let header = BlockHeader::from_bytes(header);
        if header.body_len() > room {
            return Ok(());
        }
        let mut body = vec![0; header.body_len() as usize];
        self.file.read_exact(&mut body)?;
        match header.check(self.position, &body) {
            Some(BlockKind::Frames) if are_whole_frames(&body) => self.frames = body.into(),
            Some(BlockKind::Note) if let Ok(note) = serde_json::from_slice(&body) => self.notes.push(note),
            _ => return Ok(()),
        }
        (self.position, self.is_at_end) =
            (self.position + BlockHeader::LEN as u64 + header.body_len(), false);
        Ok(())
    }

    /// What is wrong with the part that was synced, once the reader has come to its end.
    pub fn damage(&self) -> Option<String> {
        let (path, at, synced) = (self.path.display(), self.position, self.synced_len);
        let what = if self.len < synced {
            format!("ends at byte {}", self.len)
        } else {
            format!("is damaged at byte {at}")
        };
        (self.is_at_end && at < synced)
            .then(|| format!("{path} {what}, although it was synced up to byte {synced}"))
    }
}

/// Leaves in `parts` what the files of one generation have of that batch. Returns whether that is all of it.
#[inline]
pub fn take_batch(
    readers: &mut [LogReader],
    offset: Offset,
    parts: &mut Vec<(Header, Bytes)>,
) -> Result<bool> {
    parts.clear();
    for reader in readers {
        while let Some(part) = reader.take_part(offset)? {
            parts.push(part);
        }
    }
    Ok(parts.first().is_some_and(|(first, _)| usize::from(first.parts) == parts.len()))
}

fn are_whole_frames(mut bytes: &[u8]) -> bool {
    while let Some(header) =
        bytes.first_chunk().and_then(Header::decode).filter(|header| header.kind == Kind::Frame)
    {
        let Some(rest) = bytes.get(header.message_len()..) else { return false };
        bytes = rest;
    }
    bytes.is_empty()
}
