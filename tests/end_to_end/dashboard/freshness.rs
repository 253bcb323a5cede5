//! Every page is the leader's, or says that it is not, and says when it is old.

use rustix::process::{Pid, Signal, kill_process};

use super::{NO_ERRORS, content_of, sign_in};
use crate::cluster::hooked::*;

#[test]
fn a_page_says_how_old_it_is_and_recovers_from_a_hang_and_a_restart() {
    let Some(browser) = Browser::start() else { return };
    let address = format!("127.0.0.1:{}", free_port());
    let mut daemon = Daemon::start(&["--listen", &address]);
    browser.open(daemon.berth("dashboard").ok().trim());
    browser.shows("0 of 4");

    kill_process(Pid::from_child(&daemon.process), Signal::STOP).unwrap();
    browser.looks_right("hung", "berth does not answer. This page is");
    kill_process(Pid::from_child(&daemon.process), Signal::CONT).unwrap();
    daemon.apply(&[shell_pod("share", "sleep 600").annotated("berth.dev/gpus", "0.5")]).ok();
    browser.shows("0.5 of 4");
    assert!(!browser.text().contains("does not answer"));

    browser.tab_to("#sign-out", "");
    browser.press(Browser::ENTER);
    daemon.stop(Signal::TERM);
    sign_in(&browser, daemon.file("token").trim());
    browser.shows("berth does not answer. Trying again.");
    daemon.restart(Signal::TERM);
    browser.shows("Wholly free nodes");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_standby_gives_the_leaders_answers_and_a_replica_that_cannot_watch_says_so() {
    let Some((cluster, browser)) = Cluster::start().zip(Browser::start()) else { return };
    cluster.apply(&[cluster_node("n", 4)]);
    let (tls_port, flags) = (free_port(), "--lease-duration=8s --hold-after=1s");
    let leader = cluster.hooked_at(tls_port, flags).replica;
    leader.wait_to_lead();
    let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth");
    assert_has(&lease["metadata"]["annotations"], &format!(" https://127.0.0.1:{tls_port}"));
    let own_port = free_port();
    let standby = cluster.berth(&format!(
        "{flags} --webhook-listen=127.0.0.1:{own_port} --webhook-url=https://127.0.0.1:{tls_port}"
    ));
    cluster.post(PODS, berth_pod("runs", 2));
    cluster.node_of("runs");
    cluster.post(PODS, berth_pod("large", 4));
    browser.open(&format!("http://127.0.0.1:{}/#token={ADMIN}", standby.port));
    browser.shows("Wholly free nodes");
    let title = || browser.evaluate("document.querySelector('.tile').title").to_string();
    eventually("the hold", || title().contains("held for a waiting workload"));
    assert_eq!(content_of(&standby, "tenants", ADMIN)["tenants"]["rows"][0]["waiting"], 1);
    assert_eq!(standby.fetch("/dashboard/data/nodes", "stranger").0, 401);
    assert_eq!(standby.metric("berth_leader"), 0.0);

    // The leader hangs, and the standby may no longer take its place or watch anything.
    cluster.shell("kubectl delete clusterrolebinding berth").ok();
    leader.process.signal(Signal::STOP);
    cluster.shell("kubectl delete rolebinding berth -n berth-system").ok();
    browser.shows("No leader answers, so this page comes from a standby");
    browser.looks_right(
        "blind",
        "berth cannot watch the cluster, so its nodes, pods and queue are up to",
    );
    leader.process.signal(Signal::CONT);
    assert_eq!(browser.errors(), NO_ERRORS);
}
