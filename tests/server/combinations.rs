//! Features that must keep working while another one is in use.

use std::io::{self, Write};
use std::net::Shutdown;
use std::thread;

use crate::support::*;

/// Runs `action` while each of the clients sends `line` over and over, without waiting for replies.
fn while_flooding(clients: &[Client], line: &str, action: impl FnOnce()) {
    struct HangUp<'a>(&'a Client);
    impl Drop for HangUp<'_> {
        fn drop(&mut self) {
            let _ = self.0.socket().shutdown(Shutdown::Both);
        }
    }

    let requests = format!("{line}\r\n").repeat(1000);
    thread::scope(|scope| {
        let _hang_ups: Vec<_> = clients.iter().map(HangUp).collect();
        for client in clients {
            scope.spawn(|| while client.socket().write_all(requests.as_bytes()).is_ok() {});
            scope.spawn(|| io::copy(&mut client.socket(), &mut io::sink()));
        }
        action();
    });
}

#[test]
fn full_syncs_and_sweeps_go_on_while_every_shard_runs_scripts() {
    let primary = Server::start(4);
    fill(&primary, "key", 5000, 200);
    let clients: Vec<_> = (0..4).map(|shard| primary.client_on(shard)).collect();
    while_flooding(&clients, "EVAL_RO 'for i = 1, 200 do end' 0", || {
        let mut client = primary.client();
        client.pipeline((0..100).map(|number| format!("SET brief:{number} 1 PX 50")));
        client.check_eventually("DBSIZE", "5000");
        primary.replica(1).check("DBSIZE", "5000");
    });
}

#[test]
fn a_run_of_barriers_on_one_shard_does_not_shut_out_another() {
    const BARRIERS: usize = 100;
    let server = Server::start(2);
    let mut clients = [0, 1].map(|shard| server.client_on(shard));
    let commands_so_far = |info: Reply| -> u64 {
        let info = info.to_string();
        let (_, rest) = info.split_once("total_commands_processed:").unwrap();
        rest.lines().next().unwrap().parse().unwrap()
    };
    for _ in 0..10 {
        for client in &mut clients {
            client.send_all(["BLPOP start 0"].into_iter().chain(["INFO stats"; BARRIERS]));
        }
        server.await_info("blocked_clients", "2");
        server.check("RPUSH start go go", "2");
        let [first, second] = clients.each_mut().map(|client| {
            client.expect("[start, go]");
            (0..BARRIERS).map(|_| commands_so_far(client.read())).collect::<Vec<_>>()
        });
        let waits = first.windows(2).chain(second.windows(2)).map(|pair| pair[1] - pair[0]);
        let longest = waits.chain([first[0].abs_diff(second[0])]).max().unwrap();
        assert!(longest < 20, "a command waited for {longest} others");
    }
}

#[test]
fn a_full_sync_wakes_a_reader_that_is_blocked_on_the_replica() {
    for shards in SHARD_COUNTS {
        let (first, second) = (Server::start(1), Server::start(1));
        second.check("XADD events 1-1 kind new", "1-1");
        let replica = first.replica(shards);
        let mut reader = replica.client();
        reader.send("XREAD BLOCK 0 STREAMS events 0");
        replica.await_info("blocked_clients", "1");
        replica.follow(second.port);
        reader.expect("[[events, [[1-1, [kind, new]]]]]");
    }
}
