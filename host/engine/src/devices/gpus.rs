//! The DRA devices that are whole GPUs, which pods can share through a holder.

use super::pool::all_select;
use super::{DeviceState, class_resource};
use crate::{GPU_RESOURCE, GpuSource, MAX_GPUS, Node};

/// The class of whole GPUs that NVIDIA's driver installs.
const NVIDIA_CLASS: &str = "gpu.nvidia.com";
/// Capacities are in thousandths of a byte.
const MIB: u64 = 1000 << 20;

impl DeviceState {
    /// The API server drops a class's extended resource unless a feature gate is on.
    pub fn gpu_class(&self) -> Option<&String> {
        self.class_for(GPU_RESOURCE).or(self.classes.get_key_value(NVIDIA_CLASS).map(|own| own.0))
    }

    /// Gives slots to a node whose GPUs only a DRA driver hands out. Its counts must be in place.
    pub(super) fn add_gpus(&self, node: &mut Node) {
        let Some(name) = self.gpu_class() else { return };
        let has_device_plugin = node.allocatable.get(GPU_RESOURCE) > 0
            && node.device_resources.iter().all(|own| own != GPU_RESOURCE);
        // Devices that the driver itself lets claims share count for more than this.
        let count = node.allocatable.get(&class_resource(name));
        if node.manages_gpus || has_device_plugin || !(1..=MAX_GPUS as u64).contains(&count) {
            return;
        }
        node.gpus = count as u8;
        node.gpu_source = Some(GpuSource::DeviceClass(name.clone()));
        if let Some(memory) = self.least_memory(name, node) {
            node.gpu_memory_mib = (memory / MIB).try_into().unwrap_or(u32::MAX);
        }
    }

    fn least_memory(&self, class: &str, node: &Node) -> Option<u64> {
        let class = self.classes.get(class)?;
        let mut sizes = Vec::new();
        for pool in self.pools_for(node).map(|state| &state.pool) {
            let selections = pool.selections(&class.selectors);
            for at in pool.devices_for(node).filter(|at| all_select(&selections, *at) == Ok(true)) {
                let capacities = pool.contents().devices[at].capacity.iter();
                let memory =
                    capacities.filter(|(name, _)| name.rsplit('/').next() == Some("memory"));
                sizes.extend(memory.map(|(_, capacity)| capacity.total));
            }
        }
        sizes.into_iter().min()
    }
}
