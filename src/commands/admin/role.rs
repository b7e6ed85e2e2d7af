//! The commands that show and change the role, and that pause clients.

use std::time::Duration;

use crate::base::{Fork, Id};
use crate::commands::blocking::timeout_in_millis;
use crate::commands::call::{integer, keyword};
use crate::commands::row::*;
use crate::commands::{Error, Outcome, ServerCall};
use crate::control::{ClientPause, Failover, FailoverKind, LinkState};
use crate::net::Endpoint;
use crate::protocol::parse_integer;
use crate::replication::PromotionPlan;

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
    if call
        .server
        .failover
        .as_ref()
        .is_some_and(|failover| !matches!(failover.kind, FailoverKind::Deposed { .. }))
    {
        return Err(Error::new("REPLICAOF not allowed while failing over."));
    }
    let (host, port, asker) = (call.args.word(), call.args.word(), call.session.peer.remote);
    if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        promote(call);
        call.reply.ok();
        return Ok(());
    }
    let primary = endpoint(host, port)?;
    if call.server.config.replicaof.as_ref() == Some(&primary) {
        call.reply.status("OK Already connected to specified master");
    } else {
        tracing::info!("Following {primary}, as asked by {asker}");
        call.server.follow(primary);
        if call.session.is_sentinel() {
            call.server.assign_role();
        }
        call.reply.ok();
    }
    // Consent that outlived a working link would cover the primary's next restart.
    call.server.may_wipe = call.server.link != LinkState::Up;
    Ok(())
}

fn promote(call: &mut ServerCall) {
    let (server, now, asker) = (&mut *call.server, call.now.moment, call.session.peer.remote);
    let Some(former) = server.config.replicaof.clone() else {
        if server.has_stood_down {
            tracing::info!("Going on as a primary, as asked by {asker}");
        }
        return server.go_on();
    };
    let deposes = call.session.is_sentinel();
    tracing::info!(
        "Leaving {former} to become a primary, as asked by {}{asker}",
        if deposes { "Sentinel " } else { "" }
    );
    if deposes {
        server.inherit_siblings(now);
    }
    let (peers, patience) = (server.siblings.clone(), server.config.failover.catch_up_timeout);
    let plan =
        PromotionPlan { deposes, ..PromotionPlan::new(Fork::Promotion, Some(former), peers, patience) };
    server.succeed(plan, call.offset, Id::random(call.rng), now);
}

fn failover(call: &mut ServerCall) -> Outcome {
    let server = &mut *call.server;
    if call.args.len() == 1 && &keyword(call.args.at(0))[..] == b"abort" {
        match server.failover.as_ref().ok_or_else(|| Error::new("No failover in progress."))?.kind {
            FailoverKind::Deposed { .. } => {
                return Err(Error::new("a Sentinel has already chosen another primary"));
            }
            _ => tracing::warn!("The failover is given up, as asked by {}", call.session.peer.remote),
        }
        server.resume_leading();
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
    let chosen = target
        .as_ref()
        .map(|address| server.live_replicas().find(|replica| Some(&replica.address) == address.as_ref()));
    let complaint = match chosen {
        _ if server.failover.is_some() => "FAILOVER already in progress.",
        _ if server.is_replica() => "FAILOVER is not valid when server is a replica.",
        _ if server.live_replicas().next().is_none() => "FAILOVER requires connected replicas.",
        _ if is_forced && (timeout.is_none() || target.is_none()) => {
            "FAILOVER with force option requires both a timeout and target HOST and IP."
        }
        Some(None) => "FAILOVER target HOST and PORT is not a replica.",
        Some(Some(replica)) if replica.confirmed().is_none() => "FAILOVER target replica is not online.",
        _ => {
            tracing::info!("Writes are held for a failover, as asked by {}", call.session.peer.remote);
            let deadline = timeout.map(|timeout| call.now.moment + timeout);
            server.failover = Some(Failover {
                target: target.flatten(),
                deadline,
                kind: FailoverKind::Planned { is_forced },
            });
            call.reply.ok();
            return Ok(());
        }
    };
    Err(Error::new(complaint))
}

fn role(call: &mut ServerCall) -> Outcome {
    let reply = &mut call.reply;
    let Some(primary) = call.server.shown_primary() else {
        let online = call
            .server
            .live_replicas()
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
