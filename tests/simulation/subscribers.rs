//! Holds what subscribers hear against the order.
//!
//! The model's data names the last message, and each message the one before it. So every position of every
//! history has its own chain of messages, which a subscriber on any server must hear link by link.

use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;
use quorate::base::DatasetId;
use quorate::control::ServerState;

use crate::checks::{Checker, PROMPT};
use crate::cluster::ProcessId;
use crate::histories::Position;
use crate::model::{Command, Data, batch, bulk_of, count};
use crate::network::EndId;
use crate::promises::Terms;
use crate::report::Broken;
use crate::world::Micros;

pub type MessageId = usize;

struct Message {
    channel: Bytes,
    text: Bytes,
    process: ProcessId,
    /// A replica's own messages are in no history, and go no further.
    is_local: bool,
    previous: Option<MessageId>,
    /// Set once the command that published it has run.
    published_at: Micros,
    /// The write of the same script or transaction, which it would give away.
    shows: Option<(Position, Terms)>,
}

struct Subscriber {
    process: ProcessId,
    /// A channel, or a pattern that matches all.
    topic: Bytes,
    last: Option<MessageId>,
    local_to_come: VecDeque<MessageId>,
    /// How often it has left the chain, and how many of its server's breaks came before it.
    gaps: u64,
    earlier_breaks: u64,
}

#[derive(Default)]
pub struct Channels {
    messages: Vec<Message>,
    /// No text is published twice.
    by_text: HashMap<Bytes, MessageId>,
    subscribers: BTreeMap<EndId, Subscriber>,
    /// The first message since any server last read its log.
    recovered: MessageId,
}

impl Subscriber {
    fn is_pattern(&self) -> bool {
        self.topic.ends_with(b"*")
    }

    fn wants(&self, channel: &Bytes) -> bool {
        self.is_pattern() || self.topic == channel
    }

    /// The newest message of a chain that is for this subscriber.
    fn newest_from(&self, end: Option<MessageId>, messages: &[Message]) -> Option<MessageId> {
        std::iter::successors(end, |&id| messages[id].previous).find(|&id| self.wants(&messages[id].channel))
    }

    /// Whether it has heard the chain up to `end`. Logs keep no messages, so a replica may lack those from before
    /// `recovered`, which may have reached it by way of one.
    fn has_heard(&self, end: Option<MessageId>, messages: &[Message], recovered: MessageId) -> bool {
        let is_due = |&id: &MessageId| {
            let may_be_lost = id < recovered && messages[id].process != self.process;
            self.wants(&messages[id].channel) && (Some(id) == self.last || !may_be_lost)
        };
        std::iter::successors(end, |&id| messages[id].previous).find(is_due) == self.last
    }

    fn push_of(&self, message: &Message) -> Vec<u8> {
        let head = match self.is_pattern() {
            true => [b"*4\r\n".into(), bulk_of(b"pmessage"), bulk_of(&self.topic)].concat(),
            false => [b"*3\r\n".into(), bulk_of(b"message")].concat(),
        };
        [head, bulk_of(&message.channel), bulk_of(&message.text)].concat()
    }
}

impl Channels {
    pub fn next_id(&self) -> MessageId {
        self.messages.len()
    }

    pub fn note_recovery(&mut self) {
        self.recovered = self.next_id();
    }

    /// Returns the reply.
    pub fn publish(
        &mut self,
        command: &Command,
        process: ProcessId,
        is_local: bool,
        data: &mut Data,
    ) -> Vec<u8> {
        let (id, channel, text) = (self.next_id(), command.0[1].clone(), command.0[2].clone());
        let mut receivers = 0;
        for subscriber in self.subscribers.values_mut() {
            if subscriber.process == process && subscriber.wants(&channel) {
                subscriber.local_to_come.extend(is_local.then_some(id));
                receivers += 1;
            }
        }
        let previous = if is_local { None } else { data.last_message.replace(id) };
        self.by_text.insert(text.clone(), id);
        self.messages.push(Message {
            channel,
            text,
            process,
            is_local,
            previous,
            published_at: 0,
            shows: None,
        });
        count(receivers)
    }

    /// Ends a command, which has published the messages from `first` on.
    pub fn seal(&mut self, first: MessageId, shows: Option<(Position, Terms)>, now: Micros) {
        self.messages[first..]
            .iter_mut()
            .for_each(|message| (message.shows, message.published_at) = (shows, now));
    }
}

impl Checker {
    /// The only command of its connection. Returns the reply.
    pub fn subscribe(&mut self, id: EndId, command: &Command, data: &Data) -> Vec<u8> {
        let (process, topic) = (self.connections[&id].process, command.0[1].clone());
        let name = command.name().to_ascii_lowercase();
        let reply = [b"*3\r\n".into(), bulk_of(name.as_bytes()), bulk_of(&topic), count(1)].concat();
        let mut subscriber = Subscriber {
            process,
            topic,
            last: None,
            local_to_come: VecDeque::new(),
            gaps: 0,
            earlier_breaks: self.servers[process].dataset_id.0 + self.servers[process].demotions,
        };
        subscriber.last = subscriber.newest_from(data.last_message, &self.channels.messages);
        self.channels.subscribers.insert(id, subscriber);
        reply
    }

    /// Whether the next thing that the connection gets can only be a message.
    pub fn is_listening(&self, id: EndId) -> bool {
        self.channels.subscribers.contains_key(&id) && self.connections[&id].is_idle()
    }

    pub fn check_message(&mut self, id: EndId, push: &[u8], now: Micros) {
        let Channels { messages, by_text, subscribers, recovered } = &mut self.channels;
        let subscriber = subscribers.get_mut(&id).expect("it is listening");
        let (process, server) = (subscriber.process, &self.servers[subscriber.process]);
        let said = format!("a subscriber on machine {} heard {}", server.machine, batch(push));
        let text = push.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let is_right = |&known: &MessageId| {
            subscriber.wants(&messages[known].channel) && subscriber.push_of(&messages[known]) == push
        };
        let Some(heard) = by_text.get(text).copied().filter(is_right) else {
            return self
                .report
                .require(false, Broken::Messages, now, || format!("{said}, which was not for it"));
        };
        let message = &messages[heard];
        if message.is_local {
            self.report.reach("message published on a replica");
            let is_next = subscriber.local_to_come.pop_front() == Some(heard);
            self.report.require(is_next, Broken::Messages, now, || format!("{said} out of turn"));
        } else {
            let has_gap = !subscriber.has_heard(message.previous, messages, *recovered);
            (subscriber.last, subscriber.gaps) = (Some(heard), subscriber.gaps + u64::from(has_gap));
            self.report.reach_if(has_gap, "messages missed in a full sync");
            self.report.reach(if message.process == process {
                "message heard"
            } else {
                "message heard on a replica"
            });
        }
        // It may have come down a chain.
        let due = message.published_at.max(self.scripts_run_until) + 2 * PROMPT;
        let is_in_time = now <= due || server.steady_replicas.is_none();
        self.report.require(is_in_time, Broken::Promptness, now, || format!("{said}, {} µs late", now - due));
        if let Some((write, terms)) = message.shows.filter(|_| message.process == process)
            && self.check_confirmed(process, write, terms, || said, now)
        {
            self.report.reach("message under sync-replicas");
        }
    }

    /// A full sync skips messages, and a demotion drops those that are held. Nothing else excuses a gap.
    fn breaks_of(&self, subscriber: &Subscriber, dataset_id: DatasetId) -> u64 {
        dataset_id.0 + self.servers[subscriber.process].demotions - subscriber.earlier_breaks
    }

    /// `state` is that of the shard that follows the primary, which is the first to know of a full sync.
    pub fn check_gaps(&mut self, process: ProcessId, state: &ServerState, now: Micros) {
        let is_broken = |subscriber: &&Subscriber| {
            subscriber.process == process
                && subscriber.gaps > 0
                && subscriber.gaps > self.breaks_of(subscriber, state.dataset_id)
        };
        let heard = self.channels.subscribers.values().find(is_broken).and_then(|subscriber| subscriber.last);
        let machine = self.servers[process].machine;
        self.report.require(heard.is_none(), Broken::Messages, now, || {
            let text = heard.map(|id| &self.channels.messages[id].text);
            format!("a subscriber on machine {machine} missed or repeated a message before {text:?}")
        });
    }

    /// Once the cluster is at rest: a server whose subscribers have not heard all that its data says.
    pub fn owes_messages(&self) -> Option<ProcessId> {
        let is_behind = |subscriber: &&Subscriber| {
            let server = &self.servers[subscriber.process];
            let end = self.histories.data_at(server.position).last_message;
            let has_gap = !subscriber.has_heard(end, &self.channels.messages, self.channels.recovered);
            subscriber.gaps + u64::from(has_gap) > self.breaks_of(subscriber, server.dataset_id)
                || !subscriber.local_to_come.is_empty()
        };
        let living = self.channels.subscribers.iter().filter(|(id, _)| self.connections.contains_key(id));
        living.map(|(_, subscriber)| subscriber).find(is_behind).map(|subscriber| subscriber.process)
    }
}
