//! Commands that set up, probe and end a connection.

use super::client::client_name;
use crate::access::{DEFAULT_USER, Login, ReplyMode};
use crate::commands::admin::access::log_in;
use crate::commands::call::{db_index, keyword};
use crate::commands::cluster::forbid_in_cluster;
use crate::commands::{Error, Next, Outcome, SessionCall};
use crate::control::REDIS_VERSION;
use crate::protocol::{Protocol, parse_integer};

pub fn ping(call: &mut SessionCall) -> Outcome {
    // So that Sentinel replaces a primary that can take no write.
    if let Some(why) = call.server.storage_fault().filter(|_| !call.server.is_replica()) {
        return Err(Error::cannot_store(why));
    }
    pong(call)
}

pub fn pong(call: &mut SessionCall) -> Outcome {
    match call.args.len() {
        0 | 1 if call.reply.protocol == Protocol::Resp2 && call.modes.is_subscribed() => {
            call.reply.bulks([b"pong", call.args.next().unwrap_or_default()]);
        }
        0 => call.reply.status("PONG"),
        1 => call.reply.bulk(call.args.word()),
        _ => return Err(Error::arity("ping")),
    }
    Ok(())
}

pub fn echo(call: &mut SessionCall) -> Outcome {
    call.reply.bulk(call.args.word());
    Ok(())
}

pub fn select(call: &mut SessionCall) -> Outcome {
    if call.args.at(0) != b"0" {
        forbid_in_cluster("SELECT", &call.server.config)?;
    }
    call.session.db = db_index(call.args.word(), &call.server.config)?;
    call.reply.ok();
    Ok(())
}

pub fn hello(call: &mut SessionCall) -> Outcome {
    let protocol = match call.args.next().map(parse_integer) {
        None => call.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::coded("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Error::new("Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = call.args.next() {
        match (&keyword(option)[..], call.args.len()) {
            (b"auth", 2..) => credentials = Some((call.args.word(), call.args.word())),
            (b"setname", 1..) => name = Some(client_name(call.args.word())?),
            _ => return Err(Error::quoting("Syntax error in HELLO option '", option, "'")),
        }
    }
    credentials.map_or(Ok(()), |(user, password)| log_in(call, user, password))?;
    if call.session.login.must_authenticate() {
        return Err(Error::coded(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH \
             <user> <pass> option can be used to authenticate the client and select the RESP protocol version at \
             the same time",
        ));
    }
    if let Some(name) = name {
        call.session.name = name;
    }
    (call.session.protocol, call.reply.protocol) = (protocol, protocol);
    let reply = &mut call.reply;
    let is_sentinel = call.session.login.is_on_sentinel_port();
    reply.map(if is_sentinel { 6 } else { 7 });
    reply.field("server").bulk("redis");
    reply.field("version").bulk(REDIS_VERSION);
    reply.field("proto").integer(protocol as i64);
    reply.field("id").integer(call.session.id.0 as i64);
    reply.field("mode").bulk(match is_sentinel {
        true => "sentinel",
        false if call.server.config.is_cluster() => "cluster",
        false => "standalone",
    });
    if !is_sentinel {
        reply.field("role").bulk(if call.server.is_replica() { "replica" } else { "master" });
    }
    reply.field("modules").array(0);
    Ok(())
}

pub fn auth(call: &mut SessionCall) -> Outcome {
    let needs_no_password = match call.session.login.is_on_sentinel_port() {
        true => call.server.config.group.sentinel_password.is_empty(),
        false => call.server.config.access.users.default_user().needs_no_password,
    };
    let (name, password) = match (call.args.word(), call.args.next(), call.args.len()) {
        (_, None, _) if needs_no_password => {
            return Err(Error::new(
                "AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        (password, None, _) => (DEFAULT_USER, password),
        (name, Some(password), 0) => (name, password),
        _ => return Err(Error::SYNTAX),
    };
    log_in(call, name, password).map(|()| call.reply.ok())
}

/// The position for `WAIT` stays, as the earlier writes may still be unconfirmed.
pub fn reset(call: &mut SessionCall) -> Outcome {
    let session = &mut *call.session;
    (session.db, session.protocol, session.reply_mode) = (0, Protocol::Resp2, ReplyMode::On);
    (session.no_evict, session.no_touch, session.reads_from_replica) = (false, false, false);
    session.name.clear();
    session.login = Login::new(&call.server.config.access.users);
    call.modes.end_all(call.server);
    call.reply.status("RESET");
    Ok(())
}

pub fn quit(call: &mut SessionCall) -> Outcome {
    call.reply.ok();
    *call.next = Next::Close;
    Ok(())
}
