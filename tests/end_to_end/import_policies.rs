//! `berth import` on ValidatingAdmissionPolicies. A cluster test compares the verdicts.

use crate::support::manifests::object;
use crate::support::*;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";

fn rule(group: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources})
}

fn admission_policy(rules: &[Value]) -> Value {
    let validation = json!({"expression": "object.spec.type != 'LoadBalancer'", "message": "no"});
    let spec = json!({"matchConstraints": {"resourceRules": rules}, "validations": [validation]});
    object(API_VERSION, "ValidatingAdmissionPolicy", "p", spec)
}

fn for_services() -> Value {
    admission_policy(&[rule("", &["services"])])
}

fn binding(name: &str, actions: &[&str]) -> Value {
    let spec = json!({"policyName": "p", "validationActions": actions});
    object(API_VERSION, "ValidatingAdmissionPolicyBinding", name, spec)
}

fn run_import(objects: &[Value]) -> Ran {
    berth(&["import", "-f", "-"], &json!(objects).to_string())
}

/// The ClusterPolicies, and the notes.
fn import(objects: &[Value]) -> (Value, String) {
    let ran = run_import(objects);
    let notes = ran.stderr.clone();
    (serde_saphyr::from_multiple::<Value>(&ran.ok()).unwrap().into(), notes)
}

#[test]
fn a_policy_as_the_api_server_gives_it_back_needs_no_note() {
    let stored = for_services()
        .with("spec.failurePolicy", "Fail")
        .with("spec.matchConstraints.matchPolicy", "Equivalent")
        .with("spec.matchConstraints.namespaceSelector", json!({}))
        .with("spec.matchConstraints.resourceRules.0.scope", "*");
    let (policies, notes) = import(&[stored, binding("b", &["Deny", "Audit"])]);
    let validate = &for_services()["spec"]["validations"];
    let kinds =
        json!([{"group": "", "kind": "Service", "version": "v1", "operations": ["CREATE"]}]);
    let expected = policy("p", "cel", json!({"dialect": "Kubernetes", "validate": validate}));
    assert_eq!(policies, json!([expected.with("spec.match.kinds", kinds)]));
    assert_eq!(notes, "");
}

#[test]
fn each_binding_gets_a_policy_with_its_action_and_both_selectors() {
    let policy = for_services().with("spec.matchConstraints.objectSelector.matchLabels.a", "1");
    let narrower = binding("warn", &["Audit", "Warn"])
        .with("spec.matchResources.objectSelector.matchLabels.a", "2");
    let (policies, _) = import(&[policy, narrower, binding("audit", &["Audit"])]);
    assert_eq!(column(&policies, "metadata/name"), json!(["warn", "audit"]));
    assert_eq!(column(&policies, "spec/validationAction"), json!(["Warn", "Record"]));
    let second = json!({"key": "a", "operator": "In", "values": ["2"]});
    assert_eq!(
        policies[0]["spec"]["match"]["objectSelector"],
        json!({"matchLabels": {"a": "1"}, "matchExpressions": [second]})
    );
}

#[test]
fn custom_kinds_come_from_definitions_and_many_kinds_are_split() {
    let mut input = vec![admission_policy(&[rule("*", &["*"])]), binding("b", &["Deny"])];
    for at in 0..30 {
        let names = json!({"kind": format!("Mouse{at}"), "plural": format!("mice{at}")});
        let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names});
        input.push(object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("mice{at}.example.com"),
            spec,
        ));
    }
    let (policies, notes) = import(&input);
    assert_eq!(column(&policies, "metadata/name"), json!(["p", "p-2"]));
    assert_has(&policies, "Mouse29");
    assert!(!policies.to_string().contains("Lease"));
    assert_has(&notes, "* covers only the built-in kinds");
    assert_eq!(notes.lines().count(), 1, "{notes}");
}

#[test]
fn what_is_left_out_is_listed() {
    let rules = [
        rule("", &["services", "pods/exec"]).with("operations", json!(["CREATE", "CONNECT"])),
        rule("coordination.k8s.io", &["leases"]),
        rule("example.com", &["mice"]),
    ];
    let may = json!({"name": "may", "expression": "authorizer.path('/').check('get').allowed()"});
    let policy = admission_policy(&rules)
        .with("spec.variables", json!([may]))
        .with(
            "spec.validations",
            json!([{"expression": "variables.may"}, {"expression": "true", "reason": "Forbidden"}]),
        )
        .with("spec.auditAnnotations", json!([{"key": "a", "valueExpression": "'b'"}]))
        .with("spec.matchConstraints.matchPolicy", "Exact");
    let stray = binding("stray", &["Deny"]).with("spec.policyName", "absent");
    let (policies, notes) = import(&[policy, binding("b", &["Deny"]), stray]);
    assert_eq!(policies[0]["spec"]["settings"]["validate"], json!([{"expression": "true"}]));
    assert_eq!(column(&policies[0]["spec"]["match"]["kinds"], "kind"), json!(["Service"]));
    for note in [
        "resourceRules[0]: the operation CONNECT is left out",
        "no subresources, such as pods/exec",
        "leases is left out, since no policy can match it",
        "mice is left out; if it is a custom resource",
        "spec.variables[0] is left out: there is no authorizer",
        "spec.validations[0] is left out",
        "not carried over: spec.validations[1].reason",
        "not carried over: spec.auditAnnotations, spec.matchConstraints.matchPolicy",
        "stray: it is left out, because the policy that it names is not in the input",
    ] {
        assert_has(&notes, note);
    }
}

#[test]
fn a_policy_that_would_mean_something_else_is_left_out_whole() {
    let deny = binding("b", &["Deny"]);
    let with_params =
        |kind| for_services().with("spec.paramKind", json!({"apiVersion": "v1", "kind": kind}));
    let referring = deny.clone().with("spec.paramRef.name", "own");
    let condition =
        json!([{"name": "a", "expression": "!authorizer.path('/').check('get').allowed()"}]);
    for (input, cause) in [
        (vec![for_services()], "no binding in the input names it"),
        (
            vec![for_services().with("spec.matchConditions", condition), deny.clone()],
            "matchConditions[0] cannot run",
        ),
        // With no kinds, a ClusterPolicy would judge pods.
        (
            vec![admission_policy(&[rule("", &["pods/exec"])]), deny.clone()],
            "matches nothing that berth can",
        ),
        (vec![with_params("ConfigMap"), referring.clone()], "the input has no ConfigMap"),
        (vec![with_params("Secret"), referring], "its params are Secrets"),
        (vec![for_services(), binding("b", &["Refuse"])], "spec.validationActions: list Deny"),
        (
            vec![for_services().with("spec.validations", "a"), deny],
            "ValidatingAdmissionPolicy/p: spec.validations",
        ),
    ] {
        assert_has(run_import(&input).error(), cause);
    }
}
