//! Rényi accounting, beside Google's library and in a daemon.

use std::process::Command;

use berth_objects::Kind;
use berth_task_kinds::privacy::renyi::SgdStep;

use crate::support::*;

/// One that has the library. `make tools` installs it.
const PYTHON: &str = "dp-accounting-python";

#[test]
fn the_accountant_agrees_with_dp_accounting() {
    if !has_programs(&[PYTHON]) {
        return;
    }
    let mut settings = Vec::new();
    for noise in [0.6, 0.8, 1.1, 2.0, 5.0, 20.0] {
        for rate in [0.0001, 256.0 / 60_000.0, 0.02, 0.2, 1.0] {
            for (steps, delta) in [(1, 1e-5), (234, 1e-7), (7020, 1e-5), (100_000, 1e-9)] {
                settings.push((noise, rate, steps, delta));
            }
        }
    }
    let script = repository().join("tests/dp_accounting_epsilons.py");
    let theirs = run(Command::new(PYTHON).arg(script), &json!(settings).to_string()).json();
    let (mut worst, mut compared) = (0.0_f64, 0);
    for (at, (noise_multiplier, sample_rate, steps, delta)) in settings.iter().copied().enumerate()
    {
        let ours = SgdStep { noise_multiplier, sample_rate }.epsilon(steps, delta);
        let theirs = theirs[at].as_f64().unwrap();
        // The library calls a loss nothing if delta alone covers it, which holds of no sum of such.
        if theirs > 0.0 {
            let gap = (ours / theirs - 1.0).abs();
            assert!(gap < 0.01, "{:?}: {ours} beside {theirs}", settings[at]);
            (worst, compared) = (worst.max(gap), compared + 1);
        }
    }
    println!("{compared} of {} settings differ by at most {worst:e}", settings.len());
    assert!(compared > settings.len() * 9 / 10);
}

fn jan(daemon: &Daemon) -> Value {
    daemon.get(Kind::PrivacyBudget, "reviews")["status"]["blocks"][0].clone()
}

#[test]
fn slices_train_on_their_own_blocks_and_are_told_their_noise() {
    let daemon = Daemon::start(&[]);
    daemon.apply(&[budget("1.8").with("spec.blocks.0.accounting", "Renyi")]).ok();
    let flags = "--slices 2/1 --checkpoint-path /c --privacy reviews/jan=noise=1.1,rate=256/60000,steps=3510 --privacy reviews/feb=0.5@1";
    let ran =
        daemon.run(flags, "echo $BERTH_TRAIN_BLOCKS $BERTH_TRAIN_EPSILONS $BERTH_TRAIN_STEPS");
    assert_has(&ran.stderr, "its 7020 steps on jan come to epsilon 1.79");
    assert_eq!(ran.ok(), "[rank 0] jan 3510\n[rank 0] jan,feb ,0.5 3510,\n");
    eventually("the charges", || {
        jan(&daemon)["spent"]["epsilon"].as_str().is_some_and(|own| own.starts_with("1.79"))
    });
    // Release 0.1.0 reads every entry here as an account, so it cannot rewrite this ledger.
    assert!(daemon.get(Kind::PrivacyLedger, "default")["status"]["blocks"]["(renyi)"].is_string());
    let more = daemon.run("--privacy reviews/jan=noise=1.1,rate=0.004,steps=500", "true");
    assert_has(more.error(), "at Renyi order");
}

#[test]
fn only_a_command_that_could_not_start_gets_its_charge_back() {
    let daemon = Daemon::start(&[]);
    daemon.apply(&[budget("1")]).ok();
    let settles_at = |spent: &str| {
        eventually(&format!("{spent} to be spent"), || {
            let block = jan(&daemon);
            block["held"]["epsilon"] == "0" && block["spent"]["epsilon"] == spent
        })
    };
    for workers in [1, 3, 1] {
        let ran = daemon
            .berth(&format!("run --workers {workers} --privacy reviews/jan=0.9 -- pyton train.py"));
        assert_has(ran.error(), "cannot run \"pyton\"");
        settles_at("0");
    }
    // A process can say the same, with the same code.
    let mimic = "echo 'berth: cannot run' > $BERTH_RESULT_FILE; exit 128";
    daemon.run("--privacy reviews/jan=0.25", mimic).error();
    settles_at("0.25");
    let mut mixed = task("mixed", 1, json!({"name": "main", "command": ["pyton"]}));
    mixed["spec"]["roles"]["helper"]["template"]["spec"]["containers"] =
        json!([shell("helper", "true")]);
    daemon.apply(&[mixed.with("spec.privacy", json!([demand("jan", "0.25")]))]).ok();
    daemon.wait_for_task("mixed", "step", "Done");
    settles_at("0.5");
}
