//! The commands and options that Redis has gained since 7.2.

use super::generator::Family;
use crate::support::{PATIENCE, Reply, Request, stream_info};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder: |_, _| None, tolerates };

#[rustfmt::skip]
const TEMPLATES: &[(usize, &str)] = &[
    (8, "HEXPIREAT $hash $unix-seconds [NX|XX|GT|LT] FIELDS 2,2,2,2,1,0 $field $field"),
    (8, "HPEXPIREAT $hash $unix-millis FIELDS 1 $field [NX|GT]"),
    (4, "HEXPIRE $hash $seconds [NX|XX] FIELDS 1 $field"),
    (2, "HPEXPIRE $hash $millis FIELDS 1 $field"),
    (10, "HTTL,HPTTL,HEXPIRETIME,HPEXPIRETIME,HPERSIST,HGETDEL $hash FIELDS 2,2,2,2,1,x $field $field"),
    (12, "HSETEX $hash [FNX|FXX|KEEPTTL|EX $seconds|PXAT $unix-millis] FIELDS 2,2,2,2,3 $field $value $field $integer"),
    (8, "HGETEX $hash [PERSIST|PX $millis|EXAT $unix-seconds] FIELDS 2,2,2,0 $field $field"),
    (2, "HSCAN $hash 0 COUNT 1000 NOVALUES"),
    (10, "SET $key a,b [IFEQ a,b|IFNE a,b|IFDEQ,IFDNE 575a0b1c44d8843f,575A0B1C44D8843F|NX|KEEPTTL]"),
    (3, "SET $key a,b IFEQ,IFNE a GET"),
    (5, "DELEX $key [IFEQ,IFNE a,b|IFDEQ,IFDNE 575a0b1c44d8843f,short]"),
    (3, "DIGEST $key"),
    (6, "MSETEX 2,2,2,1,3,0 $key $value $key $integer [NX|XX|KEEPTTL|EX $seconds|EXAT 4102444800]"),
    (10, "INCREX $key [BYINT $integer|SATURATE|LBOUND $integer|UBOUND $integer|EX $seconds|PXAT $unix-millis|PERSIST|ENX]"),
    (6, "INCREX $key BYFLOAT 1.5,-0.1,1e3,x [SATURATE|LBOUND -2,0.25|UBOUND 0.5,100,inf]"),
    (5, "BITOP DIFF,DIFF1,ANDOR,ONE $key $key [$key]"),
    (3, "ZUNION,ZINTER 2 $zset $zset [WEIGHTS 2 -3] AGGREGATE COUNT WITHSCORES"),
    (2, "ZUNIONSTORE,ZINTERSTORE $zset 2 $zset $set AGGREGATE COUNT"),
    (6, "XDELEX $stream [KEEPREF|DELREF|ACKED] IDS 2,2,2,1,0 $entry-id $entry-id"),
    (8, "XACKDEL $stream $group [KEEPREF|DELREF|ACKED] IDS 2,2,2,3 $entry-id $entry-id"),
    (8, "XNACK $stream $group SILENT,FAIL,FATAL IDS 2,2,2,0 $entry-id $entry-id [RETRYCOUNT 5,-1|FORCE]"),
    (4, "XTRIM $stream MAXLEN 0,2,5 KEEPREF,DELREF,ACKED"),
    (3, "XTRIM $stream ACKED,DELREF MINID $entry-id"),
    (4, "XADD $stream ACKED,DELREF MAXLEN 3 $new-entry-id f v"),
    (6, "XREADGROUP GROUP $group $consumer [COUNT 1,3|NOACK] CLAIM 1000000000000,1000000000000,-1 STREAMS $stream >,>,0"),
    (2, "XCFGSET $stream [IDMP-DURATION 1000,0|IDMP-MAXSIZE 2,10001]"),
    (2, "XREAD STREAMS $stream +"),
];

/// Whether the two are the same time, by two clocks.
pub fn is_about(theirs: &Reply, ours: &Reply) -> bool {
    match (theirs, ours) {
        (Reply::Integer(theirs @ 1..), Reply::Integer(ours @ 1..)) => {
            (theirs - ours).abs() <= PATIENCE.as_millis() as i64
        }
        (Reply::Array(theirs), Reply::Array(ours)) => {
            theirs.len() == ours.len() && theirs.iter().zip(ours).all(|(theirs, ours)| is_about(theirs, ours))
        }
        _ => theirs == ours,
    }
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    match &request.name()[..] {
        "HTTL" | "HPTTL" | "HEXPIRETIME" | "HPEXPIRETIME" => is_about(theirs, ours),
        "XREADGROUP" => {
            stream_info::without_idle_times(theirs.clone()) == stream_info::without_idle_times(ours.clone())
        }
        _ => false,
    }
}
