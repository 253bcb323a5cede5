//! Declared facts, the plugins that read them, and what a plugin has learned.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

/// Rows of a table of pods with times, after these objects.
fn simulate(objects: &[Value], rows: &str, flags: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let table = folder.path().join("pods.csv");
    std::fs::write(&table, format!("name,cpu_milli,memory_mib,num_gpu,submit,duration\n{rows}"))
        .unwrap();
    offline("simulate", objects, &[&["-f", table.to_str().unwrap()], flags].concat()).json()
}

fn load_aware(settings: Value, samples: Value) -> Vec<Value> {
    let facts = json!([{"name": "load", "prometheus": {"query": "load"}}]);
    let readings = json!({"apiVersion": "berth.dev/v1", "kind": "Readings", "metadata": {"name": "load"}, "samples": samples});
    vec![
        node("cool", 10, 0),
        node("hot", 20, 0),
        policy("load", "load-aware", settings).with("spec.facts", facts),
        readings,
    ]
}

#[test]
fn load_aware_counts_a_burst_before_it_is_measured_and_stops_trusting_old_readings() {
    let samples = json!([{"node": "hot", "value": 0.62}, {"node": "cool", "value": 0.1}, {"node": "gone", "value": 0}]);
    let burst = String::from_iter((0..6).map(|number| format!("p{number},1000,1,0,1,10\n")));
    let nodes = column(
        &simulate(
            &load_aware(json!({}), samples),
            &(burst + "fresh,1000,1,0,120,0\nstale,1000,1,0,121,1\n"),
            &[],
        )["pods"],
        "node",
    );
    assert_eq!(nodes, json!(["cool", "cool", "cool", "cool", "cool", "hot", "cool", "hot"]));

    // A node with no reading is not taken for an idle one.
    let report = simulate(
        &load_aware(json!({}), json!([{"node": "cool", "value": 0.3}])),
        "p,1000,1,0,0,1",
        &[],
    );
    assert_eq!(report["pods"][0]["node"], "cool");

    let both_hot =
        |at, value| ["cool", "hot"].map(|node| json!({"at": at, "node": node, "value": value}));
    let start = |samples: Value| {
        simulate(&load_aware(json!({"refuseAbove": 0.8}), samples), "p,1000,1,0,0,1", &[])["pods"]
            [0]["start"]
            .take()
    };
    assert_eq!(start(json!([both_hot(0, 0.9), both_hot(30, 0.2)].concat())), 30);
    assert_eq!(start(json!(both_hot(0, 0.9))), 120.001);
    assert_has(
        berth(&["simulate", "-f", "-", "--plugin", "load-aware"], &node("a", 1, 0).to_string())
            .error(),
        "needs a fact named load",
    );
}

#[test]
fn data_locality_prefers_the_cache_and_then_its_rack() {
    let racked = |name, rack| node(name, 1, 0).with("metadata.labels.rack", rack);
    let nodes = [
        racked("far", "2"),
        racked("near", "1"),
        racked("cache", "1").annotated("cached", "coco, imagenet"),
    ];
    let reader = |name| {
        pod(name)
            .with("spec.containers.0.resources.requests.cpu", 1)
            .annotated("berth.dev/datasets", "imagenet")
    };
    for facts in
        [json!([{"name": "datasets", "nodeAnnotation": "cached"}]), config_map_fact("datasets")]
    {
        for (required, expected) in
            [(false, json!(["cache", "near", "far"])), (true, json!(["cache", null, null]))]
        {
            let policy =
                policy("data", "data-locality", json!({"near": ["rack"], "required": required}))
                    .with("spec.facts", facts.clone());
            let rest = [
                policy,
                config_map("datasets", json!({"imagenet": "gone\ncache", "coco": "far"})),
                reader("a"),
                reader("b"),
                reader("c"),
            ];
            assert_eq!(
                column(
                    &offline("simulate", &[&nodes[..], &rest].concat(), &[]).json()["pods"],
                    "node"
                ),
                expected
            );
        }
    }
}

#[test]
fn a_pod_that_maintenance_holds_back_starts_when_the_window_ends() {
    let window = "Sat 22:00-04:00 Europe/Berlin";
    let by_settings = policy(
        "m",
        "maintenance",
        json!({"windows": [{"nodeSelector": {"kubernetes.io/hostname": "a"}, "when": window}]}),
    );
    let by_fact = policy("m", "maintenance", json!({}))
        .with("spec.facts", json!([{"name": "windows", "nodeAnnotation": "closed"}]));
    let start = ["--start", "2027-01-02T20:00:00Z"];
    for policy in [by_settings, by_fact.clone()] {
        let report = simulate(
            &[node("a", 4, 0).annotated("closed", window), policy],
            "early,1,1,0,3599,1\nlate,1,1,0,3600,1",
            &start,
        );
        assert_eq!(column(&report["pods"], "start"), json!([3599, 7 * 3600]));
    }
    let report = simulate(
        &[node("a", 4, 0).annotated("closed", "Sat 1:00-2:00 Berlin"), by_fact],
        "p,1,1,0,0,1",
        &start,
    );
    assert_has(&report["pods"][0]["reason"], "there is no time zone");

    let case = json!({"name": "closed", "time": start[1], "facts": {"windows": [{"node": "a", "value": "19:00-21:00 UTC"}]}, "expect": {"waits": "until 2027-01-02T21:00:00Z"}});
    berth(
        &["plugin", "test", "maintenance", "-f", "-"],
        &json!({"nodes": [{"name": "a"}], "cases": [case]}).to_string(),
    )
    .ok();
}

#[test]
fn a_changed_config_map_reaches_admission_and_wakes_a_waiting_pod_and_a_team_reads_only_its_own() {
    let (daemon, rota) = (Daemon::start(&[]), test_plugin("rota"));
    daemon.berth(&format!("plugin push {rota}")).ok();
    let policies = [("m", "maintenance", "windows"), ("ban", &hash_of(&rota), "banned")].map(
        |(name, plugin, fact)| {
            policy(name, plugin, json!({})).with("spec.facts", config_map_fact(fact))
        },
    );
    daemon.apply(&policies).ok();
    assert_has(
        daemon.berth("rollout status m").ok(),
        "Fact windows cannot be read: configmap/windows not found",
    );
    daemon
        .apply(&[
            config_map("banned", json!({"bad": ""})),
            config_map("windows", json!({"here": "00:00-24:00 UTC"})),
            pod("p"),
        ])
        .ok();
    assert_has(daemon.apply(&[pod("bad")]).error(), "it is banned");
    eventually("the refusal", || daemon.berth("explain p").ok().contains("in maintenance until"));
    daemon.apply(&[config_map("windows", json!({}))]).ok();
    daemon.wait_for("p", "phase", "Succeeded");

    let own = |facts: Value| {
        daemon.apply(&[
            team_policy("team", "own", "maintenance", json!({})).with("spec.facts", facts)
        ])
    };
    assert_has(own(config_map_fact("windows")).error(), "only ConfigMaps of its own namespace");
    assert_has(
        own(json!([{"name": "x", "prometheus": {"query": "up"}}])).stderr,
        "does not allow in policies.facts",
    );
    assert_has(own(json!([{"name": "x"}])).error(), "spec.facts[0]: give one of");
}

#[test]
fn what_was_learned_survives_a_trap_a_swap_and_a_kill_but_not_its_policy() {
    let mut daemon = Daemon::start(&[]);
    let serve = |daemon: &Daemon, letter| {
        let hash = daemon.client.push_plugin(&edition("rota", letter)).unwrap().sha256;
        daemon.apply(&[policy("rota", &hash, json!({})).with("spec.failurePolicy", "Ignore")]).ok();
    };
    let asked = std::cell::Cell::new(0);
    let run_and_ask = |daemon: &Daemon, pod: Value, count: u32| {
        let [name, question] = ["run", "ask"].map(|word| format!("{word}{}", asked.get()));
        asked.set(asked.get() + 1);
        daemon.apply(&[pod.with("metadata.name", &*name)]).ok();
        daemon.wait_for(&name, "phase", "Succeeded");
        daemon.apply(&[crate::support::pod(&question).annotated("rota", "count")]).ok();
        assert_has(
            &daemon.wait_for(&question, "conditions/0/reason", "Unschedulable")["status"],
            &format!(": {count} were given"),
        );
        daemon.berth(&format!("delete pod {question}")).ok();
    };
    serve(&daemon, b'a');
    run_and_ask(&daemon, pod(""), 1);
    run_and_ask(&daemon, pod("").annotated("rota", "trap"), 2);
    serve(&daemon, b'b');
    run_and_ask(&daemon, pod(""), 3);
    // A swap stores it at once.
    serve(&daemon, b'a');
    daemon.restart(Signal::KILL);
    run_and_ask(&daemon, pod(""), 4);
    daemon.restart(Signal::TERM);
    run_and_ask(&daemon, pod(""), 5);
    assert_eq!(daemon.get(Kind::ClusterPolicy, "rota")["status"]["learned"]["plugin"], "rota");
    daemon.berth("delete clusterpolicy rota").ok();
    serve(&daemon, b'a');
    run_and_ask(&daemon, pod(""), 1);
    daemon.stop(Signal::TERM);
    assert_has(daemon.berth("replay").ok(), "in 3 runs. All came out as recorded.");
}
