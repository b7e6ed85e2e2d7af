//! Redis's append-only files: which there are, and what identifies their contents. They are only ever read.

mod comparison;
mod reader;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub use self::comparison::Comparison;
pub use self::reader::{AofPass, FileHeader};
use super::{Naming, Result};
use crate::config::Config;
use crate::protocol::{Args, parse_integer, split_inline};

/// How much of each end of a file goes into the fingerprint.
const SAMPLE: u64 = 64 * 1024;

pub struct AppendOnlyFiles {
    /// Their directory, or the single file of Redis 6 and earlier.
    pub name: PathBuf,
    /// In the order of their writes.
    pub paths: Vec<PathBuf>,
    /// Changes when Redis appends to them or rewrites them, and not when they are copied.
    pub fingerprint: String,
}

impl AppendOnlyFiles {
    /// Those that Redis would load with these settings.
    pub fn find(config: &Config) -> Result<Option<AppendOnlyFiles>> {
        let stem = &config.persistence.redis_log_name;
        let (directory, single) =
            (config.dir.join(&config.persistence.redis_log_directory), config.dir.join(stem));
        let manifest = directory.join(format!("{stem}.manifest"));
        let listed = match fs::read(&manifest) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            text => read_manifest(&text.cannot("read", &manifest)?).cannot("read", &manifest)?,
        };
        let paths: Vec<_> = listed.iter().map(|name| directory.join(name)).collect();
        // Redis 7 lists the single file in a manifest before it moves it there.
        let is_unmoved = paths.is_empty() || paths == [directory.join(stem)] && !paths[0].exists();
        let (name, paths) = match is_unmoved && single.is_file() {
            true => (single.clone(), vec![single]),
            false if !paths.is_empty() => (directory, paths),
            false if names_in(&directory).any(|name| is_part_of(stem, &name)) => {
                return Err(format!(
                    "{} is missing, but the files that it listed are not",
                    manifest.display()
                ));
            }
            false => return Ok(None),
        };
        let mut fingerprint = sha1_smol::Sha1::new();
        paths.iter().try_for_each(|path| sample(path, &mut fingerprint).cannot("read", path))?;
        Ok(Some(AppendOnlyFiles { name, paths, fingerprint: fingerprint.digest().to_string() }))
    }

    /// Any manifest or single file in `dir`, whatever the settings call them.
    pub fn under_any_name(dir: &Path) -> Option<PathBuf> {
        names_in(dir).find_map(|name| {
            let path = dir.join(&name);
            let manifest = || names_in(&path).take(100).find(|name| name.ends_with(".aof.manifest"));
            if name.ends_with(".aof") && path.is_file() { Some(path) } else { Some(path.join(manifest()?)) }
        })
    }
}

fn names_in(directory: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

fn is_part_of(stem: &str, name: &str) -> bool {
    let parts = name.strip_prefix(stem).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
    matches!(parts, Some((_, "base.rdb" | "base.aof" | "incr.aof")))
}

/// An empty file adds nothing, as Redis may make one without having taken a write.
fn sample(path: &Path, fingerprint: &mut sha1_smol::Sha1) -> io::Result<()> {
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    let mut bytes = vec![0; len.min(SAMPLE) as usize];
    for at in [0, len.saturating_sub(SAMPLE)].into_iter().filter(|_| len > 0) {
        file.read_exact_at(&mut bytes, at)?;
        fingerprint.update(&len.to_le_bytes());
        fingerprint.update(&bytes);
    }
    Ok(())
}

/// The base, if there is one, and then the increments. Each line is names and values in turn, quoted as in a
/// config file. Files of type `h` have been replaced, and may be gone.
fn read_manifest(text: &[u8]) -> Result<Vec<String>> {
    let (mut base, mut increments, mut last) = (None, Vec::new(), 0);
    if !text.ends_with(b"\n") {
        return Err("it is cut short".into());
    }
    for (line, number) in text.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        if line.starts_with(b"#") {
            continue;
        }
        match read_line(line) {
            Some((name, _, b'b')) if base.is_none() => base = Some(name),
            Some((name, sequence, b'i')) if sequence > last => {
                increments.push(name);
                last = sequence;
            }
            Some((_, _, b'h')) => {}
            _ => return Err(format!("it is damaged in line {number}")),
        }
    }
    Ok(base.into_iter().chain(increments).collect())
}

/// A file's name, sequence number and type.
fn read_line(line: &[u8]) -> Option<(String, i64, u8)> {
    let (mut bytes, mut spans) = (Vec::new(), Vec::new());
    split_inline(line, &mut bytes, &mut spans)?;
    let words: Vec<_> = Args::new(&bytes, &spans).collect();
    let (pairs, []) = words.as_chunks() else { return None };
    let field = |wanted: &[u8]| {
        pairs.iter().rfind(|[name, _]| name.eq_ignore_ascii_case(wanted)).map(|[_, value]| *value)
    };
    let name = str::from_utf8(field(b"file")?).ok().filter(|name| !name.contains('/'))?;
    Some((name.into(), parse_integer(field(b"seq")?)?, *field(b"type")?.first()?))
}
