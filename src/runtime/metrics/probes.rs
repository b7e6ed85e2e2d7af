//! The paths that a load balancer or an orchestrator asks, each of which has a yes or a no.

use crate::base::time::Moment;
use crate::control::{Fitness, LinkState, Role, ServerState};

pub type Probe = fn(&ServerState, Moment) -> bool;

pub const PROBES: [(&str, Probe); 4] =
    [("/primary", is_primary), ("/replica", is_replica), ("/ready", is_ready), ("/health", is_healthy)];

fn is_primary(server: &ServerState, now: Moment) -> bool {
    matches!(server.role(), Role::Primary(_) | Role::FailingOver { .. })
        && server.role().fitness() != Fitness::StoodDown
        && !server.group.is_fenced(now)
        && is_healthy(server, now)
}

fn is_replica(server: &ServerState, now: Moment) -> bool {
    server.role().primary().is_some()
        && server.shown_link(now) == LinkState::Up
        && is_healthy(server, now)
        && (server.group.duty().is_none() || server.group.board.outlook().is_primary_up)
}

/// Whether another member may be stopped now, as far as this one is concerned.
fn is_ready(server: &ServerState, now: Moment) -> bool {
    let counts =
        || !server.config.group.is_on() || server.group.board.outlook().own().is_some_and(|own| own.is_voter);
    is_primary(server, now) || is_replica(server, now) && counts()
}

/// It does not depend on the other members, so that an outage restarts none that could end it.
fn is_healthy(server: &ServerState, _: Moment) -> bool {
    !server.is_loading()
        && server.stopping.is_none_or(|stopping| stopping.is_handing_over())
        && server.group.board.outlook().exclusion.is_none()
}
