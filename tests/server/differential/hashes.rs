//! Commands on hashes.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

const TEMPLATES: &[(usize, &str)] = &[
    (30, "HSET,HSET,HMSET $hash $field $value [$field $value|$field $integer|$field $float]"),
    (5, "HSETNX $hash $field $value"),
    (10, "HGET,HEXISTS,HSTRLEN $hash $field"),
    (10, "HMGET,HDEL $hash $field [$field]"),
    (10, "HLEN,HGETALL,HKEYS,HVALS $hash"),
    (8, "HINCRBY $hash $field $integer"),
    (8, "HINCRBYFLOAT $hash $field $float"),
    (5, "HRANDFIELD $hash [3|-3|0|100|2 WITHVALUES|-2 WITHVALUES|x]"),
    (5, "HSCAN $hash 0 COUNT 1000 [MATCH f?|MATCH *1|COUNT 0]"),
    (2, "DEL,TYPE,PERSIST $hash"),
    (2, "COPY $hash $hash REPLACE"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    match name {
        "hash" => Some(generator.typed_key("hash")),
        "field" => Some(generator.pick("f1|f2|f3|f4|7|")),
        _ => None,
    }
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    match &request.name()[..] {
        "HGETALL" | "HKEYS" | "HVALS" | "HSCAN" => theirs.leaves() == ours.leaves(),
        "HRANDFIELD" => theirs.shape() == ours.shape(),
        _ => false,
    }
}
