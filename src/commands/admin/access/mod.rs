//! `ACL` and its subcommands, and the checks that hold connections to their users' rules.

mod check;
mod enforce;

use super::introspection;
use crate::access::{CATEGORIES, DEFAULT_USER, Selector, category};
use crate::commands::call::integer;
use crate::commands::row::*;
use crate::commands::{Error, Outcome, Refusal, Resolver, ServerCall, SessionCall};
use crate::protocol::{Reply, parse_integer};

pub use check::check;
pub use enforce::{NO_AUTH, authorize_retry, has_revoked_links, log_in};

const MANAGING: Flags = ALWAYS.union(flags!(ADMIN));

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    family("acl", &[
        server("acl|setuser", -3, setuser, MANAGING, "Makes or changes a user: by all of the rules, or none."),
        server("acl|deluser", -3, deluser, MANAGING, "Deletes users and closes their connections."),
        session("acl|getuser", 3, getuser, MANAGING, "Describes a user."),
        session("acl|list", 2, list, MANAGING, "Gives every user as a line of an ACL file."),
        session("acl|users", 2, users, MANAGING, "Names the users."),
        session("acl|whoami", 2, whoami, ALWAYS, "Names this connection's user."),
        session("acl|cat", -2, cat, ALWAYS, "Names the categories, or the commands in one."),
        session("acl|genpass", -2, genpass, ALWAYS, "Makes a random password of 256 bits, or as many as asked."),
        session("acl|dryrun", -4, dryrun, MANAGING, "Says whether a user may run a command."),
        session("acl|log", -2, log, MANAGING, "Gives the latest refusals, or with RESET forgets them."),
        server("acl|load", 2, load, MANAGING, "Replaces the users with those of the ACL file."),
        server("acl|save", 2, save, MANAGING, "Writes the users to the ACL file."),
        help("acl|help"),
    ], "Manages users and their rights."),
];

const MAX_PASSWORD_BITS: i64 = 4096;

const NO_FILE: Error = Error::coded(
    "ERR This Redis instance is not configured to use an ACL file. You may want to specify users via the ACL \
     SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis configuration file set) in order \
     to store users in the Redis configuration.",
);

fn setuser(call: &mut ServerCall) -> Outcome {
    let (access, name) = (&mut call.server.config.access, call.args.word());
    access.users.edit(name, &call.args.collect::<Vec<_>>()).map_err(Error::new)?;
    access.drop_stale_password();
    call.reply.ok();
    Ok(())
}

fn deluser(call: &mut ServerCall) -> Outcome {
    if call.args.clone().any(|name| name == DEFAULT_USER) {
        return Err(Error::new("The 'default' user cannot be removed"));
    }
    call.reply.count(call.args.filter(|name| call.server.config.access.users.delete(name)).count());
    Ok(())
}

fn describe_selector(reply: &mut Reply, selector: &Selector) {
    reply.field("commands").bulk(selector.command_rules().join(&b' '));
    reply.field("keys").bulk(selector.key_rules().join(&b' '));
    reply.field("channels").bulk(selector.channel_rules().join(&b' '));
    selector.database_rule().inspect(|rule| reply.field("databases").bulk(rule));
}

fn fields_of(selector: &Selector) -> usize {
    3 + usize::from(!selector.allows_every_database())
}

fn getuser(call: &mut SessionCall) -> Outcome {
    let reply = &mut call.reply;
    let Some(user) = call.server.config.access.users.named(call.args.word()) else {
        reply.null();
        return Ok(());
    };
    reply.map(3 + fields_of(&user.selectors()[0]));
    reply.field("flags").set(user.flags().len());
    user.flags().into_iter().for_each(|flag| reply.bulk(flag));
    reply.field("passwords").bulks(user.password_hashes());
    describe_selector(reply, &user.selectors()[0]);
    reply.field("selectors").array(user.selectors().len() - 1);
    for selector in &user.selectors()[1..] {
        reply.map(fields_of(selector));
        describe_selector(reply, selector);
    }
    Ok(())
}

fn list(call: &mut SessionCall) -> Outcome {
    call.reply.bulks(call.server.config.access.users.all().map(|user| user.line()));
    Ok(())
}

fn users(call: &mut SessionCall) -> Outcome {
    call.reply.bulks(call.server.config.access.users.all().map(|user| &user.name));
    Ok(())
}

fn whoami(call: &mut SessionCall) -> Outcome {
    call.reply.optional_bulk(call.session.login.user().map(|user| &user.name));
    Ok(())
}

/// The one argument that a subcommand may have.
fn optional_word<'a>(call: &mut SessionCall<'a>) -> Outcome<Option<&'a [u8]>> {
    if call.args.len() > 1 { Err(Error::subcommand_syntax(call.command)) } else { Ok(call.args.next()) }
}

fn cat(call: &mut SessionCall) -> Outcome {
    let Some(name) = optional_word(call)? else {
        call.reply.bulks(CATEGORIES);
        return Ok(());
    };
    let wanted = CATEGORIES[category(name).ok_or_else(|| Error::quoting("Unknown category '", name, "'"))?];
    let members = introspection::offered(call)
        .filter(|command| introspection::categories(command).any(|name| name == wanted));
    call.reply.bulks(members.map(|command| command.name).collect::<Vec<_>>());
    Ok(())
}

fn genpass(call: &mut SessionCall) -> Outcome {
    let bits = optional_word(call)?.map_or(Ok(256), integer)?;
    if !(1..=MAX_PASSWORD_BITS).contains(&bits) {
        return Err(Error::new(format_args!(
            "ACL GENPASS argument must be the number of bits for the output password, a positive number up to \
             {MAX_PASSWORD_BITS}"
        )));
    }
    let mut random = vec![0; (bits as usize).div_ceil(8)];
    getrandom::fill(&mut random).map_err(|error| Error::new(format_args!("no random numbers: {error}")))?;
    call.reply.bulk(&hex::encode(random)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn dryrun(call: &mut SessionCall) -> Outcome {
    let (name, words) = (call.args.word(), call.args);
    let user = call.server.config.access.users.named(name);
    let user = user.ok_or_else(|| Error::quoting("User '", name, "' not found"))?;
    let command =
        Resolver::default().resolve(words, &call.server.config.access.renames).map_err(|refusal| {
            match refusal {
                Refusal { command: None, .. } => Error::quoting("Command '", words.at(0), "' not found"),
                Refusal { error, .. } => error,
            }
        })?;
    match check(user, command, words.after(command.name_words), Some(call.session.db)) {
        Ok(()) => call.reply.ok(),
        Err(denial) => call.reply.bulk(denial.in_full(name)),
    }
    Ok(())
}

fn log(call: &mut SessionCall) -> Outcome {
    let record = &call.server.incidents.refusals;
    let most = match optional_word(call)? {
        None => 10,
        Some(word) if word.eq_ignore_ascii_case(b"reset") => {
            record.clear();
            call.reply.ok();
            return Ok(());
        }
        Some(word) => parse_integer(word).ok_or(Error::NOT_AN_INTEGER)?.max(0) as usize,
    };
    let (entries, reply) = (record.entries(), &mut call.reply);
    reply.array(entries.len().min(most));
    for (id, entry) in entries.iter().take(most) {
        reply.map(10);
        reply.field("count").integer(entry.count as i64);
        reply.field("reason").bulk(entry.reason.name());
        reply.field("context").bulk(entry.context);
        reply.field("object").bulk(&entry.object);
        reply.field("username").bulk(&entry.user);
        reply.field("age-seconds").double((call.now.unix_ms().0 - entry.last_at.0).max(0) as f64 / 1000.0);
        reply.field("client-info").bulk(&entry.client);
        reply.field("entry-id").integer(*id as i64);
        reply.field("timestamp-created").integer(entry.first_at.0);
        reply.field("timestamp-last-updated").integer(entry.last_at.0);
    }
    Ok(())
}

fn load(call: &mut ServerCall) -> Outcome {
    call.server.config.acl_file().ok_or(NO_FILE)?;
    let loaded = call.server.config.load_users();
    loaded.map_err(|why| Error::new(format_args!("{why}. No change to the active ACL rules was made")))?;
    call.reply.ok();
    Ok(())
}

fn save(call: &mut ServerCall) -> Outcome {
    call.server.config.acl_file().ok_or(NO_FILE)?;
    call.server.config.save_users().map_err(|why| {
        tracing::warn!("ACL SAVE failed: {why}");
        Error::new(format_args!("There was an error trying to save the ACLs: {why}"))
    })?;
    call.reply.ok();
    Ok(())
}
