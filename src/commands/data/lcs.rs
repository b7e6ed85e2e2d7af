//! `LCS`: the longest common subsequence of two values.

use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::store::Entry;

/// Bytes that stand next to each other in both values.
struct Run {
    starts: [usize; 2],
    len: usize,
}

pub fn lcs(call: &mut DataCall) -> Outcome {
    let keys = [call.args.word(), call.args.word()];
    if keys.iter().any(|key| call.keys.text(key).is_err()) {
        return Err(Error::new("The specified keys must contain string values"));
    }
    let (mut wants_len, mut wants_runs, mut with_run_len, mut min_run) = (false, false, false, 0);
    while let Some(option) = call.args.next() {
        match &keyword(option)[..] {
            b"len" => wants_len = true,
            b"idx" => wants_runs = true,
            b"withmatchlen" => with_run_len = true,
            b"minmatchlen" => min_run = integer(call.args.next().ok_or(Error::SYNTAX)?)?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    if wants_len && wants_runs {
        return Err(Error::new("If you want both the length and indexes, please just use IDX."));
    }
    let [left, right] = keys.map(|key| call.keys.peek(key).map_or(&[][..], Entry::value));
    if (left.len() + 1).saturating_mul(right.len() + 1).saturating_mul(size_of::<u32>())
        > call.config.max_bulk_len
    {
        return Err(Error::new("Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"));
    }
    let mut runs = common_runs(left, right);
    let total = runs.iter().map(|run| run.len).sum();
    let reply = &mut call.reply;
    if wants_len {
        reply.count(total);
    } else if wants_runs {
        runs.retain(|run| run.len >= min_run);
        reply.map(2);
        reply.field("matches").array(runs.len());
        for run in runs {
            reply.array(2 + usize::from(with_run_len));
            for start in run.starts {
                reply.array(2);
                reply.count(start);
                reply.count(start + run.len - 1);
            }
            if with_run_len {
                reply.count(run.len);
            }
        }
        reply.field("len").count(total);
    } else {
        reply.bulk(
            runs.iter().rev().flat_map(|run| &left[run.starts[0]..][..run.len]).copied().collect::<Vec<_>>(),
        );
    }
    Ok(())
}

/// Last run first.
fn common_runs(left: &[u8], right: &[u8]) -> Vec<Run> {
    let width = right.len() + 1;
    let mut best = vec![0u32; (left.len() + 1) * width];
    for (row, left_byte) in left.iter().enumerate() {
        let (above, current) = best[row * width..].split_at_mut(width);
        for (column, right_byte) in right.iter().enumerate() {
            current[column + 1] = if left_byte == right_byte {
                above[column] + 1
            } else {
                above[column + 1].max(current[column])
            };
        }
    }
    let (mut runs, mut row, mut column) = (Vec::new(), left.len(), right.len());
    while row > 0 && column > 0 {
        let len =
            left[..row].iter().rev().zip(right[..column].iter().rev()).take_while(|(a, b)| a == b).count();
        if len > 0 {
            (row, column) = (row - len, column - len);
            runs.push(Run { starts: [row, column], len });
        } else if best[(row - 1) * width + column] > best[row * width + column - 1] {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    runs
}
