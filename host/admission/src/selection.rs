//! Whether a policy acts on a request.

use berth_engine::Labels;
use berth_objects::{Time, decode};
use berth_policy::ActivePolicy;
use berth_policy_kinds::{KindRule, Policy};

use crate::cluster_state::Namespace;
use crate::{Admission, Admitted, object_review};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Selection {
    Selected,
    /// By the PolicyException of this name.
    Excepted(String),
    /// A condition gave an error, so the policy's `failurePolicy` decides.
    Undecided(String),
}

impl Admission<'_> {
    /// `None` if the policy does not match the request.
    pub(crate) fn select(
        &self,
        active: &ActivePolicy,
        admitted: &Admitted,
        namespace: &Namespace,
    ) -> Option<Selection> {
        if !admitted.is_within(&active.policy, &namespace.labels) {
            return None;
        }
        let meets_conditions = if active.policy.spec.selectors.conditions.is_empty() {
            Ok(true)
        } else {
            let [object, old] = object_review::objects(admitted);
            active.meets_conditions([object, old, &object_review::request(self, admitted)])
        };
        let exception = namespace.exceptions.iter().find(|(_, each)| {
            each.covers(
                &active.reference.policy,
                &admitted.request.kind,
                &admitted.view.metadata,
                Time(self.time),
            )
        });
        match (meets_conditions, exception) {
            (Ok(false), _) => None,
            (_, Some((name, _))) => Some(Selection::Excepted(name.clone())),
            (Err(problem), None) => Some(Selection::Undecided(problem)),
            (Ok(true), None) => Some(Selection::Selected),
        }
    }
}

impl Admitted {
    /// Whether the policy's kinds and selectors take it in, as a webhook's would.
    pub fn is_within(&self, policy: &Policy, namespace_labels: &Labels) -> bool {
        let (selectors, request) = (&policy.spec.selectors, &self.request);
        if !selectors.names(&request.group, &request.kind, request.operation)
            || !policy.reaches(self.namespace())
        {
            return false;
        }
        // Another policy may have had the API server send the same object in another version.
        let sent_as = request.details["kind"]["version"].as_str();
        let is_in_another_version = |rule: &KindRule| {
            rule.version.as_deref().zip(sent_as).is_some_and(|(own, sent)| own != sent)
        };
        let mut of_its_kind = selectors
            .kinds
            .iter()
            .filter(|rule| rule.group == request.group && rule.kind == request.kind);
        if !selectors.kinds.is_empty()
            && !request.is_for("Pod")
            && of_its_kind.all(is_in_another_version)
        {
            return false;
        }
        let labels = &self.view.metadata.labels;
        let is_in_a_selected_namespace = if request.is_for("Namespace") {
            selectors.namespace_selector.matches(labels)
        } else {
            !request.is_namespaced || selectors.namespace_selector.matches(namespace_labels)
        };
        // Otherwise an update could shed a policy together with the label.
        let was_selected = || {
            let old: Option<Labels> =
                decode(&request.old["metadata"]["labels"]).unwrap_or_default();
            !request.old.is_null() && selectors.object_selector.matches(&old.unwrap_or_default())
        };
        is_in_a_selected_namespace
            && (!request.is_for("Pod") || selectors.pod_selector.matches(labels))
            && (selectors.object_selector.matches(labels) || was_selected())
    }
}
