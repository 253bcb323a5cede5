//! Calls straight to the webhooks and to the plain API, with what an API server would not send too.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::hooked::*;

fn review(object: &Value) -> Value {
    let request = json!({"uid": "7", "kind": {"group": "", "version": "v1", "kind": "Pod"}, "operation": "CREATE", "namespace": "team", "object": object});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

fn patched(object: &Value, answer: &Value) -> Value {
    let patch = STANDARD.decode(answer["response"]["patch"].as_str().unwrap()).unwrap();
    let mut object = object.clone();
    json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
        .unwrap();
    object
}

#[test]
fn a_patch_fits_any_pod_and_keeps_what_berth_does_not_know() {
    let Some(cluster) = Cluster::start() else { return };
    let berth = cluster.hooked("");
    cluster.apply(&[namespace("team")]);
    let sidecar = json!({"container": {"name": "ship"}, "first": true, "volumes": [{"name": "v"}], "mounts": [{"name": "v", "mountPath": "/v"}], "env": [{"name": "A"}]});
    cluster.enforce(&[
        policy("logs", "sidecar", json!({"sidecars": [sidecar]}))
            .with("kind", "Policy")
            .with("metadata.namespace", "team"),
        policy("sizes", "resources", json!({"defaults": {"cpu": 1}})),
    ]);
    let mutate =
        |review: Value| cluster.https(berth.port, &cluster.roots(), "/mutate", "", review).1;

    let bare =
        json!({"metadata": {"generateName": "p-"}, "spec": {"containers": [{"name": "app"}]}});
    // Some of these are one letter from a field that berth reads, or are new values of one.
    let newer = bare
        .clone()
        .annotated("a~b/c", "1")
        .with("spec.future", json!({"a~/": [1.5]}))
        .with("spec.tolerations", json!([{"operator": "Gt"}]))
        .with(
            "spec.initContainers",
            json!([{"name": "init", "images": ["x"], "resources": {"future": 1}}]),
        );
    for pod in [&bare, &newer] {
        let once = patched(pod, &mutate(review(pod)));
        assert_eq!(
            once["spec"]["initContainers"][0],
            json!({"name": "ship", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}})
        );
        assert_eq!(once["spec"]["containers"][0]["volumeMounts"][0]["name"], "v");
        assert_eq!(once["metadata"]["namespace"], Value::Null);
        assert_has(&once["metadata"]["annotations"]["berth.dev/changed-by"], "team/logs=sha256:");
        for kept in ["/spec/future", "/spec/tolerations", "/metadata/annotations/a~0b~1c"] {
            assert_eq!(once.pointer(kept), pod.pointer(kept));
        }
        assert_eq!(
            mutate(review(&once))["response"],
            json!({"uid": "7", "allowed": true, "warnings": []})
        );
    }
    let moved = patched(&newer, &mutate(review(&newer)))["spec"]["initContainers"][1].take();
    assert_eq!(
        moved,
        json!({"name": "init", "images": ["x"], "resources": {"future": 1, "requests": {"cpu": "1"}}})
    );

    let update =
        review(&bare).with("request.operation", "UPDATE").with("request.oldObject", bare.clone());
    for unmatched in [update, review(&bare).with("request.kind.kind", "Deployment")] {
        assert_eq!(
            mutate(unmatched)["response"],
            json!({"uid": "7", "allowed": true, "warnings": []})
        );
    }
    for (field, value) in [
        ("operation", json!("DELETE")),
        ("namespace", json!("kube-system")),
        ("userInfo.groups", json!(["system:nodes"])),
    ] {
        let answer = mutate(review(&bare).with(&format!("request.{field}"), value));
        assert_eq!(answer["response"], json!({"uid": "7", "allowed": true}), "{field}");
    }
}

#[test]
fn malformed_oversized_and_deeply_nested_reviews_get_a_clear_error() {
    let Some(cluster) = Cluster::start() else { return };
    let berth = cluster.hooked("");
    let (good, nested) =
        (review(&plain_pod("p")), |levels| format!("{}{}", "[".repeat(levels), "]".repeat(levels)));
    let with = |path: &str, value: Value| good.clone().with(path, value).to_string();
    for (body, status, message) in [
        (String::new(), 400, "the body is not JSON"),
        (good.to_string()[..40].into(), 400, "the body is not JSON"),
        ("[]".into(), 400, "send an AdmissionReview of admission.k8s.io/v1"),
        (
            with("apiVersion", json!("admission.k8s.io/v1beta1")),
            400,
            "send an AdmissionReview of admission.k8s.io/v1",
        ),
        (with("request", json!(7)), 400, "request.uid: is required"),
        (with("request.object", json!([])), 400, "request.object: must be a Pod"),
        (
            with("request.object.spec.containers.0.resources.requests.cpu", json!("lots")),
            400,
            "request.object.spec.containers[0].resources.requests.cpu: \"lots\" is not a quantity",
        ),
        (
            with("request.object.spec.deep", nested(70).parse().unwrap()),
            400,
            "nested more than 64 levels",
        ),
        (nested(1_000_000), 400, "nested too deep"),
        (" ".repeat((7 << 20) + 1), 413, "the limit is 7 MiB"),
    ] {
        for path in ["/mutate", "/validate"] {
            let (code, answer) = cluster.https(berth.port, &cluster.roots(), path, "", &body);
            assert_eq!(code, status, "{message}");
            assert_has(answer["message"].as_str().unwrap(), message);
        }
    }
    assert_eq!(
        berth.replica.metric(r#"berth_reviews_total{webhook="mutate",result="invalid"}"#),
        10.0
    );
    assert_eq!(
        cluster.https(berth.port, &cluster.roots(), "/validate", "", good).1["response"]["allowed"],
        true
    );
}

#[test]
fn a_dry_run_leaves_no_trace_even_when_a_plugin_fails() {
    let Some(cluster) = Cluster::start() else { return };
    let _berth = cluster.hooked("");
    let hash = cluster.shell(&format!("berth plugin push {}", test_plugin("misbehave"))).ok();
    cluster.enforce(&[policy("fragile", hash.trim(), json!({}))]);
    let trapping = plain_pod("p").annotated("misbehave", "inject trap");
    for _ in 0..5 {
        assert!(!cluster.try_pod(&trapping).unwrap_err().contains("backing off"));
    }
    assert_has(cluster.call("POST", PODS, &trapping).unwrap_err(), "policy fragile failed");
    let failures =
        || cluster.get("/apis/berth.dev/v1/clusterpolicies/fragile")["status"]["failures"].take();
    eventually("the real failure", || failures() != 0);
    assert_eq!(failures(), 1);
}

#[test]
fn the_plain_call_shows_admission_to_whoever_may_create_the_workload() {
    let Some(cluster) = Cluster::start() else { return };
    let berth = cluster.hooked("");
    cluster.apply(&[namespace("team")]);
    cluster.enforce(&[
        shipper(json!({})),
        policy("rules", "guardrails", json!({"requiredLabels": ["owner"]})),
    ]);
    let job = "kind: Job\napiVersion: batch/v1\nmetadata: {name: j}\nspec: {template: {metadata: {labels: {owner: a}}, spec: {containers: [{name: a}]}}}";
    let call = |token, body: &str| {
        cluster.https(berth.port, &cluster.roots(), "/api/v1/admit?namespace=team", token, body)
    };
    assert_eq!(call("wrong", job).0, 401);
    assert_eq!(
        call("nobody", job),
        (403, json!({"message": "nobody may not create jobs in team"}))
    );
    cluster.shell("kubectl create role maker -n team --verb=create --resource=jobs,pods").ok();
    cluster.shell("kubectl create rolebinding maker -n team --role=maker --user=nobody").ok();

    eventually("the role", || call("nobody", job).0 == 200);
    let (_, answer) =
        call("nobody", &format!("{job}\n---\n{}\n---\n{}", plain_pod("p"), namespace("x")));
    assert_eq!(column(&answer["items"], "spec/initContainers/0/name"), json!(["ship"]));
    assert_eq!(
        answer["refused"][0]["reason"],
        r#"policy rules refused it: the label "owner" is required"#
    );
    assert_eq!(answer["skipped"][0]["kind"], "Namespace");
    assert_eq!(
        call("nobody", &plain_pod("p").with("metadata.namespace", "default").to_string()).0,
        403
    );
    assert_has(&call("nobody", "a: [").1["message"], "is not valid YAML");
    let jobs = |count| {
        let each = (0..count).map(|at| job.replace("name: j", &format!("name: j{at}")));
        call("nobody", &Vec::from_iter(each).join("\n---\n"))
    };
    assert_eq!(jobs(100).0, 200);
    assert_has(&jobs(101).1["message"], "at most 100 at once");
    assert_eq!(cluster.items("/api/v1/pods"), [] as [Value; 0]);
}

#[test]
fn a_replica_that_stops_answers_once_more_on_an_open_connection_and_says_that_it_ends() {
    let Some(cluster) = Cluster::start() else { return };
    let (mut berth, roots) = (cluster.hooked(""), cluster.roots());
    let client = cluster.runtime.block_on(async { https_client(berth.port, &roots) });
    let call = || {
        let body = review(&plain_pod("p")).to_string().into_bytes();
        cluster.runtime.block_on(async {
            let request = http::Request::post("/mutate").body(body.into()).unwrap();
            let (head, body) = client.send(request).await.unwrap().into_parts();
            body.collect_bytes().await.unwrap();
            (head.status.as_u16(), head.headers.contains_key("connection"))
        })
    };
    assert_eq!(call(), (200, false));
    berth.replica.process.signal(rustix::process::Signal::TERM);
    eventually("it to stop", || std::net::TcpStream::connect(("127.0.0.1", berth.port)).is_err());
    assert_eq!(call(), (200, true));
    assert!(berth.replica.process.0.wait().unwrap().success());
}
