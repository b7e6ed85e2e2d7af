//! A blocking client that hides nothing of the protocol.

use std::fmt;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{PATIENCE, Reply, poll};

/// Made from a line with spaces between its words, or from an array of words that may hold any bytes.
#[derive(Clone)]
pub struct Request(pub Vec<Vec<u8>>);

impl From<&str> for Request {
    fn from(line: &str) -> Request {
        Request(line.split_whitespace().map(Vec::from).collect())
    }
}

impl From<String> for Request {
    fn from(line: String) -> Request {
        line.as_str().into()
    }
}

impl<Word: AsRef<[u8]>, const N: usize> From<[Word; N]> for Request {
    fn from(words: [Word; N]) -> Request {
        Request(words.iter().map(|word| word.as_ref().to_vec()).collect())
    }
}

impl Request {
    /// The first word, in upper case.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.0[0]).to_uppercase()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        write!(out, "*{}\r\n", self.0.len()).unwrap();
        for word in &self.0 {
            write!(out, "${}\r\n", word.len()).unwrap();
            out.extend_from_slice(word);
            out.extend_from_slice(b"\r\n");
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|word| write!(f, "\"{}\" ", word[..word.len().min(80)].escape_ascii()))
    }
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(port: u16) -> Client {
        Client::try_connect(port).expect("the server listens")
    }

    pub fn try_connect(port: u16) -> std::io::Result<Client> {
        TcpStream::connect(("127.0.0.1", port)).map(Client::over)
    }

    pub fn over(socket: TcpStream) -> Client {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Client(BufReader::new(socket))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket().write_all(bytes.as_ref()).expect("the server takes the bytes");
    }

    /// Sends in one write, and returns how many requests that held.
    #[track_caller]
    pub fn send_all(&mut self, requests: impl IntoIterator<Item: Into<Request>>) -> usize {
        let mut bytes = Vec::new();
        let count = requests.into_iter().map(|request| request.into().encode(&mut bytes)).count();
        self.send_bytes(bytes);
        count
    }

    #[track_caller]
    pub fn send(&mut self, request: impl Into<Request>) {
        self.send_all([request]);
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        Reply::read(&mut self.0).expect("a reply")
    }

    #[track_caller]
    pub fn call(&mut self, request: impl Into<Request>) -> Reply {
        self.send(request);
        self.read()
    }

    pub fn pipeline(&mut self, requests: impl IntoIterator<Item: Into<Request>>) -> Vec<Reply> {
        (0..self.send_all(requests)).map(|_| self.read()).collect()
    }

    /// Replies are written as `OK`, `1`, `(nil)`, `[a, b]`, `{field: value}` or `-ERR text`.
    #[track_caller]
    pub fn check(&mut self, request: impl Into<Request>, expected: &str) {
        let request = request.into();
        assert_eq!(self.call(request.clone()).to_string(), expected, "{request}");
    }

    #[track_caller]
    pub fn check_prefix(&mut self, request: impl Into<Request>, expected: &str) {
        self.send(request);
        self.expect_prefix(expected);
    }

    #[track_caller]
    pub fn expect_prefix(&mut self, expected: &str) {
        let reply = self.read().to_string();
        assert!(reply.starts_with(expected), "{reply} does not start with {expected}");
    }

    /// `None` if the connection has broken.
    pub fn try_pipeline(&mut self, requests: impl IntoIterator<Item: Into<Request>>) -> Option<Vec<Reply>> {
        let mut bytes = Vec::new();
        let count = requests.into_iter().map(|request| request.into().encode(&mut bytes)).count();
        self.socket().write_all(&bytes).ok()?;
        (0..count).map(|_| Reply::read(&mut self.0).ok()).collect()
    }

    /// Repeats the request until it gets this reply.
    #[track_caller]
    pub fn check_eventually(&mut self, request: impl Into<Request>, expected: &str) {
        let request = request.into();
        poll(|| match self.call(request.clone()).to_string() {
            reply if reply == expected => Ok(()),
            reply => Err(format!("{request}gives {reply}, not {expected}")),
        });
    }

    #[track_caller]
    pub fn expect(&mut self, expected: &str) {
        assert_eq!(self.read().to_string(), expected);
    }

    /// Nothing arrives for a moment, and the connection stays open.
    #[track_caller]
    pub fn expect_silence(&mut self) {
        self.socket().set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        assert_eq!(self.peek(), Err(ErrorKind::WouldBlock));
        self.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    }

    #[track_caller]
    pub fn expect_closed(&mut self) {
        let next = self.peek();
        assert!(matches!(next.as_deref(), Ok("") | Err(ErrorKind::ConnectionReset)), "still open: {next:?}");
    }

    fn peek(&mut self) -> Result<String, ErrorKind> {
        loop {
            match self.0.fill_buf().map_err(|error| error.kind()) {
                Err(ErrorKind::Interrupted) => {}
                next => return next.map(|bytes| bytes.escape_ascii().to_string()),
            }
        }
    }
}
