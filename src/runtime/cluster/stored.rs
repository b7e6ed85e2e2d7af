//! The directory's keys in etcd.

use std::io::BufRead;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::feeders;
use super::surroundings::Base;
use crate::cluster::{Change, Directory, FAN_OUT, News, Plan, Publication, Surroundings};
use crate::runtime::etcd::Etcd;

const TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(200);
/// A watch is made anew this often, as an endpoint that has been cut off just falls silent.
const WATCH_LASTS: Duration = Duration::from_secs(5);

pub struct StoredDirectory {
    etcd: Etcd,
    prefix: String,
}

fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl StoredDirectory {
    pub fn new(base: &Base) -> StoredDirectory {
        let prefix = base.server().config.cluster_prefix();
        StoredDirectory { etcd: Etcd::new(prefix.clone()), prefix }
    }

    fn key(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}{name}", self.prefix))
    }

    /// Every key that starts with this, which ends in a slash.
    fn range(&self, start: &str) -> Value {
        let first = format!("{}{start}", self.prefix);
        json!({ "key": BASE64_STANDARD.encode(&first), "range_end": BASE64_STANDARD.encode(format!("{}0", &first[..first.len() - 1])) })
    }

    fn post(&mut self, path: &str, body: &Value, base: &Base) -> Result<Value, String> {
        self.etcd.configure(&base.server().config.group.etcd);
        self.etcd.post_to_any(path, body, TIMEOUT).map_err(|obstacle| obstacle.to_string())
    }

    fn change(&self, pair: &Value, is_deleted: bool) -> Option<Change> {
        let decoded = |field: &str| {
            String::from_utf8(BASE64_STANDARD.decode(pair[field].as_str().unwrap_or_default()).ok()?).ok()
        };
        let key = decoded("key")?.strip_prefix(&self.prefix)?.into();
        Some((key, decoded("value").filter(|_| !is_deleted)))
    }

    /// With etcd's revision.
    fn fetch(&mut self, range: &Value, base: &Base) -> Result<(News, u64), String> {
        let answer = self.post("kv/range", range, base)?;
        let changes = items(&answer["kvs"]).iter().filter_map(|pair| self.change(pair, false)).collect();
        Ok((News { changes, is_whole: true }, number(&answer["header"]["revision"])))
    }

    /// The server's copy as it is with all that etcd has now.
    pub fn read(&mut self, base: &Base) -> Result<Directory, String> {
        self.fetch(&self.range(""), base).map(|(news, _)| base.board.directory.load().after(&news))
    }

    /// Keeps the server's copy up to date.
    pub fn follow(mut self, base: &Base) {
        loop {
            if let Err(fault) = self.follow_while_it_lasts(base) {
                base.board.etcd_fault.store(Some(Arc::new(fault)));
            }
            thread::sleep(RETRY);
        }
    }

    fn follow_while_it_lasts(&mut self, base: &Base) -> Result<(), String> {
        let mut first_groups = self.range(&Directory::key_of(""));
        first_groups["limit"] = FAN_OUT.to_string().into();
        feeders::follow(&Directory::default().after(&self.fetch(&first_groups, base)?.0), base);

        let (news, mut revision) = self.fetch(&self.range(""), base)?;
        base.board.etcd_fault.store(None);
        base.board.take_news(&news);
        while self.watch(&mut revision, base).is_some()
            && base.board.directory.load().feeders(base.group(), 0).is_empty()
        {}
        Ok(())
    }

    /// `None` unless it has lasted its time.
    fn watch(&mut self, revision: &mut u64, base: &Base) -> Option<()> {
        let (mut request, began) = (self.range(""), Instant::now());
        request["start_revision"] = (*revision + 1).to_string().into();
        let mut lines = self
            .etcd
            .stream("watch", &json!({ "create_request": request }), WATCH_LASTS)?
            .lines()
            .map_while(Result::ok)
            .peekable();
        lines.peek()?;
        for line in lines {
            // The last may have been cut short.
            let Ok(message) = serde_json::from_str::<Value>(&line) else { break };
            let result = &message["result"];
            // A lower revision is that of an etcd which has been restored.
            if result["canceled"] == true || number(&result["header"]["revision"]) < *revision {
                return None;
            }
            let events = items(&result["events"]);
            if let Some(last) = events.last() {
                let changes: Vec<_> = events
                    .iter()
                    .filter_map(|event| self.change(&event["kv"], event["type"] == "DELETE"))
                    .collect();
                base.board.take_news(&News { changes, is_whole: false });
                *revision = number(&last["kv"]["mod_revision"]);
            }
        }
        (began.elapsed() >= WATCH_LASTS).then_some(())
    }

    fn put(&self, name: &str, value: &[u8]) -> Value {
        json!({ "key": self.key(name), "value": BASE64_STANDARD.encode(value) })
    }

    pub fn publish(&mut self, publication: &Publication, base: &Base) -> Result<(), String> {
        let name = Directory::key_of(base.group());
        match publication {
            Publication::Listing(listing) => {
                self.post("kv/put", &self.put(&name, &Directory::encode(listing)), base).map(drop)
            }
            Publication::Founding(listing) => {
                let mut is_empty = self.range(&Directory::key_of(""));
                (is_empty["target"], is_empty["create_revision"]) = ("CREATE".into(), "0".into());
                self.put_if(is_empty, &name, &Directory::encode(listing), base).map(drop)
            }
            Publication::Removal => self.remove(base.group(), base),
        }
    }

    pub fn remove(&mut self, group: &str, base: &Base) -> Result<(), String> {
        self.post("kv/deleterange", &json!({ "key": self.key(&Directory::key_of(group)) }), base).map(drop)
    }

    /// Returns false if the plan is no longer that of `directory`.
    pub fn swap_plan(&mut self, directory: &Directory, plan: &Plan, base: &Base) -> Result<bool, String> {
        let key = self.key(Directory::PLAN_KEY);
        let is_unchanged = match &directory.stored_plan {
            Some(value) => json!({ "key": key, "target": "VALUE", "value": BASE64_STANDARD.encode(value) }),
            None => json!({ "key": key, "target": "CREATE", "create_revision": "0" }),
        };
        self.put_if(is_unchanged, Directory::PLAN_KEY, &Directory::encode(plan), base)
    }

    fn put_if(&mut self, condition: Value, name: &str, value: &[u8], base: &Base) -> Result<bool, String> {
        let transaction =
            json!({ "compare": [condition], "success": [{ "request_put": self.put(name, value) }] });
        Ok(self.post("kv/txn", &transaction, base)?["succeeded"] == true)
    }
}
