//! Ledgers and budgets, without a controller.

use super::{Applicant, Books, Budget, Budgets, ChargeDecision, PrivacyLedger, State};
use crate::task::Task;
use berth_objects::{Time, decode};
use serde_json::{Value, json};

fn budgets(spec: Value) -> Budgets {
    Budget::parse_all(&[json!({"metadata": {"name": "data"}, "spec": spec})])
}

fn block(epsilon: &str, accounting: &str) -> Budgets {
    budgets(
        json!({"blocks": [{"name": "jan", "epsilon": epsilon, "delta": "1e-5", "accounting": accounting}]}),
    )
}

fn task(name: &str, slices: u32, demands: &[Value]) -> Task {
    let mut demands = demands.to_vec();
    for demand in &mut demands {
        demand["budget"] = "data".into();
        demand["block"] = demand.get("block").cloned().unwrap_or("jan".into());
    }
    let slices =
        json!({"epochs": slices, "epochsEach": 1, "checkpointPath": "/", "summaryPath": "/"});
    let template = json!({"spec": {"containers": [{"name": "main"}]}});
    let spec = json!({"privacy": demands, "slices": slices, "template": template});
    Task::parse(&json!({"metadata": {"name": name, "uid": name}, "spec": spec})).unwrap()
}

fn mnist(steps: u32) -> Value {
    json!({"noiseMultiplier": 1.1, "sampleRate": 256.0 / 60_000.0, "steps": steps})
}

/// Returns whether the slice was charged.
fn charge(
    ledger: &mut PrivacyLedger,
    budgets: &Budgets,
    task: &Task,
    slice: u32,
    state: State,
) -> bool {
    let applicant = Applicant { task, attempt: slice + 1, epochs_done: slice, since: Time(0) };
    let known = ledger.charges.len();
    ledger.grant(budgets, &[applicant], Time(0), |_| Ok(vec![0]));
    ledger.charges[known..].iter_mut().for_each(|charge| charge.state = state);
    ledger.charges.len() > known
}

fn shown(ledger: &PrivacyLedger, budgets: &Budgets) -> Value {
    json!(Books::new(ledger, budgets, Time(0)).status("data"))["blocks"][0].clone()
}

fn epsilon(amount: &Value) -> f64 {
    amount["epsilon"].as_str().unwrap().parse().unwrap()
}

fn refusal(ledger: &PrivacyLedger, budgets: &Budgets, task: &Task) -> String {
    match Books::new(ledger, budgets, Time(0)).verdict(task, 0) {
        ChargeDecision::Never(why) => why,
        other => panic!("{other:?}"),
    }
}

#[test]
fn thirty_slices_of_dp_sgd_cost_what_one_run_does() {
    let (budgets, mut ledger) = (block("1.8", "Renyi"), PrivacyLedger::default());
    let training = task("t", 30, &[mnist(234)]);
    assert!((0..30).all(|slice| charge(&mut ledger, &budgets, &training, slice, State::Spent)));
    let spent = epsilon(&shown(&ledger, &budgets)["spent"]);
    assert!((1.785..1.8).contains(&spent), "{spent}");
    assert!(!charge(&mut ledger, &budgets, &task("more", 1, &[mnist(234)]), 0, State::Spent));
    let why = refusal(&PrivacyLedger::default(), &block("1.7", "Renyi"), &training);
    assert!(why.starts_with("it needs epsilon 1.79"), "{why}");
}

#[test]
fn the_first_charge_that_is_spent_fixes_the_order_for_good() {
    let (budgets, mut ledger) = (block("3", "Renyi"), PrivacyLedger::default());
    let other = json!({"noiseMultiplier": 0.7, "sampleRate": 0.001, "steps": 100});
    let order = |ledger: &PrivacyLedger, budgets| shown(ledger, budgets)["order"].as_f64();
    assert!(charge(
        &mut ledger,
        &budgets,
        &task("a", 1, std::slice::from_ref(&other)),
        0,
        State::Held
    ));
    let first = order(&ledger, &budgets);
    ledger.charges[0].state = State::Returned;
    assert_eq!((order(&ledger, &budgets), epsilon(&shown(&ledger, &budgets)["left"])), (None, 3.0));

    assert!(charge(&mut ledger, &budgets, &task("b", 1, &[mnist(100)]), 0, State::Spent));
    let fixed = order(&ledger, &budgets);
    assert_ne!(fixed, first);
    let changed = block("30", "Basic");
    assert!(charge(&mut ledger, &changed, &task("c", 1, &[other]), 0, State::Spent));
    assert_eq!(order(&ledger, &changed), fixed);
    let with_a_delta = task("d", 1, &[json!({"epsilon": 0.1, "delta": 1e-7})]);
    assert!(refusal(&ledger, &changed, &with_a_delta).contains("has Renyi accounting"));
}

#[test]
fn summing_up_old_charges_changes_no_balance() {
    let (budgets, mut ledger) = (block("100", "Renyi"), PrivacyLedger::default());
    charge(&mut ledger, &budgets, &task("t", 1, &[mnist(1)]), 0, State::Spent);
    let mut large = ledger.charges[0].clone();
    large.pods = "x".repeat(300_000);
    ledger.charges.push(large);
    let figures = |ledger: &PrivacyLedger| {
        ["spent", "left", "order"].map(|field| shown(ledger, &budgets)[field].clone())
    };
    let before = figures(&ledger);
    ledger.compact(|_| false);
    let stored: PrivacyLedger = decode(&json!(ledger)).unwrap();
    assert_eq!((stored.charges.len(), figures(&stored)), (0, before));
}

#[test]
fn a_ledger_of_0_1_0_stays_as_it_is_and_counts_against_a_block_that_changes_its_rule() {
    let written = json!({
        "blocks": {"data/jan": {"arrivals": 0, "earlier": {"earlier Tasks": {"epsilon": "0.5", "delta": "0"}}}},
        "charges": [{
            "task": "old", "uid": "old", "attempt": 1, "user": "", "at": "2026-01-01T00:00:00Z", "state": "Spent",
            "pods": "", "blocks": {"data/jan": {"epsilon": "0.5", "delta": "0.000004"}},
        }],
        "counted": [],
    });
    let mut ledger: PrivacyLedger = decode(&written).unwrap();
    assert_eq!(json!(ledger), written);
    let budgets = block("2.8", "Renyi");
    assert!(refusal(&ledger, &budgets, &task("t", 1, &[mnist(7020)])).contains("delta 0.000006"));
    assert!(charge(&mut ledger, &budgets, &task("t", 1, &[mnist(6000)]), 0, State::Spent));
    assert_eq!(shown(&ledger, &budgets)["spent"]["delta"], "0.00001");
    assert_eq!(json!(ledger)["charges"][0], written["charges"][0]);
}

#[test]
fn a_basic_block_prices_noise_at_the_demands_own_delta() {
    let (budgets, mut ledger) = (block("5", "Basic"), PrivacyLedger::default());
    let mut demand = mnist(7020);
    assert!(refusal(&ledger, &budgets, &task("t", 1, &[demand.clone()])).contains("give a delta"));
    demand["delta"] = "1e-5".into();
    assert!(charge(&mut ledger, &budgets, &task("t", 1, &[demand]), 0, State::Spent));
    assert!((1.785..1.795).contains(&epsilon(&shown(&ledger, &budgets)["spent"])));
}

#[test]
fn each_slice_is_charged_for_its_own_blocks() {
    let budgets =
        budgets(json!({"blocks": [{"name": "jan", "epsilon": 1}, {"name": "feb", "epsilon": 1}]}));
    let demands = [
        json!({"epsilon": 0.5, "slices": [0, 2]}),
        json!({"block": "feb", "epsilon": 0.25}),
        json!({"block": "mar", "epsilon": 1, "slices": [3]}),
    ];
    let (training, mut ledger) = (task("t", 4, &demands), PrivacyLedger::default());
    let charged =
        [0, 1, 2, 3].map(|slice| charge(&mut ledger, &budgets, &training, slice, State::Spent));
    assert_eq!(charged, [true, true, true, false]);
    let blocks =
        ledger.charges.iter().map(|each| Vec::from_iter(each.blocks.keys().cloned()).join(" "));
    assert_eq!(Vec::from_iter(blocks), ["data/feb data/jan", "data/feb", "data/feb data/jan"]);
}

#[test]
fn the_conversion_does_not_wait_to_be_unlocked() {
    let jan = json!({"name": "jan", "epsilon": 2, "delta": "1e-5", "accounting": "Renyi"});
    let (budgets, mut ledger) =
        (budgets(json!({"unlock": {"steps": 10}, "blocks": [jan]})), PrivacyLedger::default());
    assert!(charge(&mut ledger, &budgets, &task("small", 1, &[mnist(500)]), 0, State::Spent));
    assert!(!charge(&mut ledger, &budgets, &task("large", 1, &[mnist(3000)]), 0, State::Spent));
    let block = shown(&ledger, &budgets);
    let sum: f64 = ["left", "locked", "spent"].iter().map(|part| epsilon(&block[part])).sum();
    assert!((sum - 2.0).abs() < 1e-12 && epsilon(&block["locked"]) > 0.5, "{block}");
}
