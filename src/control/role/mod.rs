//! The server's role, and every way in which it changes.
//!
//! [`Role::step`] is pure: it gives the next role, and what else has to be done. `ServerState::change_role` does that.

mod record;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::base::time::Moment;
use crate::base::{Fork, Id, Position};
use crate::group::Duty;
use crate::net::Endpoint;
use crate::replication::{PromotionPlan, Redirection};

pub use record::RoleRecord;

/// Replicas try again each second, so those of an earlier run have shown up by then.
const NEWLY_STARTED_FOR: Duration = Duration::from_secs(10);

const NOT_IN_A_GROUP: &str = "this server is in a group, which chooses its own primary. See GROUP STATUS, FAILOVER, GROUP \
                              FORGET and GROUP PROMOTE";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Primary(Leading),
    /// `FAILOVER`: writes wait until the target, or any replica, has all of them. Unless it is forced, it is given
    /// up at the deadline.
    FailingOver {
        leading: Leading,
        target: Option<Endpoint>,
        deadline: Option<Moment>,
        is_forced: bool,
    },
    /// The end of a `FAILOVER`: it follows the heir, and has yet to hear that this has taken over.
    Switching(Endpoint),
    /// A Sentinel has promoted the heir, so there is no way back. Writes wait until that has all of them.
    Deposed {
        leading: Leading,
        heir: Endpoint,
        run_id: Id,
        has_connected: bool,
        deadline: Moment,
    },
    Replica(Following),
    /// It is to be a primary, and first takes what it lacks from the other copies.
    CatchingUp {
        plan: PromotionPlan,
        link: LinkState,
    },
    /// A member of a group that neither leads nor follows. On its way to leading it may fetch another's data.
    Standby {
        source: Option<(Endpoint, Position)>,
        link: LinkState,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leading {
    pub fitness: Fitness,
    pub redirection: Option<Redirection>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fitness {
    #[default]
    Fit,
    /// Until then, a replica with data that it lacks shows that it has lost its files.
    NewlyStarted { until: Moment },
    /// It refuses to serve, so that Sentinel promotes that replica.
    StoodDown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Following {
    pub primary: Endpoint,
    pub link: LinkState,
    /// Whether the next sync may replace the data with anything.
    pub may_wipe: bool,
    /// Whether a failover has chosen that primary, and not a person or the settings.
    pub is_assigned: bool,
}

/// The state of a replica's connection to its primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// `since` is `None` if it has never been up.
    Down {
        since: Option<Moment>,
    },
    Syncing {
        down_since: Option<Moment>,
    },
    Up,
}

impl LinkState {
    pub fn down_since(self, now: Moment) -> Option<Moment> {
        match self {
            LinkState::Down { since } | LinkState::Syncing { down_since: since } => since,
            LinkState::Up => Some(now),
        }
    }
}

#[derive(Clone, Debug)]
pub enum RoleEvent {
    /// The data has been loaded.
    Started(Start),
    /// `REPLICAOF HOST PORT`.
    Follow {
        primary: Endpoint,
        by_sentinel: bool,
    },
    /// `REPLICAOF NO ONE`.
    Promote {
        by_sentinel: bool,
    },
    Failover {
        target: Option<Endpoint>,
        deadline: Option<Moment>,
        is_forced: bool,
    },
    AbortFailover,
    /// The server that is to take over has every write, or is not waited for any longer.
    HeirReady(Endpoint),
    FailoverTimedOut,
    /// Its primary has sent `FAILOVER` its way. Redis sees to it that nothing is missing.
    TakeOver {
        is_behind: bool,
        is_from_redis: bool,
    },
    /// A server that a Sentinel has promoted calls on the old primary, or on a replica of that.
    Recruited {
        primary: Endpoint,
        run_id: Id,
        is_under_redis: bool,
    },
    /// The same for a replica after a planned switch.
    Redirected {
        primary: Endpoint,
        is_under_redis: bool,
    },
    /// Another server asks to follow this one. If both would give way to the other, the one that `yields` does.
    AskedToLead {
        caller: Endpoint,
        yields: bool,
    },
    /// That request has been granted.
    ReplicaConnected(Id),
    /// It has been refused, as the caller has data that this server lacks.
    ReplicaIsAhead {
        has_other_replica: bool,
    },
    /// The rest are what its own link to a primary, or to a copy to catch up from, goes through.
    SyncStarted,
    InStep,
    LinkLost,
    /// The other server answered the handshake with an error.
    LinkRefused,
    /// The stream cannot be applied, and is not tried again unasked.
    LinkHalted,
    CaughtUp,
    /// A catch-up has found that this other server is the primary.
    FoundPrimary(Endpoint),
    /// By its group.
    Assigned(Duty),
}

#[derive(Clone, Debug)]
pub enum Start {
    Replica {
        primary: Endpoint,
        is_assigned: bool,
    },
    /// With no history of its own.
    NewPrimary,
    Primary(PromotionPlan),
    /// Its group will tell it.
    Member,
}

/// What a step needs to know besides the event.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub now: Moment,
    pub siblings: &'a [Endpoint],
    pub catch_up_timeout: Duration,
    pub is_in_group: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoleAction {
    /// Drop the link to the old primary, and start over with whomever the role takes data from.
    Reconnect,
    /// The other copies that it knew as a replica are about to be its own replicas. Comes before `BeginHistory`.
    InheritSiblings,
    BeginHistory(Fork),
    /// The same, under the name that its group has for it.
    BeginEpoch(Id, Fork),
    /// The role is to outlive a restart, and so is any later change of it.
    StoreRole,
    RewriteConfig,
    /// Only if there is no log to store the role in.
    RewriteConfigUnlessLogged,
    DropReplicas,
    DisconnectClients,
}

type Step = (Role, Vec<RoleAction>);

impl Role {
    pub fn replica_of(primary: Endpoint) -> Role {
        Role::Replica(Following::new(primary))
    }

    fn standby(source: Option<(Endpoint, Position)>) -> Role {
        Role::Standby { source, link: LinkState::Down { since: None } }
    }

    /// An event that means nothing in this role changes nothing. The error is for the client that asked.
    pub fn step(&self, event: RoleEvent, facts: Facts) -> Result<Step, &'static str> {
        use RoleAction::*;
        use RoleEvent::*;
        let follow = |primary, may_wipe, is_assigned| {
            Role::Replica(Following { may_wipe, is_assigned, ..Following::new(primary) })
        };
        let Facts { now, siblings, catch_up_timeout, is_in_group } = facts;
        let plan = |former: &Endpoint, peers| {
            PromotionPlan::new(Fork::Promotion, Some(former.clone()), peers, catch_up_timeout)
        };
        let redirection =
            |former: &Endpoint| Some(Redirection { former: Some(former.clone()), peers: siblings.into() });
        Ok(match (self.clone(), event) {
            (_, Started(Start::Replica { primary, is_assigned })) => {
                (follow(primary, false, is_assigned), vec![Reconnect])
            }
            (_, Started(Start::NewPrimary)) => (Role::Primary(Leading::newly_started(now)), vec![Reconnect]),
            (_, Started(Start::Primary(plan))) => promote(plan, now, vec![]),

            (_, Started(Start::Member)) => (Role::standby(None), vec![Reconnect]),

            (role, Assigned(duty)) => assign(&role, duty),
            (_, Follow { .. } | Promote { .. } | TakeOver { .. }) if is_in_group => {
                return Err(NOT_IN_A_GROUP);
            }
            (role, Recruited { .. } | Redirected { .. } | AskedToLead { .. } | ReplicaIsAhead { .. })
                if is_in_group =>
            {
                (role, vec![])
            }

            (Role::FailingOver { .. } | Role::Switching(_), Follow { .. } | Promote { .. }) => {
                return Err("REPLICAOF not allowed while failing over.");
            }
            // Consent that outlived a working link would cover the primary's next restart.
            (Role::Replica(following), Follow { primary, .. }) if following.primary == primary => {
                (Role::Replica(Following { may_wipe: following.link != LinkState::Up, ..following }), vec![])
            }
            (_, Follow { primary, by_sentinel: true }) => {
                (follow(primary, true, true), vec![Reconnect, StoreRole])
            }
            (_, Follow { primary, by_sentinel: false }) => (follow(primary, true, false), vec![Reconnect]),
            (Role::Replica(Following { primary, .. }), Promote { by_sentinel }) => {
                let plan = PromotionPlan { deposes: by_sentinel, ..plan(&primary, siblings.into()) };
                promote(plan, now, by_sentinel.then_some(InheritSiblings).into_iter().collect())
            }
            (role, Promote { .. }) => (role.with_fitness(Fitness::Fit), vec![]),

            (Role::Primary(leading), Failover { target, deadline, is_forced }) => {
                (Role::FailingOver { leading, target, deadline, is_forced }, vec![])
            }
            (Role::Replica(_) | Role::CatchingUp { .. } | Role::Standby { .. }, Failover { .. }) => {
                return Err("FAILOVER is not valid when server is a replica.");
            }
            (_, Failover { .. }) => return Err("FAILOVER already in progress."),
            (Role::FailingOver { leading, .. }, AbortFailover | FailoverTimedOut) => {
                (Role::Primary(leading), vec![])
            }
            // It has taken nothing from anyone, so its history goes on.
            (Role::Switching(_), AbortFailover | LinkRefused) => {
                (Role::Primary(Leading::default()), vec![Reconnect])
            }
            (Role::Deposed { .. }, AbortFailover) => {
                return Err("a Sentinel has already chosen another primary");
            }
            (_, AbortFailover) => return Err("No failover in progress."),
            (Role::FailingOver { .. }, HeirReady(heir)) => {
                (Role::Switching(heir), vec![Reconnect, StoreRole, RewriteConfigUnlessLogged])
            }
            // Sentinel finds nothing left to do here, so the last two are done in its place.
            (Role::Deposed { .. }, HeirReady(heir)) => (
                follow(heir, true, true),
                vec![DropReplicas, Reconnect, StoreRole, RewriteConfig, DisconnectClients],
            ),

            (
                Role::Replica(Following { primary, .. }) | Role::Switching(primary),
                TakeOver { is_behind, is_from_redis },
            ) => {
                // A forced failover does not wait for this server, but the writes are still there to be had.
                let peers = (is_behind && !is_from_redis).then(|| primary.clone()).into_iter().collect();
                let plan = PromotionPlan { redirection: redirection(&primary), ..plan(&primary, peers) };
                promote(plan, now, vec![InheritSiblings, RewriteConfigUnlessLogged])
            }
            (Role::CatchingUp { plan, .. }, TakeOver { is_from_redis: true, .. }) => {
                lead(PromotionPlan { fork: Fork::Promotion, ..plan }, now, vec![])
            }
            // Each would wait for the other for ever. The request may be an old one, so it looks for a primary first.
            (
                Role::Replica(Following { primary, link, is_assigned: true, .. }),
                AskedToLead { caller, yields: true },
            ) if primary == caller && link != LinkState::Up => {
                let peers = siblings.iter().cloned().chain([caller]).collect();
                let plan = PromotionPlan {
                    defers: true,
                    redirection: redirection(&primary),
                    ..plan(&primary, peers)
                };
                promote(plan, now, vec![InheritSiblings, RewriteConfigUnlessLogged])
            }

            (
                Role::Primary(leading) | Role::FailingOver { leading, .. } | Role::Deposed { leading, .. },
                Recruited { primary, run_id, .. },
            ) => {
                let deadline = now + catch_up_timeout * 2;
                (Role::Deposed { leading, heir: primary, run_id, has_connected: false, deadline }, vec![])
            }
            // Under Redis the two have separate histories, of which the caller's will not show its promotion.
            (role, Recruited { primary, is_under_redis, .. }) => {
                let was_primary = role.is_restarting() || matches!(role, Role::Switching(_));
                (
                    follow(primary, was_primary || is_under_redis, true),
                    vec![Reconnect, StoreRole, RewriteConfig],
                )
            }
            (Role::Replica(following), Redirected { primary, is_under_redis })
                if following.primary != primary =>
            {
                (follow(primary, is_under_redis, true), vec![Reconnect, StoreRole, RewriteConfigUnlessLogged])
            }
            (Role::Deposed { leading, heir, run_id, deadline, .. }, ReplicaConnected(caller))
                if caller == run_id =>
            {
                (Role::Deposed { leading, heir, run_id, has_connected: true, deadline }, vec![])
            }
            (role, ReplicaIsAhead { has_other_replica: false }) if matches!(role.fitness(), Fitness::NewlyStarted { until } if now < until) => {
                (role.with_fitness(Fitness::StoodDown), vec![])
            }

            (Role::Switching(heir), SyncStarted) => {
                (follow(heir, false, true).with_link(LinkState::Syncing { down_since: None }), vec![])
            }
            (Role::Switching(heir), InStep) => (follow(heir, false, true).with_link(LinkState::Up), vec![]),
            (role, SyncStarted) => {
                (role.with_link(LinkState::Syncing { down_since: self.link().down_since(now) }), vec![])
            }
            (role, InStep) => (role.with_link(LinkState::Up).without_consent(), vec![]),
            (role, LinkLost) => {
                (role.with_link(LinkState::Down { since: self.link().down_since(now) }), vec![])
            }
            (role, LinkHalted) => (
                role.with_link(LinkState::Down { since: self.link().down_since(now) }).without_consent(),
                vec![],
            ),
            (Role::CatchingUp { plan, .. }, CaughtUp) => lead(plan, now, vec![]),
            (Role::CatchingUp { .. }, FoundPrimary(primary)) => {
                (follow(primary, false, true), vec![Reconnect])
            }

            (
                role,
                HeirReady(_)
                | FailoverTimedOut
                | TakeOver { .. }
                | Redirected { .. }
                | AskedToLead { .. }
                | ReplicaConnected(_)
                | ReplicaIsAhead { .. }
                | LinkRefused
                | CaughtUp
                | FoundPrimary(_),
            ) => (role, vec![]),
        })
    }

    fn with_link(mut self, new: LinkState) -> Role {
        if let Role::Replica(Following { link, .. })
        | Role::CatchingUp { link, .. }
        | Role::Standby { link, .. } = &mut self
        {
            *link = new;
        }
        self
    }

    fn without_consent(mut self) -> Role {
        if let Role::Replica(following) = &mut self {
            following.may_wipe = false;
        }
        self
    }

    fn with_fitness(mut self, fitness: Fitness) -> Role {
        if let Role::Primary(leading) | Role::FailingOver { leading, .. } | Role::Deposed { leading, .. } =
            &mut self
        {
            leading.fitness = fitness;
        }
        self
    }

    /// `Some` for as long as the data is its own.
    #[inline]
    pub fn leading(&self) -> Option<&Leading> {
        match self {
            Role::Primary(leading) | Role::FailingOver { leading, .. } | Role::Deposed { leading, .. } => {
                Some(leading)
            }
            Role::Switching(_) | Role::Replica(_) | Role::CatchingUp { .. } | Role::Standby { .. } => None,
        }
    }

    #[inline]
    pub fn fitness(&self) -> Fitness {
        self.leading().map_or(Fitness::Fit, |leading| leading.fitness)
    }

    /// Whom it follows. A catch-up follows nobody for long.
    pub fn primary(&self) -> Option<&Endpoint> {
        match self {
            Role::Switching(primary) | Role::Replica(Following { primary, .. }) => Some(primary),
            _ => None,
        }
    }

    #[inline]
    pub fn link(&self) -> LinkState {
        match self {
            Role::Replica(Following { link, .. })
            | Role::CatchingUp { link, .. }
            | Role::Standby { link, .. } => *link,
            _ => LinkState::Down { since: None },
        }
    }

    #[inline]
    pub fn promotion(&self) -> Option<&PromotionPlan> {
        if let Role::CatchingUp { plan, .. } = self { Some(plan) } else { None }
    }

    /// Whether it is a primary that has restarted, and is asking its replicas for what its disk lacks.
    #[inline]
    pub fn is_restarting(&self) -> bool {
        self.promotion().is_some_and(|plan| plan.fork == Fork::Restart)
    }

    #[inline]
    pub fn is_handing_over(&self) -> bool {
        matches!(self, Role::FailingOver { .. } | Role::Switching(_) | Role::Deposed { .. })
    }

    pub fn may_wipe(&self) -> bool {
        matches!(self, Role::Replica(Following { may_wipe: true, .. }))
    }

    /// Whether it follows a primary that a failover has chosen.
    pub fn is_assigned(&self) -> bool {
        matches!(self, Role::Switching(_) | Role::Replica(Following { is_assigned: true, .. }))
    }
}

/// A primary that is replaced closes its clients' connections, since that is what makes them ask again.
fn assign(role: &Role, duty: Duty) -> Step {
    use RoleAction::*;
    let next = match duty {
        Duty::Wait => Role::standby(None),
        Duty::Fetch { source, position } => Role::standby(Some((source, position))),
        Duty::Follow { primary, .. } => {
            Role::Replica(Following { may_wipe: true, is_assigned: true, ..Following::new(primary) })
        }
        Duty::Lead { history, fork, .. } => {
            return (Role::Primary(Leading::default()), vec![Reconnect, BeginEpoch(history, fork)]);
        }
    };
    (
        next,
        if role.leading().is_some() {
            vec![DropReplicas, Reconnect, DisconnectClients]
        } else {
            vec![Reconnect]
        },
    )
}

/// It leads at once if there is nobody to ask.
fn promote(plan: PromotionPlan, now: Moment, mut actions: Vec<RoleAction>) -> Step {
    if plan.timeout.is_zero() || plan.peers.is_empty() && !plan.deposes {
        return lead(plan, now, actions);
    }
    actions.push(RoleAction::Reconnect);
    (Role::CatchingUp { plan, link: LinkState::Down { since: None } }, actions)
}

fn lead(plan: PromotionPlan, now: Moment, mut actions: Vec<RoleAction>) -> Step {
    actions.extend([RoleAction::Reconnect, RoleAction::BeginHistory(plan.fork)]);
    if plan.fork == Fork::Restart {
        return (Role::Primary(Leading::newly_started(now)), actions);
    }
    actions.push(RoleAction::StoreRole);
    (Role::Primary(Leading { fitness: Fitness::Fit, redirection: plan.redirection }), actions)
}

impl Leading {
    fn newly_started(now: Moment) -> Leading {
        Leading { fitness: Fitness::NewlyStarted { until: now + NEWLY_STARTED_FOR }, redirection: None }
    }
}

impl Following {
    fn new(primary: Endpoint) -> Following {
        Following { primary, link: LinkState::Down { since: None }, may_wipe: false, is_assigned: false }
    }
}
