//! Usage history in local mode, measured from real processes.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

const HOLD_30_MB: &str = "held=$(yes | head -c 30000000)";

fn job(name: &str, script: &str) -> Value {
    let labels = json!({"berth.dev/workload": "train"});
    shell_pod(name, script)
        .with("metadata.labels", labels)
        .with("spec.containers.0.resources.requests", json!({"cpu": 2, "memory": "2Gi"}))
}

fn runs(daemon: &Daemon) -> usize {
    let profiles = daemon.client.list(Kind::UsageProfile, None).unwrap();
    profiles.first().map_or(0, |own| own["spec"]["containers"][0]["runs"].as_array().unwrap().len())
}

#[test]
fn runs_are_measured_advised_on_and_size_the_next_across_a_restart() {
    let mut daemon = Daemon::start(&[]);
    // Two children at once, so that the sum is what counts.
    let script = format!("({HOLD_30_MB}; sleep 2; true) & ({HOLD_30_MB}; sleep 2; true) & wait");
    daemon
        .apply(&[
            policy("sizes", "rightsize", json!({"mode": "Recommend"})),
            job("a", &script),
            job("b", &script),
            job("crash", "sleep 0.5; exit 1"),
        ])
        .ok();
    for (pod, phase) in [("a", "Succeeded"), ("b", "Succeeded"), ("crash", "Failed")] {
        daemon.wait_for(pod, "phase", phase);
    }
    daemon.restart(Signal::KILL);
    let advice = daemon.berth("get recommendations -o json").json()["items"][0].take();
    let memory = |field: &str| advice["memory_bytes"][field].as_u64().unwrap();
    assert_eq!((&advice["runs"], memory("asked")), (&json!(2), 2 << 30));
    assert!(
        (60_000_000..300_000_000).contains(&memory("used")) && advice["cpu_milli"]["used"].is_u64(),
        "{advice}"
    );
    assert!(
        memory("used") < memory("advised") && memory("advised") + memory("saving") == 2 << 30,
        "{advice}"
    );

    let requested = |name: &str| {
        daemon.apply(&[job(name, "sleep 600")]).ok();
        let written = daemon.get(Kind::Pod, name)["spec"]["containers"][0]["resources"]["requests"]
            ["memory"]
            .take();
        serde_json::from_value::<berth_quantity::Quantity>(written).unwrap().units()
    };
    assert_eq!(requested("advised"), 2 << 30);
    assert_has(daemon.berth("explain advised").ok(), "advised the memory request of app");
    daemon.apply(&[policy("sizes", "rightsize", json!({}))]).ok();
    assert_eq!(requested("sized"), memory("advised"));
    daemon.berth("delete usageprofiles --all").ok();
    assert_eq!(requested("forgotten"), 2 << 30);
}

#[test]
fn a_service_gives_a_run_for_each_period_and_old_runs_go() {
    let daemon = Daemon::start(&["--usage-period=1s", "--usage-max-age=6s"]);
    daemon.apply(&[job("web", "sleep 600").with("spec.restartPolicy", "Always")]).ok();
    eventually("two periods", || runs(&daemon) >= 2);
    daemon.berth("delete pod web").ok();
    eventually("the history to age", || runs(&daemon) == 0);
}
