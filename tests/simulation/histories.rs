//! The model's data at every position of every history. A server says where it has forked, since
//! it may first take writes from others. Reading all of its data then shows whether that is true.

use std::collections::{BTreeMap, HashMap};

use quorate::base::{History, Id, Offset};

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
    pub fn begin(&mut self, history: &History) {
        let forked_from =
            history.ancestors.first().map(|parent| Position { history: parent.id, offset: parent.end });
        self.0.entry(history.id).or_insert(Line { forked_from, versions: BTreeMap::new() });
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

    /// Whether the writes up to `earlier` are a beginning of those up to `end`.
    pub fn holds(&self, end: Position, earlier: Position) -> bool {
        let is_shared = |theirs: Position| {
            self.lineage(end).any(|ours| ours.history == theirs.history && ours.offset >= theirs.offset)
        };
        earlier.offset == Offset(0)
            || self.lineage(earlier).take_while(|same| same.offset == earlier.offset).any(is_shared)
    }

    pub fn has_writes_after(&self, position: Position) -> bool {
        self.0[&position.history].versions.range(position.offset.next()..).next().is_some()
    }
}
