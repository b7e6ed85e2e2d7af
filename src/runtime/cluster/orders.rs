//! Carries out operators' orders, one at a time.

use std::thread;
use std::time::{Duration, Instant};

use super::stored::StoredDirectory;
use super::surroundings::Base;
use crate::cluster::{Directory, ImportPhase, Order, Plan, Request, Surroundings, Wish};
use crate::store::slots::{Holdings, SEIZURE, SlotMap, SlotSet};

const TRIES: usize = 5;
/// How long a reply waits for this server's own copy of the directory to show the order.
const ECHO: Duration = Duration::from_secs(1);
const CUTOVER: Duration = Duration::from_secs(30);

type Verdict = Result<(), String>;

pub fn take(mut base: Base) {
    let mut stored = StoredDirectory::new(&base);
    base.board.enrol();
    loop {
        while let Some((order, reply)) = base.board.orders.pop() {
            let holdings = base
                .server()
                .own_holdings()
                .cloned()
                .ok_or_else(|| "this group is not in the cluster".to_owned());
            // The client may have left.
            let _ =
                reply.send(holdings.and_then(|holdings| carry_out(order, &holdings, &mut stored, &mut base)));
            base.wake_shards();
        }
        thread::park();
    }
}

fn carry_out(order: Order, holdings: &Holdings, stored: &mut StoredDirectory, base: &mut Base) -> Verdict {
    match order {
        Order::Plan(wish) => change_plan(&wish, holdings, stored, base),
        Order::TakeOver => take_over(base),
        Order::Seize(slots) => seize(&slots, holdings, stored, base),
        Order::Leave => {
            base.call(Request::Leave, &[]).map_err(|failure| failure.to_string())?;
            stored.remove(&holdings.group, base)
        }
        Order::Forget(group) => {
            let directory = stored.read(base)?;
            if directory.listing(&group).is_none() {
                return Err(format!(
                    "the cluster has no group {group:?}; GROUP FORGET removes a single server"
                ));
            } else if !directory.map_with(holdings).slots_of(&group).is_empty() {
                return Err(
                    "that group has slots; send CLUSTER DRAIN, or CLUSTER TAKESLOTS if it is lost for good"
                        .into(),
                );
            }
            stored.remove(&group, base)
        }
    }
}

fn await_directory(base: &Base, patience: Duration, shows: impl Fn(&Directory) -> bool) -> bool {
    let began = Instant::now();
    while !shows(&base.board.directory.load()) && began.elapsed() < patience {
        thread::park_timeout(patience.saturating_sub(began.elapsed()));
    }
    shows(&base.board.directory.load())
}

fn change_plan(wish: &Wish, holdings: &Holdings, stored: &mut StoredDirectory, base: &Base) -> Verdict {
    for _ in 0..TRIES {
        let directory = stored.read(base)?;
        let plan =
            Plan::granting(wish, holdings.cluster, &directory.map_with(holdings), &directory, base.now().1)?;
        if !stored.swap_plan(&directory, &plan, base)? {
            continue;
        }
        await_directory(base, ECHO, |shown| {
            shown.plan(holdings.cluster).is_some_and(|shown| **shown == plan)
        });
        let is_finishing = matches!(wish, Wish::EndImport(ImportPhase::Finishing, _));
        let finishing = plan.import.filter(|_| is_finishing);
        return match finishing.is_none_or(|import| {
            await_directory(base, CUTOVER, |shown| import.awaited(shown).next().is_none())
        }) {
            true if is_finishing && is_import_cancelled(&stored.read(base)?, holdings) => {
                Err("the import has been cancelled".into())
            }
            true => Ok(()),
            false => Err("the cut-over has not ended yet, and goes on; see CLUSTER IMPORT STATUS".into()),
        };
    }
    Err("others keep changing the plan; try again".into())
}

fn is_import_cancelled(directory: &Directory, holdings: &Holdings) -> bool {
    let import = directory.plan(holdings.cluster).and_then(|plan| plan.import.as_ref());
    import.is_some_and(|import| import.phase == ImportPhase::Cancelled)
}

fn take_over(base: &Base) -> Verdict {
    let outlook = base.server().group.board.outlook();
    let (primary, own) = outlook
        .primary()
        .filter(|_| outlook.is_primary_up)
        .zip(outlook.own())
        .ok_or("the group has no primary; see GROUP STATUS")?;
    let own = &own.seat.address;
    let words = ["REPLSYNC", "FAILOVER", "TO", &own.host, &own.port.to_string()];
    base.dial(&primary.seat.address)?.ask(&words).map_err(|error| error.trim_start_matches("ERR ").into())
}

fn seize(slots: &SlotSet, holdings: &Holdings, stored: &mut StoredDirectory, base: &mut Base) -> Verdict {
    if !base.leads() {
        return Err("send this to the group's primary".into());
    }
    let directory = stored.read(base)?;

    let version = directory.map_with(holdings).within(slots).newest_version() + SEIZURE;
    let map = SlotMap::of(&(slots - &holdings.served()), &holdings.group, version);
    tracing::warn!("Taking slots {slots} by force");
    base.call(Request::Learn { map }, &[]).map(drop).map_err(|failure| failure.to_string())
}
