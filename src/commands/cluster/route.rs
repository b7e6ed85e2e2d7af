//! Whether this server may run a command on its slot, and where to send the client if not.

use super::topology::Addressing;
use crate::access::Session;
use crate::base::time::Moment;
use crate::cluster::Node;
use crate::commands::{ClientState, Command, Context, Error, Flags, Origin, Outcome};
use crate::control::ServerState;
use crate::protocol::Args;
use crate::store::slot_of;
use crate::store::slots::{Holdings, SlotSet};

const CROSSED: Error = Error::coded("CROSSSLOT Keys in request don't hash to the same slot");
const IN_DOUBT: Error =
    Error::coded("CLUSTERDOWN the slot is being handed over, and its new group has not answered");
const UNVETTED: Error =
    Error::coded("CLUSTERDOWN this server is taking over, and has yet to read the map of slots");
const IMPORTING: Error =
    Error::coded("READONLY the cluster is importing another; CLUSTER IMPORT FINISH ends that");

/// The slot that a command is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Aim {
    #[default]
    Nothing,
    /// A flush, or a script that names no key.
    AnySlot,
    Slot(u16),
    Several,
}

impl Aim {
    #[inline]
    pub fn of(command: &Command, args: Args) -> Aim {
        let mut keys = command.keys_in(args);
        let Some(first) = keys.next() else {
            let is_wide = command.runs_script() || command.flags.contains(Flags::WRITE | Flags::KEYSPACE);
            return if is_wide { Aim::AnySlot } else { Aim::Nothing };
        };
        match keys.next() {
            None => Aim::Slot(slot_of(first)),
            Some(second) => Aim::of_several(command, first, [second].into_iter().chain(keys)),
        }
    }

    fn of_several<'a>(command: &Command, first: &[u8], rest: impl Iterator<Item = &'a [u8]>) -> Aim {
        // With `KEYS`, the first is a placeholder.
        let first = if command.name == "migrate" { Aim::Nothing } else { Aim::Slot(slot_of(first)) };
        rest.fold(first, |aim, key| aim.and(Aim::Slot(slot_of(key))))
    }

    pub fn and(self, other: Aim) -> Aim {
        match (self, other) {
            (Aim::Nothing, aim) | (aim, Aim::Nothing) | (Aim::AnySlot, aim) | (aim, Aim::AnySlot) => aim,
            _ if self == other => self,
            _ => Aim::Several,
        }
    }

    pub fn meets(self, slots: &SlotSet) -> bool {
        self == Aim::AnySlot || matches!(self, Aim::Slot(slot) if slots.has(slot))
    }
}

/// A command, or a transaction, as routing sees it.
#[derive(Clone, Copy)]
pub struct Errand {
    pub aim: Aim,
    pub flags: Flags,
    pub is_tls: bool,
    pub reads_from_replica: bool,
}

#[inline]
pub fn is_tls(session: &Session, server: &ServerState) -> bool {
    server.config.tls.port.is_some_and(|port| port == session.peer.local.port())
}

impl Errand {
    #[inline]
    pub fn new(aim: Aim, flags: Flags, session: &Session, server: &ServerState) -> Errand {
        Errand { aim, flags, is_tls: is_tls(session, server), reads_from_replica: session.reads_from_replica }
    }

    /// With `may_wait`, a slot that is being handed over passes.
    #[inline]
    fn check(self, holdings: Option<&Holdings>, server: &ServerState, may_wait: bool) -> Outcome {
        match (self.aim, holdings) {
            (Aim::Nothing, _) => Ok(()),
            (Aim::Slot(slot), Some(holdings @ Holdings { outgoing: None, import: None, .. }))
                if holdings.owned.has(slot) && !server.is_replica() && !server.cluster.is_unvetted =>
            {
                Ok(())
            }
            _ => self.check_closely(holdings, server, may_wait),
        }
    }

    #[inline(never)]
    fn check_closely(self, holdings: Option<&Holdings>, server: &ServerState, may_wait: bool) -> Outcome {
        let Errand { aim, flags, is_tls, reads_from_replica } = self;
        let is_for_replica = !flags.intersects(Flags::WRITE | Flags::MAY_REPLICATE)
            && (flags.contains(Flags::PUBSUB) || reads_from_replica);
        // The files may be a copy of another group's.
        let holdings = holdings.filter(|holdings| *holdings.group == server.config.group.name);
        let is_owned = |slot| holdings.is_some_and(|holdings| holdings.owned.has(slot));
        match aim {
            Aim::Several => return Err(CROSSED),
            _ if server.is_loading() => return Ok(()),
            Aim::Slot(slot) if !is_owned(slot) || server.is_replica() && !is_for_replica => {
                return Err(redirection(slot, holdings, server, is_tls));
            }
            _ => {}
        }
        let Some(holdings) = holdings.filter(|_| !server.is_replica()) else { return Ok(()) };
        if server.cluster.is_unvetted && matches!(aim, Aim::Slot(_)) {
            return Err(UNVETTED);
        }
        let is_frozen = holdings.outgoing.as_ref().is_some_and(|handover| aim.meets(&handover.slots));
        // A script's own commands are checked when it calls them.
        if is_frozen && !may_wait && (aim != Aim::AnySlot || flags.contains(Flags::WRITE)) {
            return Err(IN_DOUBT);
        }
        if holdings.import.is_some() && flags.contains(Flags::WRITE) { Err(IMPORTING) } else { Ok(()) }
    }
}

fn redirection(slot: u16, holdings: Option<&Holdings>, server: &ServerState, is_tls: bool) -> Error {
    let down = |why: &str| Error::from_bytes(format!("CLUSTERDOWN {why}"));
    if !server.config.is_cluster() {
        return down("this server's group is in a cluster; start it with cluster-enabled yes");
    }
    let (board, outlook) = (&server.cluster.board, server.group.board.outlook());
    let directory = board.directory.load();
    let listed = holdings
        .map(|holdings| holdings.cluster)
        .or(directory.oldest_cluster())
        .map(|cluster| directory.map(cluster));
    let spans =
        [listed.as_ref().and_then(|map| map.at(slot)), holdings.and_then(|holdings| holdings.map.at(slot))];
    let owner = spans.into_iter().flatten().max_by_key(|span| span.version).map(|span| &*span.owner);
    let primary = match (owner, board.exclusion.load().as_deref()) {
        (_, Some(why)) if holdings.is_none() => return down(why),
        (None, _) => return down("Hash slot not served"),
        (Some(owner), _) if owner != server.config.group.name => directory.primary_of(owner).cloned(),
        _ => Node::all_in(&outlook, &[]).into_iter().find(|node| {
            node.is_primary && node.is_up && Some(node.member) != outlook.own().map(|own| own.seat.member)
        }),
    };
    let Some(primary) = primary else { return down("the slot's group has no primary at present") };
    let (host, port) = Addressing::new(server, is_tls).of(&primary);
    Error::from_bytes(format!("MOVED {slot} {host}:{port}"))
}

impl ClientState {
    /// For a command that has just been read. One for a slot that is being handed over passes, to wait for that.
    #[inline]
    pub fn route(&self, command: &Command, args: Args, server: &ServerState, now: Moment) -> Outcome<Aim> {
        let (aim, flags) = match &self.modes.transaction {
            Some(transaction) if command.name == "exec" => (transaction.aim, transaction.demand.flags),
            _ => (Aim::of(command, args), command.flags),
        };
        let errand = Errand::new(aim, flags, &self.session, server);
        errand.check(server.cluster.holdings.as_deref(), server, server.cluster.is_waiting(now)).map(|()| aim)
    }
}

impl Context<'_> {
    /// The same at its place in the order.
    pub(in crate::commands) fn check_slot(&self, errand: Errand) -> Outcome {
        errand.check(self.keys.holdings().map(|holdings| &**holdings), self.server, false)
    }

    pub(in crate::commands) fn check_command(
        &self,
        command: &Command,
        args: Args,
        session: &Session,
        origin: Origin,
    ) -> Outcome {
        let errand = Errand::new(Aim::of(command, args), command.flags, session, self.server);
        if origin != Origin::Script {
            return self.check_slot(errand);
        }
        // A client must not follow a redirection for a script that may have written already.
        self.check_slot(Errand { reads_from_replica: true, ..errand }).map_err(|error| match errand.aim {
            Aim::Several => Error::new("Script attempted to access keys that do not hash to the same slot"),
            _ if error == IMPORTING => error,
            _ if self.server.is_replica() && command.has(Flags::WRITE) => Error::READ_ONLY,
            _ => Error::new("Script attempted to access a non local key in a cluster node"),
        })
    }
}
