//! What follows from a change to the data. Every change of a key ends in [`Keyspace::key_changed`], and
//! every change of a whole database in [`Slice::database_changed`].
//!
//! | change | breaks watches | holds reads until confirmed | wakes blocked | earlier pops may go back |
//! |---|---|---|---|---|
//! | `Applied` | as the effect says | yes | yes | yes |
//! | `Edited` | as asked | yes | as asked | yes |
//! | `Emptied` | yes | yes | yes | until the key's deadline |
//! | `Deleted`, `Replaced` | yes | yes | yes | no |
//! | `Expired` | yes | no | yes | no |
//!
//! Each invalidates clients' caches. A rollback only restores keys whose changes have come through here, so it does not come again.

use super::watches::Outcome;
use super::{Effect, Keyspace, ShardId, Slice, Table};
use crate::base::time::UnixMs;

#[derive(Clone, Copy)]
pub(super) enum KeyChange<'a> {
    /// A write in place, or one that a replica replays.
    Applied(&'a Effect<'a>),
    /// By an `Editor`.
    Edited { breaks_watches: bool, wakes_blocked: bool },
    /// A collection has gone with its last item.
    Emptied,
    /// By a command, or by eviction.
    Deleted,
    /// Another value has taken its place whole.
    Replaced,
    /// Reads have hidden it since its deadline, so none could show this.
    Expired,
}

impl KeyChange<'_> {
    /// For a key that was there before and still is. It may have to decode the effect.
    #[inline]
    fn breaks_watches(self) -> bool {
        match self {
            KeyChange::Applied(effect) => effect.breaks_watches(),
            KeyChange::Edited { breaks_watches, .. } => breaks_watches,
            _ => true,
        }
    }
}

/// Those consequences of a change that cannot be taken back.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    /// If the key is watched.
    outcome: Option<Outcome>,
    pops: Pops,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pops {
    MayGoBack,
    MayGoBackUntilDeadline,
    AreVoid,
}

#[derive(Clone, Copy)]
pub(super) enum DatabaseChange {
    /// Flushed or swapped, at that time.
    Written(UnixMs),
    /// A full sync has replaced it. That is no write in the stream, and has no time.
    Synced,
}

impl Keyspace<'_> {
    /// For a key that is deleted while it is missing.
    pub(super) fn void_pops(&mut self, key: &[u8]) {
        let (db, verdict) = (self.db, Verdict { outcome: None, pops: Pops::AreVoid });
        match self.is_tentative {
            true => self.space.undo_log.put_off(db, key, verdict),
            false => self.slice_of(key).carry_out(db, key, verdict),
        }
    }

    /// Call once the data has changed. `shard` owns the key.
    // Inlined, so that a `SET` pays for no test of the kind of change.
    #[inline(always)]
    pub(super) fn key_changed(&mut self, shard: ShardId, db: usize, key: &[u8], change: KeyChange) {
        let now = self.now;
        let is_tentative = self.is_tentative;
        self.invalidate(shard, key, self.author.filter(|_| !matches!(change, KeyChange::Expired)));
        let slice = self.slice_mut(shard);
        slice.memos.forget(db, key);
        if !matches!(change, KeyChange::Expired) {
            slice.note_unconfirmed(db, key);
        }
        let is_ready = !matches!(change, KeyChange::Edited { wakes_blocked: false, .. })
            && slice.blocked.signal(db, key);
        let outcome = slice.watches.has(db, key).then(|| match outcome(slice.tables.get(db), key, now) {
            Outcome::Changed if !change.breaks_watches() => Outcome::Present,
            outcome => outcome,
        });
        let pops = match change {
            KeyChange::Applied(_) | KeyChange::Edited { .. } => Pops::MayGoBack,
            KeyChange::Emptied => Pops::MayGoBackUntilDeadline,
            KeyChange::Deleted | KeyChange::Replaced | KeyChange::Expired => Pops::AreVoid,
        };
        let verdict = Verdict { outcome, pops };
        if !is_tentative {
            slice.carry_out(db, key, verdict);
        } else if outcome.is_some() || pops != Pops::MayGoBack {
            self.space.undo_log.put_off(db, key, verdict);
        }
        if is_ready {
            self.space.ready_keys.push_back((db, key.into()));
        }
    }
}

impl Slice {
    #[inline(always)]
    pub(super) fn carry_out(&mut self, db: usize, key: &[u8], Verdict { outcome, pops }: Verdict) {
        if let Some(outcome) = outcome {
            self.watches.touch(db, key, outcome);
        }
        match pops {
            Pops::MayGoBack => {}
            Pops::MayGoBackUntilDeadline => self.ledgers.note_emptied(db, key),
            Pops::AreVoid => self.ledgers.forget(db, key),
        }
    }

    /// Call on each slice, once the database has another table there.
    pub(super) fn database_changed(&mut self, db: usize, change: DatabaseChange) {
        let now = match change {
            DatabaseChange::Written(now) => {
                self.unconfirmed.add_everything();
                now
            }
            DatabaseChange::Synced => UnixMs(i64::MIN),
        };
        self.watches.touch_all(db, |key| outcome(self.tables.get(db), key, now));
        self.ledgers.forget_all(db);
        self.memos.clear();
    }
}

fn outcome(table: Option<&Table>, key: &[u8], now: UnixMs) -> Outcome {
    let is_live = table.and_then(|table| table.get(key)).is_some_and(|entry| !entry.is_expired(now));
    if is_live { Outcome::Changed } else { Outcome::Absent }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::Offset;
    use crate::store::types::list::{End, List, ListEdit};
    use crate::store::{
        Blocked, Eviction, KeyHasher, Kind, Recipient, Retry, Rules, ShardSet, SlotRange, Stored, Taken,
        WakeOn, Watch, Workspace,
    };

    const KEY: &[u8] = b"key";
    const DEADLINE: UnixMs = UnixMs(1000);

    /// What `change` does to a list of one item that is watched, waited for and popped from.
    fn consequences(change: fn(&mut Keyspace)) -> String {
        let eviction = Eviction { policy: "allkeys-random".parse().unwrap(), ..Eviction::default() };
        let rules = Rules { eviction, ..Rules::default() };
        let slices = vec![Some(Box::new(Slice::new(KeyHasher::new([7; 4]))))];
        let mut space = Workspace::new(slices);
        let mut keys = Keyspace::new(&mut space, ShardSet::of(0), UnixMs(0), &rules);
        push(&mut keys, true, true);
        keys.set_deadline(KEY, Some(DEADLINE));

        let watch = Arc::<Watch>::default();
        keys.watch(KEY, &watch);
        keys.note_pop(KEY, Taken::Items(End::Front, vec![b"popped"[..].into()]));
        let pop = keys.take_pop().unwrap();
        let retry = Retry {
            command: "blpop",
            args: <_>::default(),
            db: 0,
            protocol: <_>::default(),
            user: None,
            is_tls: false,
        };
        keys.block_on(
            KEY,
            &Arc::new(Blocked::new(Recipient::default(), retry, WakeOn::Type(Kind::List), false)),
        );
        keys.slice_mut(0).unconfirmed.begin(Some(Offset(7)), Offset(0));

        change(&mut keys);
        let ledger = keys.slice_mut(0).ledgers.of(&pop).map(|ledger| ledger.was_emptied);
        let seen = [
            (watch.is_broken(), "breaks"),
            (keys.last_write_to(KEY) == Offset(7), "holds"),
            (keys.has_ready_keys(), "wakes"),
            (ledger.is_none(), "forgets"),
            (ledger == Some(true), "empties"),
        ];
        seen.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect::<Vec<_>>().join(" ")
    }

    fn push(keys: &mut Keyspace, breaks_watches: bool, wakes_blocked: bool) {
        let mut list = keys.edit::<List>(KEY, "").unwrap();
        (list.breaks_watches, list.wakes_blocked) = (breaks_watches, wakes_blocked);
        list.apply(ListEdit::Push(End::Back, b"item"));
    }

    #[test]
    fn the_lasting_consequences_of_a_tentative_change_wait_for_its_commit() {
        let committed = |keys: &mut Keyspace| {
            let checkpoint = keys.checkpoint();
            keys.delete(KEY);
            keys.commit(checkpoint);
        };
        let undone = |keys: &mut Keyspace| {
            let checkpoint = keys.checkpoint();
            keys.delete(KEY);
            keys.remove(KEY);
            keys.undo(checkpoint);
            assert_eq!(keys.peek(KEY).unwrap().deadline(), Some(DEADLINE));
        };
        assert_eq!([consequences(committed), consequences(undone)], ["breaks holds wakes forgets", "holds"]);
    }

    #[test]
    fn each_way_to_change_a_key_has_its_consequences() {
        type Case = (&'static str, fn(&mut Keyspace), &'static str);
        let all = "breaks holds wakes forgets";
        let cases: [Case; 17] = [
            ("put", |keys| keys.put(KEY, b"", None), "breaks holds wakes"),
            ("another key", |keys| keys.put(b"other", b"", None), ""),
            ("persist", |keys| keys.set_deadline(KEY, None), "breaks holds wakes"),
            ("edit", |keys| push(keys, true, true), "breaks holds wakes"),
            ("unwatched edit", |keys| push(keys, false, true), "holds wakes"),
            ("quiet edit", |keys| push(keys, false, false), "holds"),
            (
                "last item",
                |keys| _ = keys.edit::<List>(KEY, "").unwrap().apply(ListEdit::Trim(End::Back, 1)),
                "breaks holds wakes empties",
            ),
            ("delete", |keys| keys.delete(KEY), all),
            ("evict", |keys| _ = keys.evict(1, &mut fastrand::Rng::with_seed(1)), all),
            ("store", |keys| keys.put_collection(KEY, List::default().into_value(), None), all),
            ("copy", |keys| keys.write(Effect::Copy { db: 1, key: KEY, to_db: 0, to_key: KEY }), all),
            (
                "expire",
                |keys| {
                    keys.now = UnixMs(DEADLINE.0 + 1);
                    keys.expire_all();
                },
                "breaks wakes forgets",
            ),
            (
                "replayed delete",
                |keys| {
                    let mut effects = Vec::new();
                    Effect::Delete { db: 0, key: KEY }.encode(&mut effects);
                    keys.replay(&effects, SlotRange::default());
                },
                "breaks holds wakes",
            ),
            ("flush", |keys| keys.write(Effect::Flush { db: 0 }), all),
            ("swap", |keys| keys.write(Effect::Swap { db: 1, other: 0 }), all),
            ("swap with itself", |keys| keys.write(Effect::Swap { db: 0, other: 0 }), "holds"),
            ("full sync", |keys| drop(keys.slice_mut(0).adopt_incoming()), "breaks forgets"),
        ];
        for (name, change, expected) in cases {
            assert_eq!(consequences(change), expected, "{name}");
        }
    }
}
