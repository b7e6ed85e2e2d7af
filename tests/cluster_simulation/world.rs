//! The groups and etcd, and the threads of each member.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use quorate::base::MemberId;
use quorate::cluster::{Directory, Mover, Node, Publication, Steward};
use quorate::net::{Contact, Endpoint};

use crate::network::Agent;
use crate::planted::Planted;
use crate::server::Server;
use crate::tasks::{MS, Tasks, Time};

pub const MEMBERS: usize = 2;

/// A group, and a member of it.
pub type Place = (usize, usize);
pub type Keys = BTreeMap<String, Vec<u8>>;

pub struct World {
    pub tasks: Tasks,
    pub planted: Option<Planted>,
    pub rng: RefCell<fastrand::Rng>,
    servers: Vec<[RefCell<Server>; MEMBERS]>,
    /// Each group's member with the newest epoch.
    pub primaries: Vec<Cell<usize>>,
    /// Whether a fault of that group has yet to end.
    pub is_troubled: Vec<Cell<bool>>,
    pub etcd: RefCell<Rc<Keys>>,
    pub is_etcd_up: Cell<bool>,
    pub is_stormy: Cell<bool>,
    pub faults: Cell<u64>,
    pub moves: Cell<u64>,
    pub violation: RefCell<Option<String>>,
}

pub fn name_of(group: usize) -> String {
    format!("g{group}")
}

pub fn place_of(address: &Endpoint) -> Place {
    (address.host[1..].parse().unwrap(), address.port.into())
}

pub fn read_all(keys: &Keys, known: &Directory) -> Directory {
    known.updated(keys.iter().map(|(key, value)| (key.as_str(), Some(&value[..]))), true)
}

impl World {
    pub fn start(seed: u64, planted: Option<Planted>) -> Rc<World> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let groups = rng.usize(2..5);
        let world = Rc::new(World {
            tasks: Tasks::default(),
            planted,
            servers: (0..groups).map(|_| [(); MEMBERS].map(|()| Server::new(&mut rng).into())).collect(),
            rng: rng.into(),
            primaries: vec![Cell::new(0); groups],
            is_troubled: vec![Cell::new(false); groups],
            etcd: RefCell::default(),
            is_etcd_up: true.into(),
            is_stormy: false.into(),
            faults: 0.into(),
            moves: 0.into(),
            violation: None.into(),
        });
        for group in world.groups() {
            world.server((group, 0)).take_over(Vec::new(), 0, &mut world.rng.borrow_mut());
            (0..MEMBERS).for_each(|member| world.start_threads((group, member)));
        }
        world
    }

    pub fn groups(&self) -> Range<usize> {
        0..self.servers.len()
    }

    pub fn server(&self, (group, member): Place) -> RefMut<'_, Server> {
        self.servers[group][member].borrow_mut()
    }

    pub fn primary(&self, group: usize) -> Place {
        (group, self.primaries[group].get())
    }

    pub fn random(&self, range: Range<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.random(0..count) == 0
    }

    pub async fn sleep(&self, range: Range<Time>) {
        self.tasks.sleep(self.random(range)).await
    }

    pub fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violation
                .borrow_mut()
                .get_or_insert_with(|| format!("at {} ms, {}", self.tasks.now() / MS, violation()));
        }
    }

    /// Call whenever a server may have begun to serve a slot.
    pub fn check_owners(&self, changed: Place) {
        let served = self.server(changed).served_slots(self.planted);
        for other in self
            .groups()
            .flat_map(|group| (0..MEMBERS).map(move |member| (group, member)))
            .filter(|&other| other != changed)
        {
            let shared = &served & &self.server(other).served_slots(self.planted);
            self.require(shared.is_empty(), || {
                format!("{changed:?} and {other:?} both serve slots {shared}")
            });
        }
    }

    /// They end with the process.
    pub fn start_threads(self: &Rc<World>, place: Place) {
        let agent = || Agent::new(self.clone(), place);
        self.tasks.spawn(follow_etcd(agent()));
        self.tasks.spawn(keep_listing(agent()));
        self.tasks.spawn(make_moves(agent()));
    }
}

async fn follow_etcd(agent: Agent) {
    let (world, mut seen) = (&agent.world, None::<Rc<Keys>>);
    while agent.goes_on().await {
        let keys = world.etcd.borrow().clone();
        if world.is_etcd_up.get() && seen.as_ref().is_none_or(|seen| !Rc::ptr_eq(seen, &keys)) {
            // It may be long out of date when it arrives.
            world
                .sleep(if world.is_stormy.get() && world.one_in(10) { 0..2000 * MS } else { 0..5 * MS })
                .await;
            agent.board.directory.store(Arc::new(read_all(&keys, &agent.board.directory.load())));
            seen = Some(keys);
        }
        world.sleep(10 * MS..30 * MS).await;
    }
}

async fn keep_listing(mut agent: Agent) {
    let (world, (group, own), mut steward) = (agent.world.clone(), agent.place, Steward::default());
    let node = |member: usize| Node {
        member: MemberId::parse(format!("{group:08x}{member:08x}").as_bytes()).unwrap(),
        address: Endpoint { host: name_of(group), port: member as u16 },
        contact: Contact::default(),
        is_primary: member == own,
        is_up: true,
    };
    while agent.goes_on().await {
        if world.server(agent.place).leads
            && let Ok(Some(due)) = steward.turn(&mut agent, (0..MEMBERS).map(node).collect()).await
        {
            world.tasks.spawn(publish(world.clone(), Directory::key_of(&name_of(group)), due));
            world.sleep(0..100 * MS).await;
        }
        world.sleep(5 * MS..40 * MS).await;
    }
}

async fn publish(world: Rc<World>, key: String, publication: Publication) {
    world.sleep(if world.is_stormy.get() && world.one_in(10) { 0..3000 * MS } else { 0..5 * MS }).await;
    let mut keys = world.etcd.borrow_mut();
    match publication {
        _ if !world.is_etcd_up.get() => {}
        Publication::Founding(_) if !keys.is_empty() => {}
        Publication::Listing(listing) | Publication::Founding(listing) => {
            *keys = Rc::new(
                keys.iter()
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .chain([(key, Directory::encode(&listing))])
                    .collect(),
            )
        }
        Publication::Removal => unreachable!("no group leaves"),
    }
}

async fn make_moves(mut agent: Agent) {
    let (world, mut mover) = (agent.world.clone(), Mover::default());
    while agent.goes_on().await {
        let (changes, directory) = (agent.board.changes(), agent.board.directory.load_full());
        let pause = if world.server(agent.place).leads { mover.turn(&mut agent).await } else { None };
        let until = pause.map_or(Time::MAX, |pause| world.tasks.now() + pause.as_micros() as Time);
        world.sleep(0..MS).await;
        while world.tasks.now() < until
            && agent.board.changes() == changes
            && Arc::ptr_eq(&directory, &agent.board.directory.load())
            && agent.goes_on().await
        {
            world.sleep(5 * MS..15 * MS).await;
        }
    }
}
