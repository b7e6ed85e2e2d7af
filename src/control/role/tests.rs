//! Every transition, as a table. Any pair of a role and an event that it lacks must change nothing.

use std::mem::discriminant;

use super::RoleAction::*;
use super::RoleEvent::*;
use super::*;

const NOW: Moment = Moment(5_000_000);
const PATIENCE: Duration = Duration::from_secs(2);
const DOWN: LinkState = LinkState::Down { since: None };
const LOST: LinkState = LinkState::Down { since: Some(NOW) };

fn at(port: u16) -> Endpoint {
    Endpoint::new("host", port).unwrap()
}

/// Its primary is at 1, its sibling at 2, and another server at 3.
fn step(role: &Role, event: &RoleEvent) -> Result<Step, &'static str> {
    role.step(
        event.clone(),
        Facts { is_in_group: false, now: NOW, siblings: &[at(2)], catch_up_timeout: PATIENCE },
    )
}

fn leading(fitness: Fitness) -> Leading {
    Leading { fitness, redirection: None }
}

fn primary() -> Role {
    Role::Primary(Leading::default())
}

fn started() -> Role {
    Role::Primary(Leading::newly_started(NOW))
}

fn stood_down() -> Role {
    Role::Primary(leading(Fitness::StoodDown))
}

fn replica(port: u16, link: LinkState, may_wipe: bool, is_assigned: bool) -> Role {
    Role::Replica(Following { primary: at(port), link, may_wipe, is_assigned })
}

fn in_step() -> Role {
    replica(1, LinkState::Up, false, false)
}

fn failing_over() -> Role {
    Role::FailingOver { leading: Leading::default(), target: Some(at(3)), deadline: None, is_forced: false }
}

fn switching() -> Role {
    Role::Switching(at(3))
}

fn deposed_until(deadline: Moment, has_connected: bool) -> Role {
    Role::Deposed { leading: Leading::default(), heir: at(3), run_id: Id::NONE, has_connected, deadline }
}

fn deposed() -> Role {
    deposed_until(NOW + PATIENCE * 2, false)
}

fn plan(peers: &[u16]) -> PromotionPlan {
    PromotionPlan::new(Fork::Promotion, Some(at(1)), peers.iter().copied().map(at).collect(), PATIENCE)
}

fn restart_plan(peers: &[u16]) -> PromotionPlan {
    PromotionPlan { fork: Fork::Restart, former: None, ..plan(peers) }
}

fn catching_up(plan: PromotionPlan) -> Role {
    Role::CatchingUp { plan, link: DOWN }
}

fn redirecting(former: u16) -> Option<Redirection> {
    Some(Redirection { former: Some(at(former)), peers: vec![at(2)] })
}

fn follow(by_sentinel: bool) -> RoleEvent {
    Follow { primary: at(3), by_sentinel }
}

fn failover() -> RoleEvent {
    Failover { target: Some(at(3)), deadline: None, is_forced: false }
}

fn recruited(is_under_redis: bool) -> RoleEvent {
    Recruited { primary: at(3), run_id: Id::NONE, is_under_redis }
}

fn take_over(is_behind: bool, is_from_redis: bool) -> RoleEvent {
    TakeOver { is_behind, is_from_redis }
}

fn asked_by(port: u16, yields: bool) -> RoleEvent {
    AskedToLead { caller: at(port), yields }
}

/// One of each variant.
fn roles() -> [Role; 6] {
    [primary(), failing_over(), switching(), deposed(), in_step(), catching_up(plan(&[2]))]
}

type Row = (Role, RoleEvent, Result<Step, &'static str>);

#[rustfmt::skip]
fn table() -> Vec<Row> {
    let (promoting, syncing) = (catching_up(plan(&[2])), |down_since| LinkState::Syncing { down_since });
    let heir = |former| Role::Primary(Leading { fitness: Fitness::Fit, redirection: redirecting(former) });
    let took_over = vec![InheritSiblings, RewriteConfigUnlessLogged, Reconnect, BeginHistory(Fork::Promotion), StoreRole];
    let (taking_over, promoted) = (took_over[..3].to_vec(), took_over[2..].to_vec());
    let (recruit, busy) = (vec![Reconnect, StoreRole, RewriteConfig], Err("REPLICAOF not allowed while failing over."));
    let (orphan, late) = (replica(1, LOST, false, true), Role::Primary(leading(Fitness::NewlyStarted { until: NOW })));
    let ahead = |has_other_replica| ReplicaIsAhead { has_other_replica };
    let same = |role: Role, event| (role.clone(), event, Ok((role, vec![])));
    let mut rows = vec![
        (primary(), Started(Start::Primary(restart_plan(&[]))), Ok((started(), vec![Reconnect, BeginHistory(Fork::Restart)]))),
        (in_step(), Started(Start::Primary(restart_plan(&[2]))), Ok((catching_up(restart_plan(&[2])), vec![Reconnect]))),
        (primary(), Started(Start::Primary(PromotionPlan { timeout: Duration::ZERO, ..restart_plan(&[2]) })), Ok((started(), vec![Reconnect, BeginHistory(Fork::Restart)]))),
        (primary(), Started(Start::Replica { primary: at(3), is_assigned: true }), Ok((replica(3, DOWN, false, true), vec![Reconnect]))),

        (in_step(), Follow { primary: at(1), by_sentinel: false }, Ok((in_step(), vec![]))),
        (replica(1, LOST, false, false), Follow { primary: at(1), by_sentinel: false }, Ok((replica(1, LOST, true, false), vec![]))),
        (stood_down(), follow(false), Ok((replica(3, DOWN, true, false), vec![Reconnect]))),
        (in_step(), Promote { by_sentinel: false }, Ok((promoting.clone(), vec![Reconnect]))),
        (in_step(), Promote { by_sentinel: true }, Ok((catching_up(PromotionPlan { deposes: true, ..plan(&[2]) }), vec![InheritSiblings, Reconnect]))),
        (stood_down(), Promote { by_sentinel: false }, Ok((primary(), vec![]))),
        (started(), Promote { by_sentinel: false }, Ok((primary(), vec![]))),

        (primary(), failover(), Ok((failing_over(), vec![]))),
        (failing_over(), AbortFailover, Ok((primary(), vec![]))),
        (failing_over(), FailoverTimedOut, Ok((primary(), vec![]))),
        (failing_over(), HeirReady(at(3)), Ok((switching(), vec![Reconnect, StoreRole, RewriteConfigUnlessLogged]))),
        (switching(), AbortFailover, Ok((primary(), vec![Reconnect]))),
        (switching(), LinkRefused, Ok((primary(), vec![Reconnect]))),
        (switching(), SyncStarted, Ok((replica(3, syncing(None), false, true), vec![]))),
        (switching(), InStep, Ok((replica(3, LinkState::Up, false, true), vec![]))),
        (deposed(), AbortFailover, Err("a Sentinel has already chosen another primary")),
        (deposed(), ReplicaConnected(Id::NONE), Ok((deposed_until(NOW + PATIENCE * 2, true), vec![]))),
        same(deposed(), ReplicaConnected(Id::random(&mut fastrand::Rng::with_seed(1)))),
        (deposed(), HeirReady(at(3)), Ok((replica(3, DOWN, true, true), vec![DropReplicas, Reconnect, StoreRole, RewriteConfig, DisconnectClients]))),

        (in_step(), take_over(false, false), Ok((heir(1), took_over.clone()))),
        (in_step(), take_over(true, true), Ok((heir(1), took_over.clone()))),
        (switching(), take_over(false, false), Ok((heir(3), took_over.clone()))),
        (in_step(), take_over(true, false), Ok((catching_up(PromotionPlan { redirection: redirecting(1), ..plan(&[1]) }), taking_over.clone()))),
        (promoting.clone(), take_over(false, true), Ok((primary(), promoted.clone()))),
        (orphan.clone(), asked_by(1, true), Ok((catching_up(PromotionPlan { defers: true, redirection: redirecting(1), ..plan(&[2, 1]) }), taking_over))),
        same(orphan.clone(), asked_by(1, false)),
        same(orphan, asked_by(3, true)),
        same(replica(1, LOST, false, false), asked_by(1, true)),
        same(replica(1, LinkState::Up, false, true), asked_by(1, true)),

        (deposed_until(NOW, true), recruited(false), Ok((deposed(), vec![]))),
        (in_step(), recruited(false), Ok((replica(3, DOWN, false, true), recruit.clone()))),
        (in_step(), recruited(true), Ok((replica(3, DOWN, true, true), recruit.clone()))),
        (switching(), recruited(false), Ok((replica(3, DOWN, true, true), recruit.clone()))),
        (promoting.clone(), recruited(false), Ok((replica(3, DOWN, false, true), recruit.clone()))),
        (catching_up(restart_plan(&[2])), recruited(false), Ok((replica(3, DOWN, true, true), recruit))),
        (in_step(), Redirected { primary: at(3), is_under_redis: false }, Ok((replica(3, DOWN, false, true), vec![Reconnect, StoreRole, RewriteConfigUnlessLogged]))),
        same(in_step(), Redirected { primary: at(1), is_under_redis: false }),
        (started(), ahead(false), Ok((stood_down(), vec![]))),
        same(started(), ahead(true)),
        same(late, ahead(false)),

        (in_step(), LinkLost, Ok((replica(1, LOST, false, false), vec![]))),
        (in_step(), SyncStarted, Ok((replica(1, syncing(Some(NOW)), false, false), vec![]))),
        (replica(1, DOWN, true, false), SyncStarted, Ok((replica(1, syncing(None), true, false), vec![]))),
        (replica(1, syncing(None), true, false), LinkLost, Ok((replica(1, DOWN, true, false), vec![]))),
        (replica(1, syncing(None), true, false), LinkHalted, Ok((replica(1, DOWN, false, false), vec![]))),
        (replica(1, syncing(None), true, false), InStep, Ok((in_step(), vec![]))),
        (promoting.clone(), SyncStarted, Ok((Role::CatchingUp { plan: plan(&[2]), link: syncing(None) }, vec![]))),
        (promoting.clone(), InStep, Ok((Role::CatchingUp { plan: plan(&[2]), link: LinkState::Up }, vec![]))),
        (promoting.clone(), CaughtUp, Ok((primary(), promoted.clone()))),
        (catching_up(PromotionPlan { redirection: redirecting(1), ..plan(&[1]) }), CaughtUp, Ok((heir(1), promoted))),
        (catching_up(restart_plan(&[2])), CaughtUp, Ok((started(), vec![Reconnect, BeginHistory(Fork::Restart)]))),
        (promoting.clone(), FoundPrimary(at(3)), Ok((replica(3, DOWN, false, true), vec![Reconnect]))),
    ];
    rows.extend(roles().map(|role| (role, Started(Start::NewPrimary), Ok((started(), vec![Reconnect])))));
    for role in [primary(), deposed(), in_step(), promoting.clone()] {
        rows.push((role.clone(), follow(false), Ok((replica(3, DOWN, true, false), vec![Reconnect]))));
        rows.push((role, follow(true), Ok((replica(3, DOWN, true, true), vec![Reconnect, StoreRole]))));
    }
    for role in [failing_over(), switching()] {
        rows.extend([follow(true), Promote { by_sentinel: true }].map(|event| (role.clone(), event, busy.clone())));
    }
    rows.extend([primary(), failing_over()].map(|role| (role, recruited(false), Ok((deposed(), vec![])))));
    rows.extend([failing_over(), switching(), deposed()].map(|role| (role, failover(), Err("FAILOVER already in progress."))));
    rows.extend([in_step(), promoting.clone()].map(|role| (role, failover(), Err("FAILOVER is not valid when server is a replica."))));
    rows.extend([primary(), in_step(), promoting].map(|role| (role, AbortFailover, Err("No failover in progress."))));
    rows
}

#[test]
fn each_transition_is_as_in_the_table() {
    for (role, event, expected) in table() {
        assert_eq!(step(&role, &event), expected, "{role:?} on {event:?}");
    }
}

#[test]
fn nothing_else_changes_a_role() {
    let rows = table();
    for (role, (_, event, _)) in roles().iter().flat_map(|role| rows.iter().map(move |row| (role, row))) {
        let is_listed = |(from, on, _): &Row| {
            discriminant(from) == discriminant(role) && discriminant(on) == discriminant(event)
        };
        if !rows.iter().any(is_listed) {
            assert_eq!(step(role, event), Ok((role.clone(), vec![])), "{role:?} on {event:?}");
        }
    }
}

#[test]
fn in_a_group_only_the_member_gives_roles() {
    let facts = || Facts { is_in_group: true, now: NOW, siblings: &[], catch_up_timeout: PATIENCE };
    let (waiting, lead) = (
        Role::standby(None),
        Duty::Lead { history: Id::NONE, fork: Fork::Promotion, not_before: Default::default(), terms: None },
    );
    for role in [primary(), failing_over(), in_step(), waiting.clone()] {
        for event in [follow(false), follow(true), Promote { by_sentinel: true }, take_over(false, false)] {
            assert_eq!(role.step(event, facts()), Err(NOT_IN_A_GROUP));
        }
        for event in [recruited(false), asked_by(1, true), ReplicaIsAhead { has_other_replica: false }] {
            assert_eq!(role.step(event, facts()), Ok((role.clone(), vec![])));
        }
        let on_leaving = if role.leading().is_some() {
            vec![DropReplicas, Reconnect, DisconnectClients]
        } else {
            vec![Reconnect]
        };
        let follows = Duty::Follow { primary: at(3), history: Id::NONE, attempt: 0 };
        for (duty, expected) in [
            (Duty::Wait, (waiting.clone(), on_leaving.clone())),
            (follows, (replica(3, DOWN, true, true), on_leaving)),
            (lead.clone(), (primary(), vec![Reconnect, BeginEpoch(Id::NONE, Fork::Promotion)])),
        ] {
            assert_eq!(role.step(RoleEvent::Assigned(duty), facts()), Ok(expected));
        }
    }
}
