//! A researcher's work on a real kubelet, with the logs in a real S3 store.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::hooked::*;
use super::node::*;
use crate::{folders, interactive, one_day};

const KEYS: &str = "AWS_ACCESS_KEY_ID=berth AWS_SECRET_ACCESS_KEY=not-a-secret";
const STORE: &str = "--logs-store=s3://logs/of/berth --logs-s3-endpoint=http://127.0.0.1:8333";

fn start_s3(cluster: &Cluster) -> Process {
    std::fs::create_dir(cluster.path("s3")).unwrap();
    let line = "weed server -s3 -dir=s3 -ip=127.0.0.1 -master.volumeSizeLimitMB=16 -master.raftHashicorp -master.telemetry=false";
    cluster.spawn("s3.log", &format!("env {KEYS} {line}"))
}

/// A `berth` that works against this cluster, whose node has no pod network.
fn write_alias(cluster: &Cluster) {
    let template = json!({"spec": {"hostNetwork": true, "terminationGracePeriodSeconds": 1}});
    cluster.write(
        "base.json",
        own_kind("Task", "", json!({"framework": "PyTorch", "template": template}))
            .with("metadata", json!({})),
    );
    let folder = cluster.folder.path().display();
    std::fs::create_dir(cluster.path("bin")).unwrap();
    cluster.write(
        "bin/berth",
        format!(
            "#!/bin/sh\n[ $1 = run ] && shift && set -- run -f {folder}/base.json \"$@\"\n\
             BERTH_RUN_IMAGE={IMAGE} NO_PROXY='*' exec {BERTH} --kubeconfig {folder}/${{AS:-admin}}.kubeconfig \"$@\"\n"
        ),
    );
    std::fs::set_permissions(cluster.path("bin/berth"), PermissionsExt::from_mode(0o755)).unwrap();
}

fn an_evicted_ranks_last_words_are_kept_and_read_under_the_viewers_rights(
    cluster: &Cluster,
    replica: &Replica,
    berth: interactive::Berth,
) {
    let script =
        "busybox seq 150000; trap 'echo saved $BERTH_ATTEMPT; exit' TERM; sleep 600 & wait";
    run(berth("run -d --run-id saves --command").arg(script), "").ok();
    eventually("its output", || {
        run(&mut berth("logs saves --tail 1"), "").stdout.contains("150000")
    });
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "saves-master-0"}});
    cluster.post(&format!("{PODS}/saves-master-0/eviction"), eviction);
    cluster.wait_for_task("saves", "attempt", 2);

    cluster.write_kubeconfig("nobody", "nobody");
    let as_viewer = |words: &str| run(berth(words).env("AS", "nobody"), "");
    let page = || {
        let (_, body) = replica.fetch("/dashboard/data/task?name=saves&attempt=1", "nobody");
        serde_json::from_str::<Value>(&body).unwrap()["content"]["log"].take()
    };
    cluster
        .shell("kubectl create rolebinding tasks --clusterrole=berth-tasks-view --user=nobody")
        .ok();
    eventually("the refusal", || {
        page()["problem"] == "you may not read the logs of pods in default"
    });
    cluster.shell("kubectl create rolebinding view --clusterrole=view --user=nobody").ok();
    eventually("the page", || {
        page()["spans"][0][0].as_str().is_some_and(|text| text.ends_with("150000\nsaved 1\n"))
    });
    let log = as_viewer("logs saves --attempt 1").ok();
    assert!(log.lines().count() == 150_001 && log.ends_with("[rank 0] 150000\n[rank 0] saved 1\n"));
    cluster.wait_for_task("saves", "phase", "Running");
    assert_has(as_viewer("exec saves -- true").error(), "pods/exec");
}

#[test]
fn the_tutorial_and_interactive_work_run_on_a_kubelet() {
    if !has_programs(&["weed"]) || !is_isolated() {
        return;
    }
    let chart_flags = "--set replicas=0 --set tasks.logs.bucket=logs/of/berth";
    let Some(cluster) = Cluster::start_with(chart_flags, true) else { return };
    let (_node, _s3) = (start_node(&cluster), start_s3(&cluster));
    let replica =
        cluster.berth_by(&format!("env {KEYS} {BERTH}"), &format!("--lease-duration=60s {STORE}"));
    write_alias(&cluster);
    let berth = |words: &str| {
        let mut command = Command::new(cluster.path("bin/berth"));
        command.args(words.split(' ')).current_dir(cluster.path("project"));
        command
    };
    folders::project(&cluster.path("project"));
    eventually("the namespace's account", || cluster.try_pod(&plain_pod("p")).is_ok());
    eventually("the bucket", || {
        let made = cluster.pipe(
            "timeout 20 weed shell -master=127.0.0.1:9333",
            "s3.bucket.create -name logs\ns3.bucket.list\n",
        );
        made.stdout.contains("logs\tsize:")
    });

    one_day::follow_the_tutorial(&cluster.path("bin/berth"), &[]);
    std::thread::scope(|scope| {
        let named = |name: &str| std::thread::Builder::new().name(name.into());
        named("shell")
            .spawn_scoped(scope, || {
                interactive::a_shell_has_a_terminal_and_its_end_frees_the_nodes(&berth)
            })
            .unwrap();
        named("notebook")
            .spawn_scoped(scope, || {
                interactive::a_notebook_is_reached_and_ends_once_nobody_uses_it(&berth)
            })
            .unwrap();
        assert_eq!(run(&mut berth("run --send-folder . -- ./run"), "").ok(), folders::LISTED);
        cluster.apply(&[budget("1")]);
        assert_has(
            run(&mut berth("run --privacy reviews/jan=0.5 -- pyton"), "").error(),
            "StartError",
        );
        let ledger = || cluster.get("/apis/berth.dev/v1/privacyledgers/default")["status"].take();
        eventually("the charge to come back", || ledger()["charges"][0]["state"] == "Returned");
    });
    an_evicted_ranks_last_words_are_kept_and_read_under_the_viewers_rights(
        &cluster, &replica, &berth,
    );

    cluster.shell("berth delete tasks --all").ok();
    eventually("all to go", || cluster.launched().is_empty());
}
