//! Commands on lists. The blocking ones come only with timeouts that are refused.

use super::generator::{Family, Generator};

pub const FAMILY: Family = Family { templates: TEMPLATES, placeholder, tolerates: |_, _, _| false };

const TEMPLATES: &[(usize, &str)] = &[
    (40, "LPUSH,RPUSH,LPUSH,RPUSH,LPUSHX,RPUSHX $list $list-item [$list-item $list-item|$value]"),
    (8, "LPOP,RPOP $list [$index]"),
    (10, "LRANGE,LRANGE,LRANGE,LTRIM $list $index $index"),
    (3, "LLEN $list"),
    (5, "LINDEX $list $index"),
    (5, "LREM $list $index $list-item"),
    // Redis cuts this index to 32 bits, and so lets a huge one overwrite an item.
    (5, "LSET $list 0,1,2,5,-1,-2,-7,300,-300,x $list-item"),
    (6, "LINSERT $list BEFORE,AFTER $list-item $list-item"),
    (10, "LPOS $list $list-item [RANK $index|RANK 1,2,-1,-2|COUNT $index|COUNT 0|MAXLEN $index]"),
    (6, "LMOVE $list $list LEFT,RIGHT LEFT,RIGHT"),
    (3, "RPOPLPUSH $list $list"),
    (5, "LMPOP 2,2,2,2,1,3,0,9223372036854775807 $list $list LEFT,RIGHT [COUNT $index]"),
    (1, "BLPOP,BRPOP,BRPOPLPUSH $list $list $list-bad-timeout"),
    (1, "BLMOVE $list $list LEFT,RIGHT,UP LEFT,RIGHT $list-bad-timeout"),
    (1, "BLMPOP $list-bad-timeout 1,1,0 $list LEFT,RIGHT [COUNT $index]"),
    (1, "DEL,TYPE,PERSIST $list"),
    (1, "COPY $list $list REPLACE"),
];

fn placeholder(name: &str, generator: &mut Generator) -> Option<Vec<u8>> {
    match name {
        "list" => Some(generator.typed_key("list")),
        "list-item" => Some(generator.pick("a|b|c|1|2|-30|")),
        "list-bad-timeout" => Some(generator.pick("-1|-0.5|x||nan|1e17")),
        _ => None,
    }
}
