//! `berth plugin`: from a new project to a policy that serves.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use berth_objects::Kind;
use parking_lot::Mutex;

use crate::support::*;

/// Beside cargo, the compiler of a Python component yields the cores until its time is up.
pub static ONE_BUILD_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Builds share one folder, and find nothing else of this repository.
pub fn in_folder(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(BERTH);
    command.args(words.split(' ')).current_dir(folder).env("BERTH_DATA_DIR", common_data_dir());
    command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("project"));
    command
}

fn edit(file: &Path, old: &str, new: &str) {
    fs::write(file, fs::read_to_string(file).unwrap().replacen(old, new, 1)).unwrap();
}

fn cases(plugin: &str, cases: Value) -> Ran {
    berth(&["plugin", "test", plugin, "-f", "-"], &cases.to_string())
}

#[test]
fn a_new_rust_project_passes_its_cases_is_reloaded_on_a_save_and_shows_where_it_traps() {
    let _alone = ONE_BUILD_AT_A_TIME.lock();
    let daemon = Daemon::start(&[]);
    let (project, source) = (daemon.folder.path().join("My_Zones"), Path::new("src/lib.rs"));
    run(&mut in_folder(daemon.folder.path(), "plugin new My_Zones"), "").ok();
    assert_has(
        run(&mut in_folder(daemon.folder.path(), "plugin new My_Zones"), "").error(),
        "is not empty",
    );
    let here = |words: &str| run(&mut in_folder(&project, words), "");
    assert_has(here("plugin test").ok(), "3 passed, 0 failed");
    let shown = here("plugin inspect -o json").json();
    assert_eq!(
        [&shown["name"], &shown["hooks"][0], &shown["contract"]],
        ["my-zones", "place", "berth:plugin@1.1.0"]
    );
    assert_has(&shown["imports"], "wasi:");
    assert_has(
        fs::read_to_string(project.join("policy.yaml")).unwrap(),
        shown["sha256"].as_str().unwrap(),
    );
    let rows = here("plugin bench --nodes 10 --pods 7 -o json").json()["calls"].take();
    let place = rows.as_array().unwrap().iter().find(|row| row["call"] == "place").unwrap();
    assert!(
        place["count"] == 7
            && place["most_fuel"].as_u64() > Some(100)
            && place["memory_percent"].as_f64() > Some(0.0),
        "{place}"
    );

    let log = fs::File::create(daemon.folder.path().join("dev.log")).unwrap();
    let mut dev = in_folder(&project, "plugin dev");
    let _dev = Process(
        dev.arg("--data-dir")
            .arg(daemon.folder.path())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap(),
    );
    daemon.wait_for_file("dev.log", "Waiting for a save.");
    daemon.apply(&[pod("p").with("metadata.labels.zone", "far")]).ok();
    daemon.wait_for("p", "conditions/0/reason", "Unschedulable");
    edit(&project.join(source), "Score::refuse(", "Score::refuse((");
    eventually("the error", || daemon.file("dev.log").contains("cargo failed"));
    assert_eq!(
        daemon.get(Kind::ClusterPolicy, "my-zones")["status"]["activeSha256"],
        shown["sha256"]
    );
    edit(
        &project.join(source),
        r#"Score::refuse(("in another zone")"#,
        "if node.pods == 0 { Score::of(1.0) } else { explode() }",
    );
    edit(
        &project.join(source),
        "pub struct",
        "#[inline(never)] fn explode() -> Score { panic!(\"too many\") }\npub struct",
    );
    daemon.wait_for("p", "phase", "Succeeded");

    let ran = here("plugin test -f cases.yaml");
    assert_has(&ran.stdout, "FAILED  it waits if its zone has no node: it goes to");
    let busy = json!({"name": "busy", "nodes": [{"name": "n"}], "running": [{"node": "n"}], "pod": {"labels": {"zone": "far"}}, "expect": {"node": "n"}});
    let ran = cases(project.join("plugin.wasm").to_str().unwrap(), json!({"cases": [busy]}));
    assert_has(&ran.stdout, "panicked at src/lib.rs:3");
    assert_has(&ran.stdout, "too many");
    assert_has(ran.error(), "at plugin::explode");
}

#[test]
fn a_new_python_project_runs_in_the_same_host() {
    if !has_programs(&["python3"]) {
        return;
    }
    let (_alone, folder) = (ONE_BUILD_AT_A_TIME.lock(), tempfile::tempdir().unwrap());
    let _cores = NEEDS_THE_CORES.lock();
    let here = |words: &str| run(&mut in_folder(folder.path(), words), "");
    here("plugin new zones --language python").ok();
    let validate = "    def validate(self, pod):\n        return pod['metadata']['labels']['team'] + ' was seen'\n\n    def score";
    edit(&folder.path().join("zones/app.py"), "    def score", validate);
    let own = json!([
        {"name": "warns", "pod": {"labels": {"team": "a", "zone": "z"}}, "nodes": [{"name": "n", "labels": {"zone": "z"}}, {"name": "m"}], "expect": {"warns": "a was seen", "node": "n"}},
        {"name": "raises", "expect": {"admitted": true}},
    ]);
    let ran = run(
        &mut in_folder(folder.path(), "plugin test zones -f -"),
        &json!({"cases": own}).to_string(),
    );
    assert_has(&ran.stderr, "KeyError: 'team'");
    assert_has(&ran.stdout, "ok      warns\nFAILED  raises: the plugin trapped");
    assert_has(ran.error(), "app.py\", line");
}

#[test]
fn a_case_fails_for_each_way_in_which_it_is_not_met() {
    let settings = json!({
        "filter": [{"expression": "node.labels.pool == 'gpu' || pod.gpus == 0.0", "message": "not a GPU node"}],
        "score": "100.0 * node.freeCpu / node.cpu",
        "validate": [{"expression": "!object.spec.containers[0].image.endsWith(':latest')", "message": "pin it"}],
    });
    let nodes = json!([{"name": "a", "gpus": 2, "labels": {"pool": "gpu"}}, {"name": "b", "gpus": 8, "labels": {"pool": "cpu"}}]);
    let all = [
        (json!({"gpus": 0.5}), json!({"node": "a", "gpus": [0]}), "ok"),
        (json!({"gpus": 4}), json!({"waits": "not a GPU node"}), "ok"),
        (json!({"image": "x:latest"}), json!({"refused": "pin it"}), "ok"),
        (
            json!({"cpu": 1}),
            json!({"pod": {"spec": {"containers": [{"resources": {"requests": {"cpu": "1000m"}}}]}}}),
            "ok",
        ),
        (json!({}), json!({"pod": {"spec": {"containers": [{"name": "x"}]}}}), "has nothing like"),
        (json!({"image": "x:latest"}), json!({"node": "a"}), "it is not admitted"),
        (json!({}), json!({"refused": "pin it"}), "it is admitted"),
        (json!({}), json!({"warns": "anything"}), "which lacks"),
        (json!({"gpus": 1}), json!({"node": "b"}), "it goes to a"),
        (json!({"gpus": 4}), json!({"node": "a"}), "it waits"),
        (json!({}), json!({}), "it expects nothing"),
    ];
    let written =
        all.iter().map(|(pod, expect, _)| json!({"name": "case", "pod": pod, "expect": expect}));
    let ran = cases(
        "cel",
        json!({"settings": settings, "nodes": nodes, "cases": Value::from_iter(written)}),
    );
    ran.stdout.lines().zip(&all).for_each(|(line, (.., words))| assert_has(line, words));
    assert_eq!((ran.code, ran.stdout.lines().last()), (Some(1), Some("4 passed, 7 failed")));

    let either = ["a", "b"].map(|node| json!({"name": node, "expect": {"node": node}}));
    assert_has(
        cases("cel", json!({"settings": settings, "nodes": nodes, "cases": either})).stdout,
        "only by chance",
    );
    assert_has(
        cases("cel", json!({"cases": [{"name": "x", "expects": {}}]})).error(),
        "write `expect`",
    );
    assert_has(berth(&["plugin", "inspect", "cel"], "").ok(), "params, score, validate");
    assert_has(berth(&["plugin", "bench", "binpack", "--plugin-fuel=100"], "").error(), "fuel");
}

#[test]
fn a_hook_that_has_nothing_to_do_is_not_called() {
    let daemon = Daemon::start(&[]);
    daemon.apply(&[policy("rule", "cel", json!({"score": "1"}))]).ok();
    assert_eq!(daemon.get(Kind::ClusterPolicy, "rule")["status"]["hooks"], json!(["place"]));
}
