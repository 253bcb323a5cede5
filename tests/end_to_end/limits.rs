//! Input one past a limit that the manual states. The sandbox's and the webhooks' limits are with their subjects.

use crate::cluster::hooked::*;

fn many(count: usize, each: impl Fn(usize) -> Value) -> Value {
    (0..count).map(each).collect()
}

#[test]
fn an_object_is_taken_at_each_limit_and_refused_past_it() {
    let daemon = Daemon::start(&[]);
    daemon.berth("pause --reason limits").ok();
    let job = || task("t", 1, shell("main", "true"));
    let profile = |containers: usize, runs: usize| {
        let runs = many(runs, |_| json!({"endedAt": "2030-01-01T00:00:00Z", "peak": {"cpu": 1}}));
        let containers = many(containers, |at| json!({"name": format!("c{at}"), "runs": runs}));
        own_kind("UsageProfile", "u", json!({"workload": "Job/u", "containers": containers}))
    };
    let shapes = |count| many(count, |at| json!({"cards": at + 1, "cpu": 1, "memory": "1Gi"}));
    let slices = |bytes: usize| json!({"epochs": 1, "epochsEach": 1, "checkpointPath": "/".repeat(bytes), "summaryPath": "/"});
    let fact = |at| json!({"name": format!("f{at}"), "nodeAnnotation": "a"});
    type Make<'a> = &'a dyn Fn(usize) -> Value;
    let cases: [(usize, Make); 14] = [
        (16, &|count| policy("p", "binpack", json!({})).with("spec.facts", many(count, fact))),
        (1_000_000, &|weight| policy("p", "binpack", json!({})).with("spec.weight", weight)),
        (2000, &|count| {
            budget("1").with(
                "spec.blocks",
                many(count, |at| json!({"name": format!("b{at}"), "epsilon": 1})),
            )
        }),
        (1_000_000, &|epsilon| budget(&epsilon.to_string())),
        (256, &|count| {
            job().with("spec.privacy", many(count, |at| demand(&format!("b{at}"), "0.1")))
        }),
        (16, &|count| job().with("spec.flagLabels", many(count, |at| format!("l{at}").into()))),
        (4096, &|bytes| job().with("spec.slices", slices(bytes))),
        (32, &|count| {
            own_kind(
                "Accelerator",
                "a",
                json!({"resource": "example.com/card", "tops": 1, "shapes": shapes(count)}),
            )
        }),
        (16, &|count| profile(count, 1)),
        (100, &|count| profile(1, count)),
        (100_000, &|size| in_gang(pod("p"), "g", size)),
        (64, &|count| {
            pod("p").with("spec.containers", many(count, |at| shell(&format!("c{at}"), "true")))
        }),
        (64, &|count| {
            pod("p").with(
                "spec.volumes",
                many(count, |at| json!({"name": format!("v{at}"), "emptyDir": {}})),
            )
        }),
        (64, &|length| {
            pod("p").with("spec.containers.0.resources.requests.cpu", format!("{:0>length$}", 1))
        }),
    ];
    for (number, (limit, make)) in cases.into_iter().enumerate() {
        let apply =
            |size| daemon.apply(&[make(size).with("metadata.name", format!("case-{number}"))]);
        assert_has(apply(limit + 1).error().replace(',', ""), &limit.to_string());
        apply(limit).ok();
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let table = |header: &str, row: &str| {
        berth(&["simulate", "-f", "-"], &format!("{header}\n{row}\n")).error()
    };
    assert_has(
        table("name,cpu_milli,memory_mib,num_gpu,pods", "p,1,1,0,1025"),
        "a gang has 1 to 1024",
    );
    assert_has(table("sn,cpu_milli,memory_mib,gpu", "n,1,1,65"), "at most 64 GPUs");
    assert_has(berth(&["simulate", "-f", "/dev/zero"], "").error(), "over the limit of 256 MiB");
    let reader =
        policy("p", "data-locality", json!({})).with("spec.facts", config_map_fact("datasets"));
    for data in [
        json!({"a": "x".repeat((4 << 20) + 1)}),
        (0..=100_000).map(|at| (at.to_string(), "")).collect(),
    ] {
        let ran = offline("simulate", &[reader.clone(), config_map("datasets", data)], &[]);
        assert_has(ran.stdout + &ran.stderr, "over 100000 readings or 4 MiB");
    }
}

#[test]
fn a_cluster_refuses_a_large_plugin_and_a_seventeenth_viewer_at_once() {
    let Some(cluster) = Cluster::start() else { return };
    std::fs::write(cluster.path("large.wasm"), vec![0; (32 << 20) + 1]).unwrap();
    assert_has(cluster.shell("berth plugin push large.wasm").error(), "over the limit of 32 MiB");

    // Each call waits for the API server.
    let replica = cluster.berth("");
    cluster.api_server().signal(rustix::process::Signal::STOP);
    let mut codes = std::thread::scope(|scope| {
        let calls =
            [(); 17].map(|()| scope.spawn(|| replica.fetch("/dashboard/data/nodes", ADMIN).0));
        eventually("a refusal", || calls.iter().any(|each| each.is_finished()));
        cluster.api_server().signal(rustix::process::Signal::CONT);
        calls.map(|each| each.join().unwrap())
    });
    codes.sort();
    assert_eq!(codes[15..], [200, 429]);
}

#[test]
fn a_fetch_gives_up_on_a_sixth_redirect() {
    let site = Site::start();
    site.write("6", berth_bundled::component("spread").unwrap());
    (0..6).for_each(|at| site.write(&format!("{at}.moved"), format!("{}/{}", site.url, at + 1)));
    let pull = |first: u8| {
        let flags = ["-o", &site.path("pulled.wasm"), "--registry-ca-file", &site.path("ca.crt")];
        berth(&[&["plugin", "pull", &format!("{}/{first}", site.url)], &flags[..]].concat(), "")
    };
    pull(1).ok();
    assert_has(pull(0).error(), "over 5 redirects");
}

#[test]
fn a_large_manifest_from_a_registry_is_refused() {
    let site = Site::start();
    site.write("v2/p/manifests/1", vec![b' '; (1 << 20) + 1]);
    let from = site.url.replace("https", "oci") + "/p:1";
    let flags = ["-o", &site.path("pulled.wasm"), "--registry-ca-file", &site.path("ca.crt")];
    let ran = berth(&[&["plugin", "pull", &from], &flags[..]].concat(), "");
    assert_has(ran.error(), "over the limit of 1 MiB");
}

#[test]
fn a_large_answer_from_prometheus_is_refused() {
    let Some(cluster) = Cluster::start() else { return };
    let site = Site::start();
    site.write("api/v1/query", vec![b' '; (32 << 20) + 1]);
    let flags =
        format!("--prometheus-url={} --prometheus-ca-file={}", site.url, site.path("ca.crt"));
    let _replica = cluster.berth(&flags);
    let fact = json!([{"name": "load", "prometheus": {"query": "busy", "nodeLabel": "host"}}]);
    cluster.enforce(&[policy("load", "load-aware", json!({})).with("spec.facts", fact)]);
    eventually("the status to say why", || {
        let status = cluster.get("/apis/berth.dev/v1/clusterpolicies/load")["status"].take();
        status["facts"].to_string().contains("over the limit of 32 MiB")
    });
}
