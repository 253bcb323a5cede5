//! The hard cases of a busy cluster, each beside an easy one of the same size.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::rig::{cpu_seconds, peak_mib, start_berth, time_bindings};
use super::{Row, Target, median, rounds, row};
use crate::cluster::hooked::*;

const NODE_COUNT: usize = 1000;
const GANG_SIZE: usize = 4000;
const PLANTED_GANGS: u64 = 200;
const HOST: &str = "kubernetes.io/hostname";

fn nodes(cpu: u32) -> Vec<Value> {
    (0..NODE_COUNT).map(|at| cluster_node(&format!("n{at}"), cpu)).collect()
}

fn priority_class(name: &str, value: u32) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})
}

fn running(number: usize) -> Value {
    berth_pod(&format!("running-{number}"), 1)
        .with("spec.nodeName", format!("n{}", number % NODE_COUNT))
}

/// A whole run of `berth simulate`.
pub(super) struct Simulation {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub output: Vec<u8>,
}

pub(super) fn run_simulation(input: &Path, flags: &[&str]) -> Simulation {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(BERTH);
    command
        .args(["simulate", "-o=json", "-f"])
        .arg(input)
        .args(flags)
        .env("BERTH_DATA_DIR", common_data_dir());
    let mut process = Process(command.stdout(output.reopen().unwrap()).spawn().unwrap());
    let mut peak = 0.0;
    // Until it is reaped, a process that has ended still shows its times.
    while let Some(so_far) = peak_mib(&process) {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(5));
    }
    let cpu_seconds = cpu_seconds(&process);
    assert!(process.0.wait().unwrap().success());
    Simulation { cpu_seconds, peak_mib: peak, output: std::fs::read(output).unwrap() }
}

/// The CPU seconds, and the summary.
fn simulate(objects: &[Value], flags: &[&str]) -> (f64, Value) {
    let input = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&input, json!(objects).to_string()).unwrap();
    let run = run_simulation(input.path(), flags);
    (run.cpu_seconds, serde_json::from_slice::<Value>(&run.output).unwrap()["summary"].take())
}

/// The CPU of a hard run beside an easy one. `pending` is how many pods the hard one must leave.
fn beside(measure: &str, runs: [(&[Value], &[&str]); 2], pending: usize, most: f64) -> Row {
    let all = Vec::from_iter(
        (0..rounds()).map(|_| runs.map(|(objects, flags)| simulate(objects, flags))),
    );
    assert_eq!(all[0][0].1["pending"], pending, "{measure}");
    let [hard, easy] = [0, 1].map(|side| median(all.iter().map(|round| round[side].0)));
    row(measure, "s", hard, easy, Target::AtMost(most))
}

/// Nodes of mixed sizes and models, each filled with pods of random roles, which are one gang.
fn planted_gang(seed: u64) -> Vec<Value> {
    let mut random = Rng::with_seed(seed);
    let role = |_| {
        (
            random.u32(1..17),
            random.u32(..5),
            random.choice([None, None, Some("a"), Some("b")]).unwrap(),
        )
    };
    let roles = Vec::from_iter((0..2 + seed % 3).map(role));
    let (mut objects, mut pods) = (Vec::new(), Vec::new());
    for at in 0..random.usize(4..40) {
        let (mut cpu, mut gpus, model) =
            (16 * random.u32(1..5), 4 * random.u32(..3), ["a", "b"][at % 2]);
        objects.push(node(&format!("n{at}"), cpu, gpus).with("metadata.labels.model", model));
        for _ in 0..12 {
            let role = random.usize(..roles.len());
            let (its_cpu, its_gpus, its_model) = roles[role];
            if its_cpu <= cpu && its_gpus <= gpus && its_model.is_none_or(|own| own == model) {
                (cpu, gpus) = (cpu - its_cpu, gpus - its_gpus);
                let pod = berth_pod(&format!("p{}", pods.len()), its_cpu)
                    .with("spec.containers.0.resources.limits", json!({"nvidia.com/gpu": its_gpus}))
                    .with("spec.nodeSelector", json!(its_model.map(|own| json!({"model": own}))));
                pods.push(pod.annotated("berth.dev/gang-role", &format!("role-{role}")));
            }
        }
    }
    random.shuffle(&mut pods);
    objects.extend(pods.iter().map(|pod| in_gang(pod.clone(), "g", pods.len())));
    objects
}

fn planted_gangs() -> Row {
    let plugins = [&[][..], &["--plugin=binpack"], &["--plugin=spread"], &["--plugin=topology"]];
    let starts = |seed: &u64| {
        let report =
            offline("simulate", &planted_gang(*seed), plugins[*seed as usize % plugins.len()])
                .json();
        report["summary"]["pending"] == 0
    };
    let started = (0..PLANTED_GANGS).filter(starts).count();
    let measure = "Random gangs that start, beside those that fit by construction";
    row(measure, "", started as f64, PLANTED_GANGS as f64, Target::AtLeast(1.0))
}

fn members(is_gang: bool) -> Vec<Value> {
    let pods = (0..GANG_SIZE).map(|rank| berth_pod(&format!("rank-{rank}"), 1));
    pods.map(|pod| if is_gang { in_gang(pod, "g", GANG_SIZE) } else { pod }).collect()
}

fn large_gang() -> Row {
    let [gang, singly] = [true, false].map(|is_gang| [nodes(8), members(is_gang)].concat());
    let flags = &["--plugin=binpack"][..];
    beside(
        "CPU for a gang of 4,000, beside the same pods singly",
        [(&gang, flags), (&singly, flags)],
        0,
        3.0,
    )
}

/// 8,000 pods that fill the nodes, and 500 disruption budgets that each let one of theirs go.
fn full_cluster() -> (Vec<Value>, Vec<Value>) {
    let app = |number: usize| format!("app-{}", number % 500);
    let pods = (0..8 * NODE_COUNT)
        .map(|number| running(number).with("metadata.labels.app", app(number / 3)));
    let budget = |number: usize| {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": app(number)}}});
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app(number)}, "spec": spec})
    };
    (pods.collect(), (0..500).map(budget).collect())
}

fn preemptors() -> Vec<Value> {
    (0..50)
        .map(|at| berth_pod(&format!("urgent-{at}"), 2).with("spec.priorityClassName", "high"))
        .collect()
}

fn preemption() -> Row {
    let (pods, budgets) = full_cluster();
    let calm = [nodes(8), pods, budgets, vec![priority_class("high", 100)]].concat();
    let contested = [calm.clone(), preemptors()].concat();
    beside("CPU with 50 preemptors, beside none", [(&contested, &[]), (&calm, &[])], 100, 3.0)
}

/// Each node has one pod that the waiting ones could evict, which is not enough.
fn hopeless_waiters() -> Row {
    let with_class = |pod: Value, class: &str| pod.with("spec.priorityClassName", class);
    let high = (0..7 * NODE_COUNT).map(|number| with_class(running(number), "high"));
    let low = (7 * NODE_COUNT + 30..8 * NODE_COUNT).map(running);
    let ending = (1..=30).map(|at| {
        let container =
            json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": 1}}});
        task(&format!("ending-{at}"), 1, container)
            .annotated("berth.dev/duration", &format!("{}s", 60 * at))
    });
    let waiting = (0..500).map(|at| {
        let pod = with_class(berth_pod(&format!("waiting-{at}"), 4), "middle");
        pod.with("spec.containers.0.resources.requests.memory", format!("{}Mi", 100 + at))
    });
    let classes = [priority_class("high", 100), priority_class("middle", 50)];
    let objects = Vec::from_iter(
        nodes(8).into_iter().chain(classes).chain(high).chain(low).chain(ending).chain(waiting),
    );
    let measure = "CPU for 500 waiting pods and 30 ends that help none, beside preemption off";
    beside(measure, [(&objects, &[]), (&objects, &["--preemption=off"])], 500, 3.0)
}

fn many_tenants() -> Row {
    let [many, few] = [1000, 100].map(|count: usize| {
        let team = |number: usize| format!("team-{}", number % count);
        let tenants =
            (0..count).map(|at| tenant(&team(at), json!({"guaranteed": {"cpu": 8000 / count}})));
        let pods = (0..10_000)
            .map(|at| berth_pod(&format!("p{at}"), 1).with("metadata.namespace", team(at)));
        Vec::from_iter(nodes(16).into_iter().chain(tenants).chain(pods))
    });
    beside("CPU for 10,000 pods of 1,000 tenants, beside 100", [(&many, &[]), (&few, &[])], 0, 3.0)
}

/// 10 divisions of 3 departments of 4 groups of 7 teams make 1,000 tenants.
fn deep_tree() -> Row {
    let [deep, flat] = [&[10, 3, 4, 7][..], &[10]].map(|widths| {
        let (mut tenants, mut level) = (Vec::new(), vec![String::from("t")]);
        for (depth, width) in widths.iter().enumerate() {
            let guaranteed = 8400 / (level.len() * width);
            let mut below = Vec::new();
            for (parent, at) in level.iter().flat_map(|own| (0..*width).map(move |at| (own, at))) {
                let name = format!("{parent}-{at}");
                let spec = json!({"parent": (depth > 0).then_some(parent), "guaranteed": {"cpu": guaranteed}, "limit": {"cpu": 2 * guaranteed}});
                tenants.push(tenant(&name, spec));
                below.push(name);
            }
            level = below;
        }
        let pods = (0..10_000).map(|at| {
            berth_pod(&format!("p{at}"), 1).with("metadata.namespace", &*level[at % level.len()])
        });
        Vec::from_iter(nodes(16).into_iter().chain(tenants).chain(pods))
    });
    let measure = "CPU for 10,000 pods of 1,000 tenants four deep, beside 10 flat ones";
    beside(measure, [(&deep, &[]), (&flat, &[])], 0, 2.0)
}

fn many_affinity_terms() -> Row {
    let [many, few] = [10_000, 1000].map(|count: usize| {
        let pod = |at: usize| {
            let key = format!("job-{at}");
            let selector = json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
            let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector, "topologyKey": HOST}]});
            berth_pod(&key, 1).with("metadata.labels", json!({&key: ""})).with("spec.affinity.podAntiAffinity", apart)
        };
        Vec::from_iter(nodes(16).into_iter().chain((0..count).map(pod)))
    });
    let measure = "CPU for 10,000 pods with distinct `Exists` terms, beside 1,000";
    beside(measure, [(&many, &[]), (&few, &[])], 0, 10.0)
}

pub fn simulated() -> Vec<Row> {
    vec![
        planted_gangs(),
        large_gang(),
        preemption(),
        hopeless_waiters(),
        many_tenants(),
        deep_tree(),
        many_affinity_terms(),
    ]
}

/// The longest that `probe` takes, in seconds, while `work` runs.
fn longest_during(probe: impl Fn(usize) + Sync, work: impl FnOnce()) -> f64 {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let probing = scope.spawn(|| {
            let times = (0..).take_while(|_| !is_over.load(Ordering::Relaxed)).map(|number| {
                std::thread::sleep(Duration::from_millis(20));
                let began = Instant::now();
                probe(number);
                began.elapsed().as_secs_f64()
            });
            times.fold(0.0, f64::max)
        });
        work();
        is_over.store(true, Ordering::Relaxed);
        probing.join().unwrap()
    })
}

/// From its creation to its binding, while the gang's last member comes and all of them are bound.
fn wait_beside_a_large_gang() -> f64 {
    let cluster = Cluster::start().unwrap();
    cluster.create_all(NODES, &nodes(8));
    cluster.apply(&[
        namespace("other"),
        tenant("other", json!({})),
        policy("pack", "binpack", json!({})),
    ]);
    let mut gang = members(true);
    let last = gang.pop().unwrap();
    cluster.create_all(PODS, &gang);
    let _berth = start_berth(&cluster);
    until_none_are_left("members without a condition", || {
        cluster.items(PODS).iter().filter(|pod| pod["status"]["conditions"].is_null()).count()
    });
    let others = "/api/v1/namespaces/other/pods";
    let probe = |number: usize| {
        cluster.post(others, berth_pod(&format!("p{number}"), 1));
        eventually("the other team's pod", || {
            cluster.get(&format!("{others}/p{number}"))["spec"]["nodeName"].is_string()
        });
    };
    longest_during(probe, || drop(time_bindings(&cluster, GANG_SIZE, || cluster.post(PODS, last))))
}

/// Of both probes and a pod's admission together, until every preemptor has its victims.
fn stall_beside_preemptors() -> f64 {
    let cluster = Cluster::start().unwrap();
    let (pods, budgets) = full_cluster();
    cluster.create_all(NODES, &nodes(8));
    cluster.create_all(PODS, &pods);
    cluster.apply(&[priority_class("high", 100)]);
    let path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    for budget in budgets {
        let name = cluster.post(path, budget)["metadata"]["name"].take();
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 16, "desiredHealthy": 15, "expectedPods": 16});
        cluster
            .patch(&format!("{path}/{}/status", name.as_str().unwrap()), json!({"status": status}));
    }
    let berth = cluster.hooked("--lease-duration=60s");
    cluster.enforce(&[policy("guard", "guardrails", json!({}))]);
    let probe = |_| {
        assert_eq!(
            [berth.replica.fetch("/healthz", "").0, berth.replica.fetch("/readyz", "").0],
            [200; 2]
        );
        cluster.try_pod(&berth_pod("probe", 1)).unwrap();
    };
    longest_during(probe, || {
        for pod in preemptors() {
            cluster.post(PODS, pod);
        }
        for at in 0..50 {
            cluster.waits(&format!("urgent-{at}"), "It waits for preempted pods to leave.");
        }
    })
}

pub fn live() -> Vec<Row> {
    let beside_a_second = |measure: &str, run: fn() -> f64| {
        row(measure, "s", median((0..rounds()).map(|_| run())), 1.0, Target::AtMost(1.0))
    };
    vec![
        beside_a_second(
            "Another team's longest wait during the gang of 4,000, beside a second",
            wait_beside_a_large_gang,
        ),
        beside_a_second(
            "The slowest probes and admission during the 50 preemptors, beside a second",
            stall_beside_preemptors,
        ),
    ]
}
