//! Random events, with many requests in flight and answered in any order, against a separate count.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::*;

#[derive(Clone, Debug)]
enum Event {
    SetNode { name: u8, cpu: u64, gpus: u8 },
    RemoveNode(u8),
    Submit { members: usize, cpu: u64, memory: u64, gpus: (u32, u16) },
    RemovePod(Index),
    Next,
    Answer(Index, u64),
}

fn event() -> impl Strategy<Value = Event> {
    let gpus = prop_oneof![Just((0, 0)), (Just(1), 1..1000u16), (1..4u32, Just(1000))];
    prop_oneof![
        2 => (0..5u8, 0..8u64, 0..5u8).prop_map(|(name, cpu, gpus)| Event::SetNode { name, cpu, gpus }),
        1 => (0..9u8).prop_map(Event::RemoveNode),
        5 => (1..4usize, 0..3u64, 0..1u64 << 29, gpus)
            .prop_map(|(members, cpu, memory, gpus)| Event::Submit { members, cpu, memory, gpus }),
        3 => any::<Index>().prop_map(Event::RemovePod),
        6 => Just(Event::Next),
        8 => any::<(Index, u64)>().prop_map(|(which, seed)| Event::Answer(which, seed)),
    ]
}

#[derive(Default)]
struct Model {
    nodes: BTreeMap<String, Node>,
    placed: BTreeMap<String, (String, Assignment)>,
    groups: Vec<BTreeSet<String>>,
    pods: Vec<Arc<Pod>>,
    in_flight: Vec<Request>,
}

impl Model {
    fn take(&mut self, engine: &mut Engine, step: Option<Step>) {
        match step {
            Some(Step::AskGang(request)) => {
                let next = engine.answer_gang(request, None);
                self.take(engine, Some(next));
            }
            Some(Step::Search(search)) => {
                let next = engine.resume(search.run(), 0);
                self.take(engine, next);
            }
            Some(Step::Ask(request)) => self.in_flight.push(request),
            Some(Step::Decided(decisions)) => self.record(&decisions),
            Some(_) => unreachable!("no pod here has a claim, and no policy advises"),
            None => {}
        }
    }

    fn record(&mut self, decisions: &[Decision]) {
        for decision in decisions {
            let Some(assignment) = &decision.assignment else { continue };
            let node = outcome(decision).to_owned();
            assert_eq!(assignment.gpus.len(), assignment.pod.gpus.count);
            assert!(
                self.fits(&assignment.pod, &node, Some(assignment.gpus)),
                "overcommitted {node}"
            );
            assert!(self.groups.iter().any(|group| group.contains(&assignment.pod.uid)));
            let twice = self.placed.insert(assignment.pod.uid.clone(), (node, assignment.clone()));
            assert!(twice.is_none(), "placed twice");
        }
        for group in &self.groups {
            let placed = group.iter().filter(|uid| self.placed.contains_key(*uid)).count();
            assert!(placed == 0 || placed == group.len(), "part of a gang was placed");
        }
    }

    fn fits(&self, pod: &Pod, name: &str, gpus: Option<GpuSet>) -> bool {
        let node = &self.nodes[name];
        let residents = || self.placed.values().filter(|(on, _)| on == name).map(|(_, a)| a);
        let has = |resource: &str| {
            let used: u64 = residents().map(|a| a.pod.requests.get(resource)).sum();
            let wanted = pod.requests.get(resource);
            wanted == 0 || used + wanted <= node.allocatable.get(resource)
        };
        let has_room = |index: &usize| {
            let on_it = residents().filter(|a| a.gpus.contains(*index));
            on_it.map(|a| a.pod.gpus.milli_each).sum::<u16>() + pod.gpus.milli_each <= 1000
        };
        let free: GpuSet = (0..node.gpus.into()).filter(has_room).collect();
        let gpus_fit = gpus.map_or(free.len() >= pod.gpus.count, |gpus| gpus.is_subset(free));
        has("cpu") && has("memory") && gpus_fit
    }

    fn forget(&mut self, uid: &str) {
        self.placed.remove(uid);
        self.groups.iter_mut().for_each(|group| drop(group.take(uid)));
    }
}

/// Random scores, and random devices wherever the check lets them through.
fn random_opinion(request: &Request, seed: u64) -> Opinion {
    let random = || request.candidates().iter().map(|id| stable_hash(seed, &id.to_string()));
    let plain = || scores(&random().map(|n| (n % 100) as f64).collect::<Vec<_>>());
    let bold = Ranking { gpus: random().map(|n| GpuSet(1 << (n % 3))).collect(), ..plain() };
    opinion("random", 1.0, Verdict::Ranked(request.check(bold).or(request.check(plain())).unwrap()))
}

fn apply(engine: &mut Engine, model: &mut Model, event: Event) {
    match event {
        Event::SetNode { name, cpu, gpus } => {
            let node = node(&name.to_string(), cpu * 1000, gpus);
            model.nodes.insert(node.name.clone(), node.clone());
            engine.set_node(node);
        }
        Event::RemoveNode(name) => {
            model.nodes.remove(&name.to_string());
            engine.remove_node(&name.to_string()).iter().for_each(|a| model.forget(&a.pod.uid));
        }
        Event::Submit { members, cpu, memory, gpus } => {
            let make = |number: usize| {
                let requests = Resources::new(cpu * 1000, memory);
                let pod = Pod { requests, ..gpu_pod(&number.to_string(), gpus.0, gpus.1) };
                Arc::new(if members > 1 {
                    member(pod, &model.pods.len().to_string(), members)
                } else {
                    pod
                })
            };
            let group: Vec<_> = (model.pods.len()..).take(members).map(make).collect();
            model.groups.push(group.iter().map(|pod| pod.uid.clone()).collect());
            model.pods.extend(group.iter().cloned());
            group.into_iter().for_each(|pod| engine.submit(pod, None));
        }
        Event::RemovePod(which) if !model.pods.is_empty() => {
            let uid = which.get(&model.pods).uid.clone();
            assert_eq!(engine.remove_pod(&uid).is_some(), model.placed.contains_key(&uid));
            model.forget(&uid);
        }
        Event::Next => {
            let step = engine.next(0);
            model.take(engine, step);
        }
        Event::Answer(which, seed) if !model.in_flight.is_empty() => {
            let request = model.in_flight.swap_remove(which.index(model.in_flight.len()));
            let opinions = vec![random_opinion(&request, seed)];
            let step = engine.answer(request, opinions, 0);
            model.take(engine, step);
        }
        Event::RemovePod(_) | Event::Answer(..) => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

    #[test]
    fn nothing_is_overcommitted_placed_twice_or_left_waiting_beside_room(
        events in prop::collection::vec(event(), 1..200),
    ) {
        let (mut engine, mut model) = (Engine::new(0), Model::default());
        engine.settings.replacement_timeout_ms = 0;
        events.into_iter().for_each(|event| apply(&mut engine, &mut model, event));
        while let Some(request) = model.in_flight.pop() {
            let step = engine.answer(request, vec![], 0);
            model.take(&mut engine, step);
        }
        model.record(&drain(&mut engine, 0));

        for pod in &model.pods {
            let alone = pod.gang.is_none() && model.groups.contains(&[pod.uid.clone()].into());
            if alone && !model.placed.contains_key(&pod.uid) {
                prop_assert!(!model.nodes.keys().any(|node| model.fits(pod, node, None)), "stuck");
            }
        }
        for (_, state) in engine.inventory().nodes() {
            let here = || model.placed.iter().filter(|(_, (node, _))| *node == state.node.name);
            prop_assert!(state.residents.keys().eq(here().map(|(uid, _)| uid)));
            let requested: Resources = here().flat_map(|(_, (_, a))| a.pod.requests.iter()).collect();
            prop_assert_eq!(&state.load.requested, &requested);
        }
    }
}
