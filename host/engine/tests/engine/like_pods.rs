//! A shortlist gives the decision, and the explanation, that all nodes would.

use fastrand::Rng;

use crate::*;

const NODES: usize = 300;

#[derive(Clone, Copy, Debug)]
enum Policies {
    None,
    /// It scores like nodes alike, so the defaults decide whenever the open ones are.
    Pack,
    /// One refuses nodes and chooses GPUs, and the other fails now and then.
    Two,
    NotLocal,
}

/// It counts the candidates that its policies are shown.
struct Side {
    engine: Engine,
    policies: Policies,
    shown: usize,
}

impl Side {
    fn opinions(&self, request: &Request, fails: bool) -> Vec<Opinion> {
        let state = |id: &NodeId| self.engine.inventory().get(*id).unwrap();
        let each = |score: &dyn Fn(&NodeState) -> f64| Ranking {
            scores: request.candidates().iter().map(state).map(score).collect(),
            is_local: !matches!(self.policies, Policies::NotLocal),
            ..Ranking::default()
        };
        let pack = each(&|on| {
            100.0
                / (1.0
                    + (on.node.allocatable.cpu_milli.saturating_sub(on.load.requested.cpu_milli))
                        as f64
                        / 1000.0)
        });
        match self.policies {
            Policies::None => vec![],
            Policies::Pack | Policies::NotLocal => vec![ranked(request, "pack", 1.0, pack)],
            Policies::Two => {
                let mut picky = each(&|on| f64::from(on.load.pods % 3) * 1e-15 + 30.0);
                for (reason, pods) in [("crowded", 3), ("single", 1)] {
                    let is_refused =
                        |id: &NodeId| state(id).load.pods == pods && id.is_multiple_of(4);
                    let nodes = request.candidates().iter().copied().filter(is_refused).collect();
                    picky.refusals.push(Refusal { reason: reason.into(), retry_at: None, nodes });
                }
                let second = if fails {
                    opinion("pack", 0.5, Verdict::Ignored("it failed".into()))
                } else {
                    ranked(request, "pack", 0.5, pack)
                };
                vec![ranked(request, "picky", 2.0, picky), second]
            }
        }
    }

    /// `meanwhile` happens while the policies are first asked.
    fn settle(
        &mut self,
        now: Timestamp,
        fails: bool,
        mut meanwhile: Option<Change>,
    ) -> Vec<Decision> {
        let (mut decisions, mut step) = (Vec::new(), self.engine.next(now));
        while let Some(current) = step {
            let next = match current {
                Step::Ask(request) => {
                    self.shown += request.candidates().len();
                    let opinions = self.opinions(&request, fails);
                    meanwhile.take().into_iter().for_each(|change| self.engine.apply(change));
                    self.engine.answer(request, opinions, now)
                }
                other => {
                    let (next, decided) = follow(&mut self.engine, other, now);
                    decisions.extend(decided);
                    next
                }
            };
            step = next.or_else(|| self.engine.next(now));
        }
        for decision in decisions.iter().filter(|each| each.assignment.is_some()) {
            self.engine.confirm(&decision.pod.uid);
        }
        decisions
    }
}

fn random_node(number: usize, are_alike: bool, random: &mut Rng) -> Node {
    let cores = if are_alike { 4 } else { random.u64(1..6) };
    let mut made = node(&format!("n{number}"), 1000 * cores, random.u8(0..3));
    if !number.is_multiple_of(7) {
        made.labels.insert("topology.kubernetes.io/zone".into(), format!("z{}", number % 3));
    }
    if random.usize(..100) == 0 {
        let effect = if random.bool() { Effect::PreferNoSchedule } else { Effect::NoSchedule };
        made.taints.push(Taint { key: "odd".into(), value: String::new(), effect });
    }
    made
}

fn kinds() -> [Pod; 3] {
    [
        Pod { workload: "Deployment/web".into(), ..pod("", 1000) },
        Pod { workload: "Job/batch".into(), images: vec![ImageId::of("batch")], ..pod("", 1500) },
        Pod { workload: "Job/infer".into(), ..gpu_pod("", 1, 400) },
    ]
}

/// Returns how many candidates were shown with shortlists, and without.
fn compare(seed: u64, policies: Policies) -> [usize; 2] {
    let mut random = Rng::with_seed(seed);
    let are_alike = seed.is_multiple_of(2);
    let nodes = Vec::from_iter((0..NODES).map(|at| random_node(at, are_alike, &mut random)));
    let mut sides = [false, true].map(|asks_about_every_node| {
        let mut engine = engine(nodes.clone());
        engine.settings.hold_after_ms = 1000;
        engine.apply(Change::AskAboutEveryNode(asks_about_every_node));
        Side { engine, policies, shown: 0 }
    });
    let mut running: Vec<(Arc<Pod>, String)> = Vec::new();
    for turn in 0..900 {
        let name = format!("p{turn}");
        let named = |kind: Pod| {
            Arc::new(Pod { uid: name.clone(), name: name.clone(), created_at: turn * 100, ..kind })
        };
        let any_node = random.usize(..NODES);
        let change = match random.usize(..100) {
            0..12 if !running.is_empty() => {
                Change::Remove(running.swap_remove(random.usize(..running.len())).0.uid.clone())
            }
            12..16 if !running.is_empty() => {
                let (pod, node) = running.swap_remove(random.usize(..running.len()));
                Change::Restore(Pod { terminating: true, ..Pod::clone(&pod) }.into(), node, None)
            }
            16..19 => Change::Node(random_node(any_node, are_alike, &mut random)),
            19 if turn % 4 == 0 => Change::NodeGone(format!("n{any_node}")),
            20 if turn % 2 == 0 => Change::Nominate(named(pod("", 2000)), format!("n{any_node}")),
            // Late in a run this fits no node, and has one held for it.
            21 => Change::Submit(named(pod("", 4000)), None),
            _ => Change::Submit(named(kinds()[random.usize(..3)].clone()), None),
        };
        let fails = random.usize(..150) == 0;
        let [short, whole] = sides.each_mut().map(|side| {
            side.engine.apply(change.clone());
            side.settle(turn * 100, fails, None)
        });
        let shown = |all: &[Decision]| {
            let gpus = |own: &Decision| own.assignment.as_ref().map(|on| on.gpus);
            Vec::from_iter(
                all.iter().map(|own| (own.pod.uid.clone(), gpus(own), own.explanation.clone())),
            )
        };
        assert_eq!(shown(&short), shown(&whole), "seed {seed}, {policies:?}, turn {turn}");
        let placed = whole.iter().filter(|own| own.assignment.is_some());
        running.extend(placed.map(|own| (own.pod.clone(), outcome(own).to_owned())));
    }
    sides.map(|side| side.shown)
}

#[test]
fn shortlists_change_no_decision_and_spare_most_of_the_asking() {
    for policies in [Policies::None, Policies::Pack, Policies::Two] {
        for seed in 0..6 {
            let [short, whole] = compare(seed, policies);
            assert!(short < whole * 2 / 3, "{short} of {whole} for seed {seed}, {policies:?}");
        }
    }
}

#[test]
fn a_policy_that_promises_nothing_is_asked_about_every_node() {
    let [short, whole] = compare(1, Policies::NotLocal);
    assert_eq!(short, whole);
}

fn warmed_up() -> Side {
    let nodes = (0..NODES).map(|at| node(&format!("n{at}"), 100_000 + at as u64 * 1000, 0));
    let mut side = Side { engine: engine(nodes), policies: Policies::Pack, shown: 0 };
    for number in 0..20 {
        assert_eq!(next_pod(&mut side, number, None), "n0");
    }
    assert!(side.shown < 10);
    side
}

fn next_pod(side: &mut Side, number: usize, meanwhile: Option<Change>) -> String {
    side.shown = 0;
    side.engine.submit(pod(&format!("p{number}"), 1000).into(), None);
    outcome(&side.settle(0, false, meanwhile)[0]).into()
}

#[test]
fn all_nodes_are_asked_about_again_once_the_policies_change_or_a_listed_node_is_lost() {
    let mut side = warmed_up();
    side.engine.policies_changed();
    next_pod(&mut side, 20, None);
    assert_eq!(side.shown, NODES);

    let mut side = warmed_up();
    assert_eq!(next_pod(&mut side, 20, Some(Change::NodeGone("n0".into()))), "n1");
    assert!(side.shown > NODES);
}

#[test]
fn a_series_ends_when_its_image_moves_from_one_node_to_another() {
    let image = ImageId::of("large");
    let holding = |name: &str, has_it: bool| Node {
        images: has_it.then_some((image, 500 << 30)).into_iter().collect(),
        ..node(name, 100_000, 0)
    };
    let mut engine = engine((0..NODES).map(|at| holding(&format!("n{at}"), at == 0)));
    let next = |engine: &mut Engine, number: usize| {
        let own = Pod { images: vec![image], ..pod(&format!("p{number}"), 1) };
        outcome(&schedule(engine, own)).to_owned()
    };
    assert!((0..20).all(|number| next(&mut engine, number) == "n0"));
    engine.set_node(holding("n0", false));
    engine.set_node(holding("n7", true));
    assert_eq!(next(&mut engine, 20), "n7");
}

#[test]
fn two_new_series_that_take_turns_get_shortlists_after_many_old_ones() {
    let mut side = warmed_up();
    let mut submit = |number: usize, cpu_milli: u64| {
        side.shown = 0;
        side.engine.submit(pod(&format!("q{number}"), cpu_milli).into(), None);
        side.settle(0, false, None);
        side.shown
    };
    for number in 0..60 {
        submit(number, 10 + number as u64 / 2);
    }
    let shown = Vec::from_iter((60..100).map(|number| submit(number, 1 + number as u64 % 2)));
    assert!(shown[38..].iter().all(|count| *count < 10), "{shown:?}");
}
