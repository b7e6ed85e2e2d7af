//! What the clients were told of each write, and the check of a copy against that.

use std::collections::{BTreeMap, BTreeSet};

/// A copy's keys and values.
pub type Contents = BTreeMap<String, String>;

/// It sets `parts` keys, which no other write touches, from nothing to 1.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub id: u64,
    pub parts: usize,
    pub connection: u64,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Refused,
    Unknown,
    /// It had its reply, but `WAIT` counted no replica.
    Answered,
    Confirmed,
}

impl Write {
    pub fn keys(self) -> impl Iterator<Item = String> {
        (0..self.parts).map(move |part| format!("{}:{part}", self.id))
    }

    pub fn parts_in(&self, contents: &Contents) -> usize {
        self.keys().filter(|key| contents.contains_key(key)).count()
    }
}

/// The ids of the writes that are wrong, in each way.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub lost: Vec<u64>,
    /// Answered but not confirmed, which some faults may take.
    pub dropped: Vec<u64>,
    pub torn: Vec<u64>,
    /// There, although an earlier write of the same connection is not.
    pub after_a_gap: Vec<u64>,
    /// Keys that were written twice, by a write that was refused, or by none.
    pub strays: Vec<String>,
}

/// `writes` has those of each connection in their order.
pub fn check(writes: &[Write], contents: &Contents) -> Findings {
    let (mut findings, mut broken) = (Findings::default(), BTreeSet::new());
    let writes = || writes.iter().filter(|write| write.outcome != Outcome::Refused);
    for write in writes() {
        let found = write.parts_in(contents);
        if found > 0 && broken.contains(&write.connection) {
            findings.after_a_gap.push(write.id);
        }
        if found < write.parts {
            broken.insert(write.connection);
            findings.torn.extend((found > 0).then_some(write.id));
            findings.lost.extend((write.outcome == Outcome::Confirmed).then_some(write.id));
            findings.dropped.extend((write.outcome == Outcome::Answered).then_some(write.id));
        }
    }
    let expected: BTreeSet<_> = writes().flat_map(|write| write.keys()).collect();
    let strays = contents.iter().filter(|&(key, value)| value != "1" || !expected.contains(key));
    findings.strays = strays.map(|(key, _)| key.clone()).collect();
    findings
}

#[test]
fn the_check_finds_each_kind_of_wrong() {
    use Outcome::*;
    let writes = [(0, Confirmed), (0, Confirmed), (0, Answered), (1, Unknown), (2, Refused), (3, Answered)];
    let writes =
        (0..).zip(writes).map(|(id, (connection, outcome))| Write { id, parts: 2, connection, outcome });
    let contents = [("0:0", 1), ("0:1", 2), ("2:0", 1), ("2:1", 1), ("3:1", 1), ("4:0", 1), ("9:0", 1)];
    let contents = contents.map(|(key, value)| (key.to_string(), value.to_string())).into();
    let strays = ["0:1", "4:0", "9:0"].map(String::from).into();
    assert_eq!(
        check(&writes.collect::<Vec<_>>(), &contents),
        Findings { lost: vec![1], dropped: vec![5], torn: vec![3], after_a_gap: vec![2], strays }
    );
}
