//! Reading redis.conf, and `CONFIG REWRITE`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

const HEAD: &str = "port 0\nshards 1\n";

/// A directory with a config file, `main.conf`. In the files' text, `$DIR` stands for the directory.
pub struct Site(pub TempDir);

impl Site {
    pub fn new(main: &str) -> Site {
        Site(TempDir::new().unwrap()).with("main.conf", main)
    }

    pub fn with(self, name: &str, text: &str) -> Site {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text.replace("$DIR", self.0.path().to_str().unwrap())).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().replace(self.0.path().to_str().unwrap(), "$DIR")
    }

    pub fn command(&self, options: &str) -> Command {
        quorate(&format!("{} {options}", self.path("main.conf").display()))
    }

    pub fn start(&self, options: &str) -> Server {
        Server::run(self.command(options))
    }

    /// The one line with which the start fails.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let mut process = Process::spawn(self.command("--port 0"));
        assert_eq!(process.await_exit().code(), Some(1));
        let output = process.output().replace(self.0.path().to_str().unwrap(), "$DIR");
        assert_eq!(output.lines().count(), 1, "{output}");
        output
    }
}

#[track_caller]
pub fn check_settings(server: &Server, expected: &[(&str, &str)]) {
    for (name, value) in expected {
        server.check(&format!("CONFIG GET {name}"), &format!("[{name}, {value}]"));
    }
}

#[test]
fn a_file_is_read_as_people_write_it() {
    let text = "\u{feff}# it's \"mine\n\n \t# indented\n\tPORT\t0 \nShards '2'\nbind 127.0.0.1  -::1\n\
        repl-backlog-size 2MB\nmaxmemory \"\\x33g\"\nslave-serve-stale-data NO\nrepl-timeout 5\nrepl-timeout 6\n\
        client-output-buffer-limit normal 1k 0 0\nclient-output-buffer-limit pubsub 2kb 1 2\n\
        client-output-buffer-limit slave 3 4 5\nnotify-keyspace-events \"\"\nhash-max-ziplist-entries 7";
    for newline in ["\n", "\r\n", "\r"] {
        let site = Site::new(&text.replace('\n', newline));
        let expected = [
            ("shards", "2"),
            ("repl-backlog-size", "2097152"),
            ("maxmemory", "3000000000"),
            ("replica-serve-stale-data", "no"),
            ("repl-timeout", "6"),
            ("client-output-buffer-limit", "normal 1000 0 0 slave 3 4 5 pubsub 2048 1 2"),
            ("hash-max-listpack-entries", "7"),
        ];
        check_settings(&site.start(""), &expected);
    }
}

#[test]
fn includes_apply_in_order_and_options_come_last() {
    let site = Site::new("repl-timeout 1\ndir $DIR\ninclude conf.d/*\ninclude none/*.conf\nmaxmemory 3gb\n")
        .with("conf.d/b.conf", "repl-timeout 3\nmaxmemory 1\ninclude \"$DIR/with space\"")
        .with("conf.d/a.conf", "repl-timeout 2\nmin-replicas-max-lag 2")
        .with("conf.d/.a.conf.swp", "not a setting")
        .with("with space", "lua-time-limit 4\nshards 3");
    let expected = [
        ("repl-timeout", "3"),
        ("min-replicas-max-lag", "2"),
        ("maxmemory", "3221225472"),
        ("busy-reply-threshold", "4"),
        ("shards", "2"),
    ];
    check_settings(&site.start("--port 0 --SHARDS=2"), &expected);
}

#[test]
fn a_bad_line_is_named_with_its_file_and_number() {
    for (line, expected) in [
        ("maxmemroy 1gb", "unknown directive \"maxmemroy\"; did you mean maxmemory?"),
        ("maxmemory=1gb", "put a plain space between maxmemory and its value"),
        ("maxmemory", "maxmemory: it needs a value"),
        ("maxmemory 1gb # enough", "give a comment a line of its own"),
        ("maxmemory 1.5gb", "maxmemory: argument must be a memory value"),
        ("maxmemory \"1gb", "a quote is not closed"),
        ("maxmemory \"\\xff\"", "not UTF-8"),
        ("m\0a\0x\0", "save the file as UTF-8"),
        ("include $DIR/missing", "cannot include $DIR/missing"),
        ("include $DIR/inner.conf", "nested more than 16 deep"),
    ] {
        let site =
            Site::new("include $DIR/inner.conf").with("inner.conf", &format!("# one\r\n\r\n{line}\r\n"));
        let refusal = site.refusal();
        assert!(refusal.contains("$DIR/inner.conf:3: ") && refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_configuration_is_bounded() {
    let mut site = Site::new(&"include $DIR/0\n".repeat(10)).with("12", "");
    for level in 0..12 {
        site = site.with(&level.to_string(), &format!("include $DIR/{}\n", level + 1).repeat(10));
    }
    assert!(site.refusal().contains("may have 1000 files"));
    assert!(Site::new("include /dev/zero").refusal().contains("16 MiB"));
}

#[test]
fn an_error_does_not_repeat_a_password() {
    for line in [
        "requirepas sesame",
        "requirepass open sesame",
        "requirepass \"sesame",
        "requirepass=sesame",
        "requirepass:sesame x",
        "sesame",
        "masterauth sesame # old",
        "user ann on sesame",
    ] {
        let refusal = Site::new(line).refusal();
        assert!(refusal.contains("main.conf:1: ") && !refusal.contains("sesame"), "{refusal}");
    }
}

#[test]
fn a_rewrite_changes_only_the_lines_that_must_change() {
    let before = "\u{feff}# Mine\n  MAXMEMORY  1gb\n\nlua-time-limit 7\n# between\nbusy-reply-threshold 8\n\
        repl-timeout 9\nport 0\nshards auto\n# no newline";
    for newline in ["\n", "\r\n"] {
        let site = Site::new(&before.replace('\n', newline));
        let server = site.start("--min-replicas-max-lag 3");
        server.check("CONFIG SET lua-time-limit 70 repl-timeout 60", "OK");
        let after = "\u{feff}# Mine\n  MAXMEMORY  1gb\n\nlua-time-limit 70\n# between\nport 0\nshards auto\n# no newline\n\
            # Generated by CONFIG REWRITE\nmin-replicas-max-lag 3\n";
        for _ in 0..2 {
            server.check("CONFIG REWRITE", "OK");
            assert_eq!(site.read("main.conf"), after.replace('\n', newline));
        }
    }
}

#[test]
fn a_restart_from_a_rewritten_file_has_the_same_settings() {
    let primary = Server::start(1);
    let more = format!(
        "repl-timeout 3\nreplicaof 127.0.0.1 {}\nclient-output-buffer-limit normal 1gb 0 0",
        primary.port
    );
    let site = Site::new("repl-timeout 2\ninclude $DIR/more.conf\n").with("more.conf", &more);
    let data = site.path("it's \"here\"\\\nport 1");
    fs::create_dir(&data).unwrap();
    let mut command = site.command("--port 0 --shards 2 --dir");
    command.arg(&data);
    let server = Server::run(command);
    let mut c = server.client();
    c.check("CONFIG SET repl-timeout 60 notify-keyspace-events KEA maxmemory 5gb", "OK");
    c.check(["CONFIG", "SET", "client-output-buffer-limit", "normal 0 0 0 pubsub 9mb 8mb 7"], "OK");
    server.promote();
    c.check("CONFIG REWRITE", "OK");
    let all = |server: &Server| {
        server.client().call("CONFIG GET *").to_string().replace(&format!("port, {},", server.port), "")
    };
    let before = all(&server);
    drop(server);
    assert_eq!(all(&site.start("--port 0")), before);
}

#[test]
fn a_rewrite_leaves_no_line_that_revives_an_old_password() {
    let site = Site::new(&format!(
        "{HEAD}requirepass old\nuser default on >old ~* &* +@all\nuser ann on >a +ping\n"
    ));
    let (server, new) = (site.start(""), "a \"b\"\nport 1 #");
    let mut c = server.client();
    c.check("AUTH old", "OK");
    c.check(["CONFIG", "SET", "requirepass", new], "OK");
    c.check("CONFIG REWRITE", "OK");
    let restarted = site.start("--port 0");
    let mut c = restarted.client();
    assert!(c.call("AUTH old").to_string().starts_with("-WRONGPASS"));
    c.check(["AUTH", new], "OK");
    c.check("AUTH ann a", "OK");
}

#[test]
fn an_included_user_is_neither_repeated_nor_silently_revived() {
    let site = Site::new(&format!("{HEAD}include $DIR/users\n")).with("users", "user ann on nopass");
    let server = site.start("");
    server.check("ACL SETUSER bob", "OK");
    server.check("CONFIG REWRITE", "OK");
    site.start("--port 0").check("ACL USERS", "[ann, bob, default]");
    server.check("ACL DELUSER ann", "1");
    let reply = server.client().call("CONFIG REWRITE").to_string();
    assert!(reply.ends_with("users:1: an included user has changed; move it to the main file"), "{reply}");
}

#[test]
fn sentinels_transaction_saves_the_new_role() {
    let (primary, site) = (Server::start(1), Site::new(&format!("{HEAD}# role\n")));
    let server = site.start("--shards 4");
    let reconfigure = |role: &str| {
        let mut c = server.client();
        let replies = c.pipeline([
            "MULTI",
            &format!("SLAVEOF {role}"),
            "CONFIG REWRITE",
            "CLIENT KILL TYPE normal",
            "CLIENT KILL TYPE pubsub",
            "EXEC",
        ]);
        assert!(replies[5].to_string().starts_with("[OK, OK, "), "{}", replies[5]);
        site.read("main.conf")
    };
    let line = format!("\nreplicaof 127.0.0.1 {}\n", primary.port);
    assert!(reconfigure(&format!("127.0.0.1 {}", primary.port)).contains(&line));
    primary.await_replica(&server);
    let promoted = reconfigure("NO ONE");
    assert!(promoted.contains("# role\n") && !promoted.contains("replicaof"), "{promoted}");
}

#[test]
fn a_rewrite_replaces_the_file_behind_a_link_and_keeps_its_mode() {
    let site = Site(TempDir::new().unwrap()).with("real/file.conf", HEAD);
    let real = site.path("real/file.conf");
    symlink("real/file.conf", site.path("main.conf")).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    let opened_before = fs::File::open(&real).unwrap();
    site.start("--repl-timeout 7").check("CONFIG REWRITE", "OK");
    assert!(site.path("main.conf").is_symlink() && site.read("real/file.conf").contains("repl-timeout 7"));
    assert_eq!(real.metadata().unwrap().mode() & 0o7777, 0o640);
    assert_eq!(std::io::read_to_string(opened_before).unwrap(), HEAD);
    assert_eq!(site.path("real").read_dir().unwrap().count(), 1);
}

#[test]
fn a_rewrite_that_fails_says_why_and_changes_nothing() {
    let site = Site::new(HEAD);
    let server = site.start("");
    let (site, broken) = (site.with("main.conf", "port \"0\n"), "port \"0\n");
    let reply = server.client().call("CONFIG REWRITE").to_string();
    assert!(reply.starts_with("-ERR Rewriting config file: ") && reply.contains("main.conf:1"), "{reply}");
    assert_eq!(site.read("main.conf"), broken);
    drop(site);
    assert!(server.client().call("CONFIG REWRITE").to_string().contains("No such file or directory"));
    server.check("PING", "PONG");
}

#[test]
fn a_rewrite_keeps_a_free_port_free() {
    let (site, authority) = (Site::new("port 1\n"), Authority::new());
    let server = site.start(&format!("--port any --tls-port any {}", authority.server_options()));
    server.check("CONFIG REWRITE", "OK");
    let text = site.read("main.conf");
    assert!(text.starts_with("port any\n") && text.contains("\ntls-port any\n"), "{text}");
}

#[test]
fn a_file_is_closed_to_others_once_a_password_is_written_to_it() {
    for (options, name, change, save, expected) in [
        ("", "main.conf", "CONFIG SET timeout 9", "CONFIG REWRITE", 0o664),
        ("", "main.conf", "CONFIG SET requirepass sesame", "CONFIG REWRITE", 0o660),
        ("", "main.conf", "CONFIG SET primaryauth sesame", "CONFIG REWRITE", 0o660),
        ("", "main.conf", "ACL SETUSER ann >sesame", "CONFIG REWRITE", 0o660),
        ("--aclfile users", "users", "ACL SETUSER ann nopass", "ACL SAVE", 0o664),
        ("--aclfile users", "users", "ACL SETUSER ann >sesame", "ACL SAVE", 0o660),
    ] {
        let site = Site::new(&format!("{HEAD}dir $DIR\nmasterauth \"\"\n")).with("users", "");
        fs::set_permissions(site.path(name), Permissions::from_mode(0o664)).unwrap();
        let server = site.start(options);
        let mut c = server.client();
        [change, save].into_iter().for_each(|request| c.check(request, "OK"));
        assert_eq!(site.path(name).metadata().unwrap().mode() & 0o777, expected, "{change}");
    }
}
