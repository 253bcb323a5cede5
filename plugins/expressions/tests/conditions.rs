use berth_expressions::Condition;
use serde_json::json;

fn holds(text: &str) -> Result<bool, String> {
    let object = json!({"spec": {"replicas": 3, "ports": [{"port": 80}, {"port": 443}]}});
    Condition::compile(text, &["object"])?.holds(&[("object", &object)])
}

#[test]
fn a_condition_reads_json() {
    assert_eq!(holds("object.spec.replicas + 1 == 4"), Ok(true));
    assert_eq!(holds("object.spec.ports.all(at, own, own.port == 80 + at)"), Ok(false));
    assert_eq!(holds("cel.bind(own, object.spec, sets.contains([3], [own.replicas]))"), Ok(true));
    assert_eq!(holds("object.spec.type == 'a'"), Err("no such key: type".into()));
}

#[test]
fn a_slip_is_refused_before_any_object_is_seen() {
    for (text, cause) in [
        ("objekt.spec.replicas > 1".into(), "there is no variable objekt; there are object"),
        ("object.name.endswith('a')".into(), "there is no function endswith"),
        ("authorizer.path('/').check('get').allowed()".into(), "cannot ask the API server"),
        ("sets.contain([1], [1])".into(), "there is no function sets.contain"),
        ("Object{a: 1} == object".into(), "only in a mutation"),
        ("[1].all(x, true) && x".into(), "there is no variable x"),
        (format!("object{}", ".a".repeat(200)), "levels deep"),
        (format!("'{}' == ''", "a".repeat(200_000)), "longer than"),
    ] {
        let problem = Condition::compile(&text, &["object"]).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn a_costly_condition_is_stopped() {
    let text = "cel.bind(r, lists.range(999), r.all(a, r.all(b, r.all(c, true)))) || true";
    assert!(holds(text).unwrap_err().contains("steps"));
}
