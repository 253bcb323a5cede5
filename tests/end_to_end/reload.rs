//! Swapping plugins by hash in a running daemon.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use berth_objects::Kind;
use berth_server::ObjectName;
use rustix::process::Signal;

use crate::loading::component_exporting;
use crate::support::*;

/// The same plugin under another hash, by way of a custom section.
fn edition(component: &[u8], number: u8) -> Vec<u8> {
    [component, &[0, 3, 1, b'n', number]].concat()
}

fn push(daemon: &Daemon, component: &[u8]) -> String {
    daemon.client.push_plugin(component).unwrap().sha256
}

fn probe() -> Vec<u8> {
    std::fs::read(test_plugin("probe")).unwrap()
}

fn sharing(name: &str) -> Value {
    shell_pod(name, "say $HOSTNAME").annotated("berth.dev/gpus", "0.01")
}

/// The hash that placed the pod, and the device that it chose.
fn decision(daemon: &Daemon, name: &str) -> (String, usize) {
    let mut explained =
        daemon.client.explain(&ObjectName::new(Kind::Pod, "default", name)).unwrap();
    (explained.decision.unwrap().policies[0].by.sha256.to_string(), explained.gpus.remove(0))
}

fn next_decision(daemon: &Daemon) -> (String, usize) {
    daemon.apply(&[sharing("next")]).ok();
    daemon.wait_for("next", "phase", "Succeeded");
    let decision = decision(daemon, "next");
    daemon.berth("delete pod next").ok();
    decision
}

fn status(daemon: &Daemon) -> Value {
    daemon.get(Kind::ClusterPolicy, "place")["status"].take()
}

#[test]
fn changing_the_hash_swaps_and_changing_it_back_rolls_back() {
    let daemon = Daemon::start(&[]);
    let [old, new] = [1, 2].map(|number| push(&daemon, &edition(&probe(), number)));
    for (hash, gpu) in [(&old, 1), (&new, 2), (&old, 1)] {
        daemon.apply(&[policy("place", hash, json!({"gpu": gpu}))]).ok();
        assert_eq!(status(&daemon)["activeSha256"], **hash);
        assert_eq!(next_decision(&daemon), (hash.clone(), gpu));
    }
}

#[test]
fn a_swap_that_fails_leaves_the_old_plugin_serving_across_a_restart() {
    let mut daemon = Daemon::start(&[]);
    let good = push(&daemon, &probe());
    daemon.apply(&[policy("place", &good, json!({"gpu": 3}))]).ok();
    let tampered = push(&daemon, b"to be replaced");
    std::fs::write(daemon.folder.path().join(format!("plugins/{tampered}.wasm")), probe()).unwrap();

    let future = push(&daemon, &component_exporting("berth:plugin/lifecycle@2.0.0"));
    for (hash, settings, reason, cause) in [
        ("ab".repeat(32), json!({}), "PluginNotFound", "no stored plugin has the hash"),
        (tampered, json!({}), "HashMismatch", "the stored bytes have the hash"),
        (push(&daemon, b"just text"), json!({}), "InvalidPlugin", "not a WebAssembly component"),
        (future, json!({}), "UnknownContract", "berth:plugin/lifecycle@2.0.0"),
        (good.clone(), json!({"gpu": "first"}), "InvalidSettings", "gpu: invalid type"),
    ] {
        assert_has(daemon.apply(&[policy("place", &hash, settings)]).stderr, cause);
        for _ in ["before a restart", "after it"] {
            let status = status(&daemon);
            assert_eq!(status["activeSha256"], good);
            assert_eq!(
                [&status["conditions"][0]["status"], &status["conditions"][0]["reason"]],
                ["False", reason]
            );
            assert_has(&status["conditions"][0]["message"], cause);
            assert_eq!(next_decision(&daemon), (good.clone(), 3));
            daemon.restart(Signal::KILL);
        }
    }
}

#[test]
fn a_policy_that_never_loaded_is_not_skipped_and_loads_when_its_plugin_comes() {
    let daemon = Daemon::start(&[]);
    let hash = hash_of(&test_plugin("probe"));
    let waiting = policy("place", &hash, json!({"gpu": 2}));
    let by_gate = json!({"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]});
    daemon.apply(&[waiting.with("spec.match.podSelector", by_gate)]).ok();
    assert_has(daemon.apply(&[pod("p")]).error(), "policy place failed: its plugin is not loaded");
    daemon.apply(&[pod("q").with("metadata.labels.exempt", "yes")]).ok();
    daemon.wait_for("q", "phase", "Succeeded");

    push(&daemon, &probe());
    assert_eq!(next_decision(&daemon), (hash, 2));
}

#[test]
fn a_pod_that_a_policy_refused_runs_once_the_policy_is_gone() {
    let daemon = Daemon::start(&[]);
    daemon
        .apply(&[
            policy("place", &push(&daemon, &probe()), json!({})),
            pod("p").annotated("probe", "calls"),
        ])
        .ok();
    daemon.wait_for("p", "conditions/0/reason", "Unschedulable");
    daemon.berth("delete clusterpolicy place").ok();
    daemon.wait_for("p", "phase", "Succeeded");
}

/// Resident KiB and the number of mappings, which grows with every plugin or instance that leaks.
fn footprint(daemon: &Daemon) -> (usize, usize) {
    let read =
        |file| std::fs::read_to_string(format!("/proc/{}/{file}", daemon.process.id())).unwrap();
    let resident = read("status")
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    (resident.unwrap(), read("maps").lines().count())
}

#[test]
fn a_hundred_swaps_under_a_stream_of_pods_lose_none_repeat_none_and_leak_nothing() {
    let daemon = Daemon::start(&[]);
    let hashes = [0, 1, 2].map(|number| push(&daemon, &edition(&probe(), number)));
    let swap = |number: usize| {
        let applied =
            daemon.client.apply(&policy("place", &hashes[number % 3], json!({"gpu": number % 3})));
        assert_eq!(applied.unwrap().warnings, [""; 0]);
    };
    swap(0);
    let (swaps, pods) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let mut footprints = Vec::new();
    std::thread::scope(|scope| {
        // The two keep pace, so that each swap races with three pods.
        scope.spawn(|| {
            for number in 0..300 {
                eventually("the swaps", || swaps.load(SeqCst) + 1 >= number / 3);
                daemon.client.apply(&sharing(&format!("p-{number}"))).unwrap();
                pods.store(number + 1, SeqCst);
            }
        });
        for number in 1..=100 {
            eventually("the pods", || pods.load(SeqCst) + 2 >= number * 3);
            swap(number);
            swaps.store(number, SeqCst);
            footprints.push(footprint(&daemon));
        }
    });

    let names: Vec<String> = (0..300).map(|number| format!("p-{number}")).collect();
    let mut deciders = BTreeSet::new();
    for name in &names {
        daemon.wait_for(name, "phase", "Succeeded");
        let (hash, gpu) = decision(&daemon, name);
        assert_eq!(hash, hashes[gpu], "{name} was placed by one plugin with another's settings");
        deciders.insert(hash);
    }
    assert_eq!(deciders.len(), 3);
    let mut ran: Vec<String> = daemon.file("said").split(' ').map(String::from).collect();
    ran.sort_by_key(|name| name[2..].parse::<u32>().unwrap());
    assert_eq!(ran, names);

    // The pods' records stay, and take about 5 MiB. A leaked plugin would take 1 MiB each time.
    let (early, late) = (footprints[19], footprints[99]);
    println!("resident KiB and mappings: {early:?} after 20 swaps, {late:?} after 100");
    assert!(late.0 < early.0 + (16 << 10) && late.1 < early.1 + 60, "{early:?} grew to {late:?}");
}
