//! Hands each socket's events to whichever part of the shard has that socket.

use std::fmt::Display;

use super::{Host, Shard};
use crate::net::{Peer, SocketId};
use crate::replication::PeerQuery;

impl<H: Host> Shard<H> {
    pub fn handle_connected(&mut self, socket: SocketId, peer: Peer) {
        if let Some((query, network)) = self.query_on(socket) {
            query.handle_connected(socket, network);
        } else if let Some(follower) = &mut self.follower {
            follower.handle_connected(socket, peer, self.now.moment);
        } else if let Some(follower) = &mut self.redis.follower {
            follower.handle_connected(socket, peer, self.now.moment);
        }
    }

    #[inline]
    pub fn handle_bytes(&mut self, socket: SocketId, bytes: &[u8]) {
        if self.clients.contains(socket) {
            return self.handle_client_bytes(socket, bytes);
        }
        self.stats.replication_bytes_in += bytes.len() as u64;
        let now = self.now.moment;
        if let Some(feed) = self.feed_on(socket) {
            feed.handle_bytes(bytes, now);
        } else if let Some((query, network)) = self.query_on(socket) {
            query.handle_bytes(socket, bytes, network, now);
        } else if self.redis.has(socket) {
            self.redis.handle_bytes(socket, bytes, &mut self.host, now);
        } else if let Some(follower) = &mut self.follower {
            follower.handle_bytes(socket, bytes, &mut self.host, now);
        }
    }

    #[inline]
    pub fn handle_sent(&mut self, socket: SocketId) {
        if self.clients.contains(socket) {
            self.clients.handle_sent(socket);
        } else if let Some(feed) = self.feed_on(socket) {
            feed.handle_sent();
        } else if self.redis.has(socket) {
            self.redis.handle_sent(socket, self.now.moment);
        } else if let Some(follower) = &mut self.follower {
            follower.handle_sent(socket);
        }
    }

    /// The peer will send no more, and after an error it takes no more either.
    pub fn handle_closed(&mut self, socket: SocketId, error: Option<&dyn Display>) {
        let (why, now) = (error.unwrap_or(&"it closed the connection"), self.now.moment);
        if self.clients.contains(socket) {
            self.handle_client_closed(socket, error.is_some());
        } else if let Some(feed) = self.feed_on(socket) {
            feed.replica.drop_links(&why.to_string());
        } else if let Some((query, network)) = self.query_on(socket) {
            query.handle_closed(socket, why, network, now);
        } else if self.redis.has(socket) {
            self.redis.handle_closed(socket, why, &mut self.host);
        } else if let Some(follower) = &mut self.follower {
            follower.handle_closed(socket, why);
        }
    }

    fn query_on(&mut self, socket: SocketId) -> Option<(&mut PeerQuery, &mut H)> {
        let query = self.catch_up.as_mut().map_or(&mut self.announcer.query, |catch_up| &mut catch_up.query);
        Some((query.as_mut().filter(|query| query.has(socket))?, &mut self.host))
    }
}
