//! A primary's dealings with the directory: it joins the cluster, keeps its group's listing true, and learns from the map
//! what its group has forgotten.

use std::sync::Arc;
use std::time::Duration;

use super::{Directory, Failure, Listing, Node, Request, Standing, Surroundings};
use crate::base::time::Moment;
use crate::store::slots::{ClusterId, GroupName, Holdings, SlotMap, SlotSet, Span};

/// After etcd has been wiped, the groups that are running list themselves again within this time.
const FOUNDING_DELAY: Duration = Duration::from_secs(1);

/// What is to be written to etcd, under the group's key.
#[derive(PartialEq, Eq)]
pub enum Publication {
    Listing(Listing),
    /// Only if no group is listed.
    Founding(Listing),
    Removal,
}

#[derive(Default)]
pub struct Steward {
    /// What the group had confirmed when `Board::changes` was that.
    known: Option<(u64, Standing)>,
    empty_since: Option<Moment>,
    /// What it last found nothing to do about.
    settled: Option<Inputs>,
}

/// All that a turn's outcome depends on.
struct Inputs {
    changes: u64,
    directory: Arc<Directory>,
    nodes: Vec<Node>,
    failures: usize,
    import: Arc<String>,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Inputs) -> bool {
        Arc::ptr_eq(&self.directory, &other.directory)
            && (self.changes, &self.nodes, self.failures, &self.import)
                == (other.changes, &other.nodes, other.failures, &other.import)
    }
}

impl Steward {
    /// For a server that leads a group of these members.
    pub async fn turn(
        &mut self,
        world: &mut impl Surroundings,
        nodes: Vec<Node>,
    ) -> Result<Option<Publication>, Failure> {
        let (changes, directory) = (world.board().changes(), world.board().directory.load_full());
        let (failures, import) = (world.board().failures.load().len(), world.board().import.load_full());
        let inputs =
            Some(Inputs { changes, directory: directory.clone(), nodes: nodes.clone(), failures, import });
        if !directory.is_known || inputs == self.settled {
            return Ok(None);
        }
        // Whether a group outside has keys changes with no barrier.
        let standing =
            match self.known.take().filter(|(as_of, known)| *as_of == changes && known.holdings.is_some()) {
                Some((_, standing)) => standing,
                None => world.standing().await?,
            };
        let oldest = directory.oldest_cluster();
        let is_astray = |holdings: &Holdings| oldest.is_some_and(|oldest| oldest < holdings.cluster);
        let Some(holdings) =
            standing.holdings.clone().filter(|holdings| standing.has_keys || !is_astray(holdings))
        else {
            return self.enter(world, &standing, &directory, nodes).await;
        };
        let (map, group) = (directory.map(holdings.cluster), &holdings.group);
        let news = holdings.news_in(&map);
        if !news.is_empty() {
            world.ask(Request::Learn { map: news }).await?;
            return Ok(None);
        }
        self.known = Some((changes, standing));
        exclude(
            world,
            is_astray(&holdings)
                .then_some("an older cluster has the same etcd-prefix; this one goes on beside it"),
        );
        if holdings.has_left {
            exclude(world, Some("this group has left the cluster"));
            return Ok(directory.stored_listing(group).map(|_| Publication::Removal));
        }
        let listing = listing_of(&holdings, &directory, nodes, world);
        let is_due = directory.stored_listing(group).is_none_or(|stored| **stored != listing);
        self.settled = inputs.filter(|_| !is_due);
        Ok(is_due.then_some(Publication::Listing(listing)))
    }

    async fn enter(
        &mut self,
        world: &mut impl Surroundings,
        standing: &Standing,
        directory: &Directory,
        nodes: Vec<Node>,
    ) -> Result<Option<Publication>, Failure> {
        let (group, (now, time)) = (GroupName::from(world.group()), world.now());
        let empty_since =
            self.empty_since.take().filter(|_| world.board().etcd_fault.load().is_none()).unwrap_or(now);
        if let Some(db) = standing.other_database {
            exclude(
                world,
                Some(&format!(
                    "database {db} has keys, and a cluster has only database 0; start without cluster-enabled, and move or delete them"
                )),
            );
            return Ok(None);
        }
        let Some(cluster) = directory.oldest_cluster() else {
            self.empty_since = Some(empty_since);
            let holdings = Holdings::new(ClusterId(time.0, world.random() as u32), group.clone())
                .with(&SlotMap::of(&SlotSet::all(), &group, 1));
            let is_due = standing.has_keys || now.since(empty_since) >= FOUNDING_DELAY;
            return Ok(is_due.then(|| Publication::Founding(listing_of(&holdings, directory, nodes, world))));
        };
        let map = directory.map(cluster);
        let map = map.within(&map.slots_of(&group));
        if standing.has_keys && map.is_empty() {
            exclude(
                world,
                Some(
                    "this group has keys, and only the first group of a cluster may; flush it, or give it another etcd-prefix",
                ),
            );
            return Ok(None);
        }
        let slots = map.slots_of(&group).len();
        world.ask(Request::Join { cluster, map }).await?;
        tracing::info!("Group {group:?} is in the cluster, with {slots} slots");
        Ok(None)
    }
}

fn exclude(world: &impl Surroundings, why: Option<&str>) {
    let before = world.board().exclusion.swap(why.map(|why| Arc::new(why.into())));
    if let Some(why) = why.filter(|&why| before.is_none_or(|before| *before != why)) {
        tracing::error!("Cluster: {why}");
    }
}

fn listing_of(
    holdings: &Holdings,
    directory: &Directory,
    nodes: Vec<Node>,
    world: &impl Surroundings,
) -> Listing {
    // A slot that it has given would have no owner in etcd until the target lists it.
    let is_unlisted = |span: &Span| {
        let newest = directory.map(holdings.cluster).at(span.first).cloned();
        let listed = directory.stored_listing(&span.owner).and_then(|listing| listing.map.at(span.first));
        listed.is_none_or(|listed| listed.version < span.version)
            && newest.is_none_or(|newest| newest.version <= span.version)
    };
    let shown = holdings.map.slots_where(|span| span.owner == holdings.group || is_unlisted(span));
    let (plan, earlier) = (directory.plan(holdings.cluster), directory.listing(&holdings.group));
    let is_open = |id: u64| {
        plan.is_some_and(|plan| plan.moves.iter().any(|order| order.id == id && order.end.is_none()))
    };
    let own_failures = world.board().failures.load_full();
    let failures = own_failures.iter().chain(earlier.into_iter().flat_map(|listing| &listing.failures));
    Listing {
        cluster: holdings.cluster,
        nodes,
        map: holdings.map.within(&shown),
        failures: failures.filter(|(id, _)| is_open(**id)).map(|(id, why)| (*id, why.clone())).collect(),
        import: String::clone(&world.board().import.load()),
        last_import: holdings.last_import,
    }
}
