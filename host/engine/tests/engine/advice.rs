//! What policies say of order, run times and victims, and the bounds on it.

use crate::world::*;
use crate::*;

fn advised(nodes: &[u64]) -> World {
    let mut world = World::new(nodes);
    world.engine.set_hooks(Hooks { orders: true, prices_victims: true, ..Hooks::default() });
    world
}

fn delayed(name: &str, minutes: u64) -> [Pod; 1] {
    [annotated(cores(name, 1), "delay", minutes.saturating_mul(MINUTE))]
}

#[test]
fn a_delayed_workload_is_passed_only_by_those_that_come_within_its_delay() {
    let mut world = advised(&[1]);
    world.submit([cores("first", 1)]).submit(delayed("patient", 10));
    assert_eq!(world.decisions["patient"].explanation.delayed_by, Some(10 * MINUTE));
    world.pass(9 * MINUTE).submit(delayed("soon", 0)).pass(2 * MINUTE).submit(delayed("late", 0));
    assert_eq!(world.end(&["first"]).running(), ["soon"]);
    assert_eq!(world.end(&["soon"]).running(), ["patient"]);
}

#[test]
fn a_delay_keeps_nobody_from_idle_room_and_ends_with_the_hosts_bound() {
    let mut world = advised(&[1]);
    assert_eq!(world.submit(delayed("first", u64::MAX)).running(), ["first"]);
    world.submit(delayed("scorned", u64::MAX)).pass(61 * MINUTE).submit(delayed("favoured", 0));
    assert_eq!(world.end(&["first"]).running(), ["scorned"]);
}

#[test]
fn a_delay_orders_only_one_tenants_line_and_one_priority() {
    let mut world = advised(&[1, 1]).with([tenant("a"), tenant("b")]);
    world.submit(many("b/old", 2, 1)).submit([cores("b/next", 1)]).submit(delayed("a/slow", 30));
    world.submit([Pod { priority: -1, ..cores("a/lesser", 1) }]);
    assert_eq!(world.end(&["b/old0"]).running(), ["a/slow", "b/old1"]);
}

#[test]
fn the_line_returns_to_arrival_order_when_the_policy_goes() {
    let mut world = advised(&[1]);
    world.submit([cores("first", 1)]).submit(delayed("older", 30)).submit(delayed("newer", 0));
    world.engine.set_hooks(Hooks::default());
    world.engine.advisers_changed();
    assert_eq!(world.end(&["first"]).running(), ["older"]);
}

#[test]
fn a_cost_decides_among_equal_victims_and_never_before_priority() {
    let victims = |costs: [u64; 3], priorities: [i32; 3], nodes: [NodeId; 3]| {
        let sizes = [0, 1, 2].map(|id| nodes.iter().filter(|own| **own == id).count() as u64);
        let mut world = advised(&sizes);
        for at in 0..3 {
            let pod = ranked_pod(&format!("v{at}"), 1, priorities[at]);
            world.found(nodes[at], [annotated(pod, "cost", costs[at])]).pass(MINUTE);
        }
        world.submit([ranked_pod("urgent", 1, 9)]).victims()
    };
    for nodes in [[0, 1, 2], [0, 0, 0]] {
        assert_eq!(victims([5, 9, 7], [0, 0, 0], nodes), ["v0"]);
        assert_eq!(victims([9, 5, 7], [0, 0, 0], nodes), ["v1"]);
        assert_eq!(victims([1, 5, 9], [1, 1, 0], nodes), ["v2"]);
    }
}

#[test]
fn a_likely_end_follows_earlier_runs_and_falls_back_on_the_limit() {
    let mut world = World::new(&[1]);
    let run = |name: &str| [Pod { user: "u".into(), ..job(name, 1, 60).remove(0) }];
    let minutes_left = |world: &World, name: &str| {
        let resident = world.engine.inventory().resident(name).unwrap();
        let ends = [world.engine.likely_end(resident), world.engine.latest_end(resident)];
        ends.map(|end| (end.unwrap() - world.now) / MINUTE)
    };
    assert_eq!(minutes_left(world.submit(run("first")), "first"), [60, 60]);
    world.pass(10 * MINUTE).end(&["first"]).submit(run("second"));
    assert_eq!(minutes_left(&world, "second"), [10, 60]);
    assert_eq!(minutes_left(world.pass(15 * MINUTE), "second"), [45, 45]);
}
