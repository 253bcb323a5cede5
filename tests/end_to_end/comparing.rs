//! Two sets of policies on one input or one journal.

use rustix::process::Signal;

use crate::support::*;

fn sized(name: &str, cpu: u32) -> Value {
    pod(name).with("spec.containers.0.resources.requests.cpu", cpu)
}

fn figure(comparison: &Value, name: &str) -> [f64; 2] {
    let found =
        comparison["figures"].as_array().unwrap().iter().find(|each| each["name"] == name).unwrap();
    ["before", "after"].map(|side| found[side].as_f64().unwrap())
}

#[test]
fn simulate_shows_what_another_policy_changes_and_fails_on_a_threshold() {
    let objects =
        [node("a", 4, 0), node("b", 4, 0), sized("one", 2), sized("two", 2), sized("big", 4)];
    let compare =
        |flags: &[&str]| offline("simulate", &objects, &[&["--plugin", "binpack"], flags].concat());
    let found = compare(&["--against", "spread"]).json();
    assert_eq!((figure(&found, "pending"), figure(&found, "cpu")), ([0.0, 1.0], [100.0, 50.0]));
    assert_eq!(column(&found["changes"], "name"), json!(["two", "big"]));
    assert_has(&found["changes"][0]["why"], "it scores spread");
    assert_has(&found["changes"][1]["why"], "Insufficient cpu");
    assert_eq!(compare(&["--against", "binpack", "--fail-if", "changed>0"]).code, Some(0));
    assert_has(
        compare(&["--against", "spread", "--fail-if", "pending>+0"]).error(),
        "pending is 1, from 0",
    );
    assert_has(compare(&["--fail-if", "placed<4"]).error(), "placed is 3");
    assert_has(compare(&["--fail-if", "pending>+0"]).error(), "needs --against");
    assert_has(compare(&["--without", "binpak"]).error(), "the policies are [binpack]");

    let folder = tempfile::tempdir().unwrap();
    let [next, page] =
        ["next.json", "report.html"].map(|name| folder.path().join(name).display().to_string());
    let refusing = json!({"validate": [{"expression": "object.metadata.name != 'two'", "message": "<script>no</script>"}]});
    let policies = [
        policy("caps", "resources", json!({})).with("spec.candidate.settings.caps.cpu", 3),
        policy("env", "env", json!({"env": {"KEY": "hunter2"}}))
            .with("spec.match.podSelector.matchLabels.none", "x"),
        policy("rule", "cel", refusing),
    ];
    std::fs::write(&next, json!(policies).to_string()).unwrap();
    let found = compare(&["--against", &next, "--html", &page]).json();
    assert_eq!(column(&found["changes"], "about"), json!(["admission", "size"]));
    assert_eq!(figure(&found, "refused"), [0.0, 1.0]);
    let page = std::fs::read_to_string(page).unwrap();
    assert_has(&page, "&lt;script&gt;no");
    assert!(
        page.matches("<polyline").count() == 6
            && !["<script", "src=", "href="].iter().any(|word| page.contains(word))
    );
}

#[test]
fn replay_shows_the_sizes_injections_and_waits_of_other_policies() {
    let mut daemon = Daemon::start(&[]);
    let sleeper =
        |name| shell_pod(name, "sleep 1").with("spec.containers.0.resources.requests.cpu", 1);
    daemon
        .apply(&[policy("sizes", "resources", json!({})), sleeper("a"), sleeper("b"), sleeper("c")])
        .ok();
    for name in ["a", "b", "c"] {
        daemon.wait_for(name, "phase", "Succeeded");
    }
    daemon.stop(Signal::TERM);
    let exact = daemon.berth("replay -o json").json();
    assert_eq!([&exact["decisions"], &exact["admissions"], &exact["differing"]], [3, 3, 0]);
    assert_has(
        daemon.berth("replay --against resources --fail-if changed>0").ok(),
        "Nothing changes.",
    );

    let other = json!([
        policy("sizes", "resources", json!({"floors": {"cpu": 3}})),
        policy("env", "env", json!({"env": {"KEY": "hunter2"}}))
    ]);
    let ran = run(
        &mut daemon.command("replay --against - -o json --fail-if longest_wait>+0.5"),
        &other.to_string(),
    );
    let found = ran.json();
    assert_eq!(column(&found["changes"], "about").as_array().unwrap()[..2], ["injection", "size"]);
    assert_has(&found["changes"][1]["after"], "(by sizes)");
    assert!(
        figure(&found, "longest_wait")[1] >= 0.9
            && figure(&found, "pending")[1] >= 1.0
            && !ran.stdout.contains("hunter2"),
        "{found:#}"
    );
    assert_has(ran.error(), "failed on longest_wait");
}

#[test]
fn a_plugin_that_remembers_outside_the_rules_is_found_out_and_a_broken_journal_stops_nothing() {
    let mut daemon = Daemon::start(&["--journal-size=512Ki"]);
    daemon.berth(&format!("plugin push {}", test_plugin("probe"))).ok();
    daemon.apply(&[policy("probe", &hash_of(&test_plugin("probe")), json!({}))]).ok();
    daemon
        .apply(&Vec::from_iter((0..200).map(|number| {
            pod(&format!("p{number}"))
                .annotated("probe", "calls")
                .annotated("ballast", &"x".repeat(2000))
        })))
        .ok();
    daemon.wait_for("p199", "conditions/0/reason", "Unschedulable");
    daemon.stop(Signal::TERM);
    let ran = daemon.berth("replay");
    assert!(ran.code == Some(1) && ran.stdout.contains("came out differently"), "{ran:?}");

    std::fs::write(daemon.folder.path().join("journal.db"), "x".repeat(10_000)).unwrap();
    assert_has(daemon.berth("replay").error(), "it is not a journal");
    daemon.restart(Signal::TERM);
    daemon.apply(&[pod("after")]).ok();
    daemon.wait_for("after", "phase", "Succeeded");
    eventually("a new journal", || daemon.berth("replay").code == Some(0));
}
