//! Bentley and McIlroy's quicksort, which Redis uses where it needs only a part of the order.
//!
//! It is not stable, so every choice of pivot and every swap here decides which of several equal items is kept.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::ops::Range;

const LEAST_TO_PARTITION: usize = 7;
const LEAST_FOR_NINTHER: usize = 41;

/// Afterwards `wanted` holds what a whole sort would put there.
pub fn sort_part<T>(items: &mut [T], wanted: Range<usize>, order: impl Fn(&T, &T) -> Ordering) {
    let mut pending = vec![(0, items.len())];
    while let Some((start, end)) = pending.pop() {
        if end <= wanted.start || start >= wanted.end {
            continue;
        }
        let stretch = &mut items[start..end];
        if stretch.len() < LEAST_TO_PARTITION {
            stretch.sort_by(&order);
        } else {
            let (lesser, greater) = partition(stretch, &order);
            pending.extend([(start, start + lesser), (end - greater, end)]);
        }
    }
}

fn pivot<T>(items: &[T], order: impl Fn(&T, &T) -> Ordering) -> usize {
    let median = |[first, second, third]: [usize; 3]| {
        let compare = |one: usize, other: usize| order(&items[one], &items[other]);
        match (compare(first, second) == Less, compare(second, third), compare(first, third) == Less) {
            (true, Less, _) | (false, Greater, _) => second,
            (true, _, true) | (false, _, false) => third,
            _ => first,
        }
    };
    let (middle, last, gap) = (items.len() / 2, items.len() - 1, items.len() / 8);
    match items.len() {
        LEAST_TO_PARTITION => middle,
        ..LEAST_FOR_NINTHER => median([0, middle, last]),
        _ => median([gap, middle, last - gap].map(|centre| median([centre - gap, centre, centre + gap]))),
    }
}

/// Returns how many items are less than the pivot, which come first, and how many are greater, which come last.
fn partition<T>(items: &mut [T], order: impl Fn(&T, &T) -> Ordering) -> (usize, usize) {
    items.swap(0, pivot(items, &order));
    // Items that equal the pivot gather at both ends meanwhile, outside `unequal`.
    let (mut unequal, mut unseen) = (1..items.len(), 1..items.len());
    loop {
        while !unseen.is_empty()
            && let found @ (Less | Equal) = order(&items[unseen.start], &items[0])
        {
            if found == Equal {
                items.swap(unequal.start, unseen.start);
                unequal.start += 1;
            }
            unseen.start += 1;
        }
        while !unseen.is_empty()
            && let found @ (Greater | Equal) = order(&items[unseen.end - 1], &items[0])
        {
            unseen.end -= 1;
            if found == Equal {
                unequal.end -= 1;
                items.swap(unseen.end, unequal.end);
            }
        }
        if unseen.is_empty() {
            break;
        }
        items.swap(unseen.start, unseen.end - 1);
        unseen = unseen.start + 1..unseen.end - 1;
    }
    let (lesser, greater) = (unseen.start - unequal.start, unequal.end - unseen.start);
    let (front, back) = items.split_at_mut(unseen.start);
    exchange_ends(front, lesser.min(unequal.start));
    exchange_ends(back, greater.min(back.len() - greater));
    (lesser, greater)
}

fn exchange_ends<T>(items: &mut [T], count: usize) {
    let (rest, last) = items.split_at_mut(items.len() - count);
    rest[..count].swap_with_slice(last);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wanted_part_is_that_of_a_whole_sort() {
        let mut rng = fastrand::Rng::with_seed(3);
        for len in 1..200 {
            let mut items: Vec<_> = (0..len).map(|_| rng.usize(..=len / 3)).collect();
            let (mut sorted, start) = (items.clone(), rng.usize(..len));
            let wanted = start..rng.usize(start..=len);
            sorted.sort();
            sort_part(&mut items, wanted.clone(), usize::cmp);
            assert_eq!(items[wanted.clone()], sorted[wanted]);
        }
    }
}
