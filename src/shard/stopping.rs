//! A shutdown: writes pause, replicas catch up, the dump is saved, and the log is synced and closed.

use super::{Host, Shard};
use crate::config::StopRequest;
use crate::node::{Directive, DiskJob, Node, Offset, StopPhase, Stopping};

impl<H: Host> Shard<H> {
    pub(super) fn begin_stop(&mut self, node: &mut Node, request: StopRequest) {
        if node.storage.loading.is_some() {
            return self.host.stop_server();
        }
        // A second request may hurry the first along, until the files are being written.
        if node.stopping.is_none_or(|stopping| matches!(stopping.phase, StopPhase::AwaitingReplicas { .. })) {
            tracing::info!("Shutting down");
            let until = self.now.moment + node.config.persistence.shutdown_timeout;
            node.stopping = Some(Stopping { request, phase: StopPhase::AwaitingReplicas { until } });
        }
    }

    pub(super) fn give_up_stop(&mut self, node: &mut Node, why: &str) {
        if node.stopping.take_if(|stopping| stopping.phase != StopPhase::Closing).is_some() {
            tracing::error!("The shutdown is given up: {why}");
            self.kit().barrier.directives.push(Directive::StopFailed);
        }
    }

    pub(super) fn advance_stop(&mut self, node: &mut Node, offset: Offset) {
        while let Some(stopping) = node.stopping {
            match self.next_phase(node, stopping, offset) {
                Ok(Some(phase)) => node.stopping = Some(Stopping { phase, ..stopping }),
                Ok(None) => return,
                Err(why) => return self.give_up_stop(node, why),
            }
        }
    }

    fn next_phase(
        &mut self,
        node: &mut Node,
        stopping: Stopping,
        offset: Offset,
    ) -> Result<Option<StopPhase>, &'static str> {
        let (request, persistence) = (stopping.request, &node.config.persistence);
        let saves = request.saves.unwrap_or(!persistence.save_rules.is_empty());
        let is_dump_current = saves && node.storage.save.last_error.is_none();
        let is_log_coming = persistence.is_log_on && !node.storage.is_log_failing();
        Ok(Some(match stopping.phase {
            StopPhase::AwaitingReplicas { until } => {
                let is_lagging = |acknowledged: Option<Offset>| acknowledged < Some(offset);
                let lagging: Vec<_> = node
                    .live_replicas()
                    .filter(|replica| is_lagging(replica.acknowledged()))
                    .cloned()
                    .collect();
                if !lagging.is_empty() && !request.skips_replicas && self.now.moment < until
                    || self.awaits_pops(node)
                {
                    return Ok(None);
                }
                lagging
                    .iter()
                    .for_each(|replica| tracing::warn!("Replica {} has not caught up", replica.address));
                if saves { StopPhase::Saving(node.storage.save.ask()) } else { StopPhase::Syncing }
            }
            StopPhase::Saving(ended) if node.storage.save.ended < ended => return Ok(None),
            StopPhase::Saving(_) if is_dump_current || request.ignores_errors => StopPhase::Syncing,
            StopPhase::Saving(_) if is_log_coming && request.saves.is_none() => StopPhase::Syncing,
            StopPhase::Saving(_) => {
                return Err("the dump could not be saved; SHUTDOWN FORCE or NOSAVE stops anyway");
            }
            StopPhase::Syncing if is_log_coming => {
                let Some(log) = node.storage.usable_log() else { return Ok(None) };
                self.wake_all(log.want_sync(offset));
                if log.synced() < offset {
                    return Ok(None);
                }
                // A catch-up that is cut short must be made again, as it is after a crash.
                match node.succession {
                    Some(_) => self.host.stop_server(),
                    None => self.host.start_disk_job(DiskJob::Close(node.standing(offset).into())),
                }
                StopPhase::Closing
            }
            StopPhase::Syncing => {
                let may_lose =
                    !persistence.is_log_on || request.ignores_errors || request.saves == Some(false);
                match node.storage.usable_log().filter(|log| !log.has_sync_failed()) {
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
