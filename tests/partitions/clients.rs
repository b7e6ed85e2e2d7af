//! Clients that stay with one member whatever its role, since a replaced primary misleads only those who ask it.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::cluster::{Cluster, Product};
use crate::history::{Operation, Outcome};
use crate::network::{Host, MEMBERS};
use crate::support::{Client, Reply};

/// After this a checking reader dials again, so that a frozen server wakes to a recent request.
pub const READERS_PATIENCE: Duration = Duration::from_millis(100);
/// Errors that say that nothing was written.
const REFUSALS: [&str; 5] = ["READONLY", "NOREPLICAS", "MASTERDOWN", "LOADING", "STOODDOWN"];

#[derive(Clone, Copy)]
enum Habit {
    Writer,
    /// Asks for the role in one transaction with each read.
    CheckingReader,
    /// Takes its server for the primary from its first confirmed write until the connection ends.
    TrustingReader,
}

pub struct Clients {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    key: String,
    sends_wait: bool,
    next_id: AtomicU64,
    history: Mutex<Vec<Operation>>,
    has_ended: AtomicBool,
}

impl Clients {
    pub fn start(cluster: &Cluster, key: &str, rng: &mut Rng) -> Clients {
        let shared = Arc::new(Shared {
            key: key.into(),
            sends_wait: cluster.product == Product::Redis,
            next_id: 0.into(),
            history: Mutex::default(),
            has_ended: false.into(),
        });
        let mut threads = Vec::new();
        for member in MEMBERS {
            for habit in [Habit::Writer, Habit::CheckingReader, Habit::TrustingReader] {
                let (shared, address, rng) = (shared.clone(), cluster.address(member), rng.fork());
                threads.push(thread::spawn(move || shared.keep_asking(member, address, habit, rng)));
            }
        }
        Clients { shared, threads }
    }

    /// When the first operation that `is_wanted` returned. `None` if there is none within `limit`.
    pub fn await_one(&self, limit: Duration, is_wanted: impl Fn(&Operation) -> bool) -> Option<Instant> {
        let deadline = Instant::now() + limit;
        loop {
            let found = self.shared.history.lock().unwrap().iter().copied().find(&is_wanted);
            if found.is_some() || Instant::now() >= deadline {
                return found.map(|operation| operation.returned);
            }
            sleep(Duration::from_millis(20));
        }
    }

    pub fn finish(mut self) -> Vec<Operation> {
        self.shared.has_ended.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a client has failed"));
        self.shared.history.lock().unwrap().clone()
    }
}

impl Drop for Clients {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, SeqCst);
    }
}

/// What came of one request, if that is worth recording, and whether the connection can take another.
type Attempt = (Option<Outcome>, bool);

impl Shared {
    fn keep_asking(&self, member: Host, address: SocketAddr, habit: Habit, mut rng: Rng) {
        let longest_rest_ms = if let Habit::Writer = habit { 20 } else { 50 };
        let mut goes_on = || {
            sleep(Duration::from_millis(rng.u64(..longest_rest_ms)));
            !self.has_ended.load(SeqCst)
        };
        while goes_on() {
            let Ok(mut client) = TcpStream::connect(address).map(Client::over) else { continue };
            if let Habit::CheckingReader = habit {
                client.socket().set_read_timeout(Some(READERS_PATIENCE)).unwrap();
            }
            let mut has_written = false;
            loop {
                let sent = Instant::now();
                let (outcome, is_usable) = match habit {
                    Habit::CheckingReader => self.read_with_role(&mut client),
                    Habit::TrustingReader if has_written => self.read(&mut client),
                    Habit::TrustingReader | Habit::Writer => self.write(&mut client),
                };
                if let Some(outcome) = outcome {
                    let operation = Operation { member, sent, returned: Instant::now(), outcome };
                    has_written |= operation.is_confirmed();
                    self.history.lock().unwrap().push(operation);
                }
                if !is_usable || !goes_on() {
                    break;
                }
            }
        }
    }

    fn write(&self, client: &mut Client) -> Attempt {
        let id = self.next_id.fetch_add(1, SeqCst);
        let unknown = Some(Outcome::Unknown { id });
        let length = match last_reply(client, &[&format!("RPUSH {} {id}", self.key)]) {
            Some(Reply::Integer(length)) => length as usize,
            Some(Reply::Error(why)) if REFUSALS.iter().any(|code| why.starts_with(code)) => {
                return (None, true);
            }
            Some(Reply::Error(why)) if why.starts_with("UNCONFIRMED") => return (unknown, true),
            Some(reply) => panic!("a write was told {reply}"),
            None => return (unknown, false),
        };
        match self.sends_wait.then(|| last_reply(client, &["WAIT 1 500"])) {
            None | Some(Some(Reply::Integer(1..))) => (Some(Outcome::Confirmed { id, length }), true),
            Some(reply) => (unknown, reply.is_some()),
        }
    }

    fn read(&self, client: &mut Client) -> Attempt {
        match last_reply(client, &[&format!("LLEN {}", self.key)]) {
            Some(Reply::Integer(length)) => (Some(Outcome::Read { length: length as usize }), true),
            reply => (None, reply.is_some()),
        }
    }

    fn read_with_role(&self, client: &mut Client) -> Attempt {
        match last_reply(client, &["MULTI", "ROLE", &format!("LLEN {}", self.key), "EXEC"]) {
            Some(Reply::Array(replies)) => match &replies[..] {
                [Reply::Array(role), Reply::Integer(length)] if role[0].bytes() == b"master" => {
                    (Some(Outcome::Read { length: *length as usize }), true)
                }
                _ => (None, true),
            },
            reply => (None, reply.is_some()),
        }
    }
}

fn last_reply(client: &mut Client, requests: &[&str]) -> Option<Reply> {
    client.try_pipeline(requests.iter().copied())?.pop()
}
