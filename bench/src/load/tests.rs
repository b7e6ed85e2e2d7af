//! The generator against a scripted server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use super::*;

const ONE_SET: Workload = Workload::new(Mode::Set, 1, 1);

/// Serves one connection with the password `sesame`, and sleeps before it answers the first `SET`.
fn server(stall: Duration, login: &[&str]) -> Target {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (socket, mut stall) = (listener.accept().unwrap().0, stall);
        socket.set_nodelay(true).unwrap();
        for line in BufReader::new(&socket).lines().map_while(Result::ok) {
            let reply = match line.as_str() {
                "sesame" => "+OK\r\n",
                "barley" => "-WRONGPASS\r\n",
                "PING" => "+PONG\r\n",
                "SET" => {
                    thread::sleep(std::mem::take(&mut stall));
                    "+OK\r\n"
                }
                _ => continue,
            };
            // The generator hangs up on a wrong reply.
            let _ = (&socket).write_all(reply.as_bytes());
        }
    });
    Target { address, login: login.iter().map(|word| word.to_string()).collect() }
}

#[test]
fn a_fixed_rate_charges_a_stall_to_every_trip_that_it_delayed() {
    let target = server(Duration::from_millis(300), &[]);
    let outcome = Load::random(ONE_SET, 10).run_at(&target, 100.0, Duration::from_millis(200)).unwrap();
    assert_eq!((outcome.operations + outcome.unsent, outcome.latencies.len()), (20, 20));
    assert!(outcome.millis_at(0.0) >= 100.0 && outcome.millis_at(100.0) >= 300.0);
}

#[test]
fn trips_that_were_never_sent_still_count_as_late() {
    let target = server(Duration::from_millis(300), &[]);
    let outcome = Load::random(ONE_SET, 10).run_at(&target, 100.0, Duration::from_millis(100)).unwrap();
    assert!(outcome.unsent >= 9 && outcome.millis_at(0.0) >= 100.0);
    assert_eq!(outcome.latencies.len(), 10);
}

#[test]
fn a_closed_loop_sees_a_stall_that_outlasts_it() {
    let target = server(Duration::from_millis(100), &[]);
    let outcome = Load::random(ONE_SET, 10).run_for(&target, Duration::from_millis(10)).unwrap();
    assert!(outcome.operations == 1 && outcome.millis_at(100.0) >= 100.0);
}

#[test]
fn it_logs_in_and_reports_a_refusal() {
    assert!(Connection::open(&server(Duration::ZERO, &["sesame"])).is_ok());
    let refusal = Connection::open(&server(Duration::ZERO, &["barley"])).err().unwrap();
    assert!(refusal.to_string().contains("-WRONGPASS"), "{refusal}");
}
