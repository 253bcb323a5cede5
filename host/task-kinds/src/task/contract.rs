//! The variables by which a rank knows who it is and finds the others.

use std::collections::BTreeMap;

use berth_objects::json::{given, items};
use berth_objects::{
    FLAGS_ANNOTATION, GPU_INDICES_ANNOTATION, NODES_ANNOTATION, TERMINATION_LOG_VARIABLE,
    ZONES_ANNOTATION, literal,
};
use serde_json::{Value, json};

use super::{ARRAY_LABEL, BackendKind, Framework, INDEX_LABEL, Launch, MASTER};
use crate::privacy::{Demand, Purpose};

/// A container's own value of these stands. berth's replace the rest, as Kubeflow's do.
const DEFAULTS: [&str; 5] =
    ["PYTHONUNBUFFERED", "PET_NPROC_PER_NODE", "PET_MAX_RESTARTS", "PET_RDZV_CONF", UNSHARED_STORE];
/// The store that torchrun shares by default keeps the last round's addresses, and gives a rank that
/// joins none.
const UNSHARED_STORE: &str = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE";
/// torchrun spends one each time that it loses a rank, and has none by default.
const ELASTIC_RESTARTS: u32 = 100;

/// With the variable that each of a rank's annotations becomes.
pub(super) const PLACEMENT: [(&str, &str); 3] = [
    ("BERTH_NODES", NODES_ANNOTATION),
    ("BERTH_ZONES", ZONES_ANNOTATION),
    ("BERTH_FLAGS", FLAGS_ANNOTATION),
];

/// One of a demand's values, as a rank is told it.
type Field = fn(&Demand) -> String;

fn or_nothing(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |own| own.to_string())
}

pub(crate) fn variable(name: &str, value: impl ToString) -> Value {
    json!({"name": name, "value": literal(&value.to_string())})
}

/// Puts them first, so that the container's own variables can refer to them.
pub(crate) fn tell(container: &mut Value, variables: impl IntoIterator<Item = Value>) {
    let own = container["env"].take();
    let is_own_choice = |each: &Value| {
        DEFAULTS.iter().any(|name| each["name"] == *name)
            && items(&own).any(|other| other["name"] == each["name"])
    };
    let ours = Vec::from_iter(variables.into_iter().filter(|each| !is_own_choice(each)));
    let rest = items(&own).filter(|each| ours.iter().all(|other| other["name"] != each["name"]));
    container["env"] = ours.iter().chain(rest).cloned().collect();
}

impl Launch<'_> {
    fn host(&self, rank: u32) -> String {
        match self.backend_kind {
            BackendKind::Cluster { .. } => format!(
                "{}.{}.{}.svc",
                self.task.pod_name(rank),
                self.task.service_name(),
                self.task.namespace
            ),
            BackendKind::Machine { .. } => "127.0.0.1".into(),
        }
    }

    fn port(&self, rank: u32) -> u32 {
        let spec = &self.task.spec;
        let (named, usual) = if spec.framework == Some(Framework::TensorFlow) {
            ("tfjob-port", 2222)
        } else {
            ("pytorchjob-port", 23456)
        };
        let declared = items(&spec.template["spec"]["containers"][0]["ports"])
            .find(|each| each["name"] == named);
        let shared = spec
            .port
            .map(u64::from)
            .or(declared.and_then(|each| each["containerPort"].as_u64()))
            .unwrap_or(usual);
        self.status.first_port.map_or(shared as u32, |first| u32::from(first) + rank)
    }

    fn address(&self, rank: u32) -> String {
        format!("{}:{}", self.host(rank), self.port(rank))
    }

    fn addresses_by_role(&self, first: u32) -> BTreeMap<&str, Vec<String>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for rank in first..self.task.spec.pods() {
            all.entry(self.task.spec.role_of(rank).0).or_default().push(self.address(rank));
        }
        all
    }

    /// What the manager is told too.
    pub(super) fn task_variables(&self) -> Vec<Value> {
        let (task, replicas) = (self.task, self.task.spec.replicas());
        let mut all = vec![
            variable("BERTH_TASK", &task.name),
            variable("BERTH_NAMESPACE", &task.namespace),
            variable("BERTH_USER", &task.spec.user),
            variable("BERTH_ATTEMPT", self.status.attempt),
            variable("BERTH_REPLICAS", replicas),
            variable("BERTH_MIN_REPLICAS", task.spec.min_replicas()),
            variable("BERTH_MASTER", self.address(0)),
        ];
        for (name, label) in [("BERTH_ARRAY", ARRAY_LABEL), ("BERTH_INDEX", INDEX_LABEL)] {
            all.extend(task.labels.get(label).map(|value| variable(name, value)));
        }
        all
    }

    pub(super) fn rank_variables(&self, rank: u32) -> Vec<Value> {
        let (spec, mut all) = (&self.task.spec, self.task_variables());
        let (role, index) = spec.role_of(rank);
        all.extend([variable("BERTH_RANK", rank), variable("BERTH_ROLE", role)]);
        if !spec.roles.is_empty() {
            let addresses = json!(self.addresses_by_role(spec.replicas()));
            all.extend([variable("BERTH_ROLE_INDEX", index), variable("BERTH_ROLES", addresses)]);
        }
        for (name, key) in
            PLACEMENT.into_iter().chain([("BERTH_GPU_INDICES", GPU_INDICES_ANNOTATION)])
        {
            all.push(json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.annotations['{key}']")}}}));
        }
        all.extend(self.file_variables());
        all.extend(self.task.parents_report(self.status).map(|own| variable("BERTH_PARENTS", own)));
        if let Some(slices) = &spec.slices {
            all.extend([
                variable("BERTH_FIRST_EPOCH", self.status.epochs_done),
                variable("BERTH_EPOCHS", slices.length(self.status.epochs_done)),
                variable("BERTH_TOTAL_EPOCHS", slices.epochs),
                variable("BERTH_CHECKPOINT_PATH", &slices.checkpoint_path),
                variable("BERTH_SUMMARY_PATH", &slices.summary_path),
            ]);
        }
        all.extend(self.privacy());
        match spec.framework {
            Some(Framework::PyTorch) if rank < spec.replicas() => all.extend(self.pytorch(rank)),
            Some(Framework::TensorFlow) => all.push(variable("TF_CONFIG", self.tensorflow(rank))),
            _ => {}
        }
        all
    }

    fn privacy(&self) -> Vec<Value> {
        let spec = &self.task.spec;
        if spec.privacy.is_empty() {
            return Vec::new();
        }
        let slice = spec.slices_from(self.status.epochs_done).start;
        let demands = Vec::from_iter(spec.privacy.iter().filter(|each| each.is_for(slice)));
        let mut lists: Vec<(&str, Field)> = vec![
            ("BLOCKS", |each| each.block().into()),
            ("EPSILONS", |each| or_nothing(each.epsilon)),
            ("DELTAS", |each| each.delta.to_string()),
        ];
        if spec.privacy.iter().any(|each| each.training().is_some()) {
            lists.push(("NOISE_MULTIPLIERS", |each| or_nothing(each.noise_multiplier)));
            lists.push(("SAMPLE_RATES", |each| or_nothing(each.sample_rate)));
            lists.push(("STEPS", |each| or_nothing(each.steps)));
        }
        let mut all = Vec::new();
        for (purpose, word) in [(Purpose::Train, "TRAIN"), (Purpose::Test, "TEST")] {
            for (name, field) in &lists {
                let own = demands.iter().copied().filter(|each| each.purpose == purpose);
                let values = Vec::from_iter(own.map(field)).join(",");
                all.push(variable(&format!("BERTH_{word}_{name}"), values));
            }
        }
        let least = demands.iter().map(|each| (each.purpose != Purpose::Train, each.delta)).min();
        all.push(variable("BERTH_DELTA", or_nothing(least.map(|(_, delta)| delta))));
        all.push(variable("BERTH_PRIVACY", json!(demands)));
        all
    }

    pub(super) fn tell_rank(&self, container: &mut Value, variables: &[Value]) {
        let result_file = match self.backend_kind {
            BackendKind::Cluster { .. } => literal(
                &given(&container["terminationMessagePath"])
                    .unwrap_or("/dev/termination-log".into()),
            ),
            BackendKind::Machine { .. } => format!("$({TERMINATION_LOG_VARIABLE})"),
        };
        tell(
            container,
            variables
                .iter()
                .cloned()
                .chain([json!({"name": "BERTH_RESULT_FILE", "value": result_file})]),
        );
    }

    fn pytorch(&self, rank: u32) -> Vec<Value> {
        let mut all = if self.task.spec.is_elastic() {
            self.rendezvous(rank)
        } else {
            self.fixed_world(rank)
        };
        // `auto` would start a process for each core of the node where there is no GPU.
        let processes = if self.asks_for_gpus(rank) { "auto" } else { "1" };
        all.extend([variable("PET_NPROC_PER_NODE", processes), variable("PYTHONUNBUFFERED", 1)]);
        all
    }

    /// `env://` reads the plain names, and `torchrun` those that begin with `PET_`.
    fn fixed_world(&self, rank: u32) -> Vec<Value> {
        let (host, port, replicas) = (self.host(0), self.port(0), self.task.spec.replicas());
        vec![
            variable("MASTER_ADDR", &host),
            variable("MASTER_PORT", port),
            variable("WORLD_SIZE", replicas),
            variable("RANK", rank),
            variable("PET_MASTER_ADDR", &host),
            variable("PET_MASTER_PORT", port),
            variable("PET_NNODES", replicas),
            variable("PET_NODE_RANK", rank),
        ]
    }

    /// `torchrun` numbers the ranks that are there, anew whenever one comes or goes.
    fn rendezvous(&self, rank: u32) -> Vec<Value> {
        let (task, spec) = (self.task, &self.task.spec);
        vec![
            variable("PET_NNODES", format!("{}:{}", spec.min_replicas(), spec.replicas())),
            variable("PET_RDZV_BACKEND", "c10d"),
            variable("PET_RDZV_ENDPOINT", self.address(0)),
            variable("PET_RDZV_ID", format!("{}-{}", task.uid, self.status.attempt)),
            variable("PET_RDZV_CONF", format!("is_host={}", rank == 0)),
            variable("PET_LOCAL_ADDR", self.host(rank)),
            variable("PET_MAX_RESTARTS", ELASTIC_RESTARTS),
            variable(UNSHARED_STORE, 1),
        ]
    }

    fn asks_for_gpus(&self, rank: u32) -> bool {
        let template = &self.task.spec.template;
        let resources =
            self.resources_of(rank).unwrap_or(&template["spec"]["containers"][0]["resources"]);
        let lists =
            ["requests", "limits"].into_iter().filter_map(|list| resources[list].as_object());
        let requested =
            lists.flatten().filter(|(name, _)| is_a_gpu(name)).map(|(_, amount)| amount);
        let mut amounts =
            requested.chain([&template["metadata"]["annotations"][berth_objects::GPUS_ANNOTATION]]);
        let claims =
            [&resources["claims"], &template["spec"]["containers"][0]["resources"]["claims"]];
        amounts.any(|amount| !amount.is_null() && *amount != 0 && *amount != "0")
            || claims.iter().any(|list| !list[0].is_null())
    }

    /// TensorFlow's name for the master is `chief`.
    fn tensorflow(&self, rank: u32) -> Value {
        let named = |role| if role == MASTER { "chief" } else { role };
        let addresses = self.addresses_by_role(0).into_iter();
        let cluster = BTreeMap::from_iter(addresses.map(|(role, own)| (named(role), own)));
        let (role, index) = self.task.spec.role_of(rank);
        let own = json!({"type": named(role), "index": index});
        json!({"cluster": cluster, "task": own, "environment": "cloud"})
    }
}

/// Such as `nvidia.com/gpu`, `amd.com/gpu`, `gpu.intel.com/xe`, `nvidia.com/mig-1g.5gb`, or a device
/// class whose name says so.
fn is_a_gpu(resource: &str) -> bool {
    resource.split(['/', '.', '-', '_']).any(|word| matches!(word, "gpu" | "mig"))
}
