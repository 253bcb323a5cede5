//! The decision alone: filtering, scoring every node that passes, choosing and reserving.

#[path = "../../../plugins/binpack/src/lib.rs"]
mod binpack;

use std::sync::Arc;
use std::time::Instant;

use berth_engine::{Change, Engine, Inventory, Opinion, Pod, PolicyRef, Ranking, Step, Verdict};
use berth_objects::{LivePod, parse_node};
use berth_policy::{Loader, PolicySet, Scheduler};
use berth_policy_kinds::Policy;
use berth_sandbox::Sandbox;
use berth_sdk::bindings::{lifecycle, nodes, place, types};
use berth_sdk::guest::{Component, Guest, Slot};

use super::rig::*;
use super::{Row, Target, median, rounds, row};
use crate::cluster::hooked::*;

const RUNNING: usize = 50_000;
const APPS: usize = 500;
/// Of each kind, on the API server and in this process.
const LIVE_PODS: usize = 200;
const PODS_IN_PROCESS: usize = 2000;

/// One of an app that has a hundred running.
fn member(stem: &str, number: usize) -> Value {
    let own = sized_pod(stem, number).with("metadata.labels.app", format!("app-{}", number % APPS));
    let selector = json!({"matchLabels": own["metadata"]["labels"]});
    let apart = json!([{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]);
    match stem {
        "apart" => own.with("spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution", apart),
        "spread" => own.with("spec.topologySpreadConstraints", json!([{"labelSelector": selector, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}])),
        _ => own,
    }
}

/// Ten on each node. A tenth of the apps keep their pods apart.
fn running() -> Vec<Value> {
    let one = |number: usize| {
        let own = member(if number.is_multiple_of(10) { "apart" } else { "plain" }, number)
            .with("metadata.name", format!("running-{number}"));
        own.with("spec.nodeName", format!("n{}", (number / 10 + number / APPS) % NODE_COUNT))
            .with("spec.containers.0.resources.requests", json!({"cpu": 1, "memory": "1Gi"}))
    };
    (0..RUNNING).map(one).collect()
}

pub fn engine_pod(object: &Value) -> (Arc<Pod>, Option<String>) {
    let LivePod { pod, node, .. } = LivePod::parse(object).unwrap();
    (Pod { uid: pod.name.clone(), ..Pod::clone(&pod) }.into(), node)
}

fn engine(running: &[Value]) -> Engine {
    let mut engine = Engine::new(0);
    nodes().iter().for_each(|each| engine.set_node(parse_node(each).unwrap()));
    running
        .iter()
        .map(engine_pod)
        .for_each(|(pod, node)| engine.apply(Change::Restore(pod, node.unwrap(), None)));
    engine
}

/// Mean microseconds, after a first pod that warms it up.
fn time_each(stem: &str, mut decide: impl FnMut(Arc<Pod>) -> bool) -> f64 {
    let mut pods =
        Vec::from_iter((0..=PODS_IN_PROCESS).map(|number| engine_pod(&member(stem, number)).0))
            .into_iter();
    decide(pods.next().unwrap());
    let began = Instant::now();
    assert!(pods.all(decide));
    began.elapsed().as_secs_f64() * 1e6 / PODS_IN_PROCESS as f64
}

/// With one policy, if there is a component.
pub fn scheduler(engine: Engine, component: Option<&[u8]>, settings: Value) -> Scheduler {
    let cache = common_data_dir().join("cache");
    let sandbox = Sandbox::new(BERTH.into(), Some(&cache), Default::default()).unwrap();
    let (mut loader, mut policies) =
        (Loader::new(sandbox, Default::default()), PolicySet::default());
    if let Some(component) = component {
        let mut policy = Policy::for_plugin("own", loader.sources.offer(component.into()));
        policy.spec.settings = serde_json::from_value(settings).unwrap();
        policies.insert(loader.load(policy, None).unwrap().into());
    }
    Scheduler::around(engine, 0, policies)
}

fn in_wasm(stem: &str, running: &[Value]) -> f64 {
    let mut scheduler = scheduler(engine(running), berth_bundled::component("binpack"), json!({}));
    time_each(stem, |pod| {
        scheduler.apply(Change::Submit(pod, None));
        scheduler.decide_inline(0).unwrap()[0].assignment.is_some()
    })
}

struct Native;

impl Component for Native {
    type Plugin = binpack::Binpack;
    const NAME: &str = "binpack";
    const VERSION: &str = "";
    const SUMMARY: &str = "";

    fn slot() -> &'static std::thread::LocalKey<Slot<Self::Plugin>> {
        thread_local!(static STATE: Slot<binpack::Binpack> = Default::default());
        &STATE
    }
}

fn amounts(own: &berth_engine::Resources) -> types::Resources {
    types::Resources { cpu_milli: own.cpu_milli, memory_bytes: own.memory_bytes, other: Vec::new() }
}

fn native_pod(pod: &Pod) -> types::Pod {
    types::Pod {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        workload: pod.workload.clone(),
        tenant: "default".into(),
        labels: Vec::new(),
        annotations: Vec::new(),
        priority: 0,
        requests: amounts(&pod.requests),
        gpus: types::GpuDemand { count: 0, milli_each: 0 },
        node_terms: Vec::new(),
        gang: String::new(),
        gang_size: 1,
        role: String::new(),
        rank: None,
        user: String::new(),
        time_limit_ms: None,
    }
}

fn update_native(inventory: &Inventory, since: u64) {
    for (id, state) in inventory.changes_since(since).map(|(id, state)| (id, state.unwrap())) {
        let (node, load) = (&state.node, &state.load);
        let shape = (since == 0).then(|| nodes::Shape {
            id,
            name: node.name.clone(),
            labels: Vec::new(),
            allocatable: amounts(&node.allocatable),
            max_pods: node.max_pods,
        });
        let load = nodes::Load {
            busy_until: None,
            id,
            requested: amounts(&load.requested),
            pods: load.pods,
            gpu_free_milli: Vec::new(),
            residents: Vec::new(),
        };
        <Guest<Native> as nodes::Guest>::update(Vec::new(), Vec::from_iter(shape), vec![load]);
    }
}

/// The same engine, SDK and source, with no sandbox between them.
fn natively() -> f64 {
    let (mut engine, mut known) = (engine(&[]), 0);
    <Guest<Native> as lifecycle::Guest>::configure("{}".into()).unwrap();
    time_each("plain", |pod| {
        let shown = native_pod(&pod);
        engine.submit(pod, None);
        let Some(Step::Ask(request)) = engine.next(0) else { return false };
        update_native(
            engine.inventory(),
            std::mem::replace(&mut known, engine.inventory().version()),
        );
        let (context, what_if) = (
            types::Context { time: 0, seed: 0 },
            types::WhatIf { removed: Vec::new(), added: Vec::new() },
        );
        let scores = <Guest<Native> as place::Guest>::place(
            context,
            shown,
            request.candidates().to_vec(),
            what_if,
        )
        .scores;
        let verdict =
            Verdict::Ranked(request.check(Ranking { scores, ..Ranking::default() }).unwrap());
        let opinion = Opinion {
            by: PolicyRef { policy: "pack".into(), sha256: "".into() },
            weight: 1.0,
            verdict,
        };
        matches!(engine.answer(request, vec![opinion], 0), Some(Step::Decided(all)) if all[0].assignment.is_some())
    })
}

pub fn beside_native_code() -> Vec<Row> {
    let all = Vec::from_iter((0..3 * rounds()).map(|_| [in_wasm("plain", &[]), natively()]));
    let [wasm, native] = [0, 1].map(|side| median(all.iter().map(|round| round[side])));
    vec![row("A whole decision", "µs", wasm, native, Target::AtMost(1.2))]
}

/// The mean microseconds that a histogram gains, in each round, for pods of this kind.
fn live(
    cluster: &Cluster,
    stem: &str,
    who: &str,
    metrics: impl Fn() -> String,
    series: &str,
) -> f64 {
    let read = || {
        let text = metrics();
        ["_sum ", "_count "].map(|part| {
            text.lines()
                .find_map(|line| line.strip_prefix(series)?.strip_prefix(part)?.parse().ok())
                .unwrap_or(0.0)
        })
    };
    let round = |round: usize| {
        let named = |number: usize| {
            member(stem, number).with("metadata.name", format!("{who}-{stem}-{number}"))
        };
        let (before, pods): ([f64; 2], _) =
            (read(), Vec::from_iter((round * LIVE_PODS..).take(LIVE_PODS).map(named)));
        time_bindings(cluster, LIVE_PODS, || cluster.create_all(PODS, &pods));
        let after = read();
        1e6 * (after[0] - before[0]) / (after[1] - before[1])
    };
    median((0..rounds()).map(round))
}

pub fn beside_kube_scheduler() -> Vec<Row> {
    let (cluster, running) = (cluster_of_nodes(), running());
    cluster.apply(&[policy("pack", "binpack", json!({}))]);
    let both = |stems: &[&str]| {
        let port = free_port();
        let mut config = kube::Config::new(format!("https://127.0.0.1:{port}").parse().unwrap());
        config.accept_invalid_certs = true;
        let fetch = async || {
            kube::Client::try_from(config.clone())?
                .request_text(http::Request::get("/metrics").body(Vec::new()).unwrap())
                .await
        };
        let (peer, metrics) = (start_kube_scheduler(&cluster, 100, port), || {
            cluster.runtime.block_on(fetch()).unwrap_or_default()
        });
        eventually("kube-scheduler", || !metrics().is_empty());
        let theirs = Vec::from_iter(stems.iter().map(|stem| {
            live(&cluster, stem, "peer", metrics, "scheduler_scheduling_algorithm_duration_seconds")
        }));
        drop(peer);
        let berth = start_berth(&cluster);
        let ours = stems.iter().map(|stem| {
            live(&cluster, stem, "own", || berth.fetch("/metrics", "").1, "berth_decision_seconds")
        });
        let pairs = Vec::from_iter(ours.zip(theirs));
        berth.stop();
        pairs
    };
    let mut live = both(&["plain"]);
    cluster.create_all(PODS, &running);
    live.extend(both(&["apart", "spread"]));
    drop(cluster);
    let kinds = [
        ("A decision", "plain", &[][..], 100.0),
        ("A decision with anti-affinity", "apart", &running, 20.0),
        ("A decision with topology spread", "spread", &running, 20.0),
    ];
    let faster = |measure: &str, ours: f64, theirs: f64, target| Row {
        ratio: theirs / ours,
        ..row(measure, "µs", ours, theirs, target)
    };
    let alone = kinds.iter().zip(&live).map(|((measure, stem, running, bound), (_, theirs))| {
        faster(
            measure,
            median((0..rounds()).map(|_| in_wasm(stem, running))),
            *theirs,
            Target::AtLeast(*bound),
        )
    });
    let in_daemon = kinds.iter().zip(&live).map(|((measure, ..), (ours, theirs))| {
        faster(&format!("{measure}, by the daemon's metric"), *ours, *theirs, Target::None)
    });
    alone.chain(in_daemon).collect()
}
