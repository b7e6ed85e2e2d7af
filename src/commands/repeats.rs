//! A limit on naming one thing many times, by which a short request could ask for any amount of reply or work.

use std::hash::Hash;

use ahash::AHashSet;

use super::{Error, Outcome};

pub const MAX_REPEATED_BYTES: usize = 512 << 20;
/// Fewer keys than this cannot repeat that much, as values of 16 KiB and more are shared and not copied.
pub const HARMLESS_KEYS: usize = MAX_REPEATED_BYTES >> 14;
/// What each item of a collection counts for, besides any bytes of its own.
pub const ITEM_BYTES: usize = 16;

/// Takes what a request names, and how many bytes each stands for. A name's first mention is free.
#[inline]
pub fn limit_repeats<Name: Hash + Eq + Copy, Mention>(
    mentions: impl IntoIterator<Item = (Name, Mention), IntoIter: ExactSizeIterator>,
    mut bytes_of: impl FnMut(Mention) -> usize,
) -> Outcome {
    let mentions = mentions.into_iter();
    if mentions.len() < 2 {
        return Ok(());
    }
    let (mut seen, mut bytes) = (AHashSet::new(), 0);
    for (_, mention) in mentions.filter(|(name, _)| !seen.insert(*name)) {
        bytes += bytes_of(mention);
        if bytes > MAX_REPEATED_BYTES {
            return Err(Error::new("the arguments repeat too much data"));
        }
    }
    Ok(())
}

/// `limit_repeats` for sizes that are known already, and that seldom add up to enough to matter.
#[inline]
pub fn limit_repeated_sizes<'a>(
    names: impl ExactSizeIterator<Item = &'a [u8]>,
    sizes: impl ExactSizeIterator<Item = usize> + Clone,
) -> Outcome {
    if sizes.clone().sum::<usize>() <= MAX_REPEATED_BYTES {
        return Ok(());
    }
    limit_repeats(names.zip(sizes), |size| size)
}
