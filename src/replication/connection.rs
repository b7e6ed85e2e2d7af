//! A connection that this server has dialled to another.

use std::time::Duration;

use super::heartbeat::Heartbeat;
use crate::base::time::Moment;
use crate::net::{Endpoint, Network, Sender, SocketId};

pub struct Connection {
    pub socket: SocketId,
    /// What is queued before it has connected waits.
    pub sender: Sender,
    heartbeat: Heartbeat,
    is_connected: bool,
    is_reading: bool,
}

impl Connection {
    pub fn dial(to: &Endpoint, network: &mut impl Network, now: Moment) -> Connection {
        Connection {
            socket: network.dial(to),
            sender: Sender::default(),
            heartbeat: Heartbeat::new(now),
            is_connected: false,
            is_reading: true,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    pub fn handle_connected(&mut self) {
        self.is_connected = true;
    }

    pub fn handle_sent(&mut self) {
        self.sender.handle_sent();
    }

    /// The wait for the other end starts again.
    pub fn reset_timeout(&mut self, now: Moment) {
        self.heartbeat.last_heard = now;
    }

    /// The time for which it is not read does not count.
    pub fn has_timed_out(&mut self, timeout: Duration, now: Moment) -> bool {
        if !self.is_reading {
            self.reset_timeout(now);
        }
        self.heartbeat.has_timed_out(timeout, now)
    }

    pub fn is_heartbeat_due(&self, now: Moment) -> bool {
        self.heartbeat.is_due(&self.sender, now)
    }

    /// Only the newest acknowledgement matters, so a primary that does not read costs no memory.
    #[inline]
    pub fn replace_queued(&mut self, ack: &[u8]) {
        self.sender.queued.clear();
        self.sender.queued.put(ack);
    }

    #[inline]
    pub fn flush(&mut self, network: &mut impl Network, now: Moment) {
        if self.is_connected {
            self.heartbeat.note_sent(self.sender.flush(self.socket, network), now);
        }
    }

    #[inline]
    pub fn set_reading(&mut self, is_reading: bool, network: &mut impl Network) {
        if std::mem::replace(&mut self.is_reading, is_reading) != is_reading {
            network.set_reading(self.socket, is_reading);
        }
    }

    pub fn close(self, network: &mut impl Network) {
        network.close(self.socket);
    }
}
