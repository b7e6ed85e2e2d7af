//! Turns what the links report, and the progress of a failover, into events for the role machine.

use std::sync::Arc;

use super::Draft;
use super::full_sync::{adopt_import, replace_data, stand_at};
use crate::base::{Fork, Id, Offset};
use crate::control::{Role, RoleEvent};
use crate::replication::redis::{RedisChange, RedisFollower};
use crate::replication::{Replica, Transition};
use crate::shard::host::Host;

pub(super) fn run_transition(transition: &Transition, draft: &mut Draft<impl Host>) {
    let event = match transition {
        Transition::Siblings { .. } | Transition::SyncReplicas(_)
            if draft.server.role().primary().is_none() =>
        {
            return;
        }
        Transition::Siblings { siblings, has_redis } => {
            draft.server.siblings.clone_from(siblings);
            return (draft.server.redis.follows_quorate, draft.server.redis.replica_seen) =
                (true, has_redis.then_some(draft.env.now.moment));
        }
        Transition::SyncReplicas(count) => return draft.server.config.failover.inherit(Some(*count)),
        Transition::Redis(_) => unreachable!("it needs its follower"),
        Transition::Loaded(start) => {
            let own = draft.server.position(*draft.offset);
            // Replicas of Redis each have a history of their own, and copy from one that is further in its stream.
            let is_further =
                draft.server.role().promotion().is_some() && draft.server.position_under_redis().is_some();
            return replace_data(start, is_further || own.offset > Offset(0) && start.continues(&own), draft);
        }
        Transition::CaughtUp { unreachable } => {
            draft.change_role(RoleEvent::CaughtUp);
            return draft.server.unreachable.clone_from(unreachable);
        }
        Transition::Refused => {
            if draft.change_role(RoleEvent::LinkRefused) {
                tracing::warn!("The failover is given up, as the replica would not take over");
            }
            return;
        }
        Transition::Resumed(history) => {
            draft.server.set_history(history.clone());
            RoleEvent::InStep
        }
        Transition::Deferred(primary) => {
            tracing::info!("Following {primary}, which is the primary now");
            RoleEvent::FoundPrimary(primary.clone())
        }
        Transition::Lost => RoleEvent::LinkLost,
        Transition::LoadStarted => RoleEvent::SyncStarted,
    };
    draft.change_role(event);
}

pub(super) fn run_redis_change(
    change: &RedisChange,
    follower: &mut RedisFollower,
    draft: &mut Draft<impl Host>,
) {
    match *change {
        RedisChange::Lost => run_transition(&Transition::Lost, draft),
        RedisChange::Refused => run_transition(&Transition::Refused, draft),
        RedisChange::LoadStarted => run_transition(&Transition::LoadStarted, draft),
        RedisChange::Halted => {
            draft.change_role(RoleEvent::LinkHalted);
        }
        RedisChange::Siblings(ref siblings) => draft.server.siblings.clone_from(siblings),
        RedisChange::Resumed { position, is_first } => {
            let mut history = draft.server.history.clone();
            if is_first {
                // Other copies of this history may have cut the same stream into other batches.
                history = history.fork(Id::random(draft.rng), *draft.offset, Fork::Promotion);
            }
            run_transition(&Transition::Resumed(history), draft);
            stand_at(position, draft);
            follower.handle_applied(position, *draft.offset);
        }
        RedisChange::Loaded(position) => adopt_import(position, follower, draft),
    }
}

/// Steps down once the replica that is to take over has every write. Those are paused meanwhile.
pub(super) fn advance_failover(draft: &mut Draft<impl Host>) {
    let (now, offset) = (draft.env.now.moment, *draft.offset);
    let has_all = |replica: &&Arc<Replica>| replica.confirmed() >= Some(offset);
    let (heir, is_late) = match draft.server.role() {
        Role::FailingOver { target, deadline, is_forced, .. } => {
            let is_late = deadline.is_some_and(|deadline| now >= deadline);
            let mut ready = draft.server.replicas.live().filter(has_all).map(|replica| &replica.address);
            let heir = ready.find(|&ready| target.as_ref().is_none_or(|target| target == ready));
            // One that is too old for a write could not fetch the rest.
            let forced = target
                .as_ref()
                .filter(|target| is_late && *is_forced && !draft.server.replicas.is_outdated(target));
            (heir.or(forced).cloned(), is_late)
        }
        Role::Deposed { heir, run_id, has_connected, deadline, .. } => {
            let link =
                draft.server.replicas.live().find(|replica| *has_connected && replica.run_id == *run_id);
            (
                link.map_or(now >= *deadline || *has_connected, |link| has_all(&link)).then(|| heir.clone()),
                false,
            )
        }
        _ => return,
    };
    match heir {
        Some(_) if draft.awaits_pops() => {}
        Some(heir) => {
            let verb = if matches!(draft.server.role(), Role::Deposed { .. }) { "Handed" } else { "Failing" };
            tracing::info!("{verb} over to {heir} at offset {offset}");
            draft.change_role(RoleEvent::HeirReady(heir));
        }
        None if is_late => {
            tracing::warn!("The failover is given up, as no replica caught up in time");
            draft.change_role(RoleEvent::FailoverTimedOut);
        }
        None => {}
    }
}
