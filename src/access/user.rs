//! One user: its passwords and selectors, and the rules that change and describe it.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Selector;
use super::selector::{Applied, SYNTAX};

/// Stays with a user through its changes. One that is deleted and made again gets another.
pub type UserId = u64;

type Hash = [u8; 32];

const MAX_SHOWN: usize = 128;

#[derive(Clone)]
pub struct User {
    pub id: UserId,
    pub name: Vec<u8>,
    pub is_enabled: bool,
    pub needs_no_password: bool,
    /// Only kept to be shown again: every payload is checked.
    skips_sanitizing: bool,
    passwords: Vec<Hash>,
    /// The first is the one that rules outside parentheses change.
    selectors: Vec<Selector>,
}

/// `rule` is safe to show: one that could hold a password is given by its number.
#[derive(Debug, PartialEq, Eq)]
pub enum RuleError {
    Invalid { rule: String, why: &'static str },
    Unclosed { rule: String },
}

impl std::fmt::Display for RuleError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            RuleError::Invalid { rule, why } => write!(f, "Error in ACL SETUSER modifier '{rule}': {why}"),
            RuleError::Unclosed { rule } => {
                write!(f, "Unmatched parenthesis in acl selector starting at '{rule}'.")
            }
        }
    }
}

const KEYWORDS: &str =
    "allchannels allcommands alldbs allkeys clearselectors nocommands nopass reset resetchannels
    resetdbs resetkeys resetpass sanitize-payload skip-sanitize-payload";

fn begins_with(word: &[u8], marks: &[u8]) -> bool {
    word.first().is_some_and(|first| marks.contains(first))
}

/// A word with no mark may be a password that lacks its `>`, or the rest of one that has a space in it.
fn may_be_password(rule: &[u8], index: usize, rules: &[&[u8]]) -> bool {
    let mut words = rule.split(|&byte| byte == b'(' || byte.is_ascii_whitespace());
    if words.any(|word| begins_with(word, b"><#!")) {
        return true;
    }
    let text = String::from_utf8_lossy(&rule[..rule.len().min(MAX_SHOWN)]).to_ascii_lowercase();
    let is_misspelt = |keyword: &str| strsim::osa_distance(keyword, &text) <= keyword.len() / 4;
    if begins_with(rule, b"+-~%&(@")
        || text.starts_with("db=")
        || KEYWORDS.split_whitespace().any(is_misspelt)
    {
        return false;
    }
    let settles_password = |rule: &&[u8]| begins_with(rule, b">#") || rule.eq_ignore_ascii_case(b"nopass");
    !rules.iter().any(settles_password) || rules[..index].last().is_some_and(|last| begins_with(last, b"><"))
}

/// `rule` starts at `index` among `rules`.
fn shown(rule: &[u8], index: usize, rules: &[&[u8]]) -> String {
    if may_be_password(rule, index, rules) {
        format!("(rule {})", index + 1)
    } else {
        String::from_utf8_lossy(&rule[..rule.len().min(MAX_SHOWN)]).replace(char::is_control, " ")
    }
}

fn hash(password: &[u8]) -> Hash {
    Sha256::digest(password).into()
}

/// The time that it takes tells nothing of either.
pub(super) fn is_same_password(known: &[u8], offered: &[u8]) -> bool {
    hash(known).ct_eq(&hash(offered)).into()
}

fn parse_hash(text: &[u8]) -> Result<Hash, &'static str> {
    let parsed = hex::FromHex::from_hex(text).ok().filter(|_| !text.iter().any(u8::is_ascii_uppercase));
    parsed.ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
    )
}

impl User {
    /// Disabled, and allowed no command.
    pub(super) fn new(id: UserId, name: &[u8], all_channels: bool) -> User {
        User {
            id,
            name: name.into(),
            is_enabled: false,
            needs_no_password: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            selectors: vec![Selector::new(all_channels)],
        }
    }

    /// A selector may come as one rule or spread over several. New ones start with `all_channels`.
    pub(super) fn with(mut self, rules: &[&[u8]], all_channels: bool) -> Result<User, RuleError> {
        let mut index = 0;
        while let Some(first) = rules.get(index) {
            let more = match first.starts_with(b"(") {
                true => rules[index..].iter().position(|rule| rule.ends_with(b")")),
                false => Some(0),
            };
            let more = more.ok_or_else(|| RuleError::Unclosed { rule: shown(first, index, rules) })?;
            let rule = rules[index..=index + more].join(&b' ');
            self.apply(&rule, all_channels)
                .map_err(|why| RuleError::Invalid { rule: shown(&rule, index, rules), why })?;
            index += more + 1;
        }
        Ok(self)
    }

    fn apply(&mut self, rule: &[u8], all_channels: bool) -> Applied {
        match rule {
            [] => {}
            [b'>', password @ ..] => self.add_password(hash(password)),
            [b'#', text @ ..] => self.add_password(parse_hash(text)?),
            [b'<', password @ ..] => self.remove_password(hash(password))?,
            [b'!', text @ ..] => self.remove_password(parse_hash(text)?)?,
            [b'(', inside @ .., b')'] => {
                let mut selector = Selector::new(all_channels);
                for rule in inside.split(u8::is_ascii_whitespace).filter(|rule| !rule.is_empty()) {
                    // In a file, that rule would seem to end the selector.
                    if rule.ends_with(b")") { Err(SYNTAX) } else { selector.apply(rule) }?;
                }
                self.selectors.push(selector);
            }
            _ => match &rule.to_ascii_lowercase()[..] {
                b"on" => self.is_enabled = true,
                b"off" => self.is_enabled = false,
                b"nopass" => (self.needs_no_password, self.passwords) = (true, Vec::new()),
                b"resetpass" => (self.needs_no_password, self.passwords) = (false, Vec::new()),
                b"sanitize-payload" => self.skips_sanitizing = false,
                b"skip-sanitize-payload" => self.skips_sanitizing = true,
                b"clearselectors" => self.selectors.truncate(1),
                b"reset" => *self = User::new(self.id, &self.name, all_channels),
                _ => self.selectors[0].apply(rule)?,
            },
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.needs_no_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: Hash) -> Applied {
        let place = self.passwords.iter().position(|known| *known == hash);
        self.passwords
            .remove(place.ok_or("The password you are trying to remove from the user does not exist")?);
        Ok(())
    }

    pub fn has_password(&self, password: &[u8]) -> bool {
        let offered = hash(password);
        self.passwords.iter().any(|known| known.ct_eq(&offered).into())
    }

    pub fn is_unrestricted(&self) -> bool {
        self.selectors.iter().any(Selector::allows_everything)
    }

    /// There is at least one.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads = if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        [Some(state), self.needs_no_password.then_some("nopass"), Some(payloads)]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn password_hashes(&self) -> impl ExactSizeIterator<Item = String> {
        self.passwords.iter().map(hex::encode)
    }

    /// Its name, and then the rules that make a new user into this one.
    pub fn declaration(&self) -> Vec<Vec<u8>> {
        let mut words = vec![self.name.clone()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.password_hashes().map(|hash| format!("#{hash}").into()));
        words.extend(self.selectors[0].rules());
        let enclosed = |selector: &Selector| [b"(", &selector.rules().join(&b' ')[..], b")"].concat();
        words.extend(self.selectors[1..].iter().map(enclosed));
        words
    }

    /// As in an ACL file.
    pub fn line(&self) -> Vec<u8> {
        [b"user ", &self.declaration().join(&b' ')[..]].concat()
    }
}
