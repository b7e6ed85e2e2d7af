//! A snapshot on its way from the shards to the thread that writes it out as RDB.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};

use super::Discard;
use crate::log::PersistedReplState;
use crate::rdb::Records;
use crate::store::{Entry, Libraries, Novelties, SnapshotId};

/// The shards stop reading their slices while this much waits for the thread.
const BACKLOG: usize = 2 << 20;

/// The shards' end.
pub struct Export {
    pub id: SnapshotId,
    pieces: mpsc::Sender<Piece>,
    backlog: AtomicUsize,
    sending_shards: AtomicUsize,
    is_over: AtomicBool,
    /// Whether the thread looks at each entry, instead of writing it out.
    shares_all: AtomicBool,
}

/// The thread's end. Dropping it ends the snapshot.
pub struct ExportReceiver {
    pub repl_state: Box<PersistedReplState>,
    /// What must be kept before this snapshot takes the place of older files.
    pub discards: Vec<Arc<Discard>>,
    pub compresses: bool,
    /// Of the data at its moment.
    pub novelties: Novelties,
    pub has_only_functions: bool,
    /// What that has spared, once it is written.
    pub bytes_saved: u64,
    export: Arc<Export>,
    pieces: mpsc::Receiver<Piece>,
    unfinished_shards: usize,
}

#[derive(Default)]
pub struct Piece {
    pub libraries: Libraries,
    pub records: Records,
    /// Collections and long strings, by database. They are shared rather than copied, and encoded by the thread.
    pub entries: Vec<(usize, Entry)>,
    pub is_last: bool,
    /// What those keep alive, should their keys be written meanwhile.
    shared_size: usize,
    shares_all: bool,
}

impl Piece {
    /// Returns whether it has room for more.
    #[inline]
    pub fn add(&mut self, db: usize, entry: &Entry) -> bool {
        if !self.shares_all && entry.any_collection().is_none() && entry.value().len() <= 4096 {
            self.records.add_text(db, entry);
        } else {
            self.entries.push((db, entry.clone()));
            self.shared_size += entry.estimated_size();
        }
        self.size() < BACKLOG / 4
    }

    pub fn size(&self) -> usize {
        self.records.size() + self.shared_size
    }
}

impl Export {
    pub fn new(
        id: SnapshotId,
        shards: usize,
        repl_state: PersistedReplState,
    ) -> (Arc<Export>, ExportReceiver) {
        let (sender, pieces) = mpsc::channel();
        let export = Arc::new(Export {
            id,
            pieces: sender,
            backlog: AtomicUsize::new(0),
            sending_shards: AtomicUsize::new(shards),
            is_over: AtomicBool::new(false),
            shares_all: AtomicBool::new(false),
        });
        (
            export.clone(),
            ExportReceiver {
                repl_state: Box::new(repl_state),
                discards: Vec::new(),
                compresses: true,
                novelties: Novelties::default(),
                has_only_functions: false,
                bytes_saved: 0,
                export,
                pieces,
                unfinished_shards: shards,
            },
        )
    }

    /// Call before any shard has started.
    pub fn share_all(&self) {
        self.shares_all.store(true, SeqCst);
    }

    pub fn new_piece(&self) -> Piece {
        Piece { shares_all: self.shares_all.load(SeqCst), ..Piece::default() }
    }

    pub(super) fn awaits_shards(&self) -> bool {
        self.sending_shards.load(SeqCst) > 0 && !self.is_over()
    }

    pub fn has_room(&self) -> bool {
        self.backlog.load(SeqCst) < BACKLOG
    }

    pub fn send(&self, piece: Piece) {
        self.backlog.fetch_add(piece.size(), SeqCst);
        self.sending_shards.fetch_sub(piece.is_last.into(), SeqCst);
        // If the thread has gone, `is_over` says so.
        let _ = self.pieces.send(piece);
    }

    pub fn cancel(&self) {
        self.is_over.store(true, SeqCst);
        self.send(Piece::default());
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }
}

impl ExportReceiver {
    pub fn is_cancelled(&self) -> bool {
        self.export.is_over()
    }

    /// Whether taking the rest could block, which a simulation on one thread must know.
    pub fn awaits_shards(&self) -> bool {
        self.export.awaits_shards() || self.discards.iter().any(|discard| discard.awaits_shards())
    }

    /// `None` once the snapshot is complete or cancelled.
    pub fn next_piece(&mut self, wake_shards: impl FnOnce()) -> Option<Piece> {
        if self.unfinished_shards == 0 || self.is_cancelled() {
            return None;
        }
        let piece = self.pieces.recv().expect("this end holds a sender too");
        self.unfinished_shards -= usize::from(piece.is_last);
        let before = self.export.backlog.fetch_sub(piece.size(), SeqCst);
        if before >= BACKLOG && before - piece.size() < BACKLOG {
            wake_shards();
        }
        Some(piece)
    }
}

impl Drop for ExportReceiver {
    fn drop(&mut self) {
        self.export.is_over.store(true, SeqCst);
    }
}
