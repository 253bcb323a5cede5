//! Room that is held from a known time, and the pods that run there until then.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::world::*;
use crate::*;

fn held_from(world: &World, name: &str) -> Option<u64> {
    world.decisions[name].explanation.held_from.map(|at| at / MINUTE)
}

/// One node of 4 cores, half of it used for an hour, and a pod that needs 3.
fn half_full() -> World {
    let mut world = World::new(&[4]);
    world.found(0, job("old", 2, 60)).submit(job("big", 3, 600));
    assert_eq!(held_from(&world, "big"), Some(60));
    world
}

#[test]
fn a_pod_passes_the_first_in_line_if_it_ends_in_time_or_fits_beside_it() {
    let mut world = half_full();
    world
        .submit(job("long", 2, 61))
        .submit([cores("endless", 2)])
        .assert_waits("long", "were held");
    world.submit(job("short", 1, 59)).submit([cores("beside", 1)]);
    assert_eq!(world.running(), ["beside", "old", "short"]);
    world.end(&["short"]).submit([cores("one-too-many", 1)]);
    assert_eq!(world.end(&["old"]).running(), ["beside", "big"]);
}

#[test]
fn the_nodes_that_are_free_soonest_are_held_and_an_early_end_brings_the_start_forward() {
    let mut world = World::new(&[2, 2, 2]);
    world.refused.push(2);
    world
        .found(0, job("month", 1, 43_200))
        .found(1, job("hour", 2, 60))
        .found(2, job("refused", 2, 2));
    world.found(0, job("other-month", 1, 43_200)).submit(job("big", 2, 5));
    assert_eq!(
        (Vec::from_iter(world.engine.reserved_nodes()), held_from(&world, "big")),
        (vec!["n1"], Some(60))
    );
    world.pass(1).end(&["month"]).found(0, job("brief", 1, 10)).pass(1).end(&["other-month"]);
    assert_eq!(
        (Vec::from_iter(world.engine.reserved_nodes()), held_from(&world, "big")),
        (vec!["n0"], Some(10))
    );
}

#[test]
fn a_pod_backfills_only_on_a_limit_that_can_be_enforced_with_its_grace_period() {
    let starts = |change: fn(&mut World, &mut Pod)| {
        let (mut world, mut pod) = (half_full(), job("p", 2, 50).remove(0));
        change(&mut world, &mut pod);
        world.submit([pod]).count("p") == 1
    };
    assert!(starts(|_, pod| pod.time.grace_ms = 9 * MINUTE));
    assert!(!starts(|_, pod| pod.time.grace_ms = 11 * MINUTE));
    assert!(!starts(|world, _| world.engine.settings.preemption = Preemption::Off));
    assert!(!starts(|world, _| world.engine.settings.min_run_ms = 61 * MINUTE));
    fn protect(world: &mut World) {
        let budget = DisruptionBudget {
            namespace: String::new(),
            selector: Selector::default(),
            rule: DisruptionRule::Allowed(1),
            lets_unready_pods_go: false,
        };
        world.engine.set_budget("/all".into(), Some(budget));
    }
    assert!(!starts(|world, _| protect(world)));
    assert!(starts(|world, pod| {
        protect(world);
        pod.time.deadline_ms = pod.time.declared_ms;
    }));
}

#[test]
fn only_a_pod_that_overruns_in_the_way_is_evicted_and_as_late_as_its_grace_period_allows() {
    let mut world = World::new(&[4, 1]);
    let mut slow = job("slow", 1, 10);
    slow[0].time.grace_ms = 5 * MINUTE;
    world
        .found(1, job("elsewhere", 1, 1))
        .found(0, job("old", 2, 60))
        .found(0, slow)
        .submit(job("big", 4, 5));
    assert!(world.pass(54 * MINUTE).victims().is_empty());
    assert_eq!(world.pass(MINUTE).victims(), ["slow"]);
    assert_eq!(world.evictions[0].cause, Cause::TimeLimit);
    assert_eq!(world.end(&["slow"]).pass(5 * MINUTE).victims(), ["old", "slow"]);
    assert_eq!(world.end(&["old"]).running(), ["big", "elsewhere"]);
}

#[test]
fn a_gang_that_overruns_goes_whole_and_a_pod_that_fits_beside_is_left_alone() {
    let mut world = World::new(&[3, 1]);
    world.submit(lasting(1, gang("g", 4, 1))).submit(job("big", 3, 5));
    assert_eq!(world.pass(2 * MINUTE).victims(), ["g0", "g1", "g2", "g3"]);

    let mut world = World::new(&[4]);
    world.found(0, job("small", 1, 1)).found(0, job("old", 3, 60)).submit(job("big", 3, 5));
    assert_eq!(world.pass(60 * MINUTE).victims(), ["old"]);
}

#[test]
fn a_tenants_rule_gives_limits_and_its_quota_is_held_from_a_known_time() {
    let time_limit = TimeLimitRule { default_ms: Some(30 * MINUTE), max_ms: Some(60 * MINUTE) };
    let department = Tenant { time_limit, ..tenant("department") };
    let team = Tenant { parent: Some("department".into()), limit: cpu(3), ..tenant("a") };
    let mut world = World::new(&[9]).with([department, team]);
    world
        .submit(job("a/old", 1, 9000))
        .submit([cores("a/big", 3)])
        .assert_waits("a/big", "Quota is held");
    assert_eq!(held_from(&world, "a/big"), Some(60));
    let service = Pod { workload: "Deployment/web".into(), ..cores("a/service", 1) };
    assert_eq!(
        world.submit([service]).submit([cores("a/plain", 1)]).running(),
        ["a/old", "a/plain"]
    );
}

#[test]
fn a_pod_that_has_backfilled_cannot_raise_its_limit() {
    let mut world = half_full();
    world.submit(job("p", 2, 50)).found(0, job("p", 2, 5000));
    assert_eq!(world.end(&["old"]).pass(51 * MINUTE).victims(), ["p"]);
}

#[test]
fn a_tenants_default_cannot_be_shed_and_an_absurd_limit_gives_no_start() {
    let time_limit = TimeLimitRule { default_ms: Some(MINUTE), max_ms: None };
    let mut world = World::new(&[1]).with([Tenant { time_limit, ..tenant("a") }]);
    world.submit([cores("a/p", 1)]).found(0, job("a/p", 1, 5000)).submit([cores("next", 1)]);
    assert_eq!(world.pass(MINUTE).victims(), ["a/p"]);

    let mut world = World::new(&[1]);
    world.found(0, job("p", 1, u64::MAX / MINUTE)).submit([cores("next", 1)]);
    assert_eq!(held_from(&world, "next"), None);
}

#[test]
fn a_start_that_becomes_known_while_a_workload_rests_is_found_with_no_further_event() {
    let mut world = World::new(&[2]);
    world.found(0, job("timed", 1, 60)).found(0, [cores("endless", 1)]).submit([cores("big", 2)]);
    world.pass(1000).end(&["endless"]).pass(MINUTE);
    assert_eq!(held_from(&world, "big"), Some(60));
}

#[test]
fn the_earliest_start_is_found_behind_any_number_of_nodes_that_a_policy_refuses() {
    for refused in 0..9 {
        let mut world = World::new(&[1; 12]);
        world.refused.extend(0..refused);
        for node in 0..12 {
            world.found(node, job(&format!("p{node}"), 1, u64::from(node) + 1));
        }
        assert_eq!(
            held_from(world.submit([cores("next", 1)]), "next"),
            Some(u64::from(refused) + 1)
        );
    }
}

#[test]
fn a_pod_that_backfills_after_the_plan_is_evicted_in_time_too() {
    let mut world = half_full();
    let mut slow = job("slow", 2, 10);
    slow[0].time.grace_ms = 20 * MINUTE;
    assert_eq!(world.submit(slow).pass(40 * MINUTE).victims(), ["slow"]);
}

#[test]
fn a_restart_finds_the_same_start() {
    let mut world = World::new(&[4]);
    world.submit(job("old", 2, 60)).submit(job("big", 3, 600)).submit(job("long", 2, 61));
    world.restart();
    assert_eq!(world.pass(1).running(), ["old"]);
    assert_eq!(held_from(&world, "big"), Some(60));
}

/// Jobs of several shapes run for at most their limits, on nodes of several sizes.
#[test]
fn no_workload_starts_later_than_it_was_promised_and_none_within_its_limit_is_evicted() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut world =
            World::new(&Vec::from_iter((0..random.u32(3..6)).map(|_| random.u64(4..9))));
        let (mut durations, mut promises, mut ends) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for minute in 0..400 {
            if minute < 30 {
                let (size, each, limit) = (random.usize(1..4), random.u64(1..5), random.u64(1..12));
                let pods = lasting(limit, gang(&format!("j{minute}-"), size, each));
                let duration = random.u64(1..=limit) * MINUTE;
                durations.extend(pods.iter().map(|pod| (pod.uid.clone(), duration)));
                pods.into_iter().for_each(|pod| {
                    world.engine.submit(Arc::new(Pod { created_at: world.now, ..pod }), None)
                });
            }
            for (uid, _) in ends.iter().filter(|(_, end)| **end == world.now) {
                world.engine.remove_pod(String::as_str(uid));
            }
            world.pass(0);
            for (uid, decision) in &world.decisions {
                if decision.assignment.is_some() {
                    ends.entry(uid.clone()).or_insert(world.now + durations[uid]);
                } else if let Some(time) =
                    decision.explanation.held_from.or(promises.get(uid).copied())
                {
                    let first = *promises.entry(uid.clone()).or_insert(time);
                    assert!(world.now < first, "seed {seed}: {uid} is late at minute {minute}");
                }
            }
            world.now += MINUTE;
        }
        assert_eq!((ends.len(), world.victims().len()), (durations.len(), 0), "seed {seed}");
    }
}
