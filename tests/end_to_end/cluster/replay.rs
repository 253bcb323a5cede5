//! A cluster's journal and its snapshot.

use super::hooked::*;

fn replay(cluster: &Cluster, flags: &str) -> Value {
    let ran = cluster.shell(&format!("berth replay data/journal.db -o json {flags}"));
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.json()
}

/// `make drills` runs the larger size.
const POD_COUNT: usize = if IS_MEASURED { 10_000 } else { 2000 };

#[test]
fn thousands_of_decisions_are_reproduced_across_a_swap_and_a_restart_with_a_plugin_that_learns() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&Vec::from_iter(
        (0..100).map(|number| cluster_node(&format!("n{number}"), 200 + number)),
    ));
    let [first, second] = [b'a', b'b']
        .map(|letter| policy("rota", &cluster.push(edition("rota", letter)), json!({})));
    let replica = cluster.berth("--lease-duration=60s");
    cluster.enforce(&[first, policy("pack", "binpack", json!({}))]);
    let pods = Vec::from_iter(
        (0..POD_COUNT as u32).map(|number| berth_pod(&format!("p{number}"), number % 3)),
    );
    let (quarter, half, restart) = (POD_COUNT / 4, POD_COUNT / 2, POD_COUNT * 6 / 10);
    cluster.post_all(&pods[..quarter]);
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.enforce(&[second]));
        cluster.post_all(&pods[quarter..half]);
    });
    replica.stop();
    cluster.post_all(&pods[half..restart]);
    let replica = cluster.berth("--lease-duration=60s");
    cluster.post_all(&pods[restart..]);
    cluster.wait_until_all_are_bound();
    cluster.post(PODS, berth_pod("ask", 0).annotated("rota", "count"));
    cluster.waits("ask", " were given");
    let given: String = cluster.pod("ask")["status"]["conditions"][0]["message"]
        .as_str()
        .unwrap()
        .rsplit(' ')
        .nth(2)
        .unwrap()
        .into();
    assert!(given.parse::<usize>().unwrap() > POD_COUNT - 100, "{given}");
    replica.stop();

    let found = replay(&cluster, "");
    assert!(found["decisions"].as_u64() > Some(POD_COUNT as u64), "{found:#}");
    assert_eq!(
        [&found["differing"], &found["runs"], &json!(found["plugins"].as_array().unwrap().len())],
        [0, 2, 3]
    );
}

#[test]
fn a_segment_from_the_middle_of_gangs_preemption_and_a_teams_plugin_replays_by_itself() {
    let Some(cluster) = Cluster::start() else { return };
    let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10});
    cluster.apply(&[namespace("team"), tenant("team", json!({"policies": {"cpu": 1}})), urgent]);
    cluster.apply(&Vec::from_iter((0..6).map(|number| cluster_node(&format!("n{number}"), 8))));
    let (rota, hooked) =
        (cluster.push(edition("rota", b'a')), cluster.hooked("--journal-size=2Mi --hold-after=1s"));
    cluster.enforce(&[
        team_policy("team", "own", &rota, json!({})),
        policy("rota", &rota, json!({})),
        shipper(json!({"requests": {"cpu": "100m"}})),
    ]);
    let (mut random, mut paths) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..250 {
        let (space, size, is_urgent) = (
            ["default", "team"][random.usize(..2)],
            [1, 1, 3][random.usize(..3)],
            random.u8(..5) == 0,
        );
        for member in 0..size {
            let mut pod = berth_pod(&format!("p{round}-{member}"), 1 + round % 3)
                .with("spec.terminationGracePeriodSeconds", 0);
            pod["spec"]["priorityClassName"] = is_urgent.then_some("urgent").into();
            pod = if round % 23 == 0 { pod.annotated("rota", "trap") } else { pod };
            let collection = format!("/api/v1/namespaces/{space}/pods");
            cluster.post(
                &collection,
                if size > 1 { in_gang(pod, &format!("g{round}"), size) } else { pod },
            );
            paths.push(format!("{collection}/p{round}-{member}"));
        }
        while paths.len() > 40 {
            cluster.call("DELETE", &paths.remove(random.usize(..10)), &Value::Null).ok();
        }
    }
    hooked.replica.stop();
    let (whole, last) = (replay(&cluster, ""), replay(&cluster, "--since now"));
    assert!(
        whole["decisions"].as_u64() > Some(50)
            && whole["admissions"].as_u64() > Some(50)
            && whole["admissions"].as_u64() < Some(700),
        "{whole:#}"
    );
    assert!(last["from"] != whole["from"], "{last:#}");
    cluster.write("same.json", shipper(json!({"requests": {"cpu": "100m"}})));
    assert_eq!(replay(&cluster, "--against same.json")["changes"], json!([]));
    assert_has(replay(&cluster, "--without logs")["changes"].take(), "injection");
    assert!(std::fs::metadata(cluster.path("data/journal.db")).unwrap().len() < 4 << 20);
}

#[test]
fn a_snapshot_simulates_as_the_cluster_stands_and_holds_no_secret() {
    let Some(cluster) = Cluster::start() else { return };
    let sidecar = json!({"name": "ship", "image": "shipper", "args": ["hunter2"], "env": [{"name": "KEY", "value": "hunter2"}]});
    let secretive = |name| {
        let env = json!([{"name": "KEY", "value": "hunter2"}]);
        berth_pod(name, 3)
            .with("spec.containers.0.env", env)
            .with("spec.containers.0.command", json!(["hunter2"]))
            .annotated("token", "hunter2")
    };
    cluster.apply(&[
        cluster_node("a", 4),
        cluster_node("b", 4).annotated("closed", "00:00-24:00 UTC"),
        config_map("other", json!({"key": "hunter2"})),
    ]);
    let _hooked = cluster.hooked("");
    cluster.enforce(&[
        policy("m", "maintenance", json!({}))
            .with("spec.facts", json!([{"name": "windows", "nodeAnnotation": "closed"}])),
        policy("env", "env", json!({"env": {"MORE": "hunter2"}})),
        policy("logs", "sidecar", json!({"sidecars": [{"container": sidecar}]})),
    ]);
    cluster.apply(&[secretive("runs")]);
    cluster.node_of("runs");
    cluster.apply(&[secretive("waits")]);
    cluster.waits("waits", "in maintenance");
    assert!(!cluster.shell("berth snapshot").ok().contains("hunter2"));
    cluster.shell("berth snapshot copy").ok();
    let nodes =
        |flags: &str| cluster.shell(&format!("berth simulate -f copy -o json {flags}")).json();
    assert_eq!(column(&nodes("--start now")["pods"], "node"), json!(["a", null]));
    assert_eq!(column(&nodes("--without m")["changes"], "after"), json!(["b"]));
}
