//! The sending end: a feed for each link, the backlog, and the waiters that acknowledgements release.

pub(super) mod actor;
pub(super) mod backlog;
pub(super) mod feed;
pub(super) mod link;
pub(super) mod outdated;
pub(super) mod replica;
pub(super) mod waiters;
