//! The commands that show and change the role, and that pause clients.

use std::time::Duration;

use super::group::{outlook_of, require_etcd};
use crate::commands::blocking::timeout_in_millis;
use crate::commands::call::{integer, keyword};
use crate::commands::row::*;
use crate::commands::{Error, Outcome, ServerCall};
use crate::control::{ClientPause, Fitness, Following, LinkState, Role, RoleEvent, ServerState};
use crate::net::Endpoint;
use crate::protocol::parse_integer;

const CHANGING: Flags = flags!(ADMIN NOSCRIPT STALE);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    server("replicaof", 3, replicaof, CHANGING, "Follows a primary, or with NO ONE becomes one."),
    server("slaveof", 3, replicaof, CHANGING, "An older name for REPLICAOF."),
    server("failover", -1, failover, CHANGING, "Hands the role of primary to a replica, and loses no write."),
    server("role", 1, role, ALWAYS.union(flags!(FAST DANGEROUS ADMIN_CATEGORY)), "Gives the server's role and offset."),
];

fn endpoint(host: &[u8], port: &[u8]) -> Outcome<Endpoint> {
    let port = parse_integer(port)
        .and_then(|port| port.try_into().ok())
        .ok_or_else(|| Error::new("Invalid master port"))?;
    Endpoint::new(&String::from_utf8_lossy(host), port).map_err(Error::new)
}

fn replicaof(call: &mut ServerCall) -> Outcome {
    let (host, port, asker, by_sentinel) =
        (call.args.word(), call.args.word(), call.session.peer.remote, call.session.is_sentinel());
    let (former, had_stood_down) =
        (call.server.role().primary().cloned(), call.server.role().fitness() == Fitness::StoodDown);
    if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        if let Role::Replica(Following { primary, .. }) = call.server.role() {
            tracing::info!(
                "Leaving {primary} to become a primary, as asked by {}{asker}",
                if by_sentinel { "Sentinel " } else { "" }
            );
        }
        if call.change_role(RoleEvent::Promote { by_sentinel })? && had_stood_down {
            tracing::info!("Going on as a primary, as asked by {asker}");
        }
        call.reply.ok();
        return Ok(());
    }
    let primary = endpoint(host, port)?;
    call.change_role(RoleEvent::Follow { primary: primary.clone(), by_sentinel })?;
    if former.as_ref() == Some(&primary) {
        call.reply.status("OK Already connected to specified master");
    } else {
        tracing::info!("Following {primary}, as asked by {asker}");
        call.reply.ok();
    }
    Ok(())
}

pub(super) fn failover(call: &mut ServerCall) -> Outcome {
    if call.args.len() == 1 && &keyword(call.args.at(0))[..] == b"abort" {
        call.change_role(RoleEvent::AbortFailover)?;
        tracing::warn!("The failover is given up, as asked by {}", call.session.peer.remote);
        call.reply.ok();
        return Ok(());
    }
    let (mut target, mut timeout, mut is_forced) = (None, None, false);
    while let Some(option) = call.args.next() {
        match (&keyword(option)[..], call.args.len()) {
            (b"timeout", 1..) if timeout.is_none() => {
                let millis = u64::try_from(integer(call.args.word())?).ok().filter(|&millis| millis > 0);
                timeout = Some(Duration::from_millis(
                    millis.ok_or_else(|| Error::new("FAILOVER timeout must be greater than 0"))?,
                ));
            }
            (b"to", 2..) if target.is_none() => {
                let (host, port) = (call.args.word(), call.args.word());
                target = Some(integer(port).map(|_| endpoint(host, port).ok())?);
            }
            (b"force", _) if !is_forced => is_forced = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    let replicas = &call.server.replicas;
    let chosen = target
        .as_ref()
        .map(|address| replicas.live().find(|replica| Some(&replica.address) == address.as_ref()));
    let complaint = match chosen {
        _ if replicas.live().next().is_none() => Some("FAILOVER requires connected replicas."),
        _ if is_forced && (timeout.is_none() || target.is_none()) => {
            Some("FAILOVER with force option requires both a timeout and target HOST and IP.")
        }
        Some(None) => Some("FAILOVER target HOST and PORT is not a replica."),
        Some(Some(replica)) if replica.confirmed().is_none() => {
            Some("FAILOVER target replica is not online.")
        }
        _ => None,
    };
    // Any other role has a complaint of its own.
    if let (Some(complaint), Role::Primary(_)) = (complaint, call.server.role()) {
        return Err(Error::new(complaint));
    }
    if call.server.config.group.is_on() && matches!(call.server.role(), Role::Primary(_)) {
        require_heir(call.server, target.clone().flatten().as_ref())?;
    }
    let group = &call.server.config.group;
    let deadline =
        timeout.or(group.is_on().then_some(group.timeout)).map(|timeout| call.now.moment + timeout);
    call.change_role(RoleEvent::Failover { target: target.flatten(), deadline, is_forced })?;
    tracing::info!("Writes are held for a failover, as asked by {}", call.session.peer.remote);
    call.reply.ok();
    Ok(())
}

/// What a planned switch in a group needs.
pub(super) fn require_heir(server: &ServerState, target: Option<&Endpoint>) -> Outcome {
    let outlook = outlook_of(server)?;
    require_etcd(&outlook)?;
    let is_member = |target: &Endpoint| {
        outlook.members.iter().any(|member| member.is_in_step && member.seat.address == *target)
    };
    match target.map_or(outlook.has_heir(), is_member) && outlook.is_primary_up {
        true => Ok(()),
        false => {
            Err(Error::new("FAILOVER requires a member that is in step and can take over; see GROUP STATUS"))
        }
    }
}

fn role(call: &mut ServerCall) -> Outcome {
    let reply = &mut call.reply;
    let Some(primary) = call.server.shown_primary() else {
        let online = call
            .server
            .replicas
            .live()
            .filter_map(|replica| Some((&replica.address, replica.acknowledged()?)));
        let online: Vec<_> = online.collect();
        reply.array(3);
        reply.bulk("master");
        reply.integer(call.offset.0 as i64);
        reply.array(online.len());
        for (address, offset) in online {
            reply.bulks([address.host.clone(), address.port.to_string(), offset.to_string()]);
        }
        return Ok(());
    };
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(&primary.host);
    reply.integer(primary.port.into());
    reply.bulk(match call.server.shown_link(call.now.moment) {
        LinkState::Down { .. } => "connect",
        LinkState::Syncing { .. } => "sync",
        LinkState::Up => "connected",
    });
    reply.integer(call.server.shown_offset(call.offset) as i64);
    Ok(())
}

/// A second pause can only make the first longer or wider.
pub fn pause(call: &mut ServerCall) -> Outcome {
    let of_reads_too = match (call.args.len(), call.args.after(1).next().map(keyword).as_deref()) {
        (1, _) | (2, Some(b"all")) => true,
        (2, Some(b"write")) => false,
        (2, _) => return Err(Error::new("CLIENT PAUSE mode must be WRITE or ALL")),
        _ => {
            return Err(Error::new(
                "unknown subcommand or wrong number of arguments for 'pause'. Try CLIENT HELP.",
            ));
        }
    };
    let now = call.now.moment;
    let mut pause = ClientPause {
        until: now + timeout_in_millis(call.args.word(), call.now.unix_ms())?.unwrap_or_default(),
        of_reads_too,
    };
    if let Some(earlier) = call.server.client_pause.filter(|earlier| earlier.until > now) {
        pause = ClientPause {
            until: pause.until.max(earlier.until),
            of_reads_too: of_reads_too || earlier.of_reads_too,
        };
    }
    call.server.client_pause = Some(pause);
    call.reply.ok();
    Ok(())
}

pub fn unpause(call: &mut ServerCall) -> Outcome {
    call.server.client_pause = None;
    call.reply.ok();
    Ok(())
}
