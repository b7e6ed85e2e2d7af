//! What follows from the slots that a group owns: which keys show, and which must stay as they are.

use std::sync::Arc;

use super::Keyspace;
use crate::store::slots::{Holdings, SlotSet};
use crate::store::{Effect, News, Table, Topic, slot_of};

impl Keyspace<'_> {
    /// They change through `set_holdings`.
    #[inline]
    pub fn holdings(&self) -> Option<&Arc<Holdings>> {
        if self.is_whole { self.slice(0).slots.holdings() } else { self.registry().holdings.as_ref() }
    }

    /// Needs every slice.
    pub fn set_holdings(&mut self, holdings: &Holdings) {
        let encoded = holdings.encode();
        self.space.journal.record(&Effect::Holdings(&encoded));
        self.adopt_holdings(Arc::new(holdings.clone()));
    }

    pub(super) fn adopt_holdings(&mut self, new: Arc<Holdings>) {
        let Some(old) = self.slice_mut(0).slots.holdings.replace(new.clone()) else { return };
        let lost = &(&old.served() - &new.served()) | &(&old.owned - &new.owned);
        for slice in self.space.slices.iter_mut().flatten() {
            slice.unconfirmed.add_everything();
            slice.watches.break_where(|key| lost.has(slot_of(key)));
        }
        if !lost.is_empty() {
            self.invalidate_everything();
        }
        self.drop_foreign_channels();
        self.signal_databases(|_| true);
    }

    /// Ends the subscriptions to shard channels of other groups. Needs every slice.
    pub fn drop_foreign_channels(&mut self) {
        let names = self.registry().channels.names(Topic::ShardChannel);
        for name in names.filter(|name| !self.shows(name)).cloned().collect::<Vec<_>>() {
            for recipient in self.registry_mut().channels.close(Topic::ShardChannel, &name) {
                self.leave_notice(recipient, News::SlotMoved(name.clone()));
            }
        }
    }

    #[inline]
    fn holdings_in_cluster(&self) -> Option<&Arc<Holdings>> {
        self.rules.is_cluster.then(|| self.holdings())?
    }

    /// False for a key of a slot that is on its way here, or has gone.
    #[inline]
    pub fn shows(&self, key: &[u8]) -> bool {
        self.holdings_in_cluster().is_none_or(|holdings| holdings.owned.has(slot_of(key)))
    }

    /// Whether the key is a copy that another server still changes, so that it must not expire or be evicted.
    #[inline]
    pub(super) fn is_copy(&self, key: &[u8]) -> bool {
        self.holdings_in_cluster().is_some_and(|holdings| {
            holdings.import.is_some() || self.arrival().is_some_and(|arrival| arrival.slots.has(slot_of(key)))
        })
    }

    /// Hidden ones too. Only a cluster's server counts them.
    pub fn count_in(&self, slots: &SlotSet) -> usize {
        self.tables(0).map(|table| table.count_in(slots)).sum()
    }

    /// How many keys of the database clients can find, expired ones included.
    pub fn count_shown(&self, db: usize) -> usize {
        match self.holdings_in_cluster().filter(|_| db == 0) {
            Some(holdings) => self.count_in(&holdings.owned),
            None => self.tables(db).map(Table::len).sum(),
        }
    }
}
