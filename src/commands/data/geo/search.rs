//! `GEOSEARCH` and the older `GEORADIUS` commands, which differ only in how they are asked.

use std::ops::Range;

use super::area::{Area, Shape};
use super::point::Point;
use super::polygon::Polygon;
use super::{locate, metres_per, redis_cells, reply_distance, reply_point};
use crate::commands::call::{integer, keyword};
use crate::commands::redis_stream::sort_part;
use crate::commands::{Command, DataCall, Error, Flags, Outcome};
use crate::protocol::{Args, Reply, parse_double};
use crate::store::Collection;
use crate::store::types::zset::Zset;

/// What gives the centre of a search.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Point,
    Member,
    /// `FROMMEMBER` or `FROMLONLAT`.
    Options,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    NearestFirst,
    FarthestFirst,
}

#[derive(Default)]
struct Query<'a> {
    origin: Option<Origin>,
    centre: Point,
    shape: Option<Shape>,
    /// It has no origin, and lies within the shape.
    polygon: Option<Polygon>,
    /// The metres in the unit of distances.
    unit: f64,
    order: Option<Order>,
    count: Option<usize>,
    takes_any: bool,
    with_distance: bool,
    with_score: bool,
    with_point: bool,
    target: Option<&'a [u8]>,
    stores_distance: bool,
    imitates_redis: bool,
}

struct Found<'a> {
    member: &'a [u8],
    score: f64,
    distance: f64,
}

/// The key after the last `STORE` or `STOREDIST` among the options, which begin at `index`.
pub fn stored_key(args: Args, mut index: usize) -> Range<usize> {
    let mut found = 0..0;
    while index + 1 < args.len() {
        if matches!(&keyword(args.at(index))[..], b"store" | b"storedist") {
            index += 1;
            found = index..index + 1;
        }
        index += 1;
    }
    found
}

fn length(word: &[u8], name: &str) -> Outcome<f64> {
    parse_double(word).ok_or_else(|| Error::new(format_args!("need numeric {name}")))
}

impl<'a> Query<'a> {
    fn read_point(&mut self, args: &mut Args) -> Outcome {
        (self.origin, self.centre) = (Some(Origin::Point), Point::parse(args.word(), args.word())?);
        Ok(())
    }

    /// Any member will do if the key is missing, as nothing will be found.
    fn read_member(&mut self, args: &mut Args, zset: Option<&Zset>) -> Outcome {
        let centre = locate(zset, args.word()).or(zset.is_none().then(Point::default));
        self.centre = centre.ok_or_else(|| Error::new("could not decode requested zset member"))?;
        self.origin = Some(Origin::Member);
        Ok(())
    }

    fn read_circle(&mut self, args: &mut Args) -> Outcome {
        let radius = length(args.word(), "radius")?;
        if radius < 0.0 {
            return Err(Error::new("radius cannot be negative"));
        }
        self.unit = metres_per(args.word())?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn read_box(&mut self, args: &mut Args) -> Outcome {
        let (width, height) = (length(args.word(), "width")?, length(args.word(), "height")?);
        if width < 0.0 || height < 0.0 {
            return Err(Error::new("height or width cannot be negative"));
        }
        self.unit = metres_per(args.word())?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn read_options(
        &mut self,
        mut args: Args<'a>,
        zset: Option<&Zset>,
        is_geosearch: bool,
        may_store: bool,
    ) -> Outcome {
        while let Some(option) = args.next() {
            let (option, left) = (keyword(option), args.len());
            match (&option[..], is_geosearch) {
                (b"withdist", _) => self.with_distance = true,
                (b"withhash", _) => self.with_score = true,
                (b"withcoord", _) => self.with_point = true,
                (b"any", _) => self.takes_any = true,
                (b"asc", _) => self.order = Some(Order::NearestFirst),
                (b"desc", _) => self.order = Some(Order::FarthestFirst),
                (b"count", _) if left >= 1 => match integer(args.word())? {
                    count @ 1.. => self.count = Some(count as usize),
                    _ => return Err(Error::new("COUNT must be > 0")),
                },
                (b"store" | b"storedist", false) if may_store && left >= 1 => {
                    (self.target, self.stores_distance) = (args.next(), &option[..] == b"storedist")
                }
                (b"storedist", true) if may_store => self.stores_distance = true,
                (b"frommember" | b"fromlonlat" | b"byradius" | b"bybox" | b"bypolygon", _)
                    if self.polygon.is_some() =>
                {
                    return Err(Error::SYNTAX);
                }
                (b"bypolygon", true) if left >= 2 && self.origin.is_none() && self.shape.is_none() => {
                    let area = self.polygon.insert(Polygon::parse(&mut args)?).surroundings();
                    (self.centre, self.shape, self.unit) = (area.centre, Some(area.shape), 1.0);
                }
                (b"frommember", true) if left >= 1 && self.origin != Some(Origin::Point) => {
                    self.read_member(&mut args, zset)?
                }
                (b"fromlonlat", true) if left >= 2 && self.origin != Some(Origin::Member) => {
                    self.read_point(&mut args)?
                }
                (b"byradius", true) if left >= 2 && !matches!(self.shape, Some(Shape::Box { .. })) => {
                    self.read_circle(&mut args)?
                }
                (b"bybox", true) if left >= 3 && !matches!(self.shape, Some(Shape::Circle { .. })) => {
                    self.read_box(&mut args)?
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(())
    }

    fn details(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_score) + usize::from(self.with_point)
    }

    fn check(&self, command: &Command, is_geosearch: bool) -> Outcome {
        let name = command.name;
        Err(Error::new(if self.target.is_some() && self.details() > 0 {
            let storing = if is_geosearch { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            format!("{storing} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if is_geosearch && self.origin.is_none() && self.polygon.is_none() {
            format!("exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
        } else if is_geosearch && self.shape.is_none() {
            format!("exactly one of BYRADIUS and BYBOX can be specified for {name}")
        } else if self.takes_any && self.count.is_none() {
            "the ANY argument requires COUNT argument".into()
        } else {
            return Ok(());
        }))
    }

    fn find<'z>(&self, zset: &'z Zset, area: Area) -> Vec<Found<'z>> {
        let rank_of = |bound| zset.partition_point(|(_, score)| score < bound);
        let ranges =
            if self.imitates_redis { redis_cells::score_ranges(area) } else { area.score_ranges().collect() };
        let candidates =
            ranges.into_iter().flat_map(|scores| zset.range(rank_of(scores.start)..rank_of(scores.end)));
        let inside = candidates.filter_map(|(member, score)| {
            let point = Some(Point::of_score(score));
            let point =
                point.filter(|&point| self.polygon.as_ref().is_none_or(|polygon| polygon.contains(point)))?;
            Some(Found { member, score, distance: area.distance_within(point)? })
        });
        let count = self.count.unwrap_or(usize::MAX);
        let mut found: Vec<_> = inside.take(if self.takes_any { count } else { usize::MAX }).collect();
        let order = |one: &Found, other: &Found| match self.order {
            Some(Order::FarthestFirst) => other.distance.total_cmp(&one.distance),
            _ => one.distance.total_cmp(&other.distance),
        };
        if self.imitates_redis && count < found.len() {
            sort_part(&mut found, 0..count, order);
        } else if self.order.is_some() || self.count.is_some() && !self.takes_any {
            found.sort_by(order);
        }
        found.truncate(count);
        found.iter_mut().for_each(|place| place.distance /= self.unit);
        found
    }

    fn reply(&self, reply: &mut Reply, found: &[Found]) {
        reply.array(found.len());
        for place in found {
            if self.details() > 0 {
                reply.array(1 + self.details());
            }
            reply.bulk(place.member);
            self.with_distance.then(|| reply_distance(reply, place.distance));
            self.with_score.then(|| reply.integer(place.score as i64));
            self.with_point.then(|| reply_point(reply, Point::of_score(place.score)));
        }
    }
}

pub fn search(call: &mut DataCall, origin: Origin) -> Outcome {
    run(call, origin, false)
}

/// For a search that Redis has stored: it picks the same places.
pub fn search_again(call: &mut DataCall) -> Outcome {
    let origin = match call.command.name {
        "georadius" => Origin::Point,
        "georadiusbymember" => Origin::Member,
        _ => Origin::Options,
    };
    run(call, origin, true)
}

fn run(call: &mut DataCall, origin: Origin, imitates_redis: bool) -> Outcome {
    let (is_geosearch, may_store) = (origin == Origin::Options, call.command.has(Flags::WRITE));
    let mut query = Query {
        target: (is_geosearch && may_store).then(|| call.args.word()),
        imitates_redis,
        ..Query::default()
    };
    let zset = call.keys.get::<Zset>(call.args.word())?;
    match origin {
        Origin::Point => query.read_point(&mut call.args).and_then(|()| query.read_circle(&mut call.args))?,
        Origin::Member if zset.is_none() => call.args = call.args.after(3),
        Origin::Member => {
            query.read_member(&mut call.args, zset).and_then(|()| query.read_circle(&mut call.args))?
        }
        Origin::Options => {}
    }
    query.read_options(call.args, zset, is_geosearch, may_store)?;
    query.check(call.command, is_geosearch)?;
    let area = query.shape.map(|shape| Area { centre: query.centre, shape });
    let found = zset.zip(area).map(|(zset, area)| query.find(zset, area)).unwrap_or_default();
    let Some(target) = query.target else {
        query.reply(&mut call.reply, &found);
        return Ok(());
    };
    let scored = found
        .iter()
        .map(|place| (place.member, if query.stores_distance { place.distance } else { place.score }));
    let result = Zset::of(scored, call.keys.thresholds());
    call.reply.count(result.len());
    call.keys.store(target, result, if is_geosearch { "geosearchstore" } else { "georadiusstore" });
    Ok(())
}
