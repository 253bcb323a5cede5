//! Write berth plugins in Rust: implement [`Plugin`] and a trait for each hook, then [`export!`].
//!
//! ```
//! use berth_sdk::{NoSettings, Node, Place, Plugin, Pod, Score};
//!
//! pub struct MostMemory;
//!
//! impl Plugin for MostMemory {
//!     type Settings = NoSettings;
//!
//!     fn new(_: NoSettings) -> Result<Self, String> {
//!         Ok(Self)
//!     }
//! }
//!
//! impl Place for MostMemory {
//!     fn score(&self, _pod: &Pod, node: &Node) -> Score {
//!         let total = node.allocatable.memory_bytes.max(1);
//!         Score::of(100.0 * node.free_memory_bytes() as f64 / total as f64)
//!     }
//! }
//!
//! berth_sdk::export!(MostMemory: Place);
//!
//! let node = Node::new("a", 4000, 8 << 30, 0);
//! assert_eq!(MostMemory.score(&Pod::new(500, 1 << 30), &node), Score::of(100.0));
//! ```
#![warn(missing_docs)]

mod admission;
mod advice;
#[doc(hidden)]
pub mod bindings;
mod devices;
mod export;
#[doc(hidden)]
pub mod guest;
mod image;
mod knowledge;
mod node;
mod objects;
mod place;
mod pod;
mod pod_specs;
mod records;
mod schema;
mod sizing;
mod tasks;

pub use admission::{Inject, Size, Validate};
pub use advice::{OrderQueue, Predict, Victim, VictimCost, WaitingWorkload};
pub use berth_quantity::Quantity;
pub use bindings::admission::{Container, ContainerRole, Requester, Requirements, Review};
pub use bindings::choose::{Offer, Question};
pub use bindings::facts::{Fact, Subject, Value as FactValue};
pub use bindings::inject::{Change, ContainerItem, Entry, NewContainer, Preference};
pub use bindings::lifecycle::Needs;
pub use bindings::mutate::Patch;
pub use bindings::objects::{ObjectReview, Operation as ObjectOperation};
pub use bindings::order::{Balance, BudgetAmount, Group};
pub use bindings::rank_devices::{Attribute, Device, Request as DeviceRequest, Supply};
pub use bindings::size::{Bounds, History, Run, Sizing};
pub use bindings::types::{
    Amount, Context, GpuDemand, Labels, Operator, PastRun, Refusal, Requirement, Resources,
};
pub use bindings::validate::Verdict;
pub use devices::{DeviceCount, DeviceOffer, PCIE_ROOT, RankDevices};
pub use image::Image;
pub use knowledge::{Checkpoint, Facts};
pub use node::{GpuSet, Node, Nodes};
pub use objects::{Mutate, ValidateObject};
pub use place::{Observe, Place, PlaceGroup, Score};
pub use pod_specs::{image_pointers, pod_spec_pointers};
pub use records::{Assignment, Event, Member, Pod, Resident};
use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use serde_json::Value as Json;
pub use sizing::Mode;
pub use tasks::{Choose, Order, ranked};

/// What every plugin implements.
pub trait Plugin: Sized + 'static {
    /// The policy's `settings`. Add `#[serde(deny_unknown_fields)]` so that a typo fails at load.
    type Settings: DeserializeOwned;

    /// Checks the settings. An error keeps the plugin from loading and shows in the policy's status.
    fn new(settings: Self::Settings) -> Result<Self, String>;

    /// What a placement plugin wants to know of nodes beyond their numbers.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// A JSON Schema of the settings, for `berth plugin inspect`. By default it names their fields.
    fn settings_schema() -> Option<String> {
        schema::of::<Self::Settings>()
    }

    /// Builds the plugin from JSON settings, as the host does.
    fn from_json(settings: &str) -> Result<Self, String> {
        let mut json = serde_json::Deserializer::from_str(settings);
        let settings = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            // The position is in JSON that the user never saw; the path is what helps.
            let text = error.to_string();
            text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned()
        })?;
        Self::new(settings)
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Needs {
    fn default() -> Self {
        Self {
            node_labels: Vec::new(),
            residents: false,
            idle_hooks: Vec::new(),
            facts: Vec::new(),
        }
    }
}

/// The settings of a plugin that has none.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

fn find<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
}

fn amount_of(amounts: &[Amount], resource: &str) -> Option<u64> {
    amounts.iter().find(|amount| amount.name == resource).map(|amount| amount.value)
}
