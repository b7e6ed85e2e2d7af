//! Commands on streams. Ids are never left to the clock, and idle times are either none or years.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request, stream_info};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

#[rustfmt::skip]
const TEMPLATES: &[(usize, &str)] = &[
    (60, "XADD $stream $new-entry-id f,g $value [h $value|n $integer]"),
    (8, "XADD $stream [NOMKSTREAM|MAXLEN 30,5,-1|MAXLEN ~,= 10|MINID ~,= $entry-id|LIMIT 0,3,-1] $new-entry-id f v"),
    (4, "XTRIM $stream [MAXLEN 0,8,x|MAXLEN ~,= 0,5|MINID ~,= $entry-id|MINID $entry-id|LIMIT 0,3,100]"),
    (8, "XDEL $stream $entry-id [$entry-id]"),
    (2, "XSETID $stream $entry-id [ENTRIESADDED 0,500,-1|MAXDELETEDID $entry-id]"),
    (8, "XRANGE,XREVRANGE $stream $entry-bound $entry-bound [COUNT 0,2,-1,x]"),
    (2, "XLEN $stream"),
    (4, "XREAD [COUNT 0,2,-1,x|NOACK|GROUP a b|BLOCK -1,x] STREAMS $stream $read-from"),
    (2, "XREAD COUNT 2 STREAMS $stream $stream $read-from $read-from"),
    (20, "XREADGROUP GROUP $group $consumer [COUNT 0,1,2|COUNT 1|NOACK] STREAMS $stream >"),
    (6, "XREADGROUP GROUP $group $consumer [COUNT 2|BLOCK x] STREAMS $stream $stream $read-from $read-from"),
    (6, "XACK $stream $group $entry-id [$entry-id]"),
    (3, "XPENDING $stream $group"),
    (5, "XPENDING $stream $group [IDLE 0,-1,9000000000000,x] $entry-bound $entry-bound 0,2,100,-1 [$consumer]"),
    (8, "XCLAIM $stream $group $consumer 0,0,-1,9000000000000,x $entry-id [$entry-id] \
        [FORCE|JUSTID|IDLE 5,-5,x|TIME 5,-5,x|RETRYCOUNT 0,7,-1,x|LASTID $entry-id]"),
    (5, "XAUTOCLAIM $stream $group $consumer 0,0,9000000000000,x $entry-bound [COUNT 1,2,0,x|JUSTID]"),
    (10, "XGROUP CREATE $stream $group $read-from [MKSTREAM|ENTRIESREAD 0,3,-1,-2]"),
    (3, "XGROUP SETID $stream $group $read-from [ENTRIESREAD 0,3,-1,-2,x]"),
    (1, "XGROUP DESTROY $stream $group"),
    (3, "XGROUP CREATECONSUMER,DELCONSUMER $stream $group $consumer"),
    (6, "XINFO STREAM $stream [FULL|FULL COUNT 0,2,-1,x]"),
    (10, "XINFO GROUPS $stream"),
    (3, "XINFO CONSUMERS $stream $group"),
    (1, "COPY $stream $stream REPLACE"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    let (rng, is_odd) = (&mut generator.rng.fork(), generator.rng.u8(..12) == 0);
    Some(match (name, is_odd) {
        ("stream", _) => generator.typed_key("stream"),
        ("group", _) => generator.pick("g1|g1|g1|g1|streams|"),
        ("consumer", _) => generator.pick("alice|bob|streams"),
        ("new-entry-id", true) => generator.pick("0|0-0|0-*|1-*|1-5|2|x|-|+|1-|-*|1-2-*|$"),
        ("new-entry-id", false) => generator.pick("1-*|1-*|1-*|2-*|2-*"),
        ("entry-id", true) => generator.pick("0|1|3|01-+2| 1-1|x||-|1-*|-1|1-2-3|18446744073709551616"),
        ("entry-id", false) => format!("{}-{}", rng.u8(1..3), rng.u8(..5)).into(),
        ("entry-bound", true) => generator.pick("(|(-|(+|(0-0|(1|(18446744073709551615-18446744073709551615"),
        ("entry-bound", false) if rng.bool() => generator.pick("-|+|1|2|(1-1|(2-3"),
        ("read-from", _) if rng.bool() => generator.pick("0|0|$|>"),
        ("entry-bound" | "read-from", _) => placeholder("entry-id", generator)?,
        _ => return None,
    })
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    let [mut theirs, mut ours] = [theirs.clone(), ours.clone()];
    match (&request.name()[..], &theirs, &ours) {
        // Redis repeats the subcommand as it was spelled.
        ("XGROUP" | "XINFO", Reply::Error(theirs), Reply::Error(ours)) => theirs.eq_ignore_ascii_case(ours),
        ("XINFO", ..) => stream_info::canonical(theirs) == stream_info::canonical(ours),
        ("XPENDING", ..) => {
            [&mut theirs, &mut ours].into_iter().for_each(stream_info::blank_pending_times);
            theirs == ours
        }
        _ => false,
    }
}
