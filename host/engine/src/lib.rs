//! The scheduler's core: events and the time go in, and decisions with their reasons come out.
//!
//! ```text
//! pods → Workload → queue → planner(Snapshot) → Plan → applier → decisions, evictions
//! ```
//!
//! Nothing here does I/O, reads a clock or waits for a plugin. [`Engine::next`] returns a [`Step`].
//! The caller does what the step says without holding the engine, and hands the result back.

mod affinity;
mod amounts;
mod constraints;
mod devices;
mod diagnosis;
mod disruption;
mod engine;
mod expected;
mod explanation;
mod fair_order;
mod gangs;
mod gpu;
mod image;
mod node;
mod past_runs;
mod places;
mod planner;
mod pod;
mod question;
mod queue;
mod relations;
mod resources;
mod scores;
mod selector;
mod settings;
mod snapshot;
mod storage;
mod table;
mod tenants;
mod time_limit;
mod toleration;
mod topology_rule;
mod workload;

use std::collections::BTreeMap;

pub use affinity::{PodAffinity, PodTerm, Spread};
pub use amounts::Amounts;
pub use berth_selectors::{Attribute, DeviceSelector};
pub use constraints::tolerates_and_matches;
pub use devices::{
    Allocation, Allocations, Ask, AttributeRule, BindingConditions, CLASS_RESOURCE_PREFIX,
    ClaimSpec, CounterUse, Device, DeviceCapacity, DeviceChange, DeviceClaim, DeviceClass,
    DeviceNeeds, DeviceOffer, DeviceRequest, DeviceState, Grant, ListedDevice, Need, OfferedDevice,
    OfferedRequest, PoolId, Reach, ResourceClaimRef, Slice, TaintRule, ValidAmounts,
    class_resource,
};
pub use disruption::{Cause, DisruptionBudget, DisruptionRule, Eviction, Share};
pub use engine::{
    Change, Decision, DeviceRanking, Engine, EngineV1, FlavorReport, GangRequest, HeldPlace,
    PodSet, Request, Search, Searched, Step, TenantReport, VictimRequest, WorkloadRequest,
};
pub use expected::MAX_EXPECTED_PODS;
pub use explanation::{Consulted, Explanation, NodeScore, PolicyRef, Removal, ScorePart};
pub use gangs::{GangSpec, Units};
pub use gpu::{GPU_RESOURCE, GpuDemand, GpuSet, GpuSource, MAX_GPUS, WHOLE_GPU_MILLI};
pub use image::{ImageId, Images};
pub use node::{Effect, Node, Taint};
pub use past_runs::PastRun;
pub use places::Places;
pub use pod::{Health, HostPort, Membership, Pod};
pub use question::{
    BadRanking, CheckedRanking, DeviceQuestion, GangMember, GangOpinion, GangQuestion, GangVerdict,
    Opinion, PlannedNodes, PodQuestion, Ranking, Refusal, Verdict, VictimQuestion,
    WorkloadQuestion,
};
pub use resources::Resources;
pub use scores::{Ballot, Dissent};
pub use selector::{Namespaces, NodeAffinity, NodeTerm, Operator, Requirement, Selector};
pub use settings::{Consolidation, Preemption, Settings};
pub use snapshot::{
    Assignment, Booking, HORIZON_MS, Hooks, Inventory, Load, NodeId, NodeState, Quota, Resident,
    Version,
};
pub use storage::{
    Attachment, Capacity, Claim, ClaimBinding, ClaimRef, CsiDriver, Disk, Storage, StorageChange,
    StorageClass, StorageTable, Traits, Volume,
};
pub use tenants::{
    Branch, DEFAULT_TENANT, Flavor, PastUse, QueueName, SpentBudget, Tenant, TenantHistory,
    TenantId, TenantTree, TreeFault, UNKNOWN_USER,
};
pub use time_limit::{TimeLimitRule, TimeLimits};
pub use toleration::{Comparison, Toleration};
pub use topology_rule::{MAX_TOPOLOGY_RULES, Subgroups, TopologyRule};
pub use workload::Minimum;

/// How the reason ends for a pod whose fellows have not all come.
pub const GANG_IS_INCOMPLETE: &str = "pods for this scheduler that it needs";

/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

pub type Labels = BTreeMap<String, String>;

/// A hash that is the same on every platform and in every release, for seeded choices.
pub fn stable_hash(seed: u64, text: &str) -> u64 {
    let mix = |state: u64| {
        let state = (state ^ state >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        state ^ state >> 29
    };
    mix(text.bytes().fold(mix(!seed), |state, byte| mix(state ^ u64::from(byte))))
}
