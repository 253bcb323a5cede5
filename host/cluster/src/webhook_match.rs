//! A scope as the fields of a webhook, with the requests that never reach berth.

use std::collections::BTreeMap;

use berth_admission::webhook::{NODES_GROUP, Phase};
use berth_objects::GPUS_ANNOTATION;
use berth_policy_kinds::Operation;
use serde_json::{Value, json};

use crate::webhook_scope::Scope;

/// What no policy may stand in the way of.
pub(crate) struct Exemptions<'a> {
    pub namespaces: &'a [String],
    pub system_namespace: &'a str,
    /// The chart's, after which its Service and its cluster roles are named.
    pub release: &'a str,
}

impl Scope {
    /// Sets all of a webhook that says which requests reach it, and what happens while it does not answer.
    pub fn write_to(&self, webhook: &mut Value, phase: Phase, exemptions: &Exemptions) {
        webhook["rules"] = self.rules(phase);
        webhook["namespaceSelector"] = self.namespace_selector(exemptions.namespaces);
        webhook["objectSelector"] = json!({"matchExpressions": self.of_object});
        webhook["failurePolicy"] = if self.fails_closed { "Fail" } else { "Ignore" }.into();
        let own = self
            .exempting_conditions(phase, exemptions)
            .into_iter()
            .map(|(name, text)| (name.to_owned(), text));
        let of_policy = (1..)
            .zip(&self.conditions)
            .map(|(number, text)| (format!("policy-{number}"), text.clone()));
        let all = own
            .chain(of_policy)
            .map(|(name, expression)| json!({"name": name, "expression": expression}));
        webhook["matchConditions"] = all.collect();
    }

    fn rules(&self, phase: Phase) -> Value {
        let mut by_resource: BTreeMap<_, Vec<Operation>> = BTreeMap::new();
        for each in &self.targets {
            by_resource
                .entry((&each.group, &each.version, &each.plural))
                .or_default()
                .push(each.operation);
        }
        let rules = by_resource.into_iter().map(|((group, version, plural), operations)| {
            let mut resources = vec![plural.as_str()];
            if self.writes_pods() && operations.contains(&Operation::Update) {
                resources.push("pods/ephemeralcontainers");
                resources.extend((phase == Phase::Validate).then_some("pods/resize"));
            }
            json!({
                "apiGroups": [group],
                "apiVersions": [version],
                "operations": operations,
                "resources": resources,
            })
        });
        rules.collect()
    }

    fn exempting_conditions(
        &self,
        phase: Phase,
        exemptions: &Exemptions,
    ) -> Vec<(&'static str, String)> {
        let not_a_kubelet = format!(
            "!has(request.userInfo.groups) || !('{NODES_GROUP}' in request.userInfo.groups)"
        );
        let mut all = vec![("not-a-kubelet", not_a_kubelet)];
        if self.writes_pods() {
            let sees_updates = self.targets.iter().any(|each| each.operation == Operation::Update);
            let matters = match phase {
                Phase::Mutate => changes_an_image,
                Phase::Validate if self.sees_every_pod_update => does_more_than_finalize,
                Phase::Validate => changes_a_pod_much,
            };
            all.extend(sees_updates.then(|| ("needs-berth", matters())));
            return all;
        }
        let Exemptions { system_namespace, release: name, .. } = exemptions;
        let user = "request.userInfo.?username.orValue('')";
        let mut not_berth =
            format!("!{user}.startsWith('system:serviceaccount:{system_namespace}:')");
        // An array's elements have parameters that the array has not, so each must be validated.
        if phase == Phase::Validate && self.targets.iter().any(|each| each.plural == "tasks") {
            not_berth += " || (request.kind.kind == 'Task' && request.operation == 'CREATE')";
        }
        all.push(("not-berth", not_berth));
        all.push(("not-only-a-finalizer", does_more_than_finalize()));
        let has_group = |group: &str| self.targets.iter().any(|each| each.group == group);
        let object = "request.?name.orValue('')";
        if has_group("apiextensions.k8s.io") {
            all.push(("not-a-kind-of-berths", format!("request.kind.kind != 'CustomResourceDefinition' || !{object}.endsWith('.berth.dev')")));
        }
        if has_group("rbac.authorization.k8s.io") {
            let is_berths = format!("{object} in ['{name}', '{name}-view', '{name}-dashboard']");
            all.push((
                "not-a-role-of-berths",
                format!("!request.kind.kind.startsWith('ClusterRole') || !({is_berths})"),
            ));
        }
        // A new node takes no pod of berth's until Kubernetes' controllers have lifted its taints.
        if self.targets.iter().any(|each| each.group.is_empty() && each.plural == "nodes") {
            let is_a_controller = format!(
                "{user} == 'system:kube-controller-manager' || {user}.startsWith('system:serviceaccount:kube-system:')"
            );
            all.push((
                "not-a-node-controller",
                format!("request.kind.kind != 'Node' || !({is_a_controller})"),
            ));
        }
        all
    }
}

/// Whether a path of optional fields leads to different values in the two objects.
fn differs(path: &str, absent: &str) -> String {
    format!("object.{path}.orValue({absent}) != oldObject.{path}.orValue({absent})")
}

/// A patch can change nothing else in a pod's update.
fn changes_an_image() -> String {
    let images = |pod: &str, list: &str| {
        format!("{pod}.spec.?{list}.orValue([]).map(each, each.?image.orValue(''))")
    };
    let lists = ["containers", "initContainers", "ephemeralContainers"]
        .map(|list| format!("{} != {}", images("object", list), images("oldObject", list)));
    format!("request.operation == 'CREATE' || {}", lists.join(" || "))
}

/// Removing a finalizer must work while berth is down.
fn changes_a_pod_much() -> String {
    let labels = differs("metadata.?labels", "{}");
    let gpus = differs(&format!("metadata.?annotations[?'{GPUS_ANNOTATION}']"), "''");
    format!("request.operation == 'CREATE' || object.spec != oldObject.spec || {labels} || {gpus}")
}

/// An object that breaks a rule must still be able to go, but not to change on its way out.
fn does_more_than_finalize() -> String {
    let (labels, annotations) =
        (differs("metadata.?labels", "{}"), differs("metadata.?annotations", "{}"));
    let body = "size(object) != size(oldObject) || object.exists(field, field != 'metadata' && object[?field] != oldObject[?field])";
    format!(
        "request.operation != 'UPDATE' || !has(oldObject.metadata.deletionTimestamp) || {body} || {labels} || {annotations}"
    )
}
