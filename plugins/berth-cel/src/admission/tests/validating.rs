use berth_sdk::{Json, ObjectReview, ValidateObject, Verdict};
use serde_json::json;

use super::pod;
use crate::rules;

fn verdict(settings: Json) -> Verdict {
    rules(settings).unwrap().validate_object(&ObjectReview::of(&pod()))
}

fn refusal(text: &str) -> Verdict {
    Verdict::Refuse(text.into())
}

#[test]
fn every_broken_rule_is_named() {
    let validate = json!([
        {"expression": "object.spec.containers.all(c, !c.image.endsWith(':latest'))", "message": "pin images"},
        {"expression": "object.spec.priority + 1 == 4"},
        {"expression": "request.user != 'test'"},
        {"expression": "object.spec.hostPID", "message": "no"},
        {"expression": "object.kind", "message": "odd"},
    ]);
    let reasons = "pin images; it is false that request.user != 'test'; no (No such key: hostPID); \
                   odd (it gives a string, not true or false)";
    assert_eq!(verdict(json!({"validate": validate})), refusal(reasons));
}

#[test]
fn kubernetes_dialect_has_its_messages() {
    let validate = json!([{"expression": "1 > 2\n"}, {"expression": "object.a"}]);
    assert_eq!(
        verdict(json!({"validate": validate, "dialect": "Kubernetes"})),
        refusal(
            "failed expression: 1 > 2; expression 'object.a' resulted in error: no such key: a"
        )
    );
}

#[test]
fn a_rule_sees_the_whole_review() {
    let review = ObjectReview {
        object_json: "null".into(),
        old_object_json: pod().to_string(),
        namespace_json: json!({"metadata": {"name": "a", "labels": {"tier": "1"}}}).to_string(),
        ..ObjectReview::of(&pod())
    };
    let expression = "object == null && oldObject.spec.priority == params.most \
        && namespaceObject.metadata.labels == request.namespaceLabels \
        && request.kind.kind == 'Pod' && request.userInfo.username == request.user";
    let settings = json!({"validate": [{"expression": expression}], "params": {"most": 3}});
    assert_eq!(rules(settings).unwrap().validate_object(&review), Verdict::Allow);
}

#[test]
fn a_message_expression_that_gives_no_line_falls_back_to_the_message() {
    let with = |message_expression: &str| {
        verdict(json!({
            "variables": [
                {"name": "unused", "expression": "1 / 0"},
                {"name": "names", "expression": "object.spec.containers.map(c, c.name)"},
                {"name": "count", "expression": "size(variables.names)"},
            ],
            "validate": [{"expression": "variables.count < 2", "message": "fixed", "messageExpression": message_expression}],
        }))
    };
    assert_eq!(with("' it has %s '.format([variables.names.join(', ')])"), refusal("it has a, b"));
    for unusable in ["' '", "'a\\nb'", "1", "object.absent"] {
        assert_eq!(with(unusable), refusal("fixed"), "{unusable}");
    }
}

#[test]
fn an_error_can_be_ignored_without_hiding_other_rules() {
    let validate = json!([{"expression": "object.a"}, {"expression": "false", "message": "no"}]);
    assert_eq!(verdict(json!({"validate": validate, "onError": "Ignore"})), refusal("no"));
}

#[test]
fn a_false_condition_wins_over_a_broken_one() {
    let with = |second: &str, on_error: &str| {
        verdict(json!({
            "conditions": [{"name": "a", "expression": "object.a"}, {"name": "b", "expression": second}],
            "validate": [{"expression": "false"}],
            "onError": on_error,
        }))
    };
    assert_eq!(with("false", "Refuse"), Verdict::Allow);
    assert_eq!(with("true", "Refuse"), refusal("the condition a: no such key: a"));
    assert_eq!(with("true", "Ignore"), Verdict::Allow);
}
