//! What pops have taken from one slice's keys while their replies are unsent, so that it can go back if the
//! client leaves first.
//!
//! The reply's connection keeps the [`Pop`]. The slice keeps only a ledger for the key, which it forgets when
//! the key is deleted or replaced: a pop whose ledger has gone does not go back.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use ahash::AHashMap;

use super::Entry;
use super::databases::Databases;
use super::types::list::End;
use crate::base::time::UnixMs;

pub struct Pop {
    pub(super) db: usize,
    /// Shared with the ledger, which it thereby names and keeps alive.
    pub(super) key: Arc<[u8]>,
    pub(super) deadline: Option<UnixMs>,
    pub(super) taken: Taken,
}

pub enum Taken {
    /// From the outermost inwards.
    Items(End, Vec<Item>),
    Members(Vec<Vec<u8>>),
    Scored(Vec<(Vec<u8>, f64)>),
    Text(Entry),
}

#[derive(Clone)]
pub struct Item {
    /// Those from one end of a list are numbered as they leave it.
    pub(super) rank: u64,
    pub(super) bytes: Box<[u8]>,
}

impl From<&[u8]> for Item {
    fn from(bytes: &[u8]) -> Item {
        Item { rank: 0, bytes: bytes.into() }
    }
}

impl Pop {
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// For another server: the commands that put them back, each with its database.
    pub fn as_commands(mut pops: Vec<Pop>) -> Vec<(usize, Vec<Vec<u8>>)> {
        pops.sort_by_key(|pop| {
            if let Taken::Items(_, items) = &pop.taken { Reverse(items[0].rank) } else { Reverse(0) }
        });
        pops.into_iter().map(|pop| (pop.db, pop.as_command())).collect()
    }

    fn as_command(&self) -> Vec<Vec<u8>> {
        let (name, rest): (&str, Vec<Vec<u8>>) = match &self.taken {
            Taken::Items(end, items) => (
                if *end == End::Front { "LPUSH" } else { "RPUSH" },
                items.iter().rev().map(|item| item.bytes.to_vec()).collect(),
            ),
            Taken::Members(members) => ("SADD", members.clone()),
            Taken::Scored(members) => {
                let pairs =
                    members.iter().flat_map(|(member, score)| [score.to_string().into(), member.clone()]);
                ("ZADD", iter::once("NX".into()).chain(pairs).collect())
            }
            Taken::Text(entry) => {
                let expiry = entry
                    .deadline()
                    .into_iter()
                    .flat_map(|deadline| ["PXAT".into(), deadline.0.to_string().into()]);
                ("SET", [entry.value().into(), "NX".into()].into_iter().chain(expiry).collect())
            }
        };
        [vec![name.into(), self.key.to_vec()], rest].concat()
    }
}

pub(super) struct Ledger {
    key: Arc<[u8]>,
    /// Whether the key has gone with its last item, and so lost its deadline.
    pub was_emptied: bool,
    last_rank: u64,
    /// By `End`, the items that have gone back, from the outermost inwards.
    pub returned: [VecDeque<Item>; 2],
}

impl Ledger {
    fn new(key: Arc<[u8]>) -> Ledger {
        Ledger { key, was_emptied: false, last_rank: 0, returned: Default::default() }
    }

    /// Besides the pops, the map and the ledger itself hold the key.
    fn has_pops(&self) -> bool {
        Arc::strong_count(&self.key) > 2
    }

    /// An item that leaves a second time keeps its number.
    fn number(&mut self, end: End, item: &mut Item) {
        self.last_rank += 1;
        let returned = self.returned[end as usize].pop_front_if(|first| first.bytes == item.bytes);
        item.rank = returned.map_or(self.last_rank, |first| first.rank);
    }
}

#[derive(Default)]
pub(super) struct Ledgers {
    by_db: Databases<AHashMap<Arc<[u8]>, Ledger>>,
    /// How many more may be opened before those without pops are cleared out.
    room: usize,
}

impl Ledgers {
    pub fn record(&mut self, db: usize, key: &[u8], deadline: Option<UnixMs>, mut taken: Taken) -> Pop {
        let ledger = match self.get(db, key) {
            Some(ledger) => ledger,
            None => self.open(db, key),
        };
        if !ledger.has_pops() {
            (ledger.was_emptied, ledger.returned) = Default::default();
        }
        if let Taken::Items(end, items) = &mut taken {
            items.iter_mut().for_each(|item| ledger.number(*end, item));
        }
        Pop { db, key: ledger.key.clone(), deadline, taken }
    }

    fn open(&mut self, db: usize, key: &[u8]) -> &mut Ledger {
        if self.room == 0 {
            self.by_db.retain(|ledgers| {
                ledgers.retain(|_, ledger| ledger.has_pops());
                ledgers.shrink_to_fit();
                self.room += ledgers.len();
                !ledgers.is_empty()
            });
            self.room += 256;
        }
        self.room -= 1;
        let key: Arc<[u8]> = key.into();
        self.by_db.get_or_insert_with(db, AHashMap::new).entry(key.clone()).or_insert(Ledger::new(key))
    }

    #[inline]
    fn get(&mut self, db: usize, key: &[u8]) -> Option<&mut Ledger> {
        self.by_db.get_mut(db)?.get_mut(key)
    }

    /// `None` if the key has been deleted or replaced since the pop.
    pub fn of(&mut self, pop: &Pop) -> Option<&mut Ledger> {
        self.get(pop.db, &pop.key).filter(|ledger| Arc::ptr_eq(&ledger.key, &pop.key))
    }

    pub fn note_emptied(&mut self, db: usize, key: &[u8]) {
        if let Some(ledger) = self.get(db, key) {
            ledger.was_emptied = true;
        }
    }

    #[inline]
    pub fn forget(&mut self, db: usize, key: &[u8]) {
        if let Some(ledgers) = self.by_db.get_mut(db) {
            ledgers.remove(key);
        }
    }

    pub fn forget_all(&mut self, db: usize) {
        self.by_db.replace(db, None);
    }
}
