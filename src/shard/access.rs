//! A shard's side of access control: who is let in, and what a change of users does to those who are.

use super::jobs::Job;
use super::work::Work;
use super::{Host, Shard};
use crate::access::Login;
use crate::commands::Next;
use crate::net::SocketId;

const PROTECTED: &str = "DENIED Redis is running in protected mode: the default user has no password, so only \
    this host may connect. From this host, send CONFIG SET requirepass PASSWORD, or put requirepass in the config \
    file. If every host that can reach this port is trusted, set protected-mode to no instead.";

impl<H: Host> Shard<H> {
    pub(super) fn admit_client(&mut self, socket: SocketId) {
        let (client, access) = (&mut self.clients[socket], &self.server.config.access);
        client.client_state_mut().session.login = Login::new(&access.users);
        let is_local = client.session().peer.is_local();
        if access.protected_mode && access.users.default_user().needs_no_password && !is_local {
            client.reply().error(PROTECTED);
            client.leave_after(Next::Close);
            self.clients.mark_dirty(socket);
            self.stats.rejected_connections += 1;
        }
    }

    pub(super) fn adopt_users(&mut self) {
        let server = self.server.clone();
        let users = &server.config.access.users;
        for socket in self.clients.sockets_of(|_| true) {
            let client = &mut self.clients[socket];
            // The connection that made the change is leaving already, once it has its reply.
            if !client.client_state_mut().refresh_login(users) && !client.is_leaving() {
                self.disconnect(socket);
            }
        }
        for replica in server.replicas.live() {
            if replica.session.login.user().is_some_and(|user| users.with_id(user.id).is_none()) {
                replica.drop_links("its user has been deleted");
            }
        }
        if let Some(Job::Postponed(Work::Commands(batch))) = &mut self.job {
            batch.check_again();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Buf;

    use super::*;
    use crate::base::time::Moment;
    use crate::config::{Config, Setting};
    use crate::control::ServerState;
    use crate::net::Endpoint;
    use crate::net::Network;
    use crate::net::{Address, Peer};
    use crate::protocol::Output;
    use crate::replication::Replica;
    use crate::shard::{Message, Shared};
    use crate::store::ShardId;

    /// Has one connection, and holds messages until the test passes them on.
    #[derive(Default)]
    struct Bench {
        sent: String,
        is_closed: bool,
        posted: Vec<(ShardId, Message)>,
    }

    impl Network for Bench {
        fn dial(&mut self, _: &Endpoint) -> SocketId {
            unreachable!("it is a primary")
        }

        fn send(&mut self, _: SocketId, output: &mut Output) {
            self.sent += str::from_utf8(&output.copy_to_bytes(output.len())).unwrap();
        }

        fn set_reading(&mut self, _: SocketId, _: bool) {}

        fn close(&mut self, _: SocketId) {
            self.is_closed = true;
        }
    }

    impl Host for Bench {
        fn post(&mut self, to: ShardId, message: Message) {
            self.posted.push((to, message));
        }

        fn wake(&mut self, _: ShardId) {}

        fn hand_over(&mut self, _: SocketId, _: ShardId, _: Arc<Replica>) {}

        fn start_log_io(&mut self, _: crate::log::LogIo) {}
        fn start_disk_job(&mut self, _: crate::control::DiskJob) {}
        fn stop_server(&mut self) {}
    }

    /// Two shards, each with a connection from `remote`.
    fn start(remote: &str, settings: &[(&str, &str)]) -> [Shard<Bench>; 2] {
        let mut config = Config::new();
        for (name, value) in settings.iter().chain(&[("shards", "2")]) {
            Setting::named(name).unwrap().set(&mut config, value).unwrap();
        }
        let shared = Arc::new(Shared::new(2, [0; 4]));
        let server = Arc::new(ServerState::new(config, Moment(0), &mut fastrand::Rng::with_seed(0)));
        let address = Address::Ip(remote.parse().unwrap());
        [0, 1].map(|id| {
            let mut shard = Shard::new(id, shared.clone(), server.clone(), Bench::default(), 0);
            shard.handle_accepted(0, Peer { remote: address, local: address, fd: 0 });
            shard
        })
    }

    fn settle(shards: &mut [Shard<Bench>; 2]) {
        for id in [0, 1].repeat(20) {
            shards[id].turn();
            if !shards[id].host.is_closed {
                shards[id].handle_sent(0);
            }
            for (to, message) in std::mem::take(&mut shards[id].host.posted) {
                shards[to].handle_message(message);
            }
        }
    }

    #[test]
    fn protected_mode_turns_other_hosts_away_until_there_is_a_password() {
        for (remote, settings, expected) in [
            ("192.0.2.1:5000", &[][..], "-DENIED Redis is running in protected mode"),
            ("[2001:db8::1]:5000", &[], "-DENIED"),
            ("192.0.2.1:5000", &[("requirepass", "sesame")], "-NOAUTH"),
            ("192.0.2.1:5000", &[("protected-mode", "no")], "+PONG"),
            ("127.0.0.1:5000", &[], "+PONG"),
            ("[::ffff:127.0.0.1]:5000", &[], "+PONG"),
        ] {
            let mut shards = start(remote, settings);
            shards[0].handle_bytes(0, b"PING\r\n");
            settle(&mut shards);
            let Bench { sent, is_closed, .. } = &shards[0].host;
            assert!(sent.starts_with(expected) && sent.lines().count() == 1, "{remote}: {sent}");
            assert_eq!(*is_closed, expected.starts_with("-DENIED"));
        }
    }

    #[test]
    fn a_command_read_before_a_change_of_rules_and_run_after_it_meets_the_new_ones() {
        // Starting a log would take the first barrier.
        let mut shards = start("127.0.0.1:5000", &[("appendonly", "no")]);
        shards[0].handle_bytes(0, b"MULTI\r\nACL SETUSER default -get\r\nSET k secret\r\nEXEC\r\n");
        shards[0].turn();
        shards[1].handle_bytes(0, b"GET k\r\nSTRLEN k\r\n");
        shards[1].turn();
        assert!(matches!(shards[1].job, Some(Job::Postponed(_))));
        settle(&mut shards);
        assert_eq!(
            shards[1].host.sent,
            "-NOPERM User default has no permissions to run the 'get' command\r\n:6\r\n"
        );
    }
}
