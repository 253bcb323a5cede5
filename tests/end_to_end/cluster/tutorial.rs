//! Runs the commands of each language's tutorial as they are written.

use std::fs;
use std::process::Command;

use super::hooked::*;
use crate::authoring::ONE_BUILD_AT_A_TIME;
use crate::manual::blocks;

/// `starter` is the file that the page must show.
fn follow(page: &str, starter: &str) {
    let Some(cluster) = Cluster::start() else { return };
    let zoned = |object: Value, zone: &str| object.with("metadata.labels.zone", zone);
    cluster.apply(&[zoned(cluster_node("a", 64), "east"), zoned(cluster_node("b", 2), "west")]);
    let read = |path: &str| fs::read_to_string(repository().join(path)).unwrap();
    let manual = read(page);
    let (_, script) = blocks(&manual, "sh")[0];
    assert!(script.lines().count() < 10);
    assert!(manual.contains(&read(&format!("plugins/starter/{starter}"))));

    fs::create_dir_all(cluster.path(".kube")).unwrap();
    cluster.write(".kube/config", cluster.read("admin.kubeconfig"));
    let _alone = ONE_BUILD_AT_A_TIME.lock();
    let _cores = starter.ends_with(".py").then(|| NEEDS_THE_CORES.lock());
    let _replica = cluster.berth("--lease-duration=60s");
    let mut shell = Command::new("bash");
    shell
        .args(["-ec", &script.replace('~', cluster.folder.path().to_str().unwrap())])
        .current_dir(cluster.folder.path());
    shell.env(
        "PATH",
        format!("{}:{}", BERTH.strip_suffix("/berth").unwrap(), std::env::var("PATH").unwrap()),
    );
    shell
        .env("CARGO_TARGET_DIR", format!("{}/project", env!("CARGO_TARGET_TMPDIR")))
        .env("BERTH_DATA_DIR", common_data_dir());
    run(shell.env("KUBECONFIG", cluster.path("admin.kubeconfig")).env("NO_PROXY", "127.0.0.1"), "")
        .ok();
    cluster.post(PODS, zoned(berth_pod("p", 1), "west"));
    assert_eq!(cluster.node_of("p"), "b");
    assert_has(
        cluster.shell("berth explain p").ok(),
        &hash_of(cluster.path("zones/plugin.wasm").to_str().unwrap())[..12],
    );
}

#[test]
fn a_new_rust_plugin_is_live_in_under_ten_commands() {
    follow("docs/plugins.md", "src/lib.rs");
}

#[test]
fn a_new_go_plugin_is_live_in_under_ten_commands() {
    if has_programs(&["go"]) {
        follow("docs/plugins-go.md", "go/main.go");
    }
}

#[test]
fn a_new_python_plugin_is_live_in_under_ten_commands() {
    if has_programs(&["python3"]) {
        follow("docs/plugins-python.md", "app.py");
    }
}
