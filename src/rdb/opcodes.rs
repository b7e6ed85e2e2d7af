//! The bytes that start a record of a file which is not a key.

/// Redis 8 keeps modules' data about a key under this, and Valkey 9 a slot that it is importing.
pub const EXTENSION: u8 = 243;
pub const SLOT_SIZES: u8 = 244;
pub const LIBRARY: u8 = 245;
pub const PRERELEASE_LIBRARY: u8 = 246;
pub const MODULE_DATA: u8 = 247;
pub const IDLE_TIME: u8 = 248;
pub const FREQUENCY: u8 = 249;
pub const FIELD: u8 = 250;
pub const DB_SIZES: u8 = 251;
pub const DEADLINE_MS: u8 = 252;
pub const DEADLINE_SECONDS: u8 = 253;
pub const SELECT_DB: u8 = 254;
pub const END: u8 = 255;
