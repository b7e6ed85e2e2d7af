//! The command table: the rows for strings, keys and the server, and the list of each other family's rows.

use super::admin::{
    access, config, getkeys, group, info, introspection, monitoring, persistence, psync, replsync, role,
    sentinel, server,
};
use super::connection::{client, client_list, greeting, tracking, transaction, wait};
use super::data::{
    bitmap, compare, dump, expiry, geo, hash, hyperloglog, increx, keys, lcs, list, migrate, object, scan,
    set, sort, stream, strings, zset,
};
use super::row::*;
use super::{cluster, pubsub, scripting, unsupported};

#[rustfmt::skip]
pub const FAMILIES: &[&[Command]] = &[
    COMMANDS,
    hash::COMMANDS,
    list::COMMANDS,
    set::COMMANDS,
    zset::COMMANDS,
    stream::COMMANDS,
    bitmap::COMMANDS,
    hyperloglog::COMMANDS,
    geo::COMMANDS,
    sort::COMMANDS,
    dump::COMMANDS,
    migrate::COMMANDS,
    scripting::COMMANDS,
    object::COMMANDS,
    pubsub::COMMANDS,
    transaction::COMMANDS,
    wait::COMMANDS,
    role::COMMANDS,
    group::COMMANDS,
    cluster::COMMANDS,
    sentinel::COMMANDS,
    replsync::COMMANDS,
    psync::COMMANDS,
    unsupported::COMMANDS,
    persistence::COMMANDS,
    access::COMMANDS,
    monitoring::COMMANDS,
];

const OWN_CONNECTION: Flags = ALWAYS.union(flags!(CONNECTION));
const ALL_CONNECTIONS: Flags = OWN_CONNECTION.union(flags!(ADMIN LISTS_CLIENTS));
const GREETING: Flags = OWN_CONNECTION.union(flags!(FAST NO_AUTH ALLOW_BUSY));
const OPERATOR: Flags = ALWAYS.union(flags!(ADMIN));
const ABOUT_COMMANDS: Flags = flags!(LOADING STALE CONNECTION);

#[rustfmt::skip]
const COMMANDS: &[Command] = &[
    data("get", 2, strings::get, flags!(READONLY FAST STRING), READS, "Gives a key's value."),
    data("set", -3, strings::set, flags!(WRITE DENYOOM STRING), EDITS, "Stores a value, with optional conditions and lifetime."),
    data("setnx", 3, strings::msetnx, flags!(WRITE DENYOOM FAST STRING), &[key(1, "OW insert")], "Stores a value if the key is new."),
    data("setex", 4, strings::setex, flags!(WRITE DENYOOM STRING), REPLACES, "Stores a value for some seconds."),
    data("psetex", 4, strings::psetex, flags!(WRITE DENYOOM STRING), REPLACES, "Stores a value for some milliseconds."),
    data("getset", 3, strings::getset, flags!(WRITE DENYOOM FAST STRING), EDITS, "Stores a value and gives the old one."),
    data("getdel", 2, strings::getdel, flags!(WRITE FAST STRING), POPS, "Gives a value and deletes its key."),
    data("getex", -2, strings::getex, flags!(WRITE FAST STRING), EDITS, "Gives a value and changes its lifetime."),
    data("mget", -2, strings::mget, flags!(READONLY FAST STRING), &[every(1, "RO access")], "Gives several values from one instant.").each_key(Merge::Concatenate),
    data("mset", -3, strings::mset, flags!(WRITE DENYOOM STRING), &[every(2, "OW update")], "Stores several values in one step.").each_key(Merge::AllOk),
    data("msetnx", -3, strings::msetnx, flags!(WRITE DENYOOM STRING), &[every(2, "OW insert")], "Stores several values if all the keys are new."),
    data("msetex", -4, strings::msetex, flags!(WRITE DENYOOM STRING), &[counted_pairs(1, "OW update")], "Stores several values in one step, with optional conditions and lifetime."),
    data("delex", -2, compare::delex, flags!(WRITE FAST STRING), DELETES, "Deletes a key, if its value or digest meets a condition."),
    data("delifeq", 3, compare::delifeq, flags!(WRITE FAST STRING), &[key(1, "RM delete")], "Deletes a key if it has this value."),
    data("digest", 2, compare::digest, flags!(READONLY FAST STRING), READS, "Gives the XXH3 hash of a value."),
    data("increx", -2, increx::increx, flags!(WRITE DENYOOM FAST STRING), EDITS, "Adds to a number within bounds, and may set its lifetime."),
    data("append", 3, strings::append, flags!(WRITE DENYOOM FAST STRING), INSERTS, "Adds bytes to the end of a value."),
    data("strlen", 2, strings::strlen, flags!(READONLY FAST STRING), INSPECTS, "Gives a value's length in bytes."),
    data("setrange", 4, strings::setrange, flags!(WRITE DENYOOM STRING), UPDATES, "Writes bytes into a value at an offset."),
    data("getrange", 4, strings::getrange, flags!(READONLY STRING), READS, "Gives the bytes between two offsets."),
    data("substr", 4, strings::getrange, flags!(READONLY STRING), READS, "An older name for GETRANGE."),
    data("incr", 2, strings::incr, flags!(WRITE DENYOOM FAST STRING), EDITS, "Adds one to an integer."),
    data("decr", 2, strings::decr, flags!(WRITE DENYOOM FAST STRING), EDITS, "Takes one from an integer."),
    data("incrby", 3, strings::incrby, flags!(WRITE DENYOOM FAST STRING), EDITS, "Adds to an integer."),
    data("decrby", 3, strings::decrby, flags!(WRITE DENYOOM FAST STRING), EDITS, "Takes from an integer."),
    data("incrbyfloat", 3, strings::incrbyfloat, flags!(WRITE DENYOOM FAST STRING), EDITS, "Adds to a decimal number."),
    data("lcs", -3, lcs::lcs, flags!(READONLY STRING), &[keys_between(1, 2, 1, "RO access")], "Gives the longest subsequence that two values share."),

    data("del", -2, keys::del, flags!(WRITE KEYSPACE), &[every(1, "RM delete")], "Deletes keys.").each_key(Merge::Sum),
    data("unlink", -2, keys::del, flags!(WRITE FAST KEYSPACE), &[every(1, "RM delete")], "The same as DEL.").each_key(Merge::Sum),
    data("exists", -2, keys::exists, flags!(READONLY FAST KEYSPACE), &[every(1, "RO")], "Counts the keys that exist.").each_key(Merge::Sum),
    data("touch", -2, keys::touch, flags!(READONLY FAST KEYSPACE), &[every(1, "RO")], "Counts the keys that exist, and marks them as used.").each_key(Merge::Sum),
    data("type", 2, keys::type_of, flags!(READONLY FAST KEYSPACE), INSPECTS, "Names the type of a key's value."),
    data("rename", 3, keys::rename, flags!(WRITE KEYSPACE), &[key(1, "RW access delete"), key(2, "OW update")], "Moves a value to another key."),
    data("renamenx", 3, keys::renamenx, flags!(WRITE FAST KEYSPACE), &[key(1, "RW access delete"), key(2, "OW insert")], "Moves a value to a new key."),
    data("copy", -3, keys::copy, flags!(WRITE DENYOOM KEYSPACE), &[key(1, "RO access"), key(2, "OW update")], "Copies a value to another key."),
    data("move", 3, keys::move_to_db, flags!(WRITE FAST KEYSPACE), EDITS, "Moves a key to another database."),
    data("expire", -3, expiry::expire, flags!(WRITE FAST KEYSPACE), UPDATES, "Gives a key a lifetime in seconds."),
    data("pexpire", -3, expiry::pexpire, flags!(WRITE FAST KEYSPACE), UPDATES, "Gives a key a lifetime in milliseconds."),
    data("expireat", -3, expiry::expireat, flags!(WRITE FAST KEYSPACE), UPDATES, "Gives a key a deadline in Unix seconds."),
    data("pexpireat", -3, expiry::pexpireat, flags!(WRITE FAST KEYSPACE), UPDATES, "Gives a key a deadline in Unix milliseconds."),
    data("persist", 2, expiry::persist, flags!(WRITE FAST KEYSPACE), UPDATES, "Takes away a key's deadline."),
    data("ttl", 2, expiry::ttl, flags!(READONLY FAST KEYSPACE), READS, "Gives the seconds that a key has left."),
    data("pttl", 2, expiry::pttl, flags!(READONLY FAST KEYSPACE), READS, "Gives the milliseconds that a key has left."),
    data("expiretime", 2, expiry::expiretime, flags!(READONLY FAST KEYSPACE), READS, "Gives a key's deadline in Unix seconds."),
    data("pexpiretime", 2, expiry::pexpiretime, flags!(READONLY FAST KEYSPACE), READS, "Gives a key's deadline in Unix milliseconds."),
    data("scan", -2, scan::scan, flags!(READONLY KEYSPACE), &[], "Lists the keys, a few at a time."),
    data("keys", 2, scan::keys, flags!(READONLY KEYSPACE DANGEROUS), &[], "Lists all keys that match a pattern."),
    data("randomkey", 1, scan::randomkey, flags!(READONLY KEYSPACE), &[], "Picks a key at random."),
    data("dbsize", 1, keys::dbsize, flags!(READONLY FAST KEYSPACE), &[], "Counts the keys of this database."),
    data("swapdb", 3, keys::swapdb, flags!(WRITE FAST KEYSPACE DANGEROUS), &[], "Exchanges two databases."),
    data("flushdb", -1, keys::flushdb, flags!(WRITE KEYSPACE DANGEROUS), &[], "Empties this database."),
    data("flushall", -1, keys::flushall, flags!(WRITE KEYSPACE DANGEROUS), &[], "Empties every database."),

    session("ping", -1, greeting::ping, flags!(FAST CONNECTION WHILE_SUBSCRIBED), "Answers PONG, or with the message."),
    session("echo", 2, greeting::echo, flags!(LOADING STALE FAST CONNECTION), "Answers with the message."),
    session("hello", -1, greeting::hello, GREETING, "Chooses the protocol version and describes the server."),
    session("auth", -2, greeting::auth, GREETING, "Logs in, as the default user if none is named."),
    session("select", 2, greeting::select, flags!(LOADING STALE FAST CONNECTION), "Switches to another database."),
    session("reset", 1, greeting::reset, GREETING.union(flags!(NEVER_MUTED NOT_QUEUED WHILE_SUBSCRIBED)), "Puts the connection back as it was when new."),
    session("quit", -1, greeting::quit, GREETING.union(flags!(NOT_QUEUED WHILE_SUBSCRIBED)), "Ends the connection."),
    family("client", CLIENT, "Inspects and manages connections."),


    server("info", -1, info::info, flags!(LOADING STALE DANGEROUS READS_CALLS), "Describes the server's state."),
    family("config", CONFIG, "Reads and changes settings."),
    Command { subcommands: COMMAND, ..session("command", -1, introspection::info, ABOUT_COMMANDS, "Describes the commands.") },
    session("time", 1, server::time, flags!(LOADING STALE FAST), "Gives the server's clock."),
    session("lolwut", -1, server::lolwut, flags!(READONLY FAST), "Gives the server's version."),
];

#[rustfmt::skip]
const CLIENT: &[Command] = &[
    session("client|id", 2, client::id, OWN_CONNECTION, "Gives this connection's id."),
    session("client|getname", 2, client::getname, OWN_CONNECTION, "Gives this connection's name."),
    session("client|setname", 3, client::setname, OWN_CONNECTION.union(flags!(NEVER_BUSY)), "Names this connection."),
    session("client|setinfo", 4, client::setinfo, OWN_CONNECTION, "Records the client library's LIB-NAME or LIB-VER."),
    session("client|info", 2, client_list::info, OWN_CONNECTION, "Describes this connection."),
    session("client|reply", 3, client::reply, OWN_CONNECTION.union(flags!(NEVER_MUTED)), "Turns replies ON or OFF, or SKIPs the next."),
    session("client|no-evict", 3, client::no_evict, OWN_CONNECTION.union(flags!(ADMIN)), "Marks this connection as one not to evict."),
    session("client|no-touch", 3, client::no_touch, OWN_CONNECTION, "Marks this connection's reads as no sign of use."),
    session("client|capa", -3, client::capa, OWN_CONNECTION.union(flags!(ALLOW_BUSY)), "With redirect, has a replica send this client to its primary."),
    session("client|import-source", 3, client::import_source, OWN_CONNECTION, "Takes only OFF: there is no import mode."),
    server("client|tracking", -3, tracking::tracking, OWN_CONNECTION.union(flags!(LISTS_CLIENTS)), "Turns invalidations for this client's cache ON or OFF."),
    session("client|caching", 3, tracking::caching, OWN_CONNECTION, "Says whether the next command's keys are tracked."),
    session("client|getredir", 2, tracking::getredir, OWN_CONNECTION, "Gives the id of the connection that gets the invalidations."),
    session("client|trackinginfo", 2, tracking::info, OWN_CONNECTION, "Describes this connection's tracking."),
    server("client|list", -2, client_list::list, ALL_CONNECTIONS, "Describes all connections, or those that meet the filters."),
    server("client|kill", -3, client_list::kill, ALL_CONNECTIONS, "Closes the connections that meet the filters."),
    server("client|unblock", -3, client_list::unblock, ALL_CONNECTIONS, "Releases a blocked connection with a TIMEOUT or an ERROR."),
    server("client|pause", -3, role::pause, OWN_CONNECTION.union(flags!(ADMIN)), "Holds WRITE commands, or ALL, for some milliseconds."),
    server("client|unpause", 2, role::unpause, OWN_CONNECTION.union(flags!(ADMIN NEVER_PAUSED)), "Ends a pause."),
    Command { flags: ABOUT_COMMANDS, ..help("client|help") },
];

#[rustfmt::skip]
const CONFIG: &[Command] = &[
    session("config|get", -3, config::get, OPERATOR, "Gives the settings that match any of the patterns."),
    server("config|set", -4, config::set, OPERATOR, "Changes settings: all of them, or none."),
    server("config|resetstat", 2, config::resetstat, OPERATOR, "Sets the counters of INFO back to zero."),
    server("config|rewrite", 2, config::rewrite, OPERATOR, "Saves the settings in the config file."),
    help("config|help"),
];

#[rustfmt::skip]
const COMMAND: &[Command] = &[
    session("command|count", 2, introspection::count, ABOUT_COMMANDS, "Counts the commands."),
    session("command|list", -2, introspection::list, ABOUT_COMMANDS, "Names the commands, with an optional FILTERBY."),
    session("command|info", -2, introspection::info, ABOUT_COMMANDS, "Gives commands' arity, flags and keys."),
    session("command|docs", -2, introspection::docs, ABOUT_COMMANDS, "Gives commands' summaries."),
    session("command|getkeys", -3, getkeys::getkeys, ABOUT_COMMANDS, "Picks the keys out of a command line."),
    session("command|getkeysandflags", -3, getkeys::getkeysandflags, ABOUT_COMMANDS, "Picks out the keys and says how each is used."),
    Command { flags: ABOUT_COMMANDS, ..help("command|help") },
];
