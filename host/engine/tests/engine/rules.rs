use crate::*;

fn labelled(name: &str, key: &str, value: &str) -> Node {
    Node { labels: [(key.into(), value.into())].into(), ..node(name, 1000, 0) }
}

fn tainted(name: &str, effect: Effect) -> Node {
    Node {
        taints: vec![Taint { key: "k".into(), value: "v".into(), effect }],
        ..node(name, 1000, 0)
    }
}

fn term(operator: Operator, values: &[&str]) -> NodeTerm {
    let values = values.iter().map(|value| value.to_string()).collect();
    let match_expressions = vec![Requirement { key: "n".into(), operator, values }];
    NodeTerm { match_expressions, match_fields: Vec::new() }
}

#[test]
fn a_request_fits_to_the_last_unit() {
    let mut engine = engine([node("a", 1000, 0)]);
    assert_eq!(outcome(&schedule(&mut engine, pod("p", 999))), "a");
    assert_eq!(
        outcome(&schedule(&mut engine, pod("q", 2))),
        "0/1 nodes are available: 1 Insufficient cpu."
    );
    assert_eq!(outcome(&schedule(&mut engine, pod("r", 1))), "a");
}

#[test]
fn a_pod_that_requests_nothing_fits_a_node_that_has_shrunk() {
    let mut engine = engine([node("a", 1000, 0)]);
    schedule(&mut engine, pod("p", 1000));
    engine.set_node(node("a", 500, 0));
    assert_eq!(outcome(&schedule(&mut engine, pod("q", 0))), "a");
}

#[test]
fn each_node_is_counted_under_the_first_rule_that_removes_it() {
    let mut engine = engine([
        Node { cordoned: true, ..tainted("a", Effect::NoSchedule) },
        tainted("b", Effect::NoExecute),
        Node { max_pods: 0, ..node("c", 1000, 1) },
        node("d", 10, 1),
        node("e", 10, 1),
        Node { manages_gpus: false, ..node("f", 1000, 1) },
        Node { unhealthy_gpus: GpuSet(1), ..node("g", 1000, 1) },
    ]);
    let wants = Pod { requests: Resources::new(100, 0), ..gpu_pod("p", 1, 500) };
    assert_eq!(
        outcome(&schedule(&mut engine, wants)),
        "0/7 nodes are available: 2 Insufficient cpu, 1 Too many pods, 1 node(s) had no GPUs that berth can share, \
         1 node(s) had too few GPUs with enough room, 1 node(s) had untolerated taint k, 1 node(s) were unschedulable."
    );
}

#[test]
fn operators_have_kubernetes_meaning() {
    use Operator::*;
    let nodes = [labelled("3", "n", "3"), labelled("x", "n", "x"), node("none", 1000, 0)];
    for (term, expected) in [
        (term(In, &["3", "4"]), &["3"][..]),
        (term(NotIn, &["3"]), &["x", "none"]),
        (term(Exists, &[]), &["3", "x"]),
        (term(DoesNotExist, &[]), &["none"]),
        (term(Gt, &["2"]), &["3"]),
        (term(Gt, &["3"]), &[]),
        (term(Lt, &["10"]), &["3"]),
        (NodeTerm::default(), &[]),
    ] {
        let matching: Vec<_> = nodes.iter().filter(|n| term.matches(n)).map(|n| &n.name).collect();
        assert_eq!(matching, expected, "{term:?}");
    }
}

#[test]
fn a_toleration_must_match_every_part_that_it_names() {
    let text = |text: &str| Some(text.to_owned());
    for (key, value, effect, tolerated) in [
        (None, None, None, true),
        (text("k"), text("v"), Some(Effect::NoSchedule), true),
        (text("k"), text(""), None, false),
        (text("other"), None, None, false),
        (text("k"), None, Some(Effect::NoExecute), false),
    ] {
        let pod = Pod {
            tolerations: vec![Toleration { key, value, effect, comparison: None }],
            ..pod("p", 1)
        };
        assert_eq!(tolerates_and_matches(&pod, &tainted("a", Effect::NoSchedule)), tolerated);
    }
}

#[test]
fn preferences_outweigh_free_room() {
    let roomy = Node {
        allocatable: Resources::new(9000, 1 << 30),
        ..tainted("b", Effect::PreferNoSchedule)
    };
    let mut engine = engine([node("a", 1000, 0), roomy, labelled("c", "n", "1")]);
    let mut prefers = pod("p", 900);
    prefers.affinity.preferred.push((1, term(Operator::Exists, &[])));
    assert_eq!(outcome(&schedule(&mut engine, prefers)), "c");
    assert_eq!(outcome(&schedule(&mut engine, pod("q", 900))), "a");
    assert_eq!(outcome(&schedule(&mut engine, pod("r", 900))), "b");
}

#[test]
fn a_host_port_clashes_only_on_the_same_address_and_protocol() {
    let listening = |name: &str, address: Option<&str>, protocol: &str| Pod {
        host_ports: vec![HostPort {
            address: address.map(Into::into),
            protocol: protocol.into(),
            port: 80,
        }],
        ..pod(name, 0)
    };
    let mut engine = engine([node("a", 1000, 0)]);
    for (pod, placed) in [
        (listening("p", Some("127.0.0.1"), "TCP"), true),
        (listening("q", Some("127.0.0.2"), "TCP"), true),
        (listening("r", None, "UDP"), true),
        (listening("s", None, "TCP"), false),
    ] {
        assert_eq!(schedule(&mut engine, pod).assignment.is_some(), placed);
    }
}

#[test]
fn a_share_sits_on_the_fullest_single_device() {
    let mut engine = engine([node("a", 1000, 2)]);
    let mut gpus = |name, milli| {
        schedule(&mut engine, gpu_pod(name, 1, milli)).assignment.map(|a| a.gpus.to_string())
    };
    assert_eq!(gpus("p", 500).unwrap(), "0");
    assert_eq!(gpus("q", 700).unwrap(), "1");
    assert_eq!(gpus("r", 600), None, "800 are free, but not on one device");
    assert_eq!(gpus("s", 300).unwrap(), "1");
}

#[test]
fn a_gang_takes_all_its_room_or_none() {
    let mut engine = engine([node("a", 1000, 0), node("b", 1000, 0)]);
    for name in ["x", "y", "z"] {
        engine.submit(Arc::new(member(pod(name, 600), "g", 3)), None);
    }
    let waiting = drain(&mut engine, 0);
    assert!(waiting.iter().all(|d| outcome(d).starts_with("only 2 of the gang's 3 pods fit")));
    assert!(engine.inventory().nodes().all(|(_, state)| state.load.pods == 0));

    engine.set_node(node("c", 1000, 0));
    assert_eq!(drain(&mut engine, 0).iter().filter(|d| d.assignment.is_some()).count(), 3);
}

#[test]
fn ties_follow_the_seed_and_not_the_order_of_nodes() {
    let winner = |seed, names: &mut dyn Iterator<Item = u32>| {
        let mut engine = Engine::new(seed);
        names.for_each(|name| engine.set_node(node(&name.to_string(), 1000, 0)));
        outcome(&schedule(&mut engine, pod("p", 1))).to_owned()
    };
    assert_eq!(winner(1, &mut (0..100)), winner(1, &mut (0..100).rev()));
    assert_ne!(winner(1, &mut (0..100)), winner(2, &mut (0..100)));
}
