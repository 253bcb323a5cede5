//! Usage history from a real Prometheus, which is given the series that kubelets would have shown.

use super::hooked::*;

const PROFILES: &str = "/apis/berth.dev/v1/namespaces/default/usageprofiles";
const MI: u64 = 1 << 20;

fn varint(number: u64) -> Vec<u8> {
    if number < 128 {
        vec![number as u8]
    } else {
        [vec![number as u8 | 128], varint(number >> 7)].concat()
    }
}

/// Of a protocol buffer.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(bytes.len() as u64), bytes].concat()
}

/// Each pod used this much memory, and a core and a half at its peak, in the ten minutes before `end`.
pub fn prometheus(cluster: &Cluster, port: u16, end: i64, pods: &[(&str, u64)]) -> Process {
    let flags = "--config.file=prometheus.yaml --storage.tsdb.path=series --web.enable-remote-write-receiver";
    let series = |name: &str, value: &dyn Fn(i64, u64) -> f64| -> Vec<u8> {
        let one = |&(pod, memory): &(&str, u64)| {
            let labels =
                [("__name__", name), ("container", "app"), ("namespace", "default"), ("pod", pod)]
                    .map(|(key, text)| {
                        field(1, &[field(1, key.as_bytes()), field(2, text.as_bytes())].concat())
                    });
            let sample = |minute| {
                field(
                    2,
                    &[
                        &[9][..],
                        &value(minute, memory).to_le_bytes(),
                        &[16],
                        &varint(1000 * (end - 600 + 60 * minute) as u64),
                    ]
                    .concat(),
                )
            };
            field(1, &[labels.concat(), (0..=10).flat_map(sample).collect()].concat())
        };
        pods.iter().flat_map(one).collect()
    };
    let request = [
        series("container_memory_working_set_bytes", &|minute, peak| {
            (peak / if minute == 4 { 1 } else { 2 }) as f64
        }),
        series("container_cpu_usage_seconds_total", &|minute, _| {
            (30 * minute + if minute > 6 { 60 } else { 0 }) as f64
        }),
    ]
    .concat();
    // Snappy, as one literal.
    let body = [
        &varint(request.len() as u64)[..],
        &[61 << 2],
        &(request.len() as u16 - 1).to_le_bytes(),
        &request,
    ]
    .concat();
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    // It is filled at another port, so that berth never finds it empty.
    let start = |port: u16| {
        cluster.spawn(
            "prometheus.log",
            &format!("prometheus {flags} --web.listen-address=127.0.0.1:{port}"),
        )
    };
    let hidden = free_port();
    let mut filling = start(hidden);
    eventually("Prometheus", || {
        agent.post(format!("http://127.0.0.1:{hidden}/api/v1/write")).send(&body).is_ok()
    });
    filling.signal(rustix::process::Signal::TERM);
    filling.0.wait().unwrap();
    start(port)
}

fn trainer(name: &str) -> Value {
    plain_pod(name).with("metadata.labels.step", "train").with(
        "spec.containers.0.resources",
        json!({"requests": {"cpu": 8, "memory": "8Gi"}, "limits": {"memory": "8Gi"}}),
    )
}

fn time(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap().to_string()
}

/// As its kubelet would.
fn report(cluster: &Cluster, pod: &str, phase: &str, state: Value) {
    let status = json!({"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    cluster.patch(
        &format!("{PODS}/{pod}/status"),
        json!({"status": {"phase": phase, "containerStatuses": [status]}}),
    );
}

fn finish(cluster: &Cluster, pod: &str, end: i64, code: u8, reason: &str) {
    let ended = json!({"exitCode": code, "reason": reason, "startedAt": time(end - 600), "finishedAt": time(end)});
    report(
        cluster,
        pod,
        if code == 0 { "Succeeded" } else { "Failed" },
        json!({"terminated": ended}),
    );
}

fn runs(cluster: &Cluster) -> Vec<Value> {
    let all = cluster.items(PROFILES);
    all.iter()
        .flat_map(|each| each["spec"]["containers"][0]["runs"].as_array().unwrap().clone())
        .collect()
}

#[test]
fn finished_runs_size_the_next_one_across_a_restart_and_not_while_prometheus_is_down() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["prometheus"])) else {
        return;
    };
    let (port, end) = (free_port(), jiff::Timestamp::now().as_second() - 3600);
    let flags = format!("--prometheus-url=http://127.0.0.1:{port} --usage-label=step");
    let berth = cluster.hooked(&flags);
    cluster.enforce(&[policy("sizes", "rightsize", json!({}))]);
    let next =
        || cluster.try_pod(&trainer("next")).unwrap()["spec"]["containers"][0]["resources"].take();
    let asked = next();

    // These end, and one is deleted, before Prometheus is up.
    for (name, code) in [("first", 0), ("crashed", 1), ("unmeasured", 0)] {
        cluster.post(PODS, trainer(name));
        finish(&cluster, name, end, code, "");
    }
    cluster.delete(&format!("{PODS}/first"));
    cluster.write("prometheus.yaml", "{}");
    let server = prometheus(
        &cluster,
        port,
        end,
        &[("first", 1000 * MI), ("crashed", MI), ("second", 1000 * MI)],
    );
    eventually("the empty reading", || {
        berth.replica.metric(r#"berth_usage_runs_total{result="empty"}"#) == 1.0
    });
    eventually("the first run", || runs(&cluster).len() == 1);
    assert_eq!(runs(&cluster)[0]["peak"], json!({"cpu": "1500m", "memory": "1000Mi"}));
    assert_eq!(next(), asked);

    cluster.post(PODS, trainer("second"));
    let webhook_port = berth.port;
    drop(berth);
    finish(&cluster, "second", end, 0, "Completed");
    let berth = cluster.hooked_at(webhook_port, &flags);
    let sized =
        json!({"requests": {"cpu": "2550m", "memory": "1699Mi"}, "limits": {"memory": "1699Mi"}});
    eventually("the size", || next() == sized);
    drop(berth);
    let berth = cluster.hooked_at(webhook_port, &flags);
    assert_eq!(next(), sized);
    insta::assert_snapshot!(cluster.shell("berth get recommendations").ok());

    cluster.post(PODS, trainer("killed"));
    finish(&cluster, "killed", end + 60, 137, "OOMKilled");
    eventually("the back-off", || next()["limits"]["memory"] == "8Gi");
    assert_eq!(
        column(&json!(runs(&cluster)), "peak/memory"),
        json!(["1000Mi", "1000Mi", "1699Mi"])
    );
    assert_eq!(cluster.items(PROFILES)[0]["spec"]["containers"][0]["asked"], asked);

    cluster.enforce(&[policy("sizes", "peak", json!({"minRuns": 1}))]);
    eventually("new advice", || {
        cluster.items(PROFILES)[0]["status"]["advised"]["app"]["requests"]
            == json!({"cpu": "3", "memory": "3G"})
    });
    drop(server);
    eventually("the outage to show", || next() == asked);

    drop(berth);
    let _berth = cluster.hooked_at(webhook_port, "--usage-max-age=30m");
    eventually("old runs to go", || cluster.items(PROFILES).is_empty());
}

#[test]
fn each_replica_of_a_service_gives_a_run_for_each_period_once_the_answer_is_complete() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["prometheus"])) else {
        return;
    };
    let (port, end) = (free_port(), jiff::Timestamp::now().as_second() - 60);
    // Prometheus answers with what it has, and a warning, while it cannot reach this store.
    let store = json!({"url": format!("http://127.0.0.1:{}", free_port()), "read_recent": true});
    cluster.write("prometheus.yaml", json!({"remote_read": [store]}));
    let server =
        prometheus(&cluster, port, end, &[("web-a", 100 * MI), ("web-b", 200 * MI), ("batch", MI)]);
    let replica =
        cluster.berth(&format!("--prometheus-url=http://127.0.0.1:{port} --usage-period=10m"));
    for (name, hash, restarts) in
        [("batch", "0", "Never"), ("web-a", "1", "Always"), ("web-b", "2", "Always")]
    {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("web-{hash}"), "uid": hash, "controller": true});
        let pod = plain_pod(name)
            .with("metadata.ownerReferences", json!([owner]))
            .with("metadata.labels.pod-template-hash", hash);
        cluster.post(PODS, pod.with("spec.restartPolicy", restarts));
        report(&cluster, name, "Running", json!({"running": {"startedAt": time(end - 600)}}));
    }
    eventually("both answers", || {
        replica.metric(r#"berth_usage_runs_total{result="partial"}"#) >= 2.0
            || !runs(&cluster).is_empty()
    });
    assert_eq!(json!(runs(&cluster)), json!([]));

    cluster.write("prometheus.yaml", "{}");
    server.signal(rustix::process::Signal::HUP);
    eventually("both runs", || runs(&cluster).len() == 2);
    let advice = cluster.shell("berth get recommendations web -o json").json()["items"].take();
    assert_eq!(column(&advice, "workload"), json!(["Deployment/web"]));
    assert_eq!(
        advice[0]["memory_bytes"],
        json!({"asked": null, "used": 200 * MI, "advised": null, "saving": null})
    );
}

#[test]
fn the_bill_shows_what_was_used_beside_what_was_allocated() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["prometheus"])) else { return };
    let port = free_port();
    cluster.write("prometheus.yaml", "{}");
    let _prometheus =
        prometheus(&cluster, port, jiff::Timestamp::now().as_second(), &[("seen", 512 * MI)]);
    let asking =
        |name| berth_pod(name, 2).with("spec.containers.0.resources.requests.memory", "1Gi");
    cluster.apply(&[cluster_node("n", 8), asking("seen"), asking("unseen")]);
    let _berth =
        cluster.berth(&format!("--bill-interval=1s --prometheus-url=http://127.0.0.1:{port}"));
    // A pod that Prometheus has no figures for does not count as idle.
    eventually("the bill", || cluster.shell("berth usage").ok().contains("(25% used)"));
    let line = cluster.shell("berth usage -o json").json()["items"][0].take();
    assert!(line["measured_hours"]["cpu"]["used"].as_f64().unwrap() > 0.0, "{line}");
}
