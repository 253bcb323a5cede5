//! The fields of a Pod that admission and scheduling read.

mod check;
mod convert;
mod daemons;
mod features;
mod gang;
mod gpus;
mod holder;
mod live;
mod movable;
mod neighbours;
mod notes;
mod requests;
mod sighting;
mod status;
mod time_limit;

use std::collections::BTreeMap;

use berth_engine::{Effect, Labels, Membership, NodeTerm};
use berth_quantity::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode::unless_empty;
use crate::{FieldError, Metadata, check_depth, decode};

pub use self::requests::{
    amount_of, amounts_of, is_in_thousandths, written_amount, written_amounts,
};
pub(crate) use check::check_resource_names;
pub use daemons::{DaemonSet, DaemonSets, MIRROR_ANNOTATION};
pub(crate) use features::FEATURES_FOR_SCHEDULING;
pub(crate) use gang::number_of_pods;
pub use gang::{
    GANG_ANNOTATION, GANG_SIZE_ANNOTATION, GangSize, GroupFields, MAX_GANG_SIZE, ROLE_ANNOTATION,
    ROLE_SIZE_ANNOTATION, VOLCANO_TASK_KEY, gang_start, membership,
};
pub use gpus::{
    GPU_INDICES_ANNOTATION, GPU_SLOTS_ANNOTATION, GPUS_ANNOTATION, HeldGpu, parse_gpus,
};
pub use holder::{HOLDER_LABEL, Holder, HolderState, is_a_gpu_uuid};
pub use live::{LivePod, add_volumes};
pub use movable::movable_mark;
pub use notes::*;
pub use requests::Qos;
pub use sighting::{EndedPod, EndedRun, Sighting, has_ended};
pub use status::{pod_status, pod_trouble};
pub use time_limit::{TIME_LIMIT_ANNOTATION, deadline_of_workload};

pub type Quantities = BTreeMap<String, Quantity>;

/// The sidecars that a pod asks the platform for.
pub const SIDECARS_ANNOTATION: &str = "berth.dev/sidecars";

/// In local mode, the file that stands for a container's `terminationMessagePath`.
pub const TERMINATION_LOG_VARIABLE: &str = "BERTH_TERMINATION_LOG";
/// In local mode, where a pod's containers start unless they name another folder.
pub const WORK_FOLDER_VARIABLE: &str = "BERTH_WORK_FOLDER";

/// Spells a variable's value, or a word of a command, so that nothing in it is expanded.
pub fn literal(text: &str) -> String {
    let doubled = |(at, c): (usize, char)| {
        std::iter::repeat_n(c, 1 + usize::from(c == '$' && text[at + 1..].starts_with(['$', '('])))
    };
    text.char_indices().flat_map(doubled).collect()
}

/// A pod that has passed berth's checks.
#[derive(Clone, Debug, Deserialize)]
pub struct PodView {
    #[serde(default)]
    pub metadata: Metadata,
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    pub resources: Requirements,
    overhead: Quantities,
    volumes: Vec<Named>,
    pub restart_policy: RestartPolicy,
    pub priority: Option<i32>,
    pub priority_class_name: String,
    pub preemption_policy: String,
    pub runtime_class_name: String,
    pub node_name: String,
    pub scheduler_name: String,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<neighbours::Constraint>,
    active_deadline_seconds: Option<i64>,
    termination_grace_period_seconds: Option<i64>,
    host_network: bool,
    host_users: Option<bool>,
    scheduling_gates: Vec<Named>,
    resource_claims: Vec<ResourceClaim>,
    scheduling_group: Option<Box<gang::SchedulingGroup>>,
    workload_ref: Option<Box<gang::WorkloadRef>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum ContainerRole {
    Init,
    Sidecar,
    App,
}

impl ContainerRole {
    /// Whether such a container runs until it is stopped.
    pub fn is_service(self, of_pod: RestartPolicy) -> bool {
        self == Self::Sidecar || (self == Self::App && of_pod == RestartPolicy::Always)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub resources: Requirements,
    restart_policy: Option<RestartPolicy>,
    ports: Vec<Port>,
    env: Vec<Named>,
    volume_mounts: Vec<VolumeMount>,
    restart_policy_rules: Vec<RestartRule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    #[serde(default)]
    bind_mount_options: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct RestartRule {
    action: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceClaim {
    name: String,
    resource_claim_name: Option<String>,
    resource_claim_template_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Requirements {
    /// The container's requests, by resource.
    #[serde(skip_serializing_if = "Quantities::is_empty")]
    #[schemars(with = "crate::schema::Quantities")]
    pub requests: Quantities,
    /// The container's limits, by resource.
    #[serde(skip_serializing_if = "Quantities::is_empty")]
    #[schemars(with = "crate::schema::Quantities")]
    pub limits: Quantities,
}

#[derive(Clone, Debug, Deserialize)]
struct Named {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
    host_port: u16,
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
    pod_affinity: neighbours::Terms,
    pod_anti_affinity: neighbours::Terms,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PreferredTerm>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Deserialize)]
struct PreferredTerm {
    weight: u8,
    preference: NodeTerm,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    #[serde(deserialize_with = "unless_empty")]
    operator: Option<TolerationOperator>,
    value: String,
    #[serde(deserialize_with = "unless_empty")]
    effect: Option<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum TolerationOperator {
    Equal,
    Exists,
    Lt,
    Gt,
}

impl PodView {
    /// Checks everything but the pod's own name and namespace, which a template lacks.
    pub fn parse(pod: &Value) -> Result<Self, FieldError> {
        check_depth(pod)?;
        check::check_indentation(pod)?;
        let view: Self = decode(pod)?;
        view.check()?;
        Ok(view)
    }

    /// What the pod itself says of its gang.
    pub fn membership(&self) -> Result<Option<Membership>, FieldError> {
        let PodSpec { scheduling_group, workload_ref, .. } = &self.spec;
        let fields = GroupFields {
            scheduling_group: scheduling_group.clone(),
            workload_ref: workload_ref.clone(),
        };
        membership(&self.metadata, &fields)
    }

    pub fn resources_mut(&mut self, container: &str) -> Option<&mut Requirements> {
        let mut all = self.spec.containers.iter_mut().chain(&mut self.spec.init_containers);
        all.find(|each| each.name == container).map(|each| &mut each.resources)
    }

    /// Init containers and sidecars in their order, then app containers.
    pub fn containers(&self) -> impl Iterator<Item = (ContainerRole, &Container)> {
        let init =
            self.spec.init_containers.iter().map(|container| match container.restart_policy {
                Some(RestartPolicy::Always) => (ContainerRole::Sidecar, container),
                _ => (ContainerRole::Init, container),
            });
        init.chain(self.spec.containers.iter().map(|container| (ContainerRole::App, container)))
    }
}
