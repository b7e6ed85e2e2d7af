//! Finds the RDB file in what a Redis primary sends, and passes it to the thread that loads it.

use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError, TrySendError};

use bytes::Bytes;

use super::link::Buffer;
use super::{Import, Imported};
use crate::base::time::UnixMs;
use crate::rdb::FileError;
use crate::store::{KeyHasher, Thresholds};

const PIECE: usize = 1 << 20;
const MARK_LEN: usize = 40;

/// How the primary says where the file ends.
#[derive(Clone, Copy)]
pub enum Framing {
    Remaining(u64),
    Mark([u8; MARK_LEN]),
}

impl Framing {
    pub fn parse(line: &[u8]) -> Option<Framing> {
        let rest = line.trim_ascii_end().strip_prefix(b"$")?;
        match rest.strip_prefix(b"EOF:") {
            Some(mark) => mark.try_into().ok().map(Framing::Mark),
            None => str::from_utf8(rest).ok()?.parse().ok().map(Framing::Remaining),
        }
    }

    /// The next piece of the file, and whether it is the last.
    pub fn take(&mut self, input: &mut Buffer) -> (Bytes, bool) {
        let window = &input[..input.len().min(PIECE)];
        match self {
            Framing::Remaining(remaining) => {
                let len = (*remaining).min(window.len() as u64);
                *remaining -= len;
                (input.take(len as usize), *remaining == 0)
            }
            Framing::Mark(mark) => match memchr::memmem::find(window, mark) {
                Some(len) => (input.take(len + MARK_LEN).slice(..len), true),
                None => (input.take(window.len().saturating_sub(MARK_LEN - 1)), false),
            },
        }
    }
}

pub(super) struct Download {
    /// `None` once the whole file has been taken.
    framing: Option<Framing>,
    /// What the thread had no room for.
    refused: Option<Bytes>,
    pieces: Option<SyncSender<Bytes>>,
    outcome: Receiver<Result<Imported, FileError>>,
    loaded: Option<Imported>,
}

impl Download {
    pub fn new(
        framing: Framing,
        hasher: KeyHasher,
        thresholds: Thresholds,
        now: UnixMs,
    ) -> (Download, Import) {
        let ((sender, pieces), (outcome, receiver)) = (mpsc::sync_channel(4), mpsc::channel());
        (
            Download {
                framing: Some(framing),
                refused: None,
                pieces: Some(sender),
                outcome: receiver,
                loaded: None,
            },
            Import { pieces, outcome, hasher, thresholds, now },
        )
    }

    pub fn has_whole_file(&self) -> bool {
        self.framing.is_none()
    }

    /// The thread wakes this shard whenever it has made room, and when it ends.
    pub fn poll(&mut self, input: &mut Buffer) -> Result<Option<Imported>, FileError> {
        while let Some(piece) = self.refused.take().or_else(|| self.next_piece(input)) {
            if let Some(Err(TrySendError::Full(piece))) =
                self.pieces.as_ref().map(|pipe| pipe.try_send(piece))
            {
                self.refused = Some(piece);
                break;
            }
        }
        self.pieces.take_if(|_| self.framing.is_none() && self.refused.is_none());
        match self.outcome.try_recv() {
            Ok(outcome) => self.loaded = Some(outcome?),
            Err(TryRecvError::Disconnected) if self.loaded.is_none() => {
                return Err(FileError::Io(std::io::Error::other("no thread could be started for it")));
            }
            Err(_) => {}
        }
        Ok(self.loaded.take_if(|_| self.framing.is_none()))
    }

    fn next_piece(&mut self, input: &mut Buffer) -> Option<Bytes> {
        let (piece, is_last) = self.framing.as_mut()?.take(input);
        self.framing.take_if(|_| is_last);
        Some(piece).filter(|piece| !piece.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_the_file_is_found_however_it_arrives() {
        let (file, mark) = ("REDIS".repeat(20), "0123456789".repeat(4));
        for (line, after) in [(format!("$EOF:{mark}\r\n"), &mark[..]), ("$100\r\n".into(), "")] {
            for piece in 1..150 {
                let (mut framing, mut input) = (Framing::parse(line.as_bytes()), Buffer::default());
                let mut found = Vec::new();
                for bytes in format!("{file}{after}*1\r\n").as_bytes().chunks(piece) {
                    input.put(bytes);
                    let Some((piece, is_last)) = framing.as_mut().map(|framing| framing.take(&mut input))
                    else {
                        continue;
                    };
                    found.extend(piece);
                    framing.take_if(|_| is_last);
                }
                assert_eq!((&found[..], &input[..]), (file.as_bytes(), &b"*1\r\n"[..]));
            }
        }
    }
}
