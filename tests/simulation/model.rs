//! A single-threaded store that shares no code with the server.
//!
//! It hides expired keys and never removes them, so it does not need to know when the server sweeps.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use quorate::protocol::encode_request;

use crate::scripts;
use crate::subscribers::MessageId;

#[derive(Clone)]
pub struct Command(pub Vec<Bytes>);

impl Command {
    pub fn parse(line: &str) -> Command {
        Command(line.split(' ').map(|word| Bytes::copy_from_slice(word.as_bytes())).collect())
    }

    pub fn name(&self) -> &str {
        str::from_utf8(&self.0[0]).unwrap()
    }

    pub fn number(&self, index: usize) -> i64 {
        integer(&self.0[index]).expect("the workload puts a number here")
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut words = self.0.clone();
        if self.is_script() {
            words[1] = scripts::SOURCE.into();
        }
        encode_request(&words).to_vec()
    }

    pub fn is_script(&self) -> bool {
        matches!(self.name(), "EVAL" | "EVAL_RO")
    }

    /// Of a script, only the steps do.
    pub fn writes(&self) -> bool {
        let is_read = matches!(self.name(), "GET" | "MGET" | "EXISTS" | "PEXPIRETIME" | "WATCH");
        !is_read && !self.is_script() && self.name() != "PUBLISH"
    }

    pub fn takes_offset(&self) -> bool {
        self.writes() || matches!(self.name(), "EVAL" | "PUBLISH")
    }

    pub fn keys(&self) -> impl Iterator<Item = &Bytes> {
        let (count, step) = match self.name() {
            "MGET" | "DEL" | "EXISTS" | "WATCH" => (usize::MAX, 1),
            "EVAL" | "EVAL_RO" | "PUBLISH" => (0, 1),
            "BLPOP" => (self.0.len() - 2, 1),
            "MSET" | "MSETNX" => (usize::MAX, 2),
            "RENAME" | "COPY" => (2, 1),
            _ => (1, 1),
        };
        self.0[1..].iter().step_by(step).take(count)
    }

    fn option(&self, name: &str) -> Option<usize> {
        (3..self.0.len()).find(|&index| self.0[index] == name)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|word| batch(word)).collect::<Vec<_>>().join(" "))
    }
}

pub fn batch(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(600)].escape_ascii().to_string()
}

pub fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[derive(Clone, PartialEq)]
struct Entry {
    value: Bytes,
    deadline: Option<i64>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Data {
    keys: BTreeMap<(i64, Bytes), Entry>,
    pub last_message: Option<MessageId>,
}

/// One database at one instant.
pub struct View<'a> {
    pub data: &'a mut Data,
    pub db: i64,
    pub now_ms: i64,
}

pub const OK: &[u8] = b"+OK\r\n";

pub const NOTHING: &[u8] = b"*-1\r\n";

pub fn count(number: impl fmt::Display) -> Vec<u8> {
    format!(":{number}\r\n").into()
}

fn bulk(entry: Option<Entry>) -> Vec<u8> {
    entry.map_or(b"$-1\r\n".into(), |entry| bulk_of(&entry.value))
}

pub fn bulk_of(value: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", value.len()).as_bytes(), value, b"\r\n"].concat()
}

impl View<'_> {
    pub fn hides(&self, key: &Bytes) -> bool {
        self.data.keys.contains_key(&(self.db, key.clone())) && self.get(key).is_none()
    }

    pub fn exists(&self, key: &Bytes) -> bool {
        self.get(key).is_some()
    }

    fn get(&self, key: &Bytes) -> Option<Entry> {
        let entry = self.data.keys.get(&(self.db, key.clone()));
        entry.filter(|entry| entry.deadline.is_none_or(|deadline| deadline >= self.now_ms)).cloned()
    }

    fn put(&mut self, key: &Bytes, value: Bytes, deadline: Option<i64>) {
        self.data.keys.insert((self.db, key.clone()), Entry { value, deadline });
    }

    fn remove(&mut self, key: &Bytes) -> Option<Entry> {
        self.get(key).inspect(|_| drop(self.data.keys.remove(&(self.db, key.clone()))))
    }

    fn put_pairs(&mut self, words: &[Bytes]) {
        words.chunks(2).for_each(|pair| self.put(&pair[0], pair[1].clone(), None));
    }

    /// Returns the reply in RESP2.
    pub fn run(&mut self, command: &Command) -> Vec<u8> {
        let args = &command.0[1..];
        let old = args.first().and_then(|key| self.get(key));
        let old_deadline = old.as_ref().and_then(|entry| entry.deadline);
        match command.name() {
            "GET" => bulk(old),
            "MGET" => {
                let mut reply = format!("*{}\r\n", args.len()).into_bytes();
                args.iter().for_each(|key| reply.append(&mut bulk(self.get(key))));
                reply
            }
            "EXISTS" => count(args.iter().filter_map(|key| self.get(key)).count()),
            "PEXPIRETIME" => count(old.map_or(-2, |entry| entry.deadline.unwrap_or(-1))),
            "SET" if command.option("NX").is_some() && old.is_some() => bulk(None),
            "SET" => {
                let deadline = command.option("PX").map(|index| self.now_ms + command.number(index + 1));
                self.put(&args[0], args[1].clone(), deadline);
                OK.into()
            }
            "INCR" => match old.map_or(Some(0), |entry| integer(&entry.value)) {
                Some(number) => {
                    self.put(&args[0], (number + 1).to_string().into(), old_deadline);
                    count(number + 1)
                }
                None => b"-ERR value is not an integer or out of range\r\n".into(),
            },
            "APPEND" => {
                let value = [&old.map(|entry| entry.value).unwrap_or_default()[..], &args[1]].concat();
                let reply = count(value.len());
                self.put(&args[0], value.into(), old_deadline);
                reply
            }
            "MSET" => {
                self.put_pairs(args);
                OK.into()
            }
            "MSETNX" if command.keys().any(|key| self.get(key).is_some()) => count(0),
            "MSETNX" => {
                self.put_pairs(args);
                count(1)
            }
            "DEL" => count(args.iter().filter_map(|key| self.remove(key)).count()),
            "RENAME" => match self.remove(&args[0]) {
                Some(entry) => {
                    self.put(&args[1], entry.value, entry.deadline);
                    OK.into()
                }
                None => b"-ERR no such key\r\n".into(),
            },
            "COPY" if args[0] == args[1] => b"-ERR source and destination objects are the same\r\n".into(),
            "COPY" => {
                let has_room = command.option("REPLACE").is_some() || self.get(&args[1]).is_none();
                self.put_if_any(&args[1], old.filter(|_| has_room), old_deadline)
            }
            "PEXPIRE" => self.put_if_any(&args[0], old, Some(self.now_ms + command.number(2))),
            "PERSIST" => self.put_if_any(&args[0], old.filter(|_| old_deadline.is_some()), None),
            // A list is kept as its items, each followed by a comma.
            "RPUSH" => {
                let items = [&old.map(|entry| entry.value).unwrap_or_default()[..], &args[1], b","].concat();
                let reply = count(items.iter().filter(|&&byte| byte == b',').count());
                self.put(&args[0], items.into(), None);
                reply
            }
            "LPOP" => bulk(self.pop(&args[0])),
            "BLPOP" => match command.keys().find(|key| self.exists(key)) {
                Some(key) => [
                    b"*2\r\n".into(),
                    bulk(Some(Entry { value: key.clone(), deadline: None })),
                    bulk(self.pop(key)),
                ]
                .concat(),
                None => NOTHING.into(),
            },
            "FLUSHALL" => {
                self.data.keys.clear();
                OK.into()
            }
            "EVAL" | "EVAL_RO" => scripts::run(command, |step| self.run(&step)),
            other => panic!("the model does not know {other}"),
        }
    }

    fn pop(&mut self, key: &Bytes) -> Option<Entry> {
        let items = self.remove(key)?.value;
        let end = memchr::memchr(b',', &items)?;
        if end + 1 < items.len() {
            self.put(key, items.slice(end + 1..), None);
        }
        Some(Entry { value: items.slice(..end), deadline: None })
    }

    fn put_if_any(&mut self, key: &Bytes, entry: Option<Entry>, deadline: Option<i64>) -> Vec<u8> {
        count(entry.map(|entry| self.put(key, entry.value, deadline)).into_iter().count())
    }
}
