//! Audits, reports and exceptions on a real API server.

use super::hooked::*;
use crate::support::rules::*;

const REPORTS: &str = "/apis/wgpolicyk8s.io/v1alpha2";

#[test]
fn the_daemon_and_the_command_find_the_same_and_an_exception_holds_until_it_expires() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[
        open_crd("wgpolicyk8s.io", "PolicyReport", "policyreports", "Namespaced"),
        open_crd("wgpolicyk8s.io", "ClusterPolicyReport", "clusterpolicyreports", "Cluster"),
        namespace("vision"),
        balancer("front"),
        balancer("gateway"),
        balancer("dns").with("metadata.namespace", "kube-system"),
        plain_pod("old").with("metadata.namespace", "vision"),
        exception("gateway", "no-balancers", "Service/gateway", "2999-01-01T00:00:00Z"),
    ]);
    let _berth = cluster.hooked("--audit-interval=1s");
    let named = rule("named", &["Namespace"], "object.metadata.name != 'vision'")
        .with("spec.validationAction", "Record");
    let pushed = cluster.push(with_section(berth_bundled::component("mirror").unwrap(), b'a'));
    let mirror = mirror().with("spec.plugin", json!({"sha256": pushed}));
    cluster.enforce(&[
        no_balancers(),
        mirror,
        named,
        rule("accounts", &["ServiceAccount"], "true"),
    ]);
    cluster.post(PODS, plain_pod("new"));

    let audit_of = |name: &str| {
        cluster.get(&format!("/apis/berth.dev/v1/clusterpolicies/{name}"))["status"]["audit"].take()
    };
    let counts = |audit: &Value| {
        json!(["passed", "refused", "changed", "excepted"].map(|field| audit[field].clone()))
    };
    let by_command = cluster.shell("berth audit -o json").json();
    assert_eq!(
        column(&by_command["findings"], "name"),
        json!(["old", "vision", "front", "gateway"])
    );
    for (name, expected) in [("no-balancers", [1, 1, 0, 1]), ("mirror", [1, 0, 1, 0])] {
        assert_eq!(counts(&by_command["policies"][name]), json!(expected));
        eventually("the daemon's audit", || counts(&audit_of(name)) == json!(expected));
    }
    assert_has(&audit_of("accounts")["incomplete"], "add the kind to the chart's audit.rules");
    let report = cluster.get(&format!("{REPORTS}/namespaces/default/policyreports/berth-audit"));
    assert_eq!(report["summary"], json!({"pass": 2, "fail": 1, "warn": 0, "error": 0, "skip": 1}));
    assert_eq!(column(&report["results"], "resources/0/name"), json!(["front", "gateway"]));
    let of_cluster = cluster.get(&format!("{REPORTS}/clusterpolicyreports/berth-audit"));
    assert_eq!(column(&of_cluster["results"], "resources/0/name"), json!(["vision"]));
    assert_eq!(cluster.shell("berth audit mirror -n default --fail-on-findings").code, Some(0));

    let recorded = cluster.shell("kubectl label namespace vision a=b");
    assert_eq!((recorded.code, recorded.stderr.as_str()), (Some(0), ""));
    assert_has(cluster.read("berth.log"), "policy named would refuse it");
    let can_be_labelled = |name: &str| {
        cluster.shell(&format!("kubectl label --dry-run=server service/{name} a=b")).code == Some(0)
    };
    assert_eq!(["gateway", "front"].map(can_be_labelled), [true, false]);
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 2).unwrap();
    cluster.apply(&[exception("gateway", "no-balancers", "Service/gateway", &soon.to_string())]);
    eventually("the expiry", || {
        !can_be_labelled("gateway") && audit_of("no-balancers")["refused"] == 2
    });

    assert_has(cluster.shell("berth doctor").stdout, "gateway: it expired at");
    let wildcard = exception("all", "no-balancers", "Service/*", "2999-01-01T00:00:00Z");
    assert_has(cluster.try_object(&wildcard).error(), "spec.objects[0].name");

    cluster.shell("kubectl delete clusterpolicies --all").ok();
    eventually("the reports to go", || {
        ["policyreports", "clusterpolicyreports"]
            .iter()
            .all(|plural| cluster.items(&format!("{REPORTS}/{plural}")).is_empty())
    });
}
