//! Carries out a request on a primary's data, with every slice held. One that fails has changed nothing.

use std::sync::Arc;
use std::time::Duration;

use super::plan::SLOTS_GONE;
use super::{Answer, Failure, Request, Standing};
use crate::base::time::{Moment, UnixMs};
use crate::store::slots::{
    Arrival, Attempt, ClusterId, GroupName, Handover, Holdings, Import, SEIZURE, SlotMap, SlotSet,
};
use crate::store::{Effect, Keyspace};

/// A source that has been silent for this long has given up, or died.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(10);
const MAX_STEP: usize = 4 << 20;

/// What the store does not know.
pub struct Facts<'a> {
    pub group: &'a str,
    pub now: Moment,
    /// How many more bytes it could hold.
    pub room: usize,
    pub is_out_of_memory: bool,
    /// Whether something that was popped from a frozen slot may yet go back.
    pub has_unsent_pops: bool,
}

type Outcome<T = Answer> = Result<T, Failure>;

fn passing<T>(why: &str) -> Outcome<T> {
    Err(Failure::Passing(why.into()))
}

/// The caller installs the libraries among `effects`, and runs the commands of a `Repeat`.
pub fn serve(keys: &mut Keyspace, request: Request, effects: &[u8], facts: &Facts) -> Outcome {
    let holdings = keys.holdings().filter(|holdings| *holdings.group == *facts.group).cloned();
    match (request, holdings) {
        (Request::Sync, _) => Ok(Answer::default()),
        (Request::Show, holdings) => {
            Ok(Answer { standing: Some(standing(keys, holdings)), ..Answer::default() })
        }
        (Request::Join { cluster, map }, holdings) => join(keys, holdings.as_deref(), cluster, &map, facts),
        (request, Some(holdings)) => Desk { keys, holdings: &holdings, facts }.serve(request, effects),
        (_, None) => passing("it has not joined the cluster yet"),
    }
}

fn standing(keys: &Keyspace, holdings: Option<Arc<Holdings>>) -> Standing {
    let in_use = || keys.all_tables().filter(|(_, table)| !table.is_empty()).map(|(db, _)| db);
    let has_litter = holdings.as_ref().is_some_and(|holdings| keys.count_in(&litter(keys, holdings)) > 0);
    Standing {
        has_keys: in_use().next().is_some(),
        other_database: in_use().filter(|&db| db > 0).min(),
        is_untidy: has_litter || keys.arrival().is_some(),
        holdings,
    }
}

/// The slots whose keys may be deleted.
fn litter(keys: &Keyspace, holdings: &Holdings) -> SlotSet {
    let unowned = &(&SlotSet::all() - &holdings.owned) - &holdings.stranded;
    keys.arrival().map_or_else(|| unowned.clone(), |arrival| &unowned - &arrival.slots)
}

fn join(
    keys: &mut Keyspace,
    former: Option<&Holdings>,
    cluster: ClusterId,
    map: &SlotMap,
    facts: &Facts,
) -> Outcome {
    let Standing { has_keys, other_database, .. } = standing(keys, None);
    let mut holdings = Holdings::new(cluster, facts.group.into()).with(map);
    if former.is_some_and(|former| former.cluster == cluster || has_keys || former.outgoing.is_some()) {
        return passing("it is in a cluster already");
    }
    if other_database.is_some() || has_keys && holdings.owned.is_empty() {
        return passing("it has keys that the cluster has no place for");
    }
    if has_keys {
        holdings.stranded = &SlotSet::all() - &holdings.owned;
    }
    keys.set_arrival(None);
    keys.set_holdings(&holdings);
    Ok(Answer::default())
}

struct Desk<'d, 'k> {
    keys: &'d mut Keyspace<'k>,
    holdings: &'d Holdings,
    facts: &'d Facts<'d>,
}

impl Desk<'_, '_> {
    fn serve(mut self, request: Request, effects: &[u8]) -> Outcome {
        match request {
            Request::Show | Request::Sync | Request::Join { .. } => unreachable!("they need no holdings"),
            Request::Clear { cursor, count } => return Ok(self.clear(cursor, count)),
            Request::Open { attempt, slots } => return self.open(attempt, slots),
            Request::Read { attempt, len, is_last } => return self.read(attempt, len, is_last),
            Request::Freeze { attempt, target } => return self.freeze(attempt, target),
            Request::Settle { cluster, handover } => return self.settle(cluster, &handover),
            Request::Learn { map } => self.learn(&map)?,
            Request::Leave => self.leave()?,
            Request::Close { attempt, is_given } => self.close(attempt, is_given),
            Request::Begin { cluster, attempt, source, slots, bytes } => {
                self.begin(cluster, Arrival { attempt, source, slots }, bytes)?
            }
            Request::Put { attempt } => self.put(attempt, effects)?,
            Request::Commit { attempt, version, time } => {
                self.commit(attempt, version, UnixMs(time), effects)?
            }
            Request::Follow(import) => self.follow(import)?,
            Request::Repeat { attempt } => self.import_of(attempt).and_then(|_| self.require_memory())?,
            Request::Finish { attempt } => self.end_import(self.import_of(attempt)?.id),
            Request::Abandon { id } => self.abandon(id),
        }
        Ok(Answer::default())
    }

    fn learn(&mut self, map: &SlotMap) -> Outcome<()> {
        let news = self.holdings.news_in(map);
        let mut holdings = self.holdings.with(&news);
        if holdings == *self.holdings {
            return Ok(());
        }
        self.keys.set_arrival(None);
        // What a move has left of them is only a part, and may be out of date.
        if news.newest_version() >= SEIZURE
            && self.keys.count_in(&(&holdings.owned & &litter(self.keys, self.holdings))) > 0
        {
            return passing("it is clearing what a move has left of those slots; try again");
        }
        holdings.stranded = &holdings.stranded | &(&self.holdings.owned - &holdings.owned);
        holdings.outgoing = holdings
            .outgoing
            .take()
            .map(|handover| Handover { slots: &handover.slots - &handover.seized_in(&news), ..handover })
            .filter(|rest| !rest.slots.is_empty());
        self.keys.close_outflow();
        self.keys.set_holdings(&holdings);
        Ok(())
    }

    fn leave(&mut self) -> Outcome<()> {
        if !self.holdings.owned.is_empty() {
            return Err(Failure::Lasting("the group still has slots; send CLUSTER DRAIN first".into()));
        }
        self.keys.set_arrival(None);
        self.keys.set_holdings(&Holdings { has_left: true, ..self.holdings.clone() });
        Ok(())
    }

    fn has_live_arrival(&mut self) -> bool {
        self.keys.arrival().is_some() && self.facts.now.since(*self.keys.last_piece_at()) < ARRIVAL_PATIENCE
    }

    fn clear(&mut self, cursor: u64, count: usize) -> Answer {
        if !self.has_live_arrival() {
            self.keys.set_arrival(None);
        }
        let slots = litter(self.keys, self.holdings);
        let cursor = self.keys.clear_slots(&slots, cursor, count.min(MAX_STEP));
        Answer { cursor, has_more: self.keys.count_in(&slots) > 0, ..Answer::default() }
    }

    fn open(&mut self, attempt: Attempt, slots: SlotSet) -> Outcome {
        if self.holdings.outgoing.is_some() || self.holdings.import.is_some() {
            return passing("the source is not ready to give those slots");
        }
        // The move was ordered by an old map, as a restored etcd has.
        if !(&slots - &self.holdings.owned).is_empty() {
            return Err(Failure::Lasting(SLOTS_GONE.into()));
        }
        let (keys, bytes) = (self.keys.count_in(&slots), self.keys.size_of_slots(&slots));
        self.keys.close_outflow();
        self.keys.open_outflow(attempt, slots);
        Ok(Answer { keys, bytes, ..Answer::default() })
    }

    fn outflowing(&self, attempt: Attempt) -> Outcome<SlotSet> {
        self.keys.outflowing(attempt).map_or_else(
            || passing("the source was flushed, or has changed its role"),
            |slots| Ok(slots.clone()),
        )
    }

    fn read(&mut self, attempt: Attempt, len: usize, is_last: bool) -> Outcome {
        self.outflowing(attempt)?;
        let Some(chunk) = self.keys.read_outflow(len.clamp(1, MAX_STEP)) else {
            return passing("the slots are written faster than the target takes them");
        };
        Ok(Answer {
            has_more: chunk.has_more || is_last && self.facts.has_unsent_pops,
            keys: chunk.keys,
            bytes: chunk.backlog,
            effects: chunk.effects,
            time: self.keys.now.0,
            ..Answer::default()
        })
    }

    fn freeze(&mut self, attempt: Attempt, target: GroupName) -> Outcome {
        let slots = self.outflowing(attempt)?;
        let version = self.holdings.map.within(&slots).newest_version() + 1;
        let handover = Some(Handover { attempt, slots, target, version });
        self.keys.set_holdings(&Holdings { outgoing: handover.clone(), ..self.holdings.clone() });
        Ok(Answer { handover, ..Answer::default() })
    }

    fn close(&mut self, attempt: Attempt, is_given: bool) {
        if self.keys.outflowing(attempt).is_some() {
            self.keys.close_outflow();
        }
        if let Some(Handover { slots, target, version, .. }) =
            self.holdings.outgoing.as_ref().filter(|open| open.attempt == attempt)
        {
            let news = if is_given { SlotMap::of(slots, target, *version) } else { SlotMap::default() };
            self.keys.set_holdings(&Holdings { outgoing: None, ..self.holdings.with(&news) });
        }
    }

    fn require_cluster(&self, cluster: ClusterId) -> Outcome<()> {
        if cluster == self.holdings.cluster { Ok(()) } else { passing("the target is in another cluster") }
    }

    fn begin(&mut self, cluster: ClusterId, arrival: Arrival, bytes: usize) -> Outcome<()> {
        self.require_cluster(cluster)?;
        if self.holdings.has_left {
            return Err(Failure::Lasting("the target has left the cluster".into()));
        }
        let is_occupied =
            self.has_live_arrival() && self.keys.arrival().is_some_and(|open| open.source != arrival.source);
        if is_occupied
            || self.holdings.import.is_some()
            || !(&arrival.slots & &self.holdings.owned).is_empty()
        {
            return passing("the target is busy with another move");
        }
        self.keys.set_arrival(None);
        if self.keys.count_in(&(&arrival.slots & &self.holdings.stranded)) > 0 {
            let why =
                "the target has hidden keys of those slots from before a restore; save them, and flush it";
            return Err(Failure::Lasting(why.into()));
        }
        if self.keys.count_in(&litter(self.keys, self.holdings)) > 0 {
            return passing("the target is clearing what an earlier move has left");
        }
        if bytes > self.facts.room {
            let [needed, room] = [bytes, self.facts.room].map(|bytes| bytes >> 10);
            return Err(Failure::Lasting(format!(
                "the target lacks the memory: the slots take about {needed} KiB, and it has {room} KiB"
            )));
        }
        if !(&arrival.slots & &self.holdings.stranded).is_empty() {
            self.keys.set_holdings(&Holdings {
                stranded: &self.holdings.stranded - &arrival.slots,
                ..self.holdings.clone()
            });
        }
        self.keys.set_arrival(Some(arrival));
        *self.keys.last_piece_at() = self.facts.now;
        Ok(())
    }

    fn arrival(&self, attempt: Attempt) -> Outcome<Arc<Arrival>> {
        let arrival = self.keys.arrival().filter(|arrival| arrival.attempt == attempt);
        arrival.cloned().map_or_else(|| passing("the target was flushed, or has changed its role"), Ok)
    }

    fn require_memory(&self) -> Outcome<()> {
        if self.facts.is_out_of_memory {
            Err(Failure::Lasting("the target has reached its maxmemory".into()))
        } else {
            Ok(())
        }
    }

    fn put(&mut self, attempt: Attempt, effects: &[u8]) -> Outcome<()> {
        let slots = match self.import_of(attempt) {
            Ok(_) => self.holdings.owned.clone(),
            Err(_) => self.arrival(attempt)?.slots.clone(),
        };
        self.require_memory()?;
        if !self.keys.take_in(effects, &slots) {
            return Err(Failure::Lasting("the target cannot read what the source sends; upgrade it".into()));
        }
        *self.keys.last_piece_at() = self.facts.now;
        Ok(())
    }

    fn commit(&mut self, attempt: Attempt, version: u64, time: UnixMs, effects: &[u8]) -> Outcome<()> {
        let arrival = self.arrival(attempt)?;
        if self.holdings.map.within(&arrival.slots).newest_version() >= version {
            return passing("the source's map is out of date");
        }
        self.put(attempt, effects)?;
        self.keys.set_arrival(None);
        if time > self.keys.now {
            self.keys.expire_as_of(time, &arrival.slots);
        }
        self.keys.set_holdings(&self.holdings.with(&SlotMap::of(
            &arrival.slots,
            &self.holdings.group,
            version,
        )));
        Ok(())
    }

    fn settle(&mut self, cluster: ClusterId, handover: &Handover) -> Outcome {
        let Handover { attempt, slots, version, .. } = handover;
        self.require_cluster(cluster)?;
        if self.arrival(*attempt).is_ok() {
            self.keys.set_arrival(None);
        }
        if !handover.seized_in(&self.holdings.map).is_empty() {
            return passing("some of the slots have been taken by force, which the map will show");
        }
        let is_taken = (slots - &self.holdings.map.slots_where(|span| span.version >= *version)).is_empty();
        Ok(Answer { is_taken, ..Answer::default() })
    }

    fn import_of(&self, attempt: Attempt) -> Outcome<&Import> {
        self.holdings
            .import
            .as_ref()
            .filter(|import| import.attempt == attempt)
            .map_or_else(|| passing("that import has ended"), Ok)
    }

    fn follow(&mut self, import: Import) -> Outcome<()> {
        let is_again = self.holdings.import.as_ref().is_some_and(|known| known.id == import.id);
        if import.id <= self.holdings.last_import || self.holdings.outgoing.is_some() {
            return passing("that import has ended, or a move is under way");
        }
        if !is_again
            && (self.keys.tables(0).any(|table| !table.is_empty()) || !self.keys.libraries().is_empty())
        {
            return Err(Failure::Lasting(
                "it has keys or functions, and an import needs an empty cluster".into(),
            ));
        }
        self.drop_imported();
        self.keys.set_holdings(&Holdings { import: Some(import), ..self.holdings.clone() });
        Ok(())
    }

    fn abandon(&mut self, id: u64) {
        if self.holdings.import.as_ref().is_some_and(|import| import.id == id) {
            self.drop_imported();
            self.end_import(id);
        }
    }

    fn drop_imported(&mut self) {
        self.keys.write(Effect::Flush { db: 0 });
        self.keys.write(Effect::FlushLibraries);
    }

    fn end_import(&mut self, id: u64) {
        self.keys.set_holdings(&Holdings { import: None, last_import: id, ..self.holdings.clone() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{KeyHasher, Rules, ShardSet, Slice, Workspace};

    #[test]
    fn a_move_of_slots_that_have_gone_fails_for_good() {
        let mut space = Workspace::new(vec![Some(Box::new(Slice::new(KeyHasher::new([7; 4]))))]);
        let rules = Rules::default();
        let mut keys = Keyspace::new(&mut space, ShardSet::of(0), UnixMs(0), &rules);
        let facts =
            Facts { group: "a", now: Moment(0), room: 0, is_out_of_memory: false, has_unsent_pops: false };
        let mut failure_of = |request| serve(&mut keys, request, &[], &facts).err();
        let open = |slots| Request::Open { attempt: Attempt(1), slots };

        let map = SlotMap::of(&(0..100).collect(), &"a".into(), 1);
        assert_eq!(failure_of(Request::Join { cluster: ClusterId(1, 1), map }), None);
        assert_eq!(failure_of(open((50..101).collect())), Some(Failure::Lasting(SLOTS_GONE.into())));
        assert_eq!(failure_of(open((50..100).collect())), None);
    }
}
