//! Picks keys to evict from samples of every table in view, and deletes them like any write.

use super::Keyspace;
use crate::store::eviction::Order;
use crate::store::{DATABASES, Effect, Entry, EventClass, Table};

/// Keys are picked this many at a time: the least worth keeping out of that many samples.
const PICKS: usize = 16;
/// Bounds the time between two looks at the sockets.
const MAX_EVICTIONS: usize = 1024;

impl Keyspace<'_> {
    pub fn can_evict(&self) -> bool {
        (0..DATABASES).flat_map(|db| self.tables(db)).any(|table| self.candidates_in(table) > 0)
    }

    fn candidates_in(&self, table: &Table) -> usize {
        if self.rules.eviction.policy.volatile_only { table.deadlines().0 } else { table.len() }
    }

    /// Frees about `bytes`, or as much as one step may. Returns false if it ran out of keys first.
    pub fn evict(&mut self, mut bytes: usize, rng: &mut fastrand::Rng) -> bool {
        for _ in 0..MAX_EVICTIONS / PICKS {
            let victims = self.pick_victims(rng);
            if victims.is_empty() {
                return false;
            }
            for (db, key, size) in victims {
                self.write(Effect::Delete { db, key: &key });
                self.notify_in(db, EventClass::EVICTED, "evicted", &key);
                self.space.stats.evicted += 1;
                bytes = bytes.saturating_sub(size);
                if bytes == 0 {
                    return true;
                }
            }
        }
        true
    }

    /// Each with its database and size, the least worth keeping first.
    fn pick_victims(&self, rng: &mut fastrand::Rng) -> Vec<(usize, Box<[u8]>, usize)> {
        let rules = &self.rules.eviction;
        let samples = if rules.policy.order == Some(Order::Random) { 1 } else { rules.samples };
        // Each table comes with the count of candidates up to its end, so all keys have the same chance.
        let (mut tables, mut total) = (Vec::<(usize, usize, &Table)>::new(), 0);
        for (db, table) in (0..DATABASES).flat_map(|db| self.tables(db).map(move |table| (db, table))) {
            let count = self.candidates_in(table);
            total += count;
            tables.extend((count > 0).then_some((total, db, table)));
        }
        let mut sampled = Vec::<(usize, &Entry)>::with_capacity(PICKS * samples);
        for _ in 0..PICKS.min(total) {
            let chosen = rng.usize(..total);
            let (_, db, table) = tables[tables.partition_point(|&(end, ..)| end <= chosen)];
            let entries = table.sample(samples, rules.policy.volatile_only, rng);
            sampled.extend(entries.inspect(|entry| entry.prefetch()).map(|entry| (db, entry)));
        }
        let mut ranked: Vec<_> =
            sampled.into_iter().map(|(db, entry)| (rules.worth(entry, self.now), db, entry)).collect();
        ranked.sort_unstable_by_key(|&(worth, _, entry)| (worth, entry.tag(), std::ptr::from_ref(entry)));
        ranked.dedup_by_key(|&mut (.., entry)| std::ptr::from_ref(entry));
        ranked.truncate(ranked.len().div_ceil(samples));
        ranked.into_iter().map(|(_, db, entry)| (db, entry.key().into(), entry.estimated_size())).collect()
    }
}
