//! Copies the directory from a server of an earlier group, which spares etcd in a large cluster.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::surroundings::Base;
use crate::cluster::{Bookmark, Directory, News, Surroundings};
use crate::net::Endpoint;

const ASK_EVERY: Duration = Duration::from_millis(100);
/// After etcd's return, every feeder has the directory again within this.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often it looks for a better feeder.
const CHOOSE_EVERY: Duration = Duration::from_secs(60);

/// Returns once this server has to read from etcd. `first` has the groups that always do.
pub fn follow(first: &Directory, base: &Base) {
    let (turn, mut bookmark, mut last_fed) = (fastrand::usize(..), Bookmark::default(), Instant::now());
    while last_fed.elapsed() < PATIENCE && !first.feeders(base.group(), turn).is_empty() {
        let own = base.board.directory.load_full();
        let feeders = if own.is_known { &own } else { first }.feeders(base.group(), turn);
        if feeders.iter().any(|feeder| copy_from(feeder, &mut bookmark, own.is_known, base)) {
            last_fed = Instant::now();
        } else {
            thread::sleep(ASK_EVERY);
        }
    }
    base.board.feeder.store(None);
}

/// Returns whether it has answered at all.
fn copy_from(feeder: &Endpoint, bookmark: &mut Bookmark, stays: bool, base: &Base) -> bool {
    let (Ok(mut connection), began, mut has_answered) = (base.dial(feeder), Instant::now(), false) else {
        return false;
    };
    while !has_answered || stays && began.elapsed() < CHOOSE_EVERY {
        let since = serde_json::to_string(bookmark).expect("it is plain data");
        let answer = connection.ask::<Vec<u8>>(&["REPLSYNC", "DIRECTORY", &since]).ok();
        let Some((next, news)) =
            answer.and_then(|answer| serde_json::from_slice::<(Bookmark, News)>(&answer).ok())
        else {
            break;
        };
        if !std::mem::replace(&mut has_answered, true) {
            base.board.feeder.store(Some(Arc::new(feeder.clone())));
            base.board.etcd_fault.store(None);
        }
        base.board.take_news(&news);
        *bookmark = next;
        thread::sleep(ASK_EVERY);
    }
    has_answered
}
