//! `SENTINEL`: every member answers for its group as a Sentinel does for a primary, so that clients need no change.

pub mod events;
mod instances;
pub mod port;

use std::time::Duration;

use self::instances::Survey;
use super::group::{give, outlook_of, require_etcd};
use crate::access::Session;
use crate::base::time::Moment;
use crate::commands::row::*;
use crate::commands::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::{Role, ServerState};
use crate::group::Order;
use crate::protocol::Reply;

/// Many clients ask only once after losing their connection. This covers a planned switch, and is less than they wait.
const WAIT_FOR_PRIMARY: Duration = Duration::from_millis(250);

const NO_SUCH_NAME: Error = Error::coded("ERR No such master with that name");

/// In `@connection` and not in `@admin`, as an application needs these to connect at all.
const ASKING: Flags = ALWAYS.union(flags!(FAST CONNECTION NO_MULTI NEVER_BUSY NEVER_PAUSED));
const CHANGING: Flags = ALWAYS.union(flags!(ADMIN));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("sentinel", &[
        session("sentinel|get-primary-addr-by-name", 3, address, ASKING, "Gives the host and port of the group's primary, or null while there is none."),
        session("sentinel|get-master-addr-by-name", 3, address, ASKING, "An older name for GET-PRIMARY-ADDR-BY-NAME."),
        session("sentinel|primary", 3, primary, ASKING, "Describes the group's primary."),
        session("sentinel|master", 3, primary, ASKING, "An older name for PRIMARY."),
        session("sentinel|primaries", 2, primaries, ASKING, "The same as PRIMARY, in a list of one."),
        session("sentinel|masters", 2, primaries, ASKING, "An older name for PRIMARIES."),
        session("sentinel|replicas", 3, replicas, ASKING, "Describes the group's replicas."),
        session("sentinel|slaves", 3, replicas, ASKING, "An older name for REPLICAS."),
        session("sentinel|sentinels", 3, sentinels, ASKING, "Describes the other members, which answer these questions too."),
        session("sentinel|ckquorum", 3, ckquorum, ASKING, "Says whether the group could replace its primary now."),
        session("sentinel|myid", 2, myid, ASKING, "Gives the id by which SENTINELS lists this member."),
        server("sentinel|failover", 3, failover, CHANGING, "Has the primary hand over to another member, and loses no write."),
        session("sentinel|monitor", -2, unsupported, CHANGING, "Fails: a member answers only for its own group."),
        session("sentinel|remove", -2, unsupported, CHANGING, "Fails: a member answers only for its own group."),
        session("sentinel|reset", -2, unsupported, CHANGING, "Fails: GROUP FORGET removes a member."),
        session("sentinel|set", -2, unsupported, CHANGING, "Fails: CONFIG SET changes a member's settings."),
        session("sentinel|config", -2, unsupported, CHANGING, "Fails: CONFIG SET changes a member's settings."),
        session("sentinel|flushconfig", -2, unsupported, CHANGING, "Fails: CONFIG REWRITE saves a member's settings."),
        session("sentinel|is-master-down-by-addr", -2, unsupported, CHANGING, "Fails: members take no part in Sentinels' elections."),
        help("sentinel|help"),
    ], "Answers Sentinel's clients for this server's group."),
];

/// A question about the primary, which is worth a short wait while one is being chosen.
#[derive(Clone, Copy)]
pub struct Lookup {
    answer: fn(&Survey, &mut Reply),
    until: Moment,
}

impl Lookup {
    pub fn is_due(&self, server: &ServerState, now: Moment) -> bool {
        let outlook = server.group.board.outlook();
        now >= self.until || outlook.is_primary_up || instances::is_cut_off(&outlook)
    }

    pub fn answer(&self, server: &ServerState, now: Moment, reply: &mut Reply) {
        (self.answer)(&Survey::new(server, now), reply);
    }
}

fn look_up(call: &mut SessionCall, answer: fn(&Survey, &mut Reply)) -> Outcome {
    let (server, now) = (call.server, call.now.moment);
    let lookup = Lookup { answer, until: now + WAIT_FOR_PRIMARY };
    match lookup.is_due(server, now) {
        true => lookup.answer(server, now, &mut call.reply),
        false => *call.next = Next::Lookup(lookup),
    }
    Ok(())
}

fn is_own_group(server: &ServerState, name: &[u8]) -> Outcome<bool> {
    outlook_of(server).map(|_| server.config.group.name.as_bytes() == name)
}

/// For a subcommand whose argument names the group.
fn survey<'a>(call: &SessionCall<'a>) -> Outcome<Survey<'a>> {
    match is_own_group(call.server, call.args.at(0))? {
        true => Ok(Survey::new(call.server, call.now.moment)),
        false => Err(NO_SUCH_NAME),
    }
}

fn address(call: &mut SessionCall) -> Outcome {
    if !is_own_group(call.server, call.args.word())? {
        call.reply.null_array();
        return Ok(());
    }
    look_up(call, |Survey { outlook, .. }, reply| match outlook.primary().filter(|_| outlook.is_primary_up) {
        Some(primary) => {
            reply.bulks([primary.seat.address.host.clone(), primary.seat.address.port.to_string()])
        }
        None => reply.null_array(),
    })
}

fn primary(call: &mut SessionCall) -> Outcome {
    survey(call)?;
    // node-redis believes the first member that answers, and asks the next only after an error.
    look_up(call, |survey, reply| {
        match survey.primary().filter(|_| !instances::is_cut_off(&survey.outlook)) {
            Some(primary) => primary.write(reply),
            None => reply.error("MASTERDOWN this member cannot tell who the primary is; see GROUP STATUS"),
        }
    })
}

fn primaries(call: &mut SessionCall) -> Outcome {
    outlook_of(call.server)?;
    look_up(call, |survey, reply| instances::write_all(survey.primary(), reply))
}

fn replicas(call: &mut SessionCall) -> Outcome {
    instances::write_all(survey(call)?.replicas(), &mut call.reply);
    Ok(())
}

fn sentinels(call: &mut SessionCall) -> Outcome {
    let is_on_sentinel_port = call.session.login.is_on_sentinel_port();
    instances::write_all(survey(call)?.sentinels(is_on_sentinel_port), &mut call.reply);
    Ok(())
}

fn ckquorum(call: &mut SessionCall) -> Outcome {
    let survey = survey(call)?;
    let (usable, needed) = (survey.usable_voters(), survey.quorum());
    let complaint = match &survey.outlook.etcd_fault {
        Some(fault) => fault.to_string(),
        None if usable < needed => format!("a failover needs {needed}; see GROUP STATUS"),
        None => {
            call.reply.status(format!("OK {usable} usable voters, and a failover needs {needed}"));
            return Ok(());
        }
    };
    Err(Error::from_bytes(format!("NOQUORUM {usable} usable voters, but {complaint}")))
}

fn myid(call: &mut SessionCall) -> Outcome {
    outlook_of(call.server)?;
    call.reply.bulk(call.server.run_id.to_string());
    Ok(())
}

fn failover(call: &mut ServerCall) -> Outcome {
    if !is_own_group(call.server, call.args.word())? {
        return Err(NO_SUCH_NAME);
    }
    let outlook = outlook_of(call.server)?;
    require_etcd(&outlook)?;
    if outlook.is_switching || matches!(call.server.role(), Role::FailingOver { .. }) {
        return Err(Error::coded("INPROG Failover already in progress"));
    }
    if !outlook.has_heir() {
        return Err(Error::coded(
            "NOGOODSLAVE a switch needs a primary, and a member that is in step and can take over; see GROUP STATUS",
        ));
    }
    tracing::info!("Asking the primary to hand over, as asked by {}", call.session.peer.remote);
    give(Order::Switch, call)
}

fn unsupported(call: &mut SessionCall) -> Outcome {
    outlook_of(call.server)?;
    let why = call.command.summary.trim_start_matches("Fails: ");
    Err(Error::new(format_args!("this is a member of a group, and no Sentinel: {why}")))
}

/// Whether the connection is one by which a client finds the primary, rather than one for its data.
pub fn is_for_discovery(session: &Session, mut subscriptions: impl Iterator<Item: AsRef<[u8]>>) -> bool {
    let last = session.last_command;
    let only_listens = ["subscribe", "psubscribe", "ping"].contains(&last)
        && subscriptions.any(|name| events::is_channel(name.as_ref()));
    session.login.is_on_sentinel_port()
        || session.last_write.is_none() && (only_listens || last.starts_with("sentinel|"))
}
