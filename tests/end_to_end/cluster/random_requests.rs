//! Random requests about pods, Services and Deployments, for `admission-policies.yaml` to judge.

use super::harness::*;
use super::random::Random;

pub const NAMESPACES: [&str; 3] = ["default", "dev", "prod"];

const IMAGES: [&str; 7] = [
    "registry.example/app:1.4.7",
    "registry.example/app:v1.5",
    "registry.example/app:v01.3",
    "quay.example/tool:1.4.0-rc.1",
    "quay.example/tool:2",
    "quay.example/tool:LATEST",
    "app",
];

/// Each annotation, with the pieces from which its values are put together.
const ANNOTATIONS: [(&str, &[&[&str]]); 5] = [
    (
        "link",
        &[
            &["https://", "https://", "https://", "HTTP://u:p@", "//", "/", "mailto:", ""],
            &[
                "a.example",
                "a.example",
                "a.example:8443",
                "[::1]:80",
                "a b",
                "a:b",
                "é.example",
                "",
            ],
            &["", "", "/", "/a b/é", "/a%2Fb(1)", "/%zz"],
            &["", "", "?a=1&a=2+3&b", "?%=1", "#top", "?q=%21#top"],
        ],
    ),
    (
        "peer",
        &[
            &[
                "10.1.2.3",
                "10.0.0.0",
                "192.168.0.1",
                "127.0.0.1",
                "10.01.0.0",
                "2001:DB8::0:1",
                "fe80::1",
                "::ffff:10.0.0.1",
            ],
            &["", "", "", "/16", "/7", "/33", "/08"],
        ],
    ),
    (
        "since",
        &[
            &["2029-12-31", "2029-12-31", "2028-02-29", "2030-02-29", "2031-07-04"],
            &["T23:00:00", "T00:30:59.25", "T12:00:00"],
            &["Z", "Z", "+05:30", "-11:00", ""],
        ],
    ),
    ("ttl", &[&["", "", "-"], &["1h", "3h", "1.5h", "90m", "0", "1d"], &["", "", "", "0.5s"]]),
    (
        "word",
        &[
            &[
                "a",
                "abc",
                "1a",
                "Ab",
                "a.b",
                "x.example/",
                "/",
                "2028-02-29",
                "123e4567-e89b-12d3-a456-4266141740",
                "",
            ],
            &["", "", "", "-", "00", "=", "_c", "T10:00:00Z"],
        ],
    ),
];

#[derive(Clone, Debug)]
pub enum Operation {
    Create,
    /// By this merge patch.
    Update(Value),
    Delete,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub operation: Operation,
    /// For an update or a deletion, it has to be stored first.
    pub object: Value,
}

impl Request {
    pub fn new(random: &Random, kind: &str, operation: &str, name: &str) -> Self {
        let (api_version, spec) = match kind {
            "Pod" => ("v1", pod_spec(random)),
            "Service" => ("v1", service_spec(random, operation != "CREATE")),
            _ => ("apps/v1", deployment_spec(random)),
        };
        let object = manifests::object(api_version, kind, name, spec)
            .with("metadata.namespace", random.pick(&NAMESPACES))
            .with("metadata.annotations", annotations(random));
        let teams = [Some("red"), Some("blue"), Some("gold"), Some("gold"), Some("silver"), None];
        let operation = match operation {
            "CREATE" => Operation::Create,
            "DELETE" => Operation::Delete,
            _ => {
                let patch = json!({}).with("metadata.labels.team", random.pick(&teams));
                Operation::Update(match kind {
                    "Deployment" => patch.with("spec.replicas", random.pick(&[1, 3, 6])),
                    _ => patch.annotated("touched", "yes"),
                })
            }
        };
        match random.pick(&teams) {
            Some(team) => Self { operation, object: object.with("metadata.labels.team", team) },
            None => Self { operation, object },
        }
    }

    /// Where objects of its kind and namespace are created.
    pub fn collection(&self) -> String {
        let text = |pointer| self.object.pointer(pointer).and_then(Value::as_str).unwrap();
        let root = if text("/apiVersion") == "v1" { "api" } else { "apis" };
        let plural = berth_objects::usual_plural(text("/kind"));
        format!(
            "/{root}/{}/namespaces/{}/{plural}",
            text("/apiVersion"),
            text("/metadata/namespace")
        )
    }

    pub fn as_a_dry_run(&self) -> http::Request<kube::client::Body> {
        let collection = self.collection();
        let path = format!("{collection}/{}", self.object["metadata"]["name"].as_str().unwrap());
        let (method, path, content, body) = match &self.operation {
            Operation::Create => ("POST", collection, "json", self.object.to_string()),
            Operation::Update(patch) => ("PATCH", path, "merge-patch+json", patch.to_string()),
            Operation::Delete => ("DELETE", path, "json", String::new()),
        };
        http::Request::builder()
            .method(method)
            .uri(format!("{path}?dryRun=All"))
            .header("content-type", format!("application/{content}"))
            .body(body.into_bytes().into())
            .unwrap()
    }
}

fn annotations(random: &Random) -> Value {
    let mut all = json!({});
    for (name, pieces) in ANNOTATIONS {
        if random.chance(85) {
            all[name] = String::from_iter(pieces.iter().map(|options| random.pick(options))).into();
        }
    }
    all
}

fn container(random: &Random, name: String) -> Value {
    let mut container = json!({"name": name, "image": random.pick(&IMAGES), "resources": {}});
    if random.chance(85) {
        let memory = random.pick(&["256Mi", "1Gi", "1536Mi", "2G", "2Gi"]);
        let cpu = random.pick(&["300m", "1", "1700m", "3"]);
        container["resources"] =
            json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}});
    }
    if random.chance(40) {
        let added = random.pick(&[&["CHOWN"][..], &["KILL", "CHOWN"], &["NET_RAW"]]);
        container["securityContext"] = json!({"capabilities": {"add": added}});
        if random.chance(80) {
            container["securityContext"]["runAsUser"] = random.pick(&[0, 999, 1000]).into();
        }
    }
    container
}

fn pod_spec(random: &Random) -> Value {
    let containers = (0..random.pick(&[1, 1, 2, 3])).map(|at| container(random, format!("c{at}")));
    let mut spec = json!({"containers": Value::from_iter(containers)});
    if random.chance(25) {
        spec["initContainers"] = json!([container(random, "first".into())]);
    }
    if random.chance(15) {
        spec["hostPID"] = true.into();
    }
    spec
}

/// The API server has too few addresses for all that are stored, so those are headless.
fn service_spec(random: &Random, is_stored: bool) -> Value {
    let ports = random.pick(&[&[80][..], &[22], &[443, 22], &[80, 443]]);
    let ports = ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port}));
    let mut spec = json!({"type": "ClusterIP", "ports": Value::from_iter(ports)});
    if is_stored {
        spec["clusterIP"] = "None".into();
    } else if random.chance(50) {
        spec = spec.with("type", "LoadBalancer").with("allocateLoadBalancerNodePorts", false);
    }
    spec
}

fn deployment_spec(random: &Random) -> Value {
    json!({
        "replicas": random.pick(&[1, 2, 3, 6]),
        "selector": {"matchLabels": {"app": "a"}},
        "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod_spec(random)},
    })
}
