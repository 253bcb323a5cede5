//! The way to the API server: watches that go silent, proxies, and events that hang.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::hooked::*;

/// Passes plain HTTP on. Once `mutes_watches` is set, a connection that carries a watch stays open
/// and never passes anything again.
fn relay(listener: TcpListener, port: u16, mutes_watches: Arc<AtomicBool>) {
    for caller in listener.incoming().flatten() {
        let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
        let is_watch = Arc::<AtomicBool>::default();
        for (from, to) in [(&caller, &server), (&server, &caller)] {
            let [mut from, mut to] = [from, to].map(|each| each.try_clone().unwrap());
            let (is_watch, mutes_watches) = (is_watch.clone(), mutes_watches.clone());
            std::thread::spawn(move || {
                let (mut chunk, mut is_muted) = (vec![0; 1 << 16], false);
                while let Ok(length @ 1..) = from.read(&mut chunk) {
                    let text = String::from_utf8_lossy(&chunk[..length]);
                    let line = text.lines().next().unwrap_or_default();
                    if line.ends_with(" HTTP/1.1") {
                        is_watch.store(line.contains("watch=true"), Ordering::SeqCst);
                    }
                    is_muted |=
                        is_watch.load(Ordering::SeqCst) && mutes_watches.load(Ordering::SeqCst);
                    if !is_muted && to.write_all(&chunk[..length]).is_err() {
                        break;
                    }
                }
                to.shutdown(Shutdown::Both).ok();
            });
        }
    }
}

pub fn edit_kubeconfig(cluster: &Cluster, from: &str, to: &str, fields: Value) {
    let mut config: Value = serde_json::from_str(&cluster.read(from)).unwrap();
    json_patch::merge(&mut config["clusters"][0]["cluster"], &fields);
    cluster.write(to, config);
}

#[test]
fn a_leader_whose_watches_go_silent_says_so_steps_down_and_recovers() {
    let Some(cluster) = Cluster::start() else { return };
    let (_proxy, port) = cluster.plain_proxy();
    let (listener, mutes_watches) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
    let server = format!("http://{}", listener.local_addr().unwrap());
    edit_kubeconfig(&cluster, "berth.kubeconfig", "relayed.kubeconfig", json!({"server": server}));
    let switch = mutes_watches.clone();
    std::thread::spawn(move || relay(listener, port, switch));
    cluster.post(NODES, cluster_node("n", 2));
    let leader = cluster.berth("--kubeconfig=relayed.kubeconfig --lease-duration=15s");
    leader.wait_to_lead();
    let standby = cluster.berth("");

    mutes_watches.store(true, Ordering::SeqCst);
    cluster.post(PODS, berth_pod("unseen", 1));
    cluster.node_of("unseen");
    assert_eq!([&leader, &standby].map(|each| each.metric("berth_leader")), [0.0, 1.0]);
    let (status, why) = leader.fetch("/readyz", "");
    assert!(status == 503 && why.contains("cannot see the cluster"), "{status} {why}");
    assert_has(
        cluster.read("berth.log"),
        "cannot watch pods: cannot reach the API server: its connection has been silent",
    );
    // A cluster in which nothing happens is not taken for a silent one.
    assert_eq!(standby.fetch("/readyz", "").0, 200);
    assert_eq!(standby.metric("berth_lists_total{resource=\"nodes\"}"), 1.0);

    mutes_watches.store(false, Ordering::SeqCst);
    standby.stop();
    cluster.post(PODS, berth_pod("seen", 1));
    cluster.post(PODS, berth_pod("too-many", 1));
    cluster.node_of("seen");
    cluster.waits("too-many", "Insufficient cpu");
    assert_eq!(leader.fetch("/readyz", "").0, 200);
}

/// Takes every `CONNECT` to this port, whatever host it names.
fn tunnel(listener: TcpListener, port: u16) {
    for mut caller in listener.incoming().flatten() {
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            caller.read_exact(&mut byte).unwrap();
            request.extend(byte);
        }
        assert!(request.starts_with(b"CONNECT "));
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        join(caller, TcpStream::connect(("127.0.0.1", port)).unwrap());
    }
}

#[test]
fn a_proxy_is_used_or_passed_by_as_kubectl_would() {
    let Some(cluster) = Cluster::start() else { return };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, port) = (listener.local_addr().unwrap().to_string(), cluster.port);
    std::thread::spawn(move || tunnel(listener, port));
    let dead = format!("http://127.0.0.1:{}", free_port());
    // Only the proxy can reach this name.
    let behind = json!({"server": "https://api.berth.test", "tls-server-name": "kubernetes"});
    let named = behind.clone().with("proxy-url", format!("http://{proxy}"));
    for (fields, https_proxy, no_proxy) in [
        (json!({}), &dead, "127.0.0.1"),
        (json!({}), &dead, ",127.0.0.0/8, .example,"),
        (json!({}), &dead, ""),
        (json!({}), &dead, "other.test,*"),
        (behind, &proxy, "other.test"),
        (named, &dead, "*"),
    ] {
        edit_kubeconfig(&cluster, "admin.kubeconfig", "edited.kubeconfig", fields);
        let mut command = Command::new(BERTH);
        command.args(["get", "namespaces", "--kubeconfig"]).arg(cluster.path("edited.kubeconfig"));
        command.env("HTTPS_PROXY", https_proxy).env("NO_PROXY", no_proxy).env_remove("no_proxy");
        assert_has(run(&mut command, "").ok(), "berth-system");
    }
    edit_kubeconfig(&cluster, "admin.kubeconfig", "edited.kubeconfig", json!({"proxy-url": dead}));
    let ran = cluster.shell(&format!("{BERTH} get namespaces --kubeconfig edited.kubeconfig"));
    assert_has(ran.error(), "Connection refused");
}

#[test]
fn a_condition_does_not_wait_for_events() {
    let Some(cluster) = Cluster::start() else { return };
    // It accepts and never answers, so each event takes berth's whole timeout.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({
        "name": "silent.berth.test", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
        "rules": [{"apiGroups": ["events.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["events"]}],
    });
    // This one fails at once, which shows when the API server has taken up both.
    let closed = webhook
        .clone()
        .with("name", "closed.berth.test")
        .with("clientConfig.url", format!("https://127.0.0.1:{}", free_port()))
        .with("rules.0.apiGroups", json!([""]))
        .with("rules.0.resources", json!(["podtemplates"]));
    cluster
        .post(VALIDATING, json!({"metadata": {"name": "silent"}, "webhooks": [webhook, closed]}));
    let probe =
        json!({"metadata": {"name": "probe"}, "template": {"spec": plain_pod("p")["spec"]}});
    eventually("the webhooks", || {
        let made =
            cluster.call("POST", "/api/v1/namespaces/default/podtemplates?dryRun=All", &probe);
        made.is_err_and(|error| error.contains("closed.berth.test"))
    });
    cluster.post(NODES, cluster_node("n", 1));
    let _berth = cluster.berth("");
    cluster.post_all(&Vec::from_iter((0..100).map(|number| berth_pod(&format!("p{number}"), 0))));
    cluster.wait_until_all_are_bound();
    cluster.post(PODS, berth_pod("large", 2));
    cluster.waits("large", "Insufficient cpu");
    // A slow API server records events of its own, about its Service.
    let of_pods = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.kind%3DPod";
    assert_eq!(cluster.items(of_pods), [Value::Null; 0]);
}
