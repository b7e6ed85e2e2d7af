//! A spell in which held replies are not being confirmed. Any shard may find it, and all then make writes wait.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::base::Offset;
use crate::base::time::Moment;

pub struct Stall {
    /// It is over once the writes up to here are confirmed.
    pub until: Offset,
    /// When the reply that showed it was first held.
    pub since: Moment,
    pub is_logged: AtomicBool,
}

impl Stall {
    /// A reply that is held for this long shows a stall. So does one that a client gives up on sooner.
    pub const AFTER: Duration = Duration::from_millis(500);
}
