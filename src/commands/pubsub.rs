//! Publish and subscribe.

use bytes::Bytes;

use super::row::*;
use super::{CompoundCall, Context, Error, Outcome, sentinel_events};
use crate::base::glob::Glob;
use crate::protocol::Reply;
use crate::store::{Publication, Topic};

const SUBSCRIBING: Flags = ALWAYS.union(flags!(PUBSUB ALONE WHILE_SUBSCRIBED NEVER_MUTED));
const PUBLISHING: Flags = flags!(PUBSUB LOADING STALE FAST MAY_REPLICATE);
const ASKING: Flags = flags!(PUBSUB LOADING STALE);

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    compound("subscribe", -2, |call| subscribe(call, Topic::Channel), SUBSCRIBING, &[], "Listens to channels."),
    compound("psubscribe", -2, |call| subscribe(call, Topic::Pattern), SUBSCRIBING, &[], "Listens to the channels that match patterns."),
    compound("ssubscribe", -2, |call| subscribe(call, Topic::ShardChannel), SUBSCRIBING, &[every(1, "not_key")], "Listens to shard channels.").all_shards(),
    compound("unsubscribe", -1, |call| unsubscribe(call, Topic::Channel), SUBSCRIBING, &[], "Stops listening to these channels, or to all."),
    compound("punsubscribe", -1, |call| unsubscribe(call, Topic::Pattern), SUBSCRIBING, &[], "Stops listening to these patterns, or to all."),
    compound("sunsubscribe", -1, |call| unsubscribe(call, Topic::ShardChannel), SUBSCRIBING, &[every(1, "not_key")], "Stops listening to these shard channels, or to all.").all_shards(),
    compound("publish", 3, |call| publish(call, false), PUBLISHING, &[], "Sends a message to a channel, on replicas too.").any_shard(),
    compound("spublish", 3, |call| publish(call, true), PUBLISHING, &[key(1, "not_key")], "Sends a message to a shard channel."),
    family("pubsub", &[
        compound("pubsub|channels", -2, |call| channels(call, Topic::Channel), ASKING, &[], "Lists the channels that have subscribers."),
        compound("pubsub|shardchannels", -2, |call| channels(call, Topic::ShardChannel), ASKING, &[], "Lists the shard channels that have subscribers."),
        compound("pubsub|numsub", -2, |call| numsub(call, Topic::Channel), ASKING, &[], "Counts the subscribers of channels."),
        compound("pubsub|shardnumsub", -2, |call| numsub(call, Topic::ShardChannel), ASKING, &[], "Counts the subscribers of shard channels."),
        compound("pubsub|numpat", 2, numpat, ASKING, &[], "Counts the patterns that have subscribers."),
        help("pubsub|help"),
    ], "Inspects subscriptions."),
];

fn subscribe(call: &mut CompoundCall, topic: Topic) -> Outcome {
    if topic == Topic::Pattern {
        call.args.clone().try_for_each(|pattern| Glob::new(pattern).map(drop))?;
    }
    for name in call.args.map(Bytes::copy_from_slice) {
        let modes = &mut call.client.modes;
        if modes.subscriptions[topic as usize].insert(name.clone()) {
            call.context.keys.registry_mut().channels.subscribe(topic, name.clone(), modes.recipient);
        }
        confirm(call, topic, Some(&name));
    }
    Ok(())
}

fn unsubscribe(call: &mut CompoundCall, topic: Topic) -> Outcome {
    let names: Vec<Bytes> = match call.args.is_empty() {
        true => call.client.modes.subscriptions[topic as usize].iter().cloned().collect(),
        false => call.args.map(Bytes::copy_from_slice).collect(),
    };
    if names.is_empty() {
        confirm(call, topic, None);
    }
    for name in names {
        let modes = &mut call.client.modes;
        if modes.subscriptions[topic as usize].remove(&name) {
            call.context.keys.registry_mut().channels.unsubscribe(topic, &name, modes.recipient);
        }
        confirm(call, topic, Some(&name));
    }
    Ok(())
}

fn confirm(call: &mut CompoundCall, topic: Topic, name: Option<&[u8]>) {
    let [channels, patterns, shard_channels] = &call.client.modes.subscriptions;
    call.reply.push(3);
    call.reply.bulk(call.command.name);
    call.reply.optional_bulk(name);
    call.reply.count(if topic == Topic::ShardChannel {
        shard_channels.len()
    } else {
        channels.len() + patterns.len()
    });
}

fn publish(call: &mut CompoundCall, sharded: bool) -> Outcome {
    // Clients go wherever such a message sends them.
    if call.context.server.config.group.is_on() && sentinel_events::is_channel(call.args.at(0)) {
        return Err(Error::quoting("in a group, only the members publish to '", call.args.at(0), "'"));
    }
    call.client.session.has_said_hello |= call.args.at(0) == b"__sentinel__:hello";
    let (channel, message, Context { keys, server, .. }) =
        (call.args.at(0), call.args.at(1), &mut *call.context);
    call.reply.count(match server.config.is_cluster() && !sharded {
        true => keys.publish_in_cluster(channel, message, server.is_replica()),
        false => keys.publish(channel, message, sharded),
    });
    Ok(())
}

pub fn write_publication(reply: &mut Reply, Publication { topic, pattern, channel, message }: &Publication) {
    reply.push(if *topic == Topic::Pattern { 4 } else { 3 });
    match topic {
        Topic::Channel => reply.bulk("message"),
        Topic::ShardChannel => reply.bulk("smessage"),
        Topic::Pattern => reply.field("pmessage").bulk(pattern),
    }
    reply.bulk(channel);
    reply.shared_bulk(message.clone());
}

fn channels(call: &mut CompoundCall, topic: Topic) -> Outcome {
    let pattern = Glob::new(call.args.next().unwrap_or(b"*"))?;
    if !call.args.is_empty() {
        return Err(Error::subcommand_syntax(call.command));
    }
    let names = call.context.keys.registry().channels.names(topic);
    call.reply.bulks(names.filter(|name| pattern.matches(name)).collect::<Vec<_>>());
    Ok(())
}

fn numsub(call: &mut CompoundCall, topic: Topic) -> Outcome {
    call.reply.array(call.args.len() * 2);
    for name in call.args {
        call.reply.bulk(name);
        call.reply.count(call.context.keys.registry().channels.subscribers(topic, name));
    }
    Ok(())
}

fn numpat(call: &mut CompoundCall) -> Outcome {
    call.reply.count(call.context.keys.registry().channels.names(Topic::Pattern).len());
    Ok(())
}
