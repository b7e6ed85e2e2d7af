//! RESP2 and RESP3 replies. Equality is exact, and `Display` is the short form that tests are written in.

use std::fmt;
use std::io::{self, BufRead};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Verbatim(Vec<u8>),
    /// A double, boolean or big number, with its type byte.
    Scalar(char, String),
    /// With the type byte that spelled it.
    Null(char),
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    Push(Vec<Reply>),
    /// Keys and values in turn.
    Map(Vec<Reply>),
}

impl Reply {
    pub fn read(input: &mut impl BufRead) -> io::Result<Reply> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        let [kind, text @ .., b'\r', b'\n'] = &line[..] else {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, line.escape_ascii().to_string()));
        };
        let (kind, text) = (char::from(*kind), String::from_utf8_lossy(text).into_owned());
        let len = || text.parse::<usize>().expect("a length");
        let mut items = |count| (0..count).map(|_| Reply::read(input)).collect::<io::Result<Vec<_>>>();
        Ok(match kind {
            '+' => Reply::Status(text),
            '-' => Reply::Error(text),
            ':' => Reply::Integer(text.parse().expect("an integer")),
            ',' | '#' | '(' => Reply::Scalar(kind, text),
            '_' => Reply::Null(kind),
            '$' | '*' if text == "-1" => Reply::Null(kind),
            '*' => Reply::Array(items(len())?),
            '~' => Reply::Set(items(len())?),
            '>' => Reply::Push(items(len())?),
            '%' => Reply::Map(items(2 * len())?),
            '$' | '=' => {
                let mut bytes = vec![0; len() + 2];
                input.read_exact(&mut bytes)?;
                assert_eq!(bytes.split_off(len()), b"\r\n");
                if kind == '$' { Reply::Bulk(bytes) } else { Reply::Verbatim(bytes.split_off("txt:".len())) }
            }
            _ => panic!("not a reply: {}", line.escape_ascii()),
        })
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        self.to_string().parse().unwrap_or_else(|_| panic!("not an integer: {self}"))
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let (Reply::Bulk(bytes) | Reply::Verbatim(bytes)) = self else { panic!("not a string: {self}") };
        bytes
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Map(items) => items,
            _ => panic!("not a collection: {self}"),
        }
    }

    /// Everything in it that is not a collection, sorted.
    pub fn leaves(&self) -> Vec<Reply> {
        let mut leaves = match self {
            Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Map(items) => {
                items.iter().flat_map(Reply::leaves).collect()
            }
            leaf => vec![leaf.clone()],
        };
        leaves.sort();
        leaves
    }

    /// With every string and double blanked, for a reply that is left to chance.
    pub fn shape(&self) -> Reply {
        match self {
            Reply::Bulk(_) => Reply::Bulk(Vec::new()),
            Reply::Scalar(kind, _) => Reply::Scalar(*kind, String::new()),
            Reply::Array(items) => Reply::Array(items.iter().map(Reply::shape).collect()),
            Reply::Set(items) => Reply::Set(items.iter().map(Reply::shape).collect()),
            other => other.clone(),
        }
    }

    /// For a collection that comes in no particular order.
    pub fn sorted(mut self) -> Reply {
        if let Reply::Array(items) | Reply::Set(items) = &mut self {
            items.sort();
        }
        self
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reply::Status(text) | Reply::Scalar(_, text) => f.write_str(text),
            Reply::Error(text) => write!(f, "-{text}"),
            Reply::Integer(number) => write!(f, "{number}"),
            Reply::Bulk(bytes) | Reply::Verbatim(bytes) => f.write_str(&String::from_utf8_lossy(bytes)),
            Reply::Null(_) => f.write_str("(nil)"),
            Reply::Map(items) => {
                let pairs: Vec<_> = items.chunks(2).map(|pair| format!("{}: {}", pair[0], pair[1])).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
            _ => write!(f, "[{}]", self.items().iter().map(Reply::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}
