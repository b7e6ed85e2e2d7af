//! Writes an entry of any size as effects, a piece at a time.

use super::collection::Rebuilder;
use super::effect::OpenEdit;
use super::{Effect, Entry};

const SMALL: usize = 16 * 1024;

#[derive(Default)]
pub struct Pieces {
    /// How much of a string has gone out.
    emitted: usize,
    rebuilder: Option<Rebuilder>,
}

impl Pieces {
    /// Returns whether it was a short string, which takes one effect.
    #[inline]
    pub fn write_if_small(db: usize, entry: &Entry, out: &mut Vec<u8>) -> bool {
        let (value, is_text) = (entry.value(), entry.any_collection().is_none());
        let is_small = is_text && value.len() <= SMALL;
        if is_small {
            Effect::Put { db, key: entry.key(), value, deadline: entry.deadline() }.encode(out);
        }
        is_small
    }

    /// Appends about `len` bytes. Returns whether the entry is complete, and until then it must be given again.
    pub fn write(&mut self, db: usize, entry: &Entry, len: usize, out: &mut Vec<u8>) -> bool {
        let (key, deadline) = (entry.key(), entry.deadline());
        // Each piece repeats the key.
        let piece = len.max(key.len());
        let is_complete = if let Some(value) = entry.any_collection() {
            let (rebuild, open) = (
                self.rebuilder.get_or_insert_with(|| value.rebuilder()),
                OpenEdit::begin(out, db, key, value.kind()),
            );
            let (limit, mut is_complete) = (out.len() + piece, false);
            while !is_complete && out.len() < limit {
                is_complete = rebuild(out);
            }
            open.extend_to_end(out);
            if is_complete && deadline.is_some() {
                Effect::SetDeadline { db, key, deadline }.encode(out);
            }
            is_complete
        } else {
            let rest = &entry.value()[self.emitted..];
            let bytes = &rest[..rest.len().min(piece)];
            match self.emitted {
                0 => Effect::Put { db, key, value: bytes, deadline }.encode(out),
                at => Effect::Splice { db, key, at, bytes }.encode(out),
            }
            self.emitted += bytes.len();
            bytes.len() == rest.len()
        };
        if is_complete {
            *self = Pieces::default();
        }
        is_complete
    }
}
