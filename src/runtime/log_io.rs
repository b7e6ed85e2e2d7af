//! The log's writes and syncs on a shard's ring. Other threads do whatever would block.

use slab::Slab;

use super::ring::Ring;
use crate::log::{Action, LogIo};

#[derive(Default)]
pub struct LogIos(Slab<LogIo>);

impl LogIos {
    pub fn start(&mut self, io: LogIo, ring: &mut Ring) {
        let number = self.0.vacant_key();
        match &io.action {
            Action::Append { position, bytes } | Action::Mark { position, bytes } => {
                ring.write_log(number, &io.file, *position, bytes.clone())
            }
            Action::Sync => ring.sync_log(number, &io.file),
        }
        self.0.insert(io);
    }

    pub fn finish(&mut self, number: usize) -> LogIo {
        self.0.remove(number)
    }
}
