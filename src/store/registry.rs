//! State that belongs to no key. Every slice has the same one, so any batch can read it. Only a batch that holds
//! every slice changes it, which keeps it in the one order without a lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_queue::SegQueue;

use super::slots::Holdings;
use super::{Channels, Recipient, ScriptCache, Topic, Workspace};

/// The subscriptions of connections that have left or been reset, which takes no ticket.
pub type Departures = SegQueue<(Recipient, Topic, Bytes)>;

/// The source of each function library, by name. A change makes a new `Arc`, by which a cache can tell.
pub type Libraries = Arc<BTreeMap<Box<[u8]>, Arc<[u8]>>>;

#[derive(Default)]
pub struct Registry {
    pub channels: Channels,
    pub scripts: ScriptCache,
    /// Those of the first slice, where they are kept as data.
    pub(super) libraries: Libraries,
    pub(super) holdings: Option<Arc<Holdings>>,
    /// The connection that passes messages on to the rest of a cluster.
    pub relay: Option<Recipient>,
}

impl Workspace {
    /// Needs every slice. The others go without until `share_registry`.
    pub(super) fn registry_mut(&mut self) -> &mut Registry {
        let [Some(first), others @ ..] = &mut self.slices[..] else { unreachable!("every slice is held") };
        let registry = first.registry.as_mut().expect("the first slice keeps it");
        if Arc::strong_count(registry) > 1 {
            others.iter_mut().flatten().for_each(|slice| slice.registry = None);
        }
        Arc::get_mut(registry).expect("only slices hold it")
    }

    /// Ends a job that has held every slice.
    #[inline]
    pub fn share_registry(&mut self) {
        let [Some(first), _, ..] = &self.slices[..] else { return };
        let (registry, holdings) = (first.registry(), first.slots.holdings());
        if !Arc::ptr_eq(&first.libraries, &registry.libraries)
            || holdings.map(Arc::as_ptr) != registry.holdings.as_ref().map(Arc::as_ptr)
        {
            let (kept, registry) = ((first.libraries.clone(), holdings.cloned()), self.registry_mut());
            (registry.libraries, registry.holdings) = kept;
        }
        let [Some(first), others @ ..] = &mut self.slices[..] else { return };
        if first.registry.as_ref().is_some_and(|registry| Arc::strong_count(registry) == 1) {
            others.iter_mut().flatten().for_each(|slice| slice.registry.clone_from(&first.registry));
        }
    }
}
