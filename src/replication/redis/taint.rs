//! Tracks which keys hold results that only the primary knows, as the commands after an unsure one are read.
//!
//! A key that a command derives from a tainted one is tainted too. Each write to such a key begins a version of
//! it, and a copy settles the version that was current at its place in the stream.

use ahash::AHashMap;

use super::batch::{Corrections, Patch};
use crate::config::Config;
use crate::protocol::Args;

/// A database and a key.
pub type DbKey = (usize, Box<[u8]>);

/// What a command does, as far as its words say.
pub enum Footprint {
    Select(usize),
    Keys(Touched),
    Delete(Vec<DbKey>),
    /// `None` is every database.
    Flush(Option<usize>),
    Swap(usize, usize),
}

#[derive(Default)]
pub struct Touched {
    pub read: Vec<DbKey>,
    pub written: Vec<DbKey>,
    /// Whether the result may be unsure whatever it reads.
    pub is_search: bool,
}

/// Takes the selected database too.
pub type Tracer = fn(Args, usize, &Config) -> Footprint;

/// The value of a tainted key once `from` steps have run, and until `until` have.
struct Version {
    from: usize,
    until: usize,
    copy: Option<Patch>,
}

#[derive(Default)]
pub(super) struct Taint {
    /// In order of `from`.
    versions: Vec<Version>,
    current: AHashMap<DbKey, usize>,
    /// By command.
    is_tainted: Vec<bool>,
    /// How many steps they cover.
    pub steps: usize,
    pub db: usize,
}

impl Taint {
    pub fn new(db: usize) -> Taint {
        Taint { db, ..Taint::default() }
    }

    fn end(&mut self, key: &DbKey) {
        self.current.remove(key).inspect(|&index| self.versions[index].until = self.steps);
    }

    fn begin(&mut self, key: DbKey) {
        self.end(&key);
        self.current.insert(key, self.versions.len());
        self.versions.push(Version { from: self.steps, until: usize::MAX, copy: None });
    }

    fn end_all_in(&mut self, is_meant: impl Fn(usize) -> bool) -> Vec<DbKey> {
        let keys: Vec<_> = self.current.keys().filter(|(db, _)| is_meant(*db)).cloned().collect();
        keys.iter().for_each(|key| self.end(key));
        keys
    }

    pub fn trace(&mut self, footprint: Footprint) {
        let mut is_tainted = false;
        match footprint {
            Footprint::Select(db) => self.db = db,
            Footprint::Keys(Touched { read, written, is_search }) => {
                is_tainted =
                    is_search || read.iter().chain(&written).any(|key| self.current.contains_key(key));
                written.into_iter().filter(|_| is_tainted).for_each(|key| self.begin(key));
            }
            Footprint::Delete(keys) => keys.iter().for_each(|key| self.end(key)),
            Footprint::Flush(only) => drop(self.end_all_in(|db| only.is_none_or(|only| only == db))),
            Footprint::Swap(one, other) => {
                for (db, key) in self.end_all_in(|db| db == one || db == other) {
                    self.begin((one + other - db, key));
                }
            }
        }
        self.is_tainted.push(is_tainted);
    }

    pub fn unsettled(&self) -> Vec<DbKey> {
        let open = self.current.iter().filter(|&(_, &index)| self.versions[index].copy.is_none());
        open.map(|(key, _)| key.clone()).collect()
    }

    pub fn settle(&mut self, copy: Patch) {
        if let Some(&index) = self.current.get(&(copy.db, copy.key.clone())) {
            self.versions[index].copy = Some(copy);
        }
    }

    /// The most steps after which no version is unsettled.
    pub fn last_known(&self) -> Option<usize> {
        let (mut known, mut free_from) = (None, 1);
        for version in
            self.versions.iter().filter(|version| version.copy.is_none() && version.from < version.until)
        {
            known = (version.from > free_from).then(|| version.from - 1).or(known);
            free_from = free_from.max(version.until);
        }
        (free_from <= self.steps).then_some(self.steps).or(known)
    }

    pub fn into_corrections(self, steps: usize) -> Corrections {
        let current =
            self.versions.into_iter().filter(|version| (version.from..version.until).contains(&steps));
        Corrections {
            is_tainted: self.is_tainted,
            patches: current.filter_map(|version| version.copy).collect(),
        }
    }
}
