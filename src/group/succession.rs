//! When a primary gives its place up: by a planned switch, for a failing disk, or to send its clients elsewhere.
//!
//! It claims the next epoch itself, in the heir's name. So it goes on as it was if etcd is out of reach.

use super::leadership::Leadership;
use super::scene::Scene;
use super::{Handover, Instruction, Status};
use crate::base::time::Moment;
use crate::base::{Id, MemberId};

struct PlannedSwitch {
    first_seen: Moment,
    deadline: Option<Moment>,
    is_called_off: bool,
}

#[derive(Default)]
pub struct Succession {
    switch: Option<PlannedSwitch>,
    next_request: Moment,
    disk_failing_since: Option<Moment>,
    has_dropped_clients: bool,
}

impl Succession {
    pub fn awaits_etcd_since(&self) -> Option<Moment> {
        self.switch.as_ref().map(|switch| switch.first_seen)
    }

    /// Gives the member and the run that are to have the next epoch, once that is due. `is_asked` is for its own clients.
    pub fn poll(
        &mut self,
        leadership: &Leadership,
        is_asked: bool,
        scene: &Scene,
        instructions: &mut Vec<Instruction>,
    ) -> Option<(MemberId, Id)> {
        let Scene { view, timing, now, .. } = *scene;
        instructions.extend(self.is_newly_cut_off(leadership, scene).then_some(Instruction::DropClients));
        let asks = |fellow: &&Status| fellow.gist.wants_switch && fellow.claimed() == Some(leadership.epoch);
        if (is_asked || scene.fellows.iter().any(asks)) && now >= self.next_request {
            self.next_request = now + timing.timeout;
            instructions.push(Instruction::HandOver);
        }
        self.disk_failing_since = view.is_disk_failing.then(|| self.disk_failing_since.unwrap_or(now));
        self.switch = view.handover.as_ref().map(|handover| {
            // The next may follow so soon that this member never sees the shards without one.
            let known = self.switch.take().filter(|switch| switch.deadline == handover.deadline);
            known.unwrap_or(PlannedSwitch {
                first_seen: now,
                deadline: handover.deadline,
                is_called_off: false,
            })
        });
        let heir = match (&view.handover, &mut self.switch) {
            (Some(handover), Some(switch)) if !switch.is_called_off => {
                choose_heir(handover, switch.first_seen, leadership, scene).unwrap_or_else(|why| {
                    switch.is_called_off = true;
                    instructions.push(Instruction::KeepLeading(why));
                    None
                })
            }
            _ if self.disk_failing_since.is_some_and(|since| now.since(since) >= timing.timeout) => {
                let able = leadership.followers(scene).into_iter().filter(|(status, _)| status.gist.may_lead);
                able.map(|(status, _)| status).min_by_key(|status| status.priority)
            }
            _ => None,
        };
        heir.map(|heir| (heir.member(), heir.run))
    }

    /// While etcd still names it, nobody has replaced it, and its clients lose nothing by waiting.
    fn is_newly_cut_off(&mut self, leadership: &Leadership, scene: &Scene) -> bool {
        let (timing, now, lease) = (scene.timing, scene.now, leadership.lease(scene));
        self.has_dropped_clients &= lease <= now;
        let is_cut_off = now >= lease + timing.grace() * 2
            && scene.awake_for >= timing.grace()
            && !scene.register.has_answered_since(now.before(timing.timeout));
        is_cut_off && !std::mem::replace(&mut self.has_dropped_clients, true)
    }
}

/// `None` while it has to wait.
fn choose_heir<'s>(
    handover: &Handover,
    since: Moment,
    leadership: &Leadership,
    scene: &'s Scene,
) -> Result<Option<&'s Status>, String> {
    if let Some(fault) = scene.register.fault().filter(|_| scene.register.has_failed_since(since)) {
        return Err(fault.cause.clone());
    }
    let mut able = leadership.followers(scene);
    able.retain(|(status, _)| {
        handover.target.as_ref().map_or(status.gist.may_lead, |target| status.seat.address == *target)
    });
    let first_choice =
        able.iter().map(|(status, _)| status.priority).min().ok_or("no member can take over")?;
    let is_patient = scene.now.since(since) < scene.timing.grace();
    let ready = able.into_iter().filter(|(status, link)| {
        (handover.is_forced || link.acknowledged >= Some(scene.view.position.offset))
            && (status.priority == first_choice || !is_patient)
    });
    let is_due = (handover.is_settled || handover.is_forced) && scene.register.has_answered_since(since);
    Ok(ready.map(|(status, _)| status).min_by_key(|status| status.priority).filter(|_| is_due))
}
