//! Gangs that berth infers from workloads, with the operators' real CRDs and Kubernetes' own controllers.

use std::collections::VecDeque;

use super::hooked::*;
use super::operators;
use crate::support::manifests::{self, MAPPING, template};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const TOO_FEW: &str = "only 3 of the gang's 4 pods fit";

fn controllers(cluster: &Cluster) -> Process {
    let line = "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0
        --controllers=job-controller,statefulset-controller,deployment-controller,replicaset-controller";
    cluster.spawn("controllers.log", line)
}

pub fn add_node(cluster: &Cluster, pool: &str, number: u32) {
    cluster.post(
        NODES,
        cluster_node(&format!("{pool}-{number}"), 1).with("metadata.labels.pool", pool),
    );
}

pub fn create(cluster: &Cluster, object: &Value) -> Value {
    cluster.pipe("kubectl create -o json -f -", object).json()
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Those that have not ended, and are not being deleted.
fn pods_in(cluster: &Cluster, pool: &str) -> Vec<Value> {
    let mut pods = cluster
        .items(&format!("{PODS}?fieldSelector=status.phase!=Succeeded,status.phase!=Failed"));
    pods.retain(|pod| {
        pod["spec"]["nodeSelector"]["pool"] == pool
            && pod["metadata"]["deletionTimestamp"].is_null()
    });
    pods
}

fn bound_in(cluster: &Cluster, pool: &str) -> Vec<Value> {
    pods_in(cluster, pool).into_iter().filter(|pod| pod["spec"]["nodeName"].is_string()).collect()
}

fn report(cluster: &Cluster, pod: &Value, phase: &str) {
    let ready =
        json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }});
    cluster.patch(
        &format!("{PODS}/{}/status", name_of(pod)),
        json!({"status": {"phase": phase, "conditions": [ready]}}),
    );
}

#[track_caller]
fn wait_for_reason(cluster: &Cluster, pool: &str, words: &str) {
    eventually(&format!("{pool} to say {words:?}"), || {
        pods_in(cluster, pool)
            .iter()
            .any(|pod| pod["status"]["conditions"].to_string().contains(words))
    });
}

/// For a kind whose objects may have any fields.
pub fn install_crd(cluster: &Cluster, api_version: &str, kind: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    let name = format!("{plural}.{group}");
    let crd = manifests::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, spec);
    cluster.write("crd.json", crd.annotated("api-approved.kubernetes.io", "unapproved"));
    create_crds(cluster, &cluster.path("crd.json"));
}

fn install_operators(cluster: &Cluster) -> Option<()> {
    for file in std::fs::read_dir(public_data("operators/crds")?).unwrap() {
        let crd = cluster.shell(&format!("gzip -dc {}", file.unwrap().path().display())).ok();
        cluster.pipe("kubectl create -f -", crd).ok();
    }
    install_crd(cluster, "example.com/v1", "Simulation");
    install_crds(cluster)
}

/// Creates one workload of each kind. Returns each one's pool, and the pods that a stand-in is to create.
fn create_workloads(cluster: &Cluster) -> Vec<(&'static str, VecDeque<Vec<Value>>)> {
    let create = |object: Value| create(cluster, &object);
    for own in [
        manifests::job("job"),
        manifests::service("StatefulSet", "set"),
        manifests::service("Deployment", "web"),
    ] {
        create(own);
    }
    let [train_job, runtime] = manifests::train_job("train");
    create(runtime);
    let volcano_job = create(manifests::volcano_job("volcano"));
    let group = create(operators::pod_group_of(&volcano_job));
    // Volcano creates no pod before this.
    eventually("the PodGroup to be admitted", || {
        let path = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups";
        cluster.get(&format!("{path}/{}", name_of(&group)))["status"]["phase"] == "Inqueue"
    });
    let all = [
        ("job", vec![]),
        ("set", vec![]),
        ("web", vec![]),
        ("jobset", operators::job_set(&create(manifests::job_set("jobset")))),
        ("staged", operators::job_set(&create(manifests::staged_job_set("staged")))),
        ("train", operators::job_set(&create(operators::job_set_of(&create(train_job))))),
        (
            "lws",
            operators::leader_worker_set(&create(manifests::leader_worker_set(
                "lws",
                "LeaderCreated",
            ))),
        ),
        (
            "ready",
            operators::leader_worker_set(&create(manifests::leader_worker_set(
                "ready",
                "LeaderReady",
            ))),
        ),
        ("ray", operators::ray_cluster(&create(manifests::ray_cluster("ray")))),
        (
            "rayjob",
            operators::ray_cluster(&create(operators::ray_cluster_of(&create(
                manifests::ray_job("rayjob"),
            )))),
        ),
        ("torch", operators::training_job(&create(manifests::pytorch_job("torch")))),
        ("tf", operators::training_job(&create(manifests::tf_job("tf")))),
        ("mpi", operators::mpi_job(&create(manifests::mpi_job("mpi")))),
        ("volcano", operators::volcano_job(&volcano_job)),
        ("spark", operators::spark_application(&create(manifests::spark_application("spark")))),
        ("own", operators::simulation(&create(manifests::simulation("own")))),
    ];
    all.map(|(pool, stages)| (pool, stages.into())).into()
}

#[test]
fn each_kind_starts_whole_where_it_fits_and_not_at_all_where_it_does_not_across_restarts() {
    let Some(cluster) = Cluster::start_empty(false) else { return };
    let mapping: Value = serde_saphyr::from_str(MAPPING).unwrap();
    cluster.write("values.json", json!({"workloads": {"kinds": [mapping]}}));
    cluster.install_chart("-f values.json");
    let Some(()) = install_operators(&cluster) else { return };
    let settings = cluster.get("/api/v1/namespaces/berth-system/configmaps/berth-trust");
    cluster.write("kinds.json", settings["data"]["workload-kinds.json"].as_str().unwrap());
    let flags = "--workload-kinds=kinds.json --scheduler-alias=volcano";
    let (_controllers, berth) = (controllers(&cluster), cluster.berth(flags));

    let mut workloads = create_workloads(&cluster);
    let pools = Vec::from_iter(workloads.iter().map(|(pool, _)| *pool));
    let mut next_stage = || {
        let pods =
            Vec::from_iter(workloads.iter_mut().filter_map(|(_, own)| own.pop_front()).flatten());
        cluster.post_all(&pods);
        pods
    };
    pools.iter().for_each(|pool| (0..3).for_each(|number| add_node(&cluster, pool, number)));
    let first_stage = next_stage();
    pools.iter().for_each(|pool| wait_for_reason(&cluster, pool, TOO_FEW));

    let listed = cluster.shell(&format!("berth get workloads -o json {flags}")).json();
    let waiting = listed["items"].as_array().unwrap().iter();
    let waiting = waiting
        .filter(|each| each["state"] == "Waiting" && each["reason"].to_string().contains(TOO_FEW));
    let mut names = Vec::from_iter(waiting.map(|each| each["name"].as_str().unwrap()));
    names.sort_by_key(|name| pools.iter().position(|pool| pool == name));
    assert_eq!(names, pools, "{listed:#}");
    assert_has(
        cluster.shell("berth explain sparkapp/spark").ok(),
        "SparkApplication default/spark is Waiting: only 3",
    );
    assert_has(cluster.shell("berth explain job job").ok(), "podFailurePolicy");
    // Neither a JobSet's Jobs nor a RayJob's cluster has a record of its own.
    let records = || cluster.shell("berth history -o json").json()["items"].take();
    eventually("the history", || records().as_array().unwrap().len() >= pools.len());
    let mut names = column(&records(), "spec/name").as_array().unwrap().clone();
    names.sort_by_key(|name| pools.iter().position(|pool| name == pool));
    assert_eq!(names, pools);
    cluster.shell(&format!("berth snapshot dump {flags}")).ok();
    let simulated = cluster.shell(&format!("berth simulate -f dump -o json {flags}")).json();
    for pod in simulated["pods"].as_array().unwrap() {
        assert_has(&pod["reason"], TOO_FEW);
    }

    berth.stop();
    let berth = cluster.berth(flags);
    berth.wait_to_lead();
    cluster.post(PODS, berth_pod("probe", 0));
    cluster.node_of("probe");
    assert_eq!(cluster.items(&format!("{PODS}?fieldSelector=spec.nodeName!=")).len(), 1);
    pools.iter().for_each(|pool| add_node(&cluster, pool, 3));
    until_none_are_left("unbound pods", || {
        cluster.items(&format!("{PODS}?fieldSelector=spec.nodeName%3D")).len()
    });

    // The room of the later stages is kept from these, before a restart and after it.
    let filler = |pool: &&str| {
        berth_pod(&format!("filler-{pool}"), 1).with("spec", template(pool)["spec"].take())
    };
    cluster.post_all(&Vec::from_iter(pools.iter().map(filler)));
    pools
        .iter()
        .for_each(|pool| drop(cluster.waits(&format!("filler-{pool}"), "nodes are available")));
    berth.stop();
    let _berth = cluster.berth(flags);
    cluster.post(PODS, berth_pod("second-probe", 0));
    cluster.node_of("second-probe");
    report(
        &cluster,
        first_stage.iter().find(|pod| name_of(pod).contains("-init-")).unwrap(),
        "Succeeded",
    );
    for _ in 0..2 {
        next_stage().iter().for_each(|pod| drop(cluster.node_of(name_of(pod))));
    }
    for ordinal in 0..4 {
        eventually("the StatefulSet's next pod", || bound_in(&cluster, "set").len() > ordinal);
        report(&cluster, &cluster.pod(&format!("set-{ordinal}")), "Running");
    }
    for pool in pools {
        let bound = bound_in(&cluster, pool);
        assert_eq!(
            bound.iter().filter(|pod| !name_of(pod).starts_with("filler")).count(),
            4,
            "{pool}"
        );
    }

    for (number, objects) in crate::pod_groups::in_pairs().into_iter().take(2).enumerate() {
        let (name, pool) = (format!("group{number}"), format!("pairs{number}"));
        cluster.apply(&[namespace(&name)]);
        for (at, rack) in ["a", "b", "b", "c", "c"].into_iter().enumerate() {
            let labels = json!({"pool": pool, "rack": rack});
            cluster.post(
                NODES,
                cluster_node(&format!("{rack}{number}{at}"), 1).with("metadata.labels", labels),
            );
        }
        let localize = |object: Value| match object["kind"].as_str() {
            Some("Pod") => object.with("spec.nodeSelector.pool", &*pool),
            _ => object,
        };
        cluster.apply(&Vec::from_iter(
            objects.into_iter().map(|each| localize(each).with("metadata.namespace", &*name)),
        ));
        let racks = || {
            let pods = cluster.items(&format!("/api/v1/namespaces/{name}/pods"));
            String::from_iter(
                pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()?.chars().next()),
            )
        };
        eventually("both pairs", || racks().len() == 4);
        assert!(["bbcc", "ccbb"].contains(&&*racks()), "{}", racks());
    }
}

#[test]
fn a_gang_does_not_wait_for_a_role_that_a_webhook_left_to_another_scheduler() {
    let Some(cluster) = Cluster::start().filter(|own| install_crds(own).is_some()) else { return };
    let _berth = cluster.berth("");
    (0..3).for_each(|number| add_node(&cluster, "torch", number));
    let mut pods =
        operators::training_job(&create(&cluster, &manifests::pytorch_job("torch"))).concat();
    let master = pods.pop().unwrap();
    cluster.post_all(&pods);
    wait_for_reason(&cluster, "torch", "in role master");
    cluster.post(PODS, master.with("spec.schedulerName", "other"));
    eventually("the workers", || bound_in(&cluster, "torch").len() == 3);
}

#[test]
fn an_elastic_job_gives_up_one_pod_for_one_gpu_and_finishes() {
    let Some(cluster) = Cluster::start() else { return };
    let (_controllers, _berth) = (controllers(&cluster), cluster.berth(""));
    let gpus =
        |count: u32| json!({"cpu": 8, "memory": "64Gi", "pods": 110, "nvidia.com/gpu": count});
    let node = cluster_node("n", 8).with("metadata.labels.pool", "train");
    cluster.post(NODES, node.with("status", json!({"capacity": gpus(4), "allocatable": gpus(4)})));
    let one_gpu = json!({"limits": {"nvidia.com/gpu": 1}});
    let job = manifests::job("train")
        .annotated("berth.dev/gang-size", "2")
        .with("spec.backoffLimit", 0)
        .with("spec.template.spec.containers.0.resources", one_gpu.clone());
    cluster.post(JOBS, job);
    eventually("the Job to grow", || bound_in(&cluster, "train").len() == 4);
    let members = bound_in(&cluster, "train");
    members.iter().for_each(|pod| report(&cluster, pod, "Running"));

    let class = json!({"metadata": {"name": "high"}, "value": 9});
    cluster.post("/apis/scheduling.k8s.io/v1/priorityclasses", class);
    let urgent = berth_pod("urgent", 0).with("spec.priorityClassName", "high");
    cluster.post(PODS, urgent.with("spec.containers.0.resources", one_gpu));
    eventually("a victim", || bound_in(&cluster, "train").len() == 3);
    let victim = cluster
        .items(PODS)
        .into_iter()
        .find(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        .unwrap();
    // As its kubelet would.
    report(&cluster, &victim, "Failed");
    cluster.delete(&format!("{PODS}/{}", name_of(&victim)));
    cluster.node_of("urgent");
    wait_for_reason(&cluster, "train", "Insufficient nvidia.com/gpu");
    assert_eq!(bound_in(&cluster, "train").len(), 3);

    bound_in(&cluster, "train").iter().for_each(|pod| report(&cluster, pod, "Succeeded"));
    eventually("the last index", || bound_in(&cluster, "train").len() == 1);
    report(&cluster, &bound_in(&cluster, "train")[0], "Succeeded");
    let status = || cluster.get(&format!("{JOBS}/train"))["status"].take();
    eventually("the Job to end", || status()["completionTime"].is_string());
    assert_eq!([&status()["succeeded"], &status()["failed"]], [&json!(4), &Value::Null]);

    let record = || cluster.shell("berth history --kind job -o json").json()["items"][0].clone();
    eventually("the record's end", || record()["status"]["phase"] == "Succeeded");
    cluster.shell("kubectl delete job train").ok();
    eventually("the deletion", || record()["status"]["deletedAt"].is_string());
    let phases = column(&record()["status"]["phases"], "phase");
    assert_eq!(phases, json!(["Queued", "Running", "Succeeded"]));
}

#[test]
fn a_jobs_last_wave_is_smaller_and_a_rollouts_pod_joins_the_running_gang() {
    let Some(cluster) = Cluster::start() else { return };
    let (_controllers, _berth) = (controllers(&cluster), cluster.berth(""));
    (0..4).for_each(|number| add_node(&cluster, "job", number));
    (0..5).for_each(|number| add_node(&cluster, "web", number));
    cluster.apply(&[
        manifests::job("job").with("spec.completions", 6),
        manifests::service("Deployment", "web"),
    ]);
    for wave in [4, 2] {
        eventually("a wave", || bound_in(&cluster, "job").len() == wave);
        bound_in(&cluster, "job").iter().for_each(|pod| report(&cluster, pod, "Succeeded"));
    }

    eventually("the replicas", || bound_in(&cluster, "web").len() == 4);
    bound_in(&cluster, "web").iter().for_each(|pod| report(&cluster, pod, "Running"));
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let change =
        json!({"strategy": strategy, "template": {"metadata": {"labels": {"version": "2"}}}});
    cluster.patch("/apis/apps/v1/namespaces/default/deployments/web", json!({"spec": change}));
    eventually("the new revision's pod", || bound_in(&cluster, "web").len() == 5);
}

/// Stores an object `train` in a version that berth does not read. The Service that would convert it
/// to `api_version` does not exist, so the API server fails to serve it.
fn store_unreadable(cluster: &Cluster, api_version: &str, kind: &str) {
    let (group, read_version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let version = |name: &str, storage: bool| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        json!({"name": name, "served": true, "storage": storage, "schema": schema})
    };
    let converter = json!({
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
    });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version("v1alpha1", true), version(read_version, false)],
            "conversion": {"strategy": "Webhook", "webhook": converter},
        },
    });
    create(cluster, &definition);
    cluster.shell(&format!("kubectl wait --for=condition=Established crd/{plural}.{group}")).ok();
    let object = json!({"apiVersion": format!("{group}/v1alpha1"), "kind": kind, "metadata": {"name": "train"}});
    cluster.post(&format!("/apis/{group}/v1alpha1/namespaces/default/{plural}"), object);
}

#[test]
fn what_the_api_server_fails_to_serve_is_not_shown_as_absent() {
    let Some(cluster) = Cluster::start() else { return };
    store_unreadable(&cluster, "scheduling.volcano.sh/v1beta1", "PodGroup");
    assert_has(cluster.shell("berth get workloads").error(), "cannot list podgroups");

    store_unreadable(&cluster, "kubeflow.org/v1", "PyTorchJob");
    for command in ["logs", "explain", "stop"] {
        assert_has(cluster.shell(&format!("berth {command} train")).error(), "conversion webhook");
    }
}
