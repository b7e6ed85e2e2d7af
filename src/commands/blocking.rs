//! What blocking commands share. One that finds nothing calls `block`, and is simply run again, in the
//! batch of whichever write gives one of its keys something to take.

use std::sync::Arc;
use std::time::Duration;

use super::admin::access::authorize_retry;
use super::cluster::{Aim, Errand, is_tls};
use super::{ClientState, Command, Context, DataCall, Error, Next, Outcome};
use crate::base::time::UnixMs;
use crate::protocol::{Args, Output, Protocol, Reply, Words, parse_double, parse_integer};
use crate::store::{Attempt, Blocked, Entry, News, Retry, WakeOn, slot_of};

/// `None` is no limit.
pub type Timeout = Option<Duration>;

pub struct Block {
    keys: Words,
    args: Words,
    wake_on: WakeOn,
    timeout: Timeout,
}

pub fn timeout_in_millis(word: &[u8], now: UnixMs) -> Outcome<Timeout> {
    timeout(parse_integer(word).ok_or_else(|| Error::new("timeout is not an integer or out of range"))?, now)
}

pub fn timeout_in_seconds(word: &[u8], now: UnixMs) -> Outcome<Timeout> {
    let seconds = parse_double(word).ok_or_else(|| Error::new("timeout is not a float or out of range"))?;
    timeout((seconds * 1000.0).ceil() as i64, now)
}

fn timeout(millis: i64, now: UnixMs) -> Outcome<Timeout> {
    match millis {
        ..0 => Err(Error::new("timeout is negative")),
        _ if millis.checked_add(now.0).is_none() => Err(Error::new("timeout is out of range")),
        _ => Ok((millis > 0).then(|| Duration::from_millis(millis as u64))),
    }
}

impl DataCall<'_, '_> {
    /// False inside a transaction or a script.
    pub fn can_block(&self) -> bool {
        self.block.is_some()
    }

    /// Ends a command that has written no reply. It runs again with `args` when one of `keys` is ready.
    /// On a timeout, or at once if it cannot block, the reply is a null array.
    pub fn block(&mut self, keys: Args, args: Args, wake_on: WakeOn, timeout: Timeout) {
        match &mut self.block {
            Some(block) => {
                **block = Some(Block { keys: keys.collect(), args: args.collect(), wake_on, timeout })
            }
            None => self.reply.null_array(),
        }
    }
}

impl Context<'_> {
    pub(super) fn register(
        &mut self,
        block: Block,
        command: &'static Command,
        args: Args,
        client: &ClientState,
        protocol: Protocol,
    ) -> Next {
        let (recipient, user) = (client.modes.recipient, client.session.login.user().map(|user| user.id));
        let retry = Retry {
            command: command.name,
            args: block.args,
            db: self.keys.db,
            protocol,
            user,
            is_tls: is_tls(&client.session, self.server),
        };
        let blocked = Arc::new(Blocked::new(recipient, retry, block.wake_on, command.spans_slots(args)));
        block.keys.args().for_each(|key| self.keys.block_on(key, &blocked));
        Next::Block { blocked, timeout: block.timeout }
    }

    /// Serves the connections that the last command has made ready, before any other command runs.
    #[inline]
    pub fn serve_blocked(&mut self) {
        if self.keys.has_ready_keys() {
            self.serve_ready_keys();
        }
    }

    fn serve_ready_keys(&mut self) {
        while let Some((db, key)) = self.keys.take_ready_key() {
            self.keys.db = db;
            // Those that wait for a slot that is being handed over are woken again once that has ended.
            if self.keys.holdings().is_some_and(|holdings| holdings.is_frozen(slot_of(&key))) {
                continue;
            }
            let (mut place, is_gone) = (0, !self.keys.shows(&key));
            loop {
                let kind = self.keys.peek(&key).and_then(Entry::any_collection).map(|value| value.kind());
                let Some(blocked) = self.keys.next_in_queue(&key, kind.is_some() || is_gone, &mut place)
                else {
                    break;
                };
                if is_gone || !matches!(blocked.wake_on, WakeOn::Type(wanted) if kind != Some(wanted)) {
                    self.retry(&blocked);
                }
            }
        }
        self.seal_notices();
        self.scratch.stats.stopwatch.start();
    }

    fn retry(&mut self, blocked: &Blocked) {
        let Retry { command, args, protocol, user, .. } = &blocked.retry;
        let command = Command::named(command.as_bytes()).expect("it has run before");
        let (mut output, changes_before) = (Box::<Output>::default(), self.keys.changes());
        let attempt = blocked.attempt(|| {
            let mut block = None;
            let allowed = authorize_retry(
                *user,
                (blocked.recipient.client, self.keys.db),
                command,
                args.args(),
                self.server,
                self.batch_context.now,
            );
            let errand = Errand {
                aim: Aim::of(command, args.args()),
                flags: command.flags,
                is_tls: blocked.retry.is_tls,
                reads_from_replica: true,
            };
            let allowed = allowed.and_then(|()| {
                if self.server.cluster.checks_slots { self.check_slot(errand) } else { Ok(()) }
            });
            if let Err(error) = allowed.and_then(|()| {
                self.call_data(command, args.args(), Reply::new(&mut output, *protocol), Some(&mut block))
            }) {
                self.scratch.stats.of(command.id).failed += 1;
                self.scratch.stats.count_error(error.as_ref());
                Reply::new(&mut output, *protocol).error(error);
            }
            block.is_none()
        });
        match attempt {
            Attempt::Nothing => return,
            Attempt::GivenUp => Reply::new(&mut output, *protocol).null_array(),
            Attempt::Served => {}
        }
        let wrote_at = self.batch_context.writes_at.filter(|_| self.keys.changes() > changes_before);

        let pop = self.keys.take_pop();
        self.keys.leave_notice(blocked.recipient, News::Served { reply: output, wrote_at, pop });
    }
}
