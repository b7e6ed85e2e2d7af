//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape. There is no recursion, and only
//! the last star is ever retried, so no pattern takes more than length of pattern times length of text.

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut pattern, mut text) = (pattern, text);
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            pattern = rest;
            retry = Some((pattern, text));
            continue;
        }
        let Some((&byte, later)) = text.split_first() else { return pattern.is_empty() };
        (pattern, text) = match (match_one(pattern, byte), &mut retry) {
            (Some(rest), _) => (rest, later),
            (None, Some((after_star, from))) => {
                *from = &from[1..];
                (*after_star, *from)
            }
            (None, None) => return false,
        };
    }
}

/// The rest of the pattern, if its first element takes `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => {
            Some(match_class(class, byte)).filter(|(found, _)| !found).map(|(_, rest)| rest)
        }
        [b'[', class @ ..] => {
            Some(match_class(class, byte)).filter(|(found, _)| *found).map(|(_, rest)| rest)
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (one_end, other_end, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (one_end.min(other_end)..=one_end.max(other_end)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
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
            assert_eq!(super::matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
        }
    }
}
