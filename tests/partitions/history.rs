//! What the clients were told, and the check of it.
//!
//! The model is a counter that remembers who raised it: a list, to which each write adds its own id. A write
//! is told the new length and a read the present one, so the final list shows exactly which writes were lost.

use std::collections::BTreeSet;
use std::time::Instant;

use crate::network::Host;

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub member: Host,
    pub sent: Instant,
    pub returned: Instant,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Confirmed {
        id: u64,
        length: usize,
    },
    /// A write that may or may not have happened. One that was refused is not recorded.
    Unknown {
        id: u64,
    },
    /// On a server that acted as the primary.
    Read {
        length: usize,
    },
}

impl Operation {
    pub fn is_confirmed(&self) -> bool {
        matches!(self.outcome, Outcome::Confirmed { .. })
    }

    pub fn is_read(&self) -> bool {
        matches!(self.outcome, Outcome::Read { .. })
    }

    fn length(&self) -> Option<usize> {
        match self.outcome {
            Outcome::Confirmed { length, .. } | Outcome::Read { length } => Some(length),
            Outcome::Unknown { .. } => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Confirmed writes that are not where they were told.
    pub lost: Vec<Operation>,
    /// Reads that were told less than an operation that had returned before they were sent.
    pub stale: Vec<Operation>,
    /// Confirmed writes that were told no more than such an operation.
    pub misordered: Vec<Operation>,
    /// Ids that the list holds twice, or although their write was refused.
    pub strays: Vec<u64>,
}

impl Findings {
    pub fn are_none(&self) -> bool {
        self.lost.is_empty() && self.stale.is_empty() && self.misordered.is_empty() && self.strays.is_empty()
    }
}

pub fn check(history: &[Operation], list: &[u64]) -> Findings {
    let mut told: Vec<_> = history.iter().filter_map(|one| Some((one.returned, one.length()?))).collect();
    told.sort();
    for index in 1..told.len() {
        told[index].1 = told[index].1.max(told[index - 1].1);
    }
    let most_told_before =
        |time| told[..told.partition_point(|one| one.0 < time)].last().map_or(0, |one| one.1);

    let (mut findings, mut ids) = (Findings::default(), BTreeSet::new());
    for &operation in history {
        let floor = most_told_before(operation.sent);
        match operation.outcome {
            Outcome::Confirmed { id, length } => {
                ids.insert(id);
                findings.lost.extend((list.get(length - 1) != Some(&id)).then_some(operation));
                findings.misordered.extend((length <= floor).then_some(operation));
            }
            Outcome::Unknown { id } => drop(ids.insert(id)),
            Outcome::Read { length } => findings.stale.extend((length < floor).then_some(operation)),
        }
    }
    findings.strays = list.iter().copied().filter(|id| !ids.remove(id)).collect();
    findings
}

#[test]
fn the_check_finds_each_kind_of_wrong() {
    use Outcome::*;
    let start = Instant::now();
    let at = |second| start + std::time::Duration::from_secs(second);
    let history = [
        (0, 1, Confirmed { id: 10, length: 1 }),
        (2, 5, Confirmed { id: 11, length: 2 }),
        (3, 9, Read { length: 1 }),
        (6, 7, Read { length: 1 }),
        (8, 9, Confirmed { id: 12, length: 2 }),
        (8, 9, Unknown { id: 13 }),
        (8, 9, Unknown { id: 14 }),
    ]
    .map(|(sent, returned, outcome)| Operation {
        member: 0,
        sent: at(sent),
        returned: at(returned),
        outcome,
    });
    let findings = check(&history, &[10, 12, 13, 13, 99]);
    let times =
        |found: &[Operation]| found.iter().map(|one| (one.sent - start).as_secs()).collect::<Vec<_>>();
    assert_eq!([times(&findings.lost), times(&findings.stale), times(&findings.misordered)], [[2], [6], [8]]);
    assert_eq!(findings.strays, [13, 99]);
    assert!(check(&history[..3], &[10, 11]).are_none());
}
