//! Commands on sets.

use super::sampling::{Population, SampleSize};
use super::scan::Scan;
use crate::commands::call::{count, split_counted_keys};
use crate::commands::row::*;
use crate::commands::spec::KeySpec;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Reply};
use crate::store::types::set::{Member, Set, SetEdit};
use crate::store::{Audience, Collection, EventClass, Keyspace, Taken, Thresholds};

const READING: Flags = flags!(READONLY SET);
const STORING: Flags = flags!(WRITE DENYOOM SET);
const READS_ALL: &[KeySpec] = &[every(1, "RO access")];
const SOURCES: KeySpec = keys_between(2, -1, 1, "RO access");
const STORES: &[KeySpec] = &[key(1, "OW update"), SOURCES];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("sadd", -3, sadd, flags!(WRITE DENYOOM FAST SET), INSERTS, "Adds members, and counts the new ones."),
    data("srem", -3, srem, flags!(WRITE FAST SET), DELETES, "Deletes members."),
    data("spop", -2, spop, flags!(WRITE FAST SET), POPS, "Takes members at random."),
    data("smove", 4, smove, flags!(WRITE FAST SET), &[key(1, "RW access delete"), key(2, "RW insert")], "Moves a member to another set."),
    data("scard", 2, scard, flags!(READONLY FAST SET), INSPECTS, "Counts the members."),
    data("sismember", 3, sismember, flags!(READONLY FAST SET), INSPECTS, "Tells whether something is a member."),
    data("smismember", -3, smismember, flags!(READONLY FAST SET), READS, "Tells which of several things are members."),
    data("smembers", 2, smembers, READING, READS, "Gives all members."),
    data("srandmember", -2, srandmember, READING, READS, "Picks members at random."),
    data("sscan", -3, sscan, READING, READS, "Lists the members, a few at a time."),
    data("sinter", -2, sinter, READING, READS_ALL, "Gives the members that all the sets have."),
    data("sunion", -2, |call| combine(call, union), READING, READS_ALL, "Gives the members that any of the sets has."),
    data("sdiff", -2, |call| combine(call, difference), READING, READS_ALL, "Gives the members that only the first set has."),
    data("sintercard", -3, sintercard, READING, &[counted_keys(1, "RO access")], "Counts the members that all the sets have."),
    data("sinterstore", -3, |call| store(call, intersection), STORING, &[key(1, "RW update"), SOURCES], "Stores the result of SINTER."),
    data("sunionstore", -3, |call| store(call, union), STORING, STORES, "Stores the result of SUNION."),
    data("sdiffstore", -3, |call| store(call, difference), STORING, STORES, "Stores the result of SDIFF."),
];

/// What a missing key reads as.
static EMPTY: Set = Set::Integers(Vec::new());

fn read<'a>(keys: &'a Keyspace, key: &[u8]) -> Outcome<&'a Set> {
    Ok(keys.get(key)?.unwrap_or(&EMPTY))
}

fn reply_members(reply: &mut Reply, set: &Set) {
    reply.set(set.len());
    set.for_each(|member| reply.bulk(member));
}

fn sadd(call: &mut DataCall) -> Outcome {
    let mut set = call.keys.edit::<Set>(call.args.word(), "sadd")?;
    call.reply.count(call.args.filter(|member| set.apply(SetEdit::Add(member))).count());
    Ok(())
}

fn srem(call: &mut DataCall) -> Outcome {
    let mut set = call.keys.edit::<Set>(call.args.word(), "srem")?;
    call.reply.count(call.args.filter(|member| set.apply(SetEdit::Remove(member))).count());
    Ok(())
}

/// The count that may follow the key.
fn optional_count<'a>(mut args: Args<'a>) -> Outcome<Option<&'a [u8]>> {
    if args.len() > 1 { Err(Error::SYNTAX) } else { Ok(args.next()) }
}

fn spop(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    if let Some(word) = optional_count(call.args)? {
        return pop_many(call, key, count(word, 0, "value is out of range, must be positive")?);
    }
    let mut set = call.keys.edit::<Set>(key, "spop")?;
    let member = set.random(call.rng).map(|member| member.to_vec());
    if let Some(member) = &member {
        set.note_pop(|_| Taken::Members(vec![member.clone()]));
        set.apply(SetEdit::Remove(member));
    }
    call.reply.optional_bulk(member);
    Ok(())
}

fn pop_many(call: &mut DataCall, key: &[u8], count: usize) -> Outcome {
    let set = call.keys.get_quietly(key)?.unwrap_or(&EMPTY);
    if count >= set.len() && !set.is_empty() {
        reply_members(&mut call.reply, set);

        if call.keys.notes_pops {
            call.keys.note_pop(key, Taken::Members(set.iter().map(|member| member.to_vec()).collect()));
        }
        call.keys.notify_only(Audience::ThisServer, EventClass::SET, "spop", key);
        call.keys.delete_emptied(key);
        return Ok(());
    }
    let drawn = SampleSize::distinct(count).draw(set, call.rng)?;
    let drawn: Vec<_> = drawn.iter().map(|member| member.to_vec()).collect();
    let mut set = call.keys.edit::<Set>(key, "spop")?;
    if !drawn.is_empty() {
        set.note_pop(|_| Taken::Members(drawn.clone()));
    }
    call.reply.set(drawn.len());
    for member in drawn {
        set.apply(SetEdit::Remove(&member));
        call.reply.bulk(member);
    }
    Ok(())
}

fn smove(call: &mut DataCall) -> Outcome {
    let (source, target, member) = (call.args.word(), call.args.word(), call.args.word());
    let mut is_member = false;
    if let Some(set) = call.keys.get_quietly::<Set>(source)? {
        call.keys.get_quietly::<Set>(target)?;
        is_member = set.contains(member);
    }
    if is_member && source != target {
        call.keys.edit::<Set>(source, "srem")?.apply(SetEdit::Remove(member));
        call.keys.edit::<Set>(target, "sadd")?.apply(SetEdit::Add(member));
    }
    call.reply.integer(is_member.into());
    Ok(())
}

fn scard(call: &mut DataCall) -> Outcome {
    call.reply.count(read(call.keys, call.args.word())?.len());
    Ok(())
}

fn sismember(call: &mut DataCall) -> Outcome {
    call.reply.integer(read(call.keys, call.args.word())?.contains(call.args.word()).into());
    Ok(())
}

fn smismember(call: &mut DataCall) -> Outcome {
    let set = read(call.keys, call.args.word())?;
    call.reply.array(call.args.len());
    call.args.for_each(|member| call.reply.integer(set.contains(member).into()));
    Ok(())
}

fn smembers(call: &mut DataCall) -> Outcome {
    reply_members(&mut call.reply, read(call.keys, call.args.word())?);
    Ok(())
}

impl<'a> Population for &'a Set {
    type Item = Member<'a>;

    fn size(&self) -> usize {
        self.len()
    }

    fn all(&self) -> Vec<Member<'a>> {
        let mut all = Vec::with_capacity(self.len());
        Set::for_each(self, |member| all.push(member));
        all
    }

    fn one(&self, rng: &mut fastrand::Rng) -> Member<'a> {
        Set::random(self, rng).expect("a stored set is not empty")
    }

    fn name(member: &Self::Item) -> &[u8] {
        member
    }
}

fn srandmember(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    match optional_count(call.args)?.map(SampleSize::parse).transpose()? {
        None => call.reply.optional_bulk(read(call.keys, key)?.random(call.rng)),
        Some(size) => {
            let drawn = call.keys.get::<Set>(key)?.map(|set| size.draw(set, call.rng)).transpose()?;
            call.reply.bulks(drawn.unwrap_or_default());
        }
    }
    Ok(())
}

fn sscan(call: &mut DataCall) -> Outcome {
    let (key, cursor) = (call.args.word(), Scan::cursor(call.args.word())?);
    let (mut found, mut position) = (Vec::new(), None);
    if let Some(set) = call.keys.get::<Set>(key)? {
        let scan = Scan::parse(cursor, call.args, None)?;
        position = set.walk(scan.position(), scan.count, |member| {
            found.extend(scan.matches(&member).then_some(member));
        });
    }
    Scan::reply(&mut call.reply, position, found);
    Ok(())
}

/// Makes one set out of at least one.
type Operation = fn(Vec<&Set>, &Thresholds) -> Set;

fn read_all<'a>(keys: &'a Keyspace, names: Args) -> Outcome<Vec<&'a Set>> {
    names.map(|key| read(keys, key)).collect()
}

/// A key that is named again adds only work.
fn distinct(mut sets: Vec<&Set>) -> Vec<&Set> {
    let mut seen = ahash::AHashSet::new();
    sets.retain(|&set| seen.insert(std::ptr::from_ref(set)));
    sets
}

fn gather<'a>(members: impl Iterator<Item = Member<'a>>, thresholds: &Thresholds) -> Set {
    let mut set = Set::default();
    members.for_each(|member| _ = set.apply(&SetEdit::Add(&member), thresholds));
    set
}

fn common_members(sets: Vec<&Set>) -> impl Iterator<Item = Member<'_>> {
    let mut sets = distinct(sets);
    sets.sort_by_key(|set| set.len());
    sets.remove(0).iter().filter(move |member| sets.iter().all(|set| set.contains(member)))
}

fn intersection(sets: Vec<&Set>, thresholds: &Thresholds) -> Set {
    gather(common_members(sets), thresholds)
}

fn union(sets: Vec<&Set>, thresholds: &Thresholds) -> Set {
    gather(distinct(sets).into_iter().flat_map(Set::iter), thresholds)
}

/// Looks each member up in the other sets, unless going through those is less work.
fn difference(sets: Vec<&Set>, thresholds: &Thresholds) -> Set {
    let (first, others) = (sets[0], distinct(sets[1..].to_vec()));
    let members = first.len() + others.iter().map(|set| set.len()).sum::<usize>();
    if first.len().saturating_mul(others.len()) <= 2 * members {
        let is_unique = |member: &Member| !others.iter().any(|set| set.contains(member));
        return gather(first.iter().filter(is_unique), thresholds);
    }
    let mut rest = first.clone();
    for other in others {
        other.for_each(|member| _ = rest.apply(&SetEdit::Remove(&member), thresholds));
    }
    gather(rest.iter(), thresholds)
}

fn combine(call: &mut DataCall, operation: Operation) -> Outcome {
    reply_members(&mut call.reply, &operation(read_all(call.keys, call.args)?, call.keys.thresholds()));
    Ok(())
}

fn store(call: &mut DataCall, operation: Operation) -> Outcome {
    let target = call.args.word();
    let result = operation(read_all(call.keys, call.args)?, call.keys.thresholds());
    call.reply.count(result.len());
    call.keys.store(target, result, call.command.name);
    Ok(())
}

fn sinter(call: &mut DataCall) -> Outcome {
    let members: Vec<_> = common_members(read_all(call.keys, call.args)?).collect();
    call.reply.set(members.len());
    members.into_iter().for_each(|member| call.reply.bulk(member));
    Ok(())
}

fn sintercard(call: &mut DataCall) -> Outcome {
    let (keys, mut options) = split_counted_keys(call.args)?
        .ok_or_else(|| Error::new("Number of keys can't be greater than number of args"))?;
    let mut limit = 0;
    while let Some(option) = options.next() {
        let value = options.next().filter(|_| option.eq_ignore_ascii_case(b"limit")).ok_or(Error::SYNTAX)?;
        limit = count(value, 0, "LIMIT can't be negative")?;
    }
    let members = common_members(read_all(call.keys, keys)?);
    call.reply.count(members.take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
