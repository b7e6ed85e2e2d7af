//! Whom a server takes data from. Only the first shard has such links.

use std::fmt::Display;
use std::mem;

use super::confirmations::LogNeeds;
use super::work::Work;
use super::{Env, Host};
use crate::access::Session;
use crate::base::{LinkGeneration, Offset};
use crate::control::{DiskJob, Role, ServerState};
use crate::net::{Network, Peer, SocketId};
use crate::replication::redis::{RedisFollower, RedisTask};
use crate::replication::{CatchUp, Follower, FollowerTask, PeerQuery, SiblingAnnouncer, Transition};

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "a shard has just one")]
enum Source {
    #[default]
    None,
    Quorate(Box<Follower>),
    /// The primary does not know `REPLSYNC`.
    Redis(Box<RedisFollower>),
    /// Before a promotion: asks the siblings how far they are, and follows the one that is furthest.
    CatchUp {
        catch_up: Box<CatchUp>,
        follower: Option<Follower>,
    },
}

#[derive(Default)]
pub struct Upstream {
    source: Source,
    /// Tells the siblings who the primary is.
    announcer: SiblingAnnouncer,
}

impl Source {
    fn primary(server: &ServerState) -> Source {
        server
            .config
            .replicaof
            .clone()
            .map_or(Source::None, |primary| Source::Quorate(Box::new(Follower::new(primary))))
    }

    #[inline]
    fn follower(&self) -> Option<&Follower> {
        match self {
            Source::Quorate(follower) => Some(follower),
            Source::CatchUp { follower, .. } => follower.as_ref(),
            Source::None | Source::Redis(_) => None,
        }
    }

    #[inline]
    fn follower_mut(&mut self) -> Option<&mut Follower> {
        match self {
            Source::Quorate(follower) => Some(follower),
            Source::CatchUp { follower, .. } => follower.as_mut(),
            Source::None | Source::Redis(_) => None,
        }
    }

    fn disconnect(mut self, network: &mut impl Network) {
        self.follower_mut().into_iter().for_each(|follower| follower.disconnect(network));
        match self {
            Source::Redis(mut follower) => follower.disconnect(network),
            Source::CatchUp { catch_up, .. } => catch_up.disconnect(network),
            Source::None | Source::Quorate(_) => {}
        }
    }
}

impl Upstream {
    pub fn new(env: &Env<impl Host>) -> Upstream {
        let follows = env.is_first_shard() && !env.server.is_loading();
        Upstream {
            source: if follows { Source::primary(&env.server) } else { Source::None },
            ..Upstream::default()
        }
    }

    pub fn adopt(&mut self, before: &ServerState, offset: Offset, env: &mut Env<impl Host>) {
        if env.server.link_generation != before.link_generation {
            self.start_over(offset, env);
        } else if env.server.role().link() != before.role().link() {
            self.greet_siblings(env);
        }
    }

    fn start_over(&mut self, offset: Offset, env: &mut Env<impl Host>) {
        mem::take(&mut self.source).disconnect(&mut env.host);
        mem::take(&mut self.announcer).disconnect(&mut env.host);
        let server = &*env.server;
        if !env.is_first_shard() || server.storage.loading.is_some() {
            return;
        }
        self.source = match server.role() {
            Role::CatchingUp { plan, .. } => Source::CatchUp {
                catch_up: Box::new(CatchUp::new(&server.as_local(offset), plan, env.now.moment)),
                follower: None,
            },
            Role::Standby { source: Some((source, position)), .. } => {
                let mut follower = Follower::for_catching_up(source.clone());
                follower.copies =
                    Some(position.clone()).filter(|position| !position.continues(&server.position(offset)));
                Source::Quorate(Box::new(follower))
            }
            _ => Source::primary(server),
        };
        if !server.is_replica() {
            self.greet_siblings(env);
        }
    }

    fn greet_siblings(&mut self, env: &mut Env<impl Host>) {
        let may_greet = env.is_first_shard()
            && env.server.storage.loading.is_none()
            && !matches!(self.source, Source::Redis(_));
        if let Some(announcement) = env.server.announcement().filter(|_| may_greet) {
            self.announcer.poll(
                announcement,
                &env.server.as_local(env.shared.offset()),
                &mut env.host,
                env.now.moment,
            );
        }
    }

    fn query_on(&mut self, socket: SocketId) -> Option<&mut PeerQuery> {
        let query = match &mut self.source {
            Source::CatchUp { catch_up, .. } => &mut catch_up.query,
            _ => &mut self.announcer.query,
        };
        query.as_mut().filter(|query| query.has(socket))
    }

    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer, env: &mut Env<impl Host>) {
        if let Some(query) = self.query_on(socket) {
            query.handle_connected(socket, &mut env.host);
        } else if let Some(follower) = self.source.follower_mut() {
            follower.handle_connected(socket, peer, env.now.moment);
        } else if let Source::Redis(follower) = &mut self.source {
            follower.handle_connected(socket, peer, env.now.moment);
        }
    }

    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8], env: &mut Env<impl Host>) {
        if let Some(query) = self.query_on(socket) {
            query.handle_bytes(socket, bytes, &mut env.host, env.now.moment);
        } else if let Some(follower) = self.source.follower_mut() {
            follower.handle_bytes(socket, bytes, &mut env.host, env.now.moment);
        } else if let Source::Redis(follower) = &mut self.source {
            follower.handle_bytes(socket, bytes, &mut env.host, env.now.moment);
        }
    }

    pub fn handle_sent(&mut self, socket: SocketId) {
        if let Some(follower) = self.source.follower_mut() {
            follower.handle_sent(socket);
        } else if let Source::Redis(follower) = &mut self.source {
            follower.handle_sent(socket);
        }
    }

    pub fn handle_closed(&mut self, socket: SocketId, why: &dyn Display, env: &mut Env<impl Host>) {
        if let Some(query) = self.query_on(socket) {
            query.handle_closed(socket, why, &mut env.host, env.now.moment);
        } else if let Some(follower) = self.source.follower_mut() {
            follower.handle_closed(socket, why);
        } else if let Source::Redis(follower) = &mut self.source {
            follower.handle_closed(socket, why, &mut env.host);
        }
    }

    /// Dials whom it must, and gives the next thing that has come.
    #[inline]
    pub fn work(&mut self, env: &mut Env<impl Host>) -> Option<Work> {
        if matches!(self.source, Source::None)
            || env.server.stopping.is_some_and(|stopping| !stopping.is_handing_over())
        {
            return None;
        }
        let (server, generation, now) = (&*env.server, env.server.link_generation, env.now.moment);
        let local = server.as_local(env.shared.offset());
        if let Source::CatchUp { catch_up, follower } = &mut self.source
            && let Some(transition) = catch_up.poll(&local, follower, &mut env.host, now)
        {
            self.source =
                follower.take().map_or(Source::None, |follower| Source::Quorate(Box::new(follower)));
            return Some(Work::Transition { transition, generation });
        }
        // Leaving the stream unread slows the primary to the pace of this disk.
        if server.storage.is_log_clogged() {
            return None;
        }
        let Some(follower) = self.source.follower_mut() else { return self.redis_work(env) };
        follower.dial_if_due(&local, || env.shared.new_client_id(), &mut env.host, now);
        match follower.poll_task(&mut env.host, now)? {
            FollowerTask::Apply(delivery) => Some(Work::Apply { delivery, generation }),
            FollowerTask::Change(transition) => Some(Work::Transition { transition, generation }),
            FollowerTask::TryRedis => {
                self.source = Source::Redis(Box::new(RedisFollower::new(
                    server.config.replicaof.clone()?,
                    &server.siblings,
                    now,
                )));
                self.redis_work(env)
            }
        }
    }

    fn redis_work(&mut self, env: &mut Env<impl Host>) -> Option<Work> {
        let Source::Redis(follower) = &mut self.source else { return None };
        let (local, generation) = (env.server.as_local(env.shared.offset()), env.server.link_generation);
        follower.dial_if_due(&local, || env.shared.new_client_id(), &mut env.host, env.now.moment);
        match follower.poll_task(env.shared.hasher(), &mut env.host, env.now)? {
            RedisTask::Apply(redis_batch) => Some(Work::RedisBatch { redis_batch, generation }),
            RedisTask::Change(change) => {
                Some(Work::Transition { transition: Transition::Redis(change), generation })
            }
            RedisTask::Import(import) => {
                env.host.start_disk_job(DiskJob::Import(import));
                self.redis_work(env)
            }
            RedisTask::Leave => {
                mem::replace(&mut self.source, Source::primary(&env.server)).disconnect(&mut env.host);
                None
            }
        }
    }

    /// `generation` is that of the work.
    pub fn handle_work_done(&mut self, generation: LinkGeneration, server: &ServerState) {
        if let Some(follower) = self.source.follower_mut().filter(|_| generation == server.link_generation) {
            follower.handle_task_done();
        }
    }

    /// For the work that has come from a Redis primary.
    pub fn redis_follower(&mut self) -> &mut RedisFollower {
        let Source::Redis(follower) = &mut self.source else { unreachable!("its work lapses when it goes") };
        follower
    }

    /// The primary, as a client of this server.
    pub fn session(&self) -> Option<&Session> {
        match &self.source {
            Source::Redis(follower) => follower.session(),
            source => source.follower()?.session(),
        }
    }

    pub fn last_failure(&self) -> Option<&str> {
        match &self.source {
            Source::Redis(follower) => follower.last_failure(),
            source => source.follower()?.last_failure(),
        }
    }

    pub fn drop_link(&mut self, why: &str) {
        match &mut self.source {
            Source::Redis(follower) => follower.fail(why),
            source => source.follower_mut().into_iter().for_each(|follower| follower.fail(why)),
        }
    }

    /// How far the primary has asked for the log to be synced.
    #[inline]
    pub fn sync_wanted(&self) -> Offset {
        self.source.follower().map_or(Offset(0), Follower::sync_wanted)
    }

    /// What the next acknowledgement waits for.
    #[inline]
    pub fn log_needs(&self) -> LogNeeds {
        match (&self.source, self.source.follower()) {
            (_, Some(follower)) => {
                LogNeeds { written: follower.awaited_write(), synced: follower.awaited_sync() }
            }
            (Source::Redis(follower), _) => {
                LogNeeds { written: follower.awaited_write(), synced: follower.awaited_sync() }
            }
            _ => LogNeeds::default(),
        }
    }

    pub fn tick(&mut self, env: &mut Env<impl Host>) {
        if let Some(follower) = self.source.follower_mut() {
            follower.tick(&env.server.config, env.now.moment);
        } else if let Source::Redis(follower) = &mut self.source {
            follower.tick(env.server.config.repl_timeout, env.now.moment);
        }
        self.greet_siblings(env);
    }

    #[inline]
    pub fn flush(&mut self, env: &mut Env<impl Host>) {
        let now = env.now.moment;
        if let Some(follower) = self.source.follower_mut() {
            follower.acknowledge(env.server.marks());
            if let Some(own) = env.server.config.failover.own_sync_replicas {
                follower.compare_sync_replicas(own);
            }
            if env.has_listeners() {
                follower.wish_for_events(now);
            }
            follower.flush(&mut env.host, now);
        } else if let Source::Redis(follower) = &mut self.source {
            follower.flush(env.server.storage.marks(), &mut env.host, now);
        }
    }
}
