use berth_sdk::{Image, ObjectOperation};
use serde_json::json;

use super::*;

fn mirror(registries: Value) -> Result<Mirror, String> {
    Mirror::from_json(&json!({"registries": registries}).to_string())
}

/// The object after the plugin's patch. `old` is null for a creation.
fn mutated(plugin: &Mirror, object: &Value, old: &Value) -> Value {
    let mut review = ObjectReview::of(object);
    if !old.is_null() {
        review.operation = ObjectOperation::Update;
        review.old_object_json = old.to_string();
    }
    let mut result = object.clone();
    match plugin.mutate(&review).unwrap() {
        Some(Patch::Merge(patch)) => {
            json_patch::merge(&mut result, &serde_json::from_str(&patch).unwrap());
        }
        other => assert_eq!(other, None),
    }
    result
}

fn pod(images: &[&str]) -> Value {
    let containers: Vec<Value> = images.iter().map(|image| json!({"image": image})).collect();
    json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": containers}})
}

#[test]
fn the_longest_key_is_replaced_and_the_version_is_kept() {
    let plugin = mirror(json!({
        "index.docker.io": "mirror.example/hub/",
        "docker.io/team": "mirror.example/team",
        "quay.io/tools/cli": "mirror.example/cli",
        "localhost:5000": "[::1]:6000",
    }))
    .unwrap();
    for (image, expected) in [
        ("nginx", "mirror.example/hub/library/nginx"),
        ("nginx:1", "mirror.example/hub/library/nginx:1"),
        ("docker.io/nginx:1@sha256:00", "mirror.example/hub/library/nginx:1@sha256:00"),
        ("registry-1.docker.io/a/b@sha256:00", "mirror.example/hub/a/b@sha256:00"),
        ("team/app:2", "mirror.example/team/app:2"),
        ("teamwork/app", "mirror.example/hub/teamwork/app"),
        ("Quay.io/tools/cli:3", "mirror.example/cli:3"),
        ("localhost:5000/app:1", "[::1]:6000/app:1"),
    ] {
        assert_eq!(plugin.rules.rewrite(image).as_deref(), Some(expected));
    }
    for image in ["", " ", "localhost/app", "docker.io:5000/a", "docker.io.example/a", "quay.io/a"]
    {
        assert_eq!(plugin.rules.rewrite(image), None, "{image}");
    }
}

#[test]
fn a_mirror_may_lie_under_a_mirrored_registry() {
    let registries = json!({"docker.io": "corp.example/hub", "corp.example": "corp.example/cache"});
    let plugin = mirror(registries).unwrap();
    let expected = pod(&["corp.example/hub/library/nginx", "corp.example/cache/app"]);
    assert_eq!(mutated(&plugin, &pod(&["nginx", "corp.example/app"]), &Value::Null), expected);
    assert_eq!(plugin.mutate(&ObjectReview::of(&expected)), Ok(None));
}

#[test]
fn every_image_of_every_pod_spec_is_rewritten() {
    let workload = |image: &str| {
        let containers = json!([{"name": "c", "image": image, "newerField": 1}]);
        let spec = json!({
            "initContainers": containers,
            "containers": containers,
            "ephemeralContainers": containers,
            "volumes": [{"image": {"reference": image}}, {"rbd": {"image": "disk"}}],
        });
        json!({"kind": "Custom", "spec": {
            "image": "not/a-container",
            "jobTemplate": {"spec": {"template": {"spec": spec}}},
            "workers": [{"podSpec": spec}],
        }})
    };
    let plugin = mirror(json!({"docker.io": "m.example"})).unwrap();
    assert_eq!(mutated(&plugin, &workload("a/b"), &Value::Null), workload("m.example/a/b"));
}

#[test]
fn an_update_rewrites_only_new_images_and_a_deletion_nothing() {
    let plugin = mirror(json!({"docker.io": "m.example"})).unwrap();
    let old = pod(&["a/b:1", "c/d:1"]);
    assert_eq!(
        mutated(&plugin, &pod(&["a/b:1", "c/d:2"]), &old),
        pod(&["a/b:1", "m.example/c/d:2"])
    );
    assert_eq!(mutated(&plugin, &Value::Null, &old), Value::Null);
}

#[test]
fn bad_settings_say_what_to_write() {
    for (registries, advice) in [
        (json!({}), "name at least one"),
        (json!({"nginx": "m.example"}), "must begin with one registry's host"),
        (json!({"nginx:latest": "m.example"}), "must begin with one registry's host"),
        (json!({"*.example": "m.example"}), "must begin with one registry's host"),
        (json!({"docker.io": ""}), "in the mirror of docker.io"),
        (json!({"docker.io": "https://m.example"}), "without a scheme"),
        (json!({"docker.io": "m.example/Hub"}), "in lower case"),
        (json!({"docker.io/a/b:1": "m.example"}), "with no tag"),
        (json!({"docker.io": "a.example", "index.docker.io": "b.example"}), "keep one"),
        (json!({"a.example": "a.example"}), "its final mirror"),
        (json!({"a.example/team": "a.example"}), "its final mirror"),
        (json!({"a.example": "b.example", "b.example": "a.example"}), "its final mirror"),
        (json!({"a.example": "b.example", "b.example/x": "c.example"}), "its final mirror"),
    ] {
        let error = mirror(registries).err().unwrap();
        assert!(error.starts_with("registries: ") && error.contains(advice), "{error}");
    }
}

/// The names come from so few words that keys, mirrors and images often overlap.
fn random_name(random: &mut fastrand::Rng, hosts: &[&str], most_segments: usize) -> String {
    let mut segments = vec![*random.choice(hosts).unwrap()];
    for _ in 0..random.usize(..=most_segments) {
        segments.push(random.choice(["library", "a", "ab"]).unwrap());
    }
    segments.join("/")
}

#[test]
fn a_second_call_changes_nothing_for_any_accepted_settings() {
    const HOSTS: [&str; 5] =
        ["docker.io", "index.docker.io", "a.example", "a.example:1", "localhost"];
    let mut rewritten = 0;
    for seed in 0..10_000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut registries = json!({});
        for _ in 0..random.usize(1..4) {
            registries[random_name(random, &HOSTS, 2)] = random_name(random, &HOSTS, 2).into();
        }
        let Ok(plugin) = mirror(registries) else { continue };
        for _ in 0..8 {
            let name = random_name(random, &[&HOSTS[..], &["a", "library"]].concat(), 3);
            let image = name + random.choice(["", ":1", "@sha256:00", ":1@sha256:00"]).unwrap();
            let Some(once) = plugin.rules.rewrite(&image) else { continue };
            rewritten += 1;
            assert_eq!(plugin.rules.rewrite(&once), None, "seed {seed}: {image} became {once}");
            let (before, after) = (Image::parse(&image), Image::parse(&once));
            assert_eq!((before.tag, before.digest), (after.tag, after.digest), "seed {seed}");
        }
    }
    assert!(rewritten > 5_000, "only {rewritten} images were rewritten");
}
