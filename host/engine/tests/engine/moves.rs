//! Moves of running pods, so that a waiting workload fits.

use fastrand::Rng;

use crate::world::*;
use crate::*;

fn movable(name: &str, size: u64) -> Pod {
    Pod { is_movable: true, workload: format!("Job/{name}"), ..cores(name, size) }
}

/// It is no kin of the others.
fn stranger(name: &str, size: u64) -> Pod {
    Pod { is_movable: false, ..movable(name, size) }
}

fn consolidating(nodes: &[u64]) -> World {
    let mut world = World::new(nodes);
    world.engine.settings.consolidation = Consolidation::On;
    world
}

/// Two nodes of 4 cores with one used on each, of which only `a` may be moved.
fn scattered() -> World {
    let mut world = consolidating(&[4, 4]);
    world.found(0, [movable("a", 1)]).found(1, [cores("b", 1)]).pass(0);
    world
}

fn node_of(world: &World, uid: &str) -> NodeId {
    world.engine.inventory().resident(uid).unwrap().node
}

#[test]
fn both_places_are_held_until_the_waiting_pod_and_the_replacement_have_them() {
    let mut world = scattered();
    assert_eq!(world.submit([cores("big", 4)]).victims(), ["a"]);
    assert_eq!(world.evictions[0].cause, Cause::Moved);
    world.assert_waits("big", "being moved");
    assert_eq!(world.submit([stranger("thief", 3)]).end(&["a"]).running(), ["b", "big"]);
    world.replace_victims();
    assert_eq!((node_of(&world, "big"), node_of(&world, "a'")), (0, 1));
    assert_eq!(world.engine.held_places().count(), 0);
}

#[test]
fn a_place_outlasts_a_restart_and_is_given_up_if_no_replacement_comes() {
    let mut world = scattered();
    world.submit([cores("big", 4)]).submit([stranger("next", 3)]).end(&["a"]);
    let places = Vec::from_iter(world.engine.held_places().cloned());
    world.restart();
    world.engine.set_held_places(places);
    assert_eq!(world.pass(4 * MINUTE).running(), ["b", "big"]);
    assert_eq!(world.pass(MINUTE).running(), ["b", "big", "next"]);
}

#[test]
fn by_default_moves_are_only_reported_and_name_no_other_namespaces_pods() {
    for (name, told) in
        [("big", "a from n0 to n1"), ("other/big", "a pod of another namespace from n0 to n1")]
    {
        let mut world = scattered();
        world.engine.settings.consolidation = Settings::default().consolidation;
        assert!(world.submit([cores(name, 4)]).victims().is_empty());
        assert_eq!(world.decisions[name].explanation.moves, [told]);
        world.found(1, [cores("filler", 3)]).pass(11 * MINUTE);
        assert!(world.decisions[name].explanation.moves.is_empty());
    }
}

#[test]
fn nothing_moves_against_a_budget_a_policy_a_rule_or_a_priority() {
    let moves = |change: fn(&mut World)| {
        let mut world = scattered();
        change(&mut world);
        world.submit([cores("big", 4)]).victims().len()
    };
    fn budget(world: &mut World, allowed: u32) {
        let (namespace, selector, lets_unready_pods_go) = Default::default();
        let budget = DisruptionBudget {
            namespace,
            selector,
            rule: DisruptionRule::Allowed(allowed),
            lets_unready_pods_go,
        };
        world.engine.set_budget("/all".into(), Some(budget));
    }
    assert_eq!(moves(|world| budget(world, 1)), 1);
    assert_eq!(moves(|world| budget(world, 0)), 0);
    assert_eq!(moves(|world| world.refused.push(1)), 0);
    assert_eq!(moves(|world| world.refused.push(0)), 0);
    assert_eq!(
        moves(|world| world.engine.set_node(Node { cordoned: true, ..node("n1", 4000, 0) })),
        0
    );
    assert_eq!(moves(|world| world.engine.settings.min_run_ms = MINUTE), 0);
    assert_eq!(moves(|world| _ = world.found(0, [Pod { priority: 1, ..movable("a", 1) }])), 0);
}

#[test]
fn moves_keep_to_the_eviction_rate() {
    let mut world = consolidating(&[4, 4, 3, 3]);
    world.engine.settings.max_evictions_a_minute = 1;
    world.found(0, [movable("a", 3)]).found(1, [movable("b", 3)]);
    assert_eq!(world.submit(many("big", 2, 4)).victims().len(), 1);
    assert_eq!(world.replace_victims().pass(MINUTE / 2).victims().len(), 0);
    assert_eq!(world.pass(MINUTE).replace_victims().count("big"), 2);
}

#[test]
fn of_equally_few_moves_the_cheapest_are_made() {
    for (costs, moved) in [([1, 9], "a"), ([9, 1], "b")] {
        let mut world = consolidating(&[4, 4]);
        world.engine.set_hooks(Hooks { prices_victims: true, ..Hooks::default() });
        world.found(0, [annotated(movable("a", 1), "cost", costs[0])]);
        world.found(1, [annotated(movable("b", 1), "cost", costs[1])]);
        assert_eq!(world.submit([cores("big", 4)]).victims(), [moved]);
    }
}

#[test]
fn a_pod_that_was_just_moved_is_not_moved_back() {
    let mut world = consolidating(&[4, 5]);
    world
        .found(0, [movable("a", 1)])
        .found(1, [cores("b", 1), cores("c", 1)])
        .submit([cores("big", 4)]);
    world.replace_victims().end(&["big", "b", "c"]).submit([cores("bigger", 5)]);
    assert!(world.pass(50 * MINUTE).victims().is_empty());
    assert_eq!(world.pass(30 * MINUTE).victims(), ["a'"]);
}

/// Cores, and units of memory.
type Size = [u64; 2];

struct Case {
    nodes: Vec<Size>,
    /// Each with its node, and whether it may be moved.
    running: Vec<(Size, usize, bool)>,
    waiting: Vec<Size>,
}

fn take(free: &mut Size, size: Size) -> bool {
    let fits = free[0] >= size[0] && free[1] >= size[1];
    if fits {
        *free = [free[0] - size[0], free[1] - size[1]];
    }
    fits
}

impl Case {
    fn random(random: &mut Rng) -> Self {
        let nodes = Vec::from_iter(
            (0..random.usize(2..=4)).map(|_| [random.u64(4..=8), random.u64(4..=8)]),
        );
        let (mut free, mut running) = (nodes.clone(), Vec::new());
        for _ in 0..random.usize(3..=8) {
            let (size, node) =
                ([random.u64(1..=3), random.u64(0..=3)], random.usize(..nodes.len()));
            if take(&mut free[node], size) {
                running.push((size, node, random.u8(..5) > 0));
            }
        }
        let waiting = vec![[random.u64(3..=7), random.u64(0..=6)]; random.usize(1..=2)];
        Self { nodes, running, waiting }
    }

    /// Tries every node for every pod from the `at`th on.
    fn fewest_moves(&self, at: usize, free: &[Size]) -> Option<usize> {
        let (size, home, is_movable) = match self.running.get(at) {
            Some(&(size, home, is_movable)) => (size, Some(home), is_movable),
            None => match self.waiting.get(at - self.running.len()) {
                Some(&size) => (size, None, true),
                None => return Some(0),
            },
        };
        let choices = (0..free.len()).filter(|node| is_movable || home == Some(*node));
        let counts = choices.filter_map(|node| {
            let mut left = free.to_vec();
            let rest = take(&mut left[node], size).then(|| self.fewest_moves(at + 1, &left))??;
            Some(rest + usize::from(home.is_some_and(|own| own != node)))
        });
        counts.min()
    }

    fn world(&self) -> World {
        let amounts = |[cores, memory]: Size| Resources::new(1000 * cores, memory << 20);
        let mut world = consolidating(&[]);
        for (at, size) in self.nodes.iter().enumerate() {
            world
                .engine
                .set_node(Node { allocatable: amounts(*size), ..node(&format!("n{at}"), 0, 0) });
        }
        for (at, &(size, node, is_movable)) in self.running.iter().enumerate() {
            let pod = Pod { is_movable, requests: amounts(size), ..movable(&format!("p{at}"), 0) };
            world.found(node as NodeId, [pod]);
        }
        let members = gang("big", self.waiting.len(), 0).into_iter();
        world.submit(members.map(|pod| Pod { requests: amounts(self.waiting[0]), ..pod }));
        world
    }
}

#[test]
fn on_small_random_clusters_the_moves_are_as_few_as_brute_force_finds_and_all_end_up_running() {
    let mut by_count = [0; 4];
    for seed in 0..3000 {
        let case = Case::random(&mut Rng::with_seed(seed));
        let (mut world, fewest) = (case.world(), case.fewest_moves(0, &case.nodes));
        assert_eq!(world.victims().len(), fewest.unwrap_or(0), "seed {seed}");
        assert!(world.evictions.iter().all(|each| each.pod.is_movable), "seed {seed}");
        world.replace_victims().pass(120 * MINUTE);
        let started = fewest.map_or(0, |_| case.waiting.len());
        assert_eq!(
            (world.count("p"), world.count("big")),
            (case.running.len(), started),
            "seed {seed}"
        );
        assert!(world.victims().is_empty(), "seed {seed}");
        by_count[fewest.unwrap_or(0).min(3)] += 1;
    }
    assert!(by_count.iter().all(|cases| *cases >= 20), "{by_count:?}");
}
