//! `cjson.decode`. Strings are bytes, which need not be UTF-8.

use std::borrow::Cow;

use super::json::Setting;
use super::{Fallible, Fault, Index, Lua, MAX_DEPTH, Value};

pub fn decode(lua: &mut Lua) -> Fallible<Index> {
    let input = lua.text_argument(1)?;
    if input.len() >= 2 && input[..2].contains(&0) {
        return Err(Fault::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let max_depth = Setting::DecodeDepth.get(lua).min(MAX_DEPTH);
    let is_lax = Setting::DecodeInvalidNumbers.get(lua) == 1;
    let mut decoder = Decoder { lua, input, at: 0, token_at: 0, max_depth, is_lax };
    let first = decoder.token();
    decoder.value(first, 0)?;
    match decoder.token() {
        Token::End => Ok(1),
        token => Err(decoder.expected("the end", &token)),
    }
}

enum Token<'a> {
    Mark(u8),
    Text(Cow<'a, [u8]>),
    Simple(Value<'a>),
    End,
    Invalid(&'static str),
}

struct Decoder<'a, 'l> {
    lua: &'l mut Lua<'a>,
    input: &'a [u8],
    at: usize,
    /// Where the last token began, or where it went wrong.
    token_at: usize,
    max_depth: usize,
    /// Whether numbers that only C would read are taken.
    is_lax: bool,
}

impl<'a> Decoder<'a, '_> {
    fn expected(&self, wanted: &str, token: &Token) -> Fault {
        let found = match token {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::Text(_) => "T_STRING",
            Token::Simple(Value::Number(_)) => "T_NUMBER",
            Token::Simple(Value::Boolean(_)) => "T_BOOLEAN",
            Token::Simple(_) => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(why) => why,
        };
        Fault::message(format_args!("Expected {wanted} but found {found} at character {}", self.token_at + 1))
    }

    /// Pushes the value that starts with `token`.
    fn value(&mut self, token: Token, depth: usize) -> Fallible {
        self.lua.spend(16, 0)?;
        match token {
            Token::Text(text) => self.lua.push_text(&text)?,
            Token::Simple(value) => self.lua.push(value),
            Token::Mark(b'{' | b'[') if depth == self.max_depth => {
                let (depth, at) = (depth + 1, self.at);
                return Err(Fault::message(format_args!(
                    "Found too many nested data structures ({depth}) at character {at}"
                )));
            }
            Token::Mark(b'{') => self.members(b'}', depth + 1)?,
            Token::Mark(b'[') => self.members(b']', depth + 1)?,
            _ => return Err(self.expected("value", &token)),
        }
        Ok(())
    }

    fn members(&mut self, closer: u8, depth: usize) -> Fallible {
        self.lua.reserve(3)?;
        self.lua.push(Value::Table);
        for position in 1.. {
            match self.token() {
                Token::Mark(mark) if mark == closer && position == 1 => break,
                token if closer == b']' => {
                    self.value(token, depth)?;
                    self.lua.set_item(-2, position);
                }
                Token::Text(key) => {
                    self.lua.push_text(&key)?;
                    match self.token() {
                        Token::Mark(b':') => {}
                        token => return Err(self.expected("colon", &token)),
                    }
                    let token = self.token();
                    self.value(token, depth)?;
                    self.lua.set(-3)?;
                }
                token => return Err(self.expected("object key string", &token)),
            }
            match self.token() {
                Token::Mark(b',') => {}
                Token::Mark(mark) if mark == closer => break,
                token if closer == b']' => return Err(self.expected("comma or array end", &token)),
                token => return Err(self.expected("comma or object end", &token)),
            }
        }
        Ok(())
    }

    fn token(&mut self) -> Token<'a> {
        self.at += self.input[self.at..].iter().take_while(|byte| b" \t\n\r".contains(byte)).count();
        self.token_at = self.at;
        let (token, len) = match &self.input[self.at..] {
            [] | [0, ..] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(*mark), 1),
            [b'"', ..] => return self.text().map_or_else(Token::Invalid, Token::Text),
            [b't', b'r', b'u', b'e', ..] => (Token::Simple(Value::Boolean(true)), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Simple(Value::Boolean(false)), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Simple(Value::Null), 4),
            rest => match read_number(rest).filter(|_| self.is_lax || starts_strictly(rest)) {
                Some((number, len)) => (Token::Simple(Value::Number(number)), len),
                None if matches!(rest[0], b'-' | b'0'..=b'9') => (Token::Invalid("invalid number"), 0),
                None => (Token::Invalid("invalid token"), 0),
            },
        };
        self.at += len;
        token
    }

    fn text(&mut self) -> Result<Cow<'a, [u8]>, &'static str> {
        let (opened_at, mut unescaped) = (self.at, Vec::new());
        self.at += 1;
        loop {
            let rest = &self.input[self.at..];
            let (plain, rest) = rest.split_at(memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len()));
            self.at += plain.len();
            self.token_at = self.at;
            if let [b'"', ..] = rest {
                (self.at, self.token_at) = (self.at + 1, opened_at);
                return Ok(if unescaped.is_empty() {
                    plain.into()
                } else {
                    [&unescaped, plain].concat().into()
                });
            }
            let (character, len) = match rest {
                [b'\\', b'u', ..] => read_unicode(rest).ok_or("invalid unicode escape code")?,
                [b'\\', code, ..] => {
                    let place = memchr::memchr(*code, b"\"\\/btnfr").ok_or("invalid escape code")?;
                    (b"\"\\/\x08\t\n\x0c\r"[place].into(), 2)
                }
                [b'\\'] => return Err("invalid escape code"),
                _ => return Err("unexpected end of string"),
            };
            unescaped.extend_from_slice(plain);
            unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        }
    }
}

/// One `\uXXXX`, or two that are a surrogate pair.
fn read_unicode(input: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = input.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let character = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

fn starts_strictly(input: &[u8]) -> bool {
    match input.strip_prefix(b"-").unwrap_or(input) {
        [b'0', b'0'..=b'9' | b'x' | b'X', ..] => false,
        unsigned => unsigned.first().is_some_and(u8::is_ascii_digit),
    }
}

/// The number at the start of `input` as C's `strtod` reads it, and its length.
fn read_number(input: &[u8]) -> Option<(f64, usize)> {
    let past_sign = |at: usize| at + usize::from(matches!(input.get(at), Some(b'+' | b'-')));
    let past_digits = |at: usize| at + input[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let start = past_sign(0);
    let has = |word: &[u8]| {
        input.get(start..start + word.len()).is_some_and(|found| found.eq_ignore_ascii_case(word))
    };
    if has(b"0x") && input.get(start + 2).is_some_and(u8::is_ascii_hexdigit) {
        let digits = input[start + 2..].iter().map_while(|&digit| char::from(digit).to_digit(16));
        let (number, end) =
            digits.fold((0.0, start + 2), |(number, end), digit| (number * 16.0 + f64::from(digit), end + 1));
        return Some((if input[0] == b'-' { -number } else { number }, end));
    }
    let mut end = past_digits(start);
    if input.get(end) == Some(&b'.') && (end > start || start > 0) {
        end = past_digits(end + 1);
    }
    if end == start {
        end += [&b"infinity"[..], b"inf", b"nan"].into_iter().find(|word| has(word))?.len();
    } else if matches!(input.get(end), Some(b'e' | b'E'))
        && past_digits(past_sign(end + 1)) > past_sign(end + 1)
    {
        end = past_digits(past_sign(end + 1));
    }
    Some((str::from_utf8(&input[..end]).ok()?.parse().ok()?, end))
}
