//! The model's data at every position of every history. Forks follow from the promotions that the
//! simulation ordered, not from what a server says of its ancestors.

use std::collections::{BTreeMap, HashMap};

use quorate::node::{Id, Offset};

use crate::model::Data;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub history: Id,
    pub offset: Offset,
}

struct Line {
    forked_from: Option<Position>,
    /// An offset that is missing belongs to a sweep, which changes nothing that can be seen.
    versions: BTreeMap<Offset, Data>,
}

#[derive(Default)]
pub struct Histories(HashMap<Id, Line>);

impl Histories {
    pub fn begin(&mut self, history: Id, forked_from: Option<Position>) {
        self.0.entry(history).or_insert(Line { forked_from, versions: BTreeMap::new() });
    }

    pub fn record(&mut self, at: Position, data: Data) {
        self.0.get_mut(&at.history).expect("the history has begun").versions.insert(at.offset, data);
    }

    /// `end`, then the last position that it shares with each history before it.
    fn lineage(&self, end: Position) -> impl Iterator<Item = Position> {
        std::iter::successors(Some(end), |later| {
            let fork = self.0[&later.history].forked_from?;
            Some(Position { offset: fork.offset.min(later.offset), ..fork })
        })
    }

    pub fn data_at(&self, position: Position) -> Data {
        let newest = |at: Position| self.0[&at.history].versions.range(..=at.offset).next_back();
        self.lineage(position).find_map(newest).map(|(_, data)| data.clone()).unwrap_or_default()
    }

    pub fn includes(&self, history: Id, write: Position) -> bool {
        self.lineage(Position { history, offset: Offset::MAX })
            .any(|shared| shared.history == write.history && shared.offset >= write.offset)
    }

    pub fn has_writes_after(&self, position: Position) -> bool {
        self.0[&position.history].versions.range(position.offset.next()..).next().is_some()
    }
}
