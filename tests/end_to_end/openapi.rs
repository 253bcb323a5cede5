//! schemathesis sends each daemon what its OpenAPI document allows, and what it does not.

use std::process::Command;

use crate::cluster::hooked::*;

/// `BERTH_TEST_EXAMPLES` is for each operation.
fn run_schemathesis(address: &str, token: &str, operations: usize) {
    let (folder, examples) =
        (tempfile::tempdir().unwrap(), std::env::var("BERTH_TEST_EXAMPLES").unwrap_or("15".into()));
    // An object's real schema is its kind's, so one that fits the document may still be refused.
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth,unsupported_method";
    let mut command = Command::new("schemathesis");
    command.args([
        "run",
        &format!("http://{address}/openapi.json"),
        "--seed=1",
        "--checks",
        checks,
        "--max-examples",
        &examples,
    ]);
    command
        .args(["--header", &format!("Authorization: Bearer {token}")])
        .env("NO_PROXY", "*")
        .current_dir(&folder);
    let ran = run(&mut command, "");
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    assert_has(ran.stdout, &format!("Tested: {operations}"));
}

#[test]
fn a_local_daemon_keeps_to_its_document() {
    if has_programs(&["schemathesis"]) {
        let daemon = Daemon::start(&[]);
        daemon.apply(&[pod("pack")]).ok();
        daemon.wait_for("pack", "phase", "Succeeded");
        // Nothing that is made up may run.
        daemon.berth("pause --reason fuzzing").ok();
        run_schemathesis(&daemon.file("address"), &daemon.file("token"), 14);
    }
}

#[test]
fn a_replica_keeps_to_its_document() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["schemathesis"])) else {
        return;
    };
    cluster.apply(&[cluster_node("n", 1), berth_pod("pack", 1)]);
    let replica = cluster.berth("");
    cluster.node_of("pack");
    run_schemathesis(&format!("127.0.0.1:{}", replica.port), ADMIN, 7);
}

#[test]
fn every_route_is_in_the_document() {
    for (tag, source) in
        [("local", "host/server/src/routes.rs"), ("cluster", "host/cluster/src/daemon/http.rs")]
    {
        let source = std::fs::read_to_string(repository().join(source)).unwrap();
        let mut routes = Vec::from_iter(
            source.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap()),
        );
        routes.sort();
        assert_eq!(
            Vec::from_iter(berth_server::openapi(tag)["paths"].as_object().unwrap().keys()),
            routes
        );
    }
}
