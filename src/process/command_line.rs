//! The command line that `ps` shows to every user of the host.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

/// Of `arg_start` in /proc/self/stat, among the figures after the program's name.
const START_FIELD: usize = 45;

/// `words` must take as much room as those that the process was started with.
pub fn overwrite(words: &[String]) -> io::Result<()> {
    let (stat, text) = (fs::read_to_string("/proc/self/stat")?, words.join("\0") + "\0");
    let figures = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(START_FIELD);
    match figures.take(2).flat_map(str::parse).collect::<Vec<u64>>()[..] {
        [start, end] if start + text.len() as u64 == end => {
            File::options().write(true).open("/proc/self/mem")?.write_all_at(text.as_bytes(), start)
        }
        _ => Err(io::Error::other("it is not where the kernel says")),
    }
}
