//! A job as the history sees it.

use berth_engine::Labels;
use berth_objects::json::{items, text};
use berth_objects::task::{Phase, Status};
use berth_objects::usage::{Retention, WORKLOAD_LABEL};
use berth_objects::{Kind, Metadata, Time, check_depth, decode};
use serde_json::{Value, json};

use super::{Audience, Course, Job};

/// For the kinds whose spec has no user.
pub const USER_ANNOTATION: &str = "berth.dev/user";
const WORKFLOW_LABELS: [&str; 3] =
    ["berth.dev/workflow", "workflows.argoproj.io/workflow", "tekton.dev/pipelineRun"];
/// A larger spec would leave its record no room.
const MAX_SPEC_BYTES: usize = 768 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sighting {
    pub namespace: String,
    pub job: Job,
    pub course: Course,
    pub labels: Labels,
    pub audience: Audience,
    /// Since when it has waited for its pods to start.
    pub pending_since: Option<Time>,
}

impl Sighting {
    pub fn of(kind: Kind, object: &Value, retention: &Retention) -> Option<Self> {
        let (metadata, spec, course) =
            (Metadata::of(object).ok()?, &object["spec"], Course::of(kind, object));
        let user = spec["user"]
            .as_str()
            .or(object["metadata"]["annotations"][USER_ANNOTATION].as_str())
            .unwrap_or_default();
        let parent =
            items(&object["metadata"]["ownerReferences"]).next().map(|owner| text(&owner["name"]));
        let workflow =
            WORKFLOW_LABELS.iter().find_map(|key| metadata.labels.get(*key).cloned()).or(parent);
        let pending_since = match kind {
            Kind::Task => Status::of(object).queued_at,
            _ => course.phases.last().map(|last| last.time),
        };
        let fits =
            check_depth(&json!([[spec]])).is_ok() && spec.to_string().len() <= MAX_SPEC_BYTES;
        Some(Self {
            namespace: metadata.namespace().to_owned(),
            audience: Audience::read(&metadata, user).0,
            pending_since: pending_since.filter(|_| course.phase == Phase::Queued),
            job: Job {
                kind: kind.name().into(),
                user: format!("{user:.253}"),
                workflow: workflow.unwrap_or_default(),
                workload: workload(kind, object, retention),
                created_at: Time::of(&object["metadata"]["creationTimestamp"]).unwrap_or_default(),
                spec: if fits { spec.clone() } else { json!({}) },
                name: metadata.name,
                uid: metadata.uid,
            },
            labels: metadata.labels,
            course,
        })
    }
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
