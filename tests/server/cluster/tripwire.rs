//! Proxies through which servers reach one another. They stop a move at a chosen step, and cut a server off.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::support::{eventually, fixed_port};

/// What is on its way between the source and the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Begin,
    Put,
    /// The first, which follows the copy.
    Sync,
    /// The slots are frozen.
    BeforeCommit,
    /// The target has taken them, and the source has yet to hear.
    AfterCommit,
}

#[derive(Default)]
pub struct Wires(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    armed: Option<Step>,
    is_tripped: bool,
    /// The address that each server dials from, by its port.
    sources: HashMap<u16, IpAddr>,
    cut_off: Option<u16>,
    proxies: Vec<u16>,
    has_ended: bool,
}

impl Wires {
    /// Gives the options of the server that is to have this port.
    pub fn lay(&self, port: u16) -> String {
        let (proxy, shared) = (fixed_port(), self.0.clone());
        let (listener, mut state) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, proxy)).unwrap(), self.0.state.lock().unwrap());
        let source = Ipv4Addr::new(127, 0, 0, 2 + state.sources.len() as u8);
        state.sources.insert(port, source.into());
        state.proxies.push(proxy);
        thread::spawn(move || shared.accept_all(&listener, port));
        format!(
            "--replica-announce-ip 127.0.0.1 --replica-announce-port {proxy} --cluster-announce-port {port} --bind-source-addr {source} --protected-mode no"
        )
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.0.state.lock().unwrap());
        self.0.changed.notify_all();
        result
    }

    pub fn arm(&self, step: Step) {
        self.change(|state| state.armed = Some(step));
    }

    #[track_caller]
    pub fn await_trip(&self) {
        eventually("the move reaches its step", || self.change(|state| state.is_tripped));
    }

    pub fn release(&self) {
        self.change(|state| state.is_tripped = false);
    }

    /// What it and the other servers send one another is held, until `None`. Clients and etcd still reach it.
    pub fn cut_off(&self, port: Option<u16>) {
        self.change(|state| state.cut_off = port);
    }
}

impl Drop for Wires {
    fn drop(&mut self) {
        let proxies = self.change(|state| {
            (state.has_ended, state.is_tripped, state.cut_off) = (true, false, None);
            state.proxies.clone()
        });
        // Wakes the threads that accept.
        proxies.into_iter().for_each(|port| drop(TcpStream::connect((Ipv4Addr::LOCALHOST, port))));
    }
}

impl Shared {
    fn accept_all(self: Arc<Self>, listener: &TcpListener, port: u16) {
        for caller in
            listener.incoming().flatten().take_while(|_| !self.state.lock().unwrap().has_ended).map(Arc::new)
        {
            let (Ok(server), Ok(from)) =
                (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map(Arc::new), caller.peer_addr())
            else {
                continue;
            };
            let has_committed = Arc::new(AtomicBool::new(false));
            for (ends, is_request) in [([caller.clone(), server.clone()], true), ([server, caller], false)] {
                let (shared, has_committed) = (self.clone(), has_committed.clone());
                thread::spawn(move || shared.pump(&ends, (from.ip(), port), is_request, &has_committed));
            }
        }
    }

    fn pump(
        &self,
        ends: &[Arc<TcpStream>; 2],
        (caller, port): (IpAddr, u16),
        is_request: bool,
        has_committed: &AtomicBool,
    ) {
        let ([mut from, mut to], mut buffer) = (ends.each_ref().map(|end| &**end), vec![0; 64 * 1024]);
        let _ = to.set_nodelay(true);
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let has = |text: &str| {
                is_request && memchr::memmem::find(&buffer[..len.min(200)], text.as_bytes()).is_some()
            };
            let steps = [
                ("{\"begin\"", Step::Begin),
                ("{\"put\"", Step::Put),
                ("\"sync\"", Step::Sync),
                ("{\"commit\"", Step::BeforeCommit),
            ];
            let step = steps.into_iter().find(|(text, _)| has(text)).map(|(_, step)| step);
            let step = step
                .or_else(|| (!is_request && has_committed.swap(false, SeqCst)).then_some(Step::AfterCommit));
            has_committed.fetch_or(step == Some(Step::BeforeCommit), SeqCst);
            let mut state = self.state.lock().unwrap();
            let has_tripped = state.armed.take_if(|armed| Some(*armed) == step).is_some();
            state.is_tripped |= has_tripped;
            let is_held = |state: &mut State| {
                has_tripped && state.is_tripped
                    || state.cut_off.is_some_and(|lost| lost == port || state.sources[&lost] == caller)
            };
            drop(self.changed.wait_while(state, is_held));
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }
}
