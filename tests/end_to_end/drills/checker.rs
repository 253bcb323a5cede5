//! Goes through every write that etcd took, in order. It uses none of berth's code or bookkeeping.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::{AsyncBufReadExt, StreamExt};

use super::kubelets::is_holder;
use super::stage::{EPSILON, NODE_CPU, NODE_GPUS};
use crate::cluster::hooked::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases";
const CLAIMS: &str = "/apis/resource.k8s.io/v1/resourceclaims";
const END: &str = "the-end";

fn text(json: &Value) -> String {
    json.as_str().unwrap_or_default().into()
}

/// A drill's claims ask for one device.
fn device_of(claim: &Value) -> &Value {
    &claim["status"]["allocation"]["devices"]["results"][0]
}

/// Each version of each object, with whether that is its deletion.
fn history(cluster: &mut Cluster, since: &str) -> Vec<(Value, bool)> {
    // A restarted API server's cache has no past, and etcd has.
    cluster.api_server_flags = "--watch-cache=false";
    cluster.restart_api_server();
    cluster.shell("kubectl delete mutatingwebhookconfiguration/berth validatingwebhookconfiguration/berth").ok();
    cluster.post(PODS, berth_pod(END, 0));
    cluster.post(TASKS, own_kind("Task", END, json!({})));
    cluster.post(DEVICE_CLAIMS, device_claim(END, []));
    cluster.post(LEASES, json!({"metadata": {"name": END}}));
    let read = async |path: &str| {
        let request = http::Request::get(format!("{path}?watch=true&resourceVersion={since}"))
            .body(Vec::new())
            .unwrap();
        let lines = cluster.client.as_ref().unwrap().request_stream(request).await.unwrap().lines();
        let mut events = std::pin::pin!(
            lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap())
        );
        let mut all = Vec::new();
        loop {
            let mut event = events.next().await.unwrap();
            assert_ne!(event["type"], "ERROR", "{event}");
            if event["object"]["metadata"]["name"] == END {
                return all;
            }
            all.push((event["object"].take(), event["type"] == "DELETED"));
        }
    };
    let mut all = ["/api/v1/pods", "/apis/berth.dev/v1/tasks", LEASES, CLAIMS]
        .map(|path| cluster.runtime.block_on(read(path)))
        .concat();
    all.sort_by_cached_key(|(object, _)| {
        text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap()
    });
    all
}

#[derive(Default)]
struct Books {
    holder: Value,
    holders: BTreeSet<String>,
    /// These four are by uid.
    allocated: HashMap<String, Value>,
    bound: BTreeSet<String>,
    on_nodes: HashMap<String, Value>,
    tasks: HashMap<String, Value>,
    /// The pod that ran as each Task's attempt and rank.
    launches: BTreeMap<[String; 3], String>,
    allocations: usize,
    /// For each GPU holder's uid, whether berth has deleted it.
    gpu_holders: HashMap<String, bool>,
}

impl Books {
    fn enter(&mut self, object: &Value, is_deleted: bool) -> Result<(), String> {
        match object["kind"].as_str().unwrap() {
            "Lease" => {
                self.holder = object["spec"]["holderIdentity"].clone();
                self.holders.extend(Some(text(&self.holder)).filter(|own| !own.is_empty()));
                Ok(())
            }
            "Task" => {
                self.tasks.insert(text(&object["metadata"]["uid"]), object.clone());
                Ok(())
            }
            "ResourceClaim" => self.enter_claim(object, is_deleted),
            _ => self.enter_pod(object, is_deleted),
        }
    }

    fn enter_claim(&mut self, claim: &Value, is_deleted: bool) -> Result<(), String> {
        let uid = text(&claim["metadata"]["uid"]);
        let was_allocated = self.allocated.remove(&uid).is_some();
        if is_deleted || device_of(claim).is_null() {
            return Ok(());
        }
        let is_same = |other: &&Value| {
            ["pool", "device"].iter().all(|key| device_of(other)[key] == device_of(claim)[key])
        };
        if let Some(other) = self.allocated.values().find(is_same) {
            return Err(format!("a device is allocated twice: {claim} and {other}"));
        }
        self.allocations += usize::from(!was_allocated);
        self.allocated.insert(uid, claim.clone());
        Ok(())
    }

    fn enter_pod(&mut self, pod: &Value, is_deleted: bool) -> Result<(), String> {
        let (metadata, node, phase) =
            (&pod["metadata"], &pod["spec"]["nodeName"], text(&pod["status"]["phase"]));
        let (uid, ensure) = (text(&metadata["uid"]), |holds: bool, fault: &str| {
            holds.then_some(()).ok_or(format!("{fault}: {pod}"))
        });
        let is_admitted = pod["spec"]["containers"].to_string().contains("SEEN");
        ensure(is_admitted || metadata["namespace"] == "berth-system", "it went round admission")?;
        self.on_nodes.remove(&uid);
        if is_holder(pod) {
            // The kubelets' stand-in removes a lost node's pods with no grace period.
            let is_released = metadata["deletionGracePeriodSeconds"].as_u64() > Some(0);
            *self.gpu_holders.entry(uid.clone()).or_default() |= is_released;
        }
        if node.is_null() || is_deleted || phase == "Succeeded" || phase == "Failed" {
            return Ok(());
        }
        let is_its_claim = |claim: &Value| {
            claim["status"]["reservedFor"][0]["uid"] == uid && device_of(claim)["pool"] == *node
        };
        ensure(
            pod["spec"]["resourceClaims"].is_null()
                || !metadata["deletionTimestamp"].is_null()
                || self.allocated.values().any(is_its_claim),
            "it has no device on its node",
        )?;
        if self.bound.insert(uid.clone()) {
            ensure(
                metadata["annotations"]["berth.dev/bound-by"] == self.holder,
                "one who does not lead bound it",
            )?;
        }
        let rank = |pod: &Value| {
            ["task-uid", "attempt", "rank"]
                .map(|key| text(&pod["metadata"]["labels"][format!("berth.dev/{key}")]))
        };
        let own = rank(pod);
        if phase == "Running" && !own[0].is_empty() {
            ensure(
                *self.launches.entry(own.clone()).or_insert(uid.clone()) == uid,
                "it was launched twice",
            )?;
            let is_twin = |other: &Value| {
                other["status"]["phase"] == "Running"
                    && rank(other)[0] == own[0]
                    && rank(other)[2] == own[2]
            };
            ensure(!self.on_nodes.values().any(is_twin), "its rank runs twice at once")?;
        }
        self.on_nodes.insert(uid, pod.clone());
        self.check_node(node).map_err(|fault| format!("{fault}: {pod}"))
    }

    fn check_node(&self, node: &Value) -> Result<(), &str> {
        let (mut cpu, mut whole_gpus, mut shares) = (0, 0, HashMap::<String, f64>::new());
        for each in self.on_nodes.values().filter(|each| each["spec"]["nodeName"] == *node) {
            let requests = &each["spec"]["containers"][0]["resources"]["requests"];
            let requested =
                |name: &str| requests[name].as_str().map_or(0, |own| own.parse().unwrap());
            cpu += requested("cpu");
            whole_gpus += requested("nvidia.com/gpu") as usize;
            let notes = &each["metadata"]["annotations"];
            let asked = text(&notes["berth.dev/gpus"]).parse().unwrap_or(0.0f64);
            let devices = text(&notes["berth.dev/gpu-indices"]);
            if devices.split_terminator(',').count() != asked.ceil() as usize {
                return Err("it has the wrong number of GPUs");
            }
            for device in devices.split_terminator(',') {
                let is_managed = device.parse().is_ok_and(|index: usize| index < NODE_GPUS);
                if !is_managed
                    && self.gpu_holders.get(device.trim_start_matches("GPU-")) != Some(&false)
                {
                    return Err("a share has no holder");
                }
                *shares.entry(device.into()).or_default() += asked.min(1.0);
            }
        }
        let fits =
            cpu <= NODE_CPU && whole_gpus <= NODE_GPUS && shares.values().all(|own| *own < 1.001);
        if fits { Ok(()) } else { Err("it overcommits its node") }
    }

    /// Returns the tenths that were spent of each block.
    fn close(&self) -> Result<BTreeMap<String, u32>, String> {
        let mut spent = BTreeMap::new();
        for (task, _) in
            BTreeSet::from_iter(self.launches.keys().map(|[task, attempt, _]| (task, attempt)))
        {
            let demands = self.tasks[task]["spec"]["privacy"].as_array().into_iter().flatten();
            demands.for_each(|each| *spent.entry(text(&each["block"])).or_default() += 1);
        }
        let has_ended_well = |status: &Value| {
            status["phase"] == "Succeeded" || status["reason"] == "BudgetExhausted"
        };
        match self.tasks.values().find(|each| !has_ended_well(&each["status"])) {
            Some(task) => Err(format!("it did not succeed: {task}")),
            None if spent.values().any(|tenths| *tenths > EPSILON) => {
                Err(format!("a block is overspent: {spent:?}"))
            }
            None => Ok(spent),
        }
    }
}

fn go_through(history: &[(Value, bool)]) -> Result<String, String> {
    let mut books = Books::default();
    history.iter().try_for_each(|(object, is_deleted)| books.enter(object, *is_deleted))?;
    let (spent, Books { holders, bound, tasks, allocations, .. }) = (books.close()?, &books);
    Ok(format!(
        "{} writes, {} binds by {} leaders, {} Tasks, {allocations} allocations, {} GPU holders, tenths spent {spent:?}",
        history.len(),
        bound.len(),
        holders.len(),
        tasks.len(),
        books.gpu_holders.len()
    ))
}

pub fn check(cluster: &mut Cluster, since: &str) -> String {
    go_through(&history(cluster, since)).unwrap()
}

#[test]
fn the_checker_finds_each_kind_of_harm() {
    let running = |uid: &str, cpu: &str| {
        let pod = berth_pod(uid, 0)
            .with("spec.containers.0.resources.requests.cpu", cpu)
            .with("spec.containers.0.env", "SEEN");
        pod.with("metadata.uid", uid).with("spec.nodeName", "n").with("status.phase", "Running")
    };
    let rank = |uid: &str, attempt: u32| {
        let labels = json!({"berth.dev/task-uid": "t", "berth.dev/attempt": attempt.to_string(), "berth.dev/rank": "0"});
        running(uid, "0").with("metadata.labels", labels)
    };
    let share = |uid| {
        running(uid, "0").annotated("berth.dev/gpus", "0.6").annotated("berth.dev/gpu-indices", "1")
    };
    let whole = |uid| {
        running(uid, "0")
            .with("spec.containers.0.resources.requests", json!({"nvidia.com/gpu": "2"}))
    };
    let task =
        own_kind("Task", "t", json!({"privacy": [demand("jan", "0.1")]})).with("metadata.uid", "t");
    let attempts = (0..=EPSILON).flat_map(|at| {
        [rank(&at.to_string(), at), rank(&at.to_string(), at).with("status.phase", "Failed")]
    });
    let claim = |uid: &str| {
        let results = json!([{"pool": "n", "device": "d0"}]);
        let status = json!({"allocation": {"devices": {"results": results}}});
        device_claim(uid, []).with("metadata.uid", uid).with("status", status)
    };
    for (writes, fault) in [
        (vec![claim("a"), claim("b")], "a device is allocated twice"),
        (vec![claim("a"), with_claim(running("p", "1"), "a")], "it has no device"),
        (vec![running("a", "5"), running("b", "4")], "it overcommits"),
        (vec![share("a"), share("b")], "it overcommits"),
        (vec![share("a").annotated("berth.dev/gpu-indices", "unknown")], "a share has no holder"),
        (vec![whole("a"), whole("b")], "it overcommits"),
        (
            vec![running("a", "1").annotated("berth.dev/bound-by", "deposed")],
            "one who does not lead",
        ),
        (vec![rank("a", 1), rank("b", 1)], "it was launched twice"),
        (vec![rank("a", 1), rank("b", 2)], "its rank runs twice"),
        (vec![task.clone()], "it did not succeed"),
        (
            attempts.chain([task.with("status.phase", "Succeeded")]).collect(),
            "a block is overspent",
        ),
    ] {
        assert_has(
            go_through(&Vec::from_iter(writes.into_iter().map(|each| (each, false)))).unwrap_err(),
            fault,
        );
    }
}
