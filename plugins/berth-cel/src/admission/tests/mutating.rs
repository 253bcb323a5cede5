use berth_sdk::{Json, Mutate, ObjectReview, Patch};
use serde_json::json;

use super::pod;
use crate::rules;

/// Also checks what the host does: that a second call changes nothing more.
fn mutated(settings: Json) -> Result<Json, String> {
    let rules = rules(settings).unwrap();
    let mut object = pod();
    if let Some(Patch::Merge(patch)) = rules.mutate(&ObjectReview::of(&object))? {
        json_patch::merge(&mut object, &serde_json::from_str(&patch).unwrap());
    }
    assert_eq!(rules.mutate(&ObjectReview::of(&object)), Ok(None));
    Ok(object)
}

fn by(expression: &str) -> Result<Json, String> {
    mutated(json!({"mutate": [{"expression": expression}]}))
}

#[test]
fn a_json_patch_adds_an_item_once() {
    let patched = by("[
        JSONPatch{op: 'add', path: '/spec/tolerations/-', value: {'key': 'b'}},
        JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('a.b/c'), value: 'd'},
        JSONPatch{op: 'copy', from: '/metadata/name', path: '/spec/hostname'},
    ]")
    .unwrap();
    assert_eq!(patched["spec"]["tolerations"], json!([{"key": "a"}, {"key": "b"}]));
    assert_eq!(patched["metadata"]["labels"]["a.b/c"], "d");
    assert_eq!(patched["spec"]["hostname"], "p");
}

#[test]
fn a_failed_test_skips_the_whole_patch() {
    let guarded = |priority: i32| {
        by(&format!(
            "[JSONPatch{{op: 'add', path: '/spec/hostname', value: 'h'}},
              JSONPatch{{op: 'test', path: '/spec/priority', value: {priority}}}]"
        ))
    };
    assert_eq!(guarded(4), Ok(pod()));
    assert_eq!(guarded(3).unwrap()["spec"]["hostname"], "h");
}

#[test]
fn a_merge_keeps_the_items_that_it_does_not_name() {
    let merged = by("Object{spec: Object.spec{
        priority: null,
        ?hostname: object.metadata.?absent,
        tolerations: [{'key': 'b'}],
        containers: [
            Object.spec.containers{name: 'b', ports: [{'containerPort': 80, 'name': 'web'}]},
            Object.spec.containers{name: 'c', resources: {'limits': {'memory': quantity('1Gi').add(quantity('1Gi'))}}},
        ],
    }}");
    let mut expected = pod();
    let spec = expected["spec"].as_object_mut().unwrap();
    spec.remove("priority");
    spec["tolerations"] = json!([{"key": "a"}, {"key": "b"}]);
    spec["containers"][1]["ports"][0]["name"] = json!("web");
    let added = json!({"name": "c", "resources": {"limits": {"memory": "2Gi"}}});
    spec["containers"].as_array_mut().unwrap().push(added);
    assert_eq!(merged, Ok(expected));
}

#[test]
fn a_rule_and_its_variables_see_earlier_changes() {
    let changed = mutated(json!({
        "variables": [{"name": "class", "expression": "object.spec.?priorityClassName.orValue('')"}],
        "mutate": [
            {"when": "variables.class == ''", "expression": "{'spec': {'priorityClassName': 'low'}}"},
            {"when": "variables.class == ''", "expression": "{'spec': {'hostname': 'never'}}"},
            {"expression": "{'metadata': {'annotations': {'class': variables.class}}}"},
        ],
    }))
    .unwrap();
    assert_eq!(changed["metadata"]["annotations"], json!({"class": "low"}));
    assert_eq!(changed["spec"]["hostname"], Json::Null);
}

#[test]
fn a_change_that_cannot_be_made_says_why() {
    for (expression, cause) in [
        ("object.absent", "mutate[0]: no such key: absent"),
        ("'text'", "it gives a string; give a map"),
        ("[1]", "operation 0 is no JSONPatch"),
        ("[JSONPatch{op: 'add', path: 'spec', value: 1}]", "operation 0 is no JSONPatch"),
        ("[JSONPatch{op: 'add', path: '/a/b', value: 1}]", "operation 0 on /a/b"),
        ("[JSONPatch{op: 'add', path: '', value: 1}]", "leaves no object"),
        ("{1: 2}", "a key in JSON is a string"),
        ("{'a': optional.none()}", "JSON has no optional"),
        (
            "lists.range(40).map(n, JSONPatch{op: 'copy', from: '/spec', path: '/spec/' + string(n)})",
            "it copies more than",
        ),
    ] {
        let problem = by(expression).unwrap_err();
        assert!(problem.contains(cause), "{expression}: {problem}");
    }
}

#[test]
fn an_ignored_error_leaves_none_of_its_rules_changes() {
    let half = "[JSONPatch{op: 'add', path: '/a', value: 1}, JSONPatch{op: 'remove', path: '/b'}]";
    assert_eq!(mutated(json!({"mutate": [{"expression": half}], "onError": "Ignore"})), Ok(pod()));
}
