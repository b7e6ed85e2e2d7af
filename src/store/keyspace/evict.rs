//! Picks keys to evict from samples of every table in view, and deletes them like any write.

use super::Keyspace;
use crate::store::change::KeyChange;
use crate::store::eviction::Order;
use crate::store::{Entry, EventClass, Table};

/// Keys are picked this many at a time: the least worth keeping out of that many samples.
const PICKS: usize = 16;
/// Bounds the time between two looks at the sockets.
const MAX_EVICTIONS: usize = 1024;

impl Keyspace<'_> {
    pub fn can_evict(&self) -> bool {
        self.all_tables().any(|(_, table)| self.candidates_in(table) > 0)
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
                self.space.journal.record_lapse(db, &key);
                self.space.stats.changes += 1;
                self.apply_delete(db, &key, KeyChange::Deleted);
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
        for (db, table) in self.all_tables() {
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
        sampled.retain(|(_, entry)| !self.is_copy(entry.key()));
        // Ties must not follow the hash order, or the keys that stay would crowd one end of each segment.
        let shuffle = rng.u64(..) | 1;
        let chance = |entry: &Entry| (std::ptr::from_ref(entry).addr() as u64).wrapping_mul(shuffle);
        let worth = |entry| rules.worth(entry, self.now, (chance(entry) >> 32) as u32);
        let mut ranked: Vec<_> = sampled.into_iter().map(|(db, entry)| (worth(entry), db, entry)).collect();
        ranked.sort_unstable_by_key(|&(worth, _, entry)| (worth, chance(entry)));
        ranked.dedup_by_key(|&mut (.., entry)| std::ptr::from_ref(entry));
        ranked.truncate(ranked.len().div_ceil(samples));
        ranked.into_iter().map(|(_, db, entry)| (db, entry.key().into(), entry.estimated_size())).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::base::time::UnixMs;
    use crate::store::{Eviction, KeyHasher, Keyspace, Rules, ShardSet, Slice, Workspace};

    #[test]
    fn large_values_of_one_second_go_oldest_first() {
        let eviction = Eviction { policy: "allkeys-lru".parse().unwrap(), samples: 5, ..Eviction::default() };
        let (rules, mut rng) = (Rules { eviction, ..Rules::default() }, fastrand::Rng::with_seed(6));
        let slices = vec![Some(Box::new(Slice::new(KeyHasher::new([7; 4]))))];
        let mut space = Workspace::new(slices);
        let mut keys = Keyspace::new(&mut space, ShardSet::of(0), UnixMs(0), &rules);
        for millis in 0..1000u16 {
            keys.now = UnixMs(1_800_000_000_000 + i64::from(millis));
            keys.put(&millis.to_be_bytes(), &[0; 5000], None);
        }
        assert!(keys.evict(500 * 5000, &mut rng));
        let older = (0..500u16).filter(|millis| keys.peek(&millis.to_be_bytes()).is_some()).count();
        assert!(older < 120, "{older} of the older half are left");
    }

    /// Lookups and inserts slow down as entries crowd together.
    #[test]
    fn keys_of_equal_worth_go_evenly_from_all_over_the_table() {
        for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
            let eviction = Eviction { policy: policy.parse().unwrap(), samples: 5, ..Eviction::default() };
            let (rules, mut rng) = (Rules { eviction, ..Rules::default() }, fastrand::Rng::with_seed(6));
            let slices = vec![Some(Box::new(Slice::new(KeyHasher::new([7; 4]))))];
            let mut space = Workspace::new(slices);
            let mut keys = Keyspace::new(&mut space, ShardSet::of(0), UnixMs(1 << 40), &rules);
            for key in 0..20_000u32 {
                keys.put(&key.to_be_bytes(), b"", None);
                assert!(
                    key < 800
                        || key % 20 != 0
                        || keys.evict(20 * keys.peek(&key.to_be_bytes()).unwrap().estimated_size(), &mut rng)
                );
            }
            let mut sixteenths = [0; 16];
            keys.tables(0)
                .next()
                .unwrap()
                .walk(0, usize::MAX, |entry| sixteenths[usize::from(entry.tag() >> 12)] += 1);
            assert!(sixteenths.iter().all(|count| (15..100).contains(count)), "{policy}: {sixteenths:?}");
        }
    }
}
