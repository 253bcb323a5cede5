//! The admission hooks, and conveniences on what they see.

use serde_json::Value;

use crate::{
    Amount, Bounds, Change, Container, ContainerRole, Context, History, Labels, Plugin, Quantity,
    Requester, Requirements, Review, Sizing, Verdict,
};

/// Adds to a pod.
pub trait Inject: Plugin {
    /// Returns the changes to make. An error refuses the pod.
    fn inject(&self, review: &Review) -> Result<Vec<Change>, String>;
}

/// Sets requests and limits.
pub trait Size: Plugin {
    /// Returns new amounts for some of the containers. An error refuses the pod.
    fn size(
        &self,
        review: &Review,
        usage: &[History],
        bounds: &Bounds,
    ) -> Result<Vec<Sizing>, String>;
}

/// Judges a pod after every change.
pub trait Validate: Plugin {
    /// Allows, warns or refuses.
    fn validate(&self, review: &Review) -> Verdict;
}

impl Review {
    /// The whole Pod object.
    pub fn pod(&self) -> Value {
        serde_json::from_str(&self.pod_json).expect("the host sends valid JSON")
    }

    /// The value of one of the pod's labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        crate::find(&self.labels, key)
    }

    /// The value of one of the pod's annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        crate::find(&self.annotations, key)
    }

    /// The value of one of the namespace's labels.
    pub fn namespace_label(&self, key: &str) -> Option<&str> {
        crate::find(&self.namespace_labels, key)
    }

    /// The review of a Pod object, for tests. Panics on a malformed quantity.
    pub fn of(pod: &Value) -> Self {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let list = |field: &str| spec[field].as_array().into_iter().flatten();
        let init = list("initContainers").map(|json| match json["restartPolicy"].as_str() {
            Some("Always") => container(json, ContainerRole::Sidecar),
            _ => container(json, ContainerRole::Init),
        });
        let apps = list("containers").map(|json| container(json, ContainerRole::App));
        Self {
            context: Context { time: 0, seed: 0 },
            namespace: metadata["namespace"].as_str().unwrap_or("default").into(),
            namespace_labels: Vec::new(),
            name: text(&metadata["name"]),
            workload: format!("Pod/{}", text(&metadata["name"])),
            labels: pairs(&metadata["labels"]),
            annotations: pairs(&metadata["annotations"]),
            containers: init.chain(apps).collect(),
            pod_resources: requirements(&spec["resources"]),
            pod_json: pod.to_string(),
            requester: Requester { name: "test".into(), groups: Vec::new() },
            dry_run: false,
        }
    }
}

impl Requirements {
    /// The request for a resource, if one is written; millicores for `cpu`.
    pub fn request(&self, resource: &str) -> Option<u64> {
        crate::amount_of(&self.requests, resource)
    }

    /// The limit for a resource, if one is written; millicores for `cpu`.
    pub fn limit(&self, resource: &str) -> Option<u64> {
        crate::amount_of(&self.limits, resource)
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Bounds {
    fn default() -> Self {
        Self { min: Vec::new(), max: Vec::new(), max_ratio: Vec::new(), largest_node: Vec::new() }
    }
}

fn text(json: &Value) -> String {
    json.as_str().unwrap_or_default().into()
}

fn pairs(json: &Value) -> Labels {
    json.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}

fn container(json: &Value, role: ContainerRole) -> Container {
    let resources = requirements(&json["resources"]);
    Container { name: text(&json["name"]), image: text(&json["image"]), role, resources }
}

fn requirements(json: &Value) -> Requirements {
    let amounts = |field: &str| {
        let amount = |(name, value): (&String, &Value)| {
            let quantity: Quantity = serde_json::from_value(value.clone()).expect("a quantity");
            Amount { name: name.clone(), value: quantity.amount(name) }
        };
        json[field].as_object().into_iter().flatten().map(amount).collect()
    };
    Requirements { requests: amounts("requests"), limits: amounts("limits") }
}
