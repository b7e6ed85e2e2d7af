//! The scripts that `EVALSHA` can name. They are not data: they reach no replica and no snapshot.

use ahash::AHashMap;

/// A SHA-1 in lower-case hexadecimal.
pub type Sha = [u8; 40];

/// Some clients make a new script for each `EVAL`, so only this many of those are kept.
const MAX_UNPINNED: usize = 500;

#[derive(Default)]
pub struct ScriptCache {
    /// From `SCRIPT LOAD`.
    pinned: AHashMap<Sha, Box<[u8]>>,
    /// From `EVAL`, each with the count of `uses` at its last use.
    unpinned: AHashMap<Sha, (Box<[u8]>, u64)>,
    uses: u64,
}

impl ScriptCache {
    pub fn len(&self) -> usize {
        self.pinned.len() + self.unpinned.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn source(&self, sha: &Sha) -> Option<&[u8]> {
        self.pinned.get(sha).or_else(|| Some(&self.unpinned.get(sha)?.0)).map(|source| &source[..])
    }

    /// `source`, counted as a use.
    #[inline]
    pub fn touch(&mut self, sha: &Sha) -> Option<&[u8]> {
        if let Some(source) = self.pinned.get(sha) {
            return Some(source);
        }
        let (source, last_use) = self.unpinned.get_mut(sha)?;
        self.uses += 1;
        *last_use = self.uses;
        Some(source)
    }

    /// Returns how many scripts were evicted to make room.
    pub fn add(&mut self, sha: &Sha, source: &[u8], is_pinned: bool) -> u64 {
        if is_pinned {
            self.unpinned.remove(sha);
            self.pinned.entry(*sha).or_insert_with(|| source.into());
        } else if self.touch(sha).is_none() {
            self.uses += 1;
            self.unpinned.insert(*sha, (source.into(), self.uses));
        }
        if self.unpinned.len() <= MAX_UNPINNED {
            return 0;
        }
        let oldest = self.unpinned.iter().min_by_key(|(_, (_, last_use))| last_use).map(|(sha, _)| *sha);
        self.unpinned.remove(&oldest.expect("it is full"));
        1
    }
}
