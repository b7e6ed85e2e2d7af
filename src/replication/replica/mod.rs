//! The receiving end: following a primary, and catching up on the way to being one.

pub(super) mod announcer;
pub(super) mod assembler;
mod attempt;
pub(super) mod catch_up;
pub(super) mod follower;
pub(super) mod peer_query;
pub(super) mod plan;
mod stream;
pub(super) mod task;
