//! Takes out of `XINFO` replies what may differ between equal streams.

use super::Reply;

/// Blanks the counts of chunks, which follow each server's thresholds.
pub fn without_layout(mut info: Reply) -> Reply {
    for_each_field(&mut info, &mut |name, value| {
        if name.starts_with(b"radix-tree-") {
            *value = Reply::Integer(0);
        }
    });
    drop_unused_fields(&mut info);
    info
}

/// Also blanks times, which follow each server's clock. The -1 that means "never" stays.
pub fn canonical(info: Reply) -> Reply {
    let mut info = without_layout(info);
    for_each_field(&mut info, &mut |name, value| match (name, value) {
        (b"seen-time" | b"active-time" | b"idle" | b"inactive", Reply::Integer(time)) => {
            *time = (*time).min(0)
        }
        (b"pending", rows) => blank_pending_times(rows),
        _ => {}
    });
    info
}

/// In each row of a list of pending entries, the time comes last but one.
pub fn blank_pending_times(rows: &mut Reply) {
    let Reply::Array(rows) = rows else { return };
    for row in rows {
        if let Reply::Array(row) = row
            && let [.., Reply::Integer(time), _] = &mut row[..]
        {
            *time = 0;
        }
    }
}

/// Those that Redis 7.2 and Valkey lack, where they have their first values.
fn drop_unused_fields(reply: &mut Reply) {
    let (Reply::Array(items) | Reply::Map(items)) = reply else { return };
    let is_unused = |pair: &[Reply]| match pair {
        [Reply::Bulk(name), Reply::Integer(100)] => name.starts_with(b"idmp-"),
        [Reply::Bulk(name), Reply::Integer(0)] => {
            name.ends_with(b"ids-tracked") || name.starts_with(b"iids-") || name == b"nacked-count"
        }
        _ => false,
    };
    *items = items.chunks(2).filter(|pair| !is_unused(pair)).flatten().cloned().collect();
    items.iter_mut().for_each(drop_unused_fields);
}

/// For the entries that `XREADGROUP ... CLAIM` gives.
pub fn without_idle_times(mut reply: Reply) -> Reply {
    if let Reply::Array(items) | Reply::Map(items) = &mut reply {
        if let [Reply::Bulk(_), Reply::Array(_), Reply::Integer(idle), Reply::Integer(_)] = &mut items[..] {
            *idle = (*idle).min(1);
        }
        *items = items.drain(..).map(without_idle_times).collect();
    }
    reply
}

fn for_each_field(reply: &mut Reply, visit: &mut impl FnMut(&[u8], &mut Reply)) {
    let (Reply::Array(items) | Reply::Map(items)) = reply else { return };
    for pair in items.chunks_exact_mut(2) {
        if let [Reply::Bulk(name), value] = pair {
            visit(name, value);
        }
    }
    items.iter_mut().for_each(|item| for_each_field(item, visit));
}
