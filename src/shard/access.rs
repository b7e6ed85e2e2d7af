//! A shard's side of access control: who is let in, and what a change of users does to those who are.

use super::jobs::Job;
use super::work::Work;
use super::{Host, Shard};
use crate::access::Login;
use crate::commands::Next;
use crate::replication::SocketId;

const PROTECTED: &str = "DENIED Redis is running in protected mode: the default user has no password, so only \
    this host may connect. From this host, send CONFIG SET requirepass PASSWORD, or put requirepass in the config \
    file. If every host that can reach this port is trusted, set protected-mode to no instead.";

impl<H: Host> Shard<H> {
    pub(super) fn admit_client(&mut self, socket: SocketId) {
        let (client, access) = (&mut self.clients[socket], &self.node.config.access);
        client.conversation_mut().session.login = Login::new(&access.users);
        let is_local = client.session().peer.is_local();
        if access.protected_mode && access.users.default_user().needs_no_password && !is_local {
            client.reply().error(PROTECTED);
            client.leave_after(Next::Close);
            self.clients.mark_dirty(socket);
            self.stats.rejected_connections += 1;
        }
    }

    pub(super) fn adopt_users(&mut self) {
        let node = self.node.clone();
        let users = &node.config.access.users;
        for socket in self.clients.sockets_of(|_| true) {
            let client = &mut self.clients[socket];
            // The connection that made the change is leaving already, once it has its reply.
            if !client.conversation_mut().refresh_login(users) && !client.is_leaving() {
                self.disconnect(socket);
            }
        }
        for replica in node.live_replicas() {
            if replica.session.login.user().is_some_and(|user| users.with_id(user.id).is_none()) {
                replica.drop_links("its user has been deleted");
            }
        }
        if let Some(Job::Postponed(Work::Commands(batch))) = &mut self.job {
            batch.check_again();
        }
    }
}
