//! The record of why a pod went where it did, or why it waits.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// A policy and the plugin that it ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyRef {
    /// `name`, or `namespace/name` for a team's policy.
    pub policy: Arc<str>,
    /// Empty while the policy has no plugin loaded.
    pub sha256: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    /// Why the pod waits. `None` once it is placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether the pod waits for something that one more node could give it.
    #[serde(skip)]
    pub lacks_a_node: bool,
    /// How many nodes there were.
    pub nodes: usize,
    /// Each node is counted once, under the first rule or policy that removed it.
    pub removed: Vec<Removal>,
    /// The chosen node, then the runners-up.
    pub best: Vec<NodeScore>,
    pub policies: Vec<Consulted>,
    /// Those of its claims, each as `driver/pool/device`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    /// From when the room that is held for it will be free, by the time limits of the pods there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_from: Option<Timestamp>,
    /// By how many milliseconds a policy has put it back in its line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delayed_by: Option<u64>,
    /// The moves of running pods that would make room for it, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<String>,
    /// The name of the member of its gang that found no node, if the members differ. The nodes that
    /// are `removed` are those of that member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub reason: String,
    /// `None` for a hard rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Arc<str>>,
    pub nodes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeScore {
    pub node: String,
    pub total: f64,
    pub scores: Vec<ScorePart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScorePart {
    /// A policy's name, or one of the host's own scores in parentheses.
    pub by: Arc<str>,
    pub score: f64,
    pub weight: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consulted {
    #[serde(flatten)]
    pub by: PolicyRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Explanation {
    /// The familiar "0/12 nodes are available: …".
    pub(crate) fn no_nodes_available(&self) -> String {
        if self.nodes == 0 {
            return "no nodes available to schedule pods".into();
        }
        let describe = |Removal { reason, policy, nodes }: &Removal| match policy {
            Some(policy) => format!("{nodes} node(s) refused by policy {policy}: {reason}"),
            None => format!("{nodes} {reason}"),
        };
        let causes: Vec<String> = self.removed.iter().map(describe).collect();
        format!("0/{} nodes are available: {}.", self.nodes, causes.join(", "))
    }
}
