//! Commands on sets, but for `SPOP`, after which the two servers would hold different members.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

const TEMPLATES: &[(usize, &str)] = &[
    (30, "SADD $set $set-member [$set-member|$set-member $set-member]"),
    (12, "SREM,SMISMEMBER $set $set-member [$set-member]"),
    (4, "SISMEMBER $set $set-member"),
    (6, "SCARD,SMEMBERS $set"),
    (6, "SMOVE $set $set $set-member"),
    (4, "SRANDMEMBER $set [3|-3|0|100|x]"),
    (4, "SSCAN $set 0 COUNT 1000 [MATCH ?|MATCH *1|COUNT 0]"),
    (10, "SINTER,SUNION,SDIFF $set [$set|$set $set]"),
    (8, "SINTERSTORE,SUNIONSTORE,SDIFFSTORE $set $set [$set|$set $set]"),
    (5, "SINTERCARD 2,2,2,2,1,3,0,9223372036854775807 $set $set [LIMIT $index]"),
    (1, "DEL,TYPE,PERSIST $set"),
    (1, "COPY $set $set REPLACE"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    match name {
        "set" => Some(generator.typed_key("set")),
        "set-member" if generator.rng.u8(..12) > 0 => Some(generator.rng.i64(-3..12).to_string().into()),
        "set-member" => Some(generator.pick(&format!("a||01|-0|-9223372036854775808|{}", "long".repeat(20)))),
        _ => None,
    }
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    match &request.name()[..] {
        "SMEMBERS" | "SINTER" | "SUNION" | "SDIFF" => theirs.clone().sorted() == ours.clone().sorted(),
        // Without COUNT, the order of the members decides which are on the first page.
        "SSCAN" if request.0.len() == 3 => matches!((theirs, ours), (Reply::Array(_), Reply::Array(_))),
        "SSCAN" => theirs.leaves() == ours.leaves(),
        "SRANDMEMBER" => theirs.shape() == ours.shape(),
        _ => false,
    }
}
