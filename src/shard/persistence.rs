//! A shard's part in what goes to disk: frames into its log, the wake-ups that other shards need when the logs as a
//! whole move on, and its slice into the snapshots that are being saved.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::{Env, Host};
use crate::base::Offset;
use crate::base::time::Moment;
use crate::control::{Export, ServerState};
use crate::log::format::Note;
use crate::log::{LogIo, LogWriter};
use crate::order::Advance;
use crate::replication::wire::Header;
use crate::store::{Effects, ShardSet, Slice, SnapshotId};

#[derive(Default)]
pub struct Persistence {
    log: Option<LogWriter>,
    /// The snapshots that it has yet to finish its part of.
    exports: Vec<Arc<Export>>,
}

impl Persistence {
    #[inline]
    pub fn has_log(&self) -> bool {
        self.log.is_some()
    }

    #[inline]
    pub fn unwritten(&self) -> usize {
        self.log.as_ref().map_or(0, LogWriter::unwritten)
    }

    pub fn handle_log_io(&mut self, io: LogIo, result: io::Result<usize>, now: Moment) {
        if let Some(log) = &mut self.log {
            log.handle_done(io, result, now);
        }
    }

    /// Comes before a ticket that may move the offset, so that no shard takes the logs for whole beyond it.
    #[inline]
    pub fn begin_job(&mut self, advance: Advance, env: &Env<impl Host>) {
        if let Some(log) = self.log.as_mut().filter(|_| advance != Advance::Stay) {
            log.set_running(Some(env.shared.offset().next()));
        }
    }

    #[inline]
    pub fn end_job(&mut self) {
        if let Some(log) = &mut self.log {
            log.set_running(None);
        }
    }

    /// Messages for subscribers are not data, so they stay off the disk.
    #[inline]
    pub fn log_frame(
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
    pub fn log_repl_state(&mut self, before: &ServerState, server: &ServerState, offset: Offset) {
        let logs = before.storage.log.as_ref().zip(server.storage.log.as_ref());
        let has_new_file = logs.is_some_and(|(old, new)| old.generation.number != new.generation.number);
        if let Some(log) = self.log.as_mut().filter(|_| has_new_file || !server.has_repl_state_of(before)) {
            log.append_note(&Note { serial: server.serial, repl_state: server.repl_state(offset) });
        }
    }

    /// Turns to the log and starts the snapshots that a barrier at `offset` has decided on.
    pub fn adopt(&mut self, before: &ServerState, offset: Offset, slice: &mut Slice, env: &Env<impl Host>) {
        self.adopt_log(env);
        self.log_repl_state(before, &env.server, offset);
        let is_new =
            |export: &&Arc<Export>| !before.storage.exports.iter().any(|known| known.id == export.id);
        for export in env.server.storage.exports.iter().filter(is_new) {
            slice.start_snapshot(export.id);
            self.exports.push(export.clone());
        }
    }

    fn adopt_log(&mut self, env: &Env<impl Host>) {
        let Some(current) = &env.server.storage.log else { return self.log = None };
        let file = &current.generation.files[env.id];
        match self.log.as_mut().filter(|log| Arc::ptr_eq(log.progress(), &current.progress)) {
            Some(log) => log.switch_to(file),
            None => self.log = Some(LogWriter::new(env.id, current.progress.clone(), file.clone())),
        }
    }

    /// Moves the marks on, if this shard has given them cause.
    #[inline]
    pub fn poll(&mut self, env: &mut Env<impl Host>) {
        let Some(log) = &mut self.log else { return };
        let mut concerned = if log.take_news() { env.placement.all() } else { ShardSet::default() };
        if log.take_owes_less() {
            concerned |= log.progress().settle(env.shared.offset());
        }
        env.wake_others(concerned);
    }

    #[inline]
    pub fn flush(&mut self, sync_wanted: Offset, env: &mut Env<impl Host>) {
        let Some(log) = &mut self.log else { return };

        let must_sync = log.progress().want_sync(sync_wanted);
        while let Some(io) = log.poll_io(env.server.config.persistence.fsync, env.now.moment) {
            env.host.start_log_io(io);
        }
        env.wake_others(must_sync);
        self.poll(env);
    }

    #[inline]
    pub fn has_room_for_snapshot(&self) -> bool {
        self.exports.iter().any(|export| export.has_room())
    }

    pub fn needs_snapshot(&self, id: SnapshotId) -> bool {
        self.exports.iter().any(|export| export.id == id)
    }

    /// Takes one step of each, which needs no ticket.
    #[inline]
    pub fn feed_snapshots(&mut self, slice: &mut Slice) {
        self.exports.retain(|export| {
            if export.is_over() || !export.has_room() {
                return !export.is_over();
            }
            let mut piece = export.new_piece();
            let (libraries, is_last) = slice.visit_snapshot(export.id, |db, entry| piece.add(db, entry));
            (piece.libraries, piece.is_last) = (libraries, is_last);
            export.send(piece);
            !is_last
        });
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
