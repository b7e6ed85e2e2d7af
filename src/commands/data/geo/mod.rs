//! Commands on places, which are the members of a sorted set.

mod area;
mod point;
mod polygon;
mod redis_cells;
mod search;

use self::point::Point;
use self::search::{Origin, search, stored_key};
use super::zset::Conditions;
use crate::commands::call::keyword;
use crate::commands::row::*;
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::Reply;
use crate::store::types::zset::Zset;

pub(in crate::commands) use self::search::search_again;

const READING: Flags = flags!(READONLY GEO);
const WRITING: Flags = flags!(WRITE DENYOOM GEO);
const MAYBE_STORING: Flags = WRITING.union(Flags::MOVABLEKEYS);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    data("geoadd", -5, geoadd, WRITING, UPDATES, "Adds places or moves them."),
    data("geodist", -4, geodist, READING, READS, "Gives the distance between two places."),
    data("geohash", -2, geohash, READING, READS, "Gives places as geohashes."),
    data("geopos", -2, geopos, READING, READS, "Gives places as longitudes and latitudes."),
    data("geosearch", -7, |call| search(call, Origin::Options), READING, READS, "Lists the places in a circle, a box or a polygon."),
    data("geosearchstore", -8, |call| search(call, Origin::Options), WRITING, &[key(1, "OW update"), key(2, "RO access")], "Stores the places in a circle, a box or a polygon."),
    data("georadius", -6, |call| search(call, Origin::Point), MAYBE_STORING, &[key(1, "RO access"), searched_keys(|args| stored_key(args, 5), "OW update")], "Lists or stores the places around a point."),
    data("georadius_ro", -6, |call| search(call, Origin::Point), READING, READS, "Lists the places around a point."),
    data("georadiusbymember", -5, |call| search(call, Origin::Member), MAYBE_STORING, &[key(1, "RO access"), searched_keys(|args| stored_key(args, 4), "OW update")], "Lists or stores the places around a member."),
    data("georadiusbymember_ro", -5, |call| search(call, Origin::Member), READING, READS, "Lists the places around a member."),
];

fn metres_per(unit: &[u8]) -> Outcome<f64> {
    match &keyword(unit)[..] {
        b"m" => Ok(1.0),
        b"km" => Ok(1000.0),
        b"ft" => Ok(0.3048),
        b"mi" => Ok(1609.34),
        _ => Err(Error::new("unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn locate(zset: Option<&Zset>, member: &[u8]) -> Option<Point> {
    zset?.score(member).map(Point::of_score)
}

fn reply_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    reply.bulk(format!("{}.{:04}", scaled / 10_000, scaled % 10_000));
}

fn reply_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    [point.longitude, point.latitude].into_iter().for_each(|degrees| reply.double(degrees));
}

fn geoadd(call: &mut DataCall) -> Outcome {
    let (key, exclusive) = (call.args.word(), Conditions::NX | Conditions::XX);
    let conditions = Conditions::take(&mut call.args, exclusive | Conditions::CH);
    if call.args.is_empty() || !call.args.len().is_multiple_of(3) || conditions.contains(exclusive) {
        return Err(Error::SYNTAX);
    }
    let mut members = Vec::with_capacity(call.args.len() / 3);
    while let Some(longitude) = call.args.next() {
        let point = Point::parse(longitude, call.args.word())?;
        members.push((call.args.word(), point.score()));
    }
    call.reply.count(conditions.set_all(&mut call.keys.edit(key, "zadd")?, members.into_iter()));
    Ok(())
}

fn geodist(call: &mut DataCall) -> Outcome {
    let (key, from, to) = (call.args.word(), call.args.word(), call.args.word());
    if call.args.len() > 1 {
        return Err(Error::SYNTAX);
    }
    let (unit, zset) = (call.args.next().map_or(Ok(1.0), metres_per)?, call.keys.get(key)?);
    match locate(zset, from).zip(locate(zset, to)) {
        Some((from, to)) => reply_distance(&mut call.reply, from.metres_to(to) / unit),
        None => call.reply.null(),
    }
    Ok(())
}

fn geohash(call: &mut DataCall) -> Outcome {
    let zset = call.keys.get(call.args.word())?;
    call.reply.array(call.args.len());
    call.args.for_each(|member| call.reply.optional_bulk(locate(zset, member).map(Point::geohash)));
    Ok(())
}

fn geopos(call: &mut DataCall) -> Outcome {
    let zset = call.keys.get(call.args.word())?;
    call.reply.array(call.args.len());
    for member in call.args {
        match locate(zset, member) {
            Some(point) => reply_point(&mut call.reply, point),
            None => call.reply.null_array(),
        }
    }
    Ok(())
}
