//! Whole decisions in this process, for like pods and for plugins in each language.

use std::time::Instant;

use berth_engine::{Change, Engine};
use berth_objects::parse_node;
use berth_policy::Scheduler;

use super::decisions::{engine_pod, scheduler};
use super::rig::*;
use super::{Row, Target, median, rounds, row};
use crate::authoring::in_folder;
use crate::cluster::hooked::*;

/// They warm the plugin up, and show the engine that like pods keep coming.
const UNTIMED_PODS: usize = 50;
const TIMED_PODS: usize = 1000;

fn engine_of(nodes: usize) -> Engine {
    let mut engine = Engine::new(0);
    so_many_nodes(nodes).iter().for_each(|each| engine.set_node(parse_node(each).unwrap()));
    engine
}

/// Mean microseconds.
fn time(mut scheduler: Scheduler, pod: fn(usize) -> Value) -> f64 {
    let pods =
        Vec::from_iter((0..UNTIMED_PODS + TIMED_PODS).map(|number| engine_pod(&pod(number)).0));
    let mut began = Instant::now();
    for (number, pod) in pods.into_iter().enumerate() {
        if number == UNTIMED_PODS {
            began = Instant::now();
        }
        scheduler.apply(Change::Submit(pod, None));
        assert!(scheduler.decide_inline(0).unwrap()[0].assignment.is_some());
    }
    began.elapsed().as_secs_f64() * 1e6 / TIMED_PODS as f64
}

fn replica(number: usize) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    berth_pod(&format!("web-{number}"), 2).with("metadata.ownerReferences", json!([owner]))
}

fn unlike_pod(number: usize) -> Value {
    sized_pod("plain", number)
}

/// The project that `berth plugin new` makes.
fn starter(language: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    run(&mut in_folder(folder.path(), &format!("plugin new zones -l {language}")), "").ok();
    run(&mut in_folder(folder.path(), "plugin build zones"), "").ok();
    std::fs::read(folder.path().join("zones/plugin.wasm")).unwrap()
}

pub fn measure() -> Vec<Row> {
    let (usual, large) = (engine_of(NODE_COUNT), engine_of(10 * NODE_COUNT));
    let micros = |engine: &Engine, component: Option<&[u8]>, settings: &Value, pod| {
        median(
            (0..rounds())
                .map(|_| time(scheduler(engine.clone(), component, settings.clone()), pod)),
        )
    };
    let none = json!({});
    let mut rows = Vec::new();
    for (name, component) in
        [("`binpack`", berth_bundled::component("binpack")), ("no policy", None)]
    {
        let [on_large, on_usual] =
            [&large, &usual].map(|engine| micros(engine, component, &none, replica));
        let measure = format!("The next replica under {name}, on 50,000 nodes beside 5,000");
        rows.push(row(&measure, "µs", on_large, on_usual, Target::AtMost(2.0)));
    }

    let rules = json!({
        "filter": [{"expression": "node.labels['example.com/trait-0'] != 'value-0' || pod.gpus > 0.0"}],
        "score": "100.0 * (node.freeCpu - pod.cpu) / node.cpu",
    });
    let in_cel = micros(&usual, berth_bundled::component("cel"), &rules, unlike_pod);
    rows.push(row(
        "A decision by a filter and a score in `cel`, beside its budget",
        "µs",
        in_cel,
        2000.0,
        Target::AtMost(1.0),
    ));

    let [in_go, in_rust] =
        ["go", "rust"].map(|language| micros(&usual, Some(&starter(language)), &none, unlike_pod));
    rows.push(row(
        "A decision by the starter in Go, beside Rust",
        "µs",
        in_go,
        in_rust,
        Target::AtMost(5.0),
    ));
    rows
}
