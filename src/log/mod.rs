//! A shard's log: the same frames that replicas get, in checksummed blocks. `docs/formats.md` has the bytes.

pub mod format;
mod writer;

pub use writer::{Action, LogIo, LogWriter};
