//! What members and groups tell one another, and keep in etcd.

use quorate::base::time::{Moment, UnixMs};
use quorate::cluster::{Directory, Mirror, News, Plan, Request, Wish};
use quorate::group::{Entry, LinkEvent, Links, Membership, Record};
use quorate::store::slots::{Holdings, SlotSet};

use crate::stream::Void;

fn use_record(record: &Record) {
    let next = record.claimed_by(record.claim.member, record.claim.run, 0);
    assert!(record.updated_by(&next).is_some() && next.updated_by(record).is_none());
    let _ = (record.reign.terms.witnesses_needed(), record.id.history_of(record.claim.epoch));
}

/// Each line is tried as a member's message, as the record in etcd, and as a member's own copy.
pub fn group_messages(input: &[u8]) {
    let (mut links, mut void) = (Links::default(), Void::default());
    links.accept(0, &mut void, Moment(1));
    for line in input.split_inclusive(|&byte| byte == b'\n') {
        if let Some(LinkEvent::Call(socket, status)) = links.handle_bytes(0, line, &mut void, Moment(1)) {
            status
                .record
                .iter()
                .for_each(|record| _ = (use_record(record), record.id.rank(&status.position)));
            links.answer(socket, &status);
        }
        if let Ok(entry) = Entry::decode(line) {
            use_record(&entry.record);
            assert_eq!(Entry::decode(&entry.encode()), Ok(entry));
        }
        let stored = serde_json::from_slice::<Membership>(line).ok().and_then(|membership| membership.record);
        stored.filter(|record| record.is_sound()).inspect(|record| use_record(record));
    }
}

/// The lines are the plan and the listings of groups. Each is also tried as a request and as a group's slots.
pub fn cluster_records(input: &[u8]) {
    let lines = || input.split(|&byte| byte == b'\n');
    let keys = [Directory::PLAN_KEY.into()]
        .into_iter()
        .chain((0..4).map(|group| Directory::key_of(&format!("g{group}"))));
    let news = News {
        changes: keys.zip(lines().map(|line| String::from_utf8(line.into()).ok())).collect(),
        is_whole: true,
    };
    let directory = Directory::default().after(&Mirror::default().updated(&news).since(Default::default()).1);
    for line in lines() {
        let _ = serde_json::from_slice::<Request>(line);
        Holdings::decode(line)
            .inspect(|holdings| drop((holdings.served(), holdings.news_in(&directory.map_with(holdings)))));
    }
    if let Some(cluster) = directory.oldest_cluster() {
        let slots: SlotSet = [0, 16383].into_iter().collect();
        let wishes = [
            Wish::Rebalance,
            Wish::Cancel,
            Wish::Drain("g0".into()),
            Wish::Migrate(vec![(slots, "g1".into())]),
        ];
        let _ =
            Plan::granting(&wishes[input.len() % 4], cluster, &directory.map(cluster), &directory, UnixMs(1));
    }
}
