//! The thread of a group's member. It has a ring of its own, so its heartbeats go on while every shard is busy.

mod address;
mod complaints;
mod etcd;
mod worker;

use std::fmt::Display;
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{fs, io, thread};

use arc_swap::ArcSwapOption;

use self::complaints::Complaints;
use self::etcd::RecordKey;
use self::worker::Worker;
use super::driver::{Driver, Wiring};
use super::events::{self, SocketOwner};
use super::mailbox::Mail;
use super::{StartError, clock, random_seed};
use crate::base::time::{Moment, Now};
use crate::commands::has_revoked_links;
use crate::config::{Config, EtcdConfig};
use crate::control::{ServerState, view_of};
use crate::disk::{read_membership, write_membership};
use crate::group::{
    EtcdAnswer, EtcdRequest, Evidence, Identity, Instruction, LinkEvent, Links, Member, Membership, Outlook,
    Outside, ServerView, Status,
};
use crate::net::{Endpoint, Peer, SocketId};
use crate::replication::Login;
use crate::shard::{ControlEvent, Host, Shared};

const LOOKUP_RETRY: Duration = Duration::from_millis(200);
/// Even a quick etcd has to sync its disk.
const SHORTEST_ETCD_TIMEOUT: Duration = Duration::from_millis(500);
/// In group timeouts.
const IDLE_LINK_LASTS: u32 = 10;

/// How the shards reach the thread, which starts when the server is first shown to be in a group.
pub struct GroupThread {
    server: ArcSwapOption<ServerState>,
    shared: Arc<Shared>,
    started: Once,
}

/// What would stop a start.
pub fn check_settings(config: &Config) -> Result<(), StartError> {
    config.group.check()?;
    config.check_cluster()?;
    super::etcd::agent_for(&config.group.etcd)
        .map(drop)
        .map_err(|fault| format!("{}; {}", fault.cause, fault.cure))
}

impl GroupThread {
    pub fn new(shared: Arc<Shared>) -> GroupThread {
        GroupThread { server: ArcSwapOption::empty(), shared, started: Once::new() }
    }

    pub fn show(&self, server: &Arc<ServerState>, is_urgent: bool, wiring: &Wiring) {
        self.server.store(Some(server.clone()));
        self.started.call_once(|| {
            let wiring_for_cluster = wiring.clone();
            let (wiring, fail) = (wiring.clone(), |error| panic!("cannot start the group's thread: {error}"));
            let run = move || Agent::start(wiring).map_or_else(fail, Agent::run);
            if server.config.is_cluster() {
                super::cluster::start(wiring_for_cluster, self.shared.clone()).unwrap_or_else(fail);
            }
            thread::Builder::new().name("group".into()).spawn(run).map_or_else(fail, drop);
        });
        if is_urgent {
            wiring.mailboxes[wiring.group_index()].wake();
        }
    }

    /// As of the last barrier.
    pub fn server(&self) -> Arc<ServerState> {
        self.server.load_full().expect("the thread starts once it has been shown one")
    }

    fn view(&self, server: &ServerState, host: &str, now: Now) -> ServerView {
        view_of(server, self.shared.offset(), self.shared.time().max(now.unix_ms()), host)
    }
}

struct Agent {
    member: Member,
    world: World,
    thread: Arc<GroupThread>,
    host: String,
    now: Now,
    complaints: Complaints,
}

/// What the member acts on.
struct World {
    server: Arc<ServerState>,
    driver: Driver,
    links: Links,
    etcd: Worker<(EtcdRequest, EtcdConfig, Duration), EtcdAnswer>,
    disk: Worker<Membership, Result<(), String>>,
}

impl Agent {
    fn start(wiring: Wiring) -> io::Result<Agent> {
        let (thread, mut complaints) = (wiring.group.clone(), Complaints::default());
        let (server, host) = loop {
            let server = thread.server();
            let fault = match address::own_host(&server.config) {
                Ok(host) => break (server, host),
                Err(fault) => Some(fault),
            };
            let outlook = Outlook { stoppage: fault.clone(), etcd_fault: fault, ..Outlook::default() };
            complaints.log(&server.config.group.name, &outlook, clock::moment());
            server.group.board.show(outlook);
            thread::sleep(LOOKUP_RETRY);
        };
        let (config, now) = (&server.config, clock::now());
        let stored = read_membership(&config.dir).unwrap_or_else(|why| {
            tracing::warn!("Joining as a new member: {why}");
            None
        });
        let evidence = server.group.evidence;
        let identity = Identity {
            key: config.group.key(),
            run: server.run_id,
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            sentinel_port: config.group.sentinel_port,
            contact: config.contact(),
            evidence: Evidence {
                was_replica: evidence.was_replica || config.replicaof.is_some(),
                ..evidence
            },
            seed: random_seed(),
        };
        // A server that stores nothing may share its directory, and is a new member at each start.
        let directory = config.persistence.stores_unasked().then(|| config.dir.clone());
        let view = thread.view(&server, &host, now);
        tracing::info!("Joining group {:?} as {}", config.group.name, view.address);
        let member = Member::new(identity, stored.filter(|_| directory.is_some()), &view, now.moment);
        let (mailboxes, index, mut etcd) =
            (wiring.mailboxes.clone(), wiring.group_index(), RecordKey::new(config.group.key()));
        let wake = move || mailboxes[index].wake();
        let store = move |membership| {
            directory.as_ref().map_or(Ok(()), |directory| write_membership(directory, membership))
        };
        let world = World {
            etcd: Worker::spawn(
                "etcd",
                move |(request, config, timeout)| etcd.ask(request, config, timeout),
                wake.clone(),
            )?,
            disk: Worker::spawn("member", store, wake)?,
            driver: Driver::new(index, wiring)?,
            links: Links::default(),
            server,
        };
        Ok(Agent { member, world, thread, host, now, complaints })
    }

    fn run(mut self) {
        while !self.world.driver.is_stopping {
            events::take_events(&mut self);
            let (until, driver) = (self.turn(), &mut self.world.driver);
            let may_sleep = driver.mailbox().fall_asleep();
            driver.ring.enter(may_sleep.then(|| until.since(clock::moment())));
        }
        // The kernel may still be sending from its buffers.
        std::mem::forget(self);
    }

    /// Returns when the next is due.
    fn turn(&mut self) -> Moment {
        let (Agent { member, world, thread, .. }, now) = (&mut *self, clock::now());
        let before = std::mem::replace(&mut world.server, thread.server());
        let (server, moment) = (world.server.clone(), now.moment);
        world.etcd.take_done().into_iter().for_each(|answer| member.handle_etcd(answer, moment));
        world.disk.take_done().into_iter().for_each(|outcome| member.handle_stored(outcome, moment));
        std::iter::from_fn(|| server.group.board.take_order())
            .for_each(|order| member.handle_order(order, moment));
        // When a user loses the right, whoever still has it logs in again.
        let is_revoked = has_revoked_links(&before.config.access.users, &server.config.access.users);
        let idle = if is_revoked { Duration::ZERO } else { server.config.group.timeout * IDLE_LINK_LASTS };
        world.links.close_accepted(idle, &mut world.driver, moment);

        let view = self.thread.view(&server, &self.host, now);
        let until = self.member.poll(&view, moment, &mut self.world);
        self.world.links.flush(&mut self.world.driver);
        let outlook = self.member.outlook(&view);
        self.complaints.log(&server.config.group.name, &outlook, moment);
        server.group.board.show(outlook);
        until
    }

    fn handle(&mut self, event: Option<LinkEvent>) {
        match event {
            None => {}
            Some(LinkEvent::Answer(from, answer)) => {
                self.member.handle_answer(&from, answer, self.now.moment)
            }
            Some(LinkEvent::Call(socket, caller)) => match self.member.handle_call(caller, self.now.moment) {
                Some(answer) => self.world.links.answer(socket, &answer),
                None => drop(self.world.links.handle_closed(socket, "", &mut self.world.driver)),
            },
        }
    }
}

impl SocketOwner for Agent {
    fn driver(&mut self) -> &mut Driver {
        &mut self.world.driver
    }

    fn config(&self) -> &Config {
        &self.world.server.config
    }

    fn set_now(&mut self, now: Now) {
        self.now = now;
    }

    fn handle_connected(&mut self, socket: SocketId, _: Peer) {
        self.world.links.handle_connected(socket);
    }

    fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8]) {
        let event = self.world.links.handle_bytes(socket, bytes, &mut self.world.driver, self.now.moment);
        self.handle(event);
    }

    fn handle_sent(&mut self, socket: SocketId) {
        self.world.links.handle_sent(socket);
    }

    fn handle_closed(&mut self, socket: SocketId, error: Option<&dyn Display>) {
        let why = error.unwrap_or(&"it closed the connection");
        let event = self.world.links.handle_closed(socket, why, &mut self.world.driver);
        self.handle(event);
    }

    fn handle_mail(&mut self, mail: Mail) -> bool {
        let Mail::Link(detached, None) = mail else { unreachable!("the rest is for shards") };
        let socket = self.world.driver.adopt(detached);
        self.world.links.accept(socket, &mut self.world.driver, self.now.moment);
        true
    }
}

impl Outside for World {
    fn ask_etcd(&mut self, request: EtcdRequest) {
        let group = &self.server.config.group;
        self.etcd.start((request, group.etcd.clone(), (group.timeout / 2).max(SHORTEST_ETCD_TIMEOUT)));
    }

    fn store(&mut self, membership: Membership) {
        self.disk.start(membership);
    }

    fn call(&mut self, to: &Endpoint, status: Status) {
        self.links.call(to, status, &Login::new(&self.server.config), &mut self.driver);
    }

    fn hang_up(&mut self, to: &Endpoint) {
        self.links.hang_up(to, &mut self.driver);
    }

    fn instruct(&mut self, instruction: Instruction) {
        self.driver.post(0, ControlEvent::Group(Box::new(instruction)).into());
    }

    fn set_lease(&mut self, until: Moment) {
        self.server.group.board.set_lease(until);
    }
}
