//! Logs that outlive their pods, in local mode.

use crate::support::*;

#[test]
fn every_rank_and_attempt_can_be_read_after_a_failure_a_deadline_and_a_deletion() {
    let daemon = Daemon::start(&[]);
    let script = "echo $BERTH_ATTEMPT.$RANK; [ $RANK = 1 ] && sleep 0.5 && exit 3; trap 'printf bye; exit' TERM; sleep 600 & wait";
    daemon.run("-d --run-id t --workers 2 --backoff-limit 1 --clean-pod-policy All", script).ok();
    daemon.run("-d --run-id late --deadline 2s", "echo slow; sleep 600").ok();
    ["t", "late"].iter().for_each(|name| drop(daemon.wait_for_task(name, "step", "Done")));
    eventually("the pods to go", || daemon.pods().is_empty());
    let attempt = |number: u32| format!("[rank 0] {number}.0\n[rank 0] bye\n[rank 1] {number}.1\n");
    let all = daemon.berth("logs t");
    assert_eq!(all.stderr, "Attempt 1 of task/t:\nAttempt 2 of task/t:\n");
    assert_eq!(all.ok(), attempt(1) + &attempt(2));
    assert_eq!(daemon.berth("logs -f t").stdout, attempt(1) + &attempt(2));
    assert_eq!(daemon.berth("logs task/t -p").ok(), attempt(1));
    assert_eq!(daemon.berth("logs t --attempt 2 --rank 0 --tail 1").ok(), "[rank 0] bye\n");
    assert_has(
        daemon.berth("logs t --rank 2").error(),
        "it has 2 ranks, and its last attempt is 2",
    );
    assert_eq!(daemon.berth("logs late").ok(), "[rank 0] slow\n");
    assert_has(daemon.berth("explain late").ok(), "Task");

    daemon.berth("delete task t").ok();
    eventually("its record", || daemon.berth("logs t").stdout == attempt(1) + &attempt(2));
    assert_eq!(daemon.run("--run-id t", "echo anew").ok(), "[rank 0] anew\n");
    assert_eq!(daemon.berth("logs t").ok(), "[rank 0] anew\n");
    assert_has(
        daemon.berth("logs t -n other").error(),
        "t not found in namespace other, as a Pod or a Task",
    );
}

#[test]
fn only_the_end_of_a_long_log_is_kept_and_only_for_its_time() {
    let daemon = Daemon::start(&["--logs-rank-size=1Ki", "--logs-max-age=5s"]);
    assert_eq!(
        daemon.run("--run-id t --clean-pod-policy All", "seq 50000").ok().lines().count(),
        50_000
    );
    eventually("the pod to go", || daemon.pods().is_empty());
    let kept = daemon.berth("logs t").ok();
    assert!(kept.starts_with("[rank 0] [berth has kept only the end of this log]\n"), "{kept}");
    assert!(kept.ends_with("[rank 0] 50000\n") && kept.lines().count() < 200);
    eventually("it to expire", || {
        daemon.berth("logs t").stderr.contains("their logs have expired")
    });
}
