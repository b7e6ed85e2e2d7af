//! The syntax of redis.conf: lines, quotes and includes.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::path::{Path, PathBuf};

use super::values::Parsed;
use crate::protocol::{Args, split_inline};

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const MAX_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 16;

/// The file that the server was started with.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    /// Absolute.
    pub path: PathBuf,
    /// The working directory at the start, from which relative paths count until a `dir` line.
    pub(super) start_dir: PathBuf,
}

/// One line that is neither blank, a comment nor an `include`.
pub struct Directive {
    pub name: String,
    pub words: Vec<String>,
    /// `FILE:LINE`, or `--NAME`.
    pub place: String,
    /// The index of the main file's line that holds or includes it.
    pub main_line: usize,
    pub is_included: bool,
    /// It is the first `save` line after an `include`, which in Redis replaces the rules so far.
    pub starts_afresh: bool,
}

/// Where lines come from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    File(&'a Path),
    Input,
    /// By its name.
    Option(&'a str),
}

impl Source<'_> {
    fn place(self, line: usize) -> String {
        match self {
            Source::File(path) => format!("{}:{line}", path.display()),
            Source::Input => format!("standard input:{line}"),
            Source::Option(name) => format!("--{name}"),
        }
    }
}

impl ConfigFile {
    pub fn new(path: &Path) -> io::Result<ConfigFile> {
        Ok(ConfigFile { path: std::path::absolute(path)?, start_dir: std::env::current_dir()? })
    }

    /// Takes `text` as the file's contents, and reads the files that it includes.
    pub(super) fn directives(&self, text: &[u8]) -> Parsed<Vec<Directive>> {
        Reader::new(&self.start_dir).read(Source::File(&self.path), text)
    }
}

/// Stops just past the limit on size, which parsing then reports.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_all(File::open(path)?)
}

pub(super) fn read_all(source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    Ok(text)
}

/// Each with its ending, which is LF, CRLF or CR.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    std::iter::from_fn(move || {
        let len = match memchr::memchr2(b'\r', b'\n', rest) {
            Some(end) if rest[end..].starts_with(b"\r\n") => end + 2,
            Some(end) => end + 1,
            None => rest.len(),
        };
        rest.split_off(..len).filter(|line| !line.is_empty())
    })
}

/// The form of `word` that is read back as that one word.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"'\\".contains(&byte)) {
        return word.into();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || c.is_whitespace() && c != ' ' => {
            c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect()
        }
        _ => c.into(),
    };
    format!("\"{}\"", word.chars().map(escape).collect::<String>())
}

/// None for a comment, which may be in any encoding.
fn words(line: &[u8]) -> Parsed<Vec<String>> {
    if line.contains(&0) {
        return Err("this is not UTF-8 text; save the file as UTF-8".into());
    }
    // Joining files with `cat` leaves their marks in the middle.
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    if line.starts_with(b"#") {
        return Ok(Vec::new());
    }
    split(line)
}

pub(super) fn split(line: &[u8]) -> Parsed<Vec<String>> {
    let (mut bytes, mut spans) = (Vec::new(), Vec::new());
    split_inline(line, &mut bytes, &mut spans).ok_or("a quote is not closed, or no space follows it")?;
    let words = Args::new(&bytes, &spans).map(|word| str::from_utf8(word).map(String::from));
    words.collect::<Result<_, _>>().map_err(|_| "a value is not UTF-8 text; save the file as UTF-8".into())
}

/// Each source that it reads goes on where the last one ended.
#[derive(Default)]
pub(super) struct Reader {
    start_dir: PathBuf,
    dir: PathBuf,
    directives: Vec<Directive>,
    main_line: usize,
    is_after_include: bool,
    bytes: usize,
    files: usize,
}

impl Reader {
    pub fn new(start_dir: &Path) -> Reader {
        Reader { start_dir: start_dir.into(), dir: start_dir.into(), ..Reader::default() }
    }

    pub fn read(&mut self, source: Source, text: &[u8]) -> Parsed<Vec<Directive>> {
        self.parse(source, text, 0)?;
        Ok(mem::take(&mut self.directives))
    }

    fn parse(&mut self, source: Source, text: &[u8], depth: usize) -> Parsed<()> {
        self.bytes += text.len();
        self.files += usize::from(matches!(source, Source::File(_)));
        if self.bytes > MAX_BYTES || self.files > MAX_FILES {
            let (place, mib) = (source.place(1), MAX_BYTES >> 20);
            return Err(format!("{place}: a configuration may have {MAX_FILES} files and {mib} MiB in all"));
        }
        for (index, line) in lines(text).enumerate() {
            let place = || source.place(index + 1);
            let located = |why: String| format!("{}: {why}", place());
            if depth == 0 {
                self.main_line = index;
            }
            let mut words = words(line).map_err(located)?.into_iter();
            let Some(name) = words.next().map(|name| name.to_ascii_lowercase()) else { continue };
            let mut words: Vec<_> = words.collect();
            match (name.as_str(), &mut words[..]) {
                ("include", _) => {
                    for file in self.find_included(&words, depth).map_err(located)? {
                        let text = read(&file).map_err(|error| {
                            located(format!("cannot include {}: {error}", file.display()))
                        })?;
                        self.is_after_include = false;
                        self.parse(Source::File(&file), &text, depth + 1)?;
                    }
                    self.is_after_include = true;
                    continue;
                }
                // Redis changes directory as it reads this line.
                ("dir", [dir]) if !dir.is_empty() => {
                    // After a rewrite, the file already names the directory that a relative option led to.
                    let is_astray = matches!(source, Source::Option(_)) && !self.dir.join(&dir).is_dir();
                    let base = if is_astray { &self.start_dir } else { &self.dir };
                    self.dir = base.join(&dir).components().collect();
                    *dir = self.dir.display().to_string();
                }
                _ => {}
            }
            let (main_line, is_included) = (self.main_line, depth > 0);
            let starts_afresh = name == "save" && mem::take(&mut self.is_after_include);
            self.directives.push(Directive {
                name,
                words,
                place: place(),
                main_line,
                is_included,
                starts_afresh,
            });
        }
        Ok(())
    }

    /// In alphabetical order. A pattern may match nothing, and passes over directories.
    fn find_included(&self, words: &[String], depth: usize) -> Parsed<Vec<PathBuf>> {
        let [pattern] = words else { return Err("include takes one path; quote spaces".into()) };
        if depth == MAX_DEPTH {
            return Err(format!(
                "includes are nested more than {MAX_DEPTH} deep; does a file include itself?"
            ));
        }
        if !pattern.contains(['*', '?', '[']) {
            return Ok(vec![self.dir.join(pattern)]);
        }
        // As in a shell, `**` is just `*`, which passes over hidden files such as an editor's.
        let mut letters: Vec<_> = pattern.chars().collect();
        letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let pattern =
            Path::new(&glob::Pattern::escape(&self.dir.to_string_lossy())).join(String::from_iter(letters));
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        glob::glob(&pattern.to_string_lossy())
            .map_err(|error| format!("bad pattern: {}", error.msg))?
            .filter(|found| is_hidden(&pattern) || !found.as_deref().is_ok_and(is_hidden))
            .filter(|found| !found.as_deref().is_ok_and(Path::is_dir))
            .take(MAX_FILES)
            .map(|found| found.map_err(|error| format!("cannot include: {error}")))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_back_as_one_word_of_one_line() {
        let mut rng = fastrand::Rng::with_seed(1);
        let alphabet: Vec<_> = "ax41#\"'\\ \t\r\n\0\x0b\x7f\u{85}\u{2028}\u{feff}é".chars().collect();
        for _ in 0..10_000 {
            let word: String = (0..rng.usize(..8)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let text = format!("name {}\n", quote(&word));
            let read: Vec<_> = lines(text.as_bytes()).map(words).collect();
            assert_eq!(read, [Ok(vec!["name".into(), word])]);
        }
    }
}
