//! The group's key in etcd.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::config::EtcdConfig;
use crate::group::{Entry, EtcdAnswer, EtcdRequest, Obstacle};
use crate::runtime::etcd::Etcd;

pub struct RecordKey {
    key: String,
    etcd: Etcd,
    /// The value as it was last read, which a swap must name byte for byte.
    last_value: Option<(Entry, Vec<u8>)>,
}

impl RecordKey {
    pub fn new(key: String) -> RecordKey {
        RecordKey { etcd: Etcd::new(key.clone()), key, last_value: None }
    }

    /// A swap may be sent twice, as it can succeed only once.
    pub fn ask(&mut self, request: EtcdRequest, config: EtcdConfig, timeout: Duration) -> EtcdAnswer {
        self.etcd.configure(&config);
        let key = BASE64_STANDARD.encode(&self.key);
        let range = match request {
            EtcdRequest::Read => self.etcd.post_to_any("kv/range", &json!({ "key": key }), timeout)?,
            EtcdRequest::Swap { expected, new } => {
                let known = self.last_value.as_ref().filter(|(entry, _)| Some(entry) == expected.as_ref());
                let compare = match known.map(|(_, value)| value.clone()).or_else(|| Some(expected?.encode()))
                {
                    // Not by revision, which a restored etcd gives out again.
                    Some(value) => {
                        json!({ "key": key, "target": "VALUE", "value": BASE64_STANDARD.encode(value) })
                    }
                    None => json!({ "key": key, "target": "CREATE", "create_revision": "0" }),
                };
                let put =
                    json!({ "request_put": { "key": key, "value": BASE64_STANDARD.encode(new.encode()) } });
                let read = json!({ "request_range": { "key": key } });
                let transaction = json!({ "compare": [compare], "success": [put, read], "failure": [read] });
                let answer = self.etcd.post_to_any("kv/txn", &transaction, timeout)?;
                answer["responses"]
                    .as_array()
                    .and_then(|all| all.last())
                    .map(|last| last["response_range"].clone())
                    .unwrap_or_default()
            }
        };
        self.entry_in(&range)
    }

    fn entry_in(&mut self, range: &Value) -> EtcdAnswer {
        let found = &range["kvs"][0];
        if range.is_object() && found.is_null() {
            return Ok(None);
        }
        let value = BASE64_STANDARD.decode(found["value"].as_str().unwrap_or_default()).unwrap_or_default();
        let entry = Entry::decode(&value).map_err(|why| {
            Obstacle::new(
                "unreadable-record",
                format!("the value of {:?} in etcd cannot be read: {why}", self.key),
                "upgrade this server if a newer one wrote it; otherwise use another group or etcd-prefix, or delete the \
                 key, which the members then write again",
            )
        })?;
        self.last_value = Some((entry.clone(), value));
        Ok(Some(entry))
    }
}
