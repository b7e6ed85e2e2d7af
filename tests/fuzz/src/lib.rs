//! What each fuzz target does with its input. It fails by panicking. `docs/testing.md` says how to run them.

mod files;
mod stream;
mod text;
mod values;

pub use files::{append_only, log_files, rdb_file};
pub use stream::replication;
pub use text::{config_file, resp};
pub use values::{effects, restore};
