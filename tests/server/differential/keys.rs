//! Commands on keys of any type, on databases and on the connection.

use super::generator::{Family, Generator};
use crate::support::{PATIENCE, Reply, Request};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

/// Absolute deadlines lie from here on, beyond all relative ones, and so compare exactly.
const FAR_FUTURE: i64 = 9_000_000_000;

const TEMPLATES: &[(usize, &str)] = &[
    (20, "DEL,UNLINK,EXISTS,TOUCH $key [$key]"),
    (20, "TYPE,PERSIST,TTL,PTTL,EXPIRETIME,PEXPIRETIME $key"),
    (15, "RENAME,RENAMENX $key $key"),
    (15, "COPY $key $key [REPLACE|DB $db]"),
    (8, "MOVE $key $db"),
    (6, "EXPIRE $key $seconds [NX|XX|GT|LT]"),
    (6, "PEXPIRE $key $millis [NX|XX|GT|LT]"),
    (6, "EXPIREAT $key $unix-seconds [NX|XX|GT|LT]"),
    (6, "PEXPIREAT $key $unix-millis [NX|XX|GT|LT]"),
    (5, "KEYS $pattern"),
    (5, "SCAN $cursor COUNT 100000 [MATCH $pattern|TYPE STRING,LIST,NONSENSE|COUNT 0,-1,X,50000]"),
    (3, "RANDOMKEY,DBSIZE"),
    (4, "SELECT $db"),
    (1, "FLUSHDB,FLUSHDB,FLUSHDB,FLUSHALL [SYNC|ASYNC|NOW|LATER]"),
    (2, "PING,ECHO [$value]"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    let (rng, is_odd) = (&mut generator.rng.fork(), generator.rng.u8(..6) == 0);
    // No two are close, so that GT and LT do not depend on the clock.
    let lifetime = 100_000 + generator.serial * 7919 % 1_000_003 * 1000;
    Some(match (name, is_odd) {
        ("key", true) => generator.pick("|{tag}a|{tag}b|{}|with space|line\r\nbreak|nul\0byte|ключ|k*|K1"),
        ("key", false) => format!("k{}", rng.u8(..12)).into(),
        ("db", true) => generator.pick("15|16|-1|x||2147483648|-2147483649|99999999999999999999"),
        ("db", false) => generator.pick("0|0|1|2"),
        ("pattern", _) => {
            generator.pick(r"*|k?|k*1|k[1-4]|k[^1-4]|k[4-1]|k\*|{*|*[|k[1|[a-]*|\|?*?|[]|[^]|K*|")
        }
        ("cursor", true) => generator.pick("x|1.5| 0|0 |99999999999999999999|00|+0|-0|"),
        ("cursor", false) => "0".into(),
        ("seconds" | "millis", true) => {
            generator.pick("0|-1|-100000|x|1.5||9223372036854775807|-9223372036854775808")
        }
        ("seconds", false) => lifetime.to_string().into(),
        ("millis", false) => (lifetime * 1000).to_string().into(),
        ("unix-seconds", true) => generator.pick("0|1|-1|x|9223372036854775807|-9223372036854775808"),
        ("unix-millis", true) => generator.pick("0|1|-1|x|9223372036854775808|-9223372036854775808"),
        ("unix-seconds", false) => (FAR_FUTURE + rng.i64(0..4)).to_string().into(),
        ("unix-millis", false) => (FAR_FUTURE * 1000 + rng.i64(0..12) * 250).to_string().into(),
        _ => return None,
    })
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    let name = request.name();
    let same_members = |theirs: &Reply, ours: &Reply| theirs.clone().sorted() == ours.clone().sorted();
    match (name.as_str(), theirs, ours) {
        ("TTL" | "PTTL" | "EXPIRETIME" | "PEXPIRETIME", &Reply::Integer(theirs), &Reply::Integer(ours)) => {
            let unit = if name.starts_with('P') { 1000 } else { 1 };
            let depends_on_clock = name.ends_with("TTL") || theirs < FAR_FUTURE * unit;
            depends_on_clock
                && theirs.min(ours) > 0
                && (theirs - ours).abs() <= PATIENCE.as_secs() as i64 * unit
        }
        ("KEYS", ..) => same_members(theirs, ours),
        // Without COUNT, the order of the keys decides which are on the first page.
        ("SCAN", Reply::Array(_), Reply::Array(_)) if request.0.len() == 2 => true,
        ("SCAN", Reply::Array(theirs), Reply::Array(ours)) => {
            theirs[0] == ours[0] && same_members(&theirs[1], &ours[1])
        }
        ("RANDOMKEY", Reply::Bulk(_), Reply::Bulk(_)) => true,
        // Each counts an expired key until its own next sweep.
        ("DBSIZE", Reply::Integer(_), Reply::Integer(_)) => true,
        _ => false,
    }
}
