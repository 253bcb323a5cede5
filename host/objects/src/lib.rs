//! The edge where Kubernetes' objects become checked, typed values, and what every kind shares.
//!
//! Objects stay JSON, so that fields berth does not know survive. The types here are views of the
//! fields that it reads.

mod budget;
mod built_in;
mod condition;
mod decimal;
mod decode;
mod defaults;
pub mod devices;
mod estimate;
mod field;
pub mod json;
mod kind;
mod limits;
mod meta;
mod network;
pub mod newer;
mod node;
mod pod;
mod pod_group;
mod priority;
mod queue_name;
pub mod schema;
pub mod storage;
mod time;
mod topology;
mod usual_defaults;

pub use berth_engine::{GPU_RESOURCE, Namespaces};
pub use budget::disruption_budget;
pub use built_in::{BuiltInKind, group_and_version, usual_plural};
pub use condition::Condition;
pub use decimal::Decimal;
pub use decode::{FieldError, MAX_DEPTH, check_depth, decode, misspelling_of};
pub use defaults::{Defaults, RuntimeClass};
pub use estimate::{ESTIMATE_LABEL, Estimate};
pub use field::Field;
pub use kind::{Kind, READINGS};
pub use limits::{Limits, NamespaceLimits, Range, in_namespace};
pub use meta::{LabelSelector, Metadata, Owner, check_label, check_name, is_key};
pub use network::{HYPER_NODE_API_VERSION, HyperNode, HyperNodes, NetworkTopology};
pub use node::{
    GPU_MODEL_LABEL, MANAGED_GPUS_LABEL, RESERVED_TAINT, is_doubly_managed, live_node,
    machine_node, parse_node,
};
pub use pod::{
    ABANDONED_ANNOTATION, ADMISSION_ANNOTATION, ASKED_ANNOTATION, CHANGED_BY_ANNOTATION, Container,
    ContainerRole, DaemonSet, DaemonSets, EXPLANATION_ANNOTATION, EndedPod, EndedRun,
    FLAGS_ANNOTATION, GANG_ANNOTATION, GANG_SIZE_ANNOTATION, GANG_START_ANNOTATION,
    GPU_INDICES_ANNOTATION, GPU_SLOTS_ANNOTATION, GPUS_ANNOTATION, GangSize, GroupFields,
    HOLDER_LABEL, HeldGpu, Holder, HolderState, LivePod, MAX_GANG_SIZE, MIRROR_ANNOTATION,
    NODES_ANNOTATION, OWN_REQUEST_PREFIX, PROVISIONING_REQUEST_ANNOTATION, PodView, Qos,
    Quantities, REQUESTER_ANNOTATION, REQUESTER_PROOF_ANNOTATION, RESIZE_ANNOTATION,
    ROLE_ANNOTATION, ROLE_SIZE_ANNOTATION, Requirements, RestartPolicy, SIDECARS_ANNOTATION,
    STAMP_ANNOTATION, Sighting, TERMINATION_LOG_VARIABLE, TIME_LIMIT_ANNOTATION, VOLCANO_TASK_KEY,
    WORK_FOLDER_VARIABLE, ZONES_ANNOTATION, add_volumes, amount_of, amounts_of,
    deadline_of_workload, gang_start, has_ended, is_a_gpu_uuid, is_in_thousandths, literal,
    membership, movable_mark, parse_gpus, pod_status, pod_trouble, why_it_waits, written_amount,
    written_amounts,
};
pub use pod_group::{PodGroup, PodGroupApi, add_subgroups};
pub use priority::{PriorityClass, PriorityClasses};
pub use time::{Time, duration, rough_duration, rounded_duration};
pub use topology::{
    PREFERRED_TOPOLOGY_ANNOTATION, REQUIRED_TOPOLOGY_ANNOTATION, WHOLE_GANG_ANNOTATIONS,
    topology_rules,
};
pub use usual_defaults::add_usual_defaults;

/// The group and version of berth's own resources.
pub const API_VERSION: &str = "berth.dev/v1";

/// Where berth keeps its own objects, unless a flag says otherwise.
pub const DEFAULT_SYSTEM_NAMESPACE: &str = "berth-system";

pub const DEFAULT_NAMESPACE: &str = "default";
