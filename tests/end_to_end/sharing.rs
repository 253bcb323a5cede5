//! Tenants, gangs and preemption in the simulator and in local mode.

use berth_objects::Kind;

use crate::support::*;

/// The objects and a table of pods, with the given columns after those that every table has.
fn simulate(objects: &[Value], rows: &str, flags: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&file, json!(objects).to_string()).unwrap();
    let table = format!(
        "name,tenant,submit,duration,pods,num_gpu,cpu_milli,memory_mib\n{}",
        rows.replace(' ', ",0,0\n") + ",0,0"
    );
    berth(&[&["simulate", "-f", "-", "-f", file.path().to_str().unwrap()], flags].concat(), &table)
}

fn asking(name: &str, cpu: u32) -> Value {
    pod(name).with("spec.containers.0.resources.requests.cpu", cpu)
}

#[test]
fn a_guarantee_is_taken_back_and_the_summary_shows_waits_and_shares() {
    let objects = [
        node("a", 8, 4),
        node("b", 8, 4),
        tenant("owner", json!({"guaranteed": {"nvidia.com/gpu": 4}})),
        tenant("guest", json!({})),
    ];
    let rows = "long,guest,0,1000,1,4 later,guest,10,1000,1,4 claim,owner,100,400,2,2";
    let report = simulate(&objects, rows, &["-o", "json"]).json();
    let attempts = Vec::from_iter(report["pods"].as_array().unwrap().iter().map(|pod| {
        format!("{} {} {}-{}", pod["name"], pod["attempt"], pod["start"], pod["end"])
            .replace('"', "")
    }));
    assert_eq!(
        attempts,
        [
            "long 1 0-1000",
            "later 1 10-100",
            "claim-0 1 100-500",
            "claim-1 1 100-500",
            "later 2 500-1500"
        ]
    );
    assert_eq!(
        report["pods"][1]["reason"],
        "preempted to restore the guarantee of tenant owner; it needs 4 nvidia.com/gpu"
    );
    assert_eq!(
        report["summary"]["timeline"][10],
        json!({"time": 150, "cpu_percent": 0.0, "memory_percent": 0.0, "gpu_percent": 100.0, "waiting": 1.0, "share_percent": {"guest": 50.0, "owner": 50.0}})
    );
    insta::assert_snapshot!(simulate(&objects, rows, &[]).ok());

    let start = |flags: &[&str]| {
        simulate(&objects, rows, &[flags, &["-o", "json"]].concat()).json()["pods"][2]["start"]
            .take()
    };
    assert_eq!(
        [
            start(&["--min-run-time=5m"]),
            start(&["--preemption=report"]),
            start(&["--preemption=off"])
        ],
        [300, 1000, 1000]
    );
}

#[test]
fn a_hold_begins_on_time_although_nothing_else_happens_then() {
    let owner = tenant("owner", json!({"guaranteed": {"nvidia.com/gpu": 4}}));
    let objects = [node("big", 8, 8), node("small", 8, 3), owner, tenant("guest", json!({}))];
    let rows = "first,guest,0,500,1,4 large,guest,1,100,1,8 pair,owner,100,1000,2,1";
    let flags = ["--hold-after=10s", "--plugin=spread", "-o=json"];
    let report = simulate(&objects, rows, &flags).json();
    assert_eq!([&report["pods"][2]["node"], &report["pods"][3]["node"]], ["small"; 2]);
    assert_eq!(report["pods"][1]["start"], 500);
}

#[test]
fn topology_keeps_a_gang_in_one_rack_and_preemption_clears_one() {
    let racked = |name: &str| node(name, 8, 2).with("metadata.labels.rack", &name[..1]);
    let mut objects = Vec::from(["a1", "a2", "b1", "b2", "c1"].map(racked));
    objects.extend([
        policy("near", "topology", json!({"required": ["rack"]})),
        tenant("owner", json!({"guaranteed": {"nvidia.com/gpu": 4}})),
    ]);
    for (name, on, priority) in [("dear", "a1", 5), ("cheap", "b2", 0)] {
        objects.push(
            asking(name, 0)
                .with("spec.nodeName", on)
                .with("spec.priority", priority)
                .annotated("berth.dev/gpus", "1"),
        );
    }
    let pods = |rows: &str| simulate(&objects, rows, &["-o", "json"]).json()["pods"].take();

    let waiting = pods("g,guest,0,,2,2");
    assert_eq!(
        waiting[2]["reason"],
        "policy near refused the gang: no one rack has room for all of its pods"
    );
    let reclaimed = pods("g,owner,0,,2,2");
    assert_eq!(column(&reclaimed, "preempted"), json!([false, true, false, false, false]));
    assert_eq!([2, 3].map(|at| &reclaimed[at]["node"].as_str().unwrap()[..1]), ["b", "b"]);
}

#[test]
fn a_gangs_plan_must_suit_every_policy_that_plans() {
    let placed = |name: &str| {
        node(name, 8, 1).with("metadata.labels", json!({"zone": name[..1], "rack": name[1..2]}))
    };
    let mut objects = Vec::from(["ax1", "bx2", "bx3", "by4"].map(placed));
    objects.extend([
        policy("racks", "topology", json!({"preferred": ["rack"]})).with("spec.weight", 9),
        team_policy("team", "zones", "topology", json!({"required": ["zone"]})),
    ]);
    let pods = |rows: &str| simulate(&objects, rows, &["-o", "json"]).json()["pods"].take();
    let nodes = |rows: &str| {
        let mut names: Vec<String> = serde_json::from_value(column(&pods(rows), "node")).unwrap();
        names.sort();
        names
    };
    assert_eq!(nodes("g,other,0,,3,1"), ["ax1", "bx2", "bx3"]);
    assert_eq!(nodes("g,team,0,,3,1"), ["bx2", "bx3", "by4"]);
    assert_has(&pods("g,team,0,,4,1")[0]["reason"], "policy team/zones refused the gang");
}

#[test]
fn manifests_name_gangs_in_three_ways_and_slips_are_errors() {
    let pod_group = |api: &str| json!({"apiVersion": api, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": {"minMember": 3}});
    type Join = fn(Value) -> Value;
    let ways: [(Value, Join); 3] = [
        (json!([]), |pod| in_gang(pod, "g", 3)),
        (pod_group("scheduling.x-k8s.io/v1alpha1"), |pod| {
            pod.with("metadata.labels", json!({"scheduling.x-k8s.io/pod-group": "g"}))
        }),
        (pod_group("scheduling.volcano.sh/v1beta1"), |pod| {
            pod.annotated("scheduling.k8s.io/group-name", "g")
        }),
    ];
    for (declaration, join) in ways {
        for (cores, placed) in [(2, 0), (3, 3)] {
            let objects = [
                &["x", "y", "z"].map(|name| join(asking(name, 1)))[..],
                &[declaration.clone(), node("n", cores, 0)],
            ]
            .concat();
            assert_eq!(offline("simulate", &objects, &[]).json()["summary"]["placed"], placed);
        }
    }
    for (object, error) in [
        (pod("p").annotated("berth.dev/gang", "g"), "a gang needs both"),
        (pod("p").with("metadata.labels", json!({"berth.dev/gang": "g"})), "as an annotation"),
        (pod("p").annotated("scheduling.x-k8s.io/pod-group", "g"), "as a label"),
        (pod("p").annotated("berth.dev/gang-role-size", "2"), "needs a gang"),
        (pod("p").annotated("berth.dev/gang-rolesize", "2"), "write `berth.dev/gang-role-size`"),
        (in_gang(pod("p"), "g", 0), "not a number of pods"),
        (tenant("t", json!({"limit": {"gpu": 1}})), "spec.limit: \"gpu\" is not a resource"),
        (tenant("t", json!({"limits": {}})), "write `limit`"),
        (tenant("t", json!({"guaranteed": {"cpu": 2}, "limit": {"cpu": 1}})), "above the limit"),
    ] {
        assert_has(offline("simulate", &[object], &[]).error(), error);
    }
}

#[test]
fn a_local_daemon_keeps_limits_starts_gangs_whole_and_preempts() {
    let mut daemon = Daemon::start(&[]);
    let sleeper = |name: &str, cpu: u32| {
        shell_pod(name, "sleep 600").with("spec.containers.0.resources.requests.cpu", cpu)
    };
    daemon
        .apply(&[
            tenant("default", json!({"limit": {"cpu": 3}})),
            in_gang(sleeper("g0", 1), "g", 2),
            sleeper("alone", 2),
        ])
        .ok();
    daemon.wait_for("alone", "phase", "Running");
    daemon.apply(&[in_gang(sleeper("g1", 1), "g", 2)]).ok();
    daemon.restart(rustix::process::Signal::KILL);
    let queue = || daemon.berth("get queue -o json").json()["items"].take();
    eventually("the reason", || {
        column(&queue(), "waits_for")
            == json!(vec![
                "tenant default would pass its limit of cpu: it uses 2 of 3, and this needs 2";
                2
            ])
    });
    assert_eq!(column(&queue(), "place"), json!([1, 1]));
    let status = daemon.get(Kind::Tenant, "default")["status"].take();
    assert_eq!([&status["used"]["cpu"], &status["waiting"]["pods"]], ["2", "2"]);

    daemon.apply(&[sleeper("urgent", 2).with("spec.priority", 5)]).ok();
    daemon.wait_for("urgent", "phase", "Running");
    daemon.berth("delete tenant default").ok();
    daemon.wait_for("g1", "phase", "Running");
    eventually("the victim to go", || {
        column(&json!(daemon.pods()), "metadata/name") == json!(["g0", "g1", "urgent"])
    });
}

#[test]
fn a_tenant_that_cannot_work_as_written_says_why_and_is_not_refused() {
    let daemon = Daemon::start(&[]);
    let cpu = |count: u32| json!({"cpu": count});
    let tenants = [
        (
            "department",
            json!({"guaranteed": cpu(1), "nodeSelector": {"pool": "a"}}),
            "Ready InForce",
        ),
        ("orphan", json!({"parent": "absent"}), "Ready MissingParent"),
        ("loop", json!({"parent": "loop"}), "Ready Cycle"),
        (
            "elsewhere",
            json!({"parent": "department", "nodeSelector": {"pool": "b"}}),
            "Ready PoolConflict",
        ),
        (
            "greedy",
            json!({"parent": "department", "guaranteed": cpu(2)}),
            "Attainable ExceedsParent",
        ),
        ("huge", json!({"guaranteed": cpu(1000)}), "Attainable ExceedsCluster"),
        ("model", json!({"limit": {"nvidia.com/h100": 8}}), "Attainable UnknownResource"),
        ("taker", json!({"queues": [{"name": "q", "namespace": "huge"}]}), "Ready QueueTaken"),
    ];
    daemon.apply(&tenants.each_ref().map(|(name, spec, _)| tenant(name, spec.clone()))).ok();
    for (name, _, wanted) in tenants {
        let conditions = daemon.get(Kind::Tenant, name)["status"]["conditions"].take();
        let said = |own: &Value| format!("{} {}", own["type"], own["reason"]).replace('"', "");
        assert!(
            conditions.as_array().unwrap().iter().any(|own| said(own) == wanted),
            "{name}: {conditions}"
        );
    }
    assert_has(
        daemon.berth("get tenants").ok(),
        "no node has nvidia.com/h100; for one model of GPU, use a flavor",
    );
}

#[test]
fn a_departments_policy_acts_on_its_teams_and_its_grant_bounds_theirs() {
    let variable = |name: &str| json!({"env": {name: "1"}});
    let objects = [
        tenant("department", json!({"policies": {"sources": ["env"]}})),
        tenant("team", json!({"parent": "department"})),
        tenant("other", json!({})),
        team_policy("department", "shared", "env", variable("SHARED")),
        pod("inside").with("metadata.namespace", "team"),
        pod("outside").with("metadata.namespace", "other"),
    ];
    let admitted = offline("admit", &objects, &[]).json()["items"].take();
    let variables = |at: usize| column(&admitted[at]["spec"]["containers"], "env");
    assert_eq!(
        [variables(0), variables(1)],
        [json!([[{"name": "SHARED", "value": "1"}]]), json!([null])]
    );
    let refused = offline(
        "admit",
        &[&objects[..], &[team_policy("team", "own", "binpack", json!({}))]].concat(),
        &[],
    );
    assert_has(refused.stderr, "tenant department");
}
