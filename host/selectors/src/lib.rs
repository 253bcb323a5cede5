//! The CEL expressions by which a DeviceClass or a ResourceClaim selects devices.

mod device;
mod selector;

pub use device::{Attribute, Description};
pub use selector::{DeviceSelector, Verdict};
