//! Clients that find the primary through Sentinel, write to it, and record what they were told.
//!
//! They go round the network, so a primary that is cut off still has clients.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, sleep};
use std::time::Duration;

use fastrand::Rng;

use crate::cluster::Cluster;
use crate::history::{Outcome, Write};
use crate::support::*;

const WRITERS: usize = 4;
const LONGEST_REST_MS: u64 = 150;
/// Errors that say that nothing was written.
const REFUSALS: [&str; 5] = ["READONLY", "NOREPLICAS", "LOADING", "STOODDOWN", "EXECABORT"];

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

pub struct Workload {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
}

struct Shared {
    sends_wait: bool,
    /// Each server's port as Sentinel gives it, and its own.
    routes: [(u16, u16); 3],
    writes: Mutex<Vec<Write>>,
    has_ended: AtomicBool,
}

impl Workload {
    pub fn start(cluster: &Cluster, sends_wait: bool, rng: &mut Rng) -> Workload {
        let routes = [0, 1, 2].map(|server| (cluster.network.ports[server], cluster.servers[server].port));
        let shared =
            Arc::new(Shared { sends_wait, routes, writes: Mutex::default(), has_ended: false.into() });
        let writer = |number: usize| {
            let (shared, rng) = (shared.clone(), rng.fork());
            let mut sentinel = cluster.sentinels[number % 3].0.client();
            thread::spawn(move || shared.keep_writing(&mut sentinel, number.is_multiple_of(2), rng))
        };
        Workload { writers: (0..WRITERS).map(writer).collect(), shared }
    }

    pub fn confirmed(&self) -> Vec<Write> {
        let writes = self.shared.writes.lock().unwrap();
        writes.iter().filter(|write| write.outcome == Outcome::Confirmed).copied().collect()
    }

    #[track_caller]
    pub fn await_more_confirmed(&self, count: usize) {
        let wanted = self.confirmed().len() + count;
        poll_slowly(|| (self.confirmed().len() >= wanted).then_some(()).ok_or("no write is confirmed"));
    }

    pub fn finish(mut self) -> Vec<Write> {
        self.shared.has_ended.store(true, SeqCst);
        self.writers.drain(..).for_each(|writer| writer.join().unwrap());
        self.shared.writes.lock().unwrap().clone()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, SeqCst);
    }
}

impl Shared {
    /// A stubborn writer stays with its server until that turns it away. The others go where Sentinel says.
    fn keep_writing(&self, sentinel: &mut Client, is_stubborn: bool, mut rng: Rng) {
        let mut rest = rng.fork();
        let mut goes_on = || {
            sleep(Duration::from_millis(rest.u64(..LONGEST_REST_MS)));
            !self.has_ended.load(SeqCst)
        };
        while goes_on() {
            let port = self.primary_port(sentinel);
            let Ok(mut client) = Client::try_connect(port) else { continue };
            if !is_stubborn {
                client.socket().set_read_timeout(Some(Duration::from_secs(1))).unwrap();
            }
            let (connection, mut is_usable) = (NEXT_ID.fetch_add(1, SeqCst), true);
            while is_usable && goes_on() {
                is_usable = self.write(&mut client, connection, &mut rng)
                    && (is_stubborn || rng.u8(..5) > 0 || self.primary_port(sentinel) == port);
            }
        }
    }

    fn primary_port(&self, sentinel: &mut Client) -> u16 {
        let named = sentinel.call("SENTINEL GET-MASTER-ADDR-BY-NAME main").items()[1].integer();
        self.routes.iter().find(|(public, _)| i64::from(*public) == named).expect("one of the three").1
    }

    /// Returns whether the connection can be used again.
    fn write(&self, client: &mut Client, connection: u64, rng: &mut Rng) -> bool {
        let (id, parts) = (NEXT_ID.fetch_add(1, SeqCst), if rng.bool() { 1 } else { 4 });
        let mut write = Write { id, parts, connection, outcome: Outcome::Unknown };
        let increments = write.keys().map(|key| format!("INCR {key}"));
        let requests: Vec<String> = match parts {
            1 => increments.collect(),
            _ if rng.bool() => {
                ["MULTI".into()].into_iter().chain(increments).chain(["EXEC".into()]).collect()
            }
            // Its parts go over several links, where those of a transaction go over one.
            _ => vec![write.keys().fold("MSET".into(), |request, key| format!("{request} {key} 1"))],
        };
        let mut last_reply = |requests: Vec<String>| client.try_pipeline(requests)?.pop();
        let mut is_usable = false;
        match last_reply(requests) {
            Some(Reply::Error(why)) if REFUSALS.iter().any(|code| why.starts_with(code)) => {
                write.outcome = Outcome::Refused;
            }
            Some(Reply::Error(why)) => assert!(why.starts_with("UNCONFIRMED"), "a write was told {why}"),
            None => {}
            Some(_) if !self.sends_wait => (write.outcome, is_usable) = (Outcome::Confirmed, true),
            Some(_) => {
                (write.outcome, is_usable) = match last_reply(vec!["WAIT 1 500".into()]) {
                    Some(Reply::Integer(1..)) => (Outcome::Confirmed, true),
                    reply => (Outcome::Answered, reply == Some(Reply::Integer(0))),
                }
            }
        }
        self.writes.lock().unwrap().push(write);
        is_usable
    }
}
