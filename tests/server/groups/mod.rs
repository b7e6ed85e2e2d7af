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

/// Three members. The last is dead and no longer a voter, and has three of the five writes.
fn with_a_member_left_behind() -> Group {
    let mut group = Group::start(3, "");
    count_up(&group[0], 3);
    group.await_voters(0, 2);
    group[2].process.kill();
    group.await_voters(0, 1);
    group.await_stored_voters(1, 1);
    count_up(&group[0], 2);
    group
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
