//! The subcommands of `CLIENT` that describe connections, and pick some to end or to release.

use std::collections::HashMap;
use std::time::Duration;

use crate::base::ClientId;
use crate::base::time::Moment;
use crate::commands::call::{integer, keyword};
use crate::commands::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::{Directive, ServerState};
use crate::net::Address;
use crate::protocol::parse_integer;
use crate::stats::{ClientKind, ClientRow, Report};

pub fn info(call: &mut SessionCall) -> Outcome {
    let row = ClientRow { output_len: call.reply.queued(), ..call.modes.row(call.session) };
    call.reply.verbatim(&describe(&row, call.now.moment));
    Ok(())
}

fn flags_of(row: &ClientRow) -> String {
    let (session, tracking) = (&row.session, row.tracking);
    let marks = [
        (row.is_monitor, 'O'),
        (row.kind == ClientKind::Replica, 'S'),
        (row.kind == ClientKind::Primary, 'M'),
        (row.kind == ClientKind::Subscriber, 'P'),
        (row.queued.is_some(), 'x'),
        (row.blocked, 'b'),
        (row.is_held, 'h'),
        (tracking.is_some(), 't'),
        (tracking.is_some_and(|tracking| tracking.is_broken), 'R'),
        (tracking.is_some_and(|tracking| tracking.broadcasts), 'B'),
        (row.is_watch_broken, 'd'),
        (matches!(session.peer.remote, Address::Unix(_)), 'U'),
        (session.reads_from_replica, 'r'),
        (session.no_evict, 'e'),
        (session.no_touch, 'T'),
    ];
    let flags: String = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| mark).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

pub(in crate::commands) fn describe(row: &ClientRow, now: Moment) -> String {
    let ClientRow {
        session,
        input_len,
        input_room,
        output_len,
        queued_bytes,
        subscriptions: [channels, patterns, shard_channels],
        ..
    } = row;
    let queued = row.queued.map_or(-1, |queued| queued as i64);
    let flags = flags_of(row);
    format!(
        "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={channels} psub={patterns} ssub={shard_channels} multi={queued} watch={} \
         qbuf={input_len} qbuf-free={input_room} argv-mem=0 multi-mem={queued_bytes} rbs=0 rbp=0 obl=0 oll=0 omem={output_len} omem-shared=0 omem-unshared={output_len} tot-mem={} \
         events={} cmd={} user={} redir={} resp={} lib-name={} lib-ver={} io-thread={} tot-net-in={} tot-net-out={} tot-cmds={}\n",
        session.id,
        session.peer.remote,
        session.peer.local,
        session.peer.fd,
        session.name,
        now.since(session.created).as_secs(),
        now.since(session.last_active).as_secs(),
        flags,
        session.db,
        row.watched_keys,
        input_len + input_room + output_len + queued_bytes,
        if *output_len > 0 { "rw" } else { "r" },
        session.last_command,
        String::from_utf8_lossy(session.login.name()),
        row.tracking.map_or(-1, |tracking| tracking.redirect.0 as i64),
        session.protocol as u8,
        session.lib_name,
        session.lib_version,
        row.recipient.shard,
        session.bytes_in,
        session.bytes_out,
        session.commands,
    )
}

/// In order of id. A replica has one row, however many links it has.
fn all_rows(server: &ServerState, reports: &[Report]) -> Vec<ClientRow> {
    let replicas = server.replicas.live().map(|replica| {
        let mut row = ClientRow::new(&replica.session, ClientKind::Replica);
        row.session.last_active = replica.last_heard();
        row.output_len = replica.add_lag(0).max(0) as usize;
        row
    });
    let mut rows: Vec<_> =
        reports.iter().flat_map(|report| report.clients.iter().cloned()).chain(replicas).collect();
    rows.sort_by_key(|row| row.session.id);
    // A link that is on its way to becoming one may also be reported as a client.
    rows.dedup_by_key(|row| row.session.id);
    rows
}

fn kind_named(word: &[u8]) -> Outcome<ClientKind> {
    match &keyword(word)[..] {
        b"normal" => Ok(ClientKind::Normal),
        b"replica" | b"slave" => Ok(ClientKind::Replica),
        b"master" | b"primary" => Ok(ClientKind::Primary),
        b"pubsub" => Ok(ClientKind::Subscriber),
        _ => Err(Error::quoting("Unknown client type '", word, "'")),
    }
}

const KNOWN_FLAGS: &[u8] = b"OSMPxbhtRBdcuAUreTIiEN";

/// Keeps the rows that meet the filters in the arguments. Returns what `SKIPME` says, if anything.
fn filter(rows: &mut Vec<ClientRow>, call: &mut ServerCall) -> Outcome<Option<bool>> {
    let (now, mut skips_caller, mut verdicts) = (call.now.moment, None, HashMap::<Vec<u8>, Vec<bool>>::new());
    while let Some(name) = call.args.next() {
        let (name, value) = (keyword(name), call.args.next().ok_or(Error::SYNTAX)?);
        let negated =
            name.strip_prefix(b"not-").filter(|name| !matches!(*name, b"maxage" | b"idle" | b"skipme"));
        // A filter that is given again replaces itself, but ids add up.
        let mut keep = |meets: &dyn Fn(&ClientRow) -> bool| {
            let met = verdicts.entry(name.to_vec()).or_insert_with(|| vec![false; rows.len()]);
            rows.iter().zip(met).for_each(|(row, met)| *met = meets(row) || *met && name.ends_with(b"id"));
        };
        let seconds = |what| match parse_integer(value) {
            None => Err(Error::new(format_args!("{what} is not an integer or out of range"))),
            Some(..=0) => Err(Error::new(format_args!("{what} should be greater than 0"))),
            Some(seconds) => Ok(Duration::from_secs(seconds as u64)),
        };
        match negated.unwrap_or(&name) {
            b"id" => {
                let more = call.args.take_while(|word| parse_integer(word).is_some());
                let ids =
                    [value].into_iter().chain(more).map(|word| parse_integer(word).filter(|&id| id > 0));
                let mut ids: Vec<_> = ids
                    .collect::<Option<_>>()
                    .ok_or_else(|| Error::new("client-id should be greater than 0"))?;
                call.args = call.args.after(ids.len() - 1);
                ids.sort_unstable();
                keep(&|row| ids.binary_search(&(row.session.id.0 as i64)).is_ok());
            }
            b"type" => kind_named(value).map(|kind| keep(&|row| row.kind == kind))?,
            b"addr" => keep(&|row| row.session.peer.remote.to_string().as_bytes() == value),
            b"laddr" => keep(&|row| row.session.peer.local.to_string().as_bytes() == value),
            b"ip" => keep(&|row| row.session.peer.remote.ip().to_string().as_bytes() == value),
            b"name" => keep(&|row| !value.is_empty() && row.session.name.as_bytes() == value),
            b"lib-name" => keep(&|row| !value.is_empty() && row.session.lib_name.as_bytes() == value),
            b"lib-ver" => keep(&|row| !value.is_empty() && row.session.lib_version.as_bytes() == value),
            b"maxage" => seconds("maxage").map(|age| keep(&|row| now.since(row.session.created) >= age))?,
            b"idle" => seconds("idle").map(|idle| keep(&|row| now.since(row.session.last_active) >= idle))?,
            b"user" => {
                let user = call.server.config.access.users.named(value);
                let id = user.ok_or_else(|| Error::quoting("No such user '", value, "'"))?.id;
                keep(&|row| row.session.login.user().is_some_and(|user| user.id == id));
            }
            b"db" => match (parse_integer(value), call.server.config.databases as i64) {
                (None, _) => return Err(Error::new("DB is not an integer or out of range")),
                (Some(db), count) if (0..count).contains(&db) => keep(&|row| row.session.db == db as usize),
                (_, count) => {
                    return Err(Error::new(format_args!("DB number should be between 0 and {}", count - 1)));
                }
            },
            b"flags" if value.iter().all(|flag| KNOWN_FLAGS.contains(flag)) => {
                keep(&|row| value.iter().all(|flag| flags_of(row).as_bytes().contains(flag)))
            }
            b"capa" if value.iter().all(|&capability| capability == b'r') => {
                keep(&|row| value.is_empty() || row.session.follows_redirects)
            }
            what @ (b"flags" | b"capa") => {
                let start = format!("Unknown {} found in the provided filter: ", what.escape_ascii());
                return Err(Error::quoting(&start, value, ""));
            }
            b"skipme" if matches!(&keyword(value)[..], b"yes" | b"no") => {
                skips_caller = Some(value.eq_ignore_ascii_case(b"yes"))
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    let mut passes =
        (0..).map(|row| verdicts.iter().all(|(name, met)| met[row] != name.starts_with(b"not-")));
    rows.retain(|_| passes.next() == Some(true));
    Ok(skips_caller)
}

pub fn list(call: &mut ServerCall) -> Outcome {
    let mut rows = all_rows(call.server, call.reports);
    if call.args.len() == 2 && call.args.at(0).eq_ignore_ascii_case(b"id") {
        parse_integer(call.args.at(1)).ok_or_else(|| Error::new("Invalid client ID"))?;
    }
    if filter(&mut rows, call)? == Some(true) {
        rows.retain(|row| row.session.id != call.session.id);
    }
    call.reply.verbatim(&rows.iter().map(|row| describe(row, call.now.moment)).collect::<String>());
    Ok(())
}

pub fn kill(call: &mut ServerCall) -> Outcome {
    let mut rows = all_rows(call.server, call.reports);
    let by_address_alone = call.args.len() == 1;
    rows.retain(|row| !by_address_alone || row.session.peer.remote.to_string().as_bytes() == call.args.at(0));
    let spares_caller = !by_address_alone && filter(&mut rows, call)?.unwrap_or(true);
    let (caller, others): (Vec<_>, Vec<_>) =
        rows.iter().map(|row| row.session.id).partition(|&id| id == call.session.id);
    let kills_caller = !caller.is_empty() && !spares_caller;
    match (by_address_alone, others.len() + usize::from(kills_caller)) {
        (true, 0) => return Err(Error::new("No such client")),
        (true, _) => call.reply.ok(),
        (false, killed) => call.reply.count(killed),
    }
    for replica in
        call.server.replicas.live().filter(|replica| others.binary_search(&replica.session.id).is_ok())
    {
        replica.drop_links("CLIENT KILL");
    }
    call.directives.push(Directive::Kill(others));
    if kills_caller {
        *call.next = Next::Close;
    }
    Ok(())
}

pub fn unblock(call: &mut ServerCall) -> Outcome {
    let id = call.args.word();
    let with_error = match (call.args.next().map(keyword).as_deref(), call.args.len()) {
        (None | Some(b"timeout"), 0) => false,
        (Some(b"error"), 0) => true,
        (_, 0) => return Err(Error::new("CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => {
            return Err(Error::new(
                "unknown subcommand or wrong number of arguments for 'UNBLOCK'. Try CLIENT HELP.",
            ));
        }
    };
    let client = ClientId(integer(id)? as u64);
    let is_blocked = call
        .reports
        .iter()
        .flat_map(|report| &report.clients)
        .any(|row| row.session.id == client && row.blocked);
    if is_blocked {
        call.directives.push(Directive::Unblock { client, with_error });
    }
    call.reply.integer(is_blocked.into());
    Ok(())
}
