//! One key with compare-and-swap. An answer can be lost, a swap can come late, and a backup can be restored.

use quorate::group::{Entry, EtcdRequest};

use crate::network::{Body, ETCD};
use crate::planted::Planted;
use crate::process::Input;
use crate::world::{Event, MS, ProcessId, TIMEOUT, World};

#[derive(Default)]
pub struct Etcd {
    pub value: Option<Entry>,
    /// Every value that it has had.
    pub backups: Vec<Entry>,
    pub is_down: bool,
}

impl World {
    pub fn ask_etcd(&mut self, id: ProcessId, number: u64, request: EtcdRequest) {
        self.schedule(self.now + TIMEOUT / 2, Event::Input(id, Input::Etcd(number, None)));
        self.send(id.machine, ETCD, Body::Etcd(id, number, request));
    }

    pub fn serve_etcd(&mut self, id: ProcessId, number: u64, request: EtcdRequest) {
        if self.etcd.is_down {
            return self.send_to(ETCD, id, Input::Etcd(number, None));
        }
        if let EtcdRequest::Swap { expected, mut new } = request
            && (expected == self.etcd.value || self.planted == Some(Planted::SwapWithoutComparing))
        {
            self.tell(|| format!("etcd takes from {}: {:?}", id.machine, Brief(&new)));
            let asker = self.machines[id.machine].process.as_ref();
            if asker.is_none_or(|asker| asker.etcd_request != Some(number)) {
                self.checker.reach("swap that came late");
            }
            self.tamper_with_entry(&mut new);
            self.etcd.backups.push(self.etcd.value.insert(new).clone());
            if self.is_rough && self.one_in(8) {
                self.checker.reach("swap without an answer");
                return self.soon(50 * MS, Event::Input(id, Input::Etcd(number, None)));
            }
        }
        let value = self.etcd.value.clone();
        self.send_to(ETCD, id, Input::Etcd(number, Some(value)));
    }

    pub fn wipe_etcd(&mut self) {
        self.tell(|| "etcd is wiped".into());
        self.checker.reach("etcd wiped");
        self.etcd.value = None;
    }

    pub fn restore_etcd(&mut self) {
        self.checker.reach("etcd restored");
        self.etcd.value = self.rng.choice(&self.etcd.backups).cloned();
        self.tell(|| format!("etcd is restored: {:?}", self.etcd.value.as_ref().map(Brief)));
    }
}

struct Brief<'a>(&'a Entry);

impl std::fmt::Debug for Brief<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (claim, reign) = (&self.0.record.claim, &self.0.record.reign);
        let name = |&member| reign.seat(member).map_or("?".into(), |seat| seat.address.host.clone());
        let voters: Vec<_> = reign.terms.voters.iter().map(name).collect();
        write!(f, "claim {} by {}; ", claim.epoch.number, name(&claim.member))?;
        write!(f, "reign {}.{} of {} ", reign.epoch.number, reign.serial, name(&reign.primary))?;
        write!(
            f,
            "needs {} of {voters:?}, {} seats, doubted {}",
            reign.terms.need,
            reign.seats.len(),
            reign.is_doubted
        )
    }
}
