//! Arrays and sweeps, in local mode and offline.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

const SAY: &str = r#"say() { echo "$*" >> "$TMPDIR/said"; }"#;

fn task_names(daemon: &Daemon) -> Value {
    column(&daemon.berth("get tasks -o json").json()["items"], "metadata/name")
}

#[test]
fn each_element_runs_once_and_four_at_most_at_a_time_though_the_daemon_is_killed() {
    let mut daemon = Daemon::start(&[]);
    let script = format!(
        "{SAY}; say +$BERTH_INDEX; sleep 0.3; say -; echo $BERTH_INDEX > $BERTH_RESULT_FILE"
    );
    daemon.run("-d --run-id a --array 0-19%4", &script).ok();
    for starts in [2, 7, 13] {
        eventually("more to start", || daemon.file("said").matches('+').count() >= starts);
        daemon.restart(Signal::KILL);
    }
    assert_eq!(daemon.berth("wait a").ok(), "task/a succeeded: of 20 elements, 20 succeeded\n");
    let (mut started, mut running, mut most) = (Vec::new(), 0, 0);
    for word in daemon.file("said").split(' ') {
        started.extend(word.strip_prefix('+').map(|index| index.parse::<u32>().unwrap()));
        running += if word == "-" { -1 } else { 1 };
        most = most.max(running);
    }
    started.sort();
    assert_eq!(started, Vec::from_iter(0..20));
    assert!((2..=4).contains(&most), "{most}");
    let best = daemon.berth("results a --sort-by result --descending --limit 2 -o json").json();
    assert_eq!(column(&best["items"], "task"), json!(["a-19", "a-18"]));
    assert_eq!(daemon.berth("get tasks").ok().lines().count(), 2);
    assert_eq!(daemon.berth("get tasks -l berth.dev/array=a").ok().lines().count(), 21);

    eventually("its record", || {
        daemon.berth("history --phase succeeded -l berth.dev/index=19").ok().contains("a-19")
    });
    daemon.berth("delete task a").ok();
    assert_eq!((task_names(&daemon), json!(daemon.pods())), (json!([]), json!([])));
    eventually("its results to be on record", || {
        daemon.berth("results a").stdout.matches("Succeeded").count() == 20
    });
}

#[test]
fn a_grid_gives_each_element_its_parameters_and_one_failure_fails_only_the_whole() {
    let daemon = Daemon::start(&[]);
    let script = r#"echo "$@"; [ $BERTH_INDEX = 1 ] && echo diverged && exit 3; echo "{\"loss\": $([ $BERTH_INDEX = 0 ] && echo NaN || echo 0.$BERTH_INDEX)}" > $BERTH_RESULT_FILE"#;
    let ran = daemon
        .run("--run-id g --grid lr=1e-1,1e-2 --grid size=8,16 -p seed=7 --notify All", script);
    assert_has(&ran.stdout, "[index 2 rank 0] --lr=1e-2 --seed=7 --size=8\n");
    assert_has(ran.error(), "task/g failed: of 4 elements, 1 failed, 3 succeeded");
    let table = daemon.berth("results g --sort-by loss").ok();
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace().take(6)).join(" "));
    let expected = [
        "TASK PHASE lr seed size loss",
        "g-2 Succeeded 1e-2 7 8 0.2",
        "g-3 Succeeded 1e-2 7 16 0.3",
        "g-0 Succeeded 1e-1 7 8 NaN",
        "g-1 Failed 1e-1 7 16 -",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    assert_has(daemon.berth("results g --sort-by los").error(), "the columns are loss, lr, seed");
    assert_has(daemon.berth("logs g").ok(), "[index 1 rank 0] diverged\n");
    assert_eq!(daemon.berth("wait g").code, Some(1));
    eventually("the notice", || daemon.file("daemon.log").contains("default/g failed"));
    assert!(!daemon.file("daemon.log").contains("default/g-1 failed"));
}

#[test]
fn one_order_reaches_all_elements_and_no_other_starts() {
    let daemon = Daemon::start(&[]);
    daemon
        .run(
            "-d --run-id a -l study=x --array 1-9%2",
            &format!("{SAY}; say $BERTH_INDEX; sleep 600"),
        )
        .ok();
    let all_are = |names: &[&str], phase: &str| {
        names.iter().for_each(|name| drop(daemon.wait_for_task(name, "phase", phase)))
    };
    daemon.wait_for_task("a", "message", "of 9 elements, 2 running, 7 queued");
    assert_eq!(daemon.berth("wait a --timeout 0").code, Some(3));
    daemon.berth("suspend a").ok();
    all_are(&["a", "a-1", "a-2"], "Suspended");
    daemon.berth("resume -l study=x").ok();
    all_are(&["a", "a-1", "a-2"], "Running");
    daemon.berth("delete task a-1").ok();
    eventually("the next", || daemon.file("said").contains('3'));
    assert_eq!(daemon.berth("stop -l study=x").ok(), "task/a stopped\n");
    let stopped = daemon.wait_for_task("a", "step", "Done");
    assert_eq!(column(&stopped["status"]["elements"], "phase"), json!(vec!["Stopped"; 9]));
    assert_eq!(task_names(&daemon), json!(["a", "a-2", "a-3"]));
    eventually("their pods to go", || daemon.pods().is_empty());

    daemon.run("-d --run-id b-0", "true").ok();
    daemon.apply(&[task("b", 1, shell("main", "true")).with("spec.array.indices", "0")]).ok();
    daemon.wait_for_task(
        "b",
        "message",
        "cannot create Task b-0: it exists, and is not this Task's",
    );
    daemon.berth("delete task b-0").ok();
    daemon.berth("wait b").ok();
    assert_eq!(daemon.get(Kind::Task, "b-0")["metadata"]["labels"]["berth.dev/index"], "0");
}

#[test]
fn a_simulation_takes_an_array_for_its_elements_and_a_wrong_one_is_refused() {
    let array = |array: Value| task("a", 2, json!({"name": "main"})).with("spec.array", array);
    let simulate = |own| offline("simulate", &[array(own), node("n", 8, 0)], &[]);
    assert_eq!(simulate(json!({"grid": {"a": [1, 2, 3]}})).json()["summary"]["placed"], 6);
    let many = Value::from_iter(0..40);
    for (wrong, error) in [
        (json!({}), "spec.array: give either indices or a grid"),
        (json!({"indices": "5-1"}), "spec.array.indices: 5-1 must run upwards"),
        (json!({"grid": {"a": many, "b": many}}), "it has 1600 points"),
        (json!({"grid": {"a": []}}), "a has no values"),
        (json!({"grid": {"a": many, "b": ["x".repeat(9000)]}}), "more than 256 KiB"),
        (json!({"indices": "1", "parallelism": 0}), "must be at least 1"),
    ] {
        assert_has(simulate(wrong).error(), error);
    }
}
