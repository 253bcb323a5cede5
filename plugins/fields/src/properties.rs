//! Seeded tests on random settings and objects. Both are made from so few words that they often
//! meet, and a value may be of the wrong type anywhere.

use fastrand::Rng;

use super::tests::mutated;
use super::*;

const SEEDS: u64 = 2_000;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Object,
    Default,
    Set,
}

fn text(random: &mut Rng) -> Value {
    random.choice(["a", "b", "a/", ""]).into()
}

fn fields(random: &mut Rng, used_as: Use, depth: usize) -> Value {
    const NAMES: [&str; 10] = [
        "containers",
        "containers",
        "env",
        "volumeMounts",
        "tolerations",
        "ports",
        "args",
        "named",
        "nested",
        "priorityClassName",
    ];
    let mut object = json!({});
    if depth == 0 {
        return object;
    }
    for _ in 0..random.usize(..4) {
        let name = random.choice(NAMES).unwrap();
        object[name] = match random.usize(..12) {
            0 if used_as != Use::Default => Value::Null,
            1 => text(random),
            2 => fields(random, used_as, depth - 1),
            _ if name == "nested" => fields(random, used_as, depth - 1),
            _ if name == "priorityClassName" => text(random),
            _ => (0..random.usize(1..3)).map(|_| item(random, name, used_as, depth - 1)).collect(),
        };
    }
    object
}

fn item(random: &mut Rng, list: &str, used_as: Use, depth: usize) -> Value {
    let mut item = match list {
        "args" => return text(random),
        "containers" if random.bool() => return fields(random, used_as, depth),
        "env" => json!({"name": text(random), "value": text(random)}),
        "volumeMounts" => json!({"name": text(random), "mountPath": text(random)}),
        "tolerations" => json!({"key": text(random), "tolerationSeconds": random.u8(..2)}),
        "ports" => json!({"port": random.u8(..2), "protocol": random.choice(["TCP", "UDP", ""])}),
        _ => {
            let mut item = fields(random, used_as, depth);
            item["name"] = text(random);
            item
        }
    };
    if used_as == Use::Set && list != "containers" && random.usize(..6) == 0 {
        item["$patch"] = "delete".into();
    }
    item
}

/// `None` if the settings are refused.
fn random_plugin(random: &mut Rng) -> Option<Fields> {
    let mut settings = json!({
        "target": random.choice(["Object", "Pod"]),
        "default": {"spec": fields(random, Use::Default, 3)},
        "set": {"spec": fields(random, Use::Set, 3)},
    });
    if settings["set"]["spec"] == json!({}) {
        settings["set"] = json!({});
    }
    Fields::from_json(&settings.to_string()).ok()
}

fn random_pod(random: &mut Rng) -> Value {
    let mut spec = fields(random, Use::Object, 3);
    spec["containers"] = (0..2).map(|_| item(random, "containers", Use::Object, 2)).collect();
    json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})
}

#[test]
fn a_second_call_changes_nothing() {
    let mut changed = 0;
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let Some(plugin) = random_plugin(random) else { continue };
        let pod = random_pod(random);
        let once = mutated(&plugin, &pod, &Value::Null);
        changed += u64::from(once != pod);
        assert_eq!(plugin.mutate(&ObjectReview::of(&once)), Ok(None), "seed {seed}: {once}");

        for stored in [once, random_pod(random)] {
            let updated = mutated(&plugin, &pod, &stored);
            assert_eq!(mutated(&plugin, &updated, &stored), updated, "seed {seed}, in an update");
        }
    }
    assert!(changed > SEEDS / 3, "only {changed} pods were changed");
}

#[test]
fn an_update_never_moves_a_pod_or_a_job_away_from_what_is_stored() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let Some(plugin) = random_plugin(random) else { continue };
        let pod = random_pod(random);
        assert_eq!(mutated(&plugin, &pod, &pod), pod, "seed {seed}");

        let template = json!({"spec": pod["spec"]});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}});
        assert_eq!(mutated(&plugin, &job, &job)["spec"]["template"], template, "seed {seed}");
    }
}
