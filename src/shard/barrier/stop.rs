//! A shutdown: writes pause, replicas catch up, the dump is saved, and the log is synced and closed.

use super::Draft;
use crate::base::Offset;
use crate::config::StopRequest;
use crate::control::{Directive, DiskJob, Role, StopPhase, Stopping};
use crate::shard::host::Host;

pub(super) fn begin(request: StopRequest, draft: &mut Draft<impl Host>) {
    if draft.server.storage.loading.is_some() {
        return draft.env.host.stop_server();
    }
    // A second request may hurry the first along, until the files are being written.
    if draft.server.stopping.is_none_or(|stopping| !stopping.is_final()) {
        tracing::info!("Shutting down");
        let (server, now) = (&*draft.server, draft.env.now.moment);
        let has_heir = server.group.terms().is_some() && server.group.board.outlook().has_heir();
        let patience = server.config.persistence.shutdown_timeout;
        let phase = match server.stopping {
            _ if request.skips_replicas => StopPhase::AwaitingReplicas { until: now + patience },
            Some(stopping) if stopping.is_handing_over() => stopping.phase,
            None if has_heir => {
                StopPhase::HandingOver { until: now + patience.min(server.config.group.timeout * 3) }
            }
            _ => StopPhase::AwaitingReplicas { until: now + patience },
        };
        draft.server.stopping = Some(Stopping { request, phase });
        if matches!(phase, StopPhase::HandingOver { .. }) {
            super::group::begin_handover(draft);
        }
    }
}

pub(super) fn abort(draft: &mut Draft<impl Host>) {
    if !draft.server.is_bound_to_stop() {
        give_up("a client has sent SHUTDOWN ABORT", draft);
    }
}

fn give_up(why: &str, draft: &mut Draft<impl Host>) {
    if draft.server.stopping.take_if(|stopping| stopping.phase != StopPhase::Closing).is_some() {
        tracing::error!("The shutdown is given up: {why}");
        draft.barrier.directives.push(Directive::StopFailed);
    }
}

pub(super) fn advance(draft: &mut Draft<impl Host>) {
    while let Some(stopping) = draft.server.stopping {
        match next_phase(stopping, draft) {
            Ok(Some(phase)) => draft.server.stopping = Some(Stopping { phase, ..stopping }),
            Ok(None) => return,
            Err(why) => return give_up(why, draft),
        }
    }
}

fn next_phase(stopping: Stopping, draft: &mut Draft<impl Host>) -> Result<Option<StopPhase>, &'static str> {
    let (request, persistence) = (stopping.request, &draft.server.config.persistence);
    let saves = persistence.saves_on(request);
    let is_dump_current = saves && draft.server.storage.save.last_error.is_none();
    let is_log_coming = persistence.is_log_on && !draft.server.storage.is_log_failing();
    Ok(Some(match stopping.phase {
        StopPhase::HandingOver { until } => {
            let (server, now) = (&*draft.server, draft.env.now.moment);
            let is_succeeded = server
                .group
                .assignment
                .as_ref()
                .is_some_and(|own| own.primary.as_ref() != Some(&own.address));
            if !is_succeeded && !matches!(server.role(), Role::Primary(_)) && now < until {
                return Ok(None);
            }
            StopPhase::AwaitingReplicas { until: now + persistence.shutdown_timeout }
        }
        StopPhase::AwaitingReplicas { until } => {
            let is_lagging = |acknowledged: Option<Offset>| acknowledged < Some(*draft.offset);
            let lagging: Vec<_> = draft
                .server
                .replicas
                .live()
                .filter(|replica| is_lagging(replica.acknowledged()))
                .cloned()
                .collect();
            if !lagging.is_empty() && !request.skips_replicas && draft.env.now.moment < until
                || draft.awaits_pops()
            {
                return Ok(None);
            }
            lagging
                .iter()
                .for_each(|replica| tracing::warn!("Replica {} has not caught up", replica.address));
            if saves { StopPhase::Saving(draft.server.storage.save.ask()) } else { StopPhase::Syncing }
        }
        StopPhase::Saving(ended) if draft.server.storage.save.ended < ended => return Ok(None),
        StopPhase::Saving(_) if is_dump_current || request.ignores_errors => StopPhase::Syncing,
        StopPhase::Saving(_) if is_log_coming && request.saves.is_none() => StopPhase::Syncing,
        StopPhase::Saving(_) => {
            return Err("the dump could not be saved; SHUTDOWN FORCE or NOSAVE stops anyway");
        }
        StopPhase::Syncing if is_log_coming => {
            let Some(log) = draft.server.storage.usable_log() else { return Ok(None) };
            draft.env.wake_others(log.want_sync(*draft.offset));
            if log.synced() < *draft.offset {
                return Ok(None);
            }
            // A catch-up that is cut short must be made again, as it is after a crash.
            match draft.server.role().promotion() {
                Some(_) => draft.env.host.stop_server(),
                None => draft
                    .env
                    .host
                    .start_disk_job(DiskJob::Close(draft.server.repl_state(*draft.offset).into())),
            }
            StopPhase::Closing
        }
        StopPhase::Syncing => {
            let may_lose = !persistence.is_log_on || request.ignores_errors || request.saves == Some(false);
            match draft.server.storage.usable_log().filter(|log| !log.has_sync_failed()) {
                // It takes no more, but has every write that was answered.
                Some(log) if log.synced() < log.written() => {
                    draft.env.wake_others(log.want_sync(log.written()));
                    return Ok(None);
                }
                None if !may_lose => {
                    return Err("the log is not usable; SHUTDOWN FORCE or NOSAVE stops anyway");
                }
                _ => {}
            }
            draft.env.host.stop_server();
            StopPhase::Closing
        }
        StopPhase::Closing => return Ok(None),
    }))
}
