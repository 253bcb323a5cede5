//! Dynamic Resource Allocation: the devices that drivers publish, and the claims that get them.
//!
//! | Type | Is |
//! | --- | --- |
//! | `Need` | One of a pod's ResourceClaims, which may not have been made yet |
//! | `DeviceRequest` | One of a claim's `requests` |
//! | `Ask` | Its `exactly`, or one subrequest of its `firstAvailable` |
//! | `Demand`, `Alternative` | Those two, with their candidates on one node |
//! | `Grant` | One of an allocation's `results` |
//!
//! | File | Job |
//! | --- | --- |
//! | `slice`, `claim` | Kubernetes' objects, reduced to what scheduling needs |
//! | `pool`, `usage` | One pool's devices, and how much of them is taken |
//! | `state`, `holders` | All pools and claims, and whose allocations count |
//! | `needs` | A pod's claims, as the engine finds them when the pod comes in |
//! | `on_node`, `allocator` | What one node offers at some load, and the search among it |
//! | `offer` | The devices that policies are asked to rank |
//! | `counts` | Devices as extended resources of their nodes |

mod allocator;
mod claim;
mod counts;
mod gpus;
mod holders;
mod listing;
mod needs;
mod offer;
mod on_node;
mod pool;
mod slice;
mod state;
mod usage;

pub(crate) use self::allocator::{Lack, Shortage};
pub use self::claim::{
    Allocation, Allocations, Ask, AttributeRule, BindingConditions, ClaimSpec, DeviceClaim,
    DeviceRequest, Grant, ResourceClaimRef,
};
pub use self::counts::{CLASS_RESOURCE_PREFIX, class_resource};
pub use self::listing::ListedDevice;
pub(crate) use self::needs::Likeness;
pub use self::needs::{DeviceNeeds, Need};
pub use self::offer::{DeviceOffer, OfferedDevice, OfferedRequest};
pub(crate) use self::on_node::{Choice, DeviceUser, NodeDevices};
pub use self::slice::{
    CounterUse, Device, DeviceCapacity, DeviceClass, PoolId, Reach, Slice, TaintRule, ValidAmounts,
};
pub(crate) use self::state::Affected;
pub use self::state::{DeviceChange, DeviceState};
