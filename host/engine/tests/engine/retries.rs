use crate::*;

fn refuse_all(request: &Request, retry_at: Option<Timestamp>) -> Opinion {
    let nodes = request.candidates().to_vec();
    let ranking = Ranking {
        refusals: vec![Refusal { reason: "no".into(), retry_at, nodes }],
        ..scores(&vec![0.0; request.candidates().len()])
    };
    ranked(request, "gate", 1.0, ranking)
}

#[test]
fn higher_priority_goes_first_then_arrival() {
    let mut engine = engine([node("a", 1000, 0)]);
    for (name, priority) in [("low", -1), ("first", 0), ("high", 5), ("second", 0)] {
        engine.submit(Arc::new(Pod { priority, ..pod(name, 1) }), None);
    }
    let order: Vec<_> = drain(&mut engine, 0).iter().map(|d| d.pod.name.clone()).collect();
    assert_eq!(order, ["high", "first", "second", "low"]);
}

#[test]
fn a_pod_is_retried_only_when_a_node_could_take_it() {
    let mut engine = engine([node("a", 1000, 0)]);
    schedule(&mut engine, pod("small", 100));
    schedule(&mut engine, pod("large", 800));
    assert!(schedule(&mut engine, pod("waits", 500)).assignment.is_none());

    engine.set_node(node("a", 1000, 0));
    engine.set_node(node("tiny", 100, 0));
    engine.remove_pod("small");
    engine.policies_changed();
    assert!(engine.next(engine.settings.hold_after_ms - 1).is_none());

    engine.remove_pod("large");
    assert_eq!(outcome(&drain(&mut engine, 0)[0]), "a");
}

#[test]
fn room_that_the_first_in_line_takes_costs_the_others_no_attempt() {
    let mut engine = engine([node("a", 1000, 0)]);
    ["running", "first", "second"]
        .into_iter()
        .for_each(|name| drop(schedule(&mut engine, pod(name, 1000))));
    for (leaves, next) in [("running", "first"), ("first", "second")] {
        engine.remove_pod(leaves);
        let tried: Vec<_> = drain(&mut engine, 0).iter().map(|d| d.pod.name.clone()).collect();
        assert_eq!(tried, [next]);
    }
}

#[test]
fn a_refused_pod_is_retried_at_its_time_or_when_policies_change() {
    let mut engine = engine([node("a", 1000, 0)]);
    let request = ask(&mut engine, pod("p", 1));
    let refusal = vec![refuse_all(&request, Some(5000))];
    assert_eq!(
        outcome(&decide(&mut engine, request, refusal)),
        "0/1 nodes are available: 1 node(s) refused by policy gate: no."
    );
    assert_eq!(engine.next_retry(), Some(5000));
    assert!(engine.next(4999).is_none());

    let Some(Step::Ask(request)) = engine.next(5000) else { panic!("not retried") };
    let refusal = vec![refuse_all(&request, None)];
    decide(&mut engine, request, refusal);
    assert!(engine.next(engine.settings.hold_after_ms - 1).is_none());
    engine.policies_changed();
    assert_eq!(outcome(&drain(&mut engine, 0)[0]), "a");
}

#[test]
fn a_time_in_the_past_cannot_make_the_engine_spin() {
    let mut engine = engine([node("a", 1000, 0)]);
    let request = ask(&mut engine, pod("p", 1));
    let refusal = vec![refuse_all(&request, Some(0))];
    decide(&mut engine, request, refusal);
    assert_eq!(engine.next_retry(), Some(1000));
}

#[test]
fn an_event_during_the_flight_is_not_missed() {
    let events: [fn(&mut Engine); 2] =
        [|e| e.set_node(node("b", 1000, 0)), Engine::policies_changed];
    for event in events {
        let mut engine = engine([node("a", 1000, 0)]);
        let request = ask(&mut engine, pod("p", 1));
        event(&mut engine);
        let refusal = vec![refuse_all(&request, None)];
        decide(&mut engine, request, refusal);
        assert!(drain(&mut engine, 0)[0].assignment.is_some());
    }
}

#[test]
fn the_retry_of_a_failure_goes_behind_pods_that_came_meanwhile() {
    let mut engine = engine([node("a", 1000, 0)]);
    let request = ask(&mut engine, pod("slow", 1));
    engine.submit(Arc::new(pod("new", 1)), None);
    let failure = Verdict::Blocked { cause: "timeout".into(), retry_at: Some(1000) };
    decide(&mut engine, request, vec![opinion("x", 1.0, failure)]);
    assert_eq!(drain(&mut engine, 5000)[0].pod.name, "new");
}

#[test]
fn a_held_pod_waits_until_it_is_replaced() {
    let mut engine = engine([]);
    let gated = Pod { held: Some("gated".into()), ..pod("p", 1) };
    assert_eq!(outcome(&schedule(&mut engine, gated)), "gated");
    engine.set_node(node("a", 1000, 0));
    assert!(engine.next(0).is_none());
    assert_eq!(outcome(&schedule(&mut engine, pod("p", 1))), "a");
}
