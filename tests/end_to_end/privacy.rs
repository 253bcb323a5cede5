//! Privacy budgets in local mode and in the simulator.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

fn private(name: &str, script: &str, demands: &[Value]) -> Value {
    task(name, 1, shell("main", script)).with("spec.privacy", demands)
}

fn stuck(name: &str, epsilon: &str) -> Value {
    private(name, "true", &[demand("jan", epsilon)])
        .with("spec.template.spec.nodeSelector.no", "where")
}

#[track_caller]
fn wait_for_books(daemon: &Daemon, field: &str, epsilons: [&str; 2]) {
    eventually(&format!("{field} to be {epsilons:?}"), || {
        let blocks = &daemon.get(Kind::PrivacyBudget, "reviews")["status"]["blocks"];
        blocks.is_array() && column(blocks, &format!("{field}/epsilon")) == json!(epsilons)
    });
}

#[test]
fn ten_tenths_fit_the_eleventh_does_not_and_nothing_brings_them_back() {
    let mut daemon = Daemon::start(&[]);
    let tenth = |number: u32| {
        private(&format!("t{number}"), "say ran", &[demand("jan", "0.1")]).with("spec.user", "ci")
    };
    daemon.apply(&Vec::from_iter((1..=11).map(tenth).chain([budget("1.0")]))).ok();
    (1..=10)
        .for_each(|number| drop(daemon.wait_for_task(&format!("t{number}"), "phase", "Succeeded")));
    let last = daemon.wait_for_task("t11", "reason", "BudgetExhausted");
    assert_eq!(
        last["status"]["message"],
        "it needs epsilon 0.1 and delta 0.000001 of block reviews/jan, and only epsilon 0 and delta 0 are unspent"
    );
    assert_eq!(daemon.file("said").split(' ').count(), 10);
    wait_for_books(&daemon, "left", ["0", "1"]);
    assert_has(
        daemon.berth("get budgets").ok(),
        "t1 (ci) 0.1, t10 (ci) 0.1, t2 (ci) 0.1, and 7 more",
    );

    daemon.berth("delete tasks --all").ok();
    daemon.berth("delete budget reviews").ok();
    assert_has(daemon.berth("delete privacyledger default").error(), "cannot be deleted");
    assert_has(
        daemon.apply(&[own_kind("PrivacyLedger", "default", json!({}))]).error(),
        "cannot take",
    );
    daemon.restart(Signal::KILL);
    daemon.apply(&[budget("0.5")]).ok();
    wait_for_books(&daemon, "left", ["0", "0.5"]);
    daemon
        .apply(&[
            budget("1.0"),
            private("both", "say again", &[demand("feb", "0.5"), demand("jan", "1e-20")]),
        ])
        .ok();
    daemon.wait_for_task("both", "reason", "BudgetExhausted");
    wait_for_books(&daemon, "spent", ["1", "0"]);
}

#[test]
fn each_restart_and_slice_is_charged_and_ranks_know_their_blocks() {
    let daemon = Daemon::start(&[]);
    let slices = |epochs: u32| json!({"epochs": epochs, "epochsEach": 2, "checkpointPath": "/c", "summaryPath": "/s"});
    let script = "say $BERTH_TRAIN_BLOCKS $BERTH_TRAIN_EPSILONS $BERTH_TEST_BLOCKS $BERTH_TEST_EPSILONS $BERTH_DELTA; [ $BERTH_ATTEMPT != 1 ]";
    let own =
        private("t", script, &[demand("jan", "0.25"), demand("feb", "0.05").with("use", "Test")])
            .with("spec.backoffLimit", 1);
    let too_long = own.clone().with("metadata.name", "long").with("spec.slices", slices(9));
    daemon
        .apply(&[
            budget("1"),
            too_long,
            own.with("spec.slices", slices(3)),
            private("typo", "true", &[demand("jna", "0.1")]),
        ])
        .ok();
    assert_has(
        &daemon.wait_for_task("long", "phase", "Failed")["status"]["message"],
        "epsilon 1.25 and delta 0.000005 of block reviews/jan for its 5 slices",
    );
    assert_has(
        &daemon.wait_for_task("typo", "phase", "Failed")["status"]["message"],
        "has no block jna",
    );
    daemon.wait_for_task("t", "phase", "Succeeded");
    assert_eq!(daemon.file("said"), ["jan 0.25 feb 0.05 0.000001"; 3].join(" "));
    wait_for_books(&daemon, "spent", ["0.75", "0.15"]);
}

#[test]
fn a_charge_comes_back_if_no_rank_started() {
    let daemon = Daemon::start(&[]);
    daemon.apply(&[budget("1"), stuck("stopped", "0.4"), stuck("deleted", "0.4")]).ok();
    wait_for_books(&daemon, "held", ["0.8", "0"]);
    daemon.apply(&[private("next", "true", &[demand("jan", "0.7")])]).ok();
    daemon.wait_for_task(
        "next",
        "message",
        "the rest of block reviews/jan is held for Tasks that have not started; `berth get budgets` names them",
    );
    daemon.berth("stop stopped").ok();
    daemon.berth("delete task deleted").ok();
    daemon.wait_for_task("next", "phase", "Succeeded");
    daemon
        .apply(&[
            policy("guard", "guardrails", json!({"requiredLabels": ["team"]})),
            private("refused", "true", &[demand("jan", "0.3")]),
        ])
        .ok();
    assert_eq!(daemon.wait_for_task("refused", "reason", "LaunchFailed")["status"]["attempt"], 1);
    wait_for_books(&daemon, "left", ["0.3", "1"]);
}

#[test]
fn lowering_a_block_takes_back_a_task_that_has_not_started() {
    let daemon = Daemon::start(&[]);
    daemon.apply(&[budget("1"), stuck("t", "0.8")]).ok();
    wait_for_books(&daemon, "held", ["0.8", "0"]);
    daemon.apply(&[budget("0.1")]).ok();
    daemon.wait_for_task("t", "reason", "BudgetExhausted");
    wait_for_books(&daemon, "left", ["0.1", "0.1"]);
}

#[test]
fn blocks_unlock_by_time_and_dpf_lets_the_small_go_first() {
    let daemon = Daemon::start(&[]);
    let ask = |name: &str, epsilon: &str| {
        private(name, &format!("say {name}"), &[demand("jan", epsilon).with("delta", 0)])
    };
    let locked = budget("1").with("spec.blocks.0.from", "2999-01-01T00:00:00Z");
    daemon
        .apply(&[
            policy("fair", "dpf", json!({})),
            locked,
            ask("large", "0.5"),
            ask("small", "0.1"),
        ])
        .ok();
    _ = ["large", "small"].map(|name| {
        daemon.wait_for_task(name, "message", "it waits for more of block reviews/jan to unlock")
    });
    daemon.apply(&[budget("1").with("spec.unlock", json!({"steps": 2, "every": "2s"}))]).ok();
    daemon.wait_for_file("said", "small large");
}

fn granted(objects: &[Value], flags: &[&str]) -> Vec<String> {
    let report = offline("simulate", &[&[node("n", 64, 0)], objects].concat(), flags).json();
    let placed = report["pods"].as_array().unwrap().iter().filter(|pod| !pod["node"].is_null());
    placed.map(|pod| pod["name"].as_str().unwrap().replace("-master-0", "")).collect()
}

#[test]
fn dpf_grants_more_of_a_mix_than_arrival_order() {
    for (unlock, is_timed) in [
        (Value::Null, false),
        (json!({"steps": 60}), true),
        (json!({"steps": 10, "every": "10m"}), true),
    ] {
        let mut random = fastrand::Rng::with_seed(8);
        let mix = (0..100).map(|number| {
            let epsilon = if random.u8(..4) == 0 { "0.1" } else { "0.01" };
            let demands = Vec::from_iter(
                ["jan", "feb"]
                    .iter()
                    .take(random.usize(1..3))
                    .map(|block| demand(block, epsilon).with("delta", 0)),
            );
            private(&format!("t{number}"), "true", &demands)
                .annotated("berth.dev/submit", &format!("{}m", number * u32::from(is_timed)))
        });
        let objects = Vec::from_iter(mix.chain([budget("1").with("spec.unlock", unlock.clone())]));
        let [first_come, fair] =
            [&[][..], &["--plugin=dpf"]].map(|flags| granted(&objects, flags).len());
        println!("unlock {unlock}: {first_come} in arrival order, {fair} with dpf");
        assert!(
            if unlock["steps"] == 60 { fair >= first_come } else { fair > first_come },
            "{unlock}: {fair} and {first_come}"
        );
    }
}

#[test]
fn dpf_goes_by_the_dominant_share_then_the_next_and_then_significance() {
    let ask = |name: &str, demands: &[Value]| private(name, "true", demands);
    let objects = [
        budget("1"),
        ask("by-delta", &[demand("jan", "0.01").with("delta", "5e-6")]),
        ask("two-blocks", &[demand("jan", "0.2"), demand("feb", "0.1")]),
        ask("plain", &[demand("jan", "0.2")]),
        ask("significant", &[demand("jan", "0.2")]).with("spec.significance", 2),
    ];
    assert_eq!(
        granted(&objects, &["--plugin=dpf"]),
        ["significant", "plain", "two-blocks", "by-delta"]
    );
    let short = [
        node("n", 8, 0),
        budget("1"),
        ask("large", &[demand("jan", "1")]),
        ask("small", &[demand("jan", "0.1")]),
    ];
    assert_eq!(
        column(&offline("simulate", &short, &["--against=dpf"]).json()["changes"], "after"),
        json!(["n", "refused"])
    );
    for (wrong, words) in [
        (budget("-1"), "spec.blocks[0].epsilon"),
        (budget("1").with("spec.blocks.1.name", "jan"), "two blocks"),
        (budget("1").with("spec.blocks.0.delta", 2), "delta at most 1"),
    ] {
        assert_has(offline("simulate", &[wrong], &[]).error(), words);
    }
}
