//! A server's replicas: those that are connected, and those that have been lately.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Moment;
use crate::base::{ClientId, MemberId, Offset};
use crate::net::Endpoint;
use crate::replication::{Outdated, Replica};

/// A replica that has been gone for this long is no longer asked for writes.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
const MAX_ABSENT: usize = 16;
const MAX_OUTDATED: usize = 64;

#[derive(Clone, Default)]
pub struct Replicas {
    /// Some may have been dropped since the last barrier.
    attached: Vec<Arc<Replica>>,
    /// In a group, the only ones whose acknowledgements count.
    voters: Option<Vec<MemberId>>,
    known: Vec<KnownReplica>,
    /// Oldest first. Each would otherwise take one full sync after another, up to the next write that it cannot.
    outdated: Vec<Outdated>,
}

#[derive(Clone, Debug)]
struct KnownReplica {
    address: Endpoint,
    last_heard: Moment,
    /// These two are of its last connection.
    client: Option<ClientId>,
    acknowledged: Offset,
}

impl KnownReplica {
    fn note_links(&mut self, replicas: &[Arc<Replica>]) {
        for replica in replicas.iter().filter(|replica| replica.address == self.address) {
            self.last_heard = self.last_heard.max(replica.last_heard());
            (self.client, self.acknowledged) =
                (Some(replica.session.id), replica.acknowledged().unwrap_or(replica.start));
        }
    }
}

/// A replica that is connected, or has been lately.
pub struct ReplicaStatus<'a> {
    pub address: &'a Endpoint,
    /// Of its present or last connection. It has none if it has not been back since this server's start or promotion.
    pub client: Option<ClientId>,
    pub is_connected: bool,
    pub is_online: bool,
    pub acknowledged: Offset,
    pub last_heard: Moment,
}

impl Replicas {
    pub fn attach(&mut self, replica: Arc<Replica>) {
        self.outdated.retain(|known| known.address != replica.address);
        self.attached.push(replica);
    }

    #[inline]
    pub fn attached(&self) -> &[Arc<Replica>] {
        &self.attached
    }

    pub fn live(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.attached.iter().filter(|replica| !replica.is_dropped())
    }

    pub fn drop_all(&mut self, why: &str) {
        self.attached.drain(..).for_each(|replica| replica.drop_links(why));
    }

    /// Those that have turned out to be too old for this server's writes.
    pub fn outdated(&self) -> impl Iterator<Item = &Outdated> {
        self.outdated.iter().chain(self.attached.iter().filter_map(|replica| replica.outdated()))
    }

    pub fn is_outdated(&self, address: &Endpoint) -> bool {
        self.outdated().any(|outdated| outdated.address == *address)
    }

    pub fn note_outdated(&mut self, outdated: Outdated) {
        self.outdated.retain(|known| known.run_id != outdated.run_id);
        self.outdated.drain(..self.outdated.len().saturating_sub(MAX_OUTDATED - 1));
        self.outdated.push(outdated);
    }

    pub fn count_only(&mut self, voters: Vec<MemberId>) {
        self.voters = Some(voters);
    }

    #[inline]
    fn counted(&self) -> impl Iterator<Item = &Arc<Replica>> {
        let is_voter = |replica: &Replica, voters: &[MemberId]| {
            replica.member.is_some_and(|member| voters.contains(&member))
        };
        self.attached
            .iter()
            .filter(move |replica| self.voters.as_ref().is_none_or(|voters| is_voter(replica, voters)))
    }

    /// How many hold everything up to `position`.
    pub fn confirmations(&self, position: Offset) -> usize {
        self.counted().filter(|replica| replica.confirmed() >= Some(position)).count()
    }

    /// How many have synced it to disk.
    pub fn synced_copies(&self, position: Offset) -> usize {
        self.counted().filter(|replica| replica.synced() >= Some(position)).count()
    }

    /// Those that count for `min-replicas-to-write`.
    pub fn heard_within(&self, max_lag: Duration, now: Moment) -> usize {
        self.attached
            .iter()
            .filter(|replica| replica.confirmed().is_some() && now.since(replica.last_heard()) <= max_lag)
            .count()
    }

    /// What `progress` gives for each, from the highest down.
    pub fn ranked(&self, progress: fn(&Replica) -> Option<Offset>) -> Vec<Offset> {
        let mut offsets: Vec<Offset> = self.counted().filter_map(|replica| progress(replica)).collect();
        offsets.sort_unstable_by_key(|&offset| Reverse(offset));
        offsets
    }

    pub fn known_addresses(&self) -> impl Iterator<Item = &Endpoint> {
        self.known.iter().map(|known| &known.address)
    }

    pub fn remember(&mut self, address: &Endpoint, last_heard: Moment) {
        match self.known.iter_mut().find(|known| known.address == *address) {
            Some(known) => known.last_heard = known.last_heard.max(last_heard),
            None => self.known.push(KnownReplica {
                address: address.clone(),
                last_heard,
                client: None,
                acknowledged: Offset(0),
            }),
        }
    }

    /// The same for one that is expected to connect.
    pub fn expect(&mut self, address: &Endpoint, now: Moment) {
        self.remember(address, now);
        self.known.iter_mut().filter(|known| known.address == *address).for_each(|known| known.client = None);
    }

    pub fn is_expected(&self, address: &Endpoint) -> bool {
        self.known.iter().any(|known| known.address == *address && known.client.is_none())
            && self.attached.iter().all(|replica| replica.address != *address)
    }

    /// Forgets the links of those that have gone, and in time their addresses.
    pub fn forget_the_departed(&mut self, now: Moment) {
        self.known.iter_mut().for_each(|known| known.note_links(&self.attached));
        for departed in self.attached.extract_if(.., |replica| replica.is_dropped()).collect::<Vec<_>>() {
            departed.outdated().into_iter().for_each(|outdated| self.note_outdated(outdated.clone()));
        }
        self.known.retain(|known| now.since(known.last_heard) < REMEMBERED_FOR);
        if self.known.len() > self.attached.len() + MAX_ABSENT {
            self.known.sort_by_key(|known| Reverse(known.last_heard));
            self.known.truncate(self.attached.len() + MAX_ABSENT);
        }
    }

    pub fn statuses(&self) -> impl Iterator<Item = ReplicaStatus<'_>> {
        let connected = self.live().map(|replica| ReplicaStatus {
            address: &replica.address,
            client: Some(replica.session.id),
            is_connected: true,
            is_online: replica.confirmed().is_some(),
            acknowledged: replica.acknowledged().unwrap_or(replica.start),
            last_heard: replica.last_heard(),
        });
        let absent =
            self.known.iter().filter(|known| self.live().all(|replica| replica.address != known.address));
        connected.chain(absent.map(|known| {
            let mut updated = known.clone();
            updated.note_links(&self.attached);
            let KnownReplica { client, acknowledged, last_heard, .. } = updated;
            ReplicaStatus {
                address: &known.address,
                client,
                is_connected: false,
                is_online: false,
                acknowledged,
                last_heard,
            }
        }))
    }
}
