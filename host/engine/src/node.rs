//! A node as its owner describes it.

use serde::{Deserialize, Serialize};

use crate::{GpuSet, GpuSource, Images, Labels, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Its kubelet has just turned pods away, so it gets none for a while.
    pub backed_off: bool,
    pub allocatable: Resources,
    pub max_pods: u32,
    /// How many devices are told apart by index.
    pub gpus: u8,
    /// Whether berth alone hands the devices out.
    pub manages_gpus: bool,
    /// `None` if berth manages them, or does not tell them apart. The engine fills in a DRA driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_source: Option<GpuSource>,
    /// Whether its `gpu_source` is not to be shared. Shares that are there already still count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refuses_holders: bool,
    /// A holder has just failed to get a GPU here, so it gets no shares for a while.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_holder: bool,
    /// Of each GPU. 0 if it is not known.
    #[serde(default)]
    pub gpu_memory_mib: u32,
    pub unhealthy_gpus: GpuSet,
    #[serde(default, skip_serializing_if = "Images::is_empty")]
    pub images: Images,
    /// Of those that its kubelet declares, the ones that a pod can need.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// The names in `allocatable` that the engine has added for the node's DRA devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_resources: Vec<String>,
}

impl Node {
    /// Whether pods that ask for GPUs by annotation can run here.
    pub fn serves_shares(&self) -> bool {
        self.manages_gpus || (self.gpu_source.is_some() && !self.refuses_holders)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
