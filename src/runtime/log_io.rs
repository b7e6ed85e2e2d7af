//! The log's writes and syncs on a shard's ring. The kernel's own threads do whatever would block.

use std::os::fd::AsRawFd;

use slab::Slab;

use super::ring::Ring;
use crate::log::{Action, LogIo};

#[derive(Default)]
pub struct LogIos(Slab<LogIo>);

impl LogIos {
    pub fn start(&mut self, io: LogIo, ring: &mut Ring) {
        let (number, fd) = (self.0.vacant_key(), io.file.file.as_raw_fd());
        match &io.action {
            Action::Append { position, bytes } | Action::Mark { position, bytes } => {
                ring.write_log(number, fd, *position, bytes.clone())
            }
            Action::Sync => ring.sync_log(number, fd),
        }
        self.0.insert(io);
    }

    pub fn finish(&mut self, number: usize) -> LogIo {
        self.0.remove(number)
    }
}
