//! Makes random requests from templates.
//!
//! In a template, `$name` is a placeholder, `a,b` is one of those words, and `[x y|z]` is up to three
//! picks among the alternatives, so options also come repeated and in conflict.

use crate::support::{Reply, Request};

/// The commands of one data type.
pub struct Family {
    /// Each with its weight.
    pub templates: &'static [(usize, &'static str)],
    /// Fills in the placeholders that this family brings. All families may use them.
    pub placeholder: fn(&str, &mut Generator) -> Option<Vec<u8>>,
    /// Whether Redis's reply to a request and ours differ only by time, order or chance.
    pub tolerates: fn(&Request, &Reply, &Reply) -> bool,
}

pub struct Generator {
    pub rng: fastrand::Rng,
    /// Differs for every word.
    pub serial: u64,
    families: &'static [Family],
    templates: Vec<&'static str>,
}

impl Generator {
    pub fn new(families: &'static [Family], seed: u64) -> Generator {
        let weighted = families.iter().flat_map(|family| family.templates);
        let templates =
            weighted.flat_map(|&(weight, template)| std::iter::repeat_n(template, weight)).collect();
        Generator { rng: fastrand::Rng::with_seed(seed), serial: 0, families, templates }
    }

    /// One of the choices, which have `|` between them.
    pub fn pick(&mut self, choices: &str) -> Vec<u8> {
        self.rng.choice(choices.split('|').collect::<Vec<_>>()).unwrap().into()
    }

    /// One of a few keys that mostly hold this type, or now and then a key of any type.
    pub fn typed_key(&mut self, kind: &str) -> Vec<u8> {
        if self.rng.u8(..15) == 0 { self.word("$key") } else { format!("{kind}{}", self.rng.u8(..4)).into() }
    }

    pub fn request(&mut self) -> Request {
        let (template, mut words) = (self.templates[self.rng.usize(..self.templates.len())], Vec::new());
        for (index, part) in template.split(['[', ']']).enumerate() {
            let picks = if index % 2 == 0 { 1 } else { [0, 0, 1, 1, 1, 2, 2, 3][self.rng.usize(..8)] };
            for _ in 0..picks {
                let alternative = String::from_utf8(self.pick(part)).unwrap();
                words.extend(alternative.split_whitespace().map(|token| self.word(token)));
            }
        }
        self.garble(&mut words);
        Request(words)
    }

    fn word(&mut self, token: &str) -> Vec<u8> {
        self.serial += 1;
        if let Some(name) = token.strip_prefix('$') {
            let word = self.families.iter().find_map(|family| (family.placeholder)(name, self));
            return word.unwrap_or_else(|| panic!("no family knows {token}"));
        }
        let word = self.pick(&token.replace(',', "|"));
        if self.rng.u8(..4) == 0 { word.to_ascii_lowercase() } else { word }
    }

    /// Junk is never a number, which could become a lifetime short enough to end during the test.
    fn garble(&mut self, words: &mut Vec<Vec<u8>>) {
        let (at, junk) = (self.rng.usize(..words.len()), self.pick("junk|two\r\nlines|é|'quoted'"));
        match self.rng.u8(..40) {
            0 => words.truncate(at + 1),
            1 => words.push(junk),
            2 => words[at] = junk,
            _ => {}
        }
    }
}
