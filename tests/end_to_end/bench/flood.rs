//! One team's rate of binding, beside another team that floods the queue.
//!
//! All rounds use one cluster, in which the flood's pods wait throughout. For a calm round berth runs
//! under another name, so that they are not its own.

use super::rig::time_bindings;
use super::{Row, Target, median, quantile, rounds, row};
use crate::cluster::hooked::*;

const FLOOD_PODS: usize = 3000;
const PODS_A_ROUND: usize = 2000;

fn flooded_cluster() -> Cluster {
    let cluster = Cluster::start().unwrap();
    cluster
        .create_all(NODES, &Vec::from_iter((0..100).map(|at| cluster_node(&format!("n{at}"), 64))));
    let hash = cluster.push(std::fs::read(test_plugin("misbehave")).unwrap());
    cluster.apply(&[
        namespace("flood"),
        policy("pack", "binpack", json!({})),
        team_policy("flood", "burn", &hash, json!({})),
        tenant("default", json!({})),
        tenant("flood", json!({})),
    ]);
    let flooding = |number: usize| {
        // A run of failures would pause the namespace, so every other pod lets the plugin answer.
        let way = if number.is_multiple_of(2) { "place loop" } else { "" };
        berth_pod(&format!("p{number}"), 0)
            .annotated("misbehave", way)
            .with("metadata.namespace", "flood")
    };
    cluster.post_all(&Vec::from_iter((0..FLOOD_PODS).map(flooding)));
    cluster
}

/// Pods bound in a second.
fn rate(cluster: &Cluster, is_flooded: bool) -> f64 {
    let name = if is_flooded { "berth" } else { "calm" };
    let own = |number| berth_pod(&format!("p{number}"), 0).with("spec.schedulerName", name);
    cluster.create_all(PODS, &Vec::from_iter((0..PODS_A_ROUND).map(own)));
    let flags =
        format!("--kubeconfig=peer.kubeconfig --lease-duration=60s --scheduler-name={name}");
    let (seconds, berth) = time_bindings(cluster, PODS_A_ROUND, || cluster.berth(&flags));
    let failures = berth.metric(r#"berth_policy_failures_total{policy="flood/burn"}"#);
    assert_eq!(failures > 0.0, is_flooded);
    berth.stop();
    cluster.delete(PODS);
    PODS_A_ROUND as f64 / seconds
}

pub fn measure() -> Vec<Row> {
    let cluster = flooded_cluster();
    // The first round of an API server is slow.
    rate(&cluster, false);
    // In this order, a drift in the machine's speed falls on both sides alike.
    let block = |_| {
        let [flooded, calm, calm_again, flooded_again] =
            [true, false, false, true].map(|own| rate(&cluster, own));
        [(flooded + flooded_again) / 2.0, (calm + calm_again) / 2.0]
    };
    let blocks = Vec::from_iter((0..rounds() + 2).map(block));
    let kept = || blocks.iter().map(|[flooded, calm]| flooded / calm);
    let with_share =
        |share: f64| blocks.iter().find(|[flooded, calm]| flooded / calm == share).unwrap();
    let shown = |measure: &str, share: f64, target| {
        let [flooded, calm] = with_share(share);
        row(measure, "", *flooded, *calm, target)
    };
    vec![
        shown(
            "Pods bound a second beside the flood and without it, in the median block",
            median(kept()),
            Target::AtLeast(0.9),
        ),
        shown("In the worst block", quantile(kept(), 0.0), Target::None),
        shown("In the best block", kept().fold(0.0, f64::max), Target::None),
    ]
}
