//! Kubeflow's real CRDs. The test writes the status that its operator would.

use super::hooked::*;
use crate::dashboard::content_of;

const JOBS: &str = "/apis/kubeflow.org/v1/namespaces/default";

fn report(cluster: &Cluster, job: &str, conditions: &[(&str, &str)]) {
    let now = berth_objects::Time(berth_policy::now() / 1000 * 1000);
    let each = conditions.iter().map(|(kind, status)| json!({"type": kind, "status": status, "reason": format!("Job{kind}"), "lastTransitionTime": now}));
    cluster.patch(
        &format!("{JOBS}/{job}/status"),
        json!({"status": {"conditions": Value::from_iter(each)}}),
    );
}

#[test]
fn a_run_is_accepted_as_a_pytorchjob_and_followed_to_its_end() {
    let Some(cluster) = Cluster::start().filter(|cluster| install_crds(cluster).is_some()) else {
        return;
    };
    let line = "berth run --pytorchjob --run-id My_Run --workers 3 --image trainer:1 --cpu 2 --memory 1Gi --gpus 1 -e A=b -l k=v \
        --node-selector cpu=true;train=true --claim data:/data --backoff-limit 2 --deadline 1h --ttl 1d -- python train.py";
    for (outcome, code) in [("Failed", 1), ("Succeeded", 0)] {
        let ran = std::thread::scope(|scope| {
            let following = scope.spawn(|| cluster.shell(line));
            let new = || {
                cluster
                    .items(&format!("{JOBS}/pytorchjobs"))
                    .pop()
                    .filter(|job| job["status"].is_null())
            };
            eventually("the job", || new().is_some() || following.is_finished());
            new().iter().for_each(|job| {
                report(
                    &cluster,
                    &format!("pytorchjobs/{}", job["metadata"]["name"].as_str().unwrap()),
                    &[(outcome, "True")],
                )
            });
            following.join().unwrap()
        });
        assert_eq!(ran.code, Some(code), "{ran:?}");
    }
    let job = cluster.items(&format!("{JOBS}/pytorchjobs")).remove(0);
    assert_eq!(job["spec"]["runPolicy"]["cleanPodPolicy"], "Running");
    let roles = json!(["Master", "Worker"].map(|role| &job["spec"]["pytorchReplicaSpecs"][role]));
    assert_eq!(column(&roles, "replicas"), json!([1, 2]));
    let (pod, amounts) = (
        &roles[1]["template"]["spec"],
        json!({"cpu": "2", "memory": "1Gi", "nvidia.com/gpu": "1"}),
    );
    assert_eq!(pod["containers"][0]["resources"], json!({"requests": amounts, "limits": amounts}));
    assert_eq!(
        [&pod["containers"][0]["name"], &pod["schedulerName"], &pod["nodeSelector"]["train"]],
        ["pytorch", "berth", "true"]
    );
    let apart = &pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        [0]["podAffinityTerm"];
    assert_eq!(
        apart["labelSelector"]["matchLabels"]["training.kubeflow.org/job-name"],
        job["metadata"]["name"]
    );
    cluster.try_pod(&roles[1]["template"].clone().with("metadata.name", "as-a-pod")).unwrap();

    cluster.shell("berth run -d --pytorchjob --run-id bare --image x --backoff-limit 2 --restart-policy Never -- true").ok();
    let spec = || cluster.get(&format!("{JOBS}/pytorchjobs/bare"))["spec"].take();
    assert_eq!(spec()["pytorchReplicaSpecs"]["Master"]["restartPolicy"], "Never");
    for command in ["logs", "explain"] {
        let ran = cluster.shell(&format!("berth {command} bare"));
        assert!(!ran.stderr.contains("not found"), "{ran:?}");
    }
    cluster.shell("berth suspend bare").ok();
    assert_eq!(
        [&spec()["runPolicy"]["suspend"], &spec()["runPolicy"]["backoffLimit"]],
        [&json!(true), &json!(2)]
    );
    assert_has(cluster.shell("berth stop bare").ok(), "pytorchjob/bare stopped and deleted");
    assert_eq!(cluster.items(&format!("{JOBS}/pytorchjobs")).len(), 1);
}

#[test]
fn a_tfjobs_changes_show_in_the_history_and_its_owners_hear_each_once() {
    let Some(cluster) = Cluster::start() else { return };
    let receiver = Receiver::start(0);
    let flags = format!(
        "--notify-url={} --owners-label=ml.example/people --user-label=ml.example/author --workflow-label=ml.example/flow",
        receiver.url
    );
    let berth = cluster.berth(&flags);
    let Some(()) = install_crds(&cluster) else { return };
    let worker =
        json!({"template": {"spec": {"containers": [{"name": "tensorflow", "image": "mnist:2"}]}}});
    let parent = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "name": "nightly", "uid": "1"});
    let metadata = json!({"name": "tf", "labels": {"berth.dev/owners": "one_two"}, "ownerReferences": [parent]});
    let job = json!({"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": metadata, "spec": {"tfReplicaSpecs": {"Worker": worker}}});
    cluster.post(
        &format!("{JOBS}/tfjobs"),
        job.clone().annotated("berth.dev/notify", "Running,Failed"),
    );
    let record =
        || cluster.shell("berth history mnist --kind TFJob -o json").json()["items"][0].clone();
    report(&cluster, "tfjobs/tf", &[("Created", "True"), ("Running", "True")]);
    eventually("the first notice", || record()["status"]["notices"][0]["delivery"] == "Sent");

    drop(berth);
    report(&cluster, "tfjobs/tf", &[("Created", "True"), ("Running", "False"), ("Failed", "True")]);
    let berth = cluster.berth(&flags);
    receiver.wait_for(2);
    cluster.delete(&format!("{JOBS}/tfjobs/tf"));
    eventually("the deletion", || record()["status"]["deletedAt"].is_string());
    assert_eq!(phases(&record()), "Queued/Submitted Running/JobRunning Failed/JobFailed");
    assert_eq!(record()["spec"]["spec"]["tfReplicaSpecs"]["Worker"], worker);
    assert_eq!(
        column(&receiver.heard(), "text"),
        json!(
            ["is running: JobRunning", "failed: JobFailed"]
                .map(|news| format!("For one, two: TFJob default/tf of workflow nightly {news}"))
        )
    );
    assert_eq!(cluster.items("/api/v1/events?fieldSelector=involvedObject.kind%3DTFJob").len(), 2);
    let name = record()["metadata"]["name"].take();
    let page = content_of(&berth, &format!("record?name={}", name.as_str().unwrap()), ADMIN);
    assert_eq!(
        ["kind", "name", "phase"].map(|field| &page["job"][field]),
        ["TFJob", "tf", "Failed"]
    );

    let master = json!({"template": {"spec": {"containers": [{"name": "pytorch", "image": "x"}]}}});
    let torch = job
        .clone()
        .with("kind", "PyTorchJob")
        .with("spec", json!({"pytorchReplicaSpecs": {"Master": master}}));
    cluster.post(&format!("{JOBS}/pytorchjobs"), torch);
    report(&cluster, "pytorchjobs/tf", &[("Created", "True"), ("Running", "True")]);
    eventually("its run time", || {
        content_of(&berth, "history?search=PyTorchJob", ADMIN)["rows"][0]["timeRunMs"].as_u64()
            > Some(0)
    });

    let labels = json!({"ml.example/people": "three", "ml.example/author": "vision-ci", "ml.example/flow": "weekly"});
    let other = job.with("metadata", json!({"name": "other", "labels": labels}));
    cluster.post(&format!("{JOBS}/tfjobs"), other);
    report(&cluster, "tfjobs/other", &[("Created", "True"), ("Failed", "True")]);
    receiver.wait_for(3);
    let notice = &receiver.heard()[2];
    assert_eq!(
        notice["text"],
        "For three: TFJob default/other of workflow weekly failed: JobFailed"
    );
    assert_eq!(notice["user"], "vision-ci");
}
