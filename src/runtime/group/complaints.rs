//! Logs what keeps a member or its group from working, each thing once, and when that is over.

use std::time::Duration;

use crate::base::time::Moment;
use crate::group::{Obstacle, Outlook};

/// What passes sooner, as most of a failover does, is not worth a line.
const WORTH_TELLING_AFTER: Duration = Duration::from_millis(300);
/// Details may come and go, such as the error of an endpoint.
const RETOLD_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Complaints([Complaint; 3]);

#[derive(Default)]
struct Complaint {
    first_seen: Moment,
    last_seen: Option<Moment>,
    told: Option<(Obstacle, Moment)>,
}

impl Complaints {
    pub fn log(&mut self, name: &str, outlook: &Outlook, now: Moment) {
        let Outlook { stoppage, exclusion, etcd_fault, .. } = outlook;
        let stoppage =
            stoppage.as_ref().filter(|&stoppage| ![exclusion, etcd_fault].contains(&&Some(stoppage.clone())));
        let topics = [
            (etcd_fault.as_ref(), "cannot use etcd", "uses etcd again"),
            (exclusion.as_ref(), "goes on without this server", "no longer leaves this server out"),
            (stoppage.filter(|stoppage| !stoppage.is_passing()), "takes no writes", "is no longer stopped"),
        ];
        for (complaint, (obstacle, bad, good)) in self.0.iter_mut().zip(topics) {
            let Some(obstacle) = obstacle else {
                if complaint.last_seen.take_if(|seen| now.since(*seen) >= WORTH_TELLING_AFTER).is_some() {
                    complaint.told.take().inspect(|_| tracing::info!("Group {name:?} {good}"));
                }
                continue;
            };
            if complaint.last_seen.replace(now).is_none() {
                complaint.first_seen = now;
            }
            let is_news = complaint.told.as_ref().is_none_or(|(told, at)| {
                told.kind != obstacle.kind && now.since(*at) >= WORTH_TELLING_AFTER
                    || told != obstacle && now.since(*at) >= RETOLD_AFTER
            });
            if is_news && now.since(complaint.first_seen) >= WORTH_TELLING_AFTER {
                tracing::warn!("Group {name:?} {bad}: {obstacle}");
                complaint.told = Some((obstacle.clone(), now));
            }
        }
    }
}
