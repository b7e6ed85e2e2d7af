//! Each peer is driven with every write that its own `COMMAND DOCS` describes, and no link may stop.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// They need another server, a payload or a cluster, or are left out.
const NOT_DRIVEN: [&str; 6] = ["migrate", "restore", "restore-asking", "trimslots", "pfdebug", "clusterscan"];
const GROUPS: [&str; 10] =
    ["string", "bitmap", "hash", "list", "set", "sorted-set", "stream", "geo", "hyperloglog", "generic"];

fn field_of<'r>(map: &'r Reply, name: &str) -> Option<&'r Reply> {
    map.items().chunks(2).find(|pair| pair[0].to_string() == name).map(|pair| &pair[1])
}

fn text_of(map: &Reply, name: &str) -> String {
    field_of(map, name).map_or_else(String::new, Reply::to_string)
}

struct Writer {
    rng: fastrand::Rng,
    group: String,
    words: Vec<String>,
    /// What the last argument such as `numkeys` has promised.
    promised: Option<usize>,
}

impl Writer {
    fn pick(&mut self, choices: &str) -> String {
        self.rng.choice(choices.split(' ').collect::<Vec<_>>()).unwrap().into()
    }

    fn write_all(&mut self, parent: &Reply) {
        for argument in field_of(parent, "arguments").map_or(&[][..], Reply::items) {
            let flags = text_of(argument, "flags");
            let is_counted = flags.contains("multiple") && self.promised.is_some();
            if flags.contains("optional") && !is_counted && self.rng.u8(..3) > 0 {
                continue;
            }
            let times = if flags.contains("multiple") {
                self.promised.take().unwrap_or(self.rng.usize(1..3))
            } else {
                1
            };
            (0..times).for_each(|time| self.write(argument, time == 0 || flags.contains("multiple_token")));
        }
    }

    fn write(&mut self, argument: &Reply, with_token: bool) {
        self.words.extend(field_of(argument, "token").filter(|_| with_token).map(Reply::to_string));
        let (name, kind) = (text_of(argument, "name"), text_of(argument, "type"));
        let choices = match (&kind[..], &name[..]) {
            ("pure-token", _) => return,
            ("block", _) => return self.write_all(argument),
            ("oneof", _) => {
                let chosen = self.rng.choice(field_of(argument, "arguments").unwrap().items()).unwrap();
                return self.write(chosen, true);
            }
            ("key", _) => {
                let group = if self.group == "generic" || self.rng.u8(..20) == 0 {
                    self.pick(&GROUPS.join(" "))
                } else {
                    self.group.clone()
                };
                return self.words.push(format!("{group}:{}", self.rng.u8(..2)));
            }
            (_, name) if name.starts_with("num") && !name.contains("repl") => {
                let count = self.rng.usize(1..3) + if name.contains("vertices") { 2 } else { 0 };
                self.promised = Some(count);
                return self.words.push(count.to_string());
            }
            (_, name) if name.contains("unix-time-s") => "1 4102444800 4102444801",
            (_, name) if name.contains("unix-time") => "1 4102444800000 4102444800500",
            (_, "seconds" | "milliseconds" | "ms") => "0 9000000 9000000 8000000",
            (_, "idmp-duration") => "1000 2000",
            (_, "longitude" | "latitude") => "0 1.5 3 -2",
            (_, "radius" | "width" | "height") => "1 300 900000",
            (_, "min-idle-time") => "0",
            (_, name) if name.ends_with("digest") => "575a0b1c44d8843f",
            (_, "encoding") => "u4 i8",
            (_, "group" | "consumer" | "pid") => "g g g h",
            (_, "id") if self.words[0] == "xadd" => "1-* 1-* 2-*",
            (_, "id") if self.words[0] == "xreadgroup" => "> > 0",
            (_, name) if name.ends_with("id") && name != "iid" => "1-0 1-1 1-2 2-0 2-1",
            (_, "min" | "max") if self.words[0].contains("lex") => "- + [a (b",
            ("double", _) => "0.01 1 2.5",
            ("integer", _) | (_, "threshold" | "start" | "min" | "max") => "0 0 1 1 2 3 -1",
            _ => "a b 1 1 2",
        };
        let word = self.pick(choices);
        self.words.push(word);
    }
}

/// By name, with those that have subcommands taken apart.
fn documented_writes(peer: &Server) -> BTreeMap<String, Reply> {
    let (mut client, mut all) = (peer.client(), BTreeMap::new());
    let docs = client.call("COMMAND DOCS");
    for pair in docs.items().chunks(2) {
        let subcommands = field_of(&pair[1], "subcommands").map_or(pair, Reply::items);
        all.extend(subcommands.chunks(2).map(|pair| (pair[0].to_string(), pair[1].clone())));
    }
    all.retain(|name, docs| {
        let writes =
            client.call(["COMMAND", "INFO", name]).items()[0].items()[2].to_string().contains("write");
        writes && GROUPS.contains(&&text_of(docs, "group")[..]) && !NOT_DRIVEN.contains(&&name[..])
    });
    all
}

#[test]
fn no_write_that_a_peer_documents_stops_the_link() {
    for (primary, twin) in Server::peers(AT_ONCE).zip(Server::peers("")).skip(1) {
        let (replica, commands) = (follower_of(primary.port, 2, ""), documented_writes(&primary));
        join(&twin, primary.port);
        let (mut client, mut rng, mut unproven) = (
            primary.client(),
            fastrand::Rng::with_seed(differential::seed()),
            BTreeSet::from_iter(commands.keys()),
        );
        assert!(commands.len() > 100, "{unproven:?}");
        for round in 0..240 {
            let mut order: Vec<_> = commands.iter().collect();
            rng.shuffle(&mut order);
            let requests = order.iter().map(|(name, docs)| {
                let words = name.split('|').map(String::from).collect();
                let mut writer =
                    Writer { rng: rng.fork(), group: text_of(docs, "group"), words, promised: None };
                writer.write_all(docs);
                Request(writer.words.into_iter().map(Vec::from).collect())
            });
            let requests: Vec<_> = requests.collect();
            client.pipeline([
                "XADD stream:0 1-* f v",
                "XGROUP CREATE stream:0 g 0",
                "GEOADD geo:0 1 1 a 2 0.5 b",
            ]);
            for ((name, _), request) in order.iter().zip(requests) {
                // Inside a transaction nothing blocks.
                let results = client.pipeline(["MULTI".into(), request, "EXEC".into()]).pop().unwrap();
                if matches!(&results, Reply::Array(replies) if !matches!(replies[0], Reply::Error(_))) {
                    unproven.remove(name);
                }
            }
            if round % 12 == 11 {
                settle(&primary, 2);
                // A peer's own replica does not always get what its primary has. Either will do.
                let [theirs, twins, ours] = [&primary, &twin, &replica].map(portable_dump);
                for place in theirs.keys().chain(ours.keys()) {
                    let held = ours.get(place);
                    assert!(
                        held == theirs.get(place) || held == twins.get(place),
                        "{}:\n{:?}\n{held:?}",
                        place.1.escape_ascii(),
                        twins.get(place)
                    );
                }
                client.check("FLUSHALL", "OK");
            }
        }
        assert_eq!((unproven, primary.syncs()), (BTreeSet::new(), (2, 0)));
    }
}
