//! The byte that says what type a value has, and in which encoding it follows.

pub const STRING: u8 = 0;
pub const LIST: u8 = 1;
pub const SET: u8 = 2;
pub const ZSET_TEXT_SCORES: u8 = 3;
pub const HASH: u8 = 4;
pub const ZSET: u8 = 5;
pub const MODULE_1: u8 = 6;
pub const MODULE_2: u8 = 7;
pub const HASH_ZIPMAP: u8 = 9;
pub const LIST_ZIPLIST: u8 = 10;
pub const SET_INTSET: u8 = 11;
pub const ZSET_ZIPLIST: u8 = 12;
pub const HASH_ZIPLIST: u8 = 13;
pub const LIST_OF_ZIPLISTS: u8 = 14;
pub const STREAM_1: u8 = 15;
pub const HASH_LISTPACK: u8 = 16;
pub const ZSET_LISTPACK: u8 = 17;
pub const LIST_OF_LISTPACKS: u8 = 18;
/// Adds the counters.
pub const STREAM_2: u8 = 19;
pub const SET_LISTPACK: u8 = 20;
/// Adds consumers' active times.
pub const STREAM_3: u8 = 21;
/// Hashes whose fields have deadlines. In Redis, the first two are those of the release candidates of 7.4.
pub const HASH_EXPIRING_VALKEY: u8 = 22;
pub const HASH_EXPIRING_LISTPACK_EARLY: u8 = 23;
pub const HASH_EXPIRING: u8 = 24;
pub const HASH_EXPIRING_LISTPACK: u8 = 25;
/// Adds what idempotent producers have sent.
pub const STREAM_4: u8 = 26;
/// Adds pending entries that have no consumer.
pub const STREAM_5: u8 = 27;
pub const ARRAY: u8 = 28;
