//! Takes what this server's clients publish to the other primaries. Each group that it has messages for gets a thread, so
//! that one which is down holds up no other. A message is sent once at most.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use bytes::Bytes;

use super::connection::Connection;
use super::surroundings::Base;
use crate::cluster::Surroundings;
use crate::net::Endpoint;
use crate::protocol::encode_request;
use crate::store::Publication;
use crate::store::slots::GroupName;

/// While this much waits for a group, further messages to it are dropped.
const MAX_QUEUED: usize = 32 << 20;
const MESSAGES_PER_TRIP: usize = 1024;
const RETRY: Duration = Duration::from_millis(10);
const SLOW_RETRY: Duration = Duration::from_secs(1);
/// A connection that has been idle for longer may have met the other server's `timeout`.
const IDLE: Duration = Duration::from_millis(900);

struct Outbox {
    messages: mpsc::Sender<Bytes>,
    queued: Arc<AtomicUsize>,
}

pub fn run(base: Base) {
    let (mut outboxes, mut refusals) = (HashMap::new(), 0);
    loop {
        match base.dial_own().and_then(|mut own| own.ask::<()>(&["REPLSYNC", "RELAY"]).map(|()| own)) {
            Ok(own) => {
                refusals = 0;
                pass_on(own, &mut outboxes, &base);
            }
            Err(why) => {
                refusals += 1;
                (refusals == 100).then(|| tracing::warn!("Cluster: messages do not reach other groups, as this server cannot reach itself: {why}"));
                thread::sleep(if refusals < 100 { RETRY } else { SLOW_RETRY });
            }
        }
    }
}

/// Until the connection ends.
fn pass_on(mut own: Connection, outboxes: &mut HashMap<GroupName, Outbox>, base: &Base) {
    own.stream.patience = Duration::MAX;
    while let Ok(Ok((_, audience, channel, message))) = own.receive::<(Vec<u8>, Vec<u8>, Vec<u8>, Vec<u8>)>()
    {
        let (request, directory) = (
            encode_request(&[&b"REPLSYNC"[..], b"PUBLISH", &channel, &message]),
            base.board.directory.load(),
        );
        let listings =
            directory.listing(base.group()).into_iter().flat_map(|own| directory.listings(own.cluster));
        for (group, _) in listings
            .filter(|(group, _)| ***group != *base.group() || audience == Publication::FOR_EVERY_GROUP)
        {
            let outbox = outboxes.entry(group.clone()).or_insert_with(|| open(group.clone(), base));
            if outbox.queued.load(Relaxed) < MAX_QUEUED {
                outbox.queued.fetch_add(request.len(), Relaxed);
                if outbox.messages.send(request.clone()).is_err() {
                    outboxes.remove(group);
                }
            }
        }
    }
}

fn open(group: GroupName, base: &Base) -> Outbox {
    let ((messages, waiting), queued) = (mpsc::channel(), Arc::<AtomicUsize>::default());
    let counted = queued.clone();
    // With no thread the outbox is closed, and the next message tries again.
    let _ = base.spawn("relay", move |base| deliver(&group, &waiting, &counted, &base));
    Outbox { messages, queued }
}

fn deliver(group: &str, waiting: &mpsc::Receiver<Bytes>, queued: &AtomicUsize, base: &Base) {
    let mut link = None::<(Endpoint, Connection)>;
    loop {
        let first = waiting.recv_timeout(IDLE).or_else(|_| {
            link = None;
            waiting.recv()
        });
        let Ok(first) = first else { return };
        let requests: Vec<_> =
            [first].into_iter().chain(waiting.try_iter().take(MESSAGES_PER_TRIP)).collect();
        let Some(primary) = base.board.directory.load().primary_of(group).map(|node| node.address.clone())
        else {
            return;
        };
        let open = link.take().filter(|(address, _)| *address == primary).map(|(_, connection)| connection);
        link = open.or_else(|| base.dial_primary(group, &primary).ok()).and_then(|mut connection| {
            connection.send(&requests.concat()).ok()?;
            requests.iter().try_for_each(|_| connection.receive::<redis::Value>().map(drop)).ok()?;
            Some((primary, connection))
        });
        queued.fetch_sub(requests.iter().map(Bytes::len).sum(), Relaxed);
    }
}
