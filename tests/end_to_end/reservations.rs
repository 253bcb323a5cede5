//! Reservations in the simulator and in local mode.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

const START: &str = "--start=2027-01-01T00:00:00Z";

/// From one hour of that day to another.
fn reservation(name: &str, hours: [u32; 2], spec: Value) -> Value {
    let [start, end] = hours.map(|hour| format!("2027-01-01T{hour:02}:00:00Z"));
    own_kind("Reservation", name, spec.with("start", start).with("end", end))
}

#[test]
fn booked_nodes_run_what_ends_in_time_then_their_tenant_alone_and_then_anything() {
    let objects = [
        node("n", 4, 0),
        tenant("a", json!({})),
        reservation("demo", [1, 2], json!({"tenant": "a", "nodeCount": 1})),
    ];
    let rows = ["short,0,60,1000,3600,b", "long,1,60,1000,3600,b", "own,3700,60,1000,,a"];
    let report = simulate_rows(&objects, "time_limit,tenant", &rows, &[START]);
    assert_eq!(column(&report["pods"], "start"), json!([0, 7200, 3700]));
    assert_eq!(report["summary"]["warnings"], json!([]));
}

#[test]
fn a_booking_takes_the_nodes_that_will_be_free_and_says_why_it_cannot_be_kept() {
    let warnings = |all: &[Value]| {
        let cluster = [
            node("a-busy", 1, 0),
            node("free", 1, 0),
            pod("endless").with("spec.nodeName", "a-busy"),
        ];
        offline("simulate", &[&cluster, all].concat(), &[START]).json()["summary"]["warnings"]
            .to_string()
    };
    let one = |spec| warnings(&[reservation("r", [1, 2], spec)]);
    assert_eq!(one(json!({"nodeCount": 1})), "[]");
    assert_eq!(one(json!({"nodeSelector": {}, "runningPods": "Evict"})), "[]");
    assert_has(one(json!({"nodeSelector": {}})), "1 pod(s) on a-busy may run past its start");
    assert_has(one(json!({"nodeCount": 3})), "only 2 of 3 node(s) are booked");
    assert_has(
        one(json!({"nodeNames": ["free", "typo"]})),
        "only 1 of 2 node(s) are booked, as 1 match it, and not typo",
    );
    assert_has(one(json!({"nodeSelector": {"pool": "none"}})), "only 0 of 1 node(s)");
    assert_has(one(json!({"nodeCount": 1, "tenant": "nobody"})), "there is no Tenant");
    let second = |hours| {
        let spec = json!({"nodeNames": ["free"], "tenant": "a"});
        warnings(&[
            tenant("a", json!({})),
            reservation("first", [1, 3], spec.clone()),
            reservation("second", hours, spec),
        ])
    };
    assert_has(
        second([2, 4]),
        "second cannot be kept: only 0 of 1 node(s) are booked, as older Reservations",
    );
    assert_eq!(second([3, 4]), "[]");
}

#[test]
fn a_reservation_that_makes_no_sense_is_refused_by_its_field() {
    for (hours, spec, error) in [
        ([2, 1], json!({"nodeCount": 1}), "spec.end: must be after spec.start"),
        ([1, 2], json!({}), "give nodeSelector, nodeNames or nodeCount"),
        ([1, 2], json!({"nodeCount": 0}), "spec.nodeCount"),
        ([1, 2], json!({"nodes": 1}), "nodeNames"),
    ] {
        assert_has(offline("simulate", &[reservation("r", hours, spec)], &[]).error(), error);
    }
}

#[test]
fn a_local_daemon_keeps_a_reservation_across_a_restart() {
    let mut daemon = Daemon::start(&[]);
    daemon.apply(&[shell_pod("before", "sleep 600")]).ok();
    daemon.wait_for("before", "phase", "Running");
    let spec =
        json!({"nodeCount": 1, "start": "2020-01-01T00:00:00Z", "end": "2999-01-01T00:00:00Z"});
    let applied = daemon.apply(&[own_kind("Reservation", "repair", spec)]);
    assert_has(applied.stderr, "the Reservation repair cannot be kept: 1 pod(s)");
    daemon.berth("delete pod before --grace-period=0").ok();
    daemon.restart(Signal::TERM);
    daemon.apply(&[pod("after")]).ok();
    eventually("the reason", || daemon.berth("explain after").ok().contains("Reservation"));
    assert_eq!(daemon.get(Kind::Reservation, "repair")["status"]["phase"], "Active");
    daemon.berth("delete reservation repair").ok();
    daemon.wait_for("after", "phase", "Succeeded");
}
