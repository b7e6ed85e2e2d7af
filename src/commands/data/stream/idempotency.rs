//! Idempotent producers: the `IDMP` options of `XADD`, `XCFGSET` and `XIDMPRECORD`.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use xxhash_rust::xxh3::Xxh3;

use super::{edit_quietly, ids};
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, Reply};
use crate::store::Editor;
use crate::store::types::stream::{Retention, Stream, StreamEdit, StreamId};

/// Each new message makes room for itself, as a replica of Redis has no sweep that would.
const FORGOTTEN_PER_MESSAGE: usize = 2;

/// Who sends a message, and their own id for it unless that is to follow from its fields.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    producer: &'a [u8],
    message: Option<&'a [u8]>,
}

pub struct Message<'a> {
    producer: &'a [u8],
    id: Cow<'a, [u8]>,
}

impl<'a> Sender<'a> {
    /// Returns whether `option` was one of its own.
    pub fn accept(known: &mut Option<Sender<'a>>, option: &[u8], args: &mut Args<'a>) -> Outcome<bool> {
        let name = match (&keyword(option)[..], args.len()) {
            (b"idmp", 2..) => "IDMP",
            (b"idmpauto", 1..) => "IDMPAUTO",
            _ => return Ok(false),
        };
        let sender = Sender { producer: args.word(), message: (name == "IDMP").then(|| args.word()) };
        let fault = match (known.replace(sender), sender) {
            (Some(_), _) => "IDMP/IDMPAUTO specified multiple times".into(),
            (_, Sender { producer: [], .. }) => format!("{name} requires a non-empty producer ID"),
            (_, Sender { message: Some([]), .. }) => format!("{name} requires a non-empty idempotent ID"),
            _ => return Ok(true),
        };
        Err(Error::new(format_args!("syntax error, {fault}")))
    }

    pub fn message(self, fields: Args) -> Message<'a> {
        Message {
            producer: self.producer,
            id: self.message.map_or_else(|| fingerprint(fields).into(), Cow::from),
        }
    }
}

/// It ignores the order of the fields. It equals Redis's, so a message is known again after a migration.
fn fingerprint(mut fields: Args) -> Vec<u8> {
    let (mut sums, mut parities) = ([0u64; 2], [0u64; 2]);
    while let Some(name) = fields.next() {
        let mut hasher = Xxh3::new();
        [name, &(name.len() as u64).to_le_bytes(), fields.word()]
            .into_iter()
            .for_each(|part| hasher.update(part));
        let hash = hasher.digest128();
        for (half, bits) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            (sums[half], parities[half]) = (sums[half].wrapping_add(bits), parities[half] ^ bits);
        }
    }
    [0, 1]
        .into_iter()
        .flat_map(|half| (sums[half] ^ parities[1 - half].rotate_left(1)).to_le_bytes())
        .collect()
}

impl Message<'_> {
    pub fn known_entry(&self, stream: &Stream) -> Option<StreamId> {
        stream.producers.as_ref()?.entry_of(self.producer, &self.id)
    }

    pub fn remember(&self, stream: &mut Editor<Stream>, id: StreamId, now: i64, default: Retention) {
        if stream.producers.is_none() {
            stream.apply(StreamEdit::SetRetention(default));
        }
        stream.apply(StreamEdit::Forget { now, most: FORGOTTEN_PER_MESSAGE });
        stream.apply(StreamEdit::Remember { producer: self.producer, message: &self.id, id });
    }
}

pub fn count_duplicate(stream: &mut Editor<Stream>) {
    (stream.event, stream.breaks_watches, stream.wakes_blocked) = ("", false, false);
    if let Some((added, duplicates)) = stream.producers.as_ref().map(|all| (all.added, all.duplicates)) {
        stream.apply(StreamEdit::SetProducerCounts { added, duplicates: duplicates.wrapping_add(1) });
    }
}

pub fn xcfgset(call: &mut DataCall) -> Outcome {
    let mut stream = edit_quietly(call.keys, call.args.word(), "")?;
    if !stream.exists() {
        return Err(Error::NO_SUCH_KEY);
    }
    let set =
        |slot: &mut Option<u32>, word, name, range: RangeInclusive<i64>, unit| match (*slot, integer(word)) {
            (Some(_), _) => Err(Error::new(format_args!("{name} specified multiple times"))),
            (_, number) if range.contains(&number.clone()?) => {
                number.map(|number| *slot = Some(number as u32))
            }
            _ => Err(Error::new(format_args!(
                "{name} must be between {} and {} {unit}",
                range.start(),
                range.end()
            ))),
        };
    let (mut seconds, mut messages) = (None, None);
    while let Some(option) = call.args.next() {
        match (&keyword(option)[..], call.args.next()) {
            (b"idmp-duration", Some(word)) => {
                set(&mut seconds, word, "IDMP-DURATION", 1..=86_400, "seconds")?
            }
            (b"idmp-maxsize", Some(word)) => set(&mut messages, word, "IDMP-MAXSIZE", 1..=10_000, "entries")?,
            _ => return Err(Error::SYNTAX),
        }
    }
    seconds.or(messages).ok_or_else(|| Error::new("At least one parameter must be specified"))?;
    let old = stream.producers.as_ref().map_or(call.config.stream_retention, |all| all.retention);
    let new =
        Retention { seconds: seconds.unwrap_or(old.seconds), messages: messages.unwrap_or(old.messages) };
    stream.apply(StreamEdit::SetRetention(new));
    call.reply.ok();
    Ok(())
}

pub fn xidmprecord(call: &mut DataCall) -> Outcome {
    let (key, now) = (call.args.word(), call.keys.now.0);
    let message = Message { producer: call.args.word(), id: call.args.word().into() };
    let id = ids::exact(call.args.word())?;
    if let Some((_, what)) =
        [(message.producer, "producer"), (&message.id, "idempotent")].iter().find(|(word, _)| word.is_empty())
    {
        return Err(Error::new(format_args!("{what} ID must be non-empty")));
    }
    let is_decided = call.keys.is_following();
    let mut stream = edit_quietly(call.keys, key, "")?;
    match message.known_entry(&stream) {
        _ if !stream.exists() => return Err(Error::NO_SUCH_KEY),
        _ if stream.entries.get(id).is_none() => return Err(Error::new("No such message in stream")),
        Some(known) if known == id => {}
        Some(_) if !is_decided => {
            return Err(Error::new("IID already exists for this producer with a different stream ID"));
        }
        _ => message.remember(&mut stream, id, now, call.config.stream_retention),
    }
    call.reply.ok();
    Ok(())
}

/// Writes six fields of `XINFO STREAM`.
pub fn describe(reply: &mut Reply, stream: &Stream, default: Retention) {
    let all = stream.producers.as_deref();
    let retention = all.map_or(default, |all| all.retention);
    reply.field("idmp-duration").integer(retention.seconds.into());
    reply.field("idmp-maxsize").integer(retention.messages.into());
    reply.field("pids-tracked").count(all.map_or(0, |all| all.all().len()));
    reply.field("iids-tracked").count(all.map_or(0, |all| all.remembered()));
    reply.field("iids-added").integer(all.map_or(0, |all| all.added as i64));
    reply.field("iids-duplicates").integer(all.map_or(0, |all| all.duplicates as i64));
}
