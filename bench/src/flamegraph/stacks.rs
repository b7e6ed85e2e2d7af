//! Turns perf's samples into folded stacks with readable frames.
//!
//! Most of a release build is inlined. perf's own account of that, through binutils, gives the innermost
//! function the name of the outermost, so the server's addresses are looked up here.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::process::Command;

use addr2line::gimli::{Dwarf, EndianSlice, NativeEndian};
use anyhow::{Result, ensure};
use object::{Object, ObjectSection, ObjectSegment};

use crate::suites::output_of;

type DebugInfo<'a> = addr2line::Context<EndianSlice<'a, NativeEndian>>;

pub fn fold(samples: &Path, program: &Path) -> Result<String> {
    let mut script = Command::new("perf");
    script.args(["script", "--no-inline", "--no-demangle", "--fields", "comm,ip,sym,dso", "--input"]);
    let (listing, bytes) = (output_of(script.arg(samples))?, std::fs::read(program)?);
    let (file, in_program) = (object::File::parse(&*bytes)?, format!("({})", program.display()));
    let sections = Dwarf::load(|id| {
        let bytes = file.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
        bytes.map(|bytes| EndianSlice::new(bytes, NativeEndian))
    });
    let debug_info = DebugInfo::from_dwarf(sections?)?;
    let folded = fold_listing(&listing, |offset, rest| {
        let address = file.segments().find_map(|segment| {
            let (start, len) = segment.file_range();
            (start..start + len).contains(&offset).then(|| segment.address() + (offset - start))
        });
        frames_at(&debug_info, address.filter(|_| rest.ends_with(&in_program))?)
    });
    ensure!(!folded.is_empty(), "perf took no samples");
    Ok(folded)
}

/// A sample is a thread's name, and then a line for each frame, innermost first: offset, symbol and file.
fn fold_listing(listing: &str, look_up: impl Fn(u64, &str) -> Option<Vec<String>>) -> String {
    let (mut names, mut counts) = (HashMap::new(), BTreeMap::<String, u64>::new());
    for sample in listing.split("\n\n") {
        let mut lines = sample.trim().lines().map(str::trim);
        let Some(mut stack) = lines.next().map(String::from) else { continue };
        for (offset, rest) in lines.rev().filter_map(|line| line.split_once(' ')) {
            let frames = names.entry((offset, rest)).or_insert_with(|| {
                let symbol = || vec![plain_name(rest.split(" (").next().unwrap_or(rest))];
                u64::from_str_radix(offset, 16)
                    .ok()
                    .and_then(|offset| look_up(offset, rest))
                    .unwrap_or_else(symbol)
            });
            frames.iter().for_each(|frame| stack.extend([";", frame]));
        }
        *counts.entry(stack).or_default() += 1;
    }
    counts.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect()
}

/// Outermost first. What was inlined from the standard library counts as its caller's time.
fn frames_at(debug_info: &DebugInfo, address: u64) -> Option<Vec<String>> {
    let (mut frames, mut found) = (debug_info.find_frames(address).skip_all_loads().ok()?, Vec::new());
    while let Some(frame) = frames.next().ok()? {
        let file = frame.location.and_then(|location| location.file).unwrap_or_default();
        found.push((plain_name(&frame.function?.raw_name().ok()?), file));
    }
    let shown = found
        .iter()
        .rev()
        .enumerate()
        .filter(|(depth, (_, file))| *depth == 0 || !file.starts_with("/rustc/"));
    let names = shown.map(|(_, (name, file))| match file.rsplit_once("/src/") {
        Some((_, file)) => format!("{name} ({file})"),
        None => name.clone(),
    });
    (!found.is_empty()).then(|| names.collect())
}

/// Demangled, and without the type arguments at its end.
fn plain_name(symbol: &str) -> String {
    // An array type has the character that separates frames.
    let name = format!("{:#}", rustc_demangle::demangle(symbol)).replace(';', ",");
    match name.find('<') {
        Some(start @ 1..) if name.ends_with('>') => name[..start].trim_end_matches(':').into(),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_mangling_and_type_arguments() {
        for (symbol, name) in [
            ("_ZN7quorate5shard4turn17h0123456789abcdefE", "quorate::shard::turn"),
            ("_RINvC3foo3barAhj4_E", "foo::bar"),
            ("turn<quorate::runtime::Driver>", "turn"),
            ("<[u8; 4] as Debug>::fmt", "<[u8, 4] as Debug>::fmt"),
        ] {
            assert_eq!(plain_name(symbol), name);
        }
    }

    #[test]
    fn equal_stacks_are_counted_together_with_their_inlined_frames() {
        let sample = "shard-0 \n\tffff01 tcp_sendmsg ([kernel.kallsyms])\n\t    1a run (/bin/quorate)\n\n";
        let inlined = |offset, _: &str| (offset == 0x1a).then(|| vec!["run".into(), "enter".into()]);
        assert_eq!(fold_listing(&sample.repeat(2), inlined), "shard-0;run;enter;tcp_sendmsg 2\n");
    }
}
