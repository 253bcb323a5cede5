//! Whole daemons on a real API server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::rig::*;
use super::{Row, Target, median, rounds, row};
use crate::cluster::hooked::*;

const POD_COUNT: usize = 5000;
const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/default/events";

#[derive(Clone, Copy, Debug)]
enum Contender {
    Berth,
    KubeScheduler,
    Swapping,
    /// Binds and records events, and decides nothing.
    Bare,
}

/// Pods a second, milliseconds of CPU a pod, MiB, events, and pods a second until the last event.
fn run(contender: Contender) -> [f64; 5] {
    let (cluster, is_done) = (cluster_of_nodes(), AtomicBool::new(false));
    cluster.apply(&[policy("pack", "binpack", json!({}))]);
    // Both are compiled before the clock starts.
    for name in ["binpack", "spread"] {
        cluster.shell(&format!("berth plugin inspect {name} --data-dir data")).ok();
    }
    cluster.create_all(PODS, &Vec::from_iter((0..POD_COUNT).map(|number| sized_pod("p", number))));
    let swap = || {
        for plugin in
            ["spread", "binpack"].iter().cycle().take_while(|_| !is_done.load(Ordering::SeqCst))
        {
            std::thread::sleep(Duration::from_secs(1));
            cluster.patch(
                "/apis/berth.dev/v1/clusterpolicies/pack",
                json!({"spec": {"plugin": {"bundled": plugin}}}),
            );
        }
    };
    let ((seconds, process), all_bound) = std::thread::scope(|scope| {
        matches!(contender, Contender::Swapping).then(|| scope.spawn(swap));
        let timed = time_bindings(&cluster, POD_COUNT, || match contender {
            Contender::Berth | Contender::Swapping => Some(start_berth(&cluster).process),
            Contender::KubeScheduler => Some(start_kube_scheduler(&cluster, 0, 0)),
            Contender::Bare => bind_blindly(&cluster),
        });
        is_done.store(true, Ordering::SeqCst);
        (timed, Instant::now())
    });
    let events = || {
        cluster.get(&format!("{EVENTS}?limit=1"))["metadata"]["remainingItemCount"]
            .as_f64()
            .unwrap_or(0.0)
            + 1.0
    };
    while events() < POD_COUNT as f64 && all_bound.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(200));
    }
    let with_events = POD_COUNT as f64 / (seconds + all_bound.elapsed().as_secs_f64());
    let (cpu, memory) =
        process.as_ref().map_or((0.0, 0.0), |own| (cpu_seconds(own), peak_mib(own).unwrap()));
    let figures = [
        POD_COUNT as f64 / seconds,
        1000.0 * cpu / POD_COUNT as f64,
        memory,
        events(),
        with_events,
    ];
    println!("{contender:?}: {figures:.2?}");
    figures
}

fn bind_blindly(cluster: &Cluster) -> Option<Process> {
    let bind = |number: usize| {
        let name = format!("p-{number}");
        cluster.post(&format!("{PODS}/{name}/binding"), json!({"kind": "Binding", "apiVersion": "v1", "metadata": {"name": name}, "target": {"name": format!("n{number}")}}));
        let about = json!({"kind": "Pod", "namespace": "default", "name": name});
        cluster.post(EVENTS, json!({
            "metadata": {"name": name}, "regarding": about, "type": "Normal", "reason": "Scheduled", "action": "Binding",
            "eventTime": "2030-01-01T00:00:00.000000Z", "reportingController": "bare", "reportingInstance": "bare",
        }));
    };
    std::thread::scope(|scope| {
        (0..32).for_each(|first| {
            drop(scope.spawn(move || (first..POD_COUNT).step_by(32).for_each(bind)))
        })
    });
    None
}

pub fn measure() -> Vec<Row> {
    let all = Vec::from_iter((0..rounds()).map(|_| {
        [Contender::Berth, Contender::KubeScheduler, Contender::Swapping, Contender::Bare].map(run)
    }));
    let [berth, peer, swapping, bare] = [0, 1, 2, 3].map(|who| {
        [0, 1, 2, 3, 4].map(|figure| median(all.iter().map(|round| round[who][figure])))
    });
    vec![
        row("Pods bound a second", "", berth[0], peer[0], Target::AtLeast(1.5)),
        row("CPU a pod", "ms", berth[1], peer[1], Target::AtMost(0.2)),
        row("Memory", "MiB", berth[2], peer[2], Target::AtMost(0.5)),
        row("Events recorded", "", berth[3], peer[3], Target::None),
        row("Pods a second until the last event", "", berth[4], peer[4], Target::None),
        row("The same, beside a client that decides nothing", "", berth[4], bare[4], Target::None),
        row(
            "Pods a second with a swap each second, beside berth with none",
            "",
            swapping[0],
            berth[0],
            Target::AtLeast(0.9),
        ),
    ]
}

pub fn many_tenants() -> Vec<Row> {
    let (cluster, teams) =
        (cluster_of_nodes(), Vec::from_iter((0..200).map(|number| format!("team-{number:03}"))));
    let own = |team: &String| {
        // A custom section gives each another hash.
        let hash = cluster.push(
            [berth_bundled::component("binpack").unwrap(), &[0, 9, 8], team.as_bytes()].concat(),
        );
        [namespace(team), tenant(team, json!({})), team_policy(team, "own", &hash, json!({}))]
    };
    let berth = start_berth(&cluster);
    teams.chunks(20).for_each(|some| cluster.enforce(&Vec::from_iter(some.iter().flat_map(own))));
    cluster.post_all(&Vec::from_iter(
        teams
            .iter()
            .cycle()
            .zip(0..1000)
            .map(|(team, number)| sized_pod("p", number).with("metadata.namespace", &**team)),
    ));
    cluster.wait_until_all_are_bound();
    vec![row(
        "Memory, beside its budget",
        "MiB",
        peak_mib(&berth.process).unwrap(),
        300.0,
        Target::AtMost(1.0),
    )]
}
