//! Any answer to `place` is refused, or gives a node that was offered and has the room.
#![no_main]

use berth_engine::{
    Engine, GpuDemand, GpuSet, Opinion, Pod, PolicyRef, Ranking, Refusal, Resources, Step, Verdict,
};
use berth_objects::{machine_node, parse_node};

/// A pod's cores and GPUs; then a score and devices for each node, and the refusals.
type Round = ((u8, u8), [(f64, u8); 4], u8, Vec<(Option<u64>, Vec<u8>)>);

libfuzzer_sys::fuzz_target!(|rounds: Vec<Round>| {
    let mut engine = Engine::new(0);
    for at in 0..4 {
        engine.set_node(
            parse_node(&machine_node(&format!("n{at}"), 8000, 1 << 30, at, 110))
                .expect("a valid node"),
        );
    }
    for (number, ((cpu, gpus), answers, length, refusals)) in
        rounds.into_iter().take(30).enumerate()
    {
        let gpus = GpuDemand {
            count: (gpus % 3).into(),
            milli_each: [0, 400, 1000][usize::from(gpus % 3)],
            managed: true,
            memory_mib: 0,
        };
        let requests = Resources::new(u64::from(cpu % 5) * 1000, 0);
        engine
            .submit(Pod { uid: number.to_string(), requests, gpus, ..Pod::default() }.into(), None);
        let Some(Step::Ask(request)) = engine.next(0) else { continue };
        let given = answers.iter().take(request.candidates().len() - usize::from(length == 0));
        let refusal = |(retry_at, nodes): (_, Vec<u8>)| Refusal {
            reason: "no".into(),
            retry_at,
            nodes: nodes.into_iter().map(u32::from).collect(),
        };
        let ranking = Ranking {
            scores: given.clone().map(|(score, _)| *score).collect(),
            gpus: given.filter(|_| length % 2 == 1).map(|(_, set)| GpuSet((*set).into())).collect(),
            refusals: refusals.into_iter().map(refusal).collect(),
            is_local: false,
        };
        let is_open = |node: &&u32| ranking.refusals.iter().all(|each| !each.nodes.contains(node));
        let open = Vec::from_iter(request.candidates().iter().filter(is_open).copied());
        let verdict = request.check(ranking).map_or_else(
            |error| Verdict::Blocked { cause: error.to_string(), retry_at: None },
            Verdict::Ranked,
        );
        let opinion = Opinion {
            by: PolicyRef { policy: "any".into(), sha256: "".into() },
            weight: 1.0,
            verdict,
        };
        if let Some(Step::Decided(all)) = engine.answer(request, vec![opinion], 0) {
            assert!(
                all.iter()
                    .flat_map(|each| &each.assignment)
                    .all(|on| open.contains(&on.node) && on.gpus.len() == on.pod.gpus.count)
            );
        }
    }
    for (_, state) in engine.inventory().nodes() {
        let taken = |index| {
            state
                .residents
                .values()
                .filter(|on| on.gpus.contains(index))
                .map(|on| u32::from(on.pod.gpus.milli_each))
                .sum::<u32>()
        };
        assert!(state.load.requested.cpu_milli <= 8000);
        assert!((0..8).all(
            |index| taken(index) <= if index < usize::from(state.node.gpus) { 1000 } else { 0 }
        ));
    }
});
