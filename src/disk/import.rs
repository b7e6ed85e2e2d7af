//! Loads the RDB file that a Redis primary is sending, as it arrives.

use std::io::{self, Read};
use std::sync::mpsc::Receiver;

use bytes::{Buf, Bytes};

use super::Loader;
use crate::replication::redis::{Import, Imported};

struct ChannelReader<Wake> {
    pieces: Receiver<Bytes>,
    piece: Bytes,
    wake: Wake,
}

impl<Wake: Fn()> Read for ChannelReader<Wake> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() {
            self.piece = self.pieces.recv().unwrap_or_default();
            (self.wake)();
        }
        (&mut self.piece).reader().read(buffer)
    }
}

/// `wake` tells the follower's shard that there is room for more, or an outcome.
pub fn run(Import { pieces, outcome, hasher, thresholds, now }: Import, shards: usize, wake: impl Fn()) {
    let mut loader = Loader::new(shards, &hasher, thresholds, now);
    let read = loader.read_rdb(ChannelReader { pieces, piece: Bytes::new(), wake: &wake });
    // Nobody listens if the link has ended meanwhile.
    let _ =
        outcome.send(read.map(|()| Imported { stream_db: loader.stream_db, slices: loader.into_slices() }));
    wake();
}
