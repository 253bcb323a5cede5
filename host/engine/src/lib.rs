//! The scheduler's core: events and the time go in, decisions with their reasons come out.
//!
//! Nothing here does I/O, reads a clock or waits for a plugin. [`Engine::next`] returns a
//! [`Request`], and [`Engine::answer`] takes the opinions on it whenever they arrive.

mod capacity;
mod digest;
mod disruption;
mod engine;
mod explanation;
mod filter;
mod gang;
mod gpu;
mod holds;
mod inventory;
mod neighbours;
mod node;
mod peers;
mod pod;
mod queue;
mod request;
mod resources;
mod score;
mod selector;
mod settings;
mod storage;
mod tenant;
mod topology;
mod victims;
mod view;
mod volumes;

use std::collections::BTreeMap;

pub use capacity::Room;
pub use disruption::{Cause, DisruptionBudget, DisruptionRule, Eviction, Share};
pub use engine::{Ballot, Change, Decision, Dissent, Engine, Step, TenantReport};
pub use explanation::{Consulted, Explanation, NodeScore, PolicyRef, Removal, ScorePart};
pub use filter::tolerates_and_matches;
pub use gang::Membership;
pub use gpu::{GPU_RESOURCE, GpuDemand, GpuSet, MAX_GPUS, WHOLE_GPU_MILLI};
pub use inventory::{Assignment, Inventory, Load, NodeId, NodeState, Version};
pub use neighbours::{PodAffinity, PodTerm, Spread};
pub use node::{Effect, Node, Taint};
pub use pod::{HostPort, Pod, Toleration};
pub use request::{
    BadRanking, CheckedRanking, GangMember, GangOpinion, GangRequest, GangVerdict, Opinion,
    Ranking, Refusal, Request, Verdict,
};
pub use resources::Resources;
pub use selector::{Namespaces, NodeAffinity, NodeTerm, Operator, Requirement, Selector};
pub use settings::{Preemption, Settings};
pub use storage::{
    Attachment, Capacity, Claim, ClaimBinding, ClaimRef, Disk, Storage, StorageChange,
    StorageClass, Traits, Volume,
};
pub use tenant::{Amounts, DEFAULT_TENANT, Ledger, Tenant};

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
