//! The kinds that a resource's name can stand for.

use berth_objects::json::text;
use berth_objects::{API_VERSION, BuiltInKind, Kind};
use berth_policy_kinds::Policy;
use serde_json::json;

use crate::foreign::Foreign;

pub(super) struct KnownKind {
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

/// Kubernetes' own, and those of the CustomResourceDefinitions in the input.
pub(super) struct KnownKinds(Vec<KnownKind>);

impl KnownKinds {
    pub fn read(all: &mut [Foreign]) -> Self {
        let mut kinds = Vec::new();
        for own in BuiltInKind::all() {
            kinds.push(KnownKind {
                group: own.group.into(),
                kind: own.kind.into(),
                plural: own.plural(),
                is_namespaced: own.is_namespaced,
            });
        }
        let has_policies = all.iter().any(|own| own.is(super::GROUP, super::POLICY));
        for definition in all {
            if has_policies && definition.is("apiextensions.k8s.io", "CustomResourceDefinition") {
                let spec = &definition.use_whole()["spec"];
                kinds.push(KnownKind {
                    group: text(&spec["group"]),
                    kind: text(&spec["names"]["kind"]),
                    plural: text(&spec["names"]["plural"]),
                    is_namespaced: spec["scope"] != "Cluster",
                });
            }
        }
        Self(kinds)
    }

    pub fn iter(&self) -> impl Iterator<Item = &KnownKind> {
        self.0.iter()
    }
}

impl KnownKind {
    /// Some kinds are closed to policies.
    pub fn can_be_matched(&self) -> bool {
        let trial = json!({
            "apiVersion": API_VERSION,
            "kind": Kind::ClusterPolicy.name(),
            "metadata": {"name": "trial"},
            "spec": {
                "plugin": {"bundled": "cel"},
                "match": {"kinds": [{"group": self.group, "kind": self.kind}]},
            },
        });
        Policy::parse(Kind::ClusterPolicy, &trial).is_ok()
    }
}
