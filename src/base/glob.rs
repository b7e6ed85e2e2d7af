//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.
//!
//! A pattern is cut at its stars into stretches of fixed length. The first and last are anchored, and each
//! other one takes its earliest match, so nothing is ever retried and time is linear in the text.

use memchr::memmem;

const MAX_STARS: usize = 1024;
/// For a stretch with a `?` or a class in it, which is slower to look for than plain bytes.
const MAX_WILD_STRETCH: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct TooComplex;

pub struct Glob {
    stretches: Vec<Stretch>,
    min_len: usize,
}

/// Bytes that must match exactly, apart from the places that `wild` lists.
#[derive(Default)]
struct Stretch {
    bytes: Vec<u8>,
    wild: Vec<(usize, ByteSet)>,
}

type ByteSet = [u128; 2];

impl Glob {
    pub fn new(mut pattern: &[u8]) -> Result<Glob, TooComplex> {
        let (mut stretches, mut current) = (Vec::new(), Stretch::default());
        while let Some(&first) = pattern.split_off_first() {
            match first {
                b'*' if current.bytes.is_empty() && !stretches.is_empty() => {}
                b'*' => stretches.push(std::mem::take(&mut current)),
                b'?' | b'[' => {
                    current.wild.push((
                        current.bytes.len(),
                        if first == b'?' { [u128::MAX; 2] } else { take_class(&mut pattern) },
                    ));
                    current.bytes.push(0);
                }
                b'\\' => current.bytes.push(*pattern.split_off_first().unwrap_or(&first)),
                _ => current.bytes.push(first),
            }
            let is_searched_for = !stretches.is_empty() && !current.wild.is_empty();
            let slow_len = if is_searched_for { current.bytes.len() } else { current.wild.len() };
            if stretches.len() > MAX_STARS || slow_len > MAX_WILD_STRETCH {
                return Err(TooComplex);
            }
        }
        stretches.push(current);
        Ok(Glob { min_len: stretches.iter().map(|stretch| stretch.bytes.len()).sum(), stretches })
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        match &self.stretches[..] {
            _ if text.len() < self.min_len => false,
            [first, middle @ .., last] => {
                let (start, rest) = text.split_at(first.bytes.len());
                let (rest, end) = rest.split_at(rest.len() - last.bytes.len());
                first.is(start)
                    && last.is(end)
                    && middle.iter().try_fold(rest, |rest, stretch| stretch.skip_past(rest)).is_some()
            }
            whole => text.len() == self.min_len && whole[0].is(text),
        }
    }
}

impl Stretch {
    /// `text` has its length.
    fn is(&self, text: &[u8]) -> bool {
        let mut from = 0;
        self.wild.iter().all(|&(at, set)| {
            let (plain, byte) = (std::mem::replace(&mut from, at + 1)..at, text[at]);
            set[usize::from(byte / 128)] >> (byte % 128) & 1 == 1 && self.bytes[plain.clone()] == text[plain]
        }) && self.bytes[from..] == text[from..]
    }

    fn skip_past<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let at = match self.wild.is_empty() {
            true => memmem::find(text, &self.bytes),
            false => text.windows(self.bytes.len()).position(|window| self.is(window)),
        };
        Some(&text[at? + self.bytes.len()..])
    }
}

/// `pattern` starts just after the `[`. A class that is never closed ends with the pattern.
fn take_class(pattern: &mut &[u8]) -> ByteSet {
    let (is_negated, mut set) = (pattern.first() == Some(&b'^'), [0; 2]);
    *pattern = &pattern[usize::from(is_negated)..];
    loop {
        let (one_end, other_end, rest) = match *pattern {
            [] | [b']', ..] => break,
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        (*one_end.min(other_end)..=*one_end.max(other_end))
            .for_each(|byte| set[usize::from(byte / 128)] |= 1 << (byte % 128));
        *pattern = rest;
    }
    pattern.split_off_first();
    if is_negated { set.map(|half: u128| !half) } else { set }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_documented() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h*llo", "hllo", true),
            ("h*l*o", "heelxlo", true),
            ("h*llo", "hellox", false),
            ("h[ae]llo", "hillo", false),
            ("h[^e]llo", "hallo", true),
            ("h[c-a]llo", "hbllo", true),
            ("h\\*", "hx", false),
            ("h\\", "h\\", true),
            ("[ab", "b", true),
            ("**", "", true),
            (&"a*".repeat(50), &"a".repeat(49), false),
        ] {
            assert_eq!(
                Glob::new(pattern.as_bytes()).unwrap().matches(text.as_bytes()),
                expected,
                "{pattern} on {text}"
            );
        }
    }

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|skipped| by_definition(rest, &text[skipped..])),
            ([wanted, pattern @ ..], [byte, text @ ..]) => {
                (*wanted == b'?' || wanted == byte) && by_definition(pattern, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    #[test]
    fn taking_the_earliest_match_is_as_good_as_trying_all() {
        let mut rng = fastrand::Rng::with_seed(8);
        let mut word =
            |letters: &[u8]| (0..rng.usize(..9)).map(|_| *rng.choice(letters).unwrap()).collect::<Vec<_>>();
        for _ in 0..20_000 {
            let (pattern, text) = (word(b"ab?**"), word(b"ab"));
            assert_eq!(Glob::new(&pattern).unwrap().matches(&text), by_definition(&pattern, &text));
        }
    }

    #[test]
    fn a_pathological_pattern_is_quick_or_refused() {
        let needle = format!("*{}b*", "a".repeat(500_000));
        assert!(!Glob::new(needle.as_bytes()).unwrap().matches(&[b'a'; 2_000_000]));
        for pattern in ["*?".repeat(2000), format!("*{}*", "a?".repeat(200))] {
            assert!(Glob::new(pattern.as_bytes()).is_err());
        }
    }
}
