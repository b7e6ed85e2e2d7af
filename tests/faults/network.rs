//! Proxies that stand before each server, to cut parties off from one another and to stall single links.
//!
//! All connections come from one address, so each party logs in as a user of its own, and is known by that.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::thread;

use crate::support::eventually;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Server(usize),
    Sentinels,
}

impl Party {
    pub const ALL: [Party; 4] = [Party::Server(0), Party::Server(1), Party::Server(2), Party::Sentinels];

    pub fn user(self) -> String {
        match self {
            Party::Server(index) => format!("party-{index}"),
            Party::Sentinels => "party-sentinels".into(),
        }
    }

    fn named_in(bytes: &[u8]) -> Option<Party> {
        Party::ALL.into_iter().find(|party| memchr::memmem::find(bytes, party.user().as_bytes()).is_some())
    }
}

pub struct Network {
    /// Where each server is reached by the other parties.
    pub ports: [u16; 3],
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Where each server really listens.
    targets: [OnceLock<u16>; 3],
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    connections: Vec<Weak<Connection>>,
    cuts: Vec<[Party; 2]>,
    /// The next connection that carries something from the first party to the second is stalled.
    to_stall: Option<[Party; 2]>,
    stalled: Option<Arc<Connection>>,
    has_ended: bool,
}

struct Connection {
    caller: OnceLock<Party>,
    callee: Party,
    caller_end: TcpStream,
    callee_end: TcpStream,
}

impl Connection {
    fn close(&self) {
        let _ = self.caller_end.shutdown(Shutdown::Both);
        let _ = self.callee_end.shutdown(Shutdown::Both);
    }
}

impl State {
    fn holds(&self, connection: &Arc<Connection>) -> bool {
        let is_cut =
            |caller| self.cuts.iter().any(|cut| cut.contains(caller) && cut.contains(&connection.callee));
        connection.caller.get().is_some_and(is_cut)
            || self.stalled.as_ref().is_some_and(|stalled| Arc::ptr_eq(stalled, connection))
    }
}

impl Network {
    pub fn new() -> Network {
        let shared = Arc::<Shared>::default();
        let ports = std::array::from_fn(|server| {
            let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), shared.clone());
            let port = listener.local_addr().unwrap().port();
            thread::spawn(move || shared.accept_all(server, &listener));
            port
        });
        Network { ports, shared }
    }

    pub fn attach(&self, server: usize, port: u16) {
        self.shared.targets[server].set(port).unwrap();
    }

    pub fn server_at(&self, port: u16) -> usize {
        self.ports.iter().position(|&known| known == port).expect("servers are known by their proxies")
    }

    /// Nothing passes between the two sides, not even the end of a connection.
    pub fn cut(&self, side: &[Party], other_side: &[Party]) {
        let pairs = side.iter().flat_map(|&one| other_side.iter().map(move |&other| [one, other]));
        self.shared.change(|state| state.cuts.extend(pairs));
    }

    pub fn stall_one_link(&self, from: Party, to: Party) {
        self.shared.change(|state| state.to_stall = Some([from, to]));
        eventually("a link is stalled", || self.shared.change(|state| state.stalled.is_some()));
    }

    /// What was held back either arrives late, or is lost with its connection.
    pub fn heal(&self, delivers: bool) {
        self.shared.change(|state| {
            let open = state.connections.iter().filter_map(Weak::upgrade);
            open.filter(|connection| !delivers && state.holds(connection)).for_each(|held| held.close());
            (state.cuts, state.to_stall, state.stalled) = Default::default();
        });
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.heal(false);
        self.shared.change(|state| state.has_ended = true);
        // Wakes the threads that accept.
        self.ports.iter().for_each(|&port| drop(TcpStream::connect(("127.0.0.1", port))));
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
        result
    }

    fn accept_all(self: Arc<Self>, server: usize, listener: &TcpListener) {
        for caller_end in listener.incoming().flatten() {
            let mut state = self.state.lock().unwrap();
            if state.has_ended {
                return;
            }
            let dial = |&port| TcpStream::connect(("127.0.0.1", port)).ok();
            let Some(callee_end) = self.targets[server].get().and_then(dial) else { continue };
            let (caller, callee) = (OnceLock::new(), Party::Server(server));
            let connection = Arc::new(Connection { caller, callee, caller_end, callee_end });
            state.connections.retain(|known| known.strong_count() > 0);
            state.connections.push(Arc::downgrade(&connection));
            for is_reply in [false, true] {
                let (shared, connection) = (self.clone(), connection.clone());
                thread::spawn(move || shared.pump(&connection, is_reply));
            }
        }
    }

    fn pump(&self, connection: &Arc<Connection>, is_reply: bool) {
        let Connection { caller, callee, caller_end, callee_end } = &**connection;
        let (mut from, mut to) = if is_reply { (callee_end, caller_end) } else { (caller_end, callee_end) };
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            if !is_reply && caller.get().is_none() {
                Party::named_in(&buffer[..len]).map(|party| caller.set(party));
            }
            let mut state = self.state.lock().unwrap();
            let route = caller.get().filter(|_| is_reply).map(|&caller| [*callee, caller]);
            if state.to_stall.take_if(|wanted| Some(*wanted) == route).is_some() {
                state.stalled = Some(connection.clone());
            }
            drop(self.changed.wait_while(state, |state| state.holds(connection)).unwrap());
            if len == 0 || to.write_all(&buffer[..len]).is_err() {
                return connection.close();
            }
        }
    }
}
