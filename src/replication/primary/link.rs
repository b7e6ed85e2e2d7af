//! The connection to a replica, from the sending end. It can queue before the replica's socket has come.

use bytes::Bytes;
use futures::channel::mpsc::UnboundedSender;

use crate::base::time::Moment;
use crate::net::{Network, Sender, SocketId};
use crate::replication::heartbeat::Heartbeat;
use crate::replication::{Actors, Replica};

pub struct ReplicaLink {
    attached: Option<(SocketId, UnboundedSender<Bytes>)>,
    pub sender: Sender,
    pub heartbeat: Heartbeat,
}

impl ReplicaLink {
    pub fn new(now: Moment) -> ReplicaLink {
        ReplicaLink { attached: None, sender: Sender::default(), heartbeat: Heartbeat::new(now) }
    }

    #[inline]
    pub fn socket(&self) -> Option<SocketId> {
        self.attached.as_ref().map(|(socket, _)| *socket)
    }

    pub fn attach(&mut self, socket: SocketId, replica: &Replica, actors: &mut Actors) {
        self.attached = Some((socket, actors.spawn(replica.token)));
    }

    /// Hands the replica's messages to the link's actor.
    pub fn receive(&mut self, bytes: &[u8], now: Moment) {
        self.heartbeat.last_heard = now;
        if let Some((_, actor)) = &self.attached {
            actor.unbounded_send(Bytes::copy_from_slice(bytes)).expect("an actor outlives its address");
        }
    }

    pub fn is_heartbeat_due(&self, now: Moment) -> bool {
        self.heartbeat.is_due(&self.sender, now)
    }

    /// Returns how many bytes it gave the network.
    #[inline]
    pub fn flush(&mut self, network: &mut impl Network, now: Moment) -> usize {
        let sent = self.socket().map_or(0, |socket| self.sender.flush(socket, network));
        self.heartbeat.note_sent(sent, now)
    }
}
