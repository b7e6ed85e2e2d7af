//! The tips in `COMMAND INFO` that tell a cluster's client where to send a command, and how to join the replies.

/// Whom to send it to, what to make of the replies, and the commands.
#[rustfmt::skip]
const POLICIES: &[(&str, &str, &[&str])] = &[
    ("all_nodes", "all_succeeded", &["acl|deluser", "acl|save", "acl|setuser", "client|setinfo", "client|setname", "config|resetstat", "config|rewrite", "config|set", "script|flush", "script|load", "slowlog|reset"]),
    ("all_nodes", "agg_sum", &["latency|reset", "slowlog|len"]),
    ("all_nodes", "special", &["latency|doctor", "latency|graph", "latency|histogram", "latency|history", "latency|latest"]),
    ("all_nodes", "", &["slowlog|get"]),
    ("all_shards", "all_succeeded", &["flushall", "flushdb", "function|delete", "function|flush", "function|load", "function|restore", "memory|purge", "ping"]),
    ("all_shards", "one_succeeded", &["function|kill", "script|kill"]),
    ("all_shards", "agg_logical_and", &["script|exists"]),
    ("all_shards", "agg_min", &["wait", "waitaof"]),
    ("all_shards", "agg_sum", &["dbsize"]),
    ("all_shards", "special", &["function|stats", "info", "memory|doctor", "memory|malloc-stats", "memory|stats", "randomkey"]),
    ("all_shards", "", &["keys"]),
    ("multi_shard", "all_succeeded", &["mset", "msetex"]),
    ("multi_shard", "agg_sum", &["del", "exists", "touch", "unlink"]),
    ("multi_shard", "", &["mget"]),
    ("special", "special", &["scan"]),
];

pub fn of(command: &str) -> impl Iterator<Item = String> {
    let found = POLICIES.iter().find(|(.., names)| names.contains(&command));
    let policies =
        found.into_iter().flat_map(|&(request, response, _)| [("request", request), ("response", response)]);
    policies.filter(|(_, policy)| !policy.is_empty()).map(|(kind, policy)| format!("{kind}_policy:{policy}"))
}
