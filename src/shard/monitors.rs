//! Passes the lines of `MONITOR` on to their connections.

use super::location::SliceLocation;
use super::{Host, Shard};
use crate::stats::Monitor;

impl<H: Host> Shard<H> {
    #[cold]
    pub(super) fn feed_monitors(&mut self) {
        let server = self.server.clone();
        for monitor in server.monitors.iter().filter(|monitor| monitor.is_active() && monitor.has_lines()) {
            let (shard, socket) = (monitor.recipient.shard, monitor.recipient.socket);
            if shard != self.id {
                self.host.wake(shard);
                continue;
            }
            // The barrier may have taken away its right to hear them.
            if self.location == SliceLocation::AtBarrier {
                continue;
            }
            // While it runs a script of its own, the lines could land in the middle of a reply.
            let Some(client) = self.clients.get_mut(socket).filter(|client| client.client_state.is_some())
            else {
                continue;
            };
            if client.is_leaving() {
                client.client_state_mut().modes.monitor = None;
                continue;
            }
            while client.sender.unsent() <= Monitor::MAX_BEHIND
                && let Some(lines) = monitor.take()
            {
                client.sender.queued.put_shared(lines);
            }
            self.clients.mark_dirty(socket);
            let client = &mut self.clients[socket];
            if monitor.has_overflowed() || client.sender.unsent() > Monitor::MAX_BEHIND {
                tracing::warn!(
                    "Client {} is disconnected: it fell behind MONITOR",
                    client.session().peer.remote
                );
                client.client_state_mut().modes.monitor = None;
                self.stats.output_limit_disconnections += 1;
                self.disconnect(socket);
            }
        }
    }
}
