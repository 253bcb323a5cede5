//! Pods as processes.

use rustix::process::Signal;

use crate::support::*;

const WAIT: &str = "sleep 600 & wait";

fn sidecar(name: &str, script: &str) -> Value {
    shell(name, script).with("restartPolicy", "Always")
}

fn polite(name: &str) -> String {
    format!("trap 'say {name}-down; exit 0' TERM; say {name}-up; {WAIT}")
}

fn is_up(name: &str) -> Value {
    let command = json!(["sh", "-c", format!("grep -q {name}-up $TMPDIR/said")]);
    json!({"exec": {"command": command}, "periodSeconds": 1, "failureThreshold": 60})
}

#[test]
fn containers_start_in_order_and_sidecars_stop_in_reverse() {
    let daemon = Daemon::start(&[]);
    let init = json!([
        shell("one", "sleep 0.3; say one"),
        sidecar("a", &format!("sleep 0.5; {}", polite("a"))).with("startupProbe", is_up("a")),
        shell("two", "say two"),
        sidecar("b", &polite("b")).with("startupProbe", is_up("b")),
    ]);
    daemon.apply(&[shell_pod("p", "say app").with("spec.initContainers", init)]).ok();
    daemon.wait_for("p", "phase", "Succeeded");
    assert_eq!(daemon.file("said"), "one a-up two b-up app b-down a-down");
}

#[test]
fn exit_codes_and_restart_policies_decide_the_phase() {
    let daemon = Daemon::start(&[]);
    let second_time_lucky =
        "test -e marker && echo second && exit 0; touch marker; echo first; exit 1";
    daemon
        .apply(&[
            shell_pod("never", "exit 3"),
            shell_pod("killed", "kill -9 $$"),
            shell_pod("on-failure", second_time_lucky).with("spec.restartPolicy", "OnFailure"),
            pod("always").with("spec.restartPolicy", Value::Null),
            shell_pod("bad-init", "say app")
                .with("spec.initContainers", json!([shell("i", "exit 1")])),
            pod("missing").with("spec.containers.0.command", json!(["no-such-program"])),
            shell_pod("late", WAIT).with("spec.activeDeadlineSeconds", 1),
        ])
        .ok();
    let ended = |name| {
        daemon.wait_for(name, "phase", "Failed")["status"]["containerStatuses"][0]["state"]["terminated"].take()
    };
    assert_eq!(ended("never")["exitCode"], 3);
    assert_eq!(ended("killed")["exitCode"], 137);
    assert_has(&ended("missing")["message"], "or write ./no-such-program for a file");
    assert_has(daemon.berth("logs missing").ok(), "cannot run");
    assert_eq!((ended("bad-init"), daemon.file("said")), (Value::Null, String::new()));
    assert_eq!(daemon.wait_for("late", "phase", "Failed")["status"]["reason"], "DeadlineExceeded");

    let retried = daemon.wait_for("on-failure", "phase", "Succeeded");
    assert_eq!(retried["status"]["containerStatuses"][0]["restartCount"], 1);
    assert_eq!(daemon.berth("logs on-failure").ok(), "second\n");
    assert_eq!(daemon.berth("logs on-failure --previous").ok(), "first\n");
    assert_eq!(
        daemon.wait_for("always", "containerStatuses/0/restartCount", 2)["status"]["phase"],
        "Running"
    );
}

#[test]
fn a_container_gets_its_environment_and_none_of_the_daemons() {
    let daemon = Daemon::start(&[]);
    let env = json!([
        {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "MIB", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}}},
        {"name": "TEXT", "value": "$(NAME); touch `x`"},
        {"name": "CUDA_VISIBLE_DEVICES", "value": "3"},
    ]);
    let script = r#"echo "$NAME|$NODE|$MIB|$TEXT|$CUDA_VISIBLE_DEVICES|$SECRET"; cat "$BERTH_VOLUME_MY_DATA/f""#;
    let pod = shell_pod("p", script)
        .with("spec.containers.0.env", env)
        .with("spec.volumes", json!([{"name": "my-data", "emptyDir": {}}]))
        .with(
            "spec.initContainers",
            json!([shell("i", r#"echo shared > "$BERTH_VOLUME_MY_DATA/f""#)]),
        );
    daemon.apply(&[pod]).ok();
    assert_eq!(daemon.berth("logs -f p").ok(), "p|here|8192|p; touch `x`||\nshared\n");
}

#[test]
fn gpus_go_to_the_containers_that_ask_and_come_back_afterwards() {
    let daemon = Daemon::start(&[]);
    let asking = |name: &str, gpus: u32| {
        let container = shell(name, &format!("echo \"[$CUDA_VISIBLE_DEVICES]\"; {WAIT}"));
        container.with("resources.limits", json!({"nvidia.com/gpu": gpus}))
    };
    let containers = json!([asking("a", 1), asking("none", 0), asking("b", 2)]);
    let share = |name| {
        shell_pod(name, &format!("say {name} $CUDA_VISIBLE_DEVICES; {WAIT}"))
            .annotated("berth.dev/gpus", "0.6")
    };
    daemon
        .apply(&[pod("whole").with("spec.containers", containers), share("first"), share("second")])
        .ok();
    for (container, devices) in [("a", "[0]\n"), ("none", "[]\n"), ("b", "[1,2]\n")] {
        eventually(devices, || {
            daemon.berth(&format!("logs whole -c {container}")).stdout == devices
        });
    }
    daemon.wait_for_file("said", "first 3");
    daemon.wait_for("second", "conditions/0/reason", "Unschedulable");
    assert_has(
        daemon.berth("explain second").ok(),
        "1   removed: node(s) had too few GPUs with enough room",
    );

    daemon.berth("delete pod whole").ok();
    daemon.wait_for_file("said", "first 3 second 0");
}

#[test]
fn a_stop_runs_pre_stop_and_gives_a_wrapped_program_its_grace() {
    let daemon = Daemon::start(&[]);
    let inner = r#"trap 'sleep 0.5; echo saved >> $TMPDIR/said; exit' TERM; echo up >> $TMPDIR/said; sleep 600 & wait"#;
    let pod = shell_pod("p", r#"sh -c "$INNER"; say not-reached"#)
        .with("spec.containers.0.env", json!([{"name": "INNER", "value": inner}]))
        .with("spec.containers.0.lifecycle.preStop.exec", shell("", "sleep 0.2; say pre-stop"));
    daemon.apply(&[pod]).ok();
    daemon.wait_for_file("said", "up");
    assert_eq!(daemon.berth("delete pod p").ok(), "pod/p deleted\n");
    assert_eq!(daemon.file("said"), "up pre-stop saved");
    eventually("its folder to go", || {
        std::fs::read_dir(daemon.folder.path().join("pods")).unwrap().count() == 0
    });
}

#[test]
fn no_process_is_left_behind() {
    let daemon = Daemon::start(&[]);
    let escapes = "sleep 600 & setsid sleep 600 & (env -i setsid sleep 600 &); sleep 0.2";
    let stubborn = shell_pod("stubborn", &format!("trap '' TERM; {escapes}; say up; sleep 600"));
    daemon
        .apply(&[
            shell_pod("ends", escapes),
            stubborn.with("spec.terminationGracePeriodSeconds", 1),
        ])
        .ok();
    daemon.wait_for("ends", "phase", "Succeeded");
    daemon.wait_for_file("said", "up");
    assert!(daemon.pod_processes().len() >= 5);
    daemon.berth("delete pods --all").ok();
    assert_eq!(daemon.pod_processes(), []);
}

#[test]
fn a_startup_probe_that_never_passes_stops_its_container() {
    let daemon = Daemon::start(&[]);
    let probe = json!({"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 2});
    daemon.apply(&[shell_pod("p", WAIT).with("spec.containers.0.startupProbe", probe)]).ok();
    assert_has(daemon.wait_for("p", "phase", "Failed"), "its startup probe failed");
}

#[test]
fn stopping_the_daemon_stops_its_pods_and_restart_policies_bring_them_back() {
    let mut daemon = Daemon::start(&[]);
    let service = shell_pod("service", &polite("service")).with("spec.restartPolicy", "Always");
    daemon.apply(&[service, shell_pod("once", &format!("echo ran >> $TMPDIR/once; {WAIT}"))]).ok();
    daemon.wait_for_file("said", "service-up");
    daemon.wait_for_file("once", "ran");

    daemon.stop(Signal::TERM);
    assert_eq!(daemon.pod_processes(), []);
    daemon.restart(Signal::TERM);
    daemon.wait_for_file("said", "service-up service-down service-up");
    assert_eq!(daemon.wait_for("once", "phase", "Failed")["status"]["reason"], "Terminated");
    assert_eq!(daemon.file("once"), "ran");
}

#[test]
fn a_pod_that_goes_on_after_a_restart_keeps_its_order_and_repeats_no_finished_work() {
    let mut daemon = Daemon::start(&[]);
    let slow = sidecar("s", "rm -f ready; sleep 0.5; say ready; touch ready; sleep 600").with(
        "startupProbe",
        json!({"exec": {"command": ["rm", "ready"]}, "periodSeconds": 1, "failureThreshold": 60}),
    );
    let service =
        shell_pod("service", "say app; sleep 600").with("spec.initContainers", json!([slow]));
    let job = shell_pod("job", &format!("trap 'exit 0' TERM; echo ran >> $TMPDIR/job; {WAIT}"));
    daemon
        .apply(&[
            service.with("spec.restartPolicy", "Always"),
            job.with("spec.restartPolicy", "OnFailure"),
        ])
        .ok();
    daemon.wait_for_file("said", "ready app");
    daemon.restart(Signal::TERM);
    daemon.wait_for_file("said", "ready app ready app");
    daemon.wait_for("job", "phase", "Succeeded");
    assert_eq!(daemon.file("job"), "ran");
}

#[test]
fn a_pod_waits_again_if_the_machine_has_lost_its_gpu() {
    let mut daemon = Daemon::start(&[]);
    let pod = shell_pod("p", &format!("say up; {WAIT}")).annotated("berth.dev/gpus", "4");
    daemon.apply(&[pod.with("spec.restartPolicy", "Always")]).ok();
    daemon.wait_for_file("said", "up");
    daemon.flags = ["--gpus=3"].map(String::from).into();
    daemon.restart(Signal::TERM);
    daemon.wait_for("p", "conditions/0/reason", "Unschedulable");
    daemon.berth("delete pod p").ok();
    assert_eq!(daemon.file("said"), "up");
}

#[test]
fn the_demo_shows_a_changed_decision() {
    let folder = tempfile::tempdir().unwrap();
    let spread = folder.path().join("spread.wasm");
    std::fs::write(&spread, berth_bundled::component("spread").unwrap()).unwrap();
    let mut demo = std::process::Command::new(repository().join("deploy/demo.sh"));
    let shown = run(demo.arg(BERTH).arg(spread), "").ok();
    let outputs: Vec<&str> = shown.lines().filter(|line| line.starts_with("on GPU")).collect();
    assert_eq!(outputs, [0, 0, 1].map(|gpu| format!("on GPU {gpu} with 100 millicores")));
    for words in [
        "shipping the logs of second",
        "Its likely wait was 7140 s",
        "is placed on gpu-1, GPU 6,7",
        "mean_wait      89m      56m",
    ] {
        assert_has(&shown, words);
    }
}
