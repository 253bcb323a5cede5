//! Privacy budgets on a real API server.

use super::hooked::*;

const BUDGET: &str = "/apis/berth.dev/v1/namespaces/default/privacybudgets/reviews";

fn private(name: &str, epsilon: f64) -> Value {
    task(name, 1, json!({"name": "main", "image": "x"}))
        .with("spec.privacy", json!([demand("jan", "").with("epsilon", epsilon)]))
}

#[test]
fn ten_tenths_fit_across_a_change_of_leader_and_a_team_cannot_reset_its_ledger() {
    let Some(cluster) = Cluster::start() else { return };
    let books = |field: &str, epsilon: &str| {
        eventually(&format!("{field} to be {epsilon}"), || {
            cluster.get(BUDGET)["status"]["blocks"][0][field]["epsilon"] == epsilon
        })
    };
    cluster.apply(&[cluster_node("n", 8), budget("1.0")]);
    let leader = cluster.berth("");
    leader.wait_to_lead();
    let _standby = cluster.berth("");
    (0..11).for_each(|number| drop(cluster.post(TASKS, private(&format!("t{number}"), 0.1))));
    drop(leader);
    books("held", "1");
    let bound = || {
        cluster.items(&format!(
            "{PODS}?labelSelector=berth.dev/privacy&fieldSelector=spec.nodeName%3Dn"
        ))
    };
    eventually("ten to be bound", || bound().len() == 10);
    let last = (0..11)
        .map(|number| format!("t{number}"))
        .find(|name| cluster.get(&format!("{TASKS}/{name}"))["status"]["attempt"] == 0)
        .unwrap();
    cluster.wait_for_task(&last, "waitsFor", "Privacy");

    // Its kubelet turns one away, and the eleventh has its charge.
    let report = |pod: &Value, status: Value| {
        cluster.patch(
            &format!("{PODS}/{}/status", pod["metadata"]["name"].as_str().unwrap()),
            json!({"status": status}),
        )
    };
    let rejected = bound().remove(0);
    report(&rejected, json!({"phase": "Failed", "reason": "OutOfcpu"}));
    eventually("the eleventh", || bound().len() == 11);
    bound()
        .iter()
        .filter(|pod| pod["status"]["phase"] == "Pending")
        .for_each(|pod| report(pod, json!({"phase": "Running"})));
    books("spent", "1");
    eventually("the finalizers to go", || {
        bound().iter().all(|pod| pod["metadata"]["finalizers"].is_null())
    });

    cluster
        .shell("kubectl create role all --verb=* --resource=tasks,privacybudgets,pods,services")
        .ok();
    cluster.shell("kubectl create rolebinding all --role=all --user=nobody").ok();
    cluster.shell("kubectl --as=nobody delete tasks,privacybudgets --all").ok();
    assert_has(
        cluster.shell("kubectl --as=nobody delete privacyledger default").error(),
        "forbidden",
    );
    cluster.pipe("kubectl --as=nobody create -f -", budget("1.0")).ok();
    cluster.post(TASKS, private("more", 0.000_001));
    cluster.wait_for_task("more", "reason", "BudgetExhausted");
    books("left", "0");
    assert_has(cluster.shell("berth get budgets -o wide").ok(), &format!("{last} 0.1"));
}
