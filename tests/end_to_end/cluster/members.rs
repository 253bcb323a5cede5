//! One cluster that sends Tasks to others, each a real API server with a berth of its own.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::hooked::*;
use super::node::*;

/// Adds a member, by a line that carries nothing while the flag that it returns is set.
fn join(hub: &Cluster, name: &str, member: &Cluster) -> Arc<AtomicBool> {
    member
        .shell("kubectl create clusterrolebinding hub --clusterrole=berth-member --user=nobody")
        .ok();
    let (listener, is_cut, port) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default(), member.port);
    member.write_kubeconfig("hub", "nobody");
    hub.write(
        "member.json",
        member
            .read("hub.kubeconfig")
            .replace(&format!("127.0.0.1:{port}"), &listener.local_addr().unwrap().to_string()),
    );
    hub.shell(&format!(
        "kubectl create secret generic {name} -n berth-system --from-file=kubeconfig=member.json"
    ))
    .ok();
    hub.apply(&[own_kind("MemberCluster", name, json!({"kubeconfigSecret": name}))]);
    let cut = is_cut.clone();
    std::thread::spawn(move || {
        for (near, far) in listener
            .incoming()
            .flatten()
            .filter_map(|near| Some((near, TcpStream::connect(("127.0.0.1", port)).ok()?)))
        {
            for (mut from, mut to) in
                [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
            {
                let (cut, mut chunk) = (cut.clone(), vec![0; 1 << 16]);
                std::thread::spawn(move || {
                    while let Ok(length @ 1..) = std::io::Read::read(&mut from, &mut chunk) {
                        if cut.load(Ordering::SeqCst)
                            || std::io::Write::write_all(&mut to, &chunk[..length]).is_err()
                        {
                            break;
                        }
                    }
                    to.shutdown(Shutdown::Both).ok();
                });
            }
        }
    });
    is_cut
}

fn dataset(name: &str) -> Value {
    own_kind(
        "Dataset",
        name,
        json!({"volume": {"hostPath": {"path": "/tmp"}}, "mountPath": "/data"}),
    )
}

fn stocked(price: u32, datasets: &[&str]) -> Option<(Cluster, Replica)> {
    let cluster = Cluster::start()?;
    let mut node = cluster_node("n", 64);
    node["status"]["allocatable"]["enflame.com/gcu"] = 8.into();
    let card = json!({"resource": "enflame.com/gcu", "tops": 128, "price": price, "shapes": [{"cards": 1}, {"cards": 4}]});
    let rest = [
        node,
        own_kind("Accelerator", "t20", card),
        own_kind("Image", "any", json!({"image": "x"})),
        tenant("default", json!({"credit": 1000})),
    ];
    cluster.apply(&Vec::from_iter(datasets.iter().map(|name| dataset(name)).chain(rest)));
    let berth = cluster.berth("--lease-duration=30s");
    Some((cluster, berth))
}

#[test]
fn a_task_goes_to_the_cheaper_member_with_its_dataset_and_runs_once_though_that_is_cut_off() {
    let Some(((cheap, _one), (dear, _two))) =
        stocked(1, &["both"]).zip(stocked(2, &["both", "rare"]))
    else {
        return;
    };
    let hub = Cluster::start().unwrap();
    let (is_cut, _) = (join(&hub, "cheap", &cheap), join(&hub, "dear", &dear));
    let berth = hub.berth("--lease-duration=10s");
    hub.enforce(&[policy("where", "cluster", json!({}))]);
    let view = || hub.shell("berth get clusters -o json").json()["items"].take();
    eventually("the members", || {
        column(&view(), "accelerators/t20/freeCards") == json!([null, 8, 8])
    });
    assert_eq!(
        column(&hub.shell("berth get credits -o json").json()["items"], "card_hours/t20"),
        json!([1000.0, 500.0])
    );
    insta::assert_snapshot!(hub.shell("berth get clusters").ok());

    let send = |name: &str, dataset: &str, tops: u32| {
        hub.post(
            TASKS,
            own_kind("Task", name, json!({"cluster": "any", "dataset": dataset, "tops": tops})),
        )
    };
    // Each is sent while the members' reports may not yet count the one before it.
    for (name, dataset, cluster) in [
        ("t", "both", "cheap"),
        ("doomed", "both", "cheap"),
        ("overflow", "both", "dear"),
        ("rare", "rare", "dear"),
    ] {
        send(name, dataset, 300);
        hub.wait_for_task(name, "cluster", cluster);
        eventually("its place", || {
            hub.get(&format!("{TASKS}/{name}"))["status"]["placedAt"].is_string()
        });
    }
    send("nowhere", "missing", 1);
    assert_has(
        &hub.wait_for_task("nowhere", "reason", "NoCluster")["status"]["message"],
        "cheap: the catalogue has no dataset missing",
    );
    let report = |phase: &str, state: Value| {
        let status = json!({"phase": phase, "containerStatuses": [{"name": "main", "image": "x", "imageID": "", "ready": true, "restartCount": 0, "state": state}]});
        cheap.patch(&format!("{PODS}/t-master-0/status"), json!({"status": status}));
    };
    hub.wait_for_task("t", "attempt", 1);
    eventually("its pod", || cheap.launched().contains("t-master-0"));
    cheap.node_of("t-master-0");
    report("Running", json!({"running": {}}));
    hub.wait_for_task("t", "phase", "Running");
    let page = crate::dashboard::content_of(&berth, "task?name=t", ADMIN);
    assert_eq!([&page["member"], &page["job"]["size"]], [&json!("cheap"), &json!([1, 1])]);
    assert_has(&page["log"]["problem"], "`berth logs t` fetches its logs");
    eventually("the other's copy", || {
        hub.get(&format!("{TASKS}/doomed"))["status"]["memberUid"].is_string()
    });

    is_cut.store(true, Ordering::SeqCst);
    hub.wait_for_task("t", "phase", "Unknown");
    hub.shell("berth delete task doomed --wait=false").ok();
    hub.shell("berth stop rare").ok();
    hub.wait_for_task("rare", "phase", "Stopped");
    drop(berth);
    let _berth = hub.berth("--lease-duration=10s");
    send("later", "both", 1);
    hub.wait_for_task("later", "cluster", "dear");
    assert_eq!(column(&view(), "reachable"), json!([true, false, true]));
    assert_eq!(hub.get(&format!("{TASKS}/doomed"))["status"]["phase"], "Unknown");
    report("Succeeded", json!({"terminated": {"exitCode": 0, "message": "{\"loss\": 0.5}"}}));
    cheap.wait_for_task("t", "phase", "Succeeded");

    is_cut.store(false, Ordering::SeqCst);
    let ended = hub.wait_for_task("t", "phase", "Succeeded");
    assert_eq!(
        phases(&ended),
        "Queued/Submitted Running/Started Unknown/Unreachable Succeeded/Completed"
    );
    assert_eq!(ended["status"]["ranks"][0]["result"], json!({"loss": 0.5}));
    hub.shell("berth delete task t").ok();
    // The other member is full, so what waits there comes here.
    let copies = |member: &Cluster| column(&json!(member.items(TASKS)), "metadata/name");
    eventually("two copies to go, and one to come", || copies(&cheap) == json!(["later"]));
    assert_has(phases(&hub.wait_for_task("later", "cluster", "cheap")), "Queued/Resent");
    assert_eq!(copies(&dear), json!(["overflow", "rare"]));
    let launches = |cluster: &Cluster| {
        let log = cluster.read("audit.log");
        log.lines()
            .filter(|call| {
                call.contains(r#""verb":"create""#)
                    && call.contains(r#""name":"t-master-0","apiVersion":"v1"}"#)
                    && call.contains(r#""code":201"#)
            })
            .count()
    };
    assert_eq!([&hub, &cheap, &dear].map(launches), [0, 1, 0]);

    hub.patch(&format!("{TASKS}/overflow"), json!({"metadata": {"finalizers": null}}));
    hub.delete(&format!("{TASKS}/overflow"));
    eventually("the orphan to go", || {
        dear.call("GET", &format!("{TASKS}/overflow"), &Value::Null).is_err()
    });
}

#[test]
fn a_kubeconfig_that_names_a_program_or_a_file_is_not_used() {
    let Some(hub) = Cluster::start() else { return };
    let config: Value = serde_json::from_str(&hub.read("admin.kubeconfig")).unwrap();
    let program = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [hub.path("ran")]}});
    for (name, user) in
        [("file", json!({"tokenFile": hub.path("tokens.csv")})), ("program", program)]
    {
        hub.write("member.json", config.clone().with("users.0.user", user));
        hub.shell(&format!("kubectl create secret generic {name} -n berth-system --from-file=kubeconfig=member.json")).ok();
        hub.apply(&[own_kind("MemberCluster", name, json!({"kubeconfigSecret": name}))]);
    }
    let _berth = hub.berth("");
    eventually("the refusals", || {
        hub.shell("berth get members").ok().matches("name no file or program").count() == 2
    });
    assert!(!hub.path("ran").exists());
}

#[test]
fn code_runs_on_a_members_kubelet_with_its_logs_here_and_a_missing_image_costs_no_privacy() {
    if !is_isolated() {
        return;
    }
    let chart_flags = "--set replicas=0 --set tasks.logs.claim=logs";
    let Some((member, hub)) = Cluster::start_with(chart_flags, true).zip(Cluster::start()) else {
        return;
    };
    let _node = start_node(&member);
    let _berths =
        [member.berth("--lease-duration=30s --logs-store=logs"), hub.berth("--lease-duration=30s")];
    join(&hub, "far", &member);
    let script = "echo $BERTH_ROLE has $BERTH_TRAIN_BLOCKS $*; busybox seq 30000; sleep 2; echo '{\"loss\": 0.5}' > $BERTH_RESULT_FILE; echo -n end";
    let algorithm = own_kind(
        "Algorithm",
        "count",
        json!({"command": ["sh", "src/main.sh"], "parameters": {"rate": 1}, "files": {"src/main.sh": script}}),
    );
    member.apply(&[
        budget("1"),
        algorithm,
        dataset("data").with("spec.algorithm", "count"),
        own_kind("Image", "all", json!({"image": IMAGE})),
    ]);
    hub.write("task.json", own_kind("Task", "t", json!({"cluster": "far", "dataset": "data", "template": {"spec": {"hostNetwork": true}}})));
    eventually("the namespace's account", || member.try_pod(&plain_pod("p")).is_ok());

    let ran =
        hub.shell("berth run -f task.json --workers 2 --privacy reviews/jan=0.25 --deadline 120s");
    assert_has(&ran.stderr, r#"rank 1 reports {"loss":0.5}"#);
    for log in [ran.ok(), hub.shell("berth logs task/t").ok()] {
        for (rank, role) in ["master", "worker"].iter().enumerate() {
            let lines = Vec::from_iter(
                log.lines().filter_map(|line| line.strip_prefix(&format!("[rank {rank}] "))),
            );
            let expected = Vec::from_iter(
                [format!("{role} has jan --rate=1")]
                    .into_iter()
                    .chain((1..=30_000).map(|number| number.to_string()))
                    .chain(["end".into()]),
            );
            assert!(
                lines == expected,
                "rank {rank} has {} lines, from {:?} to {:?}",
                lines.len(),
                lines.first(),
                lines.last()
            );
        }
    }
    crate::folders::project(&hub.path("project"));
    hub.shell("berth run -d -f task.json --run-id sent --after t --send-folder project --clean-pod-policy All -- ./run").ok();
    hub.wait_for_task("sent", "phase", "Succeeded");
    eventually("its pod to go", || !member.launched().contains("pod/sent"));
    assert_eq!(hub.shell("berth logs sent").ok(), crate::folders::LISTED);
    hub.shell("berth run -d -f task.json --run-id typo --privacy reviews/jan=0.5 --image berth.test/none:1 --pull-policy Never").ok();
    eventually("the kubelet to say so", || {
        hub.get(&format!("{TASKS}/typo"))["status"].to_string().contains("ErrImageNeverPull")
    });
    hub.shell("berth delete tasks --all").ok();
    eventually("all to go", || member.launched().is_empty());
    let left = || {
        member.get("/apis/berth.dev/v1/namespaces/default/privacybudgets/reviews")["status"]["blocks"][0]["left"]["epsilon"].clone()
    };
    eventually("the charge to come back", || left() == "0.75");
}
