//! Groups of real members under a real etcd. `tests/partitions` cuts their network, and `tests/group_simulation` tries
//! their schedules.

mod etcd;
mod failovers;
mod joining;
mod mishaps;
mod operators;
mod voters;

use crate::support::{Group, Server, poll};

/// Takes `count` writes, which later show in `GET counter`.
#[track_caller]
fn count_up(primary: &Server, count: usize) -> i64 {
    primary.client().pipeline(vec!["INCR counter"; count]).last().unwrap().integer()
}

#[track_caller]
fn await_counter(group: &Group, members: &[usize], expected: i64) {
    members
        .iter()
        .for_each(|&member| group[member].client().check_eventually("GET counter", &expected.to_string()));
}

/// Waits for the text in `GROUP STATUS`, and gives all of that.
#[track_caller]
fn await_status(member: &Server, text: &str) -> String {
    poll(|| {
        let status = member.client().call("GROUP STATUS").to_string();
        if status.contains(text) { Ok(status) } else { Err(status) }
    })
}

fn others(group: &Group, member: usize) -> Vec<usize> {
    (0..group.members.len()).filter(|&other| other != member).collect()
}
