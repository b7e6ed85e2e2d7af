//! Inline commands: one line of words, quoted as redis-cli and redis.conf quote them.

use super::Span;

/// Appends the line's words to `words` and their places to `spans`. `None` means unbalanced quotes.
pub fn split(mut line: &[u8], words: &mut Vec<u8>, spans: &mut Vec<Span>) -> Option<()> {
    loop {
        let blanks = line.iter().take_while(|&&byte| is_blank(byte)).count();
        line = &line[blanks..];
        if line.is_empty() {
            return Some(());
        }
        let start = words.len();
        line = take_word(line, words)?;
        spans.push(Span::new(start, words.len() - start));
    }
}

fn is_blank(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn take_word<'a>(line: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let bare = line.iter().take_while(|byte| !b" \t\r\n\"'".contains(byte)).count();
    word.extend_from_slice(&line[..bare]);
    match &line[bare..] {
        [quote @ (b'"' | b'\''), rest @ ..] => {
            take_quoted(rest, *quote, word).filter(|rest| rest.first().is_none_or(|&byte| is_blank(byte)))
        }
        rest => Some(rest),
    }
}

fn take_quoted<'a>(mut text: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, width) = match (quote, text) {
            (_, []) => return None,
            (_, [first, rest @ ..]) if *first == quote => return Some(rest),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (b'"', [b'\\', b'x', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (hex(*high)? << 4 | hex(*low)?, 4)
            }
            (b'"', [b'\\', letter, ..]) => (unescape(*letter), 2),
            (_, [first, ..]) => (*first, 1),
        };
        word.push(byte);
        text = &text[width..];
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
