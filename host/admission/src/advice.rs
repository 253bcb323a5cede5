//! What the sizing policies would give a workload's next run.

use std::sync::Arc;

use berth_policy_kinds::usage::{Advice, UsageProfile};
use berth_sandbox::Hook;
use serde_json::{Value, json};

use crate::hook_run::HookRun;
use crate::{Admission, Admitted};

impl Admission<'_> {
    /// The plugins see a pod with the profile's labels, containers and amounts, and nothing else.
    /// An error names the policy that refused it or failed.
    pub fn advise(&self, profile: &Arc<UsageProfile>) -> Result<Advice, String> {
        let containers = profile
            .containers
            .iter()
            .map(|each| json!({"name": each.name, "resources": each.asked}));
        let mut metadata = json!({"name": profile.name, "namespace": profile.namespace, "labels": profile.pod_labels});
        if let Some((kind, name)) =
            profile.workload.split_once('/').filter(|_| !profile.workload.contains('='))
        {
            metadata["ownerReferences"] = json!([{"kind": kind, "name": name}]);
        }
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": Value::from_iter(containers)}});
        let mut admitted = Admitted::as_is(pod).map_err(|error| error.to_string())?;
        HookRun {
            trial: Some(profile.clone()),
            enforces_all: true,
            ..HookRun::new(self, &mut admitted)
        }
        .run(&[Hook::Size]);
        if let Some(refusal) = admitted.refusal() {
            return Err(refusal);
        }
        let answered = admitted.steps.iter().filter(|step| step.failure.is_none());
        let policies: Vec<String> = answered.map(|step| step.by.policy.to_string()).collect();
        let containers = admitted.view.containers().filter(|_| !policies.is_empty());
        Ok(Advice {
            advised: containers
                .map(|(_, each)| (each.name.clone(), each.resources.clone()))
                .collect(),
            policies,
        })
    }
}
