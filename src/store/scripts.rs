//! The scripts that `EVALSHA` can name. They are not data: they reach no replica and no snapshot.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;

/// A SHA-1 in lower-case hexadecimal.
pub type Sha = [u8; 40];

/// Some clients make a new script for each `EVAL`, so only this many of those are kept.
const MAX_UNPINNED: usize = 500;

#[derive(Default)]
pub struct ScriptCache {
    /// From `SCRIPT LOAD`.
    pinned: AHashMap<Sha, Box<[u8]>>,
    /// From `EVAL`.
    unpinned: AHashMap<Sha, Unpinned>,
    additions: u64,
}

/// Its age is counted in additions, so that shards which use it at once seldom write to it.
struct Unpinned {
    source: Box<[u8]>,
    added: u64,
    last_use: AtomicU64,
}

impl ScriptCache {
    pub fn len(&self) -> usize {
        self.pinned.len() + self.unpinned.len()
    }

    /// It looks at no more than a thousand, and takes the rest to be like those.
    pub fn source_bytes(&self) -> usize {
        let sources = self.unpinned.values().map(|script| &script.source).chain(self.pinned.values());
        let seen = self.len().min(1000);
        sources.take(seen).map(|source| source.len()).sum::<usize>() * self.len() / seen.max(1)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn source(&self, sha: &Sha) -> Option<&[u8]> {
        self.pinned.get(sha).or_else(|| Some(&self.unpinned.get(sha)?.source)).map(|source| &source[..])
    }

    /// `source`, counted as a use.
    #[inline]
    pub fn touch(&self, sha: &Sha) -> Option<&[u8]> {
        if let Some(source) = self.pinned.get(sha) {
            return Some(source);
        }
        let Unpinned { source, last_use, .. } = self.unpinned.get(sha)?;
        if last_use.load(Relaxed) <= self.additions {
            last_use.store(self.additions + 1, Relaxed);
        }
        Some(source)
    }

    /// Returns how many scripts were evicted to make room.
    pub fn add(&mut self, sha: &Sha, source: &[u8], is_pinned: bool) -> u64 {
        if is_pinned {
            self.unpinned.remove(sha);
            self.pinned.entry(*sha).or_insert_with(|| source.into());
        } else if self.touch(sha).is_none() {
            self.additions += 1;
            let added = self.additions;
            self.unpinned.insert(*sha, Unpinned { source: source.into(), added, last_use: added.into() });
        }
        if self.unpinned.len() <= MAX_UNPINNED {
            return 0;
        }
        let oldest = self
            .unpinned
            .iter()
            .min_by_key(|(_, script)| (script.last_use.load(Relaxed), script.added))
            .map(|(sha, _)| *sha);
        self.unpinned.remove(&oldest.expect("it is full"));
        1
    }
}
