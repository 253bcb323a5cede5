//! What the cluster says of its storage, and the bindings that berth has promised but not yet seen.

use std::collections::BTreeMap;

use crate::{Labels, NodeTerm, Selector};

#[derive(Debug, Default)]
pub struct Storage {
    /// By `namespace/name`.
    pub claims: BTreeMap<String, Claim>,
    pub volumes: BTreeMap<String, Volume>,
    pub classes: BTreeMap<String, StorageClass>,
    pub capacities: BTreeMap<String, Capacity>,
    /// Whether each CSI driver reports its capacity.
    pub drivers: BTreeMap<String, bool>,
    /// How many volumes of each driver a node can attach, by node.
    pub attach_limits: BTreeMap<String, BTreeMap<String, u32>>,
    pub attachments: BTreeMap<String, Attachment>,
    /// By the uid of the pod that they were planned for.
    pub(crate) planned: BTreeMap<String, Vec<ClaimBinding>>,
}

/// What a claim asks of a volume, and what a volume offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    pub class: String,
    pub attributes_class: String,
    pub bytes: u64,
    pub access_modes: Vec<String>,
    pub block: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub uid: String,
    pub traits: Traits,
    pub selector: Selector,
    pub volume: Option<String>,
    /// Whether the volume controller has confirmed `volume`.
    pub bound: bool,
    pub lost: bool,
    pub deleting: bool,
    /// The node that its volume is being provisioned for.
    pub selected_node: Option<String>,
    pub controller_uid: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub labels: Labels,
    pub traits: Traits,
    pub available: bool,
    pub deleting: bool,
    /// The key of the claim that it is reserved for, and that claim's uid if it is known.
    pub claim: Option<(String, String)>,
    pub node_terms: Option<Vec<NodeTerm>>,
    /// Its driver and handle.
    pub csi: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    pub provisioner: String,
    pub waits_for_consumer: bool,
    /// Empty for anywhere.
    pub allowed_topologies: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub class: String,
    /// `None` for no node.
    pub nodes: Option<Selector>,
    pub largest_volume_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    pub node: String,
    pub driver: String,
    pub volume: Option<String>,
}

/// One of a pod's claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRef {
    /// `namespace/name`.
    pub key: String,
    /// Made for this pod, which must then own it.
    pub ephemeral: bool,
}

/// A disk that a pod names itself, and that two pods on a node can share only to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub id: String,
    pub shareable: bool,
}

/// What must be done for a claim before its pod is bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimBinding {
    pub claim: String,
    pub claim_uid: String,
    pub node: String,
    /// The volume to reserve, or `None` to have one provisioned for the node.
    pub volume: Option<String>,
}
