//! `SORT`, on lists, sets and sorted sets. Its patterns may name any key, so it works on every shard.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ops::Range;

use crate::commands::call::{integer, keyword};
use crate::commands::redis_stream::sort_part;
use crate::commands::row::*;
use crate::commands::spec::KeySpec;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, parse_double};
use crate::store::types::hash::Hash;
use crate::store::types::list::{End, List, ListEdit};
use crate::store::types::set::Member;
use crate::store::types::zset::Zset;
use crate::store::{Collection, Keyspace, Value, WrongType};
use crate::store::{slot_of, tag_of};

const SORTING: Flags = flags!(LIST SET SORTEDSET DANGEROUS);
const SOURCE: KeySpec = key(1, "RO access");
/// Which keys the patterns name depends on the data.
const PATTERNS: KeySpec = searched_keys(|_| 0..0, "RO access");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("sort", -2, sort, SORTING.union(flags!(WRITE DENYOOM)), &[SOURCE, PATTERNS, searched_keys(find_target, "OW update")], "Sorts a list, set or sorted set, and may STORE the result.").all_shards(),
    data("sort_ro", -2, sort, SORTING.union(flags!(READONLY)), &[SOURCE, PATTERNS], "Sorts a list, set or sorted set.").all_shards(),
];

/// With `GET`, a short request could ask for any multiple of the data.
const MAX_FETCHED_BYTES: usize = 1 << 30;

/// The key after the last `STORE`.
fn find_target(args: Args) -> Range<usize> {
    let (mut at, mut target) = (1, 0..0);
    while at + 1 < args.len() {
        at += match &keyword(args.at(at))[..] {
            b"limit" => 3,
            b"by" | b"get" => 2,
            b"store" => {
                target = at + 1..at + 2;
                2
            }
            _ => 1,
        };
    }
    target
}

/// Leads from an item to a value.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Itself,
    Nothing,
    /// The item goes between `prefix` and `suffix` to name a string, or a hash if there is a field.
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Pattern<'a> {
        let Some(star) = memchr::memchr(b'*', text) else {
            return if text == b"#" { Pattern::Itself } else { Pattern::Nothing };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        match memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => Pattern::Key { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) },
            None => Pattern::Key { prefix, suffix: rest, field: None },
        }
    }

    fn follow<'k>(self, item: Member<'k>, keys: &'k Keyspace) -> Option<Member<'k>> {
        match self {
            Pattern::Itself => Some(item),
            Pattern::Nothing => None,
            Pattern::Key { prefix, suffix, field } => {
                let entry = keys.read(&[prefix, &item, suffix].concat())?;
                Some(Member::Stored(match field {
                    Some(field) => entry.collection::<Hash>().ok()?.get(field)?,
                    None => entry.as_text().ok()?.value(),
                }))
            }
        }
    }
}

/// A weight and its item.
type Row<'k> = (Option<Member<'k>>, Member<'k>);

struct Options<'a> {
    by: Pattern<'a>,
    gets: Vec<Pattern<'a>>,
    is_alphabetic: bool,
    is_descending: bool,
    skipped: usize,
    most: usize,
    target: Option<&'a [u8]>,
    /// Whether ties are to fall as they did on Redis.
    imitates_redis: bool,
    /// Set if that cannot be known.
    is_unsure: Cell<bool>,
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>, may_store: bool) -> Outcome<Options<'a>> {
        let mut options = Options {
            by: Pattern::Itself,
            gets: Vec::new(),
            is_alphabetic: false,
            is_descending: false,
            skipped: 0,
            most: usize::MAX,
            target: None,
            imitates_redis: false,
            is_unsure: Cell::new(false),
        };
        while let Some(option) = args.next() {
            match (&keyword(option)[..], args.len()) {
                (b"asc", _) => options.is_descending = false,
                (b"desc", _) => options.is_descending = true,
                (b"alpha", _) => options.is_alphabetic = true,
                (b"limit", 2..) => {
                    options.skipped = integer(args.word())?.try_into().unwrap_or(0);
                    options.most = integer(args.word())?.try_into().unwrap_or(usize::MAX);
                }
                (b"store", 1..) if may_store => options.target = args.next(),
                (b"get", 1..) => options.gets.push(Pattern::parse(args.word())),
                // One `BY` without a star turns sorting off, whatever others there are.
                (b"by", 1..) => {
                    options.by = match (options.by, Pattern::parse(args.word())) {
                        (Pattern::Nothing, _) | (_, Pattern::Itself) => Pattern::Nothing,
                        (_, pattern) => pattern,
                    }
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    fn page<T>(&self, items: impl Iterator<Item = T>) -> Vec<T> {
        items.skip(self.skipped).take(self.most).collect()
    }

    /// Goes straight to the page, however many members come before it.
    fn page_by_rank<'k>(&self, zset: &'k Zset) -> Vec<Member<'k>> {
        let (rest, member) = (zset.len().saturating_sub(self.skipped), |(member, _)| Member::Stored(member));
        if self.is_descending {
            zset.range(rest.saturating_sub(self.most)..rest).rev().map(member).collect()
        } else {
            zset.range(zset.len() - rest..zset.len()).take(self.most).map(member).collect()
        }
    }

    fn directed(&self, order: Ordering) -> Ordering {
        if self.is_descending { order.reverse() } else { order }
    }

    /// Only equal weights under `ALPHA` leave the order open. For a page, Redis then sorts in a way of its own, from
    /// the order of its source. For everything, it leaves that to its C library.
    fn sort_as_redis(&self, rows: &mut [Row], is_list: bool) {
        let order = |(left, _): &Row, (right, _): &Row| self.directed(left.as_deref().cmp(&right.as_deref()));
        let page = self.skipped.min(rows.len())..self.skipped.saturating_add(self.most).min(rows.len());
        let is_whole = page.len() == rows.len();
        if is_whole || !is_list {
            let (mut sorted, mut end) = (rows.to_vec(), 0);
            sorted.sort_by(order);
            let has_ties = sorted.chunk_by(|left, right| order(left, right).is_eq()).any(|tied| {
                end += tied.len();
                let is_on_page = page.start.max(end - tied.len()) < page.end.min(end);
                is_on_page && tied.iter().any(|(_, item)| **item != *tied[0].1)
            });
            self.is_unsure.update(|is_unsure| is_unsure || has_ties);
            if is_whole || !has_ties {
                return rows.copy_from_slice(&sorted);
            }
        }
        sort_part(rows, page, order);
    }

    fn sorted<'k>(
        &self,
        items: impl Iterator<Item = Member<'k>>,
        is_list: bool,
        keys: &'k Keyspace,
    ) -> Outcome<Vec<Member<'k>>> {
        let weighed = items.map(|item| (self.by.follow(item, keys), item));
        if self.is_alphabetic {
            let mut rows: Vec<_> = weighed.collect();
            if self.imitates_redis && matches!(self.by, Pattern::Key { .. }) {
                self.sort_as_redis(&mut rows, is_list);
            } else {
                rows.sort_by(|(left, _), (right, _)| self.directed(left.as_deref().cmp(&right.as_deref())));
            }
            return Ok(self.page(rows.into_iter().map(|(_, item)| item)));
        }
        let scored = weighed.map(|(weight, item)| Some((score(weight.as_deref().unwrap_or(b""))?, item)));
        let mut rows: Vec<_> = scored
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new("One or more scores can't be converted into double"))?;
        rows.sort_unstable_by(|(left, left_item), (right, right_item)| {
            self.directed(left.total_cmp(right).then_with(|| left_item.cmp(right_item)))
        });
        Ok(self.page(rows.into_iter().map(|(_, item)| item)))
    }

    fn select<'k>(&self, source: &'k Value, keys: &'k Keyspace) -> Outcome<Vec<Member<'k>>> {
        let keeps_order = matches!(self.by, Pattern::Nothing);
        match source {
            Value::List(list) if keeps_order => {
                let from = if self.is_descending { End::Back } else { End::Front };
                Ok(self.page(list.inwards(from).map(Member::Stored)))
            }
            Value::List(list) => self.sorted(list.iter().map(Member::Stored), true, keys),
            Value::Set(set) if keeps_order => Ok(self.page(set.iter())),
            Value::Set(set) => self.sorted(set.iter(), false, keys),
            Value::Zset(zset) if keeps_order => Ok(self.page_by_rank(zset)),
            Value::Zset(zset) => {
                self.sorted(zset.iter().map(|(member, _)| Member::Stored(member)), false, keys)
            }
            _ => Err(WrongType.into()),
        }
    }

    /// What the `GET` patterns give for each item in turn, or else the items.
    fn fetch<'k>(&self, items: Vec<Member<'k>>, keys: &'k Keyspace) -> Outcome<Vec<Option<Member<'k>>>> {
        if self.gets.is_empty() {
            return Ok(items.into_iter().map(Some).collect());
        }
        let values = items.iter().flat_map(|&item| self.gets.iter().map(move |get| get.follow(item, keys)));
        let mut bytes = 0;
        let within_bounds = |value: Option<Member<'k>>| {
            bytes += size_of_val(&value) + value.map_or(0, |value| value.len());
            if bytes <= MAX_FETCHED_BYTES { Ok(value) } else { Err(Error::new("SORT result is too large")) }
        };
        values.map(within_bounds).collect()
    }
}

/// The options that lead to keys which the command does not name, each with its pattern.
pub(in crate::commands) fn patterns(args: Args<'_>) -> impl Iterator<Item = (&'static str, &[u8])> {
    let mut rest = args.after(1);
    let options = std::iter::from_fn(move || {
        Some(match &keyword(rest.next()?)[..] {
            b"by" => Some("BY").zip(rest.next()),
            b"get" => Some("GET").zip(rest.next()),
            b"store" => rest.next().and(None),
            _ => None,
        })
    });
    options.flatten().filter(|(_, text)| matches!(Pattern::parse(text), Pattern::Key { .. }))
}

/// In a cluster, a pattern needs the key's own tag ahead of its star.
fn require_one_slot(args: Args) -> Outcome {
    let has_slot = |text: &[u8]| {
        let fixed = text.split(|&byte| byte == b'*').next().unwrap_or_default();
        tag_of(fixed).is_some() && slot_of(fixed) == slot_of(args.at(0))
    };
    patterns(args).find(|(_, text)| !has_slot(text)).map_or(Ok(()), |(option, _)| {
Err(Error::new(format_args!("{option} option of SORT denied in Cluster mode when keys formed by the pattern may be in different slots.")))
})
}

/// More lenient than other commands, as Redis is here: leading spaces pass, the text ends at a zero byte,
/// and no text is 0. The result is never NaN or -0.
fn score(text: &[u8]) -> Option<f64> {
    match &text[..memchr::memchr(0, text).unwrap_or(text.len())] {
        b"" => Some(0.0),
        text => parse_double(text.trim_ascii_start()).map(|score| score + 0.0),
    }
}

fn sort(call: &mut DataCall) -> Outcome {
    if call.config.is_cluster() {
        require_one_slot(call.args)?;
    }
    let (key, mut options) = (call.args.word(), Options::parse(call.args, call.command.has(Flags::WRITE))?);
    run(call, key, &mut options, true)
}

/// For a command that Redis has run. Returns whether the result is sure to be the same, and unless it `guesses`
/// stores no other.
pub(in crate::commands) fn sort_again(call: &mut DataCall, guesses: bool) -> Outcome<bool> {
    let (key, options) = (call.args.word(), Options::parse(call.args, true)?);
    // Redis reads a pattern only up to a zero byte for some purposes.
    let is_unsure = Cell::new({ call.args }.any(|word| word.contains(&0) && Some(word) != options.target));
    let mut options = Options { imitates_redis: true, is_unsure, ..options };
    run(call, key, &mut options, guesses).map(|()| !options.is_unsure.get())
}

fn run(call: &mut DataCall, key: &[u8], options: &mut Options, guesses: bool) -> Outcome {
    let source = call.keys.read(key).map(|entry| entry.any_collection().ok_or(WrongType)).transpose()?;
    // A set's own order is left to chance, which Redis keeps from stored results and from scripts.
    let must_repeat = options.target.is_some() || !call.can_block();
    if must_repeat && matches!((source, options.by), (Some(Value::Set(_)), Pattern::Nothing)) {
        (options.by, options.is_alphabetic) = (Pattern::Itself, true);
    }
    let items = source.map(|source| options.select(source, call.keys)).transpose()?.unwrap_or_default();
    if options.is_unsure.get() && !guesses {
        return Ok(());
    }
    let values = options.fetch(items, call.keys)?;
    let Some(target) = options.target else {
        call.reply.array(values.len());
        values.into_iter().for_each(|value| call.reply.optional_bulk(value));
        return Ok(());
    };
    let mut list = List::default();
    for value in values {
        list.apply(&ListEdit::Push(End::Back, value.as_deref().unwrap_or(b"")), call.keys.thresholds());
    }
    call.reply.count(list.len());
    call.keys.store(target, list, "sortstore");
    Ok(())
}
