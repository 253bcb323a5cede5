//! Release 0.1.0 ran `validate` on the `cel` crate's interpreter. Its rules keep their answers.

use std::collections::HashMap;

use berth_sdk::{Json, ObjectReview, Pod, ValidateObject, Verdict};
use cel::Value;
use cel::parser::PrattParser;
use serde_json::json;

use super::pod;
use crate::{placement, rules};

fn to_cel(json: &Json) -> Value {
    match json {
        Json::Number(number) if let Some(whole) = number.as_i64() => Value::Int(whole),
        Json::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Json::Object(fields) => {
            let entries = fields.iter().map(|(key, value)| (key.clone(), to_cel(value)));
            HashMap::<String, Value>::from_iter(entries).into()
        }
        other => cel::to_value(other).unwrap(),
    }
}

/// `None` for an error.
fn earlier_answer(source: &str) -> Option<bool> {
    let request = json!({
        "namespace": "default",
        "namespaceLabels": {},
        "workload": "Pod/p",
        "user": "test",
        "groups": [],
    });
    // Placement still has the earlier `quantity`.
    let mut context = placement::with_pod(&Pod::new(0, 0), 0);
    context.add_variable_from_value("object", to_cel(&pod()));
    context.add_variable_from_value("request", to_cel(&request));
    let parsed = PrattParser::new().enable_optional_syntax(true).parse(source).unwrap();
    match context.resolve(&parsed) {
        Ok(Value::Bool(holds)) => Some(holds),
        _ => None,
    }
}

fn present_answer(source: &str) -> Option<bool> {
    let rules = rules(json!({"validate": [{"expression": source, "message": "no"}]})).ok()?;
    match rules.validate_object(&ObjectReview::of(&pod())) {
        Verdict::Allow => Some(true),
        verdict => (verdict == Verdict::Refuse("no".into())).then_some(false),
    }
}

#[test]
fn written_rules_keep_their_answers() {
    let registries = Vec::from_iter((0..2000).map(|at| format!("r{at}.example.com/a-b")));
    let long = format!("!(object.spec.containers[0].image in {registries:?})");
    let sources = [
        "quantity(object.spec.containers[0].resources.limits.memory) / quantity('1Gi') == 1.5",
        "object.spec.containers[0].resources.limits.all(k, quantity(object.spec.containers[0].resources.limits[k]) > 0)",
        "quantity(0.0001) < quantity('1m') && -quantity('1') == -1.0 && quantity('1') in [1.0]",
        "string(quantity('1Gi')) == '1073741824' && type(quantity(1)) == double",
        "request.user == 'test' && size(request.groups) == 0 && request.workload == 'Pod/p'",
        "request.namespace == 'default' && !('tier' in request.namespaceLabels)",
        r"object.metadata.labels.team.matches('^\\w\\d$') && 'É'.matches('(?i)é')",
        r"'a'.matches('^\\pL$') && !'x'.matches('[a-z&&[^x]]') && 'a'.matches('^.{1,2000}$')",
        "object.?spec.?hostPID.orValue(false) == false && object.spec.absent || true",
        "object.spec.containers.exists_one(c, has(c.ports)) && size(bytes('é')) == 2",
        &long,
    ];
    for source in sources {
        assert_eq!(earlier_answer(source), Some(true), "{source}");
        assert_eq!(present_answer(source), Some(true), "{source}");
    }
}

#[test]
fn every_operation_on_every_type_keeps_its_answer() {
    let values = [
        "null",
        "true",
        "0",
        "-2",
        "1u",
        "1.0",
        "2.5",
        "'a'",
        "'1'",
        "''",
        "b'a'",
        "[]",
        "[1, 'a']",
        "{}",
        "{'a': 1, 1: 2}",
        "quantity('1')",
        "quantity('2500m')",
        "int",
        "optional.none()",
        "optional.of({'a': 1})",
    ];
    let forms = [
        "A",
        "!A",
        "-(A)",
        "size(A)",
        "int(A)",
        "uint(A)",
        "double(A)",
        "string(A)",
        "bool(A)",
        "bytes(A)",
        "type(A)",
        "quantity(A)",
        "has((A).a)",
        "(A).a",
        "(A).?a",
        "(A).all(x, x == 1)",
        "(A).map(x, 1)",
        "optional.ofNonZeroValue(A)",
        "(A).hasValue()",
        "A == B",
        "A < B",
        "A >= B",
        "A + B",
        "A - B",
        "A * B",
        "A / B",
        "A % B",
        "A in B",
        "(A)[B]",
        "(A)[?B]",
        "A || B",
        "(A).contains(B)",
        "(A).matches(B)",
        "(A).orValue(B)",
        "(A).or(B)",
        "{A: B}",
        "[?A]",
    ];
    let mut differences = Vec::new();
    let mut answered = 0;
    for form in forms {
        let seconds = if form.contains('B') { &values[..] } else { &values[..1] };
        for (a, b) in values.iter().flat_map(|a| seconds.iter().map(move |b| (a, b))) {
            let operation = form.replace('A', a).replace('B', b);
            let source =
                format!("[{operation}].exists(x, x in [true, 1, 2, 'a', optional.none()])");
            let (earlier, present) = (earlier_answer(&source), present_answer(&source));
            answered += usize::from(earlier.is_some());
            // What was an error, and so refused every pod that it met, may have a meaning now.
            if earlier.is_some() && earlier != present {
                differences.push(format!("{operation}: {earlier:?}, now {present:?}"));
            }
        }
    }
    assert_eq!(differences, Vec::<String>::new());
    assert!(answered > 1000, "{answered}");
}
