//! TLS for clients, replication and `MIGRATE`, against clients that are built on OpenSSL.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use rcgen::{ExtendedKeyUsagePurpose, date_time_ymd};

use crate::applications::run_script;
use crate::lifecycle::assert_fails_in_one_line;
use crate::support::*;

/// With a plain port too, through which the test looks inside.
fn start(shards: usize, authority: &Authority, options: &str) -> (Server, u16) {
    let files = authority.server_options();
    let server = Server::start_with(shards, &format!("--port any --tls-port any {files} {options}"));
    let port = server.client().call("CONFIG GET tls-port").items()[1].to_string().parse().unwrap();
    (server, port)
}

/// `trusted` is the authority that it checks the server against.
fn cli(port: u16, trusted: &Authority, rest: &str) -> String {
    output_of(redis_program(
        "redis-cli",
        &format!("-p {port} --tls --cacert {} {rest}", trusted.path("ca.crt")),
    ))
}

fn replica_of(port: u16, shards: usize, authority: &Authority, options: &str) -> (Server, u16) {
    start(shards, authority, &format!("--replicaof 127.0.0.1 {port} --tls-replication yes {options}"))
}

#[test]
fn real_clients_work_over_tls() {
    let authority = Authority::new();
    let (server, port) = start(2, &authority, "");
    for script in ["redis_py_tls.py", "ioredis_tls.js"] {
        run_script(script, &[("PORT", port.to_string()), ("CERTIFICATES", authority.path(""))]);
    }
    let (ca, identity) = (authority.path("ca.crt"), authority.identity("client"));
    let load = format!("-p {port} --tls --cacert {ca} {identity} -q -c 10 -P 16 -n 16000 INCR hits");
    assert!(output_of(redis_program("redis-benchmark", &load)).contains("requests per second"));
    assert!(server.client().call("GET hits").to_string().parse::<u32>().unwrap() >= 16_000);
    server.await_info("connected_clients", "1");
}

#[test]
fn a_client_certificate_is_checked_as_tls_auth_clients_says() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    authority.issue("expired", |params| params.not_after = date_time_ymd(2001, 1, 1));
    let (server, port) = start(1, &authority, "");
    let identities = [
        authority.identity("client"),
        String::new(),
        stranger.identity("client"),
        authority.identity("expired"),
    ];
    for (setting, admitted) in
        [("yes", [true, false, false, false]), ("optional", [true, true, false, false]), ("no", [true; 4])]
    {
        server.check(&format!("CONFIG SET tls-auth-clients {setting}"), "OK");
        let got = identities
            .each_ref()
            .map(|identity| cli(port, &authority, &format!("{identity} PING")) == "PONG");
        assert_eq!(got, admitted, "{setting}");
    }
    assert!(server.process.output().contains("peer sent no certificates"));
}

#[test]
fn a_directory_of_authorities_is_trusted_under_hashed_names_only() {
    let (authority, hashed, loose) = (Authority::new(), Authority::new(), Authority::new());
    fs::copy(hashed.path("ca.crt"), authority.path("0a1b2c3d.0")).unwrap();
    fs::copy(loose.path("ca.crt"), authority.path("retired.crt")).unwrap();
    let (_server, port) = start(1, &authority, &format!("--tls-ca-cert-dir {}", authority.path("")));
    let is_admitted =
        |of: &Authority| cli(port, &authority, &format!("{} PING", of.identity("client"))) == "PONG";
    assert_eq!([&authority, &hashed, &loose].map(is_admitted), [true, true, false]);
}

#[test]
fn versions_and_ciphers_are_those_that_were_allowed() {
    let authority = Authority::new();
    let (server, port) =
        start(1, &authority, "--tls-auth-clients no --tls-ciphersuites TLS_AES_128_GCM_SHA256");
    let works = |offer: &str| cli(port, &authority, &format!("{offer} PING")) == "PONG";
    assert!(works("--tls-ciphersuites TLS_AES_128_GCM_SHA256"));
    assert!(!works("--tls-ciphersuites TLS_AES_256_GCM_SHA384"));
    server.check("CONFIG SET tls-protocols TLSv1.2 tls-ciphers ECDHE-ECDSA-CHACHA20-POLY1305", "OK");
    assert!(works("--tls-ciphers ECDHE-ECDSA-CHACHA20-POLY1305"));
    assert!(!works("--tls-ciphers ECDHE-ECDSA-AES128-GCM-SHA256"));
    assert!(server.client().call("CONFIG SET tls-protocols TLSv1.1").to_string().contains("only TLSv1.2"));
}

#[test]
fn certificates_are_reloaded_from_the_same_paths_only() {
    let (old, new) = (Authority::new(), Authority::new());
    let (primary, port) = start(2, &old, "");
    let (replica, _) = replica_of(port, 1, &old, "");
    primary.check("WAIT 1 0", "1");
    let reload = |path: String| primary.client().call(format!("CONFIG SET tls-cert-file {path}")).to_string();
    let trusts = |of: &Authority| cli(port, of, &format!("{} PING", of.identity("client"))) == "PONG";

    assert!(reload(new.path("server.crt")).contains("only the same path"));
    fs::copy(new.path("server.crt"), old.path("server.crt")).unwrap();
    assert!(reload(old.path("server.crt")).contains("its own key"));
    assert_eq!([&old, &new].map(trusts), [true, false], "a failed reload changes nothing");
    for file in ["server.key", "ca.crt"] {
        fs::copy(new.path(file), old.path(file)).unwrap();
    }
    assert_eq!(reload(old.path("server.crt")), "OK");
    assert!(trusts(&new) && cli(port, &new, &format!("{} PING", old.identity("client"))) != "PONG");
    primary.check("SET after reload", "OK");
    replica.client().check_eventually("GET after", "reload");
    assert_eq!(primary.syncs(), (1, 0), "the links stayed");
}

#[test]
fn replication_runs_over_tls_across_shards_and_down_a_chain() {
    let authority = Authority::new();
    let (primary, port) = start(4, &authority, "");
    fill(&primary, "bulk", 40, 300_000);
    let (replica, replica_port, last) = while_writing(&primary, || {
        let (replica, replica_port) = replica_of(port, 3, &authority, "");
        replica.await_info("master_link_status", "up");
        let (last, _) = replica_of(replica_port, 1, &authority, "--tls-protocols TLSv1.2");
        last.await_info("master_link_status", "up");
        primary.check("CLIENT KILL TYPE replica", "1");
        primary.await_info("sync_partial_ok", "1");
        (replica, replica_port, last)
    });
    primary.check("WAIT 1 0", "1");
    assert!(primary.info("slave0").contains(&format!("port={replica_port},")), "it announces its TLS port");
    last.await_info("master_repl_offset", &primary.info("master_repl_offset"));
    assert!(dump(&primary) == dump(&replica) && dump(&primary) == dump(&last));
    assert_eq!(primary.syncs(), (1, 1));
}

#[test]
fn a_replica_checks_its_primary_and_presents_its_client_certificate() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (primary, port) = start(1, &authority, "");
    authority
        .issue("server", |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    let client =
        format!("--tls-client-cert-file {0}.crt --tls-client-key-file {0}.key", authority.path("client"));
    for (trusted, options, complaint) in [
        (&stranger, client.clone(), "UnknownIssuer"),
        (&authority, format!("{client} --tls-expected-peer-name elsewhere"), "not valid for name"),
        (&authority, String::new(), "received fatal alert"),
    ] {
        let (mut replica, _) = replica_of(port, 1, trusted, &options);
        replica.process.await_output(complaint).expect("it runs on");
    }
    assert_eq!(primary.syncs(), (0, 0));
    let _replica = replica_of(port, 1, &authority, &format!("{client} --tls-expected-peer-name localhost"));
    primary.check("WAIT 1 0", "1");
}

#[test]
fn a_pipeline_of_large_replies_is_served_over_tls() {
    let authority = Authority::new();
    let (server, port) = start(2, &authority, "--tls-auth-clients no");
    fill(&server, "key", 1, 3_000_000);
    let load =
        format!("-p {port} --tls --cacert {} -q -c 1 -P 100 -n 100 GET key:0", authority.path("ca.crt"));
    assert!(output_of(redis_program("redis-benchmark", &load)).contains("requests per second"));
    assert_eq!(server.number("client_output_buffer_limit_disconnections"), 0);
}

#[test]
fn migrate_follows_tls_cluster() {
    let authority = Authority::new();
    let ((source, _), (target, port)) = (start(1, &authority, "--tls-cluster yes"), start(1, &authority, ""));
    fill(&source, "key", 1, 10_000_000);
    source.check(&format!("MIGRATE 127.0.0.1 {port} key:0 0 30000"), "OK");
    target.check("STRLEN key:0", "10000000");
}

#[test]
fn port_0_beside_a_tls_port_opens_no_plain_port() {
    let authority = Authority::new();
    let server =
        Server::start_with(1, &format!("--bind 127.0.0.1 --tls-port any {}", authority.server_options()));
    assert!(server.process.output().contains(&format!("connections on 127.0.0.1:{} (TLS)\n", server.port)));
    let ask = |request| cli(server.port, &authority, &format!("{} {request}", authority.identity("client")));
    assert_eq!(ask("CONFIG GET port"), "port\n0");
    assert!(ask("INFO server").contains(&format!("tcp_port:{}", server.port)));
}

#[test]
fn a_peer_that_does_not_speak_tls_harms_only_itself() {
    let authority = Authority::new();
    let (server, port) = start(1, &authority, "--tls-auth-clients no");
    let endless_hello = [&[22, 3, 1, 0x40, 0, 1, 0xff, 0xff, 0xff][..], &[0; 0x3ffc]].concat();
    for bytes in [&b"SET plain 1\r\n"[..], &[23, 3, 3, 0, 1, 0], &endless_hello] {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        let mut record_type = [0];
        socket.read_exact(&mut record_type).unwrap();
        assert_eq!(record_type, [21], "an alert");
    }
    server.await_info("connected_clients", "1");
    assert_eq!(cli(port, &authority, "DBSIZE"), "0");
}

#[test]
fn a_tls_client_past_maxclients_hears_why_and_a_silent_one_is_let_go() {
    let authority = Authority::new();
    let (server, port) = start(1, &authority, "--tls-auth-clients no");
    let mut only = server.client();
    only.check("CONFIG SET maxclients 1", "OK");
    poll(|| {
        Some(cli(port, &authority, "PING")).filter(|said| said.contains("max number of clients")).ok_or("no")
    });
    let mut silent = TcpStream::connect(("127.0.0.1", port)).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    silent.read_to_end(&mut Vec::new()).expect("it is closed");
    only.check("PING", "PONG");
}

#[test]
fn unusable_tls_settings_stop_the_start() {
    let authority = Authority::new();
    let [cert, key, other_key, dir] =
        ["server.crt", "server.key", "client.key", ""].map(|file| authority.path(file));
    let pair = format!("--tls-cert-file {cert} --tls-key-file {key}");
    for (options, cause, cure) in [
        (String::new(), "certificate and its key", "set tls-cert-file"),
        (pair.clone(), "nothing to check", "tls-auth-clients no"),
        (format!("{pair} --tls-ca-cert-dir {dir}"), "tls-ca-cert-dir", "openssl rehash"),
        (format!("{pair} --tls-ca-cert-file missing"), "tls-ca-cert-file", "No such file"),
        (format!("{pair} --tls-key-file {cert}"), "tls-key-file", "unencrypted"),
        (format!("{pair} --tls-auth-clients no --tls-key-file {other_key}"), "tls-key-file", "its own key"),
        ("--tls-ciphers ALL:!AES128".into(), "tls-ciphers", "list ciphers"),
    ] {
        assert_fails_in_one_line(quorate(&format!("--port 0 --tls-port any {options}")), cause, cure);
    }
}

#[test]
fn a_promoted_replica_catches_up_over_tls_with_its_password() {
    let (authority, access) = (
        Authority::new(),
        "--user default on nopass ~* &* +@all -psync --user copy on >secret +psync --masteruser copy --masterauth secret",
    );
    let (mut primary, port) = start(2, &authority, access);
    let [(behind, _), (ahead, _)] = [3, 1].map(|shards| replica_of(port, shards, &authority, access));
    let mut c = primary.client();
    c.check("SET shared 1", "OK");
    c.check("WAIT 2 0", "2");
    behind.check("CONFIG SET masterauth wrong catch-up-timeout 20000", "OK");
    behind.check("CLIENT KILL TYPE master", "1");
    behind.await_info("master_link_status", "down");
    c.check("SET confirmed 1", "OK");
    c.check("WAIT 1 0", "1");
    primary.process.kill();
    behind.check("CONFIG SET masterauth secret", "OK");
    behind.promote();
    behind.check("GET confirmed", "1");
    assert_eq!(ahead.syncs(), (0, 1));
}
