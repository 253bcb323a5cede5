//! Admits the objects in some manifests that are no pods, before their pods are made.

use std::borrow::Cow;
use std::collections::HashMap;

use berth_files::{Input, Workload};
use berth_objects::{FieldError, add_usual_defaults};

use crate::{Admission, Admitted, Request, Stage};

impl Admission<'_> {
    pub fn admit_object(&self, mut admitted: Admitted) -> Admitted {
        self.run(Stage::Both, &mut admitted);
        admitted
    }

    /// Those of a kind that some policy names. One in an `exempt` namespace is left out.
    pub fn admit_objects(
        &self,
        input: &Input,
        exempt: &[String],
    ) -> Result<Vec<Admitted>, FieldError> {
        let mut all = Vec::new();
        for object in &input.objects {
            let request = Request::creating(object);
            let mut selectors = self.policies.iter().map(|active| &active.policy.spec.selectors);
            if !selectors.any(|own| own.names(&request.group, &request.kind, request.operation)) {
                continue;
            }
            let name = format!(
                "{}/{}",
                request.kind,
                object["metadata"]["name"].as_str().unwrap_or_default()
            );
            let admitted = Admitted::of_manifest(object.clone(), request)
                .map_err(|error| FieldError::new(name, error.to_string()))?;
            if !exempt.iter().any(|namespace| namespace == admitted.namespace()) {
                all.push(self.admit_object(admitted));
            }
        }
        Ok(all)
    }
}

impl Admitted {
    /// As the API server would show it to a webhook, as far as that is known without one.
    pub fn of_manifest(
        mut object: serde_json::Value,
        mut request: Request,
    ) -> Result<Self, FieldError> {
        for each in
            [&mut object, &mut request.old].into_iter().filter(|each| each["metadata"].is_object())
        {
            add_usual_defaults(each);
            if request.is_namespaced && each["metadata"]["namespace"].is_null() {
                each["metadata"]["namespace"] = berth_objects::DEFAULT_NAMESPACE.into();
            }
        }
        Self::new(object, request)
    }
}

/// The input's workloads once their own objects are admitted. One that is refused makes no pods,
/// and one that is changed makes them from its new templates.
pub fn workloads_after<'a>(
    input: &'a Input,
    objects: &[Admitted],
) -> Result<Cow<'a, [Workload]>, FieldError> {
    let mut replacements = HashMap::new();
    for admitted in objects {
        let Some(key) = input.workload_key(&admitted.object) else { continue };
        if admitted.refusal().is_some() {
            replacements.insert(key, Vec::new());
        } else if admitted.steps.iter().any(|step| !step.changes.is_empty()) {
            let changed =
                Input::workloads(admitted.object.to_string().as_bytes(), None, input.kinds.clone());
            let invalid = |error| {
                FieldError::new(
                    admitted.workload(),
                    format!("once the policies have changed it, {error}"),
                )
            };
            let new = changed.map_err(invalid)?.workloads;
            // A TrainJob gives no pods without its runtime, so it keeps those that it had.
            if !new.is_empty() {
                replacements.insert(key, new);
            }
        }
    }
    if replacements.is_empty() {
        return Ok(Cow::Borrowed(&input.workloads));
    }
    let mut workloads = Vec::new();
    for each in &input.workloads {
        match replacements.get_mut(&each.key()) {
            // The first of its roles brings them all.
            Some(new) => workloads.append(new),
            None => workloads.push(each.clone()),
        }
    }
    Ok(Cow::Owned(workloads))
}
