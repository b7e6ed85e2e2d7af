//! Tests of real `quorate` processes over real sockets. `tests/run` installs the Redis that some need.

mod support;

mod access;
mod applications;
mod arguments;
mod bad_input;
mod blocking;
mod combinations;
mod config_file;
mod connection;
mod deployment;
mod differential;
mod directives;
mod dump_restore;
mod ecosystem;
mod eviction;
mod failures;
mod keyspace;
mod lifecycle;
mod limits;
mod lists_and_sets;
mod migrate;
mod monitoring;
mod network;
mod order;
mod process;
mod pubsub;
mod replication;
mod scripting;
mod shard_counters;
mod streams;
mod tls;
mod transactions;
mod wait;
mod zsets;
