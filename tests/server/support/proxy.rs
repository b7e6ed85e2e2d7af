//! Stands between a replica and its primary, to stall or cut links. A link is named by the primary's shard.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::{Server, eventually};

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` turns new connections away.
    target: Option<u16>,
    links: Vec<Link>,
    byte_limit: Option<usize>,
    has_ended: bool,
}

struct Link {
    replica: Arc<TcpStream>,
    primary: Arc<TcpStream>,
    shard: Option<usize>,
    delivered: usize,
    stalled: bool,
    is_open: bool,
    lingers: bool,
}

impl Link {
    fn cut(&mut self) {
        self.is_open = false;
        let _ = self.replica.shutdown(Shutdown::Both);
        if !self.lingers {
            let _ = self.primary.shutdown(Shutdown::Both);
        }
    }
}

impl Proxy {
    pub fn to(primary: &Server) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        proxy.connect_to(primary);
        let shared = proxy.shared.clone();
        thread::spawn(move || shared.accept_all(&listener));
        proxy
    }

    /// Where new links go.
    pub fn connect_to(&self, primary: &Server) {
        self.shared.change(|state| state.target = Some(primary.port));
    }

    pub fn refuse_new_links(&self) {
        self.shared.change(|state| state.target = None);
    }

    /// Cuts all links, and refuses new ones until `connect_to`.
    pub fn disconnect(&self) {
        self.refuse_new_links();
        self.shared.change(|state| state.links.iter_mut().for_each(Link::cut));
    }

    /// Holds back what the primary sends on one link.
    pub fn stall(&self, shard: usize) {
        self.change_link(shard, |link| link.stalled = true);
    }

    pub fn release(&self, shard: usize) {
        self.change_link(shard, |link| link.stalled = false);
    }

    pub fn cut(&self, shard: usize) {
        self.change_link(shard, Link::cut);
    }

    /// How many bytes one link has carried to the replica.
    pub fn delivered(&self, shard: usize) -> usize {
        self.change_link(shard, |link| link.delivered)
    }

    /// Stalls each link, present or future, once it has carried this much to the replica.
    pub fn stall_after(&self, bytes: usize) {
        self.shared.change(|state| state.byte_limit = Some(bytes));
    }

    /// Waits until a link has reached the limit of `stall_after`.
    pub fn await_stall(&self) {
        eventually("a link reaches its limit", || {
            self.shared.change(|state| state.links.iter().any(|link| state.is_at_limit(link)))
        });
    }

    /// Ends every stall.
    pub fn resume(&self) {
        self.shared.change(|state| {
            state.byte_limit = None;
            state.links.iter_mut().for_each(|link| link.stalled = false);
        });
    }

    /// Closes the replica's end of every link, while the primary's end stays open.
    pub fn abandon_links(&self) {
        self.shared.change(|state| {
            state.links.iter_mut().for_each(|link| link.lingers = true);
            state.links.iter_mut().for_each(Link::cut);
        });
    }

    fn change_link<T>(&self, shard: usize, change: impl FnOnce(&mut Link) -> T) -> T {
        let is_wanted = |link: &&mut Link| link.is_open && link.shard == Some(shard);
        self.shared.change(|state| state.links.iter_mut().find(is_wanted).map(change)).expect("it has a link")
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.disconnect();
        self.shared.change(|state| state.has_ended = true);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl State {
    fn is_at_limit(&self, link: &Link) -> bool {
        self.byte_limit.is_some_and(|limit| link.delivered >= limit)
    }
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
        result
    }

    fn accept_all(self: Arc<Self>, listener: &TcpListener) {
        for replica in listener.incoming().flatten().map(Arc::new) {
            let mut state = self.state.lock().unwrap();
            if state.has_ended {
                return;
            }
            let Some(Ok(primary)) = state.target.map(|port| TcpStream::connect(("127.0.0.1", port))) else {
                continue;
            };
            let (primary, index) = (Arc::new(primary), state.links.len());
            for (from, to, is_downstream) in [(&primary, &replica, true), (&replica, &primary, false)] {
                let (shared, from, to) = (self.clone(), from.clone(), to.clone());
                thread::spawn(move || shared.pump(index, &from, &to, is_downstream));
            }
            let (stalled, is_open, lingers) = (false, true, false);
            state.links.push(Link { replica, primary, shard: None, delivered: 0, stalled, is_open, lingers });
        }
    }

    fn pump(&self, index: usize, mut from: &TcpStream, mut to: &TcpStream, is_downstream: bool) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let is_held = |state: &mut State| {
                let link = &state.links[index];
                is_downstream && link.is_open && (link.stalled || state.is_at_limit(link))
            };
            let mut state = self.changed.wait_while(self.state.lock().unwrap(), is_held).unwrap();
            let link = &mut state.links[index];
            link.shard = link.shard.or_else(|| shard_in_handshake(&buffer[..len]));
            link.delivered += if is_downstream { len } else { 0 };
            drop(state);
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        self.change(|state| state.links[index].cut());
    }
}

/// The first link learns its shard from the primary's grant, and the others name theirs as they join.
fn shard_in_handshake(bytes: &[u8]) -> Option<usize> {
    match String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>()[..] {
        [_, "full" | "partial", _, _, shard, ..] | [_, _, "REPLSYNC", _, "JOIN", .., shard] => {
            shard.parse().ok()
        }
        _ => None,
    }
}
