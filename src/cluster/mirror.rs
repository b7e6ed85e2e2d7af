//! A server's copy of the cluster's keys in etcd, which other servers copy in turn. So a change costs etcd the same
//! however many servers there are.

use serde::{Deserialize, Serialize};

/// So many groups read from etcd, and so many more from each group.
pub const FAN_OUT: usize = 8;

/// A key after the prefix, and its value unless it has been deleted.
pub type Change = (String, Option<String>);

/// How far a reader is in which mirror.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    mirror: u64,
    serial: u64,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct News {
    pub changes: Vec<Change>,
    /// Whether there are no other keys.
    pub is_whole: bool,
}

#[derive(Clone)]
pub struct Mirror {
    latest: Bookmark,
    /// Each with the serial of its last change.
    entries: imbl::OrdMap<String, (u64, Option<String>)>,
}

impl Default for Mirror {
    fn default() -> Mirror {
        Mirror { latest: Bookmark { mirror: fastrand::u64(1..), serial: 0 }, entries: imbl::OrdMap::new() }
    }
}

impl Mirror {
    pub fn updated(&self, news: &News) -> Mirror {
        let (mut next, serial) = (self.clone(), self.latest.serial + 1);
        let lost = self.entries.keys().filter(|_| news.is_whole).map(|key| (key, &None));
        let values: std::collections::BTreeMap<_, _> =
            lost.chain(news.changes.iter().map(|(key, value)| (key, value))).collect();
        for (key, value) in values {
            if self.entries.get(key).is_none_or(|(_, known)| known != value) {
                next.entries.insert(key.clone(), (serial, value.clone()));
            }
        }
        next.latest.serial = serial;
        next
    }

    pub fn since(&self, bookmark: Bookmark) -> (Bookmark, News) {
        let is_whole = bookmark.mirror != self.latest.mirror;
        let changes = match bookmark == self.latest {
            true => Vec::new(),
            false => {
                let changed =
                    self.entries.iter().filter(|(_, (serial, _))| is_whole || *serial > bookmark.serial);
                changed.map(|(key, (_, value))| (key.clone(), value.clone())).collect()
            }
        };
        (self.latest, News { changes, is_whole })
    }
}

/// The ranks of the groups that one of this rank reads from, best first. With none it reads from etcd.
pub fn feeders_of(rank: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(rank), |rank| (rank / FAN_OUT).checked_sub(1)).skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_only_what_has_changed_even_after_a_whole_reload() {
        let news = |pairs: &[(&str, Option<&str>)], is_whole| News {
            changes: pairs.iter().map(|(key, value)| (key.to_string(), value.map(String::from))).collect(),
            is_whole,
        };
        let first = news(&[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))], true);
        let mirror = Mirror::default().updated(&first);
        let (bookmark, all) = mirror.since(Bookmark::default());
        assert_eq!(all, first);
        let mirror = mirror.updated(&news(&[("a", Some("1")), ("b", Some("2"))], true));
        assert_eq!(mirror.since(bookmark).1, news(&[("b", Some("2")), ("c", None)], false));
    }

    #[test]
    fn of_500_groups_eight_read_from_etcd_and_none_feeds_more_than_eight() {
        let readers_of = |feeder| (0..500).filter(|&rank| feeders_of(rank).next() == feeder).count();
        assert_eq!(readers_of(None), FAN_OUT);
        assert!((0..500).all(|rank| readers_of(Some(rank)) <= FAN_OUT && feeders_of(rank).count() <= 2));
    }
}
