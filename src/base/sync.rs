//! The atomics of the protocols between shards. `tests/loom` compiles the files that use these against a
//! module of the same name, and so checks their interleavings.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};

pub use crossbeam_utils::atomic::AtomicCell;
pub use portable_atomic::AtomicU128;
