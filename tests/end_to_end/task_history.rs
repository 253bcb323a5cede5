//! The history of jobs, and what their owners hear, in local mode.

use rustix::process::Signal;

use crate::support::*;

fn records(daemon: &Daemon, query: &str) -> Value {
    daemon.berth(format!("history -o json {query}").trim()).json()["items"].take()
}

#[test]
fn a_record_outlives_its_task_can_be_searched_and_goes_in_time() {
    let mut daemon = Daemon::start(&[]);
    daemon.berth("run --run-id Good_One --user one -l team=vision --command true").ok();
    daemon.berth("run --run-id bad --user two -e MODEL=ResNet --command false").error();
    daemon.berth("run -d --run-id cut --user two --cpu 99 --command true").ok();
    daemon.berth("delete tasks --all").ok();
    eventually("the deletions", || {
        column(&records(&daemon, ""), "status/deletedAt")
            .as_array()
            .unwrap()
            .iter()
            .filter(|at| at.is_string())
            .count()
            == 3
    });
    daemon.restart(Signal::KILL);
    for (query, phases) in [
        ("", json!(["Succeeded", "Failed", "Stopped"])),
        ("d_One", json!(["Succeeded"])),
        ("resnet", json!(["Failed"])),
        ("-l team=vision", json!(["Succeeded"])),
        ("--user two --phase stopped,running", json!(["Stopped"])),
        ("--kind tfjob", json!([])),
        ("--since 0", json!([])),
    ] {
        assert_eq!(column(&records(&daemon, query), "status/phase"), phases, "{query}");
    }
    assert_has(daemon.berth("history bad").ok(), "rank 0 exited with 1");
    assert_has(daemon.berth("history cut -o wide").ok(), "it was deleted before it finished");

    daemon.berth("run --run-id kept --command true").ok();
    daemon.flags = vec!["--history-max-age=1s".into()];
    daemon.restart(Signal::TERM);
    eventually("the old records to go", || {
        column(&records(&daemon, ""), "spec/name") == json!(["kept"])
    });
}

#[test]
fn owners_hear_what_they_chose_once_although_delivery_fails_at_first() {
    let receiver = Receiver::start(2);
    let mut daemon = Daemon::start(&["--notify-url", &receiver.url]);
    let watched =
        task("t", 1, shell("main", "echo no data; exit 2").with("resources.requests.cpu", 4))
            .with(
                "metadata.labels",
                json!({"berth.dev/owners": "one_two", "workflows.argoproj.io/workflow": "nightly"}),
            )
            .annotated("notify.berth.dev/two", "PendingTooLong, Failed")
            .annotated("berth.dev/pending-too-long", "1s");
    daemon
        .apply(&[
            shell_pod("blocker", "sleep 600").with("spec.containers.0.resources.requests.cpu", 1),
            watched,
        ])
        .ok();
    let are_sent = |daemon: &Daemon, count| {
        column(&records(daemon, "")[0]["status"]["notices"], "delivery")
            == json!(vec!["Sent"; count])
    };
    assert_has(&receiver.wait_for(1)[0]["message"], "Insufficient cpu");
    eventually("its record", || are_sent(&daemon, 1));
    daemon.restart(Signal::KILL);
    daemon.berth("delete pod blocker").ok();
    eventually("the second notice", || are_sent(&daemon, 2));
    daemon.restart(Signal::KILL);
    daemon.berth("run --run-id last --user three --notify succeeded --command true").ok();
    let heard = receiver.wait_for(3);
    assert_eq!(column(&heard, "topic"), json!(["PendingTooLong", "Failed", "Succeeded"]));
    assert_eq!(column(&heard, "owners"), json!([["two"], ["one", "two"], ["three"]]));
    assert_eq!(
        heard[1]["text"],
        "For one, two: Task default/t of workflow nightly failed: rank 0 exited with 2: no data"
    );
}

#[test]
fn the_administrator_hears_of_a_notice_that_cannot_be_delivered() {
    let (broken, administrator) = (Receiver::start(usize::MAX), Receiver::start(0));
    let daemon = Daemon::start(&[
        "--notify-url",
        &broken.url,
        "--notify-admin-url",
        &administrator.url,
        "--notify-patience=1s",
        "--notify-format=slack",
    ]);
    daemon
        .apply(&[
            task("t", 1, shell("main", "echo '<!channel> & more'; false")).with("spec.user", "one")
        ])
        .ok();
    let text = "cannot deliver a notice: the webhook answered 500 Internal Server Error. It said: \
        For one: Task default/t failed: rank 0 exited with 1: &lt;!channel&gt; &amp; more";
    assert_eq!(administrator.wait_for(1), json!([{"text": text, "mrkdwn": false}]));
    eventually("its record", || {
        records(&daemon, "")[0]["status"]["notices"][0]["delivery"] == "Failed"
    });
    assert!(!daemon.file("daemon.log").contains("/secret"));
}

#[test]
fn runs_feed_a_usage_profile_and_new_advice_is_heard_once() {
    let receiver = Receiver::start(0);
    let daemon = Daemon::start(&["--notify-url", &receiver.url]);
    daemon
        .apply(&[policy(
            "sizes",
            "peak",
            json!({"mode": "Recommend", "minRuns": 1, "ignoreUpTo": {"memory": 0, "cpu": 100}}),
        )])
        .ok();
    for topics in ["SizingAdvice", "SizingAdvice,Succeeded"] {
        run(
            daemon
                .command(&format!("run --name job --memory 4Gi --notify {topics}"))
                .args(["--", "sleep", "0.5"]),
            "",
        )
        .ok();
        receiver.wait_for(1);
    }
    receiver.wait_for(2);
    // Advice is looked at every second.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(column(&receiver.heard(), "topic"), json!(["SizingAdvice", "Succeeded"]));
    assert_has(&receiver.heard()[0]["message"], "of memory for main, which asks for 4Gi");
    assert_eq!(daemon.berth("get recommendations -o json").json()["items"][0]["runs"], 2);
}
