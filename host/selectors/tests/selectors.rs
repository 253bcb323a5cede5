use std::collections::BTreeMap;

use berth_selectors::{Attribute, Description, DeviceSelector};

fn verdict(source: &str) -> Result<bool, String> {
    let attributes = BTreeMap::from([
        ("model".to_owned(), Attribute::String("NVIDIA A100".into())),
        ("index".to_owned(), Attribute::Int(2)),
        ("firmware".to_owned(), Attribute::Version("1.2.3-rc.1".into())),
        ("pci.test/fast".to_owned(), Attribute::Bool(true)),
    ]);
    let device = Description {
        driver: "gpu.test",
        attributes: &attributes,
        capacity: vec![("memory", 1000 * (40 << 30))],
        allows_multiple_allocations: false,
    };
    let bound = format!("cel.bind(own, device.attributes['gpu.test'], {source})");
    DeviceSelector::from(bound).evaluate(&device).matches
}

/// `cluster::differential_devices` has kube-scheduler agree with the same list.
const TRUE_OF_THE_DEVICE: &str = include_str!("true.cel");

#[test]
fn each_library_gives_kubernetes_answers() {
    // Kubernetes 1.34 takes the first for too costly, and lacks the library of the second.
    let more = [
        "['a', 'b'].join() == 'ab' && ['a', 'b'].join('/') == 'a/b'",
        "[2, 1, 2].distinct().sort().reverse() == [2, 1] && [[1], [2]].flatten() == lists.range(3).slice(1, 3) && ['bb', 'a'].sortBy(x, x.size()) == ['a', 'bb']",
    ];
    for source in TRUE_OF_THE_DEVICE.lines().chain(more) {
        assert_eq!(verdict(source), Ok(true), "{source}");
        assert_eq!(verdict(&format!("!({source})")), Ok(false), "{source}");
    }
}

#[test]
fn an_error_names_its_cause() {
    for (source, cause) in [
        ("own.colour == 'red'", "no such key: colour"),
        ("own.index", "a bool is needed, not int"),
        ("own.index / 0 == 1", "divided by zero"),
        ("9223372036854775807 + own.index > 0", "overflows"),
        ("own.model > 1", "berth has no _>_ for (string, int)"),
        ("isFast(own.model)", "berth has no isFast for (string)"),
        ("own.model.substring(3, 99) == ''", "out of range"),
        ("quantity('lots').sign() == 1", "is not a quantity"),
        ("[1, 2].all(x, own.colour == x)", "no such key"),
        ("own.model.matches('(')", "the pattern"),
        ("own.model ==", "line 1, column"),
    ] {
        assert!(verdict(source).unwrap_err().contains(cause), "{source}: {:?}", verdict(source));
    }
}

#[test]
fn a_costly_or_deep_selector_is_stopped() {
    let doubling = |first: &str, step: &str| {
        let binds = format!("cel.bind(a, {step}, ").repeat(60);
        format!("cel.bind(a, {first}, {binds} a == a{}", ")".repeat(61))
    };
    for source in [
        doubling("'x'", "a + a"),
        doubling("[1]", "[a, a]"),
        doubling("'xx'", "a.replace('x', a)"),
        "lists.range(9000000000).size() > 0 || true".into(),
        "lists.range(99).all(a, lists.range(99).all(b, lists.range(99).all(c, true)))".into(),
        "own.model.matches('((a{999}){999}){999}')".into(),
        format!("own{} == 1", ".a".repeat(4000)),
        format!("own{} == 1", ".a()".repeat(990)),
        format!("1{} == 1", "+1".repeat(990)),
        format!("{}true{}", "(!".repeat(900), ")".repeat(900)),
        format!("{}true{}", "[".repeat(90), "]".repeat(90)),
        format!("{}true", "true?false:".repeat(900)),
    ] {
        assert_ne!(verdict(&source), Ok(true), "{source}");
    }
}
