//! What the member's thread and the shards share, with no lock between them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use arc_swap::ArcSwap;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use super::Outlook;
use crate::base::MemberId;
use crate::base::time::Moment;

const MAX_ORDERS: usize = 64;

/// What an operator has asked of this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Forget(MemberId),
    /// Become the primary, whatever that loses.
    Promote,
    /// Join, whatever data that gives up.
    Join,
    /// Have the primary hand over.
    Switch,
}

pub struct Board {
    lease: CachePadded<AtomicU64>,
    outlook: ArcSwap<Outlook>,
    orders: ArrayQueue<Order>,
}

impl Default for Board {
    fn default() -> Board {
        Board {
            lease: CachePadded::default(),
            outlook: ArcSwap::default(),
            orders: ArrayQueue::new(MAX_ORDERS),
        }
    }
}

impl Board {
    /// Whether no other server can have confirmed a write by `now`. For a request, that must be read after its arrival.
    #[inline]
    pub fn has_lease(&self, now: Moment) -> bool {
        now.0 < self.lease.load(SeqCst)
    }

    pub fn set_lease(&self, until: Moment) {
        if self.lease.load(SeqCst) != until.0 {
            self.lease.store(until.0, SeqCst);
        }
    }

    pub fn outlook(&self) -> Arc<Outlook> {
        self.outlook.load_full()
    }

    pub fn show(&self, outlook: Outlook) {
        self.outlook.store(Arc::new(outlook));
    }

    /// Returns false if too many are waiting.
    pub fn give(&self, order: Order) -> bool {
        self.orders.push(order).is_ok()
    }

    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    pub fn take_order(&self) -> Option<Order> {
        self.orders.pop()
    }
}
