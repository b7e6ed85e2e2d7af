//! `GROUP`: what an operator asks of a group.

use std::sync::Arc;

use super::info::group::status;
use crate::cluster;
use crate::commands::call::keyword;
use crate::commands::cluster::orders;
use crate::commands::row::*;
use crate::commands::{Error, Outcome, ServerCall};
use crate::control::ServerState;
use crate::group::{Order, Outlook};
use crate::protocol::parse_integer;

const ORDERING: Flags = ALWAYS.union(flags!(ADMIN NEVER_PAUSED NO_MULTI));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("group", &[
        session("group|status", 2, status, ALWAYS.union(flags!(DANGEROUS NEVER_BUSY NEVER_PAUSED)), "Says who is the primary, who counts, and why writes are stopped if they are."),
        server("group|forget", -3, forget, ORDERING, "Removes a member for good, by its address or id."),
        server("group|promote", -2, promote, ORDERING, "Says what making this member the primary may lose, and with FORCE does it."),
        server("group|join", -2, join, ORDERING, "With FORCE, gives up this server's data to join its group."),
        help("group|help"),
    ], "Inspects and steers this server's group."),
];

pub fn outlook_of(server: &ServerState) -> Outcome<Arc<Outlook>> {
    match server.config.group.is_on() {
        true => Ok(server.group.board.outlook()),
        false => Err(Error::new("this server is in no group; set group and etcd")),
    }
}

pub fn require_etcd(outlook: &Outlook) -> Outcome {
    outlook.etcd_fault.as_ref().map_or(Ok(()), |fault| Err(Error::new(fault)))
}

/// Replies at once. `GROUP STATUS` shows what has come of it.
pub fn give(order: Order, call: &mut ServerCall) -> Outcome {
    if !call.server.group.board.give(order) {
        return Err(Error::new("too many orders are waiting; try again"));
    }
    call.reply.ok();
    Ok(())
}

fn is_forced(call: &mut ServerCall) -> Outcome<bool> {
    match (call.args.next().map(keyword).as_deref(), call.args.len()) {
        (None, _) => Ok(false),
        (Some(b"force"), 0) => Ok(true),
        _ => Err(Error::SYNTAX),
    }
}

fn forget(call: &mut ServerCall) -> Outcome {
    let (outlook, name, port) = (outlook_of(call.server)?, call.args.word(), call.args.next());
    if !call.args.is_empty() {
        return Err(Error::SYNTAX);
    }
    let is_named = |text: &str| text.as_bytes().eq_ignore_ascii_case(name);
    let named = outlook.members.iter().filter(|member| match (&member.seat.address, port) {
        (address, Some(port)) => is_named(&address.host) && parse_integer(port) == Some(address.port.into()),
        (address, None) => is_named(&address.to_string()) || is_named(&member.seat.member.to_string()),
    });
    // Of two at one address, the one that has been replaced.
    let member = named.min_by_key(|member| member.is_in_reach);
    let member =
        member.ok_or_else(|| Error::quoting("'", name, "' is no member; GROUP STATUS lists them"))?;
    if call.server.group.terms().is_none() {
        return Err(Error::new(match outlook.primary().filter(|_| outlook.is_primary_up) {
            Some(primary) => format!("send GROUP FORGET to the primary, {}", primary.seat.address),
            None => "only a primary can forget a member, and there is none; see GROUP STATUS".into(),
        }));
    }
    if member.is_self && outlook.members.len() == 1 && call.server.config.is_cluster() {
        return orders::give(cluster::Order::Leave, call);
    }
    if member.is_self {
        return Err(Error::new("the primary cannot forget itself; send FAILOVER first"));
    }
    require_etcd(&outlook)?;
    tracing::warn!("Forgetting member {}, as asked by {}", member.seat.address, call.session.peer.remote);
    give(Order::Forget(member.seat.member), call)
}

fn promote(call: &mut ServerCall) -> Outcome {
    let (is_forced, outlook) = (is_forced(call)?, outlook_of(call.server)?);
    if call.server.role().leading().is_some() && call.server.group.duty().is_some() {
        return Err(Error::new("this member is the primary already"));
    }
    if let Some(primary) = outlook.primary().filter(|_| outlook.is_primary_up) {
        return Err(Error::new(format_args!(
            "{} is the primary, and is up; FAILOVER there hands over and loses nothing",
            primary.seat.address
        )));
    }
    outlook.exclusion.as_ref().map_or(Ok(()), |exclusion| Err(Error::new(exclusion)))?;
    if !is_forced {
        let at_risk: Vec<_> = outlook.at_risk.iter().map(|seat| seat.address.to_string()).collect();
        let risk = match at_risk.join(", ") {
            _ if outlook.members.is_empty() => {
                "any write that the last primary has, and this server lacks, would be lost".into()
            }
            listed if listed.is_empty() => {
                "the members in reach hold every confirmed write, unless the others have gone on alone".into()
            }
            listed => format!("confirmed writes that only {listed} may have would be lost"),
        };
        return Err(Error::new(format_args!(
            "{risk}. This server is at offset {}. GROUP PROMOTE FORCE makes it the primary all the same",
            call.offset
        )));
    }
    require_etcd(&outlook)?;
    tracing::warn!("Taking over by force, as asked by {}", call.session.peer.remote);
    give(Order::Promote, call)
}

fn join(call: &mut ServerCall) -> Outcome {
    let (is_forced, outlook) = (is_forced(call)?, outlook_of(call.server)?);
    let mut obstacles = [&outlook.exclusion, &outlook.etcd_fault].into_iter().flatten();
    if !obstacles.any(|obstacle| obstacle.is_cured_by_joining()) {
        return Err(Error::new(
            "nothing that this would cure keeps the server out of its group; see GROUP STATUS",
        ));
    }
    if !is_forced {
        return Err(Error::new(
            "joining replaces this server's data with the group's, and keeps what that lacks in a file. GROUP JOIN FORCE \
             does so",
        ));
    }
    tracing::warn!(
        "Giving up this server's data to join the group, as asked by {}",
        call.session.peer.remote
    );
    give(Order::Join, call)
}
