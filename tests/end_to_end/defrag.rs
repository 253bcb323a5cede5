//! The bundled `defrag` plugin in a daemon.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn what_it_has_learned_outlasts_a_swap_and_a_restart() {
    // The hole that the usual pod fills is to be kept.
    for (usual, expected) in [("0.4", "0"), ("0.7", "1")] {
        let mut daemon = Daemon::start(&[]);
        let place = |daemon: &Daemon, name: &str, gpus: &str| {
            daemon
                .apply(&[shell_pod(name, "exec sleep 600").annotated("berth.dev/gpus", gpus)])
                .ok();
            daemon.wait_for(name, "phase", "Running")["metadata"]["annotations"]["berth.dev/gpu-indices"].take()
        };
        let taken = [("a", "0.3"), ("brief", "0.7"), ("b", "0.6"), ("rest", "2")]
            .map(|(name, gpus)| place(&daemon, name, gpus));
        assert_eq!(taken, ["0", "0", "1", "2,3"]);
        daemon.berth("delete pod brief").ok();
        daemon.apply(&[policy("pack", "defrag", json!({}))]).ok();
        daemon
            .apply(&Vec::from_iter(
                (0..20).map(|at| pod(&format!("p{at}")).annotated("berth.dev/gpus", usual)),
            ))
            .ok();
        (0..20).for_each(|at| drop(daemon.wait_for(&format!("p{at}"), "phase", "Succeeded")));

        let other = daemon.folder.path().join("other.wasm");
        std::fs::write(
            &other,
            [berth_bundled::component("defrag").unwrap(), &[0, 2, 1, b'a']].concat(),
        )
        .unwrap();
        let hash = daemon.berth(&format!("plugin push {}", other.display())).ok();
        daemon.apply(&[policy("pack", hash.trim(), json!({}))]).ok();
        assert_eq!(place(&daemon, "swapped", "0.3"), expected);
        daemon.berth("delete pod swapped").ok();
        // After a kill the pods run on, and a crash may lose the last two seconds of learning.
        std::thread::sleep(std::time::Duration::from_secs(3));
        daemon.restart(Signal::KILL);
        assert_eq!(place(&daemon, "restarted", "0.3"), expected);
    }
}
