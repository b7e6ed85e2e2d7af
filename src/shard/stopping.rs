//! A shutdown: writes pause, replicas catch up, the dump is saved, and the log is synced and closed.

use super::{Host, Shard};
use crate::base::Offset;
use crate::config::StopRequest;
use crate::control::{Directive, DiskJob, ServerState, StopPhase, Stopping};

impl<H: Host> Shard<H> {
    pub(super) fn begin_stop(&mut self, server: &mut ServerState, request: StopRequest) {
        if server.storage.loading.is_some() {
            return self.host.stop_server();
        }
        // A second request may hurry the first along, until the files are being written.
        if server.stopping.is_none_or(|stopping| matches!(stopping.phase, StopPhase::AwaitingReplicas { .. }))
        {
            tracing::info!("Shutting down");
            let until = self.now.moment + server.config.persistence.shutdown_timeout;
            server.stopping = Some(Stopping { request, phase: StopPhase::AwaitingReplicas { until } });
        }
    }

    pub(super) fn give_up_stop(&mut self, server: &mut ServerState, why: &str) {
        if server.stopping.take_if(|stopping| stopping.phase != StopPhase::Closing).is_some() {
            tracing::error!("The shutdown is given up: {why}");
            self.exec().barrier.directives.push(Directive::StopFailed);
        }
    }

    pub(super) fn advance_stop(&mut self, server: &mut ServerState, offset: Offset) {
        while let Some(stopping) = server.stopping {
            match self.next_phase(server, stopping, offset) {
                Ok(Some(phase)) => server.stopping = Some(Stopping { phase, ..stopping }),
                Ok(None) => return,
                Err(why) => return self.give_up_stop(server, why),
            }
        }
    }

    fn next_phase(
        &mut self,
        server: &mut ServerState,
        stopping: Stopping,
        offset: Offset,
    ) -> Result<Option<StopPhase>, &'static str> {
        let (request, persistence) = (stopping.request, &server.config.persistence);
        let saves = request.saves.unwrap_or(!persistence.save_rules.is_empty());
        let is_dump_current = saves && server.storage.save.last_error.is_none();
        let is_log_coming = persistence.is_log_on && !server.storage.is_log_failing();
        Ok(Some(match stopping.phase {
            StopPhase::AwaitingReplicas { until } => {
                let is_lagging = |acknowledged: Option<Offset>| acknowledged < Some(offset);
                let lagging: Vec<_> = server
                    .replicas
                    .live()
                    .filter(|replica| is_lagging(replica.acknowledged()))
                    .cloned()
                    .collect();
                if !lagging.is_empty() && !request.skips_replicas && self.now.moment < until
                    || self.awaits_pops(server)
                {
                    return Ok(None);
                }
                lagging
                    .iter()
                    .for_each(|replica| tracing::warn!("Replica {} has not caught up", replica.address));
                if saves { StopPhase::Saving(server.storage.save.ask()) } else { StopPhase::Syncing }
            }
            StopPhase::Saving(ended) if server.storage.save.ended < ended => return Ok(None),
            StopPhase::Saving(_) if is_dump_current || request.ignores_errors => StopPhase::Syncing,
            StopPhase::Saving(_) if is_log_coming && request.saves.is_none() => StopPhase::Syncing,
            StopPhase::Saving(_) => {
                return Err("the dump could not be saved; SHUTDOWN FORCE or NOSAVE stops anyway");
            }
            StopPhase::Syncing if is_log_coming => {
                let Some(log) = server.storage.usable_log() else { return Ok(None) };
                self.wake_all(log.want_sync(offset));
                if log.synced() < offset {
                    return Ok(None);
                }
                // A catch-up that is cut short must be made again, as it is after a crash.
                match server.role().promotion() {
                    Some(_) => self.host.stop_server(),
                    None => self.host.start_disk_job(DiskJob::Close(server.repl_state(offset).into())),
                }
                StopPhase::Closing
            }
            StopPhase::Syncing => {
                let may_lose =
                    !persistence.is_log_on || request.ignores_errors || request.saves == Some(false);
                match server.storage.usable_log().filter(|log| !log.has_sync_failed()) {
                    // It takes no more, but has every write that was answered.
                    Some(log) if log.synced() < log.written() => {
                        self.wake_all(log.want_sync(log.written()));
                        return Ok(None);
                    }
                    None if !may_lose => {
                        return Err("the log is not usable; SHUTDOWN FORCE or NOSAVE stops anyway");
                    }
                    _ => {}
                }
                self.host.stop_server();
                StopPhase::Closing
            }
            StopPhase::Closing => return Ok(None),
        }))
    }
}
