//! The sockets, as the state machines see them. The runtime and the simulation each provide them.

use super::Endpoint;
use crate::protocol::Output;

/// Unique within a shard from the socket's arrival until `close`. No event for it follows `close`.
pub type SocketId = usize;

pub trait Network {
    /// The shard hears `handle_connected` or `handle_closed`.
    fn dial(&mut self, to: &Endpoint) -> SocketId;

    /// Takes all of `output`. It must not be called again before the shard hears `handle_sent`.
    fn send(&mut self, socket: SocketId, output: &mut Output);

    /// Bytes that are already on their way in may still arrive after reading is turned off.
    fn set_reading(&mut self, socket: SocketId, reading: bool);

    /// Whatever is unsent is lost.
    fn close(&mut self, socket: SocketId);
}

/// A socket's outgoing side: what is queued, and whether the network is busy with an earlier part.
#[derive(Default)]
pub struct Sender {
    pub queued: Output,
    in_flight: usize,
}

impl Sender {
    #[inline]
    pub fn unsent(&self) -> usize {
        self.queued.len() + self.in_flight
    }

    /// Returns how many bytes it gave the network.
    #[inline]
    pub fn flush(&mut self, socket: SocketId, network: &mut impl Network) -> usize {
        self.flush_up_to(usize::MAX, socket, network)
    }

    #[inline]
    pub fn flush_up_to(&mut self, limit: usize, socket: SocketId, network: &mut impl Network) -> usize {
        // A bound on one send keeps `unsent` close to the truth.
        const MAX_SEND: usize = 8 << 20;
        if self.in_flight > 0 || self.queued.is_empty() || limit == 0 {
            return 0;
        }
        self.in_flight = self.queued.len().min(MAX_SEND).min(limit);
        if self.in_flight == self.queued.len() {
            network.send(socket, &mut self.queued);
        } else {
            let mut front = Output::default();
            self.queued.move_to(&mut front, self.in_flight);
            network.send(socket, &mut front);
        }
        self.in_flight
    }

    #[inline]
    pub fn handle_sent(&mut self) {
        self.in_flight = 0;
    }
}
