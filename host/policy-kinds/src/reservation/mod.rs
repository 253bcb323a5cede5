//! `Reservation`: nodes that are booked for a tenant or for maintenance, from one time to another.

mod planning;

use berth_engine::{Engine, Labels, Timestamp};
use berth_objects::{Condition, FieldError, Metadata, Time, decode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::planning::{BookingPlan, plan_bookings};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ReservationSpec {
    /// The Tenant that may use the nodes, with those below it. Without one, the nodes are kept
    /// empty, as for maintenance.
    pub tenant: Option<String>,
    /// When the booking begins, such as 2027-04-01T08:00:00Z.
    pub start: Time,
    /// When the booking ends, such as 2027-04-03T08:00:00Z.
    pub end: Time,
    /// The labels of the nodes that may be booked. An empty selector matches every node.
    pub node_selector: Option<Labels>,
    /// The names of the nodes that may be booked. With `nodeSelector` too, a node must match both.
    #[serde(default)]
    pub node_names: Vec<String>,
    /// How many of the matching nodes to book; all by default.
    #[schemars(range(min = 1))]
    pub node_count: Option<u32>,
    /// What happens at the start to other tenants' pods that have not passed a time limit. Keep,
    /// the default, lets them run on, and Evict evicts them.
    #[serde(default)]
    pub running_pods: RunningPods,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum RunningPods {
    #[default]
    Keep,
    Evict,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationStatus {
    /// Booked before the start, Active from then until the end, and Ended after it.
    pub phase: String,
    /// The names of the nodes that berth has booked.
    pub nodes: Vec<String>,
    /// How many pods of other tenants may still run on the booked nodes at the start, or have run
    /// on past it.
    pub pods_in_the_way: u32,
    /// The Ready condition says whether the booking can be kept, and if not, why.
    pub conditions: Vec<Condition>,
    /// The generation of the Reservation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub name: String,
    /// The greatest time for one that is not stored yet.
    created_at: Timestamp,
    pub spec: ReservationSpec,
    /// Those in its status, which a new leader keeps.
    chosen_nodes: Vec<String>,
}

impl Reservation {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let spec: ReservationSpec = decode(&object["spec"]).map_err(|error| error.under("spec"))?;
        if spec.end <= spec.start {
            return Err(FieldError::new("spec.end", "must be after spec.start"));
        }
        if spec.node_count == Some(0) {
            return Err(FieldError::new("spec.nodeCount", "must be at least 1"));
        }
        if spec.node_selector.is_none() && spec.node_names.is_empty() && spec.node_count.is_none() {
            let problem =
                "give nodeSelector, nodeNames or nodeCount; `nodeSelector: {}` books every node";
            return Err(FieldError::new("spec", problem));
        }
        Ok(Self {
            name: Metadata::of(object)?.name,
            created_at: Time::of(&object["metadata"]["creationTimestamp"])
                .map_or(Timestamp::MAX, |at| at.0),
            spec,
            chosen_nodes: decode(&object["status"]["nodes"]).unwrap_or_default(),
        })
    }

    /// Why it could not be kept, if it were stored now in place of any namesake.
    pub fn warning_among<'a>(
        &'a self,
        stored: impl IntoIterator<Item = &'a Self>,
        engine: &Engine,
        now: Timestamp,
    ) -> Option<String> {
        let others = stored.into_iter().filter(|each| each.name != self.name);
        let plan = plan_bookings(others.chain([self]), engine, now);
        Some(self.warning(plan.statuses.get(&self.name)?.problem()?))
    }

    /// For whoever makes it.
    pub fn warning(&self, problem: &str) -> String {
        format!("the Reservation {} cannot be kept: {problem}", self.name)
    }
}

impl ReservationStatus {
    /// Why the booking cannot be kept as it is written.
    pub fn problem(&self) -> Option<&str> {
        self.conditions.first()?.problem()
    }
}
