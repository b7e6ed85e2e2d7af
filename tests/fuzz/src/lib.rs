//! What each fuzz target does with its input. It fails by panicking. `docs/testing.md` says how to run them.

mod files;
mod records;
mod stream;
mod text;
mod values;

pub use files::{append_only, archive, log_files, lua_data, rdb_file};
pub use records::{cluster_records, group_messages};
pub use stream::{redis_stream, replication};
pub use text::{access_rules, config_file, resp};
pub use values::{effects, restore};
