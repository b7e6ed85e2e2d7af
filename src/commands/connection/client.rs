//! `CLIENT` and its subcommands.

use crate::access::ReplyMode;
use crate::base::ClientId;
use crate::base::time::Moment;
use crate::commands::call::{integer, keyword};
use crate::commands::{Error, Next, Outcome, ServerCall, SessionCall};
use crate::control::{Directive, ServerState};
use crate::net::Address;
use crate::protocol::parse_integer;
use crate::stats::{ClientKind, ClientRow, Report};

pub fn id(call: &mut SessionCall) -> Outcome {
    call.reply.integer(call.session.id.0 as i64);
    Ok(())
}

pub fn getname(call: &mut SessionCall) -> Outcome {
    match call.session.name.as_str() {
        "" => call.reply.null(),
        name => call.reply.bulk(name),
    }
    Ok(())
}

/// Text that cannot break up a line of `CLIENT LIST`.
fn label(word: &[u8]) -> Option<String> {
    word.iter().all(u8::is_ascii_graphic).then(|| String::from_utf8_lossy(word).into_owned())
}

pub fn client_name(word: &[u8]) -> Outcome<String> {
    label(word)
        .ok_or_else(|| Error::new("Client names cannot contain spaces, newlines or special characters."))
}

pub fn setname(call: &mut SessionCall) -> Outcome {
    call.session.name = client_name(call.args.word())?;
    call.reply.ok();
    Ok(())
}

pub fn setinfo(call: &mut SessionCall) -> Outcome {
    let (attribute, value) = (call.args.word(), call.args.word());
    let field = match &keyword(attribute)[..] {
        b"lib-name" => &mut call.session.lib_name,
        b"lib-ver" => &mut call.session.lib_version,
        _ => return Err(Error::quoting("Unrecognized option '", attribute, "'")),
    };
    *field = label(value).ok_or_else(|| {
        Error::quoting("", attribute, " cannot contain spaces, newlines or special characters.")
    })?;
    call.reply.ok();
    Ok(())
}

pub fn reply(call: &mut SessionCall) -> Outcome {
    call.session.reply_mode = match &keyword(call.args.word())[..] {
        b"on" => ReplyMode::On,
        b"skip" if call.session.reply_mode != ReplyMode::Off => ReplyMode::SkipNext,
        b"off" | b"skip" => ReplyMode::Off,
        _ => return Err(Error::SYNTAX),
    };
    if call.session.reply_mode == ReplyMode::On {
        call.reply.ok();
    }
    Ok(())
}

fn switch(word: &[u8]) -> Outcome<bool> {
    match &keyword(word)[..] {
        b"on" => Ok(true),
        b"off" => Ok(false),
        _ => Err(Error::SYNTAX),
    }
}

pub fn no_evict(call: &mut SessionCall) -> Outcome {
    call.session.no_evict = switch(call.args.word())?;
    call.reply.ok();
    Ok(())
}

pub fn no_touch(call: &mut SessionCall) -> Outcome {
    call.session.no_touch = switch(call.args.word())?;
    call.reply.ok();
    Ok(())
}

pub fn tracking(call: &mut SessionCall) -> Outcome {
    if switch(call.args.word())? {
        return Err(Error::new("CLIENT TRACKING is not supported: turn off client-side caching"));
    }
    call.reply.ok();
    Ok(())
}

pub fn getredir(call: &mut SessionCall) -> Outcome {
    call.reply.integer(-1);
    Ok(())
}

pub fn info(call: &mut SessionCall) -> Outcome {
    let row = ClientRow { output_len: call.reply.queued(), ..call.modes.row(call.session) };
    call.reply.verbatim(&describe(&row, call.now.moment));
    Ok(())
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
    let marks = [
        (row.is_monitor, 'O'),
        (row.kind == ClientKind::Replica, 'S'),
        (row.kind == ClientKind::Primary, 'M'),
        (row.kind == ClientKind::Subscriber, 'P'),
        (row.queued.is_some(), 'x'),
        (row.blocked, 'b'),
        (row.is_held, 'h'),
        (row.is_watch_broken, 'd'),
        (matches!(session.peer.remote, Address::Unix(_)), 'U'),
        (session.no_evict, 'e'),
        (session.no_touch, 'T'),
    ];
    let flags: String = marks.iter().filter(|(is_set, _)| *is_set).map(|(_, mark)| mark).collect();
    format!(
        "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={channels} psub={patterns} ssub={shard_channels} multi={queued} \
         qbuf={input_len} qbuf-free={input_room} argv-mem=0 multi-mem={queued_bytes} rbs=0 rbp=0 obl=0 oll=0 omem={output_len} tot-mem={} \
         events={} cmd={} user={} redir=-1 resp={} lib-name={} lib-ver={}\n",
        session.id,
        session.peer.remote,
        session.peer.local,
        session.peer.fd,
        session.name,
        now.since(session.created).as_secs(),
        now.since(session.last_active).as_secs(),
        if flags.is_empty() { "N" } else { &flags },
        session.db,
        input_len + input_room + output_len + queued_bytes,
        if *output_len > 0 { "rw" } else { "r" },
        session.last_command,
        String::from_utf8_lossy(session.login.name()),
        session.protocol as u8,
        session.lib_name,
        session.lib_version,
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
        b"master" => Ok(ClientKind::Primary),
        b"pubsub" => Ok(ClientKind::Subscriber),
        _ => Err(Error::quoting("Unknown client type '", word, "'")),
    }
}

pub fn list(call: &mut ServerCall) -> Outcome {
    let rows = all_rows(call.server, call.reports);
    let chosen: Vec<&ClientRow> = match (call.args.next().map(keyword).as_deref(), call.args.len()) {
        (None, _) => rows.iter().collect(),
        (Some(b"type"), 1) => {
            let kind = kind_named(call.args.word())?;
            rows.iter().filter(|row| row.kind == kind).collect()
        }
        (Some(b"id"), 1..) => {
            let ids: Option<Vec<i64>> = call.args.map(parse_integer).collect();
            let ids = ids.ok_or_else(|| Error::new("Invalid client ID"))?;
            let find = |id: i64| rows.binary_search_by_key(&ClientId(id as u64), |row| row.session.id).ok();
            ids.into_iter().filter_map(find).map(|index| &rows[index]).collect()
        }
        _ => return Err(Error::SYNTAX),
    };
    call.reply.verbatim(&chosen.into_iter().map(|row| describe(row, call.now.moment)).collect::<String>());
    Ok(())
}

pub fn kill(call: &mut ServerCall) -> Outcome {
    let mut rows = all_rows(call.server, call.reports);
    let by_address_alone = call.args.len() == 1;
    let mut spares_caller = !by_address_alone;
    while let Some(filter) = call.args.next() {
        let (filter, value) = match by_address_alone {
            true => (&b"addr"[..], filter),
            false => (filter, call.args.next().ok_or(Error::SYNTAX)?),
        };
        match (&keyword(filter)[..], &keyword(value)[..]) {
            (b"id", _) => {
                let id = parse_integer(value).filter(|&id| id > 0);
                let id = id.ok_or_else(|| Error::new("client-id should be greater than 0"))?;
                rows.retain(|row| row.session.id == ClientId(id as u64));
            }
            (b"type", _) => kind_named(value).map(|kind| rows.retain(|row| row.kind == kind))?,
            (b"addr", _) => rows.retain(|row| row.session.peer.remote.to_string().as_bytes() == value),
            (b"laddr", _) => rows.retain(|row| row.session.peer.local.to_string().as_bytes() == value),
            (b"user", _) => {
                let user = call.server.config.access.users.named(value);
                let id = user.ok_or_else(|| Error::quoting("No such user '", value, "'"))?.id;
                rows.retain(|row| row.session.login.user().is_some_and(|user| user.id == id));
            }
            (b"skipme", answer @ (b"yes" | b"no")) => spares_caller = answer == b"yes",
            _ => return Err(Error::SYNTAX),
        }
    }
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
