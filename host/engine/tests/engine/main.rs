#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod advice;
mod answers;
mod backfill;
mod bookings;
mod defaults;
mod devices;
mod gang_search;
mod gangs;
mod held_gpus;
mod holds;
mod invariants;
mod like_pods;
mod moves;
mod preemption;
mod retries;
mod roles;
mod rules;
mod sharing_invariants;
mod stages;
mod surroundings;
mod tenant_trees;
mod tenants;
mod topology;
mod tree_invariants;
mod untrusted;
mod victims;
mod world;

use std::sync::Arc;

use berth_engine::*;

fn node(name: &str, cpu_milli: u64, gpus: u8) -> Node {
    Node {
        name: name.into(),
        allocatable: Resources::new(cpu_milli, 1 << 30),
        max_pods: 110,
        gpus,
        manages_gpus: true,
        ..Node::default()
    }
}

fn pod(name: &str, cpu_milli: u64) -> Pod {
    Pod {
        uid: name.into(),
        name: name.into(),
        requests: Resources::new(cpu_milli, 0),
        ..Pod::default()
    }
}

fn gpu_pod(name: &str, count: u32, milli_each: u16) -> Pod {
    Pod { gpus: GpuDemand { count, milli_each, managed: true, memory_mib: 0 }, ..pod(name, 0) }
}

fn member(pod: Pod, gang: &str, size: usize) -> Pod {
    Pod {
        gang: Some(Membership {
            name: gang.into(),
            size: Some(size as u32),
            owner: "job".into(),
            ..Membership::default()
        }),
        ..pod
    }
}

fn in_role(mut member: Pod, role: &str, minimum: u32) -> Pod {
    let gang = member.gang.as_mut().unwrap();
    gang.role = role.into();
    gang.role_size = Some(minimum).filter(|minimum| *minimum > 0);
    member
}

fn engine(nodes: impl IntoIterator<Item = Node>) -> Engine {
    let mut engine = Engine::new(0);
    engine.settings.hold_after_ms = 3_600_000;
    nodes.into_iter().for_each(|node| engine.set_node(node));
    engine
}

fn opinion(policy: &str, weight: f64, verdict: Verdict) -> Opinion {
    Opinion { by: PolicyRef { policy: policy.into(), sha256: "00".into() }, weight, verdict }
}

fn ranked(request: &Request, policy: &str, weight: f64, ranking: Ranking) -> Opinion {
    opinion(policy, weight, Verdict::Ranked(request.check(ranking).unwrap()))
}

fn scores(scores: &[f64]) -> Ranking {
    Ranking { scores: scores.to_vec(), ..Ranking::default() }
}

fn number(pod: &Pod, annotation: &str) -> u64 {
    pod.annotations.get(annotation).map_or(0, |text| text.parse().unwrap())
}

/// Runs any searches, up to the next question or decision.
fn searched(engine: &mut Engine, mut step: Option<Step>, now: Timestamp) -> Option<Step> {
    while let Some(Step::Search(search)) = step {
        step = engine.resume(search.run(), now);
    }
    step
}

/// Takes a step with no policy. Returns the next one of the same workload, and any decisions.
fn follow(engine: &mut Engine, step: Step, now: Timestamp) -> (Option<Step>, Vec<Decision>) {
    match step {
        Step::Ask(request) => (engine.answer(request, vec![], now), vec![]),
        Step::AskGang(request) => (Some(engine.answer_gang(request, None)), vec![]),
        Step::AskDevices(request) => (Some(engine.answer_devices(request, vec![])), vec![]),
        Step::AskRunTime(request) => (Some(engine.answer_run_time(request, None)), vec![]),
        // A pod's annotations stand in for a policy.
        Step::AskOrder(request) => {
            let delay = number(&request.question.pod, "delay");
            (Some(engine.answer_order(request, delay)), vec![])
        }
        Step::AskVictims(request) => {
            let costs =
                request.question.victims.iter().map(|each| number(&each.pod, "cost")).collect();
            (Some(engine.answer_victims(request, Some(costs))), vec![])
        }
        Step::Search(search) => (engine.resume(search.run(), now), vec![]),
        Step::Decided(decisions) => (None, decisions),
    }
}

/// Decides everything that is ready, with no policy.
fn drain(engine: &mut Engine, now: Timestamp) -> Vec<Decision> {
    let mut decisions = Vec::new();
    let mut step = engine.next(now);
    while let Some(current) = step {
        let (next, decided) = follow(engine, current, now);
        decisions.extend(decided);
        step = next.or_else(|| engine.next(now));
    }
    decisions
}

fn schedule(engine: &mut Engine, pod: Pod) -> Decision {
    engine.submit(Arc::new(pod), None);
    drain(engine, 0).pop().unwrap()
}

fn ask(engine: &mut Engine, pod: Pod) -> Request {
    engine.submit(Arc::new(pod), None);
    match engine.next(0) {
        Some(Step::Ask(request)) => request,
        other => panic!("expected a request, got {other:?}"),
    }
}

fn decide(engine: &mut Engine, request: Request, opinions: Vec<Opinion>) -> Decision {
    let step = engine.answer(request, opinions, 0);
    match searched(engine, step, 0) {
        Some(Step::Decided(mut decisions)) => decisions.remove(0),
        other => panic!("expected a decision, got {other:?}"),
    }
}

/// The node's name, or the reason for waiting.
fn outcome(decision: &Decision) -> &str {
    decision.explanation.reason.as_ref().unwrap_or_else(|| &decision.explanation.best[0].node)
}
