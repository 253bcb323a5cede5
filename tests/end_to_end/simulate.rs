use crate::support::*;

fn example(path: &str) -> String {
    repository().join("deploy/examples").join(path).display().to_string()
}

/// Hashes change with every compiler.
fn without_hashes(text: &str) -> String {
    let mut parts = text.split("sha256:");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |all, part| format!("{all}sha256:............{}", &part[12..]))
}

fn simulate_table(table: &str) -> Value {
    let nodes = example("cluster/nodes.csv");
    berth(&["simulate", "-f", &nodes, "-f", "-", "--plugin", "binpack", "-o", "json"], table).json()
        ["pods"]
        .take()
}

fn cpu(pod: Value, cores: u32) -> Value {
    pod.with("spec.containers.0.resources.requests.cpu", cores)
}

#[test]
fn the_example_cluster_reads_well() {
    let (cluster, policies) = (example("cluster"), example("local/policies.yaml"));
    let simulate = |flags: &[&str]| {
        berth(&[&["simulate", "-f", &cluster, "-f", &policies], flags].concat(), "").ok()
    };
    insta::assert_snapshot!("summary", without_hashes(&simulate(&[])));
    insta::assert_snapshot!("explanation", without_hashes(&simulate(&["--explain", "infer-2"])));
}

#[test]
fn rows_without_times_stay_and_hold_nobody_up() {
    let pods = simulate_table(
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n\
         huge,1,1,16,1000,\nhalf,1,1,1,500,\nrest,1,1,1,500,\npicky,1,1,2,1000,V100|A100\n",
    );
    assert_eq!(column(&pods, "node"), json!([null, "t4-1", "t4-1", "a100-1"]));
    assert_eq!(column(&pods, "gpus"), json!([[], [0], [0], [0, 1]]));
    assert_eq!(column(&pods, "end"), json!([null, null, null, null]));
    assert_eq!(pods[0]["reason"], "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.");
}

#[test]
fn a_gang_waits_whole_for_the_room_that_a_departure_frees() {
    let pods = simulate_table(
        "name,tenant,submit,duration,pods,cpu_milli,memory_mib,num_gpu\n\
         first,a,0,100,1,1,1,4\ngang,b,10,50.5,2,1,1,4\nsmall,a,20,5,1,1,1,1\n",
    );
    assert_eq!(column(&pods, "name"), json!(["first", "gang-0", "gang-1", "small"]));
    assert_eq!(column(&pods, "group"), json!(["first", "gang", "gang", "small"]));
    assert_eq!(column(&pods, "namespace"), json!(["a", "b", "b", "a"]));
    assert_eq!(column(&pods, "start"), json!([0, 100, 100, 20]));
    assert_eq!(column(&pods, "end"), json!([100, 150.5, 150.5, 25]));
    assert_eq!(column(&pods, "gpus"), json!([[0, 1, 2, 3], [0, 1, 2, 3], [4, 5, 6, 7], [0]]));
}

#[test]
fn weights_decide_between_policies() {
    for (weight, nodes_used) in [(100.0, 1), (0.01, 2)] {
        let objects = [
            node("a", 64, 0),
            node("b", 64, 0),
            cpu(pod("p"), 8),
            cpu(pod("q"), 8),
            policy("pack", "binpack", json!({})).with("spec.weight", weight),
        ];
        let report = offline("simulate", &objects, &["--plugin", "spread"]).json();
        assert_eq!(report["summary"]["nodes_used"], nodes_used);
        assert_eq!(
            column(&report["pods"][1]["decision"]["policies"], "policy"),
            json!(["pack", "spread"])
        );
    }
}

#[test]
fn bound_pods_and_daemons_come_first_and_then_priority() {
    let template = cpu(pod("unused"), 1);
    let objects = [
        node("a", 3, 0),
        node("b", 1, 0).with("spec.taints", json!([{"key": "k", "effect": "NoSchedule"}])),
        cpu(pod("low"), 1),
        cpu(pod("high"), 1).with("spec.priorityClassName", "urgent"),
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}),
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": {"template": template}}),
        cpu(pod("bound"), 1).with("spec.nodeName", "a"),
    ];
    let pods = &offline("simulate", &objects, &[]).json()["pods"];
    assert_eq!(column(pods, "name"), json!(["bound", "agent-a", "low", "high"]));
    assert_eq!(column(pods, "node"), json!(["a", "a", null, "a"]));
}

#[test]
fn a_sidecar_is_sized_and_counted() {
    let objects = [
        node("a", 3, 0),
        pod("p"),
        pod("q"),
        policy("logs", "sidecar", json!({"sidecars": [{"container": {"name": "ship"}}]})),
        policy("a-sizes", "resources", json!({"defaults": {"cpu": 1}})),
    ];
    let pods = &offline("simulate", &objects, &[]).json()["pods"];
    assert_eq!(column(pods, "requests/cpu"), json!([2000, 2000]));
    assert_eq!(column(pods, "node"), json!(["a", null]));
}

#[test]
fn one_seed_gives_one_result() {
    let cluster = example("cluster");
    let run = |seed| {
        let flags = ["--plugin", "binpack", "--fill-gpus", "300", "-o", "json", "--seed", seed];
        berth(&[&["simulate", "-f", &cluster][..], &flags].concat(), "").json()["pods"].take()
    };
    assert_eq!(run("1"), run("1"));
    assert_ne!(run("1"), run("2"));
}

#[test]
fn a_policy_that_does_not_load_stops_the_run() {
    let typo = policy("pack", "binpack", json!({"cpus": 1}));
    assert_has(
        offline("simulate", &[typo], &[]).error(),
        "policy pack: the plugin rejects its settings: cpus: unknown field",
    );
    assert_has(
        offline("simulate", &[pod("p")], &["--plugin", "binpak"]).error(),
        "there are accelerator, binpack, ",
    );
}

#[test]
fn a_count_of_replicas_past_the_limit_is_refused() {
    let spec = json!({"replicas": 4_000_000_000u32, "template": pod("p")});
    let flood = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec});
    assert_has(offline("simulate", &[flood], &[]).error(), "more than 1000000 pods");
}
