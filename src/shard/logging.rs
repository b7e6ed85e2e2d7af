//! A shard's side of the log: frames into its writer, the writer's I/O out through the host, and the
//! wake-ups that other shards need when the logs as a whole move on.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::{Host, Shard};
use crate::base::Offset;
use crate::config::Fsync;
use crate::control::ServerState;
use crate::log::format::Note;
use crate::log::{LogIo, LogWriter};
use crate::order::Advance;
use crate::replication::Follower;
use crate::replication::wire::Header;
use crate::store::{Effects, ShardSet};

impl<H: Host> Shard<H> {
    pub fn handle_log_io(&mut self, io: LogIo, result: io::Result<usize>) {
        if let Some(log) = &mut self.log {
            log.handle_done(io, result, self.now.moment);
        }
    }

    /// Comes before a ticket that may move the offset, so that no shard takes the logs for whole beyond it.
    #[inline]
    pub(super) fn begin_logging(&mut self, advance: Advance) {
        if let Some(log) = self.log.as_mut().filter(|_| advance != Advance::Stay) {
            log.set_running(Some(self.shared.offset().next()));
        }
    }

    #[inline]
    pub(super) fn end_logging(&mut self) {
        if let Some(log) = &mut self.log {
            log.set_running(None);
        }
    }

    /// Messages for subscribers are not data, so they stay off the disk.
    #[inline]
    pub(super) fn log_frame(
        &mut self,
        offset: Offset,
        frame: &[u8],
        shared: Option<&Bytes>,
        may_have_messages: bool,
    ) {
        let Some(log) = &mut self.log else { return };
        match shared {
            _ if may_have_messages => log.append(offset, |out| copy_without_messages(frame, out)),
            Some(frame) => log.append_shared(offset, frame.clone()),
            None => log.append(offset, |out| out.extend_from_slice(frame)),
        }
    }

    /// Comes ahead of any frame that is written under `server`. A new file may outlive the end of the last.
    pub(super) fn log_repl_state(&mut self, before: &ServerState, server: &ServerState, offset: Offset) {
        let logs = before.storage.log.as_ref().zip(server.storage.log.as_ref());
        let has_new_file = logs.is_some_and(|(old, new)| old.generation.number != new.generation.number);
        if let Some(log) = self.log.as_mut().filter(|_| has_new_file || !server.has_repl_state_of(before)) {
            log.append_note(&Note { serial: server.serial, repl_state: server.repl_state(offset) });
        }
    }

    pub(super) fn adopt_log(&mut self) {
        let Some(current) = &self.server.storage.log else { return self.log = None };
        let file = &current.generation.files[self.id];
        match self.log.as_mut().filter(|log| Arc::ptr_eq(log.progress(), &current.progress)) {
            Some(log) => log.switch_to(file),
            None => self.log = Some(LogWriter::new(self.id, current.progress.clone(), file.clone())),
        }
    }

    /// Moves the marks on, if this shard has given them cause.
    #[inline]
    pub(super) fn settle_log(&mut self) {
        let Some(log) = &mut self.log else { return };
        let mut concerned = if log.take_news() { self.placement.all() } else { ShardSet::default() };
        if log.take_owes_less() {
            concerned |= log.progress().settle(self.shared.offset());
        }
        self.wake_all(concerned);
    }

    #[inline]
    pub(super) fn flush_log(&mut self) {
        let Some(log) = &mut self.log else { return };
        let asked = self.follower.as_ref().map_or(Offset(0), |follower| follower.sync_wanted());
        let must_sync = log.progress().want_sync(self.local_sync_wanted.max(asked));
        while let Some(io) = log.poll_io(self.server.config.persistence.fsync, self.now.moment) {
            self.host.start_log_io(io);
        }
        self.wake_all(must_sync);
        self.settle_log();
    }

    /// Tells the other shards how far the logs must come for this one to be woken.
    pub(super) fn announce_log_needs(&self) {
        let Some(log) = self.server.storage.usable_log() else { return };
        let beyond = |mark: Offset| {
            self.awaited_span()
                .filter(|&(_, highest)| highest > mark)
                .map(|(lowest, _)| lowest.max(mark.next()))
        };
        let (written, synced) = match self.server.config.persistence.fsync {
            Fsync::Always => (None, beyond(log.synced())),
            _ => (beyond(log.written()), None),
        };
        let (follower, redis) = (self.follower.as_ref(), self.redis.follower.as_ref());
        let to_acknowledge = follower.and_then(Follower::awaited_write).or_else(|| redis?.awaited_write());
        let to_report = follower.and_then(Follower::awaited_sync).or_else(|| redis?.awaited_sync());
        log.announce(
            self.id,
            [written, to_acknowledge].into_iter().flatten().min(),
            [synced, self.waiters.first_for_local_sync(), to_report].into_iter().flatten().min(),
        );
    }
}

fn copy_without_messages(frame: &[u8], out: &mut Vec<u8>) {
    let (header, effects) = frame.split_first_chunk().expect("a frame starts with its header");
    let start = out.len();
    out.extend_from_slice(header);
    Effects(effects).filter(|effect| !effect.is_message()).for_each(|effect| effect.encode(out));
    let header =
        Header { len: out.len() - start - Header::LEN, ..Header::decode(header).expect("it is sound") };
    out[start..][..Header::LEN].copy_from_slice(&header.encode());
}
