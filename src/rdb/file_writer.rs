//! Writes a whole RDB file as a stream, holding little of it in memory.

use std::io::{self, Write};
use std::ops::Range;

use crc::{Digest, Table};

use super::payload::CHECKSUM;
use super::primitives::{StringWriter, write_short};
use super::write::{Audience, Dialect, tag_in, write_in_steps};
use super::{opcodes, write_length, write_string};
use crate::store::Entry;

const BUFFER: usize = 256 * 1024;
/// A longer string is written as it is, without a copy.
const LONGEST_COMPRESSED: usize = 16 << 20;

/// Records that are encoded away from the file, and can be put anywhere in it.
#[derive(Default)]
pub struct Records {
    bytes: Vec<u8>,
    /// The values that are left for the writer to encode, as compressing them would hold up a shard.
    bare_values: Vec<Range<usize>>,
    db: Option<usize>,
}

impl Records {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The entry must hold a string.
    #[inline]
    pub fn add_text(&mut self, db: usize, entry: &Entry) {
        self.begin(db, entry, super::tags::STRING);
        let (start, value) = (self.bytes.len(), entry.value());
        if value.len() < StringWriter::WORTH_COMPRESSING {
            return write_short(&mut self.bytes, value);
        }
        self.bytes.extend_from_slice(value);
        self.bare_values.push(start..self.bytes.len());
    }

    #[inline]
    fn begin(&mut self, db: usize, entry: &Entry, tag: u8) {
        if self.db.replace(db) != Some(db) {
            self.bytes.push(opcodes::SELECT_DB);
            write_length(&mut self.bytes, db as u64);
        }
        if let Some(deadline) = entry.deadline() {
            self.bytes.push(opcodes::DEADLINE_MS);
            self.bytes.extend_from_slice(&deadline.0.to_le_bytes());
        }
        self.bytes.push(tag);
        write_string(&mut self.bytes, entry.key());
    }
}

pub struct FileWriter<W> {
    sink: Checksummed<W>,
    pending: Records,
    dialect: Dialect,
    strings: StringWriter,
    pub audience: Audience,
}

struct Checksummed<W> {
    out: W,
    digest: Digest<'static, u64, Table<16>>,
}

impl<W: Write> Checksummed<W> {
    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.out.write_all(bytes)
    }

    fn drain(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let outcome = self.put(bytes);
        bytes.clear();
        outcome
    }
}

impl<W: Write> FileWriter<W> {
    pub fn new(out: W, dialect: Dialect) -> FileWriter<W> {
        let bytes = match dialect {
            Dialect::Valkey9 => format!("VALKEY{:03}", dialect as u16).into_bytes(),
            _ => format!("REDIS{:04}", dialect as u16).into_bytes(),
        };
        FileWriter {
            sink: Checksummed { out, digest: CHECKSUM.digest() },
            pending: Records { bytes, ..Records::default() },
            dialect,
            strings: StringWriter::new(true),
            audience: Audience::default(),
        }
    }

    pub fn set_compression(&mut self, is_on: bool) {
        self.strings = StringWriter::new(is_on);
    }

    pub fn bytes_saved(&self) -> u64 {
        self.strings.saved
    }

    pub fn field(&mut self, name: &str, value: &str) {
        self.pending.bytes.push(opcodes::FIELD);
        write_string(&mut self.pending.bytes, name.as_bytes());
        write_string(&mut self.pending.bytes, value.as_bytes());
    }

    pub fn library(&mut self, source: &[u8]) {
        self.pending.bytes.push(opcodes::LIBRARY);
        write_string(&mut self.pending.bytes, source);
    }

    pub fn records(&mut self, records: &Records) -> io::Result<()> {
        let (out, mut copied) = (&mut self.pending.bytes, 0);
        for value in &records.bare_values {
            out.extend_from_slice(&records.bytes[copied..value.start]);
            self.strings.write(out, &records.bytes[value.clone()]);
            copied = value.end;
        }
        out.extend_from_slice(&records.bytes[copied..]);
        self.pending.db = records.db.or(self.pending.db);
        self.sink.drain(&mut self.pending.bytes)
    }

    pub fn entry(&mut self, db: usize, entry: &Entry) -> io::Result<()> {
        if self.dialect < Dialect::Redis74 && entry.novelties().hashes > 0 {
            return Err(io::Error::other("its RDB version cannot hold the deadlines of fields"));
        }
        self.pending.begin(db, entry, tag_in(self.dialect, entry));
        let (sink, bytes) = (&mut self.sink, &mut self.pending.bytes);
        if entry.value().len() > LONGEST_COMPRESSED {
            write_length(bytes, entry.value().len() as u64);
            sink.drain(bytes)?;
            return sink.put(entry.value());
        }
        let mut outcome = Ok(());
        write_in_steps(bytes, entry, self.dialect, self.audience, &mut self.strings, &mut |bytes| {
            if outcome.is_err() {
                bytes.clear();
            } else if bytes.len() >= BUFFER {
                outcome = sink.drain(bytes);
            }
        });
        outcome
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.pending.bytes.push(opcodes::END);
        self.sink.drain(&mut self.pending.bytes)?;
        let Checksummed { mut out, digest } = self.sink;
        out.write_all(&digest.finalize().to_le_bytes())?;
        Ok(out)
    }
}
