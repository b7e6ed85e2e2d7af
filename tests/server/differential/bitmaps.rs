//! Commands on the bits of strings.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

const TEMPLATES: &[(usize, &str)] = &[
    (15, "SETBIT $bitmap $bit-offset 0,1,1,1,1,2"),
    (5, "GETBIT $bitmap $bit-offset"),
    (3, "SET $bitmap $value"),
    (2, "BITCOUNT $bitmap"),
    (10, "BITCOUNT $bitmap $index $index [BIT|BIT|BYTE]"),
    (5, "BITPOS $bitmap 0,1,0,1,2 [$index]"),
    (10, "BITPOS $bitmap 0,1 $index $index [BIT|BIT|BYTE]"),
    (8, "BITOP AND,OR,XOR,NOT $bitmap $bitmap [$bitmap]"),
    (
        10,
        "BITFIELD $bitmap OVERFLOW WRAP,SAT,FAIL SET $bit-type $bit-offset $bit-value [GET $bit-type $bit-offset]",
    ),
    (10, "BITFIELD $bitmap [OVERFLOW WRAP,SAT,FAIL] INCRBY $bit-type $bit-offset $integer"),
    (8, "BITFIELD,BITFIELD_RO $bitmap [GET $bit-type $bit-offset|INCRBY $bit-type $bit-offset $bit-value]"),
    (2, "DEL $bitmap"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    let (rng, is_odd) = (&mut generator.rng.fork(), generator.rng.u8(..6) == 0);
    Some(match (name, is_odd) {
        ("bitmap", _) => generator.typed_key("bitmap"),
        ("bit-offset", true) => generator.pick("#0|#1|#3|#|#-1|-1|x|4294967296|9223372036854775807"),
        ("bit-offset", false) => rng.u8(..100).to_string().into(),
        ("bit-type", true) => generator.pick("i64|i64|u63|i1|u1|u64|i65|i0|I8|U8|x8|i|"),
        ("bit-type", false) => format!("{}{}", if rng.bool() { 'i' } else { 'u' }, rng.u8(1..20)).into(),
        ("bit-value", _) => (rng.i64(..) >> rng.u8(2..64)).to_string().into(),
        _ => return None,
    })
}

/// Later versions of Redis take a start without an end, and so do we.
fn tolerates(request: &Request, theirs: &Reply, _: &Reply) -> bool {
    request.name() == "BITCOUNT" && request.0.len() == 3 && theirs.to_string() == "-ERR syntax error"
}
