//! `kill -9`, of the daemon and of a pod's supervisor.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_objects::Kind;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const UNTIL_GO: &str = "say $HOSTNAME; until test -e $TMPDIR/go; do sleep 0.05; done; exit 7";

#[test]
fn what_was_acknowledged_survives_and_runs_once_wherever_the_kill_falls() {
    let mut daemon = Daemon::start(&[]);
    let (mut random, mut acknowledged) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    daemon.apply(&[policy("pack", "binpack", json!({}))]).ok();
    for round in 0..10 {
        let (pid, delay) =
            (Pid::from_child(&daemon.process), Duration::from_millis(random.u64(20..300)));
        let killer = std::thread::spawn(move || {
            std::thread::sleep(delay);
            kill_process(pid, Signal::KILL).unwrap();
        });
        for name in (0..30).map(|number| format!("p-{round}-{number}")) {
            let pod = shell_pod(&name, "say $HOSTNAME")
                .with("spec.containers.0.resources.requests.cpu", 1);
            acknowledged.extend(daemon.client.apply(&pod).ok().map(|_| name));
            std::thread::sleep(Duration::from_millis(10));
        }
        killer.join().unwrap();
        daemon.restart(Signal::KILL);
    }

    eventually("every pod", || {
        daemon.pods().iter().all(|pod| pod["status"]["phase"] == "Succeeded")
    });
    let stored: BTreeSet<String> =
        daemon.pods().iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect();
    assert!(acknowledged.len() >= 10 && acknowledged.is_subset(&stored));
    let mut ran: Vec<String> = daemon.file("said").split(' ').map(String::from).collect();
    ran.sort();
    assert_eq!(ran, Vec::from_iter(stored));
    assert_eq!(
        daemon.get(Kind::ClusterPolicy, "pack")["status"]["conditions"][0]["status"],
        "True"
    );
}

#[test]
fn a_running_pod_keeps_its_process_and_its_gpus_across_a_crash() {
    let mut daemon = Daemon::start(&[]);
    let all_gpus = |pod: Value| pod.annotated("berth.dev/gpus", "4");
    daemon
        .apply(&[
            all_gpus(shell_pod("first", UNTIL_GO)),
            all_gpus(shell_pod("second", "say second")),
        ])
        .ok();
    daemon.wait_for_file("said", "first");

    daemon.restart(Signal::KILL);
    daemon.wait_for("second", "conditions/0/reason", "Unschedulable");
    daemon.stop(Signal::KILL);
    std::fs::write(daemon.folder.path().join("go"), "").unwrap();
    eventually("the pod to end by itself", || daemon.pod_processes().is_empty());

    daemon.restart(Signal::KILL);
    daemon.wait_for("first", "containerStatuses/0/state/terminated/exitCode", 7);
    daemon.wait_for_file("said", "first second");
}

#[test]
fn a_deletion_goes_on_after_a_crash() {
    let mut daemon = Daemon::start(&[]);
    daemon.apply(&[shell_pod("p", "trap '' TERM; say up; sleep 600")]).ok();
    daemon.wait_for_file("said", "up");
    daemon.berth("delete pod p --wait=false --grace-period 1").ok();
    daemon.restart(Signal::KILL);
    eventually("the pod to go", || daemon.pods().is_empty());
    assert_eq!(daemon.pod_processes(), []);
}

#[test]
fn pods_stop_by_themselves_when_the_daemon_stays_away() {
    let mut daemon = Daemon::start(&["--orphan-timeout=1s"]);
    daemon.apply(&[shell_pod("p", UNTIL_GO)]).ok();
    daemon.wait_for_file("said", "p");
    daemon.stop(Signal::KILL);
    assert_has(daemon.berth("get pods").error(), "no berth is serving");
    eventually("the pod to stop", || daemon.pod_processes().is_empty());
}

#[test]
fn a_damaged_state_file_and_a_dead_supervisor_leave_no_process_at_shutdown() {
    let mut daemon = Daemon::start(&[]);
    daemon.apply(&[shell_pod("p", UNTIL_GO)]).ok();
    let uid = daemon.wait_for("p", "phase", "Running")["metadata"]["uid"].take();
    daemon.wait_for_file("said", "p");
    let supervisor =
        daemon.pod_processes().into_iter().find(|(_, line)| line.contains("supervise-pod"));
    kill_process(supervisor.unwrap().0, Signal::KILL).unwrap();
    std::fs::write(
        daemon.folder.path().join("pods").join(uid.as_str().unwrap()).join("state.json"),
        "{",
    )
    .unwrap();
    daemon.stop(Signal::TERM);
    assert_eq!((daemon.pod_processes(), daemon.file("said")), (vec![], "p".into()));
}

#[test]
fn a_pod_whose_supervisor_is_killed_is_cleaned_up_and_not_run_again() {
    let daemon = Daemon::start(&[]);
    let bare = json!(["env", "-i", "sleep", "600"]);
    let containers = json!([shell("app", &format!("setsid sleep 600 & {UNTIL_GO}")), {"name": "bare", "command": bare}]);
    daemon.apply(&[pod("p").with("spec.containers", containers)]).ok();
    daemon.wait_for("p", "conditions/1/status", "True");
    daemon.wait_for_file("said", "p");
    eventually("the last start", || {
        daemon
            .pod_processes()
            .iter()
            .filter(|(_, line)| line.starts_with("[\"sleep\", \"600"))
            .count()
            == 2
    });
    let folder = daemon
        .folder
        .path()
        .join("pods")
        .join(daemon.pods()[0]["metadata"]["uid"].as_str().unwrap());
    eventually("its record", || {
        !std::fs::read_to_string(folder.join("state.json")).unwrap().contains(r#""leader":null"#)
    });
    let supervisor =
        daemon.pod_processes().into_iter().find(|(_, line)| line.contains("supervise-pod"));
    kill_process(supervisor.unwrap().0, Signal::KILL).unwrap();

    assert_has(daemon.wait_for("p", "phase", "Failed"), "ContainerStatusUnknown");
    eventually("its processes to go", || daemon.pod_processes().is_empty());
    assert_eq!(daemon.file("said"), "p");
}
