//! Whatever makes pods, reduced to one pod and how many copies of it run at once.

use std::borrow::Cow;

use berth_engine::{Timestamp, stable_hash};
use berth_objects::json::{push, text};
use berth_objects::{FieldError, Kind, Metadata, PodView, decode, duration};
use berth_task_kinds::task::{BackendKind, Launch, Status, Task, owning_task};
use berth_workloads::{Role, WorkloadKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::is_stored;
use crate::row_pod::RowPod;

#[derive(Clone, Debug)]
pub struct Workload {
    /// `None` for a role of an operator's workload.
    kind: Option<Kind>,
    pod: WrittenPod,
    pub replicas: Replicas,
    pub arrives_at: Timestamp,
    /// `None` for pods that never leave.
    pub duration_ms: Option<u64>,
    /// What the reader should know about how it was taken.
    pub notes: Vec<String>,
    /// The volumes whose claims its controller makes, one for each replica.
    pub(crate) claim_templates: Vec<String>,
}

/// A pod in the form that its file gave it.
#[derive(Clone, Debug)]
enum WrittenPod {
    Object(Value),
    Row(RowPod),
    Role(Box<OperatorRole>),
}

#[derive(Clone, Debug)]
struct OperatorRole {
    kind: WorkloadKind,
    /// These two are the workload's.
    namespace: String,
    name: String,
    role: Role,
}

impl OperatorRole {
    fn pod(&self, ordinal: u64) -> Value {
        let mut pod = self.role.pod(ordinal as u32);
        pod["metadata"]["namespace"] = self.namespace.as_str().into();
        let name = text(&pod["metadata"]["name"]);
        for claim in &self.role.claim_templates {
            add_claim(&mut pod, claim, &name);
        }
        pod
    }
}

fn add_claim(pod: &mut Value, template: &str, pod_name: &str) {
    let source = json!({"claimName": format!("{template}-{pod_name}")});
    push(&mut pod["spec"]["volumes"], json!({"name": template, "persistentVolumeClaim": source}));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    /// The pod itself.
    Single,
    /// Independent copies, numbered from `first`.
    Copies {
        first: u32,
        count: u32,
    },
    /// Copies that start together.
    Gang(u32),
    OnEachNode,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    completion_mode: String,
    manual_selector: bool,
    suspend: bool,
    ordinals: Ordinals,
    volume_claim_templates: Vec<ClaimTemplate>,
    template: Option<Template>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Deserialize)]
struct ClaimTemplate {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Template {
    #[serde(default)]
    metadata: serde_json::Map<String, Value>,
    spec: serde_json::Map<String, Value>,
}

const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// What the DaemonSet controller lets every daemon tolerate.
const DAEMON_TOLERATIONS: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

impl Workload {
    fn new(kind: Kind, pod: WrittenPod, replicas: Replicas) -> Self {
        Self {
            kind: Some(kind),
            pod,
            replicas,
            arrives_at: 0,
            duration_ms: None,
            notes: Vec::new(),
            claim_templates: Vec::new(),
        }
    }

    pub(crate) fn of_row(
        pod: RowPod,
        replicas: Replicas,
        arrives_at: Timestamp,
        duration_ms: Option<u64>,
    ) -> Self {
        Self { arrives_at, duration_ms, ..Self::new(Kind::Pod, WrittenPod::Row(pod), replicas) }
    }

    pub(crate) fn of_role(
        kind: &WorkloadKind,
        workload: &Metadata,
        role: Role,
        groups: u32,
    ) -> Result<Self, FieldError> {
        let replicas = Replicas::Copies { first: 0, count: role.count.saturating_mul(groups) };
        let claim_templates = role.claim_templates.clone();
        let (namespace, name) = (workload.namespace().to_owned(), workload.name.clone());
        let own = OperatorRole { kind: kind.clone(), namespace, name, role };
        PodView::parse(&own.pod(0)).map_err(|error| error.under(&own.role.path))?;
        let pod = WrittenPod::Role(Box::new(own));
        Ok(Self { kind: None, claim_templates, ..Self::new(Kind::Pod, pod, replicas) })
    }

    /// `None` for a role of an operator's workload.
    pub fn kind(&self) -> Option<Kind> {
        self.kind
    }

    pub fn is_pod(&self) -> bool {
        self.kind == Some(Kind::Pod)
    }

    /// Its kind's name, `apiVersion` and plural.
    pub fn kind_names(&self) -> (&str, &str, &str) {
        if let WrittenPod::Role(own) = &self.pod {
            return (&own.kind.title, &own.kind.api_version, &own.kind.plural);
        }
        let kind = self.kind.unwrap_or(Kind::Pod);
        (kind.name(), kind.api_version(), kind.plural())
    }

    /// A row has no controller, so its table says whether something would make it anew.
    pub fn is_a_movable_row(&self) -> bool {
        matches!(&self.pod, WrittenPod::Row(row) if row.is_movable)
    }

    pub fn role(&self) -> Option<&Role> {
        if let WrittenPod::Role(own) = &self.pod { Some(&own.role) } else { None }
    }

    /// Of the replica with this number.
    pub fn name_of_replica(&self, ordinal: u64) -> String {
        match &self.pod {
            WrittenPod::Role(own) => text(&own.pod(ordinal)["metadata"]["name"]),
            _ => format!("{}-{ordinal}", self.name()),
        }
    }

    /// A whole Pod object with the workload's name, or a role's first pod, which [`PodView::parse`] accepts.
    pub fn pod(&self) -> Cow<'_, Value> {
        match &self.pod {
            WrittenPod::Object(pod) => Cow::Borrowed(pod),
            WrittenPod::Row(row) => Cow::Owned(row.to_object()),
            WrittenPod::Role(own) => Cow::Owned(own.pod(0)),
        }
    }

    /// The pod or template that a manifest has. A row or a role has no such object of its own.
    pub(crate) fn written_pod(&self) -> Option<&Value> {
        match &self.pod {
            WrittenPod::Object(pod) => Some(pod),
            WrittenPod::Row(_) | WrittenPod::Role(_) => None,
        }
    }

    /// Whether it is a pod that a cluster has admitted already.
    pub fn is_stored(&self) -> bool {
        self.is_pod() && self.written_pod().is_some_and(is_stored)
    }

    /// One of its pods. A controller's replica has an `ordinal`, which its labels and claims show.
    pub fn replica(&self, name: &str, ordinal: Option<u64>) -> Value {
        if let WrittenPod::Role(own) = &self.pod {
            let mut pod = own.pod(ordinal.unwrap_or(0));
            pod["metadata"]["name"] = name.into();
            return pod;
        }
        let mut pod = self.pod().into_owned();
        pod["metadata"]["name"] = name.into();
        let Some(ordinal) = ordinal else { return pod };
        let number = ordinal.to_string();
        for (field, key, value) in [
            ("labels", POD_NAME_LABEL, name),
            ("labels", POD_INDEX_LABEL, &number),
            ("labels", COMPLETION_INDEX, &number),
            ("annotations", COMPLETION_INDEX, &number),
        ] {
            if let Some(own) = pod["metadata"].get_mut(field).and_then(|all| all.get_mut(key)) {
                *own = value.into();
            }
        }
        let volumes = pod["spec"].get_mut("volumes").and_then(Value::as_array_mut);
        for volume in volumes.into_iter().flatten() {
            if let Some(template) = self.claim_templates.iter().find(|own| volume["name"] == **own)
            {
                volume["persistentVolumeClaim"]["claimName"] = format!("{template}-{name}").into();
            }
        }
        pod
    }

    /// Whether its controller makes this claim of the pod `name`.
    pub fn makes_claim(&self, name: &str, claim_key: &str) -> bool {
        let key_of = |template| format!("{}/{template}-{name}", self.namespace());
        self.claim_templates.iter().any(|template| key_of(template) == claim_key)
    }

    pub fn name(&self) -> &str {
        let metadata = match &self.pod {
            WrittenPod::Object(pod) => &pod["metadata"],
            WrittenPod::Row(row) => return &row.name,
            WrittenPod::Role(own) => return &own.name,
        };
        let name = metadata["name"].as_str().filter(|name| !name.is_empty());
        name.or(metadata["generateName"].as_str()).unwrap_or_default()
    }

    /// The namespace and `Kind/name` of its object, which all of that one's roles or ranks share.
    pub fn key(&self) -> (String, String) {
        let task =
            self.written_pod().and_then(owning_task).filter(|_| self.kind == Some(Kind::Task));
        let name = task.map_or(self.name(), |(task, _)| task);
        (self.namespace().to_owned(), format!("{}/{name}", self.kind_names().0))
    }

    pub fn namespace(&self) -> &str {
        match &self.pod {
            WrittenPod::Object(pod) => pod["metadata"]["namespace"].as_str().unwrap_or_default(),
            WrittenPod::Row(row) => &row.namespace,
            WrittenPod::Role(own) => &own.namespace,
        }
    }

    pub(crate) fn parse(kind: Kind, object: &Value) -> Result<Self, FieldError> {
        let metadata = Metadata::of(object)?;
        let mut workload = match kind {
            Kind::Pod => Self::new(kind, WrittenPod::Object(object.clone()), Replicas::Single),
            _ => Self::from_controller(kind, object, &metadata)?,
        };
        let template = match kind {
            Kind::Pod => String::new(),
            _ => format!("{}.template", spec_path(kind)),
        };
        if let WrittenPod::Object(pod) = &mut workload.pod {
            PodView::parse(pod).map_err(|error| error.under(&template))?;
            pod["metadata"]["namespace"] = metadata.namespace().into();
        }
        Ok(workload)
    }

    /// When a Task arrives in a simulation, and how long it runs there.
    pub fn times(task: &Task) -> Result<(Timestamp, Option<u64>), FieldError> {
        let [submit, length] = ["berth.dev/submit", "berth.dev/duration"].map(|key| {
            let read = |text: &String| {
                duration(text).map_err(|problem| {
                    FieldError::new(format!("metadata.annotations.{key}"), problem)
                })
            };
            task.annotations.get(key).map(read).transpose()
        });
        Ok((submit?.unwrap_or(0), length?))
    }

    /// One for each rank, as they may differ.
    pub fn ranks(task: &Task) -> Vec<Self> {
        let launch = Launch {
            task,
            status: &Status { attempt: 1, ..Status::default() },
            backend_kind: &BackendKind::default(),
            manager: None,
        };
        let (arrives_at, duration_ms) = Self::times(task).unwrap_or_default();
        let mut all = Vec::from_iter((0..task.spec.pods()).map(|rank| Self {
            arrives_at,
            duration_ms,
            ..Self::new(Kind::Task, WrittenPod::Object(launch.pod(rank)), Replicas::Single)
        }));
        if let Some(first) = all.first_mut().filter(|_| {
            let spec = &task.spec;
            let has_parents = spec.after.is_some() || !spec.parents.is_empty();
            has_parents || spec.suspend || spec.manager.is_some()
        }) {
            first.notes.push("its Task is taken as launched at once, with no manager".into());
        }
        all
    }

    fn from_controller(kind: Kind, object: &Value, owner: &Metadata) -> Result<Self, FieldError> {
        let path = spec_path(kind);
        let written = path.split('.').fold(object, |json, field| &json[field]);
        let mut spec: Spec = decode(written).map_err(|error| error.under(path))?;
        let Template { metadata, spec: pod_spec } = spec
            .template
            .take()
            .ok_or_else(|| FieldError::new(format!("{path}.template"), "is required"))?;

        let name = owner.name_or_prefix().trim_end_matches(['-', '.']);
        let mut pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec});
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["ownerReferences"] = json!([
            {"apiVersion": kind.api_version(), "kind": kind.name(), "name": name, "controller": true}
        ]);
        for ClaimTemplate { metadata: Metadata { name: claim, .. } } in &spec.volume_claim_templates
        {
            add_claim(&mut pod, claim, name);
        }
        add_labels(&mut pod, kind, name, &spec);
        let copies = |count| Replicas::Copies { first: spec.ordinals.start, count };
        let replicas = match kind {
            Kind::DaemonSet => Replicas::OnEachNode,
            Kind::Job | Kind::CronJob => {
                copies(spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(u32::MAX)))
            }
            _ => copies(spec.replicas.unwrap_or(1)),
        };
        let without_network =
            (pod["spec"]["hostNetwork"] == true).then_some(("network-unavailable", "NoSchedule"));
        let tolerated = DAEMON_TOLERATIONS.into_iter().chain(without_network);
        for (key, effect) in tolerated.filter(|_| kind == Kind::DaemonSet) {
            let key = format!("node.kubernetes.io/{key}");
            let toleration = json!({"key": key, "operator": "Exists", "effect": effect});
            push(&mut pod["spec"]["tolerations"], toleration);
        }
        let mut workload = Self::new(kind, WrittenPod::Object(pod), replicas);
        let templates = spec.volume_claim_templates.into_iter();
        workload.claim_templates = templates.map(|template| template.metadata.name).collect();
        if spec.suspend || object["spec"]["suspend"] == true {
            workload.notes.push("it is suspended, and is taken as resumed".into());
        }
        Ok(workload)
    }
}

/// Gives the first replica the labels that its controller sets. The hashes and uids are made up,
/// and like the real ones they are the same for one template's pods and differ from any other's.
fn add_labels(pod: &mut Value, kind: Kind, name: &str, spec: &Spec) {
    let hash = format!("{:010x}", stable_hash(0, &pod.to_string()) >> 24);
    let first = spec.ordinals.start.to_string();
    // A label's value has at most 63 characters.
    let short_name = format!("{name:.52}").trim_end_matches(['-', '.']).to_owned();
    let mut labels = match kind {
        Kind::Deployment => vec![("pod-template-hash", hash)],
        Kind::DaemonSet => vec![("controller-revision-hash", hash)],
        Kind::StatefulSet => vec![
            ("controller-revision-hash", format!("{short_name}-{hash}")),
            (POD_NAME_LABEL, format!("{short_name}-{first}")),
            (POD_INDEX_LABEL, first),
        ],
        _ if spec.manual_selector => Vec::new(),
        _ => {
            // A CronJob adds the time of the run to the name of its Job.
            let job = if kind == Kind::CronJob { format!("{short_name}-0") } else { name.into() };
            vec![
                ("job-name", job.clone()),
                ("batch.kubernetes.io/job-name", job),
                ("controller-uid", hash.clone()),
                ("batch.kubernetes.io/controller-uid", hash),
            ]
        }
    };
    let mut annotations = Vec::new();
    if spec.completion_mode == "Indexed" {
        labels.push((COMPLETION_INDEX, "0".into()));
        annotations.push((COMPLETION_INDEX, "0".to_owned()));
    }
    for (field, added) in [("labels", labels), ("annotations", annotations)] {
        for (key, value) in added {
            // What is no map is left for the pod's check to report.
            let all = &mut pod["metadata"][field];
            if all.is_null() || all.is_object() {
                all[key] = value.into();
            }
        }
    }
}

fn spec_path(kind: Kind) -> &'static str {
    if kind == Kind::CronJob { "spec.jobTemplate.spec" } else { "spec" }
}
