//! The dashboard in a real Chromium.

mod freshness;
mod jobs;
mod operators;

use std::time::Instant;

use crate::cluster::hooked::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";
const NO_ERRORS: [Value; 0] = [];

fn sign_in(browser: &Browser, token: &str) {
    browser.shows("Sign in");
    browser.tab_to("#token", "");
    browser.press(&format!("{token}{}", Browser::ENTER));
}

/// What a page is drawn from.
pub fn content_of(replica: &Replica, page: &str, token: &str) -> Value {
    let (_, body) = replica.fetch(&format!("/dashboard/data/{page}"), token);
    serde_json::from_str::<Value>(&body).unwrap()["content"].take()
}

#[test]
fn a_local_daemons_pages_are_live_keep_text_as_text_and_work_by_keyboard() {
    let Some(browser) = Browser::start() else { return };
    let mut daemon = Daemon::start(&[]);
    browser.open(&format!("http://{}", daemon.file("address")));
    sign_in(&browser, "wrong");
    browser.shows("That token is not accepted");
    browser.open(daemon.berth("dashboard").ok().trim());
    browser.shows("0 of 4");
    assert_eq!(browser.evaluate("location.hash"), "#nodes");
    for (page, advice) in [
        ("queue", "No pod waits"),
        ("timeline", "here"),
        ("devices", "GPU 3"),
        ("tenants", "default"),
        ("workloads", "no workloads"),
        ("audit", "does not audit"),
        ("pods", "berth run"),
        ("tasks", "no Tasks"),
        ("history", "no records"),
        ("sizing", "No usage is recorded"),
        ("policies", "There is no policy"),
        ("pod?name=lost", "There is no pod lost"),
    ] {
        browser.visit(page, advice);
    }

    // From here on nothing is reloaded.
    browser.visit("queue", "No pod waits");
    let rule = json!({"filter": [{"expression": "pod.name != 'picky'", "message": MARKUP}]});
    let shadow = json!({"settings": {"filter": [{"expression": "false", "message": MARKUP}]}});
    let runs = [1, 2, 3].map(|day| json!({"endedAt": jiff::Timestamp::now() - jiff::SignedDuration::from_hours(day), "peak": {"cpu": 1, "memory": "1Gi"}}));
    let profile = json!({"workload": "Job/nightly", "containers": [{"name": "main", "asked": {"requests": {"cpu": 4, "memory": "6Gi"}}, "runs": runs}]});
    let private = task(
        "train",
        2,
        shell(
            "main",
            &format!(
                "echo 'rank' $BERTH_RANK '{MARKUP}'; until test -e $TMPDIR/go; do sleep 0.1; done"
            ),
        ),
    );
    daemon
        .apply(&[
            tenant("default", json!({"limit": {"cpu": 3}, "credit": 10})),
            budget("1.0"),
            policy("rules", "cel", rule).with("spec.candidate", shadow),
            policy("sizes", "rightsize", json!({"mode": "Recommend"})),
            own_kind("UsageProfile", "nightly", profile),
            shell_pod("picky", "true"),
            shell_pod("share", "sleep 600").annotated("berth.dev/gpus", "0.5"),
            private.with("spec.privacy", json!([demand("jan", "0.25")])).with("spec.user", MARKUP),
        ])
        .ok();
    browser.looks_right("queue", MARKUP);
    browser.visit("tenants", "limit 3");
    for words in ["10 of 10", ") 0.25"] {
        browser.shows(words);
    }
    browser.visit("queue", "picky");
    browser.tab_to("td a", "picky");
    browser.press(Browser::ENTER);
    browser.shows(&format!(
        "It waits: 0/1 nodes are available: 1 node(s) refused by policy rules: {MARKUP}"
    ));

    browser.tab_to("nav a", "Nodes");
    browser.press(Browser::ENTER);
    browser.shows("0.5 of 4");
    browser.tab_to(".tile", "");
    browser.press(Browser::ENTER);
    browser.shows("GPU 0: 50%");
    browser.tab_to("[name=search]", "");
    browser.press("SHA");
    eventually("the search", || !browser.text().contains("train-master-0"));
    browser.tab_to("td a", "share");
    browser.press(Browser::ENTER);
    browser.shows("It is placed on here, GPU 0.");
    browser.looks_right("pod", "Running");

    browser.visit("tasks", "2 of 2 run");
    browser.visit("task?name=train&rank=1", &format!("rank 1 {MARKUP}"));
    browser.screenshot("task");
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
    std::fs::write(daemon.folder.path().join("go"), "").unwrap();
    browser.visit("history?search=succeeded", MARKUP);
    browser.tab_to("td a", "train");
    browser.press(Browser::ENTER);
    browser.shows("train-worker-0");
    browser.visit("sizing", "GiB less");
    browser.looks_right("sizing", "GiB less");
    browser.visit("policies", MARKUP);
    browser.shows(&berth_sandbox::sha256_hex(berth_bundled::component("cel").unwrap())[..12]);
    assert!(browser.text().contains(" µs") || browser.text().contains(" ms"));
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.prefer("dark");
    assert_ne!(background(), light);
    browser.screenshot("policies-dark");
    browser.tab_to("#theme", "");
    browser.press(Browser::ENTER);
    assert_eq!(background(), light);

    daemon.berth("pause --reason cables").ok();
    browser.shows("cables");
    daemon.stop(rustix::process::Signal::TERM);
    browser.shows("berth does not answer");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn on_a_cluster_a_viewer_sees_only_what_rbac_allows() {
    let Some((cluster, browser)) = Cluster::start().zip(Browser::start()) else { return };
    let of_team = |team: &str| {
        let container = json!({"name": "main", "image": "x"});
        let own = [
            berth_pod(&format!("{team}-runs"), 1),
            berth_pod(&format!("{team}-waits"), 99),
            task(&format!("{team}-task"), 1, container),
            budget("1"),
        ];
        let shared = [
            namespace(team),
            tenant(team, json!({})),
            team_policy(team, "own", "spread", json!({})),
        ];
        shared.into_iter().chain(own.map(|each| each.with("metadata.namespace", team)))
    };
    cluster.apply(&Vec::from_iter(
        ["vision", "secret"]
            .into_iter()
            .flat_map(of_team)
            .chain([cluster_node("n", 8), policy("secret-rules", "binpack", json!({}))]),
    ));
    // The built-in role, with all that the chart adds to it.
    let _roles = cluster.spawn(
        "controllers.log",
        "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 --controllers=clusterrole-aggregation-controller",
    );
    cluster
        .shell("kubectl create rolebinding view -n vision --clusterrole=view --user=nobody")
        .ok();
    eventually("the role", || {
        cluster.shell("kubectl auth can-i list tasks -n vision --as=nobody").code == Some(0)
    });
    let replica = cluster.berth("");
    let data = |page: &str, token: &str| replica.fetch(&format!("/dashboard/data/{page}"), token);
    let pages = [
        "queue",
        "timeline",
        "tenants",
        "workloads",
        "pods",
        "pods?node=n",
        "tasks",
        "history",
        "policies",
    ];
    eventually("both teams to show", || {
        pages.iter().all(|page| {
            let content = content_of(&replica, page, ADMIN).to_string();
            content.contains("vision") && content.contains("secret")
        })
    });
    for page in pages {
        assert_eq!([data(page, "").0, data(page, "stranger").0], [401, 401]);
        let (own, asked) = (
            data(page, "nobody").1,
            data(&format!("{}?namespace=secret", page.replace("?node=n", "")), "nobody"),
        );
        let content = serde_json::from_str::<Value>(&own).unwrap()["content"].to_string();
        assert!(content.contains("vision"), "{page}: {own}");
        assert!(
            !own.contains("secret") && !asked.1.contains("secret") && asked.0 == 200,
            "{page}: {own} {asked:?}"
        );
    }
    let record = &content_of(&replica, "history?namespace=secret", ADMIN)["rows"][0]["record"];
    for page in [
        "pod?name=secret-runs",
        "task?name=secret-task",
        "workload?kind=Task&name=secret-task",
        &format!("record?name={}", record.as_str().unwrap()),
    ] {
        let page = format!("{page}&namespace=secret");
        assert_eq!([data(&page, ADMIN).0, data(&page, "nobody").0], [200, 403], "{page}");
    }
    assert_eq!(
        data("pod?namespace=vision&name=..%2F..%2Fsecret%2Fpods%2Fsecret-runs", "nobody").0,
        400
    );

    assert_eq!(data(&format!("pods?search={}", "a+".repeat(9)), "nobody").0, 400);
    cluster.shell("berth pause --reason secret").ok();
    eventually("the pause", || data("nodes", ADMIN).1.contains(": secret"));
    assert_has(data("nodes", "nobody").1, "scheduling is paused");
    cluster.shell("berth unpause").ok();

    browser.open(&format!("http://127.0.0.1:{}", replica.port));
    sign_in(&browser, "nobody");
    browser.looks_right("workloads-of-a-team", "Task/vision-task");
    assert_eq!(browser.evaluate("location.hash"), "#workloads?namespace=vision");
    browser.shows("Your namespaces");
    browser.visit("nodes", "may not list nodes");
    browser.visit("pod?namespace=vision&name=vision-waits", "Insufficient cpu");
    browser.visit("policies", "may not list ClusterPolicies");
    browser.tab_to("#sign-out", "");
    browser.press(Browser::ENTER);
    sign_in(&browser, ADMIN);
    browser.shows("Wholly free nodes");
    browser.visit("policies", "secret-rules");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_nodes_devices_and_a_pods_are_shown() {
    let Some((cluster, browser)) = Cluster::start().zip(Browser::start()) else { return };
    cluster.apply(&[
        cluster_node("n0", 8),
        device_class("gpu.test"),
        node_slice("n0", "gpu.test", numbered_devices(4)),
        device_claim("pair", [exactly("gpu", "gpu.test", 2)]),
    ]);
    let replica = cluster.berth("");
    cluster.post(PODS, with_claim(berth_pod("train", 1), "pair"));
    cluster.node_of("train");
    browser.open(&format!("http://127.0.0.1:{}/#token={ADMIN}", replica.port));
    browser.shows("2 of 4");
    assert_eq!(browser.evaluate("document.querySelector('.tile').title"), "n0: Devices 2 of 4");
    browser.evaluate("location.hash = 'pods?node=n0'");
    browser.shows("gpu.test: 2 of 4 devices in use");
    browser.evaluate("location.hash = 'pod?namespace=default&name=train'");
    browser.shows("Its devices: gpu.test/n0/d0, gpu.test/n0/d1.");
    browser.visit("devices?search=default/train", "default/pair");
    browser.looks_right("devices", "gpu.test/n0/d1");
    assert!(!browser.text().contains("gpu.test/n0/d2"));
    assert_eq!(browser.errors(), NO_ERRORS);
}

/// In four pools and three zones. Some of those with GPUs are busy.
fn populate(cluster: &Cluster, numbers: std::ops::Range<usize>, pods: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let node = |at: usize| {
        let (pool, gpus) = [("a100", 8), ("a100", 8), ("h100", 8), ("l4", 4), ("cpu", 0)][at % 5];
        let labels = json!({"pool": pool, "topology.kubernetes.io/zone": format!("zone-{}", ["a", "b", "c"][at % 3]), "berth.dev/managed-gpus": gpus.to_string()});
        cluster_node(&format!("n{at}"), 64)
            .with("metadata.labels", labels)
            .with("spec.unschedulable", at % 97 == 50)
    };
    cluster.create_all(NODES, &Vec::from_iter(numbers.map(node)));
    let pod = |at: usize| {
        let own = berth_pod(&format!("p{at}"), random.u32(2..12));
        let own = with_share(own, ["0.25", "0.5", "1", "2", "4", "8"][random.usize(..6)]);
        own.with("spec.containers.0.resources.requests.memory", "6Gi")
    };
    cluster.create_all(PODS, &Vec::from_iter((0..pods).map(pod)));
}

#[test]
fn the_heat_map_follows_5000_nodes_in_place() {
    let Some((cluster, browser)) = Cluster::start().zip(Browser::start()) else { return };
    populate(&cluster, 0..240, 400);
    let replica = cluster.berth("--lease-duration=60s");
    eventually("the pods to be tried", || replica.metric("berth_decision_seconds_count") >= 400.0);
    browser.open(&format!("http://127.0.0.1:{}/#token={ADMIN}", replica.port));
    browser.shows("240");
    browser.looks_right("nodes", "Wholly free nodes");

    populate(&cluster, 240..5000, 0);
    browser.shows("5,000");
    assert_eq!(browser.evaluate("document.querySelectorAll('.tile').length"), 5000);
    browser.tab_to(".tile", "");
    browser.press(Browser::RIGHT);
    let focused = || browser.evaluate("document.activeElement.title");
    assert_has(focused(), "n6: GPUs ");
    browser.evaluate("new MutationObserver((all) => { window.changes = (window.changes ?? 0) + all.length }).observe(document.querySelector('.map'), {subtree: true, childList: true, attributes: true})");
    cluster.patch(&format!("{NODES}/n6"), json!({"spec": {"unschedulable": true}}));
    eventually("the cordon", || focused().to_string().contains("cordoned"));
    assert_eq!(browser.evaluate("window.changes"), 2);
    browser.screenshot("nodes-5000");

    let began = Instant::now();
    let bytes = replica.fetch("/dashboard/data/nodes", ADMIN).1.len();
    let drawing = "(() => { const began = performance.now(); document.querySelector('#theme').click(); document.body.offsetHeight; return performance.now() - began })()";
    println!("{bytes} bytes in {:?}, drawn in {} ms", began.elapsed(), browser.evaluate(drawing));
    assert_eq!(browser.errors(), NO_ERRORS);
}
