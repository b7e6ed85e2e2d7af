//! The log's writes and syncs on a shard's ring. The kernel's own threads do whatever would block.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use io_uring::opcode;
use io_uring::types::{Fd, FsyncFlags};
use slab::Slab;

use super::ring::{Operation, Ring};
use crate::log::{Action, LogIo};

#[derive(Default)]
pub struct LogIos(Slab<LogIo>);

impl LogIos {
    pub fn start(&mut self, io: LogIo, ring: &mut Ring) {
        let fd = Fd(io.file.file.as_raw_fd());
        let entry = match &io.action {
            Action::Append { position, bytes } | Action::Mark { position, bytes } => {
                opcode::Write::new(fd, bytes.as_ptr(), bytes.len() as u32).offset(*position).build()
            }
            Action::Sync => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        };
        // SAFETY: the bytes are on the heap and never change, and the slab holds them until `finish`.
        unsafe { ring.push(self.0.insert(io), Operation::Log, entry) };
    }

    pub fn finish(&mut self, number: usize) -> LogIo {
        self.0.remove(number)
    }
}
