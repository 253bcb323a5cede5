use crate::world::*;
use crate::*;

fn victims_among(nodes: &[u64], running: Vec<(NodeId, Pod)>, wanted: u64) -> Vec<String> {
    let mut world = World::new(nodes);
    running.into_iter().for_each(|(node, pod)| _ = world.found(node, [pod]));
    world.submit([ranked_pod("urgent", wanted, 100)]).victims()
}

#[test]
fn the_fewest_smallest_and_least_important_victims_go() {
    let on = |node, pods: Vec<Pod>| Vec::from_iter(pods.into_iter().map(|pod| (node, pod)));
    let tenths = Vec::from_iter((0..10).map(|number| pod(&format!("tenth{number}"), 100)));
    assert_eq!(
        victims_among(&[2], on(0, [tenths.clone(), vec![cores("one", 1)]].concat()), 1),
        ["one"]
    );
    assert_eq!(
        victims_among(&[1, 1], [on(0, tenths), on(1, vec![cores("one", 1)])].concat(), 1),
        ["one"]
    );
    assert_eq!(
        victims_among(&[11], on(0, [gang("g", 10, 1), vec![cores("one", 1)]].concat()), 1),
        ["one"]
    );
    assert_eq!(
        victims_among(
            &[14],
            on(0, vec![cores("a", 1), cores("b", 1), cores("two", 2), cores("ten", 10)]),
            2
        ),
        ["two"]
    );
    assert_eq!(
        victims_among(&[4], on(0, vec![cores("a", 1), cores("b", 1), ranked_pod("dear", 2, 5)]), 2),
        ["a", "b"]
    );
    assert_eq!(victims_among(&[10], on(0, many("p", 10, 1)), 1).len(), 1);
}

#[test]
fn a_victim_is_told_the_name_of_a_task_and_not_that_of_its_gang() {
    for (workload, shown) in [("Task/train", "Task/train"), ("Job/train", "g")] {
        let mut world = World::new(&[2]);
        world.found(0, [cores("low", 2)]);
        let urgent = |pod: Pod| Pod {
            priority: 100,
            namespace: "default".into(),
            workload: workload.into(),
            ..pod
        };
        world.submit(gang("g", 2, 1).into_iter().map(urgent));
        let message = &world.evictions[0].message;
        assert!(message.starts_with(&format!("for gang default/{shown}, ")), "{message}");
    }
}

#[test]
fn nobody_is_evicted_unless_the_preemptor_can_then_be_placed() {
    assert_eq!(
        victims_among(&[3], vec![(0, cores("low", 1)), (0, ranked_pod("equal", 2, 100))], 2),
        [""; 0]
    );

    let mut world = World::new(&[1, 1, 1]);
    world
        .found(0, [cores("a", 1)])
        .found(1, [ranked_pod("b", 1, 1)])
        .found(2, [ranked_pod("top", 1, 200)]);
    let urgent =
        |name, size| gang(name, size, 1).into_iter().map(|pod| Pod { priority: 100, ..pod });
    assert_eq!(world.submit(urgent("three", 3)).victims(), [""; 0]);
    world.refused.push(0);
    assert_eq!(world.submit(urgent("two", 2)).victims(), [""; 0]);
    assert_eq!(world.submit(urgent("one", 1)).victims(), ["b"]);
    assert_eq!(world.decisions["one0"].nominated, Some(1));
}

#[test]
fn a_victims_replacement_does_not_take_the_room_before_the_preemptor() {
    let mut world = World::new(&[2]).with([Tenant { guaranteed: cpu(2), ..tenant("a") }]);
    // The borrowers have the higher priority, and one leaves long before the other.
    world
        .submit([ranked_pod("x", 1, 50), ranked_pod("y", 1, 50)])
        .submit([cores("a/owner", 2)])
        .assert_waits("a/owner", "preempted pods to leave");
    world.end(&["x"]).submit([ranked_pod("x'", 1, 50)]).pass(60_000).assert_waits("x'", "held");
    assert_eq!(world.victims(), ["x", "y"]);
    assert_eq!(world.end(&["y"]).running(), ["a/owner"]);
}

#[test]
fn after_a_restart_the_preemptor_waits_for_the_same_victims() {
    let mut world = World::new(&[2, 2]).with([Tenant { guaranteed: cpu(2), ..tenant("a") }]);
    world
        .found(0, [Pod { terminating: true, leaves_by: Some(31_000), ..cores("leaving", 1) }])
        .found(1, [cores("bystander", 2)]);
    world
        .submit([cores("replacement", 1), cores("a/owner", 2)])
        .assert_waits("replacement", "held");
    assert_eq!(world.victims(), [""; 0]);
    assert_eq!(world.end(&["leaving"]).running(), ["a/owner", "bystander"]);

    // One that never leaves is given up on.
    let mut world = World::new(&[1, 1]);
    world
        .found(0, [Pod { terminating: true, leaves_by: Some(31_000), ..cores("stuck", 1) }])
        .found(1, [cores("next", 1)]);
    assert_eq!(world.submit([ranked_pod("urgent", 1, 1)]).pass(140_000).victims(), [""; 0]);
    assert_eq!(world.pass(10_000).victims(), ["next"]);
}

#[test]
fn idle_capacity_is_lent_and_taken_back_only_up_to_the_guarantee() {
    let mut world = World::new(&[8]).with([
        Tenant { guaranteed: cpu(3), ..tenant("a") },
        Tenant { guaranteed: cpu(6), ..tenant("b") },
    ]);
    world.submit(many("b/", 8, 1));
    assert_eq!(world.engine.tenant_reports()[2].total.borrowed, cpu(2));
    // The guarantees add up to more than there is, and each keeps what it has within its own.
    assert_eq!(world.submit(many("a/", 8, 1)).victims().len(), 2);
    assert_eq!(world.evictions[0].message, "to restore the guarantee of tenant a; it needs 1 cpu");
    world.replace_victims().pass(60_000);
    assert_eq!((world.count("a/"), world.count("b/"), world.victims().len()), (2, 6, 0));
}

#[test]
fn two_tenants_do_not_reclaim_from_each_other_for_ever() {
    let memory = Amounts::from_iter([("memory", 1 << 30)]);
    let both = |name| Pod { requests: Resources::new(2000, 1 << 30), ..cores(name, 0) };
    for (guarantees, [first, second]) in [
        ([cpu(2), memory], [vec![both("a/p")], vec![both("b/p")]]),
        ([cpu(2), cpu(2)], [many("a/", 1, 2), many("b/", 1, 2)]),
        ([cpu(1), cpu(1)], [gang("a/", 2, 1), gang("b/", 2, 1)]),
        ([cpu(1), cpu(1)], [gang("a/", 2, 1), many("b/", 2, 1)]),
    ] {
        let mut world = World::new(&[2]).with(
            ["a", "b"]
                .into_iter()
                .zip(guarantees)
                .map(|(name, guaranteed)| Tenant { guaranteed, ..tenant(name) }),
        );
        world.submit(first).submit(second).replace_victims();
        assert_eq!(world.pass(600_000).victims(), [""; 0]);
        assert_ne!(world.count(""), 0);
    }
}

#[test]
fn priority_counts_within_a_tenant_also_against_its_limit() {
    let mut world =
        World::new(&[2, 9]).with([Tenant { limit: cpu(2), ..tenant("a") }, tenant("b")]);
    world.found(0, [cores("a/low", 1), ranked_pod("a/mid", 1, 1)]);
    assert_eq!(world.submit([ranked_pod("a/high", 1, 9)]).victims(), ["a/low"]);
    assert_eq!(world.replace_victims().running(), ["a/high", "a/mid"]);
    world.found(1, [cores("b/filler", 8)]).found(0, [cores("b/more", 1)]);
    assert_eq!(world.submit([ranked_pod("c/loud", 2, 1000)]).victims(), [""; 0]);
    assert_eq!(world.submit([ranked_pod("c/critical", 8, 2_000_000_000)]).victims(), ["b/filler"]);
}

#[test]
fn a_gang_goes_whole_and_leaves_no_vacancy() {
    let mut world = World::new(&[1, 1]);
    assert_eq!(
        world.submit(gang("g", 2, 1)).submit([ranked_pod("urgent", 1, 1)]).victims(),
        ["g0", "g1"]
    );
    assert_eq!(world.replace_victims().submit([cores("small", 1)]).running(), ["small", "urgent"]);
}

#[test]
fn disruption_budgets_hold_across_all_victims() {
    let budget = |world: &mut World, rule| {
        let own = DisruptionBudget {
            namespace: "db".into(),
            selector: Selector::default(),
            rule,
            lets_unready_pods_go: false,
        };
        world.engine.set_budget("db/own".into(), Some(own));
    };
    let mut world = World::new(&[4]);
    budget(&mut world, DisruptionRule::MinAvailable(Share::Percent(50)));
    world.submit([many("db/", 3, 1), vec![ranked_pod("dear", 1, 5)]].concat());
    assert_eq!(world.submit([ranked_pod("three", 3, 9)]).victims(), [""; 0]);
    assert_eq!(world.submit([ranked_pod("two", 2, 9)]).victims().len(), 2);
    assert_eq!(world.victims()[1], "dear");

    let mut world = World::new(&[1]);
    budget(&mut world, DisruptionRule::Allowed(0));
    world
        .submit([cores("db/only", 1)])
        .submit([ranked_pod("urgent", 1, 9)])
        .assert_waits("urgent", "A disruption budget protects");

    let mut world = World::new(&[2]);
    budget(&mut world, DisruptionRule::Allowed(1));
    assert_eq!(
        world
            .submit(many("db/", 2, 1))
            .submit(["a", "b"].map(|name| ranked_pod(name, 1, 9)))
            .victims()
            .len(),
        1
    );
    budget(&mut world, DisruptionRule::Allowed(2));
    assert_eq!(world.pass(1000).victims().len(), 2);
}

#[test]
fn some_pods_never_preempt_and_some_are_never_victims() {
    let mut world = World::new(&[1, 1, 1]);
    world.engine.settings.min_run_ms = 60_000;
    world
        .found(0, [Pod { is_foreign: true, ..cores("foreign", 1) }])
        .found(1, [Pod { workload: "DaemonSet/d".into(), ..cores("daemon", 1) }]);
    world
        .submit([cores("young", 1)])
        .submit([Pod { never_preempts: true, ..ranked_pod("polite", 1, 1) }]);
    assert_eq!(world.pass(59_000).submit([ranked_pod("urgent", 1, 9)]).victims(), [""; 0]);
    assert_eq!(world.pass(1000).victims(), ["young"]);
    assert_eq!(world.end(&["young"]).pass(600_000).victims(), ["young"]);
    world.engine.settings.preempts_other_schedulers = true;
    assert_eq!(world.submit([ranked_pod("next", 1, 9)]).victims(), ["foreign", "young"]);
}

#[test]
fn evictions_are_capped_can_be_refused_or_only_reported() {
    let urgent = || many("urgent", 3, 1).into_iter().map(|pod| Pod { priority: 1, ..pod });
    let mut world = World::new(&[3]);
    world.engine.settings.max_evictions_a_minute = 2;
    world
        .submit(many("low", 3, 1))
        .submit(urgent())
        .assert_waits("urgent2", "the cap on evictions");
    assert_eq!(world.replace_victims().pass(59_000).victims().len(), 0);
    assert_eq!(world.pass(1000).victims().len(), 1);

    let mut world = World::new(&[2]);
    let first = world.submit(many("low", 2, 1)).submit(urgent().take(1)).victims().remove(0);
    world.engine.spare(&first, world.now + 10_000);
    assert_eq!(world.pass(1000).victims(), ["low0", "low1"]);

    let mut world = World::new(&[1]);
    world.engine.settings.preemption = Preemption::Report;
    world
        .submit([cores("low", 1)])
        .submit(urgent().take(1))
        .submit([cores("idle", 0)])
        .pass(10_000)
        .assert_waits("urgent0", "would evict 1 pod(s)");
    assert_eq!(
        Vec::from_iter(world.evictions.iter().map(|each| each.cause)),
        [Cause::WouldPreempt]
    );
    assert!(world.engine.reserved_nodes().is_empty());
}

#[test]
fn a_pod_that_repels_the_preemptor_is_a_victim_although_there_is_room() {
    let mut world = World::new(&[]);
    world
        .engine
        .set_node(Node { labels: [("host".into(), "n".into())].into(), ..node("n", 9000, 0) });
    let term = PodTerm {
        selector: Some(Selector(vec![Requirement::one_of("app", vec!["db".into()])])),
        namespaces: vec![String::new()],
        namespace_selector: None,
        topology_key: "host".into(),
    };
    world.submit([
        Pod { labels: [("app".into(), "db".into())].into(), ..cores("db", 1) },
        cores("other", 1),
    ]);
    let pod_affinity = PodAffinity { forbidden: vec![term], ..PodAffinity::default() };
    assert_eq!(
        world.submit([Pod { pod_affinity, ..ranked_pod("urgent", 1, 1) }]).victims(),
        ["db"]
    );
}

#[test]
fn a_limit_takes_the_smallest_victim_that_is_enough() {
    let mut world = World::new(&[99]).with([Tenant { limit: cpu(14), ..tenant("a") }]);
    world
        .submit([cores("a/ten", 10), cores("a/two", 2), cores("a/idle", 0)])
        .submit(many("a/one", 2, 1));
    assert_eq!(world.submit([ranked_pod("a/urgent", 2, 1)]).victims(), ["a/two"]);
}

#[test]
fn a_preemptor_keeps_its_room_although_its_guarantee_no_longer_covers_it() {
    let mut world = World::new(&[2, 1]).with([Tenant { guaranteed: cpu(2), ..tenant("a") }]);
    world.found(0, many("x", 2, 1)).submit([cores("a/owner", 2)]).submit([cores("a/small", 1)]);
    world.end(&["x0"]).submit([cores("x0'", 1)]).pass(5000).assert_waits("x0'", "held");
    assert_eq!(world.end(&["x1"]).running(), ["a/owner", "a/small"]);
}

#[test]
fn a_victim_that_becomes_covered_while_policies_are_asked_is_not_evicted() {
    let mut world = World::new(&[2, 1])
        .with(["a", "b"].map(|name| Tenant { guaranteed: cpu(2), ..tenant(name) }));
    world.found(0, [cores("b/large", 2)]).found(1, [cores("b/small", 1)]);
    world.engine.submit(Arc::new(cores("a/owner", 2)), None);
    let step = world.engine.next(world.now);
    let mut step = searched(&mut world.engine, step, world.now);
    assert!(matches!(step, Some(Step::Ask(_))), "{step:?}");
    world.engine.remove_pod("b/small");
    while let Some(current) = step {
        step = follow(&mut world.engine, current, world.now).0;
    }
    assert_eq!(world.pass(0).victims(), [""; 0]);
}

#[test]
fn policies_are_asked_about_dearer_nodes_until_one_is_accepted() {
    let mut world = World::new(&[1; 100]);
    (0..100).for_each(|id| _ = world.found(id, [ranked_pod(&id.to_string(), 1, id as i32)]));
    world.refused = (0..90).collect();
    assert_eq!(
        world
            .submit(gang("g", 2, 1).into_iter().map(|pod| Pod { priority: 1000, ..pod }))
            .victims(),
        ["90", "91"]
    );
}

#[test]
fn a_tenants_lesser_pod_does_not_keep_its_guarantee_from_a_greater_one() {
    let mut world = World::new(&[8, 1]).with([Tenant { guaranteed: cpu(8), ..tenant("a") }]);
    world.found(0, [cores("borrower", 8)]).found(1, [cores("a/low", 1)]);
    assert_eq!(world.submit([ranked_pod("a/high", 8, 9)]).victims(), ["a/low", "borrower"]);
    assert_eq!(world.replace_victims().pass(600_000).victims(), [""; 0]);
    assert_eq!(world.running(), ["a/high", "a/low'"]);
}
