//! `cluster::differential_admission_policies` has a real API server agree with the two lists.

use berth_expressions::{Definition, Dialect, Expression, Names, Scope, Value};
use serde_json::json;

fn holds(source: &str) -> Result<bool, String> {
    Expression::compile(source, &Names::of(&[]))
        .expect("it compiles")
        .holds(&Scope::new(Vec::new()))
}

#[test]
fn each_library_gives_kubernetes_answers() {
    // These need a later API server, or one that has the files of time zones.
    let more = [
        "[[1], [[2]]].flatten() == [1, [2]] && [[1], [[2]]].flatten(5) == [1, 2]",
        "jsonpatch.escapeKey('a/b~c') == 'a~1b~0c'",
        "timestamp('2024-07-01T12:00:00Z').getHours('Europe/Oslo') == 14",
        "timestamp('2024-01-01T12:00:00Z').getHours('Europe/Oslo') == 13",
    ];
    for source in include_str!("true.cel").lines().chain(more) {
        assert_eq!(holds(source), Ok(true), "{source}");
    }
}

#[test]
fn an_error_names_its_cause() {
    for line in include_str!("errors.cel").lines() {
        let (source, cause) = line.split_once(" // ").unwrap();
        let outcome = holds(source);
        assert!(outcome.as_ref().is_err_and(|own| own.contains(cause)), "{source}: {outcome:?}");
    }
}

#[test]
fn no_text_makes_a_library_panic() {
    let sources = [
        "url(x).getQuery()",
        "url(x).getEscapedPath()",
        "url(x).getHostname()",
        "cidr(x).masked()",
        "duration(x)",
        "timestamp(x)",
        "timestamp(0).getHours(x)",
        "x.format([1.5])",
        "quantity(x)",
        "semver(x, true)",
        "x.findAll(x)",
        "format.uuid().validate(x)",
        "format.date().validate(x)",
        "format.dns1123LabelPrefix().validate(x)",
    ];
    let expressions = sources.map(|source| Expression::parse(source).unwrap());
    let seeds = [
        "https://u@[::1]:8/a%20?b=c#d",
        "10.0.0.0/8",
        "-1.5h3m",
        "%.2f%%",
        "+01:30",
        "v1.2",
        r"\Qa\E[^]\pL-\x41[:word:]]{2,3}",
    ];
    let mut answered = 0;
    for seed in seeds.into_iter().chain(["2024-02-29T23:30:00.5+01:00", "2024-02-29"]) {
        for at in 0..seed.len() {
            for inserted in ["", "é", "%", "-", ".", "99999999999999999999999999999999999999999"] {
                for skipped in [0, 1, 2] {
                    let rest = seed.get(at + skipped..).unwrap_or_default();
                    let text = format!("{}{inserted}{rest}", &seed[..at]);
                    let scope = Scope::new(vec![("x", Value::string(&text))]).with_max_cost(9999);
                    for expression in &expressions {
                        let outcome = expression.evaluate(&scope).outcome;
                        answered += usize::from(outcome.is_ok());
                    }
                }
            }
        }
    }
    assert!(answered > 1000, "{answered}");
}

#[test]
fn cost_grows_only_in_step_with_an_object() {
    let cost = |count: usize| {
        let names = Vec::from_iter((0..count).map(|at| format!("name-{at}")));
        let labels = serde_json::Value::from_iter(names.iter().map(|name| (name.clone(), "a")));
        let object = Value::from_json(&json!({"names": names, "labels": labels}));
        let source = "x.names.filter(n, n in x.labels && x != null).map(n, size(x.names)) != []";
        let evaluated =
            Expression::parse(source).unwrap().evaluate(&Scope::new(vec![("x", object)]));
        assert_eq!(evaluated.outcome, Ok(Value::Bool(true)));
        evaluated.cost
    };
    assert!(cost(10_000) < 11 * cost(1000));
}

#[test]
fn a_pattern_that_repeats_much_pays_for_long_text() {
    let scope = Scope::new(vec![("x", Value::string(&"a".repeat(200_000)))]);
    let matches = |source| Expression::parse(source).unwrap().holds(&scope);
    assert_eq!(matches("x.matches('^a+$')"), Ok(true));
    assert!(matches("x.matches('(a{30}){30}b')").unwrap_err().contains("steps"));
}

fn definitions(all: impl IntoIterator<Item = (String, String)>) -> Vec<Definition> {
    let define = |(name, source): (String, String)| Definition {
        name,
        expression: Expression::parse(&source).expect("it parses"),
    };
    all.into_iter().map(define).collect()
}

#[test]
fn a_definition_is_evaluated_once_and_only_if_it_is_read() {
    let all = [("costly", "lists.range(999).size() + x"), ("broken", "1 / 0")];
    let all = definitions(all.map(|(name, source)| (name.into(), source.into())));
    let scope = Scope::new(vec![("x", Value::Int(1))]).with_definitions(&all);
    let evaluate = |source| Expression::parse(source).unwrap().evaluate(&scope);

    // The macro's `x` is not the definition's.
    let first = evaluate("[5].all(x, variables.costly == 1000) || variables.broken == 1");
    assert_eq!(first.outcome, Ok(Value::Bool(true)));
    assert!(first.cost > 999);
    assert!(evaluate("variables.?costly.value()").cost < 10);
    assert!(evaluate("variables.broken").outcome.unwrap_err().starts_with("variables.broken: "));
}

#[test]
fn a_long_chain_of_definitions_is_stopped() {
    let all =
        definitions((0..999).map(|at| (format!("v{at}"), format!("variables.v{} + 1", at + 1))));
    let scope = Scope::new(Vec::new()).with_definitions(&all);
    let outcome = Expression::parse("variables.v0").unwrap().evaluate(&scope).outcome;
    assert!(outcome.unwrap_err().contains("levels deep"));
}

#[test]
fn in_berths_dialect_a_quantity_is_also_a_number() {
    let source = "quantity('1Ki') * 2.0 == 2048 && quantity(2).isGreaterThan(quantity('1500m'))";
    let expression = Expression::parse(source).unwrap();
    assert_eq!(expression.holds(&Scope::new(Vec::new()).with_dialect(Dialect::Berth)), Ok(true));
    assert!(expression.holds(&Scope::new(Vec::new())).is_err());
}
