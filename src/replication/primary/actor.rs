//! An actor for each connection to a replica. It takes the link's bytes from its mailbox and turns them
//! into acknowledged offsets for the shard's waiter table. It ends when its mailbox is dropped.

use bytes::Bytes;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::stream::{self, LocalBoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt};

use crate::base::ReplicaToken;
use crate::replication::wire::{Ack, EVENTS_REQUEST, decode_own_sync_replicas};

pub struct LinkEvent {
    pub token: ReplicaToken,
    /// `None` if the replica sent something else.
    pub ack: Option<Ack>,
    pub wants_events: bool,
    pub own_sync_replicas: Option<usize>,
}

/// The shard runs its actors dry on every turn, which is what bounds their mailboxes.
#[derive(Default)]
pub struct Actors(SelectAll<LocalBoxStream<'static, LinkEvent>>);

impl Actors {
    pub fn spawn(&mut self, token: ReplicaToken) -> UnboundedSender<Bytes> {
        let (address, mailbox) = mpsc::unbounded();
        self.0.push(LinkActor { token, mailbox, unread: Vec::new() }.run().boxed_local());
        address
    }

    pub fn poll_event(&mut self) -> Option<LinkEvent> {
        self.0.next().now_or_never().flatten()
    }
}

struct LinkActor {
    token: ReplicaToken,
    mailbox: UnboundedReceiver<Bytes>,
    unread: Vec<u8>,
}

impl LinkActor {
    fn run(self) -> impl Stream<Item = LinkEvent> {
        stream::unfold(self, async |mut actor| Some((actor.next_event().await?, actor)))
    }

    /// Of several acknowledgements that arrive together, only the highest matters.
    async fn next_event(&mut self) -> Option<LinkEvent> {
        while self.unread.len() < Ack::LEN {
            self.unread.extend_from_slice(&self.mailbox.next().await?);
        }
        let (whole, _) = self.unread.as_chunks();
        let wants_events = whole.contains(&EVENTS_REQUEST);
        let own_sync_replicas = whole.iter().rev().find_map(decode_own_sync_replicas);
        let mut acks = whole
            .iter()
            .filter(|&bytes| *bytes != EVENTS_REQUEST && decode_own_sync_replicas(bytes).is_none());
        let highest = acks.try_fold(Ack::default(), |highest, &bytes| Some(Ack::decode(bytes)?.max(highest)));
        self.unread.drain(..whole.len() * Ack::LEN);
        Some(LinkEvent { token: self.token, ack: highest, wants_events, own_sync_replicas })
    }
}
