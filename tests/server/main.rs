//! Tests of real `quorate` processes over real sockets. `tests/run` installs the Redis that some need.

mod support;

mod bad_input;
mod connection;
mod differential;
mod ecosystem;
mod failures;
mod keyspace;
mod lifecycle;
mod order;
mod replication;
mod wait;
