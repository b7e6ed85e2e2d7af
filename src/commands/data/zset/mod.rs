//! Commands on sorted sets.

mod algebra;
mod bounds;
mod members;
mod pop;
mod range;

use self::algebra::Operation::{Difference, Intersection, Union};
use self::algebra::{combine, combine_and_store, zintercard};
use self::bounds::By;
use self::members::{rank, zadd, zcard, zincrby, zmscore, zrandmember, zrem, zscan, zscore};
use self::pop::{bzmpop, pop, pop_or_block, zmpop};
use self::range::{count_range, list_range, remove_range, zrange, zrangestore};
use crate::commands::row::*;
use crate::commands::spec::KeySpec;
use crate::protocol::Reply;
use crate::store::types::zset::Scored;

pub(in crate::commands) use self::members::Conditions;

const LOOKUP: Flags = flags!(READONLY FAST SORTEDSET);
const LISTING: Flags = flags!(READONLY SORTEDSET);
const ADDING: Flags = flags!(WRITE DENYOOM FAST SORTEDSET);
const REMOVING: Flags = flags!(WRITE FAST SORTEDSET);
const TRIMMING: Flags = flags!(WRITE SORTEDSET);
const COMBINING: Flags = flags!(READONLY MOVABLEKEYS SORTEDSET);
const STORING: Flags = flags!(WRITE DENYOOM MOVABLEKEYS SORTEDSET);

const SOURCES: &[KeySpec] = &[counted_keys(1, "RO access")];
const TARGET_AND_SOURCES: &[KeySpec] = &[key(1, "OW update"), counted_keys(2, "RO access")];
const AWAITED: &[KeySpec] = &[keys_between(1, -2, 1, "RW access delete")];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("zadd", -4, zadd, ADDING, UPDATES, "Adds members or changes their scores."),
    data("zincrby", 4, zincrby, ADDING, EDITS, "Adds to a member's score."),
    data("zrem", -3, zrem, REMOVING, DELETES, "Removes members."),
    data("zcard", 2, zcard, LOOKUP, INSPECTS, "Counts the members."),
    data("zscore", 3, zscore, LOOKUP, READS, "Gives a member's score."),
    data("zmscore", -3, zmscore, LOOKUP, READS, "Gives several members' scores."),
    data("zrank", -3, |call| rank(call, End::Low), LOOKUP, READS, "Gives a member's place from the lowest."),
    data("zrevrank", -3, |call| rank(call, End::High), LOOKUP, READS, "Gives a member's place from the highest."),
    data("zrandmember", -2, zrandmember, LISTING, READS, "Picks members at random."),
    data("zscan", -3, zscan, LISTING, READS, "Lists the members, a few at a time."),

    data("zcount", 4, |call| count_range(call, By::Score), LOOKUP, READS, "Counts the members between two scores."),
    data("zlexcount", 4, |call| count_range(call, By::Member), LOOKUP, READS, "Counts the members between two strings."),
    data("zrange", -4, zrange, LISTING, READS, "Lists a range of members."),
    data("zrevrange", -4, |call| list_range(call, By::Rank, End::High), LISTING, READS, "Lists the members between two ranks, descending."),
    data("zrangebyscore", -4, |call| list_range(call, By::Score, End::Low), LISTING, READS, "Lists the members between two scores."),
    data("zrevrangebyscore", -4, |call| list_range(call, By::Score, End::High), LISTING, READS, "Lists the members between two scores, descending."),
    data("zrangebylex", -4, |call| list_range(call, By::Member, End::Low), LISTING, READS, "Lists the members between two strings."),
    data("zrevrangebylex", -4, |call| list_range(call, By::Member, End::High), LISTING, READS, "Lists the members between two strings, descending."),
    data("zrangestore", -5, zrangestore, flags!(WRITE DENYOOM SORTEDSET), &[key(1, "OW update"), key(2, "RO access")], "Stores a range of members."),
    data("zremrangebyrank", 4, |call| remove_range(call, By::Rank), TRIMMING, DELETES, "Removes the members between two ranks."),
    data("zremrangebyscore", 4, |call| remove_range(call, By::Score), TRIMMING, DELETES, "Removes the members between two scores."),
    data("zremrangebylex", 4, |call| remove_range(call, By::Member), TRIMMING, DELETES, "Removes the members between two strings."),

    data("zpopmin", -2, |call| pop(call, End::Low), REMOVING, POPS, "Takes the lowest members."),
    data("zpopmax", -2, |call| pop(call, End::High), REMOVING, POPS, "Takes the highest members."),
    data("zmpop", -4, zmpop, flags!(WRITE MOVABLEKEYS SORTEDSET), &[counted_keys(1, "RW access delete")], "Takes members from the first key that has any."),
    data("bzpopmin", -3, |call| pop_or_block(call, End::Low), flags!(WRITE BLOCKING FAST SORTEDSET), AWAITED, "Takes the lowest member, or waits for one."),
    data("bzpopmax", -3, |call| pop_or_block(call, End::High), flags!(WRITE BLOCKING FAST SORTEDSET), AWAITED, "Takes the highest member, or waits for one."),
    data("bzmpop", -5, bzmpop, flags!(WRITE BLOCKING MOVABLEKEYS SORTEDSET), &[counted_keys(2, "RW access delete")], "Takes members from the first key that has any, or waits."),

    data("zunion", -3, |call| combine(call, Union), COMBINING, SOURCES, "Lists the members of any of the sets."),
    data("zinter", -3, |call| combine(call, Intersection), COMBINING, SOURCES, "Lists the members of all of the sets."),
    data("zdiff", -3, |call| combine(call, Difference), COMBINING, SOURCES, "Lists the members of only the first set."),
    data("zintercard", -3, zintercard, COMBINING, SOURCES, "Counts the members of all of the sets."),
    data("zunionstore", -4, |call| combine_and_store(call, Union), STORING, TARGET_AND_SOURCES, "Stores the members of any of the sets."),
    data("zinterstore", -4, |call| combine_and_store(call, Intersection), STORING, TARGET_AND_SOURCES, "Stores the members of all of the sets."),
    data("zdiffstore", -4, |call| combine_and_store(call, Difference), STORING, TARGET_AND_SOURCES, "Stores the members of only the first set."),
];

/// The end of the order that a command starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Low,
    High,
}

impl End {
    /// Goes through `members` from this end.
    fn walk<'a>(
        self,
        mut members: impl DoubleEndedIterator<Item = Scored<'a>> + ExactSizeIterator,
    ) -> impl ExactSizeIterator<Item = Scored<'a>> {
        (0..members.len()).map(move |_| {
            if self == End::Low { members.next() } else { members.next_back() }.expect("its length is exact")
        })
    }
}

fn reply_scored(reply: &mut Reply, (member, score): Scored) {
    reply.bulk(member);
    reply.double(score);
}

fn reply_members<'a>(
    reply: &mut Reply,
    members: impl ExactSizeIterator<Item = Scored<'a>>,
    with_scores: bool,
) {
    if !with_scores {
        return reply.bulks(members.map(|(member, _)| member));
    }
    reply.pairs(members.len());
    for scored in members {
        reply.pair();
        reply_scored(reply, scored);
    }
}
