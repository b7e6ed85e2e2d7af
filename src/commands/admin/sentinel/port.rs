//! `sentinel-port`, where a member is a Sentinel and nothing else, for the clients that check.

use std::sync::LazyLock;

use super::instances::Survey;
use crate::commands::admin::access::{NO_AUTH, check};
use crate::commands::admin::info::Fields;
use crate::commands::connection::greeting::pong;
use crate::commands::row::*;
use crate::commands::{ClientState, Error, Handler, Outcome, SessionCall};
use crate::control::{REDIS_VERSION, ServerState};
use crate::protocol::Args;

/// The port may be open to all, and every pattern is a cost to each `PUBLISH`.
const MAX_SUBSCRIPTIONS: usize = 64;
const MAX_NAME_LEN: usize = 64;

type Section = (&'static str, fn(&mut Fields, &SessionCall));

const SECTIONS: [Section; 2] = [("Server", server_section), ("Sentinel", sentinel_section)];

/// By id: each command that is served, as it is here.
static SERVED: LazyLock<Vec<Option<Command>>> = LazyLock::new(|| Command::all().map(adapt).collect());

fn adapt(command: &Command) -> Option<Command> {
    let handler = match command.name {
        "ping" => Handler::Session(pong),
        "info" => Handler::Session(info),
        "role" => Handler::Session(role),
        "auth" | "hello" | "quit" | "client|id" | "client|getname" | "client|setname" | "client|setinfo"
        | "subscribe" | "psubscribe" | "unsubscribe" | "punsubscribe" => command.handler?,
        name if name.starts_with("sentinel|") => command.handler?,
        _ => return None,
    };
    // A Sentinel is a process of its own, which nothing that happens to the data holds up.
    let needs_no_ticket = matches!(handler, Handler::Session(_));
    let freedoms = if needs_no_ticket { ALWAYS.union(flags!(NEVER_BUSY NEVER_PAUSED)) } else { flags!() };
    Some(Command { handler: Some(handler), flags: command.flags | freedoms, ..*command })
}

/// Gives the command as it is on this port, if the connection may send it.
pub fn admit(
    client: &ClientState,
    command: &Command,
    args: Args,
    server: &ServerState,
) -> Outcome<&'static Command> {
    let (login, users) = (&client.session.login, &server.config.access.users);
    if login.must_authenticate() && !command.has(Flags::NO_AUTH) {
        return Err(NO_AUTH);
    }
    let served = SERVED[command.id].as_ref().ok_or_else(|| {
        Error::new(format_args!(
            "unknown command '{}' on sentinel-port; send it to the client port",
            command.name
        ))
    })?;
    let is_open_to_all = || users.are_open() && check(users.default_user(), command, args, None).is_ok();
    let is_too_much = || {
        client.modes.subscriptions().count() + args.len() > MAX_SUBSCRIPTIONS
            || args.clone().any(|name| name.len() > MAX_NAME_LEN)
    };
    match command.name {
        "sentinel|failover" if !login.has_logged_in() && !is_open_to_all() => Err(Error::coded(
            "NOPERM SENTINEL FAILOVER needs a login: set sentinel-password, or send it to the client port",
        )),
        "subscribe" | "psubscribe" if is_too_much() => Err(Error::new(format_args!(
            "sentinel-port takes at most {MAX_SUBSCRIPTIONS} subscriptions of {MAX_NAME_LEN} bytes each"
        ))),
        _ => Ok(served),
    }
}

fn role(call: &mut SessionCall) -> Outcome {
    let group = &call.server.config.group;
    call.reply.array(2);
    call.reply.bulk("sentinel");
    call.reply.bulks(group.is_on().then_some(&group.name));
    Ok(())
}

fn info(call: &mut SessionCall) -> Outcome {
    let is_wanted = |title: &str| {
        let is_named = |name: &str| call.args.clone().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
        call.args.is_empty() || [title, "default", "all", "everything"].into_iter().any(is_named)
    };
    let mut fields = Fields::default();
    for (title, fill) in SECTIONS.into_iter().filter(|(title, _)| is_wanted(title)) {
        fields.begin_section(title);
        fill(&mut fields, call);
    }
    call.reply.verbatim(fields.text());
    Ok(())
}

fn server_section(fields: &mut Fields, call: &SessionCall) {
    fields.add("redis_version", REDIS_VERSION);
    fields.add("quorate_version", env!("CARGO_PKG_VERSION"));
    fields.add("redis_mode", "sentinel");
    fields.add("run_id", call.server.run_id);
    fields.add("tcp_port", call.server.config.group.sentinel_port);
    fields.add("uptime_in_seconds", call.now.moment.since(call.server.started).as_secs());
}

fn sentinel_section(fields: &mut Fields, call: &SessionCall) {
    let survey = Survey::new(call.server, call.now.moment);
    let (primary, others) = (survey.outlook.primary(), survey.other_members());
    fields.add("sentinel_masters", primary.iter().count());
    for name in ["sentinel_tilt", "sentinel_running_scripts", "sentinel_scripts_queue_length"] {
        fields.add(name, 0);
    }
    let Some(primary) = primary else { return };
    let (name, address) = (&call.server.config.group.name, &primary.seat.address);
    let status = if survey.outlook.is_primary_up { "ok" } else { "odown" };
    fields.add(
        "master0",
        format_args!(
            "name={name},status={status},address={address},slaves={others},sentinels={}",
            others + 1
        ),
    );
}
