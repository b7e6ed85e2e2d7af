//! Which volumes continue one another, how far each counts, and which offset a time names.

use std::cmp::Reverse;

use super::times::{Mark, REPEAT_AFTER_MS};
use super::volume::Volume;
use crate::base::time::UnixMs;
use crate::base::{History, Offset};
use crate::group::is_later_epoch;

/// A server whose marks are further apart has been stopped or cut off.
const LONGEST_SILENCE_MS: i64 = 2 * REPEAT_AFTER_MS;
/// Outside a group, a primary that is written to for so much longer than its successor may never have been replaced.
const RIVALRY_MS: i64 = 10_000;

/// A volume, as far as no failover has dropped its writes.
pub struct Stretch {
    pub volume: Volume,
    /// Where the line leaves the volume's history.
    limit: Offset,
}

impl Stretch {
    pub fn end(&self) -> Offset {
        self.volume.last().offset.min(self.limit)
    }

    fn holds(&self, offset: Offset) -> bool {
        (self.volume.start()..=self.end()).contains(&offset)
    }

    /// The last mark up to that time, and the one after it.
    fn around(&self, time: UnixMs) -> (Option<&Mark>, Option<&Mark>) {
        let marks = &self.volume.marks;
        let (before, after) = marks.split_at(marks.partition_point(|mark| mark.time <= time));
        (before.last(), after.first().or(before.last().filter(|mark| mark.time == time)))
    }

    fn offset_as_primary(&self, time: UnixMs) -> Option<Offset> {
        let (Some(before), Some(after)) = self.around(time) else { return None };
        (before.is_primarys && after.is_primarys && after.offset < self.limit).then_some(before.offset)
    }

    /// Whether its server knew of no further write at that time, and would have.
    fn bears_out(&self, offset: Offset, time: UnixMs) -> bool {
        let (before, Some(after)) = self.around(time) else { return false };
        let was_in_step =
            after.time.0.saturating_sub(before.map_or(time, |before| before.time).0) <= LONGEST_SILENCE_MS;
        // A replica that is back has its old offset until it has caught up.
        let is_telling = |mark: &&Mark| {
            mark.is_primarys
                || mark.offset > offset
                || mark.time.0.saturating_sub(after.time.0) >= REPEAT_AFTER_MS
        };
        let telling = self.volume.marks.iter().skip_while(|mark| mark.time < after.time).find(is_telling);
        self.holds(offset)
            && (was_in_step || telling.is_some_and(|mark| mark.is_primarys || mark.offset <= offset))
    }
}

/// The volumes, from any servers, of data that has one origin. Within it an offset names one state.
pub struct Line(pub Vec<Stretch>);

impl Line {
    pub fn ends(&self) -> UnixMs {
        self.0.iter().map(|stretch| stretch.volume.last().time).max().unwrap_or_default()
    }

    pub fn last_offset(&self) -> Offset {
        self.in_order().iter().map(|stretch| stretch.end()).max().unwrap_or_default()
    }

    /// By the primary's clock, if the archive has its marks. `None` if writes before that time may be missing.
    pub fn offset_at(&self, time: UnixMs) -> Option<Offset> {
        let reached = |stretch: &Stretch| {
            Some(stretch.around(time).0?.offset.min(stretch.limit)).filter(|&offset| stretch.holds(offset))
        };
        self.0.iter().filter_map(|stretch| stretch.offset_as_primary(time)).max().or_else(|| {
            let offset = self.0.iter().filter_map(reached).max()?;
            self.0.iter().any(|stretch| stretch.bears_out(offset, time)).then_some(offset)
        })
    }

    pub fn in_order(&self) -> Vec<&Stretch> {
        let mut stretches: Vec<_> = self.0.iter().filter(|stretch| stretch.holds(stretch.end())).collect();
        stretches.sort_by_key(|stretch| stretch.volume.start());
        stretches
    }

    /// Those with the least to replay come first.
    pub fn holders_of(&self, offset: Offset) -> Vec<&Volume> {
        let mut holders: Vec<_> =
            self.0.iter().filter(|stretch| stretch.holds(offset)).map(|stretch| &stretch.volume).collect();
        holders.sort_by_key(|volume| Reverse(volume.start()));
        holders
    }

    /// Whether its servers have given all of its data up for the other's, as for a copy of a Redis.
    pub fn is_replaced_by(&self, other: &Line) -> bool {
        let mut ancestors = other.0.iter().flat_map(|stretch| &stretch.volume.history.ancestors);
        ancestors.any(|ancestor| ancestor.end == Offset(0) && ancestor.id == self.0[0].volume.history.id)
    }

    /// The history that nobody has left is what has counted. Each other counts as far as it agrees with a later one.
    pub fn all_of(volumes: Vec<Volume>) -> Vec<Line> {
        let mut lines = Vec::<Vec<(Branch, Offset)>>::new();
        for branch in Branch::latest_first(volumes) {
            let agreed = |line: &[(Branch, Offset)]| {
                let shared = |(later, limit): &(Branch, Offset)| {
                    Some(later.history().kinship(branch.history())?.shared.min(*limit))
                };
                let limit = line.iter().filter_map(shared).max().filter(|&limit| limit > Offset(0))?;
                (!branch.rivals(&line[0].0, limit)).then_some(limit)
            };
            match lines.iter_mut().find_map(|line| Some((agreed(line)?, line))) {
                Some((limit, line)) => line.push((branch, limit)),
                None => lines.push(vec![(branch, Offset::MAX)]),
            }
        }
        let stretches = |(branch, limit): (Branch, Offset)| {
            branch.0.into_iter().map(move |volume| Stretch { volume, limit })
        };
        let mut lines: Vec<_> =
            lines.into_iter().map(|line| Line(line.into_iter().flat_map(stretches).collect())).collect();
        lines.sort_by_key(|line| Reverse(line.ends()));
        lines
    }
}

/// The volumes that end in one history. The first is the one that was first to have its last write.
struct Branch(Vec<Volume>);

impl Branch {
    fn latest_first(mut volumes: Vec<Volume>) -> Vec<Branch> {
        volumes.sort_by_key(|volume| (volume.history.id, Reverse(volume.last().offset), volume.written_at()));
        let mut branches = Vec::<Branch>::new();
        for volume in volumes {
            match branches.last_mut().filter(|branch| branch.history().id == volume.history.id) {
                Some(branch) => branch.0.push(volume),
                None => branches.push(Branch(vec![volume])),
            }
        }
        // Clocks decide only what the histories do not.
        branches.sort_by_key(|branch| Reverse(branch.0[0].written_at()));
        for place in 0..branches.len() {
            let rest = &mut branches[place..];
            let latest = rest.iter().position(|branch| !rest.iter().any(|other| other.succeeds(branch)));
            rest[..=latest.unwrap_or(0)].rotate_right(1);
        }
        branches
    }

    fn history(&self) -> &History {
        &self.0[0].history
    }

    fn succeeds(&self, other: &Branch) -> bool {
        let (own, theirs) = (self.history(), other.history());
        is_later_epoch(own.id, theirs.id)
            || own.ancestors.iter().any(|ancestor| ancestor.id == theirs.id)
                && own.kinship(theirs).is_some_and(|kinship| !kinship.is_same_primary)
    }

    fn rivals(&self, successor: &Branch, shared: Offset) -> bool {
        let (own, theirs) = (&self.0[0], &successor.0[0]);
        own.last().offset > shared
            && !is_later_epoch(theirs.history.id, own.history.id)
            && own.written_at().0.saturating_sub(theirs.written_at().0) > RIVALRY_MS
    }
}

#[cfg(test)]
mod tests {
    use super::super::index::{Contents, Index};
    use super::super::times;
    use super::*;
    use crate::base::{Fork, Id};

    fn id(group: u8, epoch: u64) -> Id {
        Id::parse(format!("{group:016x}{epoch:016x}00000000").as_bytes()).unwrap()
    }

    /// Each mark is a second and an offset, and then a `p` if it is a primary's.
    fn volume(history: &History, marks: &str) -> Volume {
        let lines: String = marks.split(", ").map(|mark| mark.replacen(' ', "000 ", 1) + ";\n").collect();
        let (history, marks) = times::parse(format!("history {history};\n{lines}").as_bytes()).unwrap();
        let contents =
            Contents { group: String::new(), base: None, start: marks[0].offset, generations: Vec::new() };
        let index = Index { contents, lengths: Default::default(), times_checksum: 0, written_at: 0 };
        Volume { path: Default::default(), index, history, marks }
    }

    fn ends(volumes: Vec<Volume>) -> Vec<u64> {
        Line::all_of(volumes).iter().map(|line| line.last_offset().0).collect()
    }

    fn at(volumes: Vec<Volume>, second: i64) -> Option<u64> {
        Line::all_of(volumes)[0].offset_at(UnixMs(second * 1000)).map(|offset| offset.0)
    }

    #[test]
    fn a_primary_that_was_replaced_never_counts_however_late_its_marks() {
        let first = History::new(id(1, 1));
        let [second, third] = [2, 3].map(|epoch| first.fork(id(1, epoch), Offset(100), Fork::Promotion));
        let old = || volume(&first, "1 0 p, 90 103 p, 999 103 p");
        assert_eq!(ends(vec![old(), volume(&second, "1 0, 20 500 p")]), [500]);
        assert_eq!(
            ends(vec![old(), volume(&second, "1 0, 50 500 p"), volume(&third, "1 0, 30 101 p")]),
            [101]
        );
        assert_eq!(at(vec![old(), volume(&second, "1 0, 20 500 p")], 100), None);
    }

    #[test]
    fn outside_a_group_one_that_is_written_to_for_much_longer_is_a_rival() {
        let first = History::new(id(1, 0));
        let promoted = || volume(&first.fork(id(2, 0), Offset(100), Fork::Promotion), "1 0, 20 100 p");
        assert_eq!(ends(vec![volume(&first, "1 0 p, 22 103 p, 999 103 p"), promoted()]), [100]);
        assert_eq!(ends(vec![volume(&first, "1 0 p, 999 103 p"), promoted()]), [103, 100]);
        let restarted = volume(&first.fork(id(2, 0), Offset(100), Fork::Restart), "1 0, 20 100 p, 99 100 p");
        assert_eq!(ends(vec![volume(&first, "1 0, 22 103"), restarted]), [103]);
    }

    #[test]
    fn a_time_goes_by_the_primary_and_by_no_replica_that_was_away() {
        let history = History::new(id(1, 1));
        let primary = || volume(&history, "1 0 p, 40 10 p, 45 20 p, 900 30 p");
        assert_eq!(at(vec![primary(), volume(&history, "1 0, 10 10, 15 20")], 42), Some(10));
        assert_eq!(at(vec![primary()], 500), Some(20));
        let replica = || vec![volume(&history, "1 0, 40 10, 45 20, 900 20, 901 30, 2000 30, 2005 30")];
        assert_eq!(
            [42, 500, 1000, 2006].map(|second| at(replica(), second)),
            [Some(10), None, Some(30), None]
        );
    }
}
