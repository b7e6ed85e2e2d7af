//! What etcd holds for a cluster: a listing that each group's primary keeps up, and the plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{News, Plan, mirror};
use crate::base::MemberId;
use crate::group::{MAX_MEMBERS, MemberOutlook, Outlook};
use crate::net::{Contact, Endpoint};
use crate::store::slots::{ClusterId, GroupName, Holdings, SlotMap};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub member: MemberId,
    /// For other servers.
    pub address: Endpoint,
    pub contact: Contact,
    pub is_primary: bool,
    /// Whether clients may be sent to it.
    pub is_up: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub cluster: ClusterId,
    pub nodes: Vec<Node>,
    /// Its slots, and those that it has given to a group which does not list them yet.
    pub map: SlotMap,
    /// The moves from it that have been given up, by id, each with the cause.
    pub failures: BTreeMap<u64, String>,
    /// How far it is with the plan's import.
    pub import: String,
    pub last_import: u64,
}

/// One server's copy. It keeps what etcd has lost, for as long as that may be needed to redirect a client.
#[derive(Clone, Default)]
pub struct Directory {
    /// Whether it has been read at all.
    pub is_known: bool,
    listings: BTreeMap<GroupName, (Arc<Listing>, Presence)>,
    plan: Option<Arc<Plan>>,
    /// As etcd has it, which a swap must name.
    pub stored_plan: Option<Vec<u8>>,
    /// Two clusters can share a prefix, by mistake or after etcd was wiped. Each ignores the other.
    maps: BTreeMap<ClusterId, Arc<SlotMap>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Stored,
    Remembered,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(rename = "value")]
    content: T,
}

impl Node {
    /// `known` stands in for members that have not been heard from.
    pub fn all_in(outlook: &Outlook, known: &[Node]) -> Vec<Node> {
        let node = |member: &MemberOutlook| {
            let last = known.iter().find(|node| node.member == member.seat.member);
            let is_shown =
                member.is_in_step && member.is_in_reach && member.heard.is_some_and(|heard| !heard.is_hidden);
            Some(Node {
                member: member.seat.member,
                address: member.seat.address.clone(),
                contact: member.contact.clone().or_else(|| Some(last?.contact.clone()))?,
                is_primary: member.is_primary,
                is_up: if member.is_primary { outlook.is_primary_up } else { is_shown },
            })
        };
        outlook.members.iter().filter_map(node).collect()
    }

    pub fn id(&self) -> String {
        Node::id_of(self.member)
    }

    /// Forty digits, as clients expect.
    pub fn id_of(member: MemberId) -> String {
        sha1_smol::Sha1::from(member.to_string()).digest().to_string()
    }
}

impl Listing {
    pub fn primary(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.is_primary)
    }

    fn is_sound(&self) -> bool {
        self.nodes.len() <= 2 * MAX_MEMBERS
            && self.nodes.iter().all(|node| node.address.is_sound() && node.contact.is_sound())
    }
}

impl Directory {
    /// What follows the prefix in etcd's keys.
    pub const PLAN_KEY: &str = "plan";
    const LISTING_KEYS: &str = "groups/";

    pub fn key_of(group: &str) -> String {
        format!("{}{group}", Directory::LISTING_KEYS)
    }

    pub fn encode(content: &impl Serialize) -> Vec<u8> {
        serde_json::to_vec(&Stored { format: FORMAT, content }).expect("it is plain data")
    }

    fn decode<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
        serde_json::from_slice(value)
            .ok()
            .filter(|stored: &Stored<T>| stored.format <= FORMAT)
            .map(|stored| stored.content)
    }

    pub fn after(&self, news: &News) -> Directory {
        self.updated(
            news.changes.iter().map(|(key, value)| (&key[..], value.as_deref().map(str::as_bytes))),
            news.is_whole,
        )
    }

    /// Takes keys with their new values. With `is_whole`, etcd has no others.
    pub fn updated<'a>(
        &self,
        changes: impl IntoIterator<Item = (&'a str, Option<&'a [u8]>)>,
        is_whole: bool,
    ) -> Directory {
        let (mut next, mut news) = (Directory { is_known: true, ..self.clone() }, Vec::new());
        if is_whole {
            (next.plan, next.stored_plan) = (None, None);
            next.listings.values_mut().for_each(|(_, presence)| *presence = Presence::Remembered);
        }
        for (key, value) in changes {
            if key == Directory::PLAN_KEY {
                (next.plan, next.stored_plan) = (value.and_then(Directory::decode), value.map(Vec::from));
            } else if let Some(group) =
                key.strip_prefix(Directory::LISTING_KEYS).filter(|name| !name.contains(char::is_control))
            {
                match value.and_then(Directory::decode::<Arc<Listing>>).filter(|listing| listing.is_sound()) {
                    Some(listing) => {
                        news.push(listing.clone());
                        next.listings.insert(group.into(), (listing, Presence::Stored));
                    }
                    None => next
                        .listings
                        .get_mut(group)
                        .into_iter()
                        .for_each(|(_, presence)| *presence = Presence::Remembered),
                }
            }
        }
        news.sort_by_key(|listing| listing.cluster);
        for listings in news.chunk_by(|one, other| one.cluster == other.cluster) {
            let map = next.maps.entry(listings[0].cluster).or_default();
            *map = Arc::new(SlotMap::merged(listings.iter().map(|listing| &listing.map).chain([&**map])));
        }
        let Directory { listings, maps, .. } = &mut next;
        listings.retain(|name, (listing, presence)| {
            *presence == Presence::Stored
                || maps[&listing.cluster].spans().iter().any(|span| span.owner == *name)
        });
        maps.retain(|cluster, _| listings.values().any(|(listing, _)| listing.cluster == *cluster));
        next
    }

    /// The servers from which one of that group copies the directory, best first. `turn` spreads the readers over a group.
    pub fn feeders(&self, group: &str, turn: usize) -> Vec<Endpoint> {
        let ahead: Vec<_> = self.listings.iter().take_while(|(name, _)| name[..] < *group).collect();
        let members = |rank: usize| {
            let nodes = &ahead[rank].1.0.nodes;
            nodes
                .iter()
                .cycle()
                .skip(turn % nodes.len().max(1))
                .take(nodes.len())
                .map(|node| node.address.clone())
        };
        mirror::feeders_of(ahead.len()).flat_map(members).collect()
    }

    /// The one that a new group joins.
    pub fn oldest_cluster(&self) -> Option<ClusterId> {
        self.maps.keys().next().copied()
    }

    pub fn map(&self, cluster: ClusterId) -> Arc<SlotMap> {
        self.maps.get(&cluster).cloned().unwrap_or_default()
    }

    /// With what one group knows at first hand.
    pub fn map_with(&self, holdings: &Holdings) -> SlotMap {
        SlotMap::merged([&holdings.map, &self.map(holdings.cluster)])
    }

    pub fn plan(&self, cluster: ClusterId) -> Option<&Arc<Plan>> {
        self.plan.as_ref().filter(|plan| plan.cluster == cluster)
    }

    pub fn listings(&self, cluster: ClusterId) -> impl Iterator<Item = (&GroupName, &Arc<Listing>)> {
        self.listings
            .iter()
            .map(|(name, (listing, _))| (name, listing))
            .filter(move |(_, listing)| listing.cluster == cluster)
    }

    pub fn listing(&self, group: &str) -> Option<&Arc<Listing>> {
        self.listings.get(group).map(|(listing, _)| listing)
    }

    /// The same, unless etcd has lost it.
    pub fn stored_listing(&self, group: &str) -> Option<&Arc<Listing>> {
        self.listings
            .get(group)
            .filter(|(_, presence)| *presence == Presence::Stored)
            .map(|(listing, _)| listing)
    }

    pub fn primary_of(&self, group: &str) -> Option<&Node> {
        self.listing(group)?.primary()
    }
}
