//! Notes what a pop takes, and puts it back for a client that has left without the reply.

use std::mem;
use std::sync::Arc;

use super::Keyspace;
use crate::store::change::KeyChange;
use crate::store::types::list::{End, List, ListEdit};
use crate::store::types::set::{Set, SetEdit};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Entry, EventClass, Item, Pop, Taken, WrongType};

impl Keyspace<'_> {
    /// Call only if `notes_pops`, and before a collection that the pop empties is deleted.
    pub fn note_pop(&mut self, key: &[u8], taken: Taken) {
        let (db, deadline) = (self.db, self.stored(self.db, key).and_then(Entry::deadline));
        self.pop = Some(Box::new(self.slice_of(key).ledgers.record(db, key, deadline, taken)));
    }

    /// Ends a command.
    #[inline]
    pub fn take_pop(&mut self) -> Option<Box<Pop>> {
        self.pop.take()
    }

    /// Deletes a collection that has lost its last item. Unlike after `delete`, earlier pops can go back.
    pub fn delete_emptied(&mut self, key: &[u8]) {
        self.record_and_delete(self.db, key, KeyChange::Emptied);
        self.notify(EventClass::GENERIC, "del", key);
    }

    /// Returns how many of them have gone back. The keys of the others are no longer what they were taken from.
    pub fn put_back(&mut self, mut pops: Vec<Pop>) -> usize {
        pops.retain(|pop| self.may_go_back(pop));
        pops.sort_by(|one, other| (one.db, &one.key).cmp(&(other.db, &other.key)));
        let mut returned = 0;
        for same_key in pops.chunk_by(|one, other| Arc::ptr_eq(&one.key, &other.key)) {
            let Pop { db, ref key, deadline, .. } = same_key[0];
            self.db = db;
            let was_missing = self.peek(key).is_none();
            returned += self.put_back_items(same_key);
            returned += same_key.iter().filter(|pop| self.put_back_others(pop) == Ok(true)).count();
            if was_missing && deadline.is_some() && self.peek(key).is_some() {
                self.set_deadline(key, deadline);
            }
        }
        returned
    }

    fn may_go_back(&mut self, pop: &Pop) -> bool {
        self.db = pop.db;
        // If it has expired, this forgets its ledger.
        self.read_for_write(&pop.key);
        let has_expired = pop.deadline.is_some_and(|deadline| deadline <= self.expiry_clock);
        self.slice_of(&pop.key).ledgers.of(pop).is_some_and(|ledger| !(ledger.was_emptied && has_expired))
    }

    /// Returns how many of the pops were from a list, if the key can still be one.
    fn put_back_items(&mut self, pops: &[Pop]) -> usize {
        let mut returned = 0;
        for end in [End::Front, End::Back] {
            let taken = pops.iter().filter_map(|pop| match &pop.taken {
                Taken::Items(from, items) if *from == end => Some(items),
                _ => None,
            });
            let items: Vec<Item> = taken.clone().flatten().cloned().collect();
            if !items.is_empty() && self.merge_at(&pops[0], end, items).is_ok() {
                returned += taken.count();
            }
        }
        returned
    }

    /// Items that went back earlier and are still at that end are lifted, so that all lie in their first order.
    fn merge_at(&mut self, pop: &Pop, end: End, mut items: Vec<Item>) -> Result<(), WrongType> {
        let ledger = self.slice_of(&pop.key).ledgers.of(pop).expect("it was checked");
        let mut returned = mem::take(&mut ledger.returned[end as usize]);
        let mut list = self.edit::<List>(&pop.key, if end == End::Front { "lpush" } else { "rpush" })?;
        while returned.pop_front_if(|first| Some(&*first.bytes) != list.outermost(end)).is_some() {}
        let innermost = items.iter().map(|item| item.rank).max().unwrap_or(0);
        let is_lifted = |(item, present): &(&Item, &[u8])| item.rank < innermost && *item.bytes == **present;
        let lifted = returned.iter().zip(list.inwards(end)).take_while(is_lifted).count();
        if lifted > 0 {
            list.apply(ListEdit::Trim(end, lifted));
        }
        items.extend(returned.drain(..lifted));
        items.sort_by_key(|item| item.rank);
        for item in items.into_iter().rev() {
            list.apply(ListEdit::Push(end, &item.bytes));
            returned.push_front(item);
        }
        drop(list);
        self.slice_of(&pop.key).ledgers.of(pop).expect("a push keeps it").returned[end as usize] = returned;
        Ok(())
    }

    fn put_back_others(&mut self, pop: &Pop) -> Result<bool, WrongType> {
        let key = &*pop.key;
        match &pop.taken {
            Taken::Items(..) => return Ok(false),
            Taken::Members(members) => {
                let mut set = self.edit::<Set>(key, "sadd")?;
                members.iter().for_each(|member| _ = set.apply(SetEdit::Add(member)));
            }
            Taken::Scored(members) => {
                let mut zset = self.edit::<Zset>(key, "zadd")?;
                for (member, score) in members {
                    if zset.score(member).is_none() {
                        zset.apply(ZsetEdit::Set { member, score: *score });
                    }
                }
            }
            Taken::Text(entry) if entry.is_expired(self.expiry_clock) || self.peek(key).is_some() => {
                return Ok(false);
            }
            Taken::Text(entry) => {
                self.put(key, entry.value(), entry.deadline());
                self.notify(EventClass::STRING, "set", key);
            }
        }
        Ok(true)
    }
}
