//! Commands on sorted sets.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request, Server};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

/// Nothing here stores a negative zero, which Redis keeps or not depending on a set's encoding.
const TEMPLATES: &[(usize, &str)] = &[
    (45, "ZADD $zset $score $zmember [$score $zmember]"),
    (15, "ZADD $zset [NX|XX|GT|LT|CH|INCR] $score $zmember [$score $zmember]"),
    (8, "ZINCRBY $zset $score $zmember"),
    (8, "ZREM,ZMSCORE $zset $zmember [$zmember]"),
    (3, "ZCARD $zset"),
    (4, "ZSCORE $zset $zmember"),
    (6, "ZRANK,ZREVRANK $zset $zmember [WITHSCORE]"),
    (4, "ZRANDMEMBER $zset [3|-3|0|100|2 WITHSCORES|-2 WITHSCORES|x]"),
    (3, "ZSCAN $zset 0 COUNT 1000 [MATCH m?|MATCH *1|COUNT 0]"),
    (8, "ZRANGE,ZREVRANGE $zset $zrank $zrank [WITHSCORES|REV|LIMIT $zrank $zrank]"),
    (8, "ZRANGE $zset $zbound $zbound BYSCORE [WITHSCORES|REV|LIMIT $zrank $zrank|BYLEX]"),
    (8, "ZRANGEBYSCORE,ZREVRANGEBYSCORE $zset $zbound $zbound [WITHSCORES|LIMIT $zrank $zrank]"),
    (6, "ZCOUNT,ZCOUNT,ZREMRANGEBYSCORE $zset $zbound $zbound"),
    (2, "ZREMRANGEBYRANK $zset $zrank $zrank"),
    (2, "ZRANGESTORE $zset $zset $zrank $zrank [REV|WITHSCORES]"),
    (2, "ZRANGESTORE $zset $zset $zbound $zbound BYSCORE [REV|LIMIT $zrank $zrank]"),
    // A range of strings has a meaning only where all scores are equal.
    (10, "ZADD $zlex 0 $zmember [0 $zmember]"),
    (5, "ZRANGE $zlex $zlexbound $zlexbound BYLEX [REV|REV|LIMIT $zrank $zrank|WITHSCORES]"),
    (5, "ZRANGEBYLEX,ZREVRANGEBYLEX $zlex $zlexbound $zlexbound [LIMIT $zrank $zrank]"),
    (5, "ZLEXCOUNT,ZLEXCOUNT,ZREMRANGEBYLEX $zlex $zlexbound $zlexbound"),
    (5, "ZPOPMIN,ZPOPMAX $zset [$zrank]"),
    (4, "ZMPOP 2,2,2,2,0,1,3 $zset $zset MIN,MAX [COUNT $zrank]"),
    (1, "BZPOPMIN,BZPOPMAX $zset $zset -1,X"),
    (1, "BZMPOP -1,X 2,2,0,3 $zset $zset MIN,MAX [COUNT $zrank]"),
    (10, "ZUNION,ZINTER 2 $zsource $zsource [WITHSCORES|WEIGHTS $score $score|AGGREGATE SUM,MIN,MAX,X]"),
    (6, "ZUNION,ZINTER,ZDIFF 3,3,3,0,1,4 $zsource $zsource $zsource [WITHSCORES]"),
    (3, "ZINTERCARD 2,2,2,-1,1 $zsource $zsource [LIMIT $zrank]"),
    (
        5,
        "ZUNIONSTORE,ZINTERSTORE,ZDIFFSTORE $zset 2 $zsource $zsource [WEIGHTS 2,0.5,INF 1,3,X|AGGREGATE MIN,MAX]",
    ),
    (1, "COPY $zset $zset REPLACE"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    let is_odd = generator.rng.u8(..10) == 0;
    Some(match (name, is_odd) {
        ("zset", _) | ("zsource", false) => generator.typed_key("zset"),
        ("zsource", true) => generator.typed_key("set"),
        ("zlex", _) => generator.pick("zlex0|zlex1"),
        ("zmember", _) => generator.pick("m1|m2|m3|m4|m5|m10|a|b|1|7|-3|é|"),
        ("score", true) => generator.pick("inf|-inf|+inf|nan|x||1e400|1e300|1e-300|0x10| 1|1e23|0.1"),
        ("score", false) => generator.pick("0|1|1|2|3|-1|-2|1.5|2.25|10"),
        ("zbound", true) => generator.pick("x|nan||(|((1|1e400| 1|1 |(inf|(-inf|[1"),
        ("zbound", false) => generator.pick("-inf|-inf|+inf|inf|0|1|(1|2|(2|3|(3|-1|10"),
        ("zlexbound", true) => generator.pick("a||+a|-a|(|["),
        ("zlexbound", false) => generator.pick("-|-|+|+|[a|(a|[m1|(m1|[m3|(m4|[7|[z"),
        ("zrank", true) => generator.pick("x|1.5|9223372036854775807|-9223372036854775807|100|-100"),
        ("zrank", false) => generator.pick("0|0|1|1|2|3|5|-1|-1|-2|-4"),
        _ => return None,
    })
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    // Redis's ZSCAN gives a score as it is stored, which for a large whole number is not as ZSCORE gives it.
    let numbers = |page: &Reply| -> Vec<_> {
        let spell =
            |leaf: &Reply| leaf.to_string().parse::<f64>().map_or(leaf.to_string(), |n| n.to_string());
        let mut words: Vec<_> = page.leaves().iter().map(spell).collect();
        words.sort();
        words
    };
    match &request.name()[..] {
        "ZSCAN" if request.0.len() == 3 => matches!((theirs, ours), (Reply::Array(_), Reply::Array(_))),
        "ZSCAN" => numbers(theirs) == numbers(ours),
        "ZRANDMEMBER" => theirs.shape() == ours.shape(),
        _ => false,
    }
}

#[test]
fn scores_of_every_magnitude_are_spelled_as_in_redis() {
    let (mut rng, mut requests) = (fastrand::Rng::with_seed(5), Vec::new());
    for _ in 0..10_000 {
        let (digits, exponent) = (rng.u64(..) >> rng.u32(..64), rng.i32(-30..30));
        for score in [format!("{:e}", f64::from_bits(rng.u64(..))), format!("{digits}e{exponent}")] {
            requests.extend([format!("ZADD z {score} m"), "ZSCORE z m".into()]);
        }
    }
    let [theirs, ours] =
        [Server::redis(), Server::start(1)].map(|server| server.client().pipeline(requests.clone()));
    let differences: Vec<_> = theirs.iter().zip(&ours).filter(|(theirs, ours)| theirs != ours).collect();
    let shown: Vec<_> =
        differences.iter().take(20).map(|(theirs, ours)| format!("{theirs} {ours}")).collect();
    assert!(differences.is_empty(), "{} differ: {shown:#?}", differences.len());
}
