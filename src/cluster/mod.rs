//! A cluster: groups that share the slots. `docs/protocol.md` has the rules.
//!
//! Each group's own log says which slots it owns, and two groups hand slots over between themselves. etcd holds the
//! [`Directory`] by which servers find one another and redirect clients, and the [`Plan`] of moves. So no fault of etcd
//! can give a slot two owners.
//!
//! A primary's [`Mover`] and [`Steward`] do no I/O. They are clients of their own server and of other primaries, each of
//! which [`serve`]s their requests in its one order.

mod board;
mod desk;
mod directory;
mod mirror;
mod mover;
mod plan;
mod request;
mod steward;
mod surroundings;

pub use board::{Board, Order, Progress};
pub use desk::{Facts, serve};
pub use directory::{Directory, Listing, Node};
pub use mirror::{Bookmark, Change, FAN_OUT, Mirror, News};
pub use mover::Mover;
pub use plan::{FOLLOWING, ImportOrder, ImportPhase, Move, MoveState, Plan, Wish};
pub use request::{Answer, Durability, Failure, Request, Standing};
pub use steward::{Publication, Steward};
pub use surroundings::{Link, Surroundings};
