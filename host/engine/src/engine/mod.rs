//! The one owner of the present state: it takes events, starts attempts, and applies their plans.

mod absent_members;
mod advice;
mod applier;
mod attempt;
mod backfill;
mod bookings;
mod change;
mod device_events;
mod events;
mod evictions;
mod gang_members;
mod gang_phases;
mod gang_stages;
mod gang_units;
mod like_pods;
mod lone_pod;
mod move_reviews;
mod moves;
mod reports;
mod reserving;
mod run_times;
mod tenant_reports;
mod turn;
mod v1;
mod waking;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::advice::WorkloadRequest;
pub use self::attempt::{DeviceRanking, GangRequest, Request, Search, Searched, VictimRequest};
pub use self::change::Change;
use self::like_pods::LikePods;
use self::move_reviews::{MoveHistory, MoveReviews};
pub use self::moves::HeldPlace;
pub use self::reports::PodSet;
use self::run_times::EndedRun;
pub use self::tenant_reports::{FlavorReport, TenantReport};
pub use self::v1::EngineV1;
use self::waking::VictimReviews;
use crate::fair_order::FairOrder;
use crate::gangs::Gangs;
use crate::past_runs::PastRuns;
use crate::queue::Queue;
use crate::snapshot::Snapshot;
use crate::workload::Key;
use crate::{Assignment, ClaimBinding, Eviction, Explanation, NodeId, Pod, Settings, Timestamp};

/// What the caller is to do next for one workload. It need not hold the engine meanwhile.
#[derive(Debug)]
pub enum Step {
    /// Give the policies' opinions to [`Engine::answer`].
    Ask(Request),
    /// Give one policy's proposal to [`Engine::answer_gang`].
    AskGang(GangRequest),
    /// Give the policies' opinions to [`Engine::answer_devices`].
    AskDevices(DeviceRanking),
    /// Give one policy's prediction to [`Engine::answer_run_time`].
    AskRunTime(WorkloadRequest),
    /// Give one policy's delay to [`Engine::answer_order`].
    AskOrder(WorkloadRequest),
    /// Give one policy's costs to [`Engine::answer_victims`].
    AskVictims(VictimRequest),
    /// Run it, and give the result to [`Engine::resume`].
    Search(Search),
    /// One decision for each pod of the workload. Placed pods already count on their nodes. There
    /// are none after a turn that only passed over parked workloads, or put one in its place.
    Decided(Vec<Decision>),
}

#[derive(Debug)]
pub struct Decision {
    pub pod: Arc<Pod>,
    /// `None` if the pod waits.
    pub assignment: Option<Assignment>,
    /// Where its victims are leaving.
    pub nominated: Option<NodeId>,
    /// To keep with a placed member of a gang, so that an unfinished start shows after a restart.
    pub gang_start: Option<u64>,
    /// What must be done before the pod is bound.
    pub claims: Vec<ClaimBinding>,
    pub explanation: Explanation,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Engine {
    /// A change takes effect at the next turn.
    pub settings: Settings,
    snapshot: Snapshot,
    queue: Queue,
    #[serde(skip)]
    fair_order: FairOrder,
    gangs: Gangs,
    /// Of the workloads that wait.
    histories: HashMap<Key, History>,
    victim_reviews: VictimReviews,
    /// What the back end has yet to take.
    evictions: Vec<Vec<Eviction>>,
    /// The namespaces whose disruption budgets select other pods than were counted for them.
    uncounted_namespaces: BTreeSet<String>,
    policy_changes: u64,
    /// How often the policies that predict or order have changed.
    adviser_changes: u64,
    past_runs: PastRuns,
    ended_runs: Vec<EndedRun>,
    /// When each booked node is next looked at.
    booking_checks: BTreeSet<(Timestamp, NodeId)>,
    /// For each workload and node, from its first eviction for a booking until that ends.
    booking_evictions: BTreeMap<u64, std::ops::Range<Timestamp>>,
    move_reviews: MoveReviews,
    /// By the uid of their pod.
    held_places: BTreeMap<String, HeldPlace>,
    /// Whether it only runs ahead of the real one, and so learns nothing.
    is_a_forecast: bool,
    #[serde(skip)]
    like_pods: LikePods,
    /// See [`Change::AskAboutEveryNode`].
    asks_about_every_node: bool,
}

/// What is kept from one attempt at a workload to the next.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct History {
    /// How many of its searches have used up their budget.
    exhausted_budgets: u32,
    /// Whether its last attempt ended in a plan that others had outdated.
    was_outdated: bool,
    /// The uids that it was last reported to want evicted.
    reported_victims: Vec<String>,
    moves: MoveHistory,
}

impl Engine {
    /// The seed settles equal scores.
    pub fn new(seed: u64) -> Self {
        Self { snapshot: Snapshot::new(seed), ..Self::default() }
    }
}

/// In no order. A gang's members may not be in the queue until the gang is next regrouped.
fn waiting_pods<'a>(queue: &'a Queue, gangs: &'a Gangs) -> impl Iterator<Item = &'a Arc<Pod>> {
    let lone = queue.workloads().filter(|each| each.gang.is_none()).flat_map(|each| &each.pods);
    let members = gangs.runs.values().flat_map(|run| run.waiting.values());
    lone.chain(members.map(|each| &each.pod))
}
