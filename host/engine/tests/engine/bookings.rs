//! Nodes that are booked from one time to another.

use crate::world::*;
use crate::*;

/// The first node, from the 60th minute to the 120th.
fn booked(nodes: &[u64], holder: Option<&str>, evicts: bool) -> World {
    let child = Tenant { parent: Some("a".into()), ..tenant("child") };
    let mut world = World::new(nodes).with([tenant("a"), tenant("b"), child]);
    world.engine.set_bookings(vec![Booking {
        name: "demo".into(),
        tenant: holder.map(String::from),
        start: world.now + 60 * MINUTE,
        end: world.now + 120 * MINUTE,
        nodes: vec!["n0".into()],
        evicts,
    }]);
    world
}

fn in_the_way(world: &World) -> usize {
    world.engine.pods_in_the_way(&world.engine.bookings()[0], 0, world.now)
}

#[test]
fn until_its_start_a_booked_node_runs_what_ends_in_time_and_afterwards_anything() {
    let mut world = booked(&[3], None, false);
    world
        .submit(job("b/long", 1, 61))
        .submit([cores("b/endless", 1)])
        .submit(job("b/short", 1, 59));
    assert_eq!(world.running(), ["b/short"]);
    world.assert_waits("b/long", "Reservation");
    world.pass(59 * MINUTE).end(&["b/short"]).pass(MINUTE).submit(job("b/brief", 1, 1));
    assert!(world.pass(59 * MINUTE).running().is_empty());
    assert_eq!(world.pass(MINUTE).running(), ["b/brief", "b/endless", "b/long"]);
}

#[test]
fn the_tenant_and_those_below_it_use_the_nodes_and_prefer_them_meanwhile() {
    let mut world = booked(&[2, 8], Some("a"), false);
    world.pass(60 * MINUTE).submit([cores("a/own", 1), cores("child/own", 1), cores("b/other", 1)]);
    let node_of = |name: &str| outcome(&world.decisions[name]);
    assert_eq!(["a/own", "child/own", "b/other"].map(node_of), ["n0", "n0", "n1"]);
}

#[test]
fn a_pod_past_its_limit_goes_by_the_start_and_others_stay_unless_the_booking_evicts() {
    for (evicts, stays, victims) in
        [(false, 2, vec!["b/overrun"]), (true, 0, vec!["b/endless", "b/long", "b/overrun"])]
    {
        let mut world = booked(&[4], Some("a"), evicts);
        world.found(0, job("b/overrun", 1, 5)).found(0, job("b/long", 1, 90));
        world.found(0, [cores("b/endless", 1), cores("a/own", 1)]).pass(0);
        assert_eq!(in_the_way(&world), stays);
        assert!(world.pass(59 * MINUTE).victims().is_empty());
        assert_eq!(world.pass(MINUTE).victims(), victims);
    }
}

#[test]
fn a_booking_holds_against_priority_a_restart_and_a_node_that_comes_back() {
    let mut world = booked(&[1], Some("a"), false);
    world.submit([ranked_pod("b/urgent", 1, 1000)]).restart();
    world.engine.set_tenants(vec![tenant("b"), tenant("a")]);
    assert!(world.pass(0).running().is_empty());
    world.engine.remove_node("n0");
    world.engine.set_node(node("tiny", 1, 0));
    world.engine.set_node(node("n0", 1000, 0));
    assert!(world.pass(0).running().is_empty());
    world.engine.set_bookings(Vec::new());
    assert_eq!(world.pass(0).running(), ["b/urgent"]);
}

#[test]
fn a_workload_that_a_booking_keeps_out_gets_room_held_from_its_end() {
    let mut world = booked(&[2], None, false);
    world.found(0, job("b/old", 1, 30)).submit(job("b/big", 2, 600));
    assert_eq!(world.decisions["b/big"].explanation.held_from.map(|at| at / MINUTE), Some(120));
}

#[test]
fn a_booking_evicts_nobody_during_a_pause_and_no_pod_that_has_come_back() {
    let mut world = booked(&[4], None, true);
    let pause = |world: &mut World, pause: Option<&str>| {
        let settings = Settings { pause: pause.map(String::from), ..world.engine.settings.clone() };
        world.engine.apply(Change::Settings(settings));
    };
    pause(&mut world, Some("paused"));
    assert!(world.found(0, [cores("b/tied", 1)]).pass(61 * MINUTE).victims().is_empty());
    pause(&mut world, None);
    assert_eq!(world.pass(0).victims(), ["b/tied"]);
    world.end(&["b/tied"]).found(0, [cores("b/tied-again", 1)]).pass(MINUTE);
    assert_eq!((world.victims().len(), in_the_way(&world)), (1, 1));
}

#[test]
fn a_booking_evicts_only_as_many_pods_as_their_budget_allows() {
    let mut world = booked(&[4], None, true);
    let allow = |world: &mut World, must_stay| {
        let (namespace, selector, lets_unready_pods_go) = Default::default();
        let rule = DisruptionRule::MinAvailable(Share::Pods(must_stay));
        world.engine.set_budget(
            "/all".into(),
            Some(DisruptionBudget { namespace, selector, rule, lets_unready_pods_go }),
        );
    };
    allow(world.found(0, many("p", 3, 1)), 2);
    assert_eq!((world.pass(60 * MINUTE).victims().len(), in_the_way(&world)), (1, 2));
    allow(&mut world, 0);
    assert_eq!(world.pass(MINUTE).victims().len(), 3);
}
