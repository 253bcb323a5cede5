//! Tasks on a real kubelet, with the cluster's DNS and garbage collector.

use super::hooked::*;
use super::node::*;

const RANK: &str = r#"
echo "$BERTH_ROLE of $BERTH_NODES has GPU $BERTH_GPU_INDICES and $(busybox cat $BERTH_FILES/settings.ini)"
until [ -e /managers/default/train/log ]; do sleep 1; done
if [ $RANK = 0 ]; then
  busybox nc -l -p $MASTER_PORT -e sh -c 'echo welcome'
  echo '{"loss": 0.5}' > $BERTH_RESULT_FILE
else
  until busybox nc $MASTER_ADDR $MASTER_PORT -e sh -c 'busybox cat > /heard' 2>/dev/null && [ -s /heard ]; do sleep 1; done
  busybox cat /heard
fi"#;

#[test]
fn a_task_with_a_manager_runs_streams_its_logs_and_leaves_nothing() {
    if !is_isolated() {
        return;
    }
    let Some(cluster) = Cluster::start_with("--set replicas=0", true) else { return };
    let (_node, _peer, _berth) =
        (start_node(&cluster), cluster.kube_scheduler(), cluster.hooked(""));
    cluster.write(
        "Corefile",
        ". {\n kubernetes cluster.local {\n kubeconfig admin.kubeconfig only\n }\n}\n",
    );
    let _dns = cluster.spawn("dns.log", "coredns -conf Corefile");

    let script = "echo $BERTH_TASK $BERTH_FLAGS $OWN $(busybox cat $BERTH_LOG_FOLDER/init $BERTH_FILES/settings.ini) > $BERTH_LOG_FOLDER/log; trap exit TERM; sleep 600 & wait";
    let container = |name: &str, script: &str| json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script], "env": [{"name": "OWN", "value": "own"}]});
    let pod = json!({
        "hostNetwork": true, "nodeSelector": {"kubernetes.io/hostname": "real"},
        "initContainers": [container("init", "echo prepared > $BERTH_LOG_FOLDER/init")],
        "containers": [container("manager", script).with("securityContext.capabilities.add", json!(["NET_ADMIN"]))],
    });
    let folder = cluster.path("managers").display().to_string();
    cluster.apply(&[manager_template("watcher", pod)
        .with("spec.logFolder", &*folder)
        .with("spec.flagLabels", json!(["kubernetes.io/os"]))]);
    let file = task("train", 2, json!({"name": "main", "image": IMAGE}))
        .with("spec.template.spec.hostNetwork", true);
    cluster.write(
        "task.json",
        file.with("spec.framework", "PyTorch")
            .with("spec.template.spec.terminationGracePeriodSeconds", 1),
    );
    cluster.write("rank.sh", RANK);
    cluster.write("settings.ini", "rate=1");
    let flags = format!(
        "--entrypoint rank.sh --attach settings.ini --manager watcher --host-path {folder}:/managers:ro --gpus 0.1 --deadline 150s"
    );
    std::fs::create_dir(&folder).unwrap();
    eventually("the namespace's account", || cluster.try_pod(&plain_pod("p")).is_ok());
    let ran = cluster.shell(&format!("berth run -f task.json {flags}"));
    assert_has(&ran.stderr, r#"rank 0 reports {"loss":0.5}"#);
    let log = ran.ok();
    assert_has(&log, "[rank 0] master of real,real has GPU 0 and rate=1\n");
    assert_eq!(
        (log.lines().count(), log.lines().rfind(|line| line.starts_with("[rank 1]"))),
        (3, Some("[rank 1] welcome")),
        "{log}"
    );
    assert_eq!(
        cluster.read("managers/default/train/log"),
        "train {\"kubernetes.io/os\":[\"linux\",\"linux\"]} own prepared rate=1\n"
    );

    cluster.write(
        "fails.sh",
        "[ $RANK = 1 ] && sleep 2 && echo no data && exit 3; echo waiting; sleep 600",
    );
    let ran = cluster.shell("berth run -f task.json --run-id fails --entrypoint fails.sh");
    assert_has(&ran.stdout, "[rank 1] no data\n");
    assert_has(ran.error(), "task/fails failed: rank 1 exited with 3: no data");
    // With no store for logs, the other rank is ended and its pod stays.
    eventually("rank 0 to end", || cluster.pod("fails-master-0")["status"]["phase"] == "Failed");
    assert_eq!(cluster.shell("berth logs fails").ok(), "[rank 0] waiting\n[rank 1] no data\n");

    cluster.write("saves.sh", "trap 'echo saved; sleep 2; exit 0' TERM; sleep 600 & wait");
    cluster
        .shell("berth run -d -f task.json --run-id saves --entrypoint saves.sh --manager watcher")
        .ok();
    cluster.wait_for_task("saves", "phase", "Running");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "saves-worker-0"}});
    cluster.post(&format!("{PODS}/saves-worker-0/eviction"), eviction);
    cluster.wait_for_task("saves", "attempt", 2);
    let again = cluster.wait_for_task("saves", "phase", "Running");
    assert_eq!(phases(&again), "Queued/Submitted Running/Started Queued/Preempted Running/Started");
    cluster.wait_for_task("saves", "hasManager", true);

    cluster.shell("berth delete tasks --all").ok();
    eventually("all to go", || cluster.launched().is_empty());
    let history =
        || column(&cluster.shell("berth history -o json").json()["items"], "status/phase");
    eventually("the history", || history() == json!(["Succeeded", "Failed", "Stopped"]));
}
