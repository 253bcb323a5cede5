use crate::world::*;
use crate::*;

#[test]
fn two_gangs_that_each_need_the_whole_cluster_do_not_take_half_each() {
    let mut world = World::new(&[1; 4]);
    for (a, b) in gang("a", 4, 1).into_iter().zip(gang("b", 4, 1)) {
        assert_eq!(world.count(""), 0);
        world.submit([a, b]);
    }
    assert_eq!((world.count("a"), world.count("b")), (4, 0));
    assert_eq!(world.end(&["a0", "a1", "a2"]).count("b"), 0);
    assert_eq!(world.end(&["a3"]).count("b"), 4);
}

#[test]
fn a_gang_waits_for_its_pod_group_and_its_members_and_further_ones_follow_alone() {
    let mut world = World::new(&[3]);
    let declared = |name| Pod {
        gang: Some(Membership { name: "g".into(), ..Membership::default() }),
        ..cores(name, 1)
    };
    world.submit([declared("a/0")]).assert_waits("a/0", "its PodGroup g does not exist");
    world.engine.declare_gang("a/g", Some(Arc::new(Minimum::of(2).into())));
    world.pass(0).assert_waits("a/0", "fewer than the 2 pods");
    assert!(!world.decisions["a/0"].explanation.lacks_a_node);
    assert_eq!(world.submit(["a/1", "a/2", "a/3"].map(declared)).running(), ["a/0", "a/1", "a/2"]);
}

#[test]
fn a_failed_bind_keeps_its_room_and_past_the_deadline_the_bound_members_go() {
    let mut world = World::new(&[1; 3]);
    world.unbound.push("g2".into());
    world.submit(gang("g", 3, 1));
    let fail = |world: &mut World| {
        world.engine.submit(world.decisions["g2"].pod.clone(), Some(world.now + 40_000))
    };
    fail(&mut world);
    world.submit([cores("newcomer", 1)]).assert_waits("newcomer", "held");
    assert_eq!(world.pass(40_000).count("g"), 3);
    fail(&mut world);
    assert_eq!(world.pass(19_000).victims(), [""; 0]);
    assert_eq!(world.engine.next_retry(), Some(world.now + 999));
    assert_eq!(world.pass(999).victims(), ["g0", "g1"]);
    assert_eq!(world.evictions[0].cause, Cause::UnfinishedGang);
    world.unbound.clear();
    assert_eq!(
        world.end(&["newcomer"]).replace_victims().pass(40_000).running(),
        ["g0'", "g1'", "g2"]
    );
}

#[test]
fn after_a_restart_in_mid_bind_a_gang_is_finished_or_undone() {
    for (other, running) in [(0, 3), (1, 0)] {
        let (mut world, mut members) = (World::new(&[2, 1]), gang("g", 3, 1));
        let left = Pod { created_at: 1, ..members.pop().unwrap() };
        world.found(0, members).found(1, [cores("other", other)]);
        world.engine.submit(Arc::new(Pod { created_at: 0, ..cores("older", 1) }), None);
        world.engine.submit(Arc::new(left), None);
        let victims = world.pass(0).pass(60_000).victims();
        assert_eq!(
            world.end(&Vec::from_iter(victims.iter().map(String::as_str))).count("g"),
            running
        );
    }
}

#[test]
fn a_newcomer_does_not_take_the_slot_of_a_member_lost_in_a_drain() {
    let mut world = World::new(&[1; 3]);
    world.found(2, [cores("other", 1)]).submit(gang("g", 2, 1)).submit([cores("newcomer", 1)]);
    let drained = outcome(&world.decisions["g0"]).to_owned();
    world.engine.set_node(Node { cordoned: true, ..node(&drained, 1000, 0) });
    // The only room comes free before the replacement exists.
    assert_eq!(world.end(&["g0"]).end(&["other"]).running(), ["g1"]);
    assert_eq!(Vec::from_iter(world.engine.reserved_nodes()), ["n2"]);
    assert_eq!(
        world.pass(100_000).submit([member(cores("g0'", 1), "g", 2)]).running(),
        ["g0'", "g1"]
    );

    // A gang that has run is never deleted, and its room is not kept for ever.
    assert_eq!(world.end(&["g1"]).pass(299_000).running(), ["g0'"]);
    assert_eq!(world.pass(1000).running(), ["g0'", "newcomer"]);
    world.submit([member(cores("g1'", 1), "g", 2)]).pass(3_600_000);
    assert_eq!(world.victims(), [""; 0]);
}

#[test]
fn a_lost_members_quota_is_kept_too() {
    let mut world = World::new(&[9]).with([Tenant { limit: cpu(2), ..tenant("a") }]);
    world
        .submit(gang("a/g", 2, 1))
        .submit([cores("a/newcomer", 1)])
        .end(&["a/g0"])
        .assert_waits("a/newcomer", "limit");
    assert_eq!(world.end(&["a/g1"]).running(), ["a/newcomer"]);
}

#[test]
fn members_that_succeed_count_for_their_own_run_only() {
    let mut world = World::new(&[2]);
    let succeed = |world: &mut World, name: &str| {
        let pod = world.engine.remove_pod(name).unwrap().pod;
        world.engine.note_success(name, "", pod.gang.as_ref().unwrap());
    };
    world.submit(gang("g", 2, 1)).submit([cores("newcomer", 1)]);
    succeed(&mut world, "g0");
    assert_eq!(world.pass(0).running(), ["g1", "newcomer"]);
    assert_eq!(world.end(&["g1"]).submit([member(cores("retry", 1), "g", 2)]).count("retry"), 1);
    succeed(&mut world, "retry");
    let mut next_run = member(cores("next", 1), "g", 2);
    next_run.gang.as_mut().unwrap().owner = "another job".into();
    world.submit([next_run]).assert_waits("next", "fewer than the 2");
}

#[test]
fn a_plan_is_followed_and_asked_for_again_without_a_node_that_a_policy_refuses() {
    let mut engine = World::new(&[1; 4]).engine;
    gang("g", 2, 1).into_iter().for_each(|pod| engine.submit(Arc::new(pod), None));
    let (mut step, mut offered) = (engine.next(0), Vec::new());
    let decisions = loop {
        step = match step.unwrap() {
            Step::AskGang(request) => {
                let candidates = request.members[0].candidates.to_vec();
                assert_eq!(request.check(vec![9, 0]).unwrap_err(), BadRanking::Node(9));
                let verdict =
                    request.check(candidates.iter().rev().take(2).copied().collect()).unwrap();
                offered.push(candidates);
                let by = PolicyRef { policy: "last-two".into(), sha256: "00".into() };
                Some(engine.answer_gang(
                    request,
                    Some(GangOpinion { by, is_optional: false, planners: 1, verdict }),
                ))
            }
            Step::Ask(request) => {
                let refusals =
                    vec![Refusal { reason: "no".into(), retry_at: None, nodes: vec![2] }];
                let picky = ranked(
                    &request,
                    "picky",
                    1.0,
                    Ranking { refusals, ..scores(&vec![0.0; request.candidates().len()]) },
                );
                engine.answer(request, vec![picky], 0)
            }
            Step::Decided(decisions) => break decisions,
            other => follow(&mut engine, other, 0).0,
        };
    };
    assert_eq!(offered, [vec![0, 1, 2, 3], vec![0, 1, 3]]);
    assert_eq!(Vec::from_iter(decisions.iter().map(outcome)), ["n3", "n1"]);
}

#[test]
fn after_a_restart_a_spare_member_is_not_taken_for_one_that_was_left_behind() {
    let mut before = World::new(&[1; 3]);
    before.submit([gang("g", 3, 1), vec![member(cores("spare", 1), "g", 3)]].concat());
    for (waiting, victims) in [("spare", 0), ("g2", 2)] {
        let mut world = World::new(&[2]);
        world.now = before.now;
        world.found(
            0,
            ["g0", "g1"].map(|name| {
                let Decision { pod, gang_start, .. } = &before.decisions[name];
                Pod {
                    gang: pod.gang.clone().map(|own| Membership { start: *gang_start, ..own }),
                    ..Pod::clone(pod)
                }
            }),
        );
        world.engine.submit(before.decisions[waiting].pod.clone(), None);
        assert_eq!(world.pass(0).pass(60_000).victims().len(), victims);
    }
}

#[test]
fn room_for_a_lost_member_is_kept_after_a_restart_too() {
    let mut left = member(cores("g0", 1), "g", 2);
    left.gang.as_mut().unwrap().start = Some(7);
    let mut world = World::new(&[1, 1]);
    world.found(0, [left]).submit([cores("newcomer", 1)]).assert_waits("newcomer", "held");
    assert_eq!(world.pass(300_000).running(), ["g0", "newcomer"]);
    assert_eq!(world.victims(), [""; 0]);
}
