//! Takes up what the group's member has decided.

use std::sync::Arc;

use super::{Draft, delete_expired};
use crate::base::time::UnixMs;
use crate::base::{Fork, Offset};
use crate::commands::sentinel_events;
use crate::control::{Directive, LinkState, Role, RoleEvent, ServerState};
use crate::group::{Assignment, Duty, Handover, Instruction};
use crate::net::Endpoint;
use crate::order::Ticket;
use crate::shard::executor::Executor;
use crate::shard::work::BatchStamp;
use crate::shard::{Host, ShardIo};

/// Returns the ticket that later ones follow.
pub(super) fn run(
    instruction: Instruction,
    batch_stamp: BatchStamp,
    server: &mut ServerState,
    offset: &mut Offset,
    executor: &mut Executor,
    io: &mut ShardIo<impl Host>,
) -> Ticket {
    let mut ticket = batch_stamp.stamp.ticket;
    let draft = &mut Draft::new(server, offset, executor, &mut io.env);
    match instruction {
        Instruction::HandOver => begin_handover(draft),
        Instruction::KeepLeading(why) => {
            if draft.change_role(RoleEvent::FailoverTimedOut) {
                tracing::warn!("The failover is given up: {why}");
            }
        }
        Instruction::DropClients => {
            tracing::warn!(
                "This primary reaches neither enough voters nor etcd, so its clients are sent to ask again"
            );
            draft.barrier.directives.push(Directive::DropClients);
        }
        Instruction::Assign(assignment) => {
            let (primary, serial) = (assignment.primary.clone(), assignment.serial);
            let before = draft.server.group.assignment.clone();
            if let Some(not_before) = assign(assignment, draft) {
                ticket = begin_epoch(not_before, batch_stamp, server, offset, executor, io);
            }
            if before.as_ref().is_none_or(|before| before.serial != serial) {
                server.group.assigned_at = *offset;
            }
            if let Some((old, new)) = before.and_then(|before| before.primary.clone()).zip(primary)
                && old != new
            {
                announce_switch(&old, &new, batch_stamp, executor, io);
            }
        }
    }
    ticket
}

/// Gives the time that a new epoch must not run behind, if this begins one.
fn assign(assignment: Assignment, draft: &mut Draft<impl Host>) -> Option<UnixMs> {
    let duty = assignment.duty.clone();
    let is_new = match &duty {
        Duty::Lead { history, .. } => draft.server.history.id != *history,
        duty => draft.server.group.duty() != Some(duty),
    };
    if is_new && matches!(duty, Duty::Lead { .. }) && draft.server.stopping.is_some() {
        // Its files may have been closed.
        return None;
    }
    draft.server.group.hides_data |= draft.server.group.terms().is_some();
    draft.server.group.assignment = Some(Arc::new(assignment));
    if is_new {
        draft.change_role(RoleEvent::Assigned(duty.clone()));
    }
    match duty {
        Duty::Follow { primary, .. } if is_new => {
            tracing::info!("Following {primary}, which leads the group")
        }
        Duty::Fetch { source, .. } if is_new => {
            tracing::info!("Catching up from {source}, which has the newest data")
        }
        Duty::Lead { fork, not_before, terms, .. } => {
            draft.server.replicas.count_only(terms.map(|terms| terms.voters).unwrap_or_default());
            if is_new && fork == Fork::Restart {
                // What a primary outside the group had by default is no choice of anybody's.
                let failover = &mut draft.server.config.failover;
                failover.inherit(failover.primary_sync_replicas.filter(|&count| count > 0));
            }
            return is_new.then_some(not_before);
        }
        _ => {}
    }
    None
}

/// Makes the epoch's first write, which every copy that has it bears. If the last primary's clock was far ahead, that
/// write deletes the keys which it has shown as expired.
fn begin_epoch(
    not_before: UnixMs,
    mut batch_stamp: BatchStamp,
    server: &mut ServerState,
    offset: &mut Offset,
    executor: &mut Executor,
    io: &mut ShardIo<impl Host>,
) -> Ticket {
    let (own, is_far_behind) = (batch_stamp.stamp.ticket, io.env.is_behind(not_before));
    batch_stamp.stamp.ticket = own.max(Ticket::first_at(not_before));
    server.group.has_been_member = true;
    io.persistence.log_repl_state(&io.env.server, server, *offset);
    executor.begin_frame_as(server, io);
    if is_far_behind {
        let lag = (not_before.0 - io.env.now.unix_ms().0) as f64 / 1000.0;
        tracing::warn!(
            "The last primary's clock was {lag:.1} s ahead, so the keys that had expired there are deleted"
        );
        delete_expired(batch_stamp, executor, io);
    }
    *offset = offset.next();
    executor.emit_frame(*offset, 1, io.env.placement.all(), io);
    if is_far_behind { own } else { batch_stamp.stamp.ticket }
}

fn announce_switch(
    old: &Endpoint,
    new: &Endpoint,
    batch_stamp: BatchStamp,
    executor: &mut Executor,
    io: &mut ShardIo<impl Host>,
) {
    let events = sentinel_events::of_switch(&io.env.server.config.group.name, old, new);
    executor.in_context(io.env.placement.all(), batch_stamp, io, |context| {
        for (channel, message) in &events {
            context.keys.publish_as_sentinel(channel.as_bytes(), message.as_bytes());
        }
        // It gives no write away.
        context.take_dependence();
    });
}

/// Pauses writes for a planned switch to any member.
pub(super) fn begin_handover(draft: &mut Draft<impl Host>) {
    if matches!(draft.server.role(), Role::Primary(_)) && draft.server.group.terms().is_some() {
        tracing::info!("Writes are held, to hand over to another member");
        let deadline = Some(draft.env.now.moment + draft.server.config.group.timeout);
        draft.change_role(RoleEvent::Failover { target: None, deadline, is_forced: false });
    }
}

/// What follows every barrier of a member.
pub(super) fn review(draft: &mut Draft<impl Host>) {
    let server = &mut *draft.server;
    let is_in_step = server.role().link() == LinkState::Up && server.role().primary().is_some();
    if server.group.history() == Some(server.history.id) {
        server.group.has_been_member = true;
        server.group.hides_data &= !is_in_step;
    }
    draft.server.group.handover = handover(draft);
}

/// The member makes the switch, once no reply depends on this server any longer.
fn handover(draft: &mut Draft<impl Host>) -> Option<Handover> {
    let Role::FailingOver { target, deadline, is_forced, .. } = draft.server.role().clone() else {
        return None;
    };
    let is_late = deadline.is_some_and(|deadline| draft.env.now.moment >= deadline);
    if is_late && !is_forced {
        tracing::warn!("The failover is given up, as it has not been made in time");
        draft.change_role(RoleEvent::FailoverTimedOut);
        return None;
    }
    let is_confirmed = draft.server.confirmed_offset() >= *draft.offset;
    Some(Handover { target, deadline, is_settled: is_confirmed && !draft.awaits_pops(), is_forced: is_late })
}

/// Whether the member should look at once, and not only at its own pace.
pub(super) fn has_news(before: &ServerState, server: &ServerState) -> bool {
    let (old, new) = (&before.group, &server.group);
    new.assignment.is_none()
        || (&old.assignment, &old.handover, before.role()) != (&new.assignment, &new.handover, server.role())
        || (before.syncs.full, before.syncs.partial_ok) != (server.syncs.full, server.syncs.partial_ok)
        || before.config.persistence.is_log_on != server.config.persistence.is_log_on
        || before.config.persistence.fsync != server.config.persistence.fsync
        || new.board.has_orders()
}
