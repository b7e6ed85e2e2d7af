//! All hosts on loopback, behind proxies that hold back what is dropped, as TCP would until the fault ends.
//!
//! A member's proxy tells who dials it by the source address. Each member has a proxy of its own for etcd.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::{ARBITER, Direction, Host, MEMBERS, Namespace, Network};

pub struct Proxies {
    /// Bound early, since a member announces its proxy from its start.
    entrances: [TcpListener; 3],
    listening: Vec<SocketAddr>,
    gates: Arc<Gates>,
}

#[derive(Default)]
struct Gates {
    closed: Mutex<Vec<Direction>>,
    changed: Condvar,
    has_ended: AtomicBool,
}

fn source_of(member: Host) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 0, member as u8 + 11)
}

fn dialler_of(socket: &TcpStream) -> Host {
    let is_it = |&member: &Host| socket.peer_addr().is_ok_and(|peer| peer.ip() == source_of(member));
    MEMBERS.into_iter().find(is_it).unwrap_or(ARBITER)
}

fn listen() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

impl Proxies {
    pub fn new() -> Proxies {
        Proxies { entrances: MEMBERS.map(|_| listen()), listening: Vec::new(), gates: Arc::default() }
    }

    fn serve(&mut self, listener: TcpListener, from: Option<Host>, to: Host, port: u16) -> SocketAddr {
        let (address, gates) = (listener.local_addr().unwrap(), self.gates.clone());
        thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !gates.has_ended.load(SeqCst)) {
                let (gates, from) = (gates.clone(), from.unwrap_or_else(|| dialler_of(&caller)));
                thread::spawn(move || gates.relay(&caller, (from, to), port));
            }
        });
        self.listening.push(address);
        address
    }
}

impl Network for Proxies {
    fn ip(&self, _: Host) -> Ipv4Addr {
        Ipv4Addr::LOCALHOST
    }

    fn namespace(&self, _: Host) -> Option<&Namespace> {
        None
    }

    fn settings(&self, host: Host) -> String {
        let Some(entrance) = self.entrances.get(host) else { return String::new() };
        let (source, port) = (source_of(host), entrance.local_addr().unwrap().port());
        format!("bind-source-addr {source}\nreplica-announce-ip 127.0.0.1\nreplica-announce-port {port}")
    }

    fn publish(&mut self, member: Host, port: u16) -> SocketAddr {
        self.serve(self.entrances[member].try_clone().unwrap(), None, member, port)
    }

    fn path_to_arbiter(&mut self, member: Host, port: u16) -> SocketAddr {
        self.serve(listen(), Some(member), ARBITER, port)
    }

    fn drop_only(&mut self, directions: &[Direction]) {
        *self.gates.closed.lock().unwrap() = directions.into();
        self.gates.changed.notify_all();
    }
}

impl Drop for Proxies {
    fn drop(&mut self) {
        self.gates.has_ended.store(true, SeqCst);
        self.drop_only(&[]);
        // Wakes the threads that accept.
        self.listening.iter().for_each(|address| drop(TcpStream::connect(address)));
    }
}

impl Gates {
    fn await_open(&self, direction: Direction) {
        drop(self.changed.wait_while(self.closed.lock().unwrap(), |closed| closed.contains(&direction)));
    }

    fn relay(&self, caller: &TcpStream, (from, to): Direction, port: u16) {
        // A handshake needs both directions.
        self.await_open((from, to));
        self.await_open((to, from));
        let Ok(callee) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
        thread::scope(|scope| {
            scope.spawn(|| self.pump(caller, &callee, (from, to)));
            self.pump(&callee, caller, (to, from));
        });
    }

    fn pump(&self, mut source: &TcpStream, mut sink: &TcpStream, direction: Direction) {
        let _ = sink.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        loop {
            let len = source.read(&mut buffer).unwrap_or(0);
            self.await_open(direction);
            if len == 0 || sink.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = sink.shutdown(Shutdown::Both);
    }
}
