//! A shard's log: the same frames that replicas get, in checksummed blocks. `docs/formats.md` has the bytes.

mod files;
pub mod format;
mod progress;
mod repl_state;
mod writer;

pub use files::{Generation, Log, LogFile};
pub use progress::{LogProgress, Stage};
pub use repl_state::{AssignedRole, PersistedReplState};
pub use writer::{Action, LogIo, LogWriter};
