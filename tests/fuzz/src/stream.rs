//! A replica's end of its links. There is no socket.

use std::net::SocketAddr;

use quorate::base::time::Moment;
use quorate::base::{ClientId, Offset};
use quorate::config::Config;
use quorate::control::ServerState;
use quorate::net::{Address, Endpoint, Network, Peer, SocketId};
use quorate::protocol::{Input, Output};
use quorate::replication::handshake::{Answer, Grant};
use quorate::replication::redis::{Buffer, Cutter, Framing, take_line};
use quorate::replication::wire::Ack;
use quorate::replication::{Follower, FollowerTask, LogMarks};

use crate::text::Requests;
use crate::values::Store;

const NOW: Moment = Moment(1);

#[derive(Default)]
pub(crate) struct Void {
    sockets: usize,
}

impl Network for Void {
    fn dial(&mut self, _: &Endpoint) -> SocketId {
        self.sockets += 1;
        self.sockets - 1
    }

    fn send(&mut self, _: SocketId, output: &mut Output) {
        output.clear();
    }

    fn set_reading(&mut self, _: SocketId, _: bool) {}

    fn close(&mut self, _: SocketId) {}
}

/// The first byte chooses a full or a partial sync over two links. Then come pieces, each after a byte that
/// gives its link and its length.
pub fn replication(input: &[u8]) {
    thread_local!(static SERVER: ServerState = ServerState::new(Config::new(), NOW, &mut fastrand::Rng::with_seed(0)));
    let _ = (Grant::parse(input), Answer::parse(input), input.first_chunk().copied().map(Ack::decode));
    let Some((&choice, mut input)) = input.split_first() else { return };
    let mut follower = Follower::new(Endpoint { host: "primary".into(), port: 1 });
    let (mut void, mut store) = (Void::default(), Store::new());
    let start = SERVER.with(|state| {
        follower.dial_if_due(&state.as_local(Offset(0)), || ClientId(1), &mut void, NOW);
        state.position(Offset(0))
    });
    let address = Address::Ip(SocketAddr::from(([127, 0, 0, 1], 1)));
    let sync = ["full", "partial"][usize::from(choice % 2)];
    for (link, greeting) in [format!("+1 {sync} 7 2 0 {start}\r\n"), "+OK\r\n".into()].iter().enumerate() {
        follower.handle_connected(link, Peer { remote: address, local: address, fd: 0 }, NOW);
        follower.handle_bytes(link, greeting.as_bytes(), &mut void, NOW);
    }
    assert_eq!(void.sockets, 2, "the greeting is accepted");
    while let Some(&lead) = input.split_off_first() {
        let piece = input.split_off(..input.len().min(usize::from(lead / 2))).unwrap();
        follower.handle_bytes(usize::from(lead % 2), piece, &mut void, NOW);
        while let Some(task) = follower.poll_task(&mut void, NOW) {
            if let FollowerTask::Apply(delivery) = task {
                delivery
                    .frames
                    .iter()
                    .for_each(|frame| store.apply(frame.effects(), delivery.reaches.is_none()));
            }
            follower.handle_task_done();
            follower.acknowledge(LogMarks { kept: Some(Offset::MAX), synced: None });
        }
        follower.flush(&mut void, NOW);
    }
    store.check();
}

/// What follows a Redis primary's answer to `PSYNC`: its steps, each as its commands, and the file before them.
fn read_in_pieces(stream: &[u8], piece: usize) -> (Vec<u8>, Vec<Requests>) {
    let (mut input, mut cutter): (Buffer, _) = (Input::default(), Cutter::default());
    let (mut framing, mut has_file, mut file, mut steps) = (None, false, Vec::new(), Vec::new());
    for bytes in stream.chunks(piece) {
        input.put(bytes);
        if framing.is_none() {
            match take_line(&mut input) {
                Ok(None) => continue,
                Ok(Some(line)) if let Some(parsed) = Framing::parse(&line) => framing = Some(parsed),
                _ => break,
            }
        }
        if let Some(framing) = framing.as_mut().filter(|_| !has_file) {
            let (bytes, is_last) = framing.take(&mut input);
            file.extend(bytes);
            has_file = is_last;
        }
        if !has_file {
            continue;
        }
        loop {
            let batch = match cutter.cut(&mut input) {
                Ok(Some(batch)) => batch,
                Ok(None) => break,
                Err(_) => return (file, steps),
            };
            steps.extend(
                (0..batch.steps()).map(|step| {
                    batch.commands_of(step).map(|words| words.map(Vec::from).collect()).collect()
                }),
            );
        }
    }
    (file, steps)
}

/// It reads the same however it arrives. The first byte is the size of the pieces.
pub fn redis_stream(input: &[u8]) {
    let Some((&piece, stream)) = input.split_first() else { return };
    assert_eq!(read_in_pieces(stream, usize::from(piece) + 1), read_in_pieces(stream, input.len()));
}
