//! `COMMAND` and the `HELP` subcommands, all read from the command table.

use crate::base::glob::Glob;
use crate::commands::call::keyword;
use crate::commands::cluster::tips;
use crate::commands::spec::{FindKeys, KeySpec};
use crate::commands::{Command, Error, Flags, Outcome, SessionCall};
use crate::protocol::Reply;

/// The flags that `COMMAND INFO` shows by their own names.
const SHOWN: Flags = Flags::from_bits_truncate(0xffff);

pub fn help(call: &mut SessionCall) -> Outcome {
    let (parent, _) = call.command.name.split_once('|').expect("HELP is a subcommand");
    let subcommands = Command::named(parent.as_bytes()).expect("it has a parent").subcommands;
    call.reply.array(1 + 2 * subcommands.len());
    call.reply.status(format!("{} <subcommand> [<arg> ...]. Subcommands are:", parent.to_ascii_uppercase()));
    for sub in subcommands {
        call.reply.status(sub.name[parent.len() + 1..].to_ascii_uppercase());
        call.reply.status(format!("    {}", sub.summary));
    }
    Ok(())
}

/// Every command and subcommand that has not been disabled. A new name is never shown.
pub(in crate::commands) fn offered<'a>(
    call: &SessionCall<'a>,
) -> impl Iterator<Item = &'static Command> + use<'a> {
    let renames = &call.server.config.access.renames;
    Command::all().filter(|command| !command.is_disabled(renames))
}

pub fn count(call: &mut SessionCall) -> Outcome {
    call.reply.count(offered(call).filter(|command| command.name_words == 1).count());
    Ok(())
}

pub fn list(call: &mut SessionCall) -> Outcome {
    let mut listed: Vec<_> = offered(call).collect();
    if !call.args.is_empty() {
        if call.args.len() != 3 || !call.args.word().eq_ignore_ascii_case(b"filterby") {
            return Err(Error::SYNTAX);
        }
        let (filter, value) = (call.args.word(), call.args.word().to_ascii_lowercase());
        match &keyword(filter)[..] {
            b"module" => listed.clear(),
            b"aclcat" => listed.retain(|command| categories(command).any(|name| name.as_bytes() == value)),
            b"pattern" => Glob::new(&value)
                .map(|pattern| listed.retain(|command| pattern.matches(command.name.as_bytes())))?,
            _ => return Err(Error::SYNTAX),
        }
    }
    call.reply.bulks(listed.iter().map(|command| command.name));
    Ok(())
}

/// The commands that the arguments name, or all if there are none.
fn chosen(call: &SessionCall) -> Vec<Option<&'static Command>> {
    if call.args.is_empty() {
        offered(call).filter(|command| command.name_words == 1).map(Some).collect()
    } else {
        call.args.map(|name| Command::called(name, &call.server.config.access.renames)).collect()
    }
}

pub fn info(call: &mut SessionCall) -> Outcome {
    let commands = chosen(call);
    call.reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(&mut call.reply, command),
            None => call.reply.null(),
        }
    }
    Ok(())
}

pub(in crate::commands) fn categories(command: &Command) -> impl Iterator<Item = &'static str> {
    let has = |flags: Flags| command.flags.intersects(flags);
    [
        ("keyspace", has(Flags::KEYSPACE)),
        ("read", has(Flags::READONLY) && !has(Flags::SCRIPTING)),
        ("write", has(Flags::WRITE)),
        ("set", has(Flags::SET)),
        ("sortedset", has(Flags::SORTEDSET)),
        ("list", has(Flags::LIST)),
        ("hash", has(Flags::HASH)),
        ("string", has(Flags::STRING)),
        ("bitmap", has(Flags::BITMAP)),
        ("hyperloglog", has(Flags::HYPERLOGLOG)),
        ("geo", has(Flags::GEO)),
        ("stream", has(Flags::STREAM)),
        ("pubsub", has(Flags::PUBSUB)),
        ("admin", has(Flags::ADMIN | Flags::ADMIN_CATEGORY)),
        ("fast", has(Flags::FAST)),
        ("slow", !has(Flags::FAST)),
        ("blocking", has(Flags::BLOCKING)),
        ("dangerous", has(Flags::DANGEROUS | Flags::ADMIN)),
        ("connection", has(Flags::CONNECTION)),
        ("transaction", has(Flags::TRANSACTION)),
        ("scripting", has(Flags::SCRIPTING)),
    ]
    .into_iter()
    .filter_map(|(name, applies)| applies.then_some(name))
}

pub(super) fn status_set(reply: &mut Reply, names: impl Iterator<Item = impl AsRef<[u8]>>) {
    let names: Vec<_> = names.collect();
    reply.set(names.len());
    names.into_iter().for_each(|name| reply.status(name));
}

fn describe(reply: &mut Reply, command: &Command) {
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(command.arity.into());
    status_set(reply, (command.flags & SHOWN).iter_names().map(|(name, _)| name.to_ascii_lowercase()));
    let fixed = command.keys.iter().filter_map(|spec| match spec.find {
        FindKeys::Range { first, last, step } => Some([first as i64, last as i64, step as i64]),
        _ => None,
    });
    let joined = fixed.reduce(|[first, _, step], [_, last, _]| [first, last, step]);
    joined.unwrap_or_default().into_iter().for_each(|number| reply.integer(number));
    status_set(reply, categories(command).map(|name| format!("@{name}")));
    let tips: Vec<_> = tips::of(command.name).collect();
    reply.set(tips.len());
    tips.into_iter().for_each(|tip| reply.bulk(tip));
    reply.set(command.keys.len());
    command.keys.iter().for_each(|spec| describe_keys(reply, spec, command));
    reply.array(command.subcommands.len());
    command.subcommands.iter().for_each(|sub| describe(reply, sub));
}

fn describe_keys(reply: &mut Reply, spec: &KeySpec, command: &Command) {
    reply.map(3);
    status_set(reply.field("flags"), spec.access.split(' '));
    if matches!(spec.find, FindKeys::Search(_)) && command.has(Flags::STREAM) {
        return describe_streams(reply, command);
    }
    let (start, (method, details)) = match spec.find {
        FindKeys::Range { first, last, step } => {
            let last = last as i64 - if last < 0 { 0 } else { first as i64 };
            (Some(first), ("range", vec![("lastkey", last), ("keystep", step as i64), ("limit", 0)]))
        }
        FindKeys::Counted { at, step } => {
            (Some(at), ("keynum", vec![("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)]))
        }
        FindKeys::Search(_) => (None, ("unknown", Vec::new())),
    };
    let begin = start.map_or(("unknown", Vec::new()), |start| ("index", vec![("index", start as i64)]));
    for (step, (method, details)) in [("begin_search", begin), ("find_keys", (method, details))] {
        reply.field(step).map(2);
        reply.field("type").bulk(method);
        reply.field("spec").map(details.len());
        details.into_iter().for_each(|(name, value)| reply.field(name).integer(value));
    }
}

/// The keys are the first half of what follows `STREAMS`.
fn describe_streams(reply: &mut Reply, command: &Command) {
    reply.field("begin_search").map(2);
    reply.field("type").bulk("keyword");
    reply.field("spec").map(2);
    reply.field("keyword").bulk("STREAMS");
    reply.field("startfrom").integer(if command.has(Flags::WRITE) { 4 } else { 1 });
    reply.field("find_keys").map(2);
    reply.field("type").bulk("range");
    reply.field("spec").map(3);
    [("lastkey", -1), ("keystep", 1), ("limit", 2)]
        .into_iter()
        .for_each(|(name, value)| reply.field(name).integer(value));
}

pub fn docs(call: &mut SessionCall) -> Outcome {
    let commands = chosen(call).into_iter().flatten().collect();
    document(&mut call.reply, commands);
    Ok(())
}

fn document(reply: &mut Reply, commands: Vec<&Command>) {
    reply.map(commands.len());
    for command in commands {
        let is_group =
            |name: &&str| !["read", "write", "admin", "fast", "slow", "blocking", "dangerous"].contains(name);
        let group = match categories(command).find(is_group) {
            None => "server",
            Some("keyspace") => "generic",
            Some("sortedset") => "sorted-set",
            Some("transaction") => "transactions",
            Some(name) => name,
        };
        reply.field(command.name).map(2 + usize::from(!command.subcommands.is_empty()));
        reply.field("summary").bulk(command.summary);
        reply.field("group").bulk(group);
        if !command.subcommands.is_empty() {
            document(reply.field("subcommands"), command.subcommands.iter().collect());
        }
    }
}
