//! What a team's policy may not do to a pod, although the change is valid.

use std::collections::BTreeSet;

use berth_engine::Labels;
use berth_objects::PodView;
use berth_policy::Subject;
use berth_sandbox::{Failure, Hook};
use serde_json::Value;

use crate::json::Problem;
use crate::{Admission, Admitted, inject, review};

pub(crate) struct TeamChange<'a> {
    pub hook: Hook,
    pub before: &'a Admitted,
    pub pod: &'a Value,
    pub view: &'a PodView,
    pub lines: &'a [String],
}

impl TeamChange<'_> {
    pub fn check(&self, admission: &Admission, namespace_labels: &Labels) -> Result<(), Problem> {
        let (before, namespace) = (&self.before.view, self.view.metadata.namespace());
        let platform = admission.policies.iter().filter(|active| active.policy.namespace.is_none());
        for active in platform.filter(|_| self.hook == Hook::Inject) {
            let (policy, name) = (&active.policy, &active.policy.name);
            let [did_match, matches] = [before, self.view]
                .map(|view| policy.matches(namespace, namespace_labels, &view.metadata.labels));
            if did_match != matches {
                return Err(format!("its labels change whether policy {name} applies"));
            }
            // What a pod already has is left alone, so a team could forestall the platform's sidecar.
            let injected = |pod: &Value, view: &PodView| {
                let review = review::review(admission, namespace_labels, pod, view);
                let subject = Subject { hook: Hook::Inject, namespace, workload: &review.workload };
                let lines = active.call_fresh(
                    admission.policies,
                    subject,
                    admission.time,
                    true,
                    |instance| {
                        let changes = instance.inject(review.clone())?.unwrap_or_default();
                        inject::apply(&mut pod.clone(), changes, &[], |_| false)
                            .map(|injected| injected.lines)
                            .map_err(Failure::bad_answer)
                    },
                );
                BTreeSet::from_iter(lines.unwrap_or_default())
            };
            if matches && active.has(Hook::Inject) {
                let (without, with) =
                    (injected(&self.before.pod, before), injected(self.pod, self.view));
                if let Some(lost) = without
                    .difference(&with)
                    .find(|line| !(inject::says_all(line) && self.lines.contains(line)))
                {
                    return Err(format!("it forestalls policy {name}, which would have {lost}"));
                }
            }
        }
        let scheduler = &self.view.spec.scheduler_name;
        let leaves_berth = *scheduler != before.spec.scheduler_name
            && admission.cluster.is_some_and(|own| !own.answers_to(scheduler));
        let has_limits = || {
            let own = admission.surroundings.namespace(namespace);
            own.tenant.has_limits() || !own.limits_above.is_empty()
        };
        if leaves_berth && has_limits() {
            Err("another scheduler would not hold the pod to its tenant's limit".into())
        } else {
            Ok(())
        }
    }
}
