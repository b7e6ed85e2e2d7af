//! Refuses what a connection may not do, and records that in the ACL log.

use std::sync::Arc;

use super::check::{Denial, check};
use crate::access::{Login, Session, User, UserId, Users};
use crate::base::ClientId;
use crate::base::time::Now;
use crate::commands::admin::sentinel;
use crate::commands::client_state::ClientModes;
use crate::commands::connection::client_list::describe;
use crate::commands::context::Origin;
use crate::commands::{ClientState, Command, Error, Flags, Outcome, SessionCall};
use crate::control::ServerState;
use crate::protocol::{Args, Words};
use crate::stats::{Reason, Refused};
use crate::store::Topic;

/// The most of a name that the log keeps.
const MAX_LOGGED: usize = 1024;

pub const NO_AUTH: Error = Error::coded("NOAUTH Authentication required.");

impl<'a> Denial<'a> {
    fn parts(self) -> (Reason, &'a [u8]) {
        match self {
            Denial::Command(name) => (Reason::Command, name.as_bytes()),
            Denial::Key(key) | Denial::Pattern(_, key) => (Reason::Key, key),
            Denial::Channel(channel) => (Reason::Channel, channel),
            Denial::Database(db) => (Reason::Database, db),
        }
    }

    /// Names the key or channel, which an error to the user itself does not.
    pub fn in_full(self, user: &[u8]) -> Vec<u8> {
        let (reason, object) = self.parts();
        let verb: &[u8] = if reason == Reason::Command { b"run" } else { b"access" };
        [b"User ", user, b" has no permissions to ", verb, b" the '", object, b"' ", reason.name().as_bytes()]
            .concat()
    }

    fn error(self, user: &[u8], origin: Origin) -> Error {
        let (brief, changed): (Vec<u8>, &[u8]) = match self {
            Denial::Command(_) => (self.in_full(user), b"execute the command or subcommand"),
            Denial::Key(_) => (b"No permissions to access a key".into(), b"touch the specified keys"),
            Denial::Channel(_) => (
                b"No permissions to access a channel".into(),
                b"access one of the channels used as arguments",
            ),
            Denial::Database(_) => (b"No permissions to access database".into(), b"access the database"),
            Denial::Pattern(option, _) => {
                return Error::new(format_args!(
                    "{option} option of SORT denied due to insufficient ACL permissions."
                ));
            }
        };
        Error::from_bytes(match origin {
            Origin::Client => [b"NOPERM ", &brief[..]].concat(),
            Origin::Script => [b"ERR ACL failure in script: ", &brief[..]].concat(),
            Origin::Transaction => [
                b"NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC \
                  call. This command is no longer allowed for the following reason: no permission to ",
                changed,
            ]
            .concat(),
        })
    }
}

fn log(
    server: &ServerState,
    now: Now,
    (reason, object): (Reason, &[u8]),
    user: &[u8],
    context: &'static str,
    client: String,
) {
    let [object, user] = [object, user].map(|name| name[..name.len().min(MAX_LOGGED)].to_vec());
    let (first_at, last_at) = (now.unix_ms(), now.unix_ms());
    let entry = Refused { reason, context, object, user, client, count: 1, first_at, last_at };
    server.incidents.add_refusal(entry, server.config.access.log_len);
}

fn client_info(session: &Session, modes: &ClientModes, command: &Command, now: Now) -> String {
    let mut row = modes.row(session);
    row.session.last_command = command.name;
    describe(&row, now.moment).trim_end().into()
}

fn context_name(origin: Origin, modes: &ClientModes) -> &'static str {
    match origin {
        Origin::Script => "lua",
        Origin::Client if modes.transaction.is_none() => "toplevel",
        _ => "multi",
    }
}

impl ClientState {
    /// For a connection whose login `is_checked`. A refusal is logged if it `is_final`.
    #[inline(never)]
    pub(in crate::commands) fn authorize(
        &self,
        command: &Command,
        args: Args,
        origin: Origin,
        (server, now): (&ServerState, Now),
        is_final: bool,
    ) -> Outcome {
        let ClientState { session, modes } = self;
        if session.login.is_on_sentinel_port() {
            return sentinel::port::admit(self, command, args, server).map(drop);
        }
        if session.login.must_authenticate() && !command.has(Flags::NO_AUTH) {
            return Err(NO_AUTH);
        }
        // A `SELECT` may be queued ahead of it. `EXEC` checks again.
        let may_move = origin == Origin::Client
            && modes
                .transaction
                .as_ref()
                .is_some_and(|queued| queued.demand.flags.contains(Flags::CONNECTION));
        let db = (!may_move).then_some(session.db);
        let Some(Err(denial)) = session.login.user().map(|user| check(user, command, args, db)) else {
            return Ok(());
        };
        if is_final {
            let running =
                if origin == Origin::Client { None } else { Command::named(session.last_command.as_bytes()) };
            let client = client_info(session, modes, running.unwrap_or(command), now);
            log(server, now, denial.parts(), session.login.name(), context_name(origin, modes), client);
        }
        Err(denial.error(session.login.name(), origin))
    }

    pub fn may_run(&self, command: &Command, args: Args) -> bool {
        self.session.login.user().is_none_or(|user| check(user, command, args, Some(self.session.db)).is_ok())
    }

    /// Takes up a change of users. Returns false if the connection must end: its user has gone, or may no
    /// longer hear what it is listening to.
    pub fn refresh_login(&mut self, users: &Users) -> bool {
        self.session.login.refresh(users);
        let (login, modes) = (&self.session.login, &self.modes);
        let Some(user) = login.user().filter(|_| login.is_checked() && !login.is_on_sentinel_port()) else {
            return true;
        };
        let may_hear = |topic: Topic| {
            modes.subscriptions[topic as usize].iter().all(|name| {
                user.selectors().iter().any(|selector| selector.allows_channel(name, topic == Topic::Pattern))
            })
        };
        let may_monitor = |monitor| self.may_run(monitor, Words::default().args());
        !login.is_orphan()
            && [Topic::Channel, Topic::Pattern, Topic::ShardChannel].into_iter().all(may_hear)
            && (modes.monitor.is_none() || Command::named(b"monitor").is_some_and(may_monitor))
    }
}

/// For a blocked command that is about to run again, perhaps under other rules.
pub fn authorize_retry(
    user: Option<UserId>,
    (client, db): (ClientId, usize),
    command: &Command,
    args: Args,
    server: &ServerState,
    now: Now,
) -> Outcome {
    let Some(id) = user else { return Ok(()) };
    let user = server.config.access.users.with_id(id).ok_or(NO_AUTH)?;
    check(user, command, args, Some(db)).map_err(|denial| {
        log(server, now, denial.parts(), &user.name, "toplevel", format!("id={client} cmd={}", command.name));
        denial.error(&user.name, Origin::Client)
    })
}

/// Whether a user that could open a link between members no longer can. A new password ends no connection.
pub fn has_revoked_links(before: &Users, after: &Users) -> bool {
    let may_link = |user: &Arc<User>| {
        let command = Command::named(b"replsync|group").expect("it is in the table");
        user.is_enabled && check(user, command, Args::new(&[], &[]), Some(0)).is_ok()
    };
    !after.is_same_as(before)
        && before.all().any(|user| may_link(user) && !after.with_id(user.id).is_some_and(may_link))
}

pub fn log_in(call: &mut SessionCall, name: &[u8], password: &[u8]) -> Outcome {
    let config = &call.server.config;
    let login = match call.session.login.is_on_sentinel_port() {
        true => Login::authenticate_on_sentinel_port(&config.group.sentinel_password, name, password),
        false => Login::authenticate(&config.access.users, name, password),
    };
    let Some(login) = login else {
        let client = client_info(call.session, call.modes, call.command, call.now);
        log(
            call.server,
            call.now,
            (Reason::Auth, call.command.name.to_ascii_uppercase().as_bytes()),
            name,
            "toplevel",
            client,
        );
        return Err(Error::coded("WRONGPASS invalid username-password pair or user is disabled."));
    };
    call.session.login = login;
    Ok(())
}
