//! A machine's files. A kill leaves what was written, and a power loss what was synced.

use quorate::base::{History, Id};
use quorate::group::Membership;

use crate::log::Log;
use crate::world::Micros;

#[derive(Clone)]
pub struct Files {
    pub history: History,
    pub log: Log,
    pub member_run: Option<Id>,
    pub is_clean: bool,
}

#[derive(Default)]
pub struct Disk {
    pub membership: Option<Membership>,
    pub written: Option<Files>,
    pub synced: Option<Files>,
    pub boots: u32,
    pub stalled_until: Micros,
}

impl Disk {
    pub fn lose_power(&mut self) {
        self.written = self.synced.clone();
        self.boots += 1;
    }

    pub fn sync(&mut self) {
        self.synced = self.written.clone();
    }
}
