//! The messages by which Sentinel's clients hear of a new primary.

use crate::net::Endpoint;

const SWITCH: &str = "+switch-master";
const NEW_REPLICA: &str = "+slave";

pub fn is_channel(name: &[u8]) -> bool {
    name == SWITCH.as_bytes() || name == NEW_REPLICA.as_bytes()
}

/// Each with its channel. node-redis does not hear the first, and asks again on the second.
pub fn of_switch(group: &str, old: &Endpoint, new: &Endpoint) -> [(&'static str, String); 2] {
    let [from, to] = [old, new].map(|address| format!("{} {}", address.host, address.port));
    [(SWITCH, format!("{group} {from} {to}")), (NEW_REPLICA, format!("slave {old} {from} @ {group} {to}"))]
}
