//! What a team's policy may not do to an object, although the change is valid.

use std::collections::BTreeSet;

use berth_policy::{ActivePolicy, Subject};
use berth_sandbox::{Failure, Hook};

use crate::cluster_state::Namespace;
use crate::json::Problem;
use crate::selection::Selection;
use crate::templates::{Template, templates_of};
use crate::{Admission, Admitted, inject, review};

pub(crate) struct TeamChange<'a> {
    pub hook: Hook,
    pub before: &'a Admitted,
    pub after: &'a Admitted,
    pub lines: &'a [String],
}

impl TeamChange<'_> {
    pub fn check(&self, admission: &Admission, namespace: &Namespace) -> Result<(), Problem> {
        let platform = admission.policies.iter().filter(|active| active.policy.namespace.is_none());
        for active in platform {
            self.check_against(active, admission, namespace)?;
        }
        if !self.after.writes_a_pod() {
            self.check_templates(admission, namespace)?;
        }
        let [before, after] = [self.before, self.after].map(|each| &each.view.spec);
        let [owners_before, owners] =
            [self.before, self.after].map(|each| &each.object["metadata"]["ownerReferences"]);
        let leaves_berth = after.scheduler_name != before.scheduler_name
            && admission.cluster.is_some_and(|own| !own.answers_to(&after.scheduler_name));
        if leaves_berth && (namespace.tenant.has_limits() || !namespace.limits_above.is_empty()) {
            Err("another scheduler would not hold the pod to its tenant's limit".into())
        } else if after.node_name != before.node_name {
            Err("a team's policy cannot set nodeName, which skips the scheduler".into())
        } else if owners != owners_before {
            Err("a team's policy cannot change an object's owners".into())
        } else {
            Ok(())
        }
    }

    /// What it may not do to a pod, it may not do to a pod's template either.
    fn check_templates(&self, admission: &Admission, namespace: &Namespace) -> Result<(), Problem> {
        let earlier = templates_of(self.before, namespace)?;
        for Template { path, pod } in templates_of(self.after, namespace)? {
            let before = earlier.iter().find(|each| each.path == path);
            let before = before
                .ok_or_else(|| format!("a team's policy cannot add the pod template {path}"))?;
            if before.pod.object != pod.object {
                let change = TeamChange { before: &before.pod, after: &pod, ..*self };
                change
                    .check(admission, namespace)
                    .map_err(|problem| format!("{path}: {problem}"))?;
            }
        }
        Ok(())
    }

    fn check_against(
        &self,
        active: &ActivePolicy,
        admission: &Admission,
        namespace: &Namespace,
    ) -> Result<(), Problem> {
        let name = &active.policy.name;
        let [was, is] =
            [self.before, self.after].map(|each| admission.select(active, each, namespace));
        if was != is {
            let has_same_labels =
                self.before.view.metadata.labels == self.after.view.metadata.labels;
            let cause = if has_same_labels { "it changes" } else { "its labels change" };
            return Err(format!("{cause} whether policy {name} applies"));
        }
        let injects =
            self.hook != Hook::Size && self.after.writes_a_pod() && active.has(Hook::Inject);
        if !injects || is != Some(Selection::Selected) {
            return Ok(());
        }
        // What a pod already has is left alone, so a team could forestall the platform's sidecar.
        let [without, with] =
            [self.before, self.after].map(|pod| injected(active, pod, admission, namespace));
        let is_lost = |line: &&String| !(inject::says_all(line) && self.lines.contains(line));
        match without.difference(&with).find(is_lost) {
            Some(lost) => Err(format!(
                "it forestalls policy {name}, which would have {lost}; a team's policy must not keep a ClusterPolicy from making its changes"
            )),
            None => Ok(()),
        }
    }
}

/// What a policy would inject into the pod.
fn injected(
    active: &ActivePolicy,
    pod: &Admitted,
    admission: &Admission,
    namespace: &Namespace,
) -> BTreeSet<String> {
    let review = review::review(admission, &namespace.labels, &pod.object, &pod.view);
    let subject =
        Subject { hook: Hook::Inject, namespace: pod.namespace(), workload: &review.workload };
    let lines = active.call_fresh(admission.policies, subject, admission.time, true, |instance| {
        let changes = instance.inject(review.clone())?.unwrap_or_default();
        inject::apply(&mut pod.object.clone(), changes, &[], |_| false)
            .map(|injected| injected.lines)
            .map_err(Failure::bad_answer)
    });
    BTreeSet::from_iter(lines.unwrap_or_default())
}
