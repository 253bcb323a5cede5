//! `berth run`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

fn running(daemon: &Daemon, flags: &str, script: &str) -> Command {
    let mut command = daemon.command(&format!("run {flags}"));
    command.args(["--command", script]);
    command
}

fn sorted(text: String) -> Vec<String> {
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    lines.sort();
    lines
}

#[test]
fn three_workers_meet_and_report_a_result() {
    if !has_programs(&["python3"]) {
        return;
    }
    let daemon = Daemon::start(&[]);
    let flags = format!(
        "--workers 3 --run-id 1st_Try.of_A_{} --ttl 0 --attach {}",
        "very_".repeat(60),
        repository().join("tests/rendezvous.py").display()
    );
    let ran = run(&mut running(&daemon, &flags, "python3 $BERTH_FILES/rendezvous.py"), "");
    assert_has(&ran.stderr, r#"rank 2 reports {"sum":6}"#);
    assert_eq!(sorted(ran.ok()), ["[rank 0] sum 6", "[rank 1] sum 6", "[rank 2] sum 6"]);
}

#[test]
fn a_rank_knows_who_it_is_text_stays_text_and_a_failure_is_a_non_zero_exit() {
    let daemon = Daemon::start(&[]);
    let flags = "--workers 2 --gpus 2 --user Some_$(RANK) --run-id who -e A=$(RANK)$$x";
    let log = run(
        &mut running(
            &daemon,
            flags,
            r#"printf "$BERTH_TASK $BERTH_USER $BERTH_ROLE $BERTH_NODES $A""#,
        ),
        "",
    )
    .ok();
    assert_eq!(
        sorted(log),
        [
            "[rank 0] who Some_$(RANK) master here,here $(RANK)$$x",
            "[rank 1] who Some_$(RANK) worker here,here $(RANK)$$x"
        ]
    );
    let log =
        run(&mut running(&daemon, "--workers 2 --gpus 2", "echo $BERTH_GPU_INDICES"), "").ok();
    assert_eq!(sorted(log.replace("[rank 1]", "[rank 0]")), ["[rank 0] 0,1", "[rank 0] 2,3"]);

    let ran = run(
        &mut running(
            &daemon,
            "--workers 2 --run-id bad",
            "[ $RANK = 1 ] && echo oops && exit 7; echo hint; sleep 600",
        ),
        "",
    );
    assert_eq!(sorted(ran.stdout.clone()), ["[rank 0] hint", "[rank 1] oops"]);
    assert_has(ran.error(), "error: task/bad failed: rank 1 exited with 7: oops");
    let ran = run(&mut running(&daemon, "--workers 1", "echo done > $BERTH_RESULT_FILE"), "");
    assert_has(ran.stderr, "warning: rank 0: its result is not JSON: done");
}

#[test]
fn the_log_goes_on_after_a_restart_of_the_daemon() {
    let mut daemon = Daemon::start(&[]);
    let mut command = running(
        &daemon,
        "--run-id r",
        "echo one; until [ -e $TMPDIR/go ]; do sleep 0.05; done; echo two",
    );
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut log, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    log.read_line(&mut text).unwrap();
    daemon.restart(Signal::KILL);
    std::fs::write(daemon.folder.path().join("go"), "").unwrap();
    log.read_to_string(&mut text).unwrap();
    assert_eq!(
        (text.as_str(), child.wait().unwrap().code()),
        ("[rank 0] one\n[rank 0] two\n", Some(0))
    );
}

#[test]
fn a_run_replaces_its_users_earlier_one_and_all_of_a_users_can_be_stopped() {
    let daemon = Daemon::start(&[]);
    let start = |user: &str, id: &str, script: &str| {
        let line = shell("", script)["command"][2].take();
        run(
            &mut running(
                &daemon,
                &format!("-d --user {user} --run-id {id}"),
                line.as_str().unwrap(),
            ),
            "",
        )
    };
    start("one", "My_Run", "trap 'say ended; exit' TERM; say first; sleep 600 & wait").ok();
    daemon.wait_for_file("said", "first");
    assert_has(start("two", "My_Run", "true").error(), "is a run of one");
    let name = start("one", "My_Run", "say second; sleep 600").ok();
    daemon.wait_for_file("said", "first ended second");
    start("one", "other", "sleep 600").ok();
    start("two", "theirs", "sleep 600").ok();
    assert_eq!(
        daemon.berth("run --stop-all --user one").ok(),
        format!("{} stopped\ntask/other stopped\n", name.trim())
    );
    assert_has(daemon.berth("logs -f task/My_Run").error(), "was stopped");
    daemon.wait_for_task("theirs", "phase", "Running");
    assert_eq!(daemon.get(Kind::Task, "theirs")["spec"]["stop"], Value::Null);
}

#[test]
fn flags_go_before_the_file_and_that_before_the_environment() {
    let draft = |flags: &[&str], variable: (&str, &str)| {
        let file = task(
            "from-file",
            2,
            json!({"name": "app", "image": "file", "args": ["old"], "resources": {"limits": {"cpu": 1}}})).with("spec.resources.master.requests.cpu", 5);
        let mut command = Command::new(BERTH);
        command
            .args(["--kubeconfig=unread", "run", "--dry-run", "-f", "-", "--user=u"])
            .args(flags);
        let defaults = [
            ("BERTH_RUN_IMAGE", "env"),
            ("BERTH_RUN_WORKERS", "9"),
            ("BERTH_RUN_MEMORY", "1Gi"),
            ("BERTH_RUN_NODE_SELECTOR", "a=env;d=env"),
            variable,
        ];
        run(command.envs(defaults), &file.to_string())
    };
    let flags = "--workers=3 --cpu=2 --gpus=1 --pull-policy=always --scheduler-name=other -w /work -l k=v --claim=data:/data:ro --host-path=/dev/shm";
    let flags = Vec::from_iter(flags.split(' ').chain([
        "--node-selector",
        " a=1, b=2;c=3\te=",
        "--",
        "python",
        "--lr=1",
    ]));
    insta::assert_snapshot!(draft(&flags, ("BERTH_RUN_TTL", "1h")).ok());
    assert_has(
        draft(&[], ("BERTH_RUN_IMAG", "x")).error(),
        "in a BERTH_RUN_ variable: unexpected argument '--imag'",
    );
    assert_has(draft(&["--node-selector", "a = b"], ("A", "")).stderr, "put no spaces round");
    for share in ["0.5", "20Gi", "2x0.5"] {
        let task: Value =
            serde_saphyr::from_str(&draft(&["--gpus", share], ("A", "")).ok()).unwrap();
        assert_eq!(task["spec"]["template"]["metadata"]["annotations"]["berth.dev/gpus"], share);
    }
    assert_has(draft(&["--gpus=1.5"], ("A", "")).stderr, "write a whole number");
    assert_has(draft(&["--pytorchjob", "--manager=m"], ("A", "")).error(), "cannot have a manager");
}
