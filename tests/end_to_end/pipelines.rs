//! Tasks with several parents, in local mode.

use berth_objects::Kind;

use crate::support::*;

fn told(daemon: &Daemon, child: &str) -> Value {
    let log = daemon.berth(&format!("logs -f {child}")).ok();
    serde_json::from_str(log.trim_start_matches("[rank 0] ")).unwrap()
}

const TELL: &str = r#"echo "$BERTH_PARENTS""#;

#[test]
fn a_child_waits_for_all_its_parents_and_gets_their_results() {
    let daemon = Daemon::start(&[]);
    let child =
        daemon.run("-d --run-id child --after quick --after Slow_One --after-any sweep", TELL);
    assert_has(child.stderr, "warning: there is no Task quick yet");
    daemon
        .run("--run-id quick --ttl 0", r#"echo '{"path": "$(HOME) $$"}' > $BERTH_RESULT_FILE"#)
        .ok();
    daemon
        .run("--run-id sweep --grid x=0,1", r#"echo 5 > $BERTH_RESULT_FILE; [ "$1" = --x=0 ]"#)
        .error();
    eventually("its time to live", || daemon.berth("get task quick").code == Some(1));
    assert_eq!(daemon.get(Kind::Task, "child")["status"]["attempt"], 0);
    daemon.run("--run-id Slow_One", "true").ok();
    let told = told(&daemon, "child");
    assert_eq!(told["quick"], json!({"phase": "Succeeded", "result": {"path": "$(HOME) $$"}}));
    assert_eq!(told.as_object().unwrap().len(), 3);
    let second = json!({"index": 1, "parameters": {"x": "1"}, "phase": "Failed", "result": 5});
    assert_eq!(
        (&told["sweep"]["phase"], &told["sweep"]["elements"][1]),
        (&json!("Failed"), &second)
    );
}

#[test]
fn another_run_of_a_parent_revives_what_it_has_stopped_and_nothing_else() {
    let daemon = Daemon::start(&[]);
    daemon.run("-d --run-id first", "false").ok();
    for flags in [
        "child --after first",
        "sweep --after child --array 0-1",
        "grandchild --after sweep --after first",
        "unwanted --after first",
        "tidy --after-any first",
    ] {
        daemon.run(&format!("-d --run-id {flags}"), TELL).ok();
    }
    for name in ["child", "sweep", "grandchild", "unwanted"] {
        assert_eq!(daemon.wait_for_task(name, "step", "Done")["status"]["phase"], "Stopped");
    }
    assert_eq!(told(&daemon, "tidy")["first"]["phase"], "Failed");
    assert_has(
        daemon.berth("resume sweep").error(),
        "it goes back to the queue when first is run again",
    );
    daemon.berth("stop unwanted").ok();
    assert_has(daemon.berth("resume unwanted").error(), "cannot be resumed; submit it again");

    daemon.run("-d --run-id first", "echo 2 > $BERTH_RESULT_FILE").ok();
    daemon.berth("wait sweep grandchild").ok();
    assert_eq!(told(&daemon, "child")["first"]["result"], 2);
    assert_eq!(told(&daemon, "sweep-1")["child"]["phase"], "Succeeded");
    assert_has(
        phases(&daemon.get(Kind::Task, "child")),
        "Stopped/LeaderFailed Queued/Revived Running/Started Succeeded",
    );
    let attempts =
        ["unwanted", "tidy"].map(|name| daemon.get(Kind::Task, name)["status"]["attempt"].clone());
    assert_eq!(attempts, [0, 1]);
}

#[test]
fn a_running_array_is_stopped_with_its_parent_and_begins_anew_only_with_another_run() {
    let daemon = Daemon::start(&[]);
    daemon.run("--run-id head", "true").ok();
    daemon.run("-d --run-id a --after head --array 0-1", "[ -e $TMPDIR/again ] || sleep 600").ok();
    daemon.wait_for_task("a", "message", "of 2 elements, 2 running");
    assert_has(daemon.berth("stop head").ok(), "what follows it is stopped");
    daemon.wait_for_task("a", "step", "Done");
    daemon.berth("delete task head").ok();
    std::fs::write(daemon.folder.path().join("again"), "").unwrap();
    daemon.run("--run-id other", "true").ok();
    assert_eq!(daemon.get(Kind::Task, "a")["status"]["phase"], "Stopped");
    daemon.run("--run-id head", "true").ok();
    daemon.wait_for_task("a", "message", "of 2 elements, 2 succeeded");
}

#[test]
fn a_stop_ends_the_ranks_that_a_failed_task_has_left() {
    let daemon = Daemon::start(&[]);
    let script = "[ $RANK = 1 ] && exit 1; sleep 600";
    daemon.run("-d --run-id t --workers 2 --gpus 2 --clean-pod-policy None", script).ok();
    daemon.wait_for_task("t", "step", "Done");
    assert_eq!(column(&json!(daemon.pods()), "status/phase"), json!(["Running", "Failed"]));
    assert_has(daemon.berth("stop t").ok(), "as Failed; its other ranks are stopped");
    daemon.run("--gpus 4", "true").ok();
}
