//! What the cluster's threads and the shards share, with no lock between them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread::Thread;

use arc_swap::{ArcSwap, ArcSwapOption};
use crossbeam_queue::SegQueue;

use super::{Directory, Mirror, News, Wish};
use crate::net::Endpoint;
use crate::store::slots::{GroupName, SlotSet};

/// What an operator has asked of this server, and has to wait for.
#[derive(Clone, Debug)]
pub enum Order {
    Plan(Wish),
    /// Become the group's primary.
    TakeOver,
    /// Own these slots, whatever has become of their keys.
    Seize(SlotSet),
    /// Take this group, which has no slots, out of the cluster.
    Leave,
    /// The same for one that is gone.
    Forget(GroupName),
}

/// Of the move that this server is making.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub id: u64,
    pub stage: &'static str,
    pub keys: usize,
    pub total_keys: usize,
    pub bytes: usize,
    /// Why the last attempt has failed.
    pub setback: String,
}

#[derive(Default)]
pub struct Board {
    pub directory: ArcSwap<Directory>,
    pub mirror: ArcSwap<Mirror>,
    /// The server from which this one copies the directory, if not etcd.
    pub feeder: ArcSwapOption<Endpoint>,
    pub orders: SegQueue<(Order, mpsc::Sender<Result<(), String>>)>,
    pub progress: ArcSwapOption<Progress>,
    /// The moves that this server has given up, by id, each with the cause.
    pub failures: ArcSwap<BTreeMap<u64, String>>,
    pub import: ArcSwap<String>,
    /// Why the group is not in the cluster.
    pub exclusion: ArcSwapOption<String>,
    pub etcd_fault: ArcSwapOption<String>,
    /// Whether clients are at work, as far as the counts of commands show.
    pub is_busy: AtomicBool,

    pub moves_made: AtomicU64,
    /// How long the slots of the last move were not served, in microseconds.
    pub last_pause: AtomicU64,
    changes: AtomicU64,
    threads: ArcSwap<Vec<Thread>>,
}

impl Board {
    /// The calling thread is unparked at each `wake`.
    pub fn enrol(&self) {
        self.threads.rcu(|threads| [&threads[..], &[std::thread::current()]].concat());
    }

    pub fn wake(&self) {
        self.threads.load().iter().for_each(Thread::unpark);
    }

    /// The server's role or slots have changed, or it has keys to clear.
    pub fn note_change(&self) {
        self.changes.fetch_add(1, SeqCst);
        self.wake();
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    /// One thread alone calls this.
    pub fn take_news(&self, news: &News) {
        if news.is_whole || !news.changes.is_empty() {
            self.mirror.store(Arc::new(self.mirror.load().updated(news)));
            self.show_directory(self.directory.load().after(news));
        }
    }

    pub fn show_directory(&self, directory: Directory) {
        self.directory.store(Arc::new(directory));
        self.wake();
    }
}
