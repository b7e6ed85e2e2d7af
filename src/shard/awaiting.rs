//! Connections that wait for the disk: for `SAVE`, for a dump to be sent to them, or for a shutdown.

use std::mem;
use std::sync::mpsc::TryRecvError;

use super::clients::{OUTPUT_HIGH_WATER, State};
use super::{Host, Shard};
use crate::commands::{Awaited, Error, Next};
use crate::net::SocketId;

impl<H: Host> Shard<H> {
    pub(super) fn await_disk(&mut self, socket: SocketId, awaited: Awaited, muted: bool) {
        self.clients[socket].state = State::Awaiting { awaited, muted };
        self.awaiting.push(socket);
        self.clients.mark_dirty(socket);
    }

    /// `has_stop_failed` is set at the barrier that gave up a shutdown.
    #[inline]
    pub(super) fn serve_awaiting(&mut self, has_stop_failed: bool) {
        for socket in mem::take(&mut self.awaiting) {
            if !self.serve_if_ready(socket, has_stop_failed) {
                self.awaiting.push(socket);
            }
        }
    }

    /// Returns whether the wait is over.
    fn serve_if_ready(&mut self, socket: SocketId, has_stop_failed: bool) -> bool {
        let Some(client) = self.clients.get_mut(socket) else { return true };
        let State::Awaiting { awaited, muted } = &mut client.state else { return true };
        let (muted, save) = (*muted, &self.server.storage.save);
        let error = match awaited {
            Awaited::Save(ended) if save.ended >= *ended => save.last_error.as_ref().map(Error::new),
            Awaited::Stop if has_stop_failed => Some(Error::new("Errors trying to SHUTDOWN. Check logs.")),
            Awaited::Save(_) | Awaited::Stop => return false,
            Awaited::Transfer { bytes, last_moved } => {
                let is_over = loop {
                    if client.sender.queued.len() >= OUTPUT_HIGH_WATER {
                        break false;
                    }
                    *last_moved = self.now.moment;
                    match bytes.try_recv() {
                        Ok(piece) => client.sender.queued.put_shared(piece),
                        Err(error) => break error == TryRecvError::Disconnected,
                    }
                };
                // The snapshot sets writes aside for as long as it waits.
                let is_stuck = self.now.moment.since(*last_moved) > self.server.config.repl_timeout;
                if is_over {
                    client.leave_after(Next::Close);
                } else if is_stuck {
                    self.disconnect(socket);
                }
                self.clients.mark_dirty(socket);
                return is_over || is_stuck;
            }
        };
        match error {
            _ if muted => {}
            None => client.reply().ok(),
            Some(error) => client.reply().error(error),
        }
        self.resume_client(socket);
        true
    }
}
