//! Passes the lines of `MONITOR` on to their connections.

use crate::shard::clients::Clients;
use crate::shard::env::Env;
use crate::shard::host::Host;
use crate::stats::Monitor;

#[cold]
pub fn feed_monitors(clients: &mut Clients, env: &mut Env<impl Host>) {
    let server = env.server.clone();
    for monitor in server.monitors.iter().filter(|monitor| monitor.is_active() && monitor.has_lines()) {
        let (shard, socket) = (monitor.recipient.shard, monitor.recipient.socket);
        if shard != env.id {
            env.host.wake(shard);
            continue;
        }
        // The barrier may have taken away its right to hear them.
        if env.is_at_barrier {
            continue;
        }
        // While it runs a script of its own, the lines could land in the middle of a reply.
        let Some(client) = clients.get_mut(socket).filter(|client| client.client_state.is_some()) else {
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
        clients.mark_dirty(socket);
        let client = &mut clients[socket];
        if monitor.has_overflowed() || client.sender.unsent() > Monitor::MAX_BEHIND {
            tracing::warn!("Client {} is disconnected: it fell behind MONITOR", client.session().peer.remote);
            client.client_state_mut().modes.monitor = None;
            env.stats.output_limit_disconnections += 1;
            clients.disconnect(socket);
        }
    }
}
