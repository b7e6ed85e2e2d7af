//! Client-side caching: `CLIENT TRACKING`, and the invalidations as they are written.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::client::switch;
use crate::base::ClientId;
use crate::commands::call::{integer, keyword};
use crate::commands::{ClientState, Error, Outcome, ServerCall, SessionCall};
use crate::control::Directive;
use crate::protocol::{Protocol, Reply};
use crate::stats::TrackingRow;
use crate::store::{Invalidation, Tracker, TrackingTerms};

/// Which of a connection's reads are tracked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    All,
    OptIn,
    OptOut,
    /// None: it hears of every key with one of its prefixes.
    Broadcast,
}

pub struct Tracking {
    tracker: Arc<Tracker>,
    mode: Mode,
    prefixes: BTreeSet<Box<[u8]>>,
    /// Set by `CLIENT CACHING`, for the next command or transaction.
    pub(in crate::commands) is_next_excepted: bool,
}

impl Tracking {
    /// If the command being run is tracked.
    #[inline]
    pub(in crate::commands) fn for_reads(&self) -> Option<&Arc<Tracker>> {
        match self.mode {
            Mode::All => true,
            Mode::OptIn => self.is_next_excepted,
            Mode::OptOut => !self.is_next_excepted,
            Mode::Broadcast => false,
        }
        .then_some(&self.tracker)
    }

    pub(in crate::commands) fn row(&self) -> TrackingRow {
        TrackingRow {
            redirect: self.tracker.terms.load().redirect.map_or(ClientId(0), |target| target.client),
            is_broken: self.tracker.is_redirect_broken.load(Relaxed),
            broadcasts: self.mode == Mode::Broadcast,
        }
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        self.tracker.is_off.store(true, Relaxed);
    }
}

/// The trackers whose invalidations a connection has been asked to take.
#[derive(Default)]
pub struct Redirections {
    client: ClientId,
    trackers: Vec<Weak<Tracker>>,
}

impl Redirections {
    pub fn add(&mut self, client: ClientId, tracker: &Arc<Tracker>) {
        self.client = client;
        if self.trackers.len() == self.trackers.capacity() {
            self.trackers = self.live().map(|tracker| Arc::downgrade(&tracker)).collect();
            self.trackers.reserve(self.trackers.len());
        }
        self.trackers.push(Arc::downgrade(tracker));
    }

    #[inline]
    pub fn has_been_asked(&self) -> bool {
        !self.trackers.is_empty()
    }

    fn live(&self) -> impl Iterator<Item = Arc<Tracker>> {
        let is_here = |tracker: &Arc<Tracker>| {
            tracker.terms.load().redirect.is_some_and(|target| target.client == self.client)
        };
        self.trackers
            .iter()
            .filter_map(Weak::upgrade)
            .filter(is_here)
            .filter(|tracker| !tracker.is_off.load(Relaxed))
    }
}

impl Drop for Redirections {
    fn drop(&mut self) {
        self.live().for_each(|tracker| tracker.is_redirect_broken.store(true, Relaxed));
    }
}

pub fn tracking(call: &mut ServerCall) -> Outcome {
    let (state, mut terms, mut prefixes) = (call.args.word(), TrackingTerms::default(), Vec::new());
    let (mut broadcasts, mut opts_in, mut opts_out) = (false, false, false);
    while let Some(option) = call.args.next() {
        match (&keyword(option)[..], call.args.len()) {
            (b"redirect", 1..) if terms.redirect.is_some() => {
                return Err(Error::new("A client can only redirect to a single other client"));
            }
            (b"redirect", 1..) => {
                let id = ClientId(integer(call.args.word())? as u64);
                let row = call
                    .reports
                    .iter()
                    .flat_map(|report| &report.clients)
                    .find(|row| row.recipient.client == id);
                let row = row.filter(|row| row.session.id == id);
                terms.redirect = Some(
                    row.ok_or_else(|| Error::new("The client ID you want redirect to does not exist"))?
                        .recipient,
                );
            }
            (b"prefix", 1..) => prefixes.push(call.args.word()),
            (b"bcast", _) => broadcasts = true,
            (b"optin", _) => opts_in = true,
            (b"optout", _) => opts_out = true,
            (b"noloop", _) => terms.no_loop = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    if !switch(state)? {
        call.modes.tracking = None;
        call.reply.ok();
        return Ok(());
    }
    let old = call.modes.tracking.as_ref().map(|tracking| tracking.mode);
    let switching = |what| {
        format!(
            "You can't switch {what} before disabling tracking for this client, and then re-enabling it with a different mode."
        )
    };
    let mode = match (broadcasts, opts_in, opts_out) {
        (false, ..) if !prefixes.is_empty() => Err("PREFIX option requires BCAST mode to be enabled".into()),
        _ if old.is_some_and(|old| (old == Mode::Broadcast) != broadcasts) => {
            Err(switching("BCAST mode on/off"))
        }
        (true, false, false) => Ok(Mode::Broadcast),
        (true, ..) => Err("OPTIN and OPTOUT are not compatible with BCAST".into()),
        (_, true, true) => Err("You can't specify both OPTIN mode and OPTOUT mode".into()),
        _ if opts_in && old == Some(Mode::OptOut) || opts_out && old == Some(Mode::OptIn) => {
            Err(switching("OPTIN/OPTOUT mode"))
        }
        (_, true, _) => Ok(Mode::OptIn),
        (_, _, true) => Ok(Mode::OptOut),
        _ => Ok(Mode::All),
    };
    let mode = mode.map_err(Error::new)?;
    require_disjoint(
        &prefixes,
        call.modes.tracking.as_ref().map_or(&BTreeSet::new(), |tracking| &tracking.prefixes),
    )?;
    if broadcasts && prefixes.is_empty() {
        prefixes.push(b"");
    }
    let owner = call.modes.recipient;
    let tracking = call.modes.tracking.get_or_insert_with(|| {
        let tracker = Tracker {
            owner,
            terms: Default::default(),
            is_off: false.into(),
            is_redirect_broken: false.into(),
        };
        Box::new(Tracking {
            tracker: Arc::new(tracker),
            mode,
            prefixes: BTreeSet::new(),
            is_next_excepted: false,
        })
    });
    let prefixes: Vec<Box<[u8]>> = prefixes.into_iter().map(Box::from).collect();
    tracking.mode = mode;
    tracking.prefixes.extend(prefixes.iter().cloned());
    tracking.tracker.terms.store(Arc::new(terms));
    tracking.tracker.is_redirect_broken.store(false, Relaxed);
    call.directives.push(Directive::Track { tracker: tracking.tracker.clone(), prefixes });
    call.reply.ok();
    Ok(())
}

fn require_disjoint(new: &[&[u8]], old: &BTreeSet<Box<[u8]>>) -> Outcome {
    let mut all: Vec<_> =
        new.iter().copied().zip(0..).chain(old.iter().map(|prefix| (&**prefix, usize::MAX))).collect();
    // Those that begin with a prefix come right after it.
    all.sort_unstable();
    let overlaps =
        |pair: &&[(&[u8], usize)]| pair[1].0.starts_with(pair[0].0) && pair[0].1.min(pair[1].1) < usize::MAX;
    let Some(&[one, other]) = all.windows(2).find(overlaps) else { return Ok(()) };
    let [(first, _), (second, place)] = if one.1 < other.1 { [one, other] } else { [other, one] };
    let whose = if place == usize::MAX { "an existing" } else { "another provided" };
    let start = Error::quoting("Prefix '", first, &format!("' overlaps with {whose} prefix '"));
    let end = Error::quoting("", second, "'. Prefixes for a single client must not overlap.");
    Err(Error::from_bytes([start.as_ref(), &end.as_ref()["ERR ".len()..]].concat()))
}

pub fn caching(call: &mut SessionCall) -> Outcome {
    let tracking = call.modes.tracking.as_mut().ok_or_else(|| {
        Error::new("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
    })?;
    let misplaced = |answer, mode| {
        Err(Error::new(format_args!(
            "CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode."
        )))
    };
    match (&keyword(call.args.word())[..], tracking.mode) {
        (b"yes", Mode::OptIn) | (b"no", Mode::OptOut) => tracking.is_next_excepted = true,
        (b"yes", _) => return misplaced("YES", "OPTIN"),
        (b"no", _) => return misplaced("NO", "OPTOUT"),
        _ => return Err(Error::SYNTAX),
    }
    call.reply.ok();
    Ok(())
}

fn redirect_id(tracking: Option<&Tracking>) -> i64 {
    tracking.map_or(-1, |tracking| tracking.row().redirect.0 as i64)
}

pub fn getredir(call: &mut SessionCall) -> Outcome {
    call.reply.integer(redirect_id(call.modes.tracking.as_deref()));
    Ok(())
}

pub fn info(call: &mut SessionCall) -> Outcome {
    let tracking = call.modes.tracking.as_deref();
    let flags = tracking.map_or(vec!["off"], |tracking| {
        let is_in = |mode| tracking.mode == mode;
        let flags = [
            ("on", true),
            ("bcast", is_in(Mode::Broadcast)),
            ("optin", is_in(Mode::OptIn)),
            ("caching-yes", is_in(Mode::OptIn) && tracking.is_next_excepted),
            ("optout", is_in(Mode::OptOut)),
            ("caching-no", is_in(Mode::OptOut) && tracking.is_next_excepted),
            ("noloop", tracking.tracker.terms.load().no_loop),
            ("broken_redirect", tracking.row().is_broken),
        ];
        flags.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    });
    call.reply.map(3);
    call.reply.field("flags").set(flags.len());
    flags.into_iter().for_each(|flag| call.reply.bulk(flag));
    call.reply.field("redirect").integer(redirect_id(tracking));
    call.reply
        .field("prefixes")
        .bulks(tracking.iter().flat_map(|tracking| &tracking.prefixes).collect::<Vec<_>>());
    Ok(())
}

impl ClientState {
    /// Writes nothing if the connection has no way to take it.
    pub fn write_invalidation(&self, reply: &mut Reply, invalidation: Invalidation) {
        let takes_pushes = reply.protocol == Protocol::Resp3;
        let keys = match invalidation {
            Invalidation::RedirectBroken(target) if takes_pushes && self.modes.tracking.is_some() => {
                reply.push(2);
                return reply.field("tracking-redir-broken").integer(target.0 as i64);
            }
            Invalidation::Keys { keys, is_redirected }
                if takes_pushes && (is_redirected || self.modes.tracking.is_some()) =>
            {
                reply.push(2);
                reply.bulk("invalidate");
                keys
            }
            Invalidation::Keys { keys, is_redirected: true } if self.modes.is_subscribed() => {
                reply.push(3);
                reply.field("message").bulk("__redis__:invalidate");
                keys
            }
            _ => return,
        };
        match keys {
            Some(keys) => reply.bulks(keys),
            None => reply.null(),
        }
    }

    /// What it is owed when any key may have changed unannounced.
    pub fn invalidation_of_everything(&self) -> Option<Invalidation> {
        let is_redirected = self.modes.redirections.live().next().is_some();
        let is_direct = self
            .modes
            .tracking
            .as_ref()
            .is_some_and(|tracking| tracking.tracker.terms.load().redirect.is_none());
        (is_redirected || is_direct).then_some(Invalidation::Keys { keys: None, is_redirected })
    }
}
