//! RDB, the format of Redis's files and of `DUMP` payloads.
//!
//! We write version 10, which Redis 7.0 and later and Valkey all load, unless the data needs a later one.
//! Input is never trusted: memory is
//! taken for bytes that are there, not for lengths that are claimed.

mod file_reader;
mod file_writer;
mod item;
mod listpack;
mod lzf;
mod opcodes;
mod payload;
mod primitives;
mod read;
mod stream;
mod tags;
mod write;
mod ziplist;

pub use file_reader::{FileError, Record, read_file, survey_file};
pub use file_writer::{FileWriter, Records};
pub use payload::{read_payload, seal, unseal};
pub use primitives::{Reader, write_length, write_string};
pub use read::{Loaded, read_value};
pub use stream::{NOBODY, Withheld, depends_on_audience, portable_head};
pub use write::{Audience, Dialect};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The input ends early.
    Truncated,
    Malformed,
    /// A collection with no items, which no key can hold.
    Empty,
    /// It holds the thing named, which Quorate cannot.
    Unsupported(&'static str),
}

pub type Result<T> = std::result::Result<T, Error>;

fn ensure(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Malformed) }
}

/// A value as `DUMP` gives it.
pub fn dump(entry: &crate::store::Entry) -> Vec<u8> {
    dump_for(Audience::default(), entry)
}

pub fn dump_for(audience: Audience, entry: &crate::store::Entry) -> Vec<u8> {
    let dialect = Dialect::holding(entry.novelties(), audience);
    let mut payload = vec![write::tag_in(dialect, entry)];
    write::write_in_steps(
        &mut payload,
        entry,
        dialect,
        audience,
        &mut primitives::StringWriter::default(),
        &mut |_| {},
    );
    payload::seal_as(dialect, &mut payload);
    payload
}

/// Function libraries as `FUNCTION DUMP` gives them.
pub fn dump_libraries(sources: impl Iterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut payload = Vec::new();
    for source in sources {
        payload.push(opcodes::LIBRARY);
        write_string(&mut payload, source.as_ref());
    }
    seal(&mut payload);
    payload
}
