//! Commands on strings.

use super::generator::{Family, Generator};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates: |_, _, _| false };

const TEMPLATES: &[(usize, &str)] = &[
    (40, "SET $key $value [NX|XX|GET|KEEPTTL|EX $seconds|PX $millis|EXAT $unix-seconds|PXAT $unix-millis]"),
    (20, "SET,SETNX,GETSET,APPEND $key $value"),
    (10, "SET $key $integer"),
    (5, "SET $key $float"),
    (5, "SETEX $key $seconds $value"),
    (5, "PSETEX $key $millis $value"),
    (20, "GET,GET,GETDEL,STRLEN $key"),
    (10, "GETEX $key [PERSIST|EX $seconds|PX $millis|EXAT $unix-seconds|PXAT $unix-millis|KEEPTTL|NX]"),
    (10, "MGET $key [$key|$key $key]"),
    (15, "MSET,MSETNX $key $value [$key $value]"),
    (10, "SETRANGE $key $index $value"),
    (10, "GETRANGE,SUBSTR $key $index $index"),
    (10, "INCR,DECR $key"),
    (10, "INCRBY,DECRBY $key $integer"),
    (15, "INCRBYFLOAT $key $float"),
    (10, "LCS $key $key [LEN|IDX|IDX WITHMATCHLEN|MINMATCHLEN $index]"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    let (rng, is_odd) = (&mut generator.rng.fork(), generator.rng.u8(..5) == 0);
    Some(match (name, is_odd) {
        ("value", true) => (0..[0, 1, 44, 300][rng.usize(..4)]).map(|_| rng.u8(..)).collect(),
        ("value", false) => (0..rng.usize(..12)).map(|_| rng.u8(b'a'..=b'd')).collect(),
        ("integer", true) => generator
            .pick("9223372036854775807|-9223372036854775808|9223372036854775808|-0|+1|01| 1|1 |1.0||0x10"),
        ("index", true) => generator.pick("9223372036854775807|-9223372036854775808|536870913|-300|300|x|"),
        ("integer" | "index", false) => rng.i64(-15..15).to_string().into(),
        ("float", true) => generator.pick(
            "inf|-inf|+Infinity|nan|1e30|1e-30|1e5000|1e-5000|-0|-0.0|.5|5.|+1.5|1e|1E2|0x10|0x1.8p1| 1|1 ||.|1,5",
        ),
        ("float", false) => format!("{:.*}", rng.usize(..6), rng.f64() * 2000.0 - 1000.0).into(),
        _ => return None,
    })
}
