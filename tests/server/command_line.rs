//! Command lines and config files, spelt in many ways and given to Redis 8 and Valkey as well.
//! `QUORATE_SEED` picks another run.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;

use crate::config_file::{Site, check_settings};
use crate::differential::seed;
use crate::support::server::peer_program;
use crate::support::*;

const CASES: usize = 120;

/// Each directive's values, with `|` between them and `^` between the words of one. A few are wrong.
#[rustfmt::skip]
const DIRECTIVES: &[(&str, &str)] = &[
    ("requirepass", "abc|two words|it's|say \"a\"|\"abc\"|--dash|--timeout|#1||\\n|sésame|a=b| edge |a\tb\n|-x"),
    ("masterauth", "abc|'abc'|--||c:\\dir"),
    ("logfile", ""),
    ("maxmemory", "700mb|1G|12|5KB|3b||1.5gb|18446744073709551615"),
    ("maxmemory-clients", "10%|0%|100%|1gb|0|101%"),
    ("maxmemory-policy", "allkeys-lru|Volatile-TTL|allkeys-lrm|none"),
    ("proto-max-bulk-len", "2gb|8gb|1mb|1000"),
    ("client-query-buffer-limit", "4gb|2mb"),
    ("client-output-buffer-limit", "normal^0^0^0^replica^1gb^64mb^60^pubsub^1k^2^3|normal 1mb 0 0 slave 0 0 0 pubsub 0 0 0"),
    ("save", "|60^1|900 1 300 10|3600^1^60^10000|\"\"|'5' \"6\"|60"),
    ("appendonly", "yes|no|NO|true"),
    ("timeout", "0|300|-1"),
    ("tcp-keepalive", "60|86400"),
    ("slowlog-max-len", "0|10000000000"),
    ("slowlog-log-slower-than", "-1|5"),
    ("latency-tracking-info-percentiles", "|50^99.9|1 2 3"),
    ("notify-keyspace-events", "|Ex|KEA|Ko$|Eq"),
    ("replicaof", "127.0.0.1^$PORT|127.0.0.1 $PORT|no^one|NO ONE|127.0.0.1"),
    ("slave-read-only", "yes|no"),
    ("replica-ignore-maxmemory", "no|YES"),
    ("active-defrag-ignore-bytes", "100mb|4096"),
    ("tracking-table-max-keys", "0|5"),
    ("supervised", "no|auto|upstart"),
    ("unixsocketperm", "770|0700|888"),
    ("dir", ".|..|missing"),
    ("rename-command", "FLUSHALL^|keys^|Keys^list-keys|debug^|list-keys^|flushall^get|nothing^"),
    ("user", "$NAME^on^>a b^~*^+@all|$NAME|$NAME^off^(+get^~a*)|$NAME^on^nopass^+hexpire^-debug|$NAME^+nothing"),
];

/// One way to start a server.
#[derive(Debug, Default)]
struct Start {
    file: Option<String>,
    included: Vec<String>,
    input: Option<String>,
    options: Vec<String>,
    named: BTreeSet<&'static str>,
}

struct Speller {
    rng: fastrand::Rng,
    start: Start,
    primary_port: u16,
    /// Since the last `include`. Redis keeps only the last of several, where Quorate adds them up.
    saves: Option<usize>,
    lacks_value: bool,
}

impl Speller {
    fn directive(&mut self) -> (String, Vec<String>) {
        let (name, values) = loop {
            match self.rng.choice(DIRECTIVES).unwrap() {
                ("save", _) if self.saves == Some(1) => {}
                directive => break *directive,
            }
        };
        self.saves = self.saves.map(|saves| saves + usize::from(name == "save"));
        self.start.named.insert(name);
        let value = self.rng.choice(values.split('|').collect::<Vec<_>>()).unwrap();
        let value = value.replace("$PORT", &self.primary_port.to_string());
        let value = value.replace("$NAME", &format!("u{}", self.rng.u32(..)));
        let mut words: Vec<_> = value.split('^').map(String::from).collect();
        match self.rng.u8(..50) {
            0 if name != "client-output-buffer-limit" => words.clear(),
            1 => words.push("more".into()),
            2..15 if name == "save" => words.clear(),
            _ => {}
        }
        (if self.rng.u8(..5) == 0 { name.to_uppercase() } else { name.into() }, words)
    }

    fn quoted(&mut self, word: &str) -> String {
        let is_plain = !word.is_empty() && !word.contains([' ', '\t', '\n', '"', '\'']);
        match self.rng.u8(..5) {
            0 | 1 if is_plain => word.into(),
            2 if !word.contains('\n') => format!("'{}'", word.replace('\'', "\\'")),
            3 if !word.contains("$DIR") => {
                format!("\"{}\"", word.bytes().map(|byte| format!("\\x{byte:02X}")).collect::<String>())
            }
            _ if self.rng.u8(..60) == 0 => format!("\"{word}"),
            _ => format!("{word:?}"),
        }
    }

    fn line(&mut self, name: &str, words: &[String]) -> String {
        words.iter().fold(name.into(), |line, word| {
            line + self.rng.choice([" ", " ", "  ", "\t"]).unwrap() + &self.quoted(word)
        })
    }

    fn include(&mut self) -> (String, Vec<String>) {
        self.saves = None;
        let text = self.text(false);
        self.start.included.push(text);
        self.saves = Some(0);
        let end = if self.rng.bool() { "conf" } else { "*" };
        ("include".into(), vec![format!("$DIR/{}.{end}", self.start.included.len() - 1)])
    }

    fn text(&mut self, may_include: bool) -> String {
        let mut text = String::new();
        for _ in 0..self.rng.usize(..3) {
            let (name, words) =
                if may_include && self.rng.u8(..4) == 0 { self.include() } else { self.directive() };
            text += self.rng.choice(["", "", " \t", "\n", "# it's a comment\n"]).unwrap();
            text += &self.line(&name, &words);
            text += self.rng.choice(["\n", "\n", " \n", "\r\n"]).unwrap();
        }
        text
    }

    fn option(&mut self) {
        let named = self.start.named.clone();
        let (name, words) = if self.rng.u8(..6) == 0 { self.include() } else { self.directive() };
        // How many of the words share an argument with the name.
        let (joined, apart) =
            words.split_at(if self.rng.bool() { 0 } else { self.rng.usize(..=words.len()) });
        // The option before takes this one for its value, which leaves a default that may differ.
        if std::mem::replace(&mut self.lacks_value, words.is_empty()) {
            self.start.named = named;
        }
        let first = format!("--{}", self.line(&name, joined));
        self.start.options.extend([first].into_iter().chain(apart.iter().cloned()));
    }

    fn spell(mut self) -> Start {
        self.start.file = self.rng.bool().then(|| self.text(true));
        self.start.input = (self.rng.u8(..4) == 0).then(|| self.text(true));
        (0..self.rng.usize(..4)).for_each(|_| self.option());
        self.start
    }
}

fn programs() -> [Command; 3] {
    [
        peer_program("QUORATE_REDIS8_DIR", "redis8", "redis-server"),
        peer_program("QUORATE_VALKEY_DIR", "valkey", "valkey-server"),
        quorate(""),
    ]
}

/// `program`, deep enough in its directory for `dir ..`, with the site's file `input` as its standard input.
fn within(site: &Site, program: &Command) -> Command {
    let mut command = Command::new("sh");
    let script = "mkdir -p work/a/b/c/d/e/here && cd work/a/b/c/d/e/here && exec \"$@\" <\"$0\"";
    command.args(["-c", script]).arg(site.path("input")).arg(program.get_program()).args(program.get_args());
    command
}

impl Start {
    /// What the server says of each directive, or `None` if it refuses to start.
    fn outcome(&self, program: &Command) -> Option<Vec<String>> {
        let mut site = Site::new(self.file.as_deref().unwrap_or(""));
        site = site.with("input", self.input.as_deref().unwrap_or(""));
        for (number, text) in self.included.iter().enumerate() {
            site = site.with(&format!("{number}.conf"), text);
        }
        let (mut command, port) = (within(&site, program), fixed_port());
        let is_dash_first = self.file.is_none() && self.options.len().is_multiple_of(2);
        command.args(self.file.as_ref().map(|_| site.path("main.conf")));
        command.args((self.input.is_some() && is_dash_first).then_some("-"));
        command.args(format!("--port {port} --bind 127.0.0.1 --user probe on nopass +@all").split(' '));
        command.args(self.options.iter().map(|word| word.replace("$DIR", site.0.path().to_str().unwrap())));
        command.args((self.input.is_some() && !is_dash_first).then_some("-"));
        let mut process = Process::spawn(command);
        process.await_output("Ready to accept connections")?;
        let mut client = Client::connect(port);
        client.check("AUTH probe any", "OK");
        let answer = |name: &&str| match *name {
            "user" => client.call("ACL USERS").to_string(),
            "rename-command" => {
                let found = client.call("COMMAND INFO flushall keys list-keys");
                found.items().iter().map(|info| info.leaves()[0].to_string()).collect()
            }
            "dir" => {
                let dir = std::fs::canonicalize(client.call("CONFIG GET dir").items()[1].to_string());
                dir.unwrap().file_name().unwrap().display().to_string()
            }
            name => client.call(["CONFIG", "GET", name]).to_string(),
        };
        Some(self.named.iter().map(answer).collect())
    }
}

#[test]
fn generated_spellings_are_read_as_redis_or_valkey_reads_them() {
    let silent_primary = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut started, mut differences) = (0, String::new());
    for case in 0..CASES {
        let (rng, primary_port) = (
            fastrand::Rng::with_seed(seed() * 1000 + case as u64),
            silent_primary.local_addr().unwrap().port(),
        );
        let start =
            Speller { rng, start: Start::default(), primary_port, saves: None, lacks_value: false }.spell();
        let [redis, valkey, ours] = programs().map(|program| start.outcome(&program));
        started += usize::from(ours.is_some());
        let agrees = match (&redis, &valkey) {
            (Some(_), Some(_)) | (None, None) => ours == redis || ours == valkey,
            _ => ours == redis.clone().or(valkey.clone()),
        };
        if !agrees {
            differences +=
                &format!("{start:?}\n  Redis:   {redis:?}\n  Valkey:  {valkey:?}\n  Quorate: {ours:?}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
    assert!((CASES / 3..CASES).contains(&started), "{started} started");
}

fn start(site: &Site, arguments: &[&str]) -> Server {
    let mut command = quorate("");
    command.args(arguments.iter().map(|word| word.replace("$DIR", site.0.path().to_str().unwrap())));
    command.args(["--port", "0", "--shards", "1"]);
    Server::run(within(site, &command))
}

#[test]
fn quotes_count_only_in_the_argument_that_holds_the_name() {
    let site = Site::new("").with("input", "");
    let server = start(
        &site,
        &[
            "",
            "--requirepass \"abc\"",
            "--logfile \"\"",
            "--maxmemory '700mb'",
            "--masterauth",
            "\"abc\"",
            "--",
        ],
    );
    let mut c = server.client();
    c.check("AUTH abc", "OK");
    c.check("CONFIG GET maxmemory", "[maxmemory, 734003200]");
    c.check("CONFIG GET masterauth", "[masterauth, \"abc\"]");
    check_settings(&start(&site, &["--masterauth='a b'"]), &[("masterauth", "'a b'")]);
}

#[test]
fn saving_is_turned_off_in_every_spelling() {
    let site = Site::new("save 1 2").with("input", "");
    for spelling in [&["--save"][..], &["--save \"\""], &["--save", ""], &["--save", "\"\""], &["--save ''"]]
    {
        let server = start(&site, &[&["$DIR/main.conf"], spelling].concat());
        check_settings(&server, &[("save", "")]);
    }
}

#[test]
fn the_file_then_standard_input_then_options_and_their_includes_apply() {
    let site = Site::new("timeout 1\nhz 1\nmaxmemory 1\nlookahead 1\nsave 1 1")
        .with("input", "hz 2\nmaxmemory 2\nlookahead 2")
        .with("conf.d/a", "maxmemory 3\nlookahead 3\nsave 3 3")
        .with("conf.d/old/b", "timeout 9");
    let server = start(
        &site,
        &["$DIR/main.conf", "-", "--include", "$DIR/conf.d/*", "--lookahead 4", "--save 4 4", "--save 5 5"],
    );
    let expected =
        [("timeout", "1"), ("hz", "2"), ("maxmemory", "3"), ("lookahead", "4"), ("save", "4 4 5 5")];
    check_settings(&server, &expected);
}

#[test]
fn the_same_command_line_starts_again_after_a_rewrite() {
    let site = Site::new("dir $DIR\n")
        .with("input", "")
        .with("data/.keep", "")
        .with("more.conf", "rename-command flushall \"\"\nuser bob on nopass");
    let options = ["$DIR/main.conf", "--user ann on >a", "--save 60 1", "--include $DIR/more.conf"];
    let rewrite = || {
        let server = start(&site, &options);
        server.check("ACL USERS", "[ann, bob, default]");
        server.check("CONFIG REWRITE", "OK");
        site.read("main.conf")
    };
    assert_eq!(rewrite(), rewrite());

    let site = Site::new("port 0\nshards 1");
    let mut server = site.start("");
    std::fs::create_dir(server.path("data")).unwrap();
    for _ in 0..2 {
        server.process.respawn(site.command("--dir data"));
        let port = server.process.await_output("connections on 127.0.0.1:").expect("it starts");
        Client::connect(port.split(' ').next().unwrap().parse().unwrap()).check("CONFIG REWRITE", "OK");
        assert!(site.read("main.conf").contains(&format!("dir {}\n", server.path("data").display())));
    }
}

#[test]
fn a_mistake_is_named_and_repeats_no_password() {
    for (arguments, expected) in [
        (&["--requirepass open sesame"][..], "bad value for --requirepass: it takes one value"),
        (&["--requirepass \"sesame"], "--requirepass: a quote is not closed"),
        (&["--requirepas sesame"], "did you mean --requirepass"),
        (&["--requirepass", "--masterauth", "sesame"], "--requirepass needs a value before --masterauth"),
        (&["--include", "missing"], "--include: cannot include"),
        (&["--sentinel", "--port", "0"], "Quorate is not a Sentinel"),
        (&["--demo", "-"], "--demo reads no config file"),
        (&["--inspect", "--commands"], "--commands needs --inspect FILE"),
    ] {
        let mut command = quorate("");
        command.args(arguments);
        let output = output_of(command);
        assert!(output.contains(expected) && !output.contains("sesame"), "{output}");
    }
}

#[test]
fn the_version_is_printed_for_each_of_its_flags() {
    for flag in ["-v", "-V", "--version"] {
        assert_eq!(output_of(quorate(flag)), concat!("quorate ", env!("CARGO_PKG_VERSION")));
    }
}
