//! Connections gather on one shard under a light load, and move between shards without their clients noticing.

use crate::support::{Client, Server, eventually};

/// Keeps `busy` at work until that many shards serve, and until more connections have moved.
fn set_spread(server: &Server, is_on: bool, shards: usize, mut busy: impl FnMut()) {
    let moved = server.number("connections_moved");
    server.check(&format!("CONFIG SET always-spread {}", if is_on { "yes" } else { "no" }), "OK");
    eventually("connections move", || {
        busy();
        server.number("serving_shards") == shards as i64 && server.number("connections_moved") > moved
    });
}

#[test]
fn a_light_load_is_served_by_one_shard_which_sends_no_messages() {
    let server = Server::start_with(4, "--always-spread no");
    let mut clients: Vec<_> = (0..8).map(|_| server.client()).collect();
    server.check("CONFIG RESETSTAT", "OK");
    for round in 0..50 {
        clients.iter_mut().for_each(|client| client.check(format!("SET key:{round} value"), "OK"));
    }
    assert_eq!((server.number("serving_shards"), server.number("connections_moved")), (1, 0));
    // A shard that is awake for its tick cannot be borrowed from.
    assert!(server.number("batches_alone") > server.number("batches_divided"));
}

#[test]
fn a_connection_that_moves_keeps_its_state_its_order_and_its_place_in_the_list() {
    let server = Server::start_with(4, "--sync-replicas 1");
    let _replica = server.replica(2);
    let mut clients: Vec<Client> = (0..8).map(|_| server.client()).collect();
    for (index, client) in clients.iter_mut().enumerate() {
        client.pipeline([
            format!("SELECT {index}"),
            format!("CLIENT SETNAME mover-{index}"),
            "WATCH watched".into(),
        ]);
    }
    let mut subscriber = server.client_on(3);
    subscriber.check("SUBSCRIBE news", "[subscribe, news, 1]");
    let mut count = 0;
    for (is_on, shards) in [(false, 1), (true, 4), (false, 1)] {
        set_spread(&server, is_on, shards, || {
            // The last command is split, so that half of it moves with the connection.
            clients
                .iter_mut()
                .for_each(|client| client.send_bytes("INCR n\r\nINCR n\r\n*2\r\n$4\r\nINCR\r\n$1"));
            for client in &mut clients {
                (1..=2).for_each(|step| client.expect(&(count + step).to_string()));
            }
            assert_eq!(server.client().call("CLIENT LIST").to_string().matches("name=mover-").count(), 8);
            for client in &mut clients {
                client.send_bytes("\r\nn\r\n");
                client.expect(&(count + 3).to_string());
            }
            count += 3;
            server.check("PUBLISH news hello", "1");
            subscriber.expect("[message, news, hello]");
        });
    }
    server.check("SET watched 1", "OK");
    for (index, client) in clients.iter_mut().enumerate() {
        let outcome = client.pipeline(["MULTI", "EXEC"])[1].to_string();
        assert_eq!(outcome, if index == 0 { "(nil)" } else { "[]" });
        client.send("BLPOP queue 0");
        let mut pusher = server.client();
        pusher.pipeline([format!("SELECT {index}"), "LPUSH queue job".into()]);
        client.expect("[queue, job]");
    }
}
