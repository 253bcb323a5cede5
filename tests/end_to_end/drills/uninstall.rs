//! Taking berth off a cluster that is in use.

use super::owners::name_of;
use crate::cluster::hooked::*;

#[test]
fn an_uninstall_frees_the_cluster_keeps_pods_and_ledgers_and_lists_what_waits() {
    let Some(cluster) = Cluster::start() else { return };
    let private = |name: &str, cpu: u32| {
        let container = berth_pod(name, cpu)["spec"]["containers"][0].take();
        task(name, 1, container).with("spec.privacy", json!([demand("jan", "0.1")]))
    };
    cluster.apply(&[cluster_node("n", 4), budget("1.0")]);
    let hooked = cluster.hooked("--hold-after=1s");
    cluster.enforce(&[policy("env", "env", json!({"env": {"SEEN": "1"}}))]);
    cluster.apply(&[berth_pod("runs", 2), private("placed", 1)]);
    eventually("two to be bound", || {
        cluster.items(&format!("{PODS}?fieldSelector=spec.nodeName%3Dn")).len() == 2
    });
    cluster.patch(&format!("{PODS}/runs/status"), json!({"status": {"phase": "Running"}}));
    let sent = own_kind("Task", "sent", json!({"after": "placed"}))
        .with("metadata.finalizers", json!(["example.com/other", "berth.dev/member"]));
    cluster.apply(&[berth_pod("waits", 4), private("queued", 9), sent]);
    cluster.waits("waits", "Insufficient cpu");
    cluster.wait_for_task("queued", "step", "Launched");
    let hold = || {
        cluster.get(&format!("{NODES}/n"))["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"]
            .take()
    };
    eventually("the node to be held", || hold() == "true");
    assert_has(cluster.shell("berth uninstall").error(), "still runs, as the Deployment");
    cluster.shell("kubectl scale deployment/berth -n berth-system --replicas=0").ok();
    for slip in ["", "--system-namespace=other", "--scheduler-name=other"] {
        assert_has(cluster.shell(&format!("berth uninstall {slip}")).error(), "berth still runs");
    }

    // It gets no chance to tidy up.
    drop(hooked);
    assert_has(cluster.try_pod(&plain_pod("new")).unwrap_err(), "failed calling webhook");
    let ledger = || cluster.get("/apis/berth.dev/v1/privacyledgers/default");
    let before = ledger();
    let done = cluster.shell("berth uninstall -o json").json();
    assert_eq!(done["pending_pods"], json!(["default/queued-master-0", "default/waits"]));
    assert_eq!(
        done["unfinished_tasks"],
        json!(["default/placed", "default/queued", "default/sent"])
    );
    assert!(cluster.items(MUTATING).is_empty() && cluster.items(VALIDATING).is_empty());
    eventually("pods to be admitted", || cluster.try_pod(&plain_pod("new")).is_ok());

    cluster.shell("helm uninstall berth -n berth-system").ok();
    let again = cluster.shell("berth uninstall").ok();
    assert!(again.starts_with("Removed: none\n") && again.contains("  default/waits\n"), "{again}");
    let pods = cluster.items(PODS);
    assert_eq!(
        Vec::from_iter(pods.iter().map(name_of)),
        ["placed-master-0", "queued-master-0", "runs", "waits"]
    );
    assert!(pods.iter().all(|each| {
        ["finalizers", "deletionTimestamp"].iter().all(|field| each["metadata"][field].is_null())
    }));
    assert_eq!(
        cluster.get(&format!("{TASKS}/sent"))["metadata"]["finalizers"],
        json!(["example.com/other"])
    );
    assert_eq!((ledger(), hold()), (before, Value::Null));
    assert_eq!(ledger()["status"]["charges"].as_array().unwrap().len(), 2);
}
