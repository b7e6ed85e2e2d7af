//! Requests and config files.

use std::path::Path;

use quorate::access::Users;
use quorate::base::glob::Glob;
use quorate::config::{ConfigFile, Loader, SETTINGS};
use quorate::protocol::{Args, Parser, ProtocolError, check_small, split_inline};
use quorate::replication::handshake::{Ask, Join, Open};

pub(crate) type Requests = Vec<Vec<Vec<u8>>>;

fn parse_in_pieces(input: &[u8], piece: usize) -> (Requests, Option<ProtocolError>) {
    let (mut parser, mut requests, mut start, mut arrived) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        let (mut spans, mut unquoted, so_far) = (Vec::new(), Vec::new(), &input[..arrived]);
        let _ = check_small(so_far, start, 10);
        match parser.parse(so_far, start, 1 << 29, &mut spans, &mut unquoted) {
            Ok(Some(request)) => {
                let args = Args::new(if request.inline { &unquoted } else { so_far }, &spans);
                let _ = (Open::parse(args), Join::parse(args), Ask::parse(args));
                requests.push(args.map(Vec::from).collect());
                start = request.end;
            }
            Ok(None) if arrived < input.len() => arrived = input.len().min(arrived + piece),
            end => return (requests, end.err()),
        }
    }
}

/// Requests are the same however they arrive. The first byte is the size of the pieces.
pub fn resp(input: &[u8]) {
    let Some((&piece, input)) = input.split_first() else { return };
    assert_eq!(parse_in_pieces(input, usize::from(piece) + 1), parse_in_pieces(input, input.len()));
}

fn is_include(line: &[u8]) -> bool {
    let (mut bytes, mut spans) = (Vec::new(), Vec::new());
    let line = line
        .strip_prefix("\u{feff}\u{feff}".as_bytes())
        .or(line.strip_prefix("\u{feff}".as_bytes()))
        .unwrap_or(line);
    split_inline(line.trim_ascii(), &mut bytes, &mut spans);
    Args::new(&bytes, &spans).any(|word| word.eq_ignore_ascii_case(b"include"))
}

/// Every setting can be shown afterwards. It reads no other file.
pub fn config_file(text: &[u8]) {
    if text.split(|byte| b"\r\n".contains(byte)).any(is_include) {
        return;
    }
    let (mut loader, file) = (Loader::default(), ConfigFile::new(Path::new("fuzzed.conf")).unwrap());
    if loader.read_text(file, text).is_ok() {
        let config = loader.finish();
        SETTINGS.iter().for_each(|setting| drop(setting.get(&config)));
    }
}

/// The first line is a pattern, and the words of the rest are a user's rules.
pub fn access_rules(input: &[u8]) {
    let mut words = input.split(|byte| b" \n".contains(byte));
    let glob = words.next().and_then(|pattern| Glob::new(pattern).ok());
    let rules: Vec<_> = words.collect();
    rules.iter().for_each(|text| _ = glob.as_ref().map(|glob| glob.matches(text)));
    let _ = Users::default().edit(b"user", &rules);
}
