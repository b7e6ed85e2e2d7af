//! All that a mover and a steward can do to the world. The waits are futures so that a simulation can interleave them.

use std::time::Duration;

use super::{Answer, Board, Failure, Request, Standing};
use crate::base::time::{Moment, UnixMs};
use crate::net::Endpoint;

/// A connection to one server. Once a call has had no answer, all later ones fail.
pub trait Link {
    /// Answers once the request's `durability` is met, and fails unless the server is that group's primary.
    fn call(&mut self, request: Request, effects: &[u8]) -> impl Future<Output = Result<Answer, Failure>>;
}

pub trait Surroundings {
    type Link: Link;

    fn group(&self) -> &str;
    fn board(&self) -> &Board;
    fn now(&self) -> (Moment, UnixMs);
    fn random(&mut self) -> u64;
    /// The percentage of the time that a move may take while clients are at work.
    fn move_share(&self) -> u32;
    /// Asks this server, on a new connection if the last has failed.
    fn ask(&mut self, request: Request) -> impl Future<Output = Result<Answer, Failure>>;
    fn connect(&mut self, group: &str, to: &Endpoint) -> impl Future<Output = Result<Self::Link, Failure>>;
    fn rest(&mut self, time: Duration) -> impl Future<Output = ()>;

    fn standing(&mut self) -> impl Future<Output = Result<Standing, Failure>> {
        async { Ok(self.ask(Request::Show).await?.standing.unwrap_or_default()) }
    }
}
