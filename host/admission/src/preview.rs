//! What admission would do to the workloads and other objects in some manifests.

use std::collections::HashSet;

use berth_files::{Input, Skipped};
use berth_objects::{FieldError, Kind};
use berth_task_kinds::task::Task;
use serde::Serialize;
use serde_json::Value;

use crate::resize::RunningPod;
use crate::{Admission, Admitted, HookStep, workloads_after};
use berth_policy_kinds::Resize;

/// A Kubernetes-style list of the admitted pods. Its JSON form is a public interface.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    api_version: &'static str,
    kind: &'static str,
    pub items: Vec<Value>,
    pub refused: Vec<Refused>,
    /// Admitted or not, in the order of the input.
    pub workloads: Vec<PreviewOutcome>,
    /// Those that are no pods, and whose kind some policy names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<ObjectOutcome>,
    pub warnings: Vec<String>,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Name {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// For an operator's workload, which is admitted role by role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Refused {
    #[serde(flatten)]
    pub workload: Name,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct PreviewOutcome {
    #[serde(flatten)]
    pub workload: Name,
    pub admitted: bool,
    pub steps: Vec<HookStep>,
}

#[derive(Debug, Serialize)]
pub struct ObjectOutcome {
    #[serde(flatten)]
    pub outcome: PreviewOutcome,
    /// As it would be stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Value>,
}

impl Preview {
    /// Notes the warnings and any refusal, and returns the object if it is admitted.
    fn conclude(&mut self, name: Name, admitted: Admitted) -> (PreviewOutcome, Option<Value>) {
        let warnings =
            admitted.warnings().map(|warning| format!("{}/{}: {warning}", name.kind, name.name));
        self.warnings.extend(warnings);
        let refusal = admitted.refusal();
        let outcome = PreviewOutcome {
            workload: name.clone(),
            admitted: refusal.is_none(),
            steps: admitted.steps,
        };
        let object = refusal.is_none().then_some(admitted.object);
        self.refused.extend(refusal.map(|reason| Refused { workload: name, reason }));
        (outcome, object)
    }

    /// For one that gets no pods.
    pub fn refuse(&mut self, task: &Task, reason: String) {
        let workload = Name {
            kind: Kind::Task.name().into(),
            role: None,
            namespace: task.namespace.clone(),
            name: task.name.clone(),
        };
        self.refused.push(Refused { workload, reason });
    }
}

impl Admission<'_> {
    /// With what a daemon would resize it to while it runs, as advice.
    fn admit_stored(&self, pod: Value) -> Result<Admitted, FieldError> {
        let resizes =
            self.policies.iter().any(|active| active.policy.spec.resize == Resize::InPlace);
        let running = resizes.then(|| RunningPod::of(pod.clone())).flatten();
        let resizings = running.map(|own| self.resizings(&own)).unwrap_or_default();
        let mut admitted = self.admit(pod)?;
        if !resizings.is_empty() {
            let advice = resizings.iter().flat_map(|each| each.lines("would resize")).collect();
            admitted.steps.push(HookStep { advice, ..HookStep::by_berth("resize") });
        }
        Ok(admitted)
    }

    /// An object in one of the `exempt` namespaces passes as it is.
    pub fn preview(&self, input: &Input, exempt: &[String]) -> Result<Preview, FieldError> {
        let mut preview = Preview {
            api_version: "v1",
            kind: "List",
            items: Vec::new(),
            refused: Vec::new(),
            workloads: Vec::new(),
            objects: Vec::new(),
            warnings: input.warnings.clone(),
            skipped: input.skipped.clone(),
        };
        let objects = self.admit_objects(input, exempt)?;
        let workloads = workloads_after(input, &objects)?;
        let judged = HashSet::<String>::from_iter(objects.iter().map(Admitted::workload));
        // A skipped kind may come with its group, as in `Job of batch.volcano.sh/v1alpha1`.
        let title = |each: &Skipped| {
            format!("{}/{}", each.kind.split(' ').next().unwrap_or_default(), each.name)
        };
        preview.skipped.retain(|each| !judged.contains(&title(each)));
        for admitted in objects {
            let name = Name {
                kind: admitted.request.kind.clone(),
                role: None,
                namespace: admitted.namespace().into(),
                name: admitted.view.metadata.name_or_prefix().into(),
            };
            let (outcome, object) = preview.conclude(name, admitted);
            preview.objects.push(ObjectOutcome { outcome, object });
        }
        for each in workloads.iter() {
            let name = Name {
                kind: each.kind_names().0.into(),
                role: each.role().map(|role| role.name.clone()),
                namespace: each.namespace().into(),
                name: each.name().into(),
            };
            let admitted = if exempt.contains(&name.namespace) {
                Admitted::checked(each.pod().into_owned())?
            } else if each.is_stored() {
                self.admit_stored(each.pod().into_owned())?
            } else {
                self.create(each.pod().into_owned(), input)?
            };
            let (outcome, pod) = preview.conclude(name, admitted);
            preview.workloads.push(outcome);
            preview.items.extend(pod);
        }
        Ok(preview)
    }
}
