//! Statistics, `SLOWLOG`, `LATENCY`, `MONITOR` and the Prometheus endpoint.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use crate::support::*;

/// Runs for at least 30 ms.
const SLOW_SCRIPT: &str = "local began = os.clock() while os.clock() < began + 0.03 do end";

/// Oldest first.
fn slow_commands(client: &mut Client) -> Vec<String> {
    client.call("SLOWLOG GET -1").items().iter().rev().map(|entry| entry.items()[3].to_string()).collect()
}

#[test]
fn the_slow_log_has_each_command_once_in_order_and_abridged() {
    for shards in SHARD_COUNTS {
        let server = Server::start_with(shards, "--slowlog-log-slower-than 0");
        let mut client = server.client();
        // Too large to be run by borrowing, so that it is divided among the shards.
        let (large, many) = ("v".repeat(100_000), (1..=40).map(|key| format!(" {key}")).collect::<String>());
        client.pipeline(["CLIENT SETNAME me", "SLOWLOG RESET"]);
        client.pipeline([format!("MSET a {large} b 2 c 3 d 4"), format!("DEL{many}")]);
        client.pipeline(["MULTI", "INCR b", "EXEC"]);
        let expected = [
            "[slowlog, reset]".into(),
            format!("[mset, a, {}... (99872 more bytes), b, 2, c, 3, d, 4]", &large[..128]),
            format!("[del{}, ... (10 more arguments)]", many[..many.find(" 31").unwrap()].replace(' ', ", ")),
            "[multi]".into(),
            "[incr, b]".into(),
        ];
        assert_eq!(slow_commands(&mut client), expected);
        let newest = client.call("SLOWLOG GET 1").items()[0].items().to_vec();
        assert_eq!(newest[0].integer(), 6);
        assert_eq!(newest[4].to_string(), client.socket().local_addr().unwrap().to_string());
        assert_eq!(newest[5].to_string(), "me");
        client.check("CONFIG SET slowlog-max-len 2", "OK");
        client.check("SLOWLOG LEN", "2");
        client.pipeline(["CONFIG SET slowlog-log-slower-than -1", "SLOWLOG RESET"]);
        client.check("SLOWLOG LEN", "0");
    }
}

#[test]
fn one_slow_call_of_a_quick_command_is_caught() {
    let server = Server::start_with(4, "--slowlog-log-slower-than 1000");
    let mut client = server.client();
    client.check("SETRANGE large 100000000 x", "100000001");
    for round in 0..5 {
        client.check("SLOWLOG RESET", "OK");
        client.pipeline(
            (0..100).map(|index| if index == 50 + round { "BITCOUNT large" } else { "BITCOUNT none" }),
        );
        assert!(slow_commands(&mut client).contains(&"[bitcount, large]".into()));
    }
    client.pipeline([vec!["SLOWLOG RESET", "MULTI"], vec!["INCR n"; 100_000], vec!["EXEC"]].concat());
    assert!(client.call("SLOWLOG LEN").integer() > 0, "a long run of quick commands is slow too");
}

#[test]
fn every_report_gives_a_commands_real_time() {
    let server = Server::start_with(2, "--latency-monitor-threshold 25");
    let (mut client, began) = (server.client(), Instant::now());
    client.check(["EVAL", SLOW_SCRIPT, "0"], "(nil)");
    let (least, most) = (29_000.0, began.elapsed().as_secs_f64() * 1.01e6);
    let number_after = |text: String, label: &str| -> f64 {
        text.split_once(label).unwrap().1.split(',').next().unwrap().parse().unwrap()
    };
    let micros = number_after(server.info("cmdstat_eval"), "usec=");
    assert!((least..most).contains(&micros), "{micros}");
    let median = number_after(server.info("latency_percentiles_usec_eval"), "p50=");
    assert!((median / micros - 1.0).abs() < 0.07, "{median}");
    assert_eq!(
        client
            .call("SLOWLOG GET -1")
            .items()
            .iter()
            .filter(|entry| entry.items()[2].integer() == micros as i64)
            .count(),
        1
    );
    let bound = (micros as u64 * 1000).next_power_of_two() / 1000;
    client.check("LATENCY HISTOGRAM eval nope", &format!("[eval, [calls, 1, histogram_usec, [{bound}, 1]]]"));

    let spike = client.call("LATENCY LATEST").items()[0].items().to_vec();
    assert_eq!(spike[0].to_string(), "command");
    assert!(spike[3].integer() >= micros as i64 / 1000);
    assert!(!client.call("LATENCY HISTORY command").items().is_empty());
    for request in ["LATENCY DOCTOR", "LATENCY GRAPH command"] {
        assert!(client.call(request).to_string().starts_with("command - high "));
    }
    client.check("CONFIG SET latency-monitor-threshold 0", "OK");
    client.check("LATENCY RESET command", "1");
    client.check("LATENCY HISTORY command", "[]");
}

#[test]
fn a_divided_command_counts_once() {
    let server = Server::start(4);
    let (mut client, large) = (server.client(), "v".repeat(100_000));
    client.pipeline(vec![format!("MSET a {large} b 2 c 3 d 4"); 7]);
    assert!(server.info("cmdstat_mset").starts_with("calls=7,"));
    assert!(client.call("LATENCY HISTOGRAM mset").to_string().starts_with("[mset, [calls, 7,"));
    client.pipeline(["CONFIG SET latency-tracking no", "CONFIG RESETSTAT", "GET b"]);
    client.check("LATENCY HISTOGRAM", "[]");
}

/// Without its time.
fn next_line(monitor: &mut Client) -> String {
    monitor.read().to_string().split_once(' ').unwrap().1.into()
}

#[test]
fn monitor_shows_what_redis_shows() {
    let [theirs, ours] = [Server::redis(), Server::start(3)].map(|server| {
        let (mut monitor, mut client) = (server.client(), server.client());
        monitor.check("MONITOR", "OK");
        client.call([&b"set"[..], b"k", b"\"'\\\r\n\t\x07\x08\x00\xff"]);
        client.pipeline(["select 2", "multi", "incr a", "ping", "exec", "config get x", "nope", "incr"]);
        client.call("auth a b");
        client.call(["eval", "redis.call('mset', 'a', 1, 'b', 2) return redis.call('time')", "0"]);
        client.pipeline(["client setname me", "lpop a", "blpop q 0.01", "echo end"]);
        let (address, mut lines) = (client.socket().local_addr().unwrap().to_string(), String::new());
        while !lines.ends_with("\"end\"\n") {
            lines += &(next_line(&mut monitor).replace(&address, "client") + "\n");
        }
        assert!(client.call("CLIENT LIST").to_string().contains(" flags=O "));
        while monitor.call("RESET").to_string() != "RESET" {}
        lines
    });
    assert_eq!(ours, theirs);
}

#[test]
fn monitor_shows_the_order_in_which_commands_took_effect() {
    let server = Server::start(4);
    let (mut monitors, writers) = ([0; 2].map(|_| server.client()), [0; 4].map(|_| server.client()));
    monitors.iter_mut().for_each(|monitor| monitor.check("MONITOR", "OK"));
    let keys = [0, 1, 2, 3].map(|shard| key_on("list", shard, 4));
    thread::scope(|scope| {
        for (writer, mut client) in writers.into_iter().enumerate() {
            let keys = &keys;
            scope.spawn(move || {
                for round in 0..50 {
                    client.pipeline(keys.iter().map(|key| format!("RPUSH {key} {writer}-{round}")));
                }
            });
        }
    });
    let [lines, others] = monitors.each_mut().map(|monitor| [0; 800].map(|_| next_line(monitor)));
    assert_eq!(lines, others);
    for key in &keys {
        let pushed: Vec<_> = lines
            .iter()
            .filter(|line| line.contains(&format!("\"{key}\"")))
            .map(|line| line.rsplit('"').nth(1).unwrap())
            .collect();
        server.check(&format!("LRANGE {key} 0 -1"), &format!("[{}]", pushed.join(", ")));
    }
    assert!(next_line(&mut monitors[0]).contains("lrange"));
}

#[test]
fn a_monitor_that_does_not_read_is_dropped() {
    let server = Server::start(2);
    let (mut monitor, mut client, value) = (server.client(), server.client(), vec![0; 1 << 20]);
    monitor.check("MONITOR", "OK");
    (0..30).for_each(|_| client.check([&b"SET"[..], b"k", &value], "OK"));
    server.await_info("client_output_buffer_limit_disconnections", "1");
    assert!(!client.call("CLIENT LIST").to_string().contains("flags=O"));
}

#[test]
fn info_has_what_dashboards_plot() {
    let server = Server::start(2);
    let (mut subscriber, mut client) = (server.client(), server.client());
    subscriber.call("SUBSCRIBE news");
    client.pipeline(["SETRANGE large 50000000 x", "DEL large", "AUTH nobody x", "WATCH a", "MULTI"]);
    client.check(["SET", "a", &"v".repeat(100_000)], "QUEUED");
    for name in ["pubsub_clients", "watching_clients", "acl_access_denied_auth"] {
        assert_eq!(server.number(name), 1, "{name}");
    }
    assert!(server.number("mem_clients_normal") > 100_000 && server.number("used_memory_peak") > 50_000_000);
    assert!(server.number("total_system_memory") > server.number("used_memory_rss"));
    let seconds = |name| server.info(&format!("used_cpu_{name}")).parse::<f64>().unwrap();
    assert!(seconds("user") + seconds("sys") <= seconds("total") + 0.02);
    let mut other = server.client();
    assert_eq!(other.call("MEMORY STATS").items()[0].to_string(), "peak.allocated");
    assert!(other.call("MEMORY DOCTOR").to_string().contains("is in use, and the peak was"));
    assert!(other.call("MEMORY MALLOC-STATS").to_string().starts_with('{'));
    other.check("MEMORY PURGE", "OK");
    other.check("CONFIG RESETSTAT", "OK");
    assert_eq!(server.number("acl_access_denied_auth"), 0);
}

#[test]
fn client_list_has_the_fields_of_redis() {
    let [theirs, ours] = [Server::redis_8(), Server::start(1)].map(|server| {
        let line = server.client().call("CLIENT INFO").to_string();
        line.split(' ').map(|field| field.split('=').next().unwrap().to_owned()).collect::<Vec<_>>()
    });
    // Those that follow count the work of Redis's I/O threads.
    assert_eq!(ours, theirs[..ours.len()]);
    assert_eq!(ours.last().unwrap(), "tot-cmds");
}

/// With the port of its metrics.
fn start_with_metrics() -> (Server, u16) {
    // A free port may be taken before the server binds it.
    let attempt = |_| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut process = Process::spawn(quorate(&format!("--port 0 --shards 2 --metrics-port {port}")));
        let rest = process.await_output("Ready to accept connections on 127.0.0.1:")?;
        Some((Server { port: rest.split(' ').next()?.parse().ok()?, process }, port))
    };
    (0..5).find_map(attempt).expect("it starts")
}

pub fn http(port: u16, request: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Waits until the series that start with `prefix` have these values.
#[track_caller]
fn await_metric(port: u16, prefix: &str, expected: &[&str]) {
    poll(|| {
        let page = http(port, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
        let series = page.lines().filter(|line| line.starts_with(&format!("quorate_{prefix}")));
        let values: Vec<_> = series.filter_map(|line| line.rsplit(' ').next()).collect();
        if values == expected { Ok(()) } else { Err(format!("{prefix} in {page}")) }
    });
}

#[test]
fn metrics_show_waits_lag_and_load() {
    let (primary, port) = start_with_metrics();
    let (replica, mut client) = (primary.replica(1), primary.client());
    client.check("CONFIG RESETSTAT", "OK");
    client.pipeline([format!("SET {} 1", key_on("k", 1, 2)), "WAIT 1 0".into()]);
    await_metric(port, "replica_lag_batches", &["0"]);
    replica.process.pause();
    client.check(format!("SET {} 1", key_on("j", 1, 2)), "OK");
    client.check("WAIT 1 20", "0");
    await_metric(port, &format!("replica_lag_batches{{replica=\"127.0.0.1:{}\"", replica.port), &["1"]);
    await_metric(port, "wait_timeouts_total", &["1"]);
    await_metric(port, "wait_seconds_count", &["2"]);
    await_metric(port, "wait_seconds_bucket{le=\"+Inf\"}", &["2"]);
    await_metric(port, "shard_keys", &["0", "2"]);
    await_metric(port, "link_unsent_bytes", &["0", "0"]);
}

#[test]
fn the_metrics_endpoint_refuses_all_else_and_outlasts_idle_peers() {
    let (server, port) = start_with_metrics();
    assert!(server.process.output().contains(&format!("Serving metrics on http://127.0.0.1:{port}/")));
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n".into(), "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n".into(), "405"),
        ("*1\r\n$4\r\nPING\r\n".into(), "400"),
        (format!("{:a<8192}", "GET /metrics HTTP/1.1\r\nX: "), "431"),
    ] {
        assert!(http(port, &request).starts_with(&format!("HTTP/1.1 {status} ")), "{status}");
    }
    let _idle = [0; 4].map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap());
    await_metric(port, "info", &["1"]);
    assert!(!Server::start(1).process.output().contains("metrics"));
}
