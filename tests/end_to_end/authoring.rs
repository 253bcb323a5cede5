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
fn a_python_projects_cases_run_with_no_build_and_a_method_that_only_looks_like_a_hook_is_an_error()
{
    if !has_programs(&["python3"]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (project, app) = (folder.path().join("zones"), folder.path().join("zones/app.py"));
    run(&mut in_folder(folder.path(), "plugin new zones --language python"), "").ok();
    let starter = fs::read_to_string(&app).unwrap();
    let with = |method: &str, words: &str, input: &str| {
        fs::write(
            &app,
            starter.replace("    def score", &format!("    {method}\n\n    def score")),
        )
        .unwrap();
        run(&mut in_folder(&project, words), input)
    };
    let own = json!({"cases": [
        {"name": "warns", "time": "2027-01-02T22:00:00Z", "pod": {"labels": {"team": "a"}}, "nodes": [{"name": "n"}], "expect": {"warns": "a at 22", "node": "n"}},
        {"name": "raises", "expect": {"admitted": true}},
    ]});
    let validate = "def validate(self, pod):\n        from datetime import datetime\n        print('seen')\n        return f\"{pod['metadata']['labels']['team']} at {datetime.now().hour}\"";
    let ran = with(validate, "plugin test -f -", &own.to_string());
    assert_has(&ran.stdout, "ok      warns\nFAILED  raises: the plugin trapped: KeyError: 'team'");
    assert_has(ran.error(), "app.py\", line");

    for (method, words) in [
        (
            "def validte(self, pod): pass",
            "Zones.validte is never called or read by berth; write validate",
        ),
        ("def filter(self, pod, node): pass", "write score"),
        ("def placeGroup(self): pass", "write place_group"),
        ("node_label = ('a',)", "write node_labels"),
        ("def size(self, pod): pass", "it must be size(self, review, usage, bounds)"),
        ("def save(self): pass", "both save and restore"),
    ] {
        for command in ["plugin test", "plugin build"] {
            assert_has(with(method, command, "").error(), words);
        }
    }
    let admitted = json!({"cases": [{"name": "any", "expect": {"admitted": true}}]}).to_string();
    for (body, words) in [
        ("return True", "raise Refuse to refuse"),
        ("return Refuse('no')", "do not return it"),
        ("import fractions", "import fractions at the top"),
        ("raise SystemExit(1)", "SystemExit: 1"),
    ] {
        let ran = with(&format!("def validate(self, pod): {body}"), "plugin test -f -", &admitted);
        assert_has(ran.stdout, words);
    }
    let helper = "def score_zone(self): pass\n    def describe(self): self.score_zone()";
    assert_has(with(helper, "plugin test", "").ok(), "3 passed, 0 failed");
    assert!(!project.join("plugin.wasm").exists() && !project.join(".venv").exists());
}

#[test]
fn a_new_go_project_takes_the_manuals_port_of_a_kube_scheduler_plugin() {
    if !has_programs(&["go"]) {
        return;
    }
    let (_alone, folder) = (ONE_BUILD_AT_A_TIME.lock(), tempfile::tempdir().unwrap());
    let (project, source) =
        (folder.path().join("headroom"), folder.path().join("headroom/main.go"));
    run(&mut in_folder(folder.path(), "plugin new headroom -l go"), "").ok();
    let here =
        |words: &str, input: &str| run(in_folder(&project, words).env("GOPROXY", "off"), input);
    let go = |words: &str| {
        run(
            Command::new("go").args(words.split(' ')).current_dir(&project).env("GOPROXY", "off"),
            "",
        )
    };
    go("test -trimpath . berth.dev/berth").ok();

    edit(&source, "node *berth.Node) float64", "node *berth.Node, _ int) float64");
    assert_has(here("plugin build", "").error(), "needs Score(*berth.Pod, *berth.Node) float64");
    edit(&source, "func main() {}", "func main() { late() }");
    edit(&source, "func init() {", "func late() {");
    assert_has(here("plugin build", "").error(), "must call berth.Export in its func init");
    edit(&source, "{ late() }", "{}");
    assert_has(here("plugin build", "").error(), "must call berth.Export in its func init");

    let manual = fs::read_to_string(repository().join("docs/plugins-go.md")).unwrap();
    let (_, ported) = *crate::manual::blocks(&manual, "go").last().unwrap();
    fs::write(&source, ported).unwrap();
    fs::remove_file(project.join("main_test.go")).unwrap();
    go("vet -trimpath .").ok();
    assert_eq!(run(Command::new("gofmt").arg("-l").arg(&source), "").ok(), "");
    let nodes = json!([{"name": "small", "cpu": 4, "labels": {"tier": "shared"}}, {"name": "large", "cpu": 8, "labels": {"tier": "shared"}}, {"name": "own", "cpu": 7}]);
    let own = json!({"settings": {"reservedPercent": 50}, "nodes": nodes, "cases": [
        {"name": "the most room", "pod": {"cpu": 2}, "expect": {"node": "large"}},
        {"name": "only shared nodes keep headroom", "pod": {"cpu": 5}, "expect": {"node": "own"}},
        {"name": "it waits", "pod": {"cpu": 8}, "expect": {"waits": "too little headroom"}},
        {"name": "typo", "settings": {"reserved": 1}, "expect": {"admitted": true}},
    ]});
    let ran = here("plugin test -f -", &own.to_string());
    assert_has(&ran.stdout, "unknown field \"reserved\"; the settings are reservedPercent");
    assert_has(&ran.stdout, "3 passed, 1 failed");
    let shown = here("plugin inspect -o json", "").json();
    assert_eq!(shown["hooks"], json!(["place"]));
    assert_eq!(
        here("plugin build", "").ok().trim(),
        format!("sha256:{}", shown["sha256"].as_str().unwrap())
    );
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
