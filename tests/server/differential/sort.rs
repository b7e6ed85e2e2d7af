//! `SORT`. Weights are never compared as text, which would leave the order of ties open.

use super::generator::{Family, Generator};
use crate::support::{Reply, Request};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates };

const TEMPLATES: &[(usize, &str)] = &[
    (6, "RPUSH sortable $sort-item $sort-item"),
    (1, "DEL sortable"),
    (5, "SET $sort-weight $sort-item"),
    (3, "HSET $sort-weight f $sort-item"),
    (10, "SORT,SORT_RO $sort-source [ASC|DESC|LIMIT $index $index|BY $sort-pattern|GET $sort-pattern|GET #]"),
    (6, "SORT,SORT_RO $sort-source ALPHA [DESC|LIMIT $index $index|GET $sort-pattern]"),
    (
        4,
        "SORT,SORT_RO sortable,zset0,zset1 BY nosort,# [DESC|LIMIT $index $index|GET $sort-pattern|BY $sort-pattern]",
    ),
    (
        3,
        "SORT,SORT,SORT_RO $sort-source ALPHA STORE $list [DESC|LIMIT $index $index|GET $sort-pattern|GET x]",
    ),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    match name {
        "sort-source" => {
            Some(generator.pick("sortable|SORTABLE|set0|set1|set2|zset0|zset1|hash0|weight:1|missing"))
        }
        "sort-item" => Some(generator.pick("1|2|3|4|10|-2|2.0|1e1|-0|0|inf| 3|")),
        "sort-weight" => Some(generator.pick("weight:1|weight:2|weight:3|weight:4|weight:10|weight:")),
        "sort-pattern" => {
            Some(generator.pick("weight:*|weight:*|weight:*->f|weight:*->|weight:*->g|*|weight:**"))
        }
        _ => None,
    }
}

fn tolerates(request: &Request, theirs: &Reply, ours: &Reply) -> bool {
    let is_unsorted =
        request.0.windows(2).any(|pair| pair[0].eq_ignore_ascii_case(b"by") && !pair[1].contains(&b'*'));
    match (theirs, ours) {
        _ if !request.name().starts_with("SORT") => false,
        // Redis refuses good scores while `errno` still holds a range error from an earlier command.
        (Reply::Error(text), Reply::Array(_)) => text.starts_with("ERR One or more scores"),
        // A garbled request may leave a set unsorted, and a set has no order of its own.
        (Reply::Array(theirs), Reply::Array(ours)) => {
            let is_ordered =
                request.0[1].eq_ignore_ascii_case(b"sortable") || request.0[1].starts_with(b"zset");
            is_unsorted && !is_ordered && theirs.len() == ours.len()
        }
        _ => false,
    }
}
