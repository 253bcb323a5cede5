//! A benchmark, run by `make isolation`: one team's throughput beside another that floods the queue.

use std::time::{Duration, Instant};

use super::hooked::*;

const PODS_EACH: usize = 3000;
const ROUNDS: usize = 5;

/// Pods bound in a second, from when berth begins to lead.
fn throughput(is_flooded: bool) -> f64 {
    let cluster = Cluster::start().unwrap();
    cluster.apply(&["calm", "flood"].map(namespace));
    (0..100).for_each(|at| drop(cluster.post(NODES, cluster_node(&format!("n{at}"), 64))));
    let hash = cluster.shell(&format!("berth plugin push {}", test_plugin("misbehave"))).ok();
    let burning = team_policy("flood", "burn", hash.trim(), json!({}));
    cluster.apply(&[
        policy("pack", "binpack", json!({})),
        burning,
        tenant("calm", json!({})),
        tenant("flood", json!({})),
    ]);
    for (name, count) in [("flood", PODS_EACH * usize::from(is_flooded)), ("calm", PODS_EACH)] {
        for number in 0..count {
            // A run of failures would pause the namespace, so every other pod lets the plugin answer.
            let way = if number % 2 == 0 { "place loop" } else { "" };
            cluster.post(
                &format!("/api/v1/namespaces/{name}/pods"),
                berth_pod(&format!("p{number}"), 0).annotated("misbehave", way),
            );
        }
    }
    let berth = cluster.berth("--lease-duration=30s");
    berth.wait_to_lead();
    let began = Instant::now();
    let bound = || berth.metric(r#"berth_binds_total{result="bound"}"#) as usize;
    let unbound = || {
        cluster.items("/api/v1/namespaces/calm/pods?fieldSelector=spec.nodeName%3D&limit=1").len()
    };
    while bound() < PODS_EACH || unbound() > 0 {
        std::thread::sleep(Duration::from_millis(50));
    }
    let rate = PODS_EACH as f64 / began.elapsed().as_secs_f64();
    let failures = berth.metric(r#"berth_policy_failures_total{policy="flood/burn"}"#);
    assert_eq!(failures > 0.0, is_flooded);
    println!("{rate:.0} pods/s, beside {failures} calls that burned all their fuel");
    rate
}

#[test]
#[ignore = "a benchmark"]
fn one_team_beside_a_flood() {
    let mut ratios = Vec::from_iter((0..ROUNDS).map(|_| throughput(true) / throughput(false)));
    ratios.sort_by(f64::total_cmp);
    println!(
        "kept {:.0}% in the median round, and from {:.0}% to {:.0}%",
        100.0 * ratios[ROUNDS / 2],
        100.0 * ratios[0],
        100.0 * ratios[ROUNDS - 1]
    );
}
