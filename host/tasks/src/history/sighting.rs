//! A job as the history sees it.

use berth_engine::Labels;
use berth_objects::json::{given, items, text};
use berth_objects::{Kind, Metadata, Time, check_depth, decode};
use berth_policy_kinds::usage::{Retention, WORKLOAD_LABEL};
use berth_task_kinds::task::{Phase, Status, Transition};
use berth_workloads::WorkloadKind;
use serde_json::{Value, json};

use super::operators::present_phase;
use super::{Audience, Course, Job, JobKeys};

/// For the kinds whose spec has no user.
pub const USER_ANNOTATION: &str = "berth.dev/user";
/// One on each line.
pub const ALIASES_ANNOTATION: &str = "berth.dev/aliases";
const WORKFLOW_LABELS: [&str; 3] =
    ["berth.dev/workflow", "workflows.argoproj.io/workflow", "tekton.dev/pipelineRun"];
/// Records are many, and outlive what their authors can delete.
const MAX_SPEC_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub(crate) namespace: String,
    pub(crate) job: Job,
    pub(crate) course: Course,
    /// For a kind whose status keeps no course: the phase that it is in. `course` then has only its submission.
    pub(crate) present: Option<Transition>,
    pub(crate) labels: Labels,
    pub(crate) audience: Audience,
    /// Since when it has waited for its pods to start.
    pub(crate) pending_since: Option<Time>,
}

impl Sighting {
    pub(crate) fn of(
        kind: Kind,
        object: &Value,
        retention: &Retention,
        keys: &JobKeys,
    ) -> Option<Self> {
        let course = Course::of(kind, object);
        let pending_since = match kind {
            Kind::Task => Status::of(object).queued_at,
            _ => course.phases.last().map(|last| last.time),
        };
        let pending_since = pending_since.filter(|_| course.phase == Phase::Queued);
        let workload = workload(kind, object, retention);
        Some(Self { pending_since, ..Self::new(kind.name(), object, workload, course, keys)? })
    }

    /// `None` for one that has no history of its own. Of Kubernetes' kinds, only gangs and the
    /// Jobs that name berth have one.
    pub fn of_workload(
        kind: &WorkloadKind,
        object: &Value,
        retention: &Retention,
        keys: &JobKeys,
    ) -> Option<Self> {
        let (kinds, metadata) = (&retention.kinds, Metadata::of(object).ok()?);
        let scheduler = object["spec"]["template"]["spec"]["schedulerName"].as_str();
        let is_wanted = match &*kind.title {
            // The controller follows the first two itself.
            "PyTorchJob" | "TFJob" | "CronJob" => false,
            "Job" if kinds.answers_to(scheduler.unwrap_or_default()) => true,
            _ => !kind.is_native() || kinds.outline(kind, object).is_gang_by_itself(),
        };
        if !is_wanted || kinds.is_a_part(&metadata) {
            return None;
        }
        let workload = workload_of_largest_role(kind, object, retention).unwrap_or_default();
        let course = Course::submitted(object);
        let sighting = Self::new(&kind.title, object, workload, course, keys)?;
        Some(Self { present: Some(present_phase(object)), ..sighting })
    }

    fn new(
        kind: &str,
        object: &Value,
        workload: String,
        course: Course,
        keys: &JobKeys,
    ) -> Option<Self> {
        let (metadata, spec) = (Metadata::of(object).ok()?, &object["spec"]);
        let value_of = |key: &String| metadata.labels.get(key).or(metadata.annotations.get(key));
        let user = given(&spec["user"])
            .or(given(&object["metadata"]["annotations"][USER_ANNOTATION]))
            .or(keys.user.iter().find_map(value_of).cloned())
            .unwrap_or_default();
        let parent =
            items(&object["metadata"]["ownerReferences"]).next().map(|owner| text(&owner["name"]));
        let usual = WORKFLOW_LABELS.iter().find_map(|key| metadata.labels.get(*key));
        let named = keys.workflow.iter().find_map(value_of).or(usual);
        let workflow = named.map(|name| format!("{name:.253}")).or(parent);
        Some(Self {
            namespace: metadata.namespace().to_owned(),
            audience: Audience::read(&metadata, &user, &keys.owners).0,
            pending_since: None,
            present: None,
            job: Job {
                kind: kind.into(),
                aliases: metadata
                    .annotations
                    .get(ALIASES_ANNOTATION)
                    .iter()
                    .flat_map(|all| all.lines())
                    .take(2)
                    .map(|each| format!("{each:.1000}"))
                    .collect(),
                user: format!("{user:.253}"),
                workflow: workflow.unwrap_or_default(),
                workload,
                created_at: Time::of(&object["metadata"]["creationTimestamp"]).unwrap_or_default(),
                spec: kept(spec),
                name: metadata.name,
                uid: metadata.uid,
            },
            labels: metadata.labels,
            course,
        })
    }
}

/// The spec, with its long texts cut if need be.
fn kept(spec: &Value) -> Value {
    fn cut(json: &Value) -> Value {
        match json {
            Value::String(text) if text.len() > 256 => format!("{text:.256}…").into(),
            Value::Array(items) => items.iter().map(cut).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (key, cut(value))).collect(),
            other => other.clone(),
        }
    }
    let fits = |json: &Value| {
        json.is_object()
            && json.to_string().len() <= MAX_SPEC_BYTES
            && check_depth(&json!([[json]])).is_ok()
    };
    if fits(spec) { spec.clone() } else { Some(cut(spec)).filter(fits).unwrap_or(json!({})) }
}

fn workload(kind: Kind, object: &Value, retention: &Retention) -> String {
    let (own, spec) = (&object["metadata"], &object["spec"]);
    let roles = ["pytorchReplicaSpecs", "tfReplicaSpecs"]
        .into_iter()
        .filter_map(|field| spec[field].as_object());
    let template = &roles.flat_map(|each| each.values()).next().unwrap_or(spec)["template"];
    let mut labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    if kind == Kind::Task {
        labels.entry(WORKLOAD_LABEL).or_insert(own["labels"][WORKLOAD_LABEL].clone());
    }
    let pod =
        json!({"labels": labels, "ownerReferences": [{"kind": kind.name(), "name": own["name"]}]});
    retention.workload(&decode(&pod).unwrap_or_default())
}

/// The name of the usage profile that its owners hear advice for.
fn workload_of_largest_role(
    kind: &WorkloadKind,
    object: &Value,
    retention: &Retention,
) -> Option<String> {
    let roles = kind.blueprint(object).ok()?.roles;
    let mut pod = roles.iter().max_by_key(|role| role.count)?.pod(0)["metadata"].take();
    if pod["ownerReferences"].is_null() {
        let owner = json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": object["metadata"]["name"]});
        pod["ownerReferences"] = json!([owner]);
    }
    Some(retention.workload(&decode(&pod).ok()?))
}
