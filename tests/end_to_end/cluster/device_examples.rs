//! The drivers' own examples, before both schedulers.
//!
//! Each gets a namespace and a node for each scheduler. DraNet's examples come with the slices of
//! real nodes. For the others, the node has devices of the shape that their driver publishes.

use std::collections::BTreeMap;
use std::path::Path;

use berth_objects::json::items;

use super::differential_devices::{SCHEDULERS, decide_all, is_bound};
use super::harness::*;

/// Kubernetes 1.34 has no PodGroups, and berth does not read their claims.
const LEFT_OUT: &str = "podgroup-resourceclaimtemplate";

fn objects_in(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap();
    let rendered = text.lines().filter(|line| !line.trim_start().starts_with("{{"));
    let version = |line: &'_ str| {
        if line.starts_with("apiVersion: {{") {
            "apiVersion: resource.k8s.io/v1".into()
        } else {
            line.to_owned()
        }
    };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&Vec::from_iter(rendered.map(version)).join("\n")).unwrap();
    documents
        .into_iter()
        .flat_map(|own| own["items"].as_array().cloned().unwrap_or(vec![own]))
        .collect()
}

fn made_up_slices(node: &str) -> Vec<Value> {
    let device = |name: String, attributes: Value| json!({"name": name, "attributes": attributes});
    let text = |value: &str| json!({"string": value});
    let shareable = |name: &str, capacity: Value| json!({"name": name, "allowMultipleAllocations": true, "capacity": capacity});
    let example = (0..8).map(|at| {
        device(
            format!("gpu-{at}"),
            json!({"index": {"int": at}, "model": text("LATEST-GPU-MODEL")}),
        )
        .with("allowMultipleAllocations", at >= 6)
        .with("capacity", json!({"memory": {"value": "80Gi"}, "compute": {"value": "100"}}))
    });
    let whole = (0..8).map(|at| {
        device(format!("gpu-{at}"), json!({"type": text("gpu"), "index": {"int": at}, "productName": text("NVIDIA A100-SXM4-40GB")}))
    });
    let profiles = ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb", "1g.12gb"];
    let partitions = (0..10).map(|at| {
        let parent = text(&format!("GPU-{}", at / profiles.len()));
        device(format!("mig-{at}"), json!({"type": text("mig"), "profile": text(profiles[at % profiles.len()]), "parentUUID": parent}))
    });
    let bandwidth = json!({"vfs": {"value": "100", "requestPolicy": {"default": "1", "validValues": ["1"]}}, "ingressBandwidth": {"value": "100G"}, "egressBandwidth": {"value": "100G"}});
    vec![
        node_slice(
            node,
            "compute-domain.nvidia.com",
            [device("channel-0".into(), json!({"type": text("channel"), "id": {"int": 0}}))],
        ),
        node_slice(node, "gpu.example.com", example),
        node_slice(node, "gpu.nvidia.com", whole.chain(partitions)),
        node_slice(node, "net.example.com", [shareable("nic-0", bandwidth)]),
        node_slice(
            node,
            "cpu.example.com",
            [shareable("numa-0", json!({"cpu.example.com/cpu": {"value": "4"}}))],
        ),
    ]
}

/// Those in the files of the same machine, whose names begin alike.
fn real_slices(path: &Path, node: &str) -> Vec<Value> {
    let machine = |path: &Path| {
        path.file_name().unwrap().to_str().unwrap().split("-resource").next().unwrap().to_owned()
    };
    let files = files_in(path.parent().unwrap())
        .into_iter()
        .filter(|other| machine(other) == machine(path));
    let slices =
        files.flat_map(|own| objects_in(&own)).filter(|own| own["kind"] == "ResourceSlice");
    let moved = |own: Value| {
        node_slice(
            node,
            own["spec"]["driver"].as_str().unwrap(),
            own["spec"]["devices"].as_array().unwrap().clone(),
        )
    };
    slices.map(moved).collect()
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    let all = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .map(|own| own.unwrap().into_path());
    all.filter(|path| path.extension().is_some_and(|own| own == "yaml")).collect()
}

/// A file without pods gets one for each of its claims and templates.
fn pods_of(objects: &[Value]) -> Vec<Value> {
    let of_kind = |kind: &'static str| objects.iter().filter(move |own| own["kind"] == kind);
    let mut pods = Vec::from_iter(of_kind("Pod").cloned());
    for deployment in of_kind("Deployment") {
        let replicas = deployment["spec"]["replicas"].as_u64().unwrap_or(1) as usize;
        pods.extend(std::iter::repeat_n(deployment["spec"]["template"].clone(), replicas));
    }
    if pods.is_empty() {
        let using = |own: &Value, add: fn(Value, &str) -> Value| {
            add(berth_pod("p", 0), own["metadata"]["name"].as_str().unwrap())
        };
        pods.extend(of_kind("ResourceClaim").map(|own| using(own, with_claim)));
        pods.extend(of_kind("ResourceClaimTemplate").map(|own| using(own, with_template)));
    }
    pods
}

fn create_example(cluster: &Cluster, path: &Path, name: &str, scheduler: &str) {
    let labels = json!({"resource.kubernetes.io/admin-access": "true"});
    cluster.post("/api/v1/namespaces", json!({"metadata": {"name": name, "labels": labels}}));
    cluster.post(NODES, cluster_node(name, 64));
    let real = real_slices(path, name);
    let is_real = path.parent().unwrap().ends_with("dranet");
    cluster.create_all(
        &format!("{DRA}/resourceslices"),
        &if is_real { real } else { made_up_slices(name) },
    );
    let mut objects = objects_in(path);
    // NVIDIA's controller makes a template for each ComputeDomain.
    for domain in objects.clone().iter().filter(|own| own["kind"] == "ComputeDomain") {
        let name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"].as_str().unwrap();
        objects.push(claim_template(
            name,
            [exactly("channel", "compute-domain-default-channel.nvidia.com", 1)],
        ));
    }
    for (kind, plural) in
        [("ResourceClaim", "resourceclaims"), ("ResourceClaimTemplate", "resourceclaimtemplates")]
    {
        for object in objects.iter().filter(|own| own["kind"] == kind) {
            let bare = dra_object(
                kind,
                object["metadata"]["name"].as_str().unwrap(),
                object["spec"].clone(),
            );
            cluster.post(&format!("{DRA}/namespaces/{name}/{plural}"), bare);
        }
    }
    for (at, pod) in pods_of(&objects).into_iter().enumerate() {
        let spec = pod["spec"]
            .clone()
            .with("affinity", ())
            .with("nodeSelector", json!({"kubernetes.io/hostname": name}));
        let pod = json!({"metadata": {"name": format!("p{at}")}, "spec": spec.with("schedulerName", scheduler)});
        cluster.post(&format!("/api/v1/namespaces/{name}/pods"), pod);
    }
}

fn lacks_claims(pod: &Value) -> bool {
    let from_templates = items(&pod["spec"]["resourceClaims"])
        .filter(|claim| claim["resourceClaimTemplateName"].is_string());
    items(&pod["status"]["resourceClaimStatuses"]).count() < from_templates.count()
}

#[test]
fn each_example_gets_kube_schedulers_verdict() {
    let Some(folder) = public_data("dra") else { return };
    let Some(cluster) = Cluster::start_with_device_gates() else { return };
    let files = files_in(&folder);
    let mut classes = Vec::from_iter(
        ["gpu", "net", "cpu"].map(|own| device_class(&format!("{own}.example.com"))),
    );
    classes[0]["spec"]["extendedResourceName"] = "example.com/gpu".into();
    classes.push(device_class("dra.net").with("metadata.name", "dranet.net"));
    classes.extend(
        files.iter().flat_map(|own| objects_in(own)).filter(|own| own["kind"] == "DeviceClass"),
    );
    for class in classes {
        cluster.apply(&[class]);
    }
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let examples =
        files.iter().filter(|own| !pods_of(&objects_in(own)).is_empty() && stem(own) != LEFT_OUT);
    let examples = Vec::from_iter(examples);
    for (at, path) in examples.iter().enumerate() {
        for scheduler in SCHEDULERS {
            create_example(&cluster, path, &format!("{scheduler}-{at}"), scheduler);
        }
    }
    let _controller = cluster.claim_controller();
    // The pods of an example compete for devices, so one with late claims would lose its turn.
    until_none_are_left("pods without their claims", || {
        cluster.items("/api/v1/pods").iter().filter(|pod| lacks_claims(pod)).count()
    });
    let pods = decide_all(&cluster);

    let mut outcomes = BTreeMap::new();
    for (at, path) in examples.iter().enumerate() {
        let [theirs, ours] = SCHEDULERS.map(|scheduler| {
            let own = pods.iter().filter(|(key, _)| key.starts_with(&format!("{scheduler}-{at}/")));
            Vec::from_iter(own.map(|(_, pod)| pod))
        });
        let bound = |all: &[&Value]| all.iter().filter(|pod| is_bound(pod)).count();
        let said = Vec::from_iter(
            theirs.iter().chain(&ours).map(|pod| &pod["status"]["conditions"][0]["message"]),
        );
        assert_eq!(bound(&ours), bound(&theirs), "{path:?}: {said:#?}");
        outcomes.insert(stem(path), (bound(&ours), ours.len()));
    }
    println!("bound, of all pods: {outcomes:?}");
    assert!(outcomes.values().filter(|(bound, _)| *bound > 0).count() >= 25);
}
