//! The commands on keys and on each type of value.

pub(super) mod bitmap;
pub(super) mod compare;
pub(super) mod dump;
pub(super) mod expiry;
pub(super) mod extended_float;
pub(super) mod geo;
pub(super) mod hash;
pub(super) mod hyperloglog;
pub(super) mod increx;
pub(super) mod keys;
pub(super) mod lcs;
pub(super) mod list;
pub(super) mod migrate;
pub(super) mod object;
pub(super) mod sampling;
pub(super) mod scan;
pub(super) mod set;
pub(super) mod sort;
pub(super) mod stream;
pub(super) mod strings;
pub(super) mod zset;
