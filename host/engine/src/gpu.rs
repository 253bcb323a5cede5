//! GPUs, counted by device so that a share always sits on one.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The extended resource whose devices are told apart by index.
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";

pub const WHOLE_GPU_MILLI: u16 = 1000;

/// The most devices of one node that are told apart.
pub const MAX_GPUS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct GpuDemand {
    /// How many distinct devices.
    pub count: u32,
    pub milli_each: u16,
    /// Asked for by annotation, so that berth and not the kubelet tells the pod its devices.
    pub managed: bool,
    /// Unless 0, what it asks for of each device. The engine then works out `milli_each`.
    #[serde(default)]
    pub memory_mib: u32,
}

/// What hands out a node's GPUs, if that is not berth. To share one, berth runs a holder pod.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum GpuSource {
    DevicePlugin,
    /// A DRA driver, whose whole GPUs are the devices of this class.
    DeviceClass(String),
}

impl GpuDemand {
    pub fn total_milli(self) -> u64 {
        u64::from(self.count) * u64::from(self.milli_each)
    }

    /// What it takes of each device that has this much memory. That is more than a whole one if the
    /// device is too small, or its size is not known.
    pub fn milli_of(self, device_mib: u32) -> u16 {
        match (self.memory_mib, device_mib) {
            (0, _) => self.milli_each,
            (_, 0) => u16::MAX,
            (wanted, all) => {
                let milli = (u64::from(wanted) * u64::from(WHOLE_GPU_MILLI)).div_ceil(all.into());
                milli.try_into().unwrap_or(u16::MAX)
            }
        }
    }

    /// Whatever share the engine has worked out for an amount of memory.
    pub fn asks_the_same_as(self, other: Self) -> bool {
        self == other
            || (self.memory_mib > 0 && self == Self { milli_each: self.milli_each, ..other })
    }

    /// Whether other pods can be on the same devices.
    pub(crate) fn is_share(self) -> bool {
        self.count > 0 && (self.milli_each < WHOLE_GPU_MILLI || self.memory_mib > 0)
    }
}

/// Some of one node's devices: bit `i` is index `i`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct GpuSet(pub u64);

impl GpuSet {
    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, index: usize) -> bool {
        index < MAX_GPUS && self.0 >> index & 1 == 1
    }

    pub fn is_subset(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }

    pub fn indices(self) -> impl Iterator<Item = usize> {
        (0..MAX_GPUS).filter(move |index| self.contains(*index))
    }
}

impl FromIterator<usize> for GpuSet {
    /// Leaves out indices that no node has.
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        let known = indices.into_iter().filter(|index| *index < MAX_GPUS);
        Self(known.fold(0, |set, index| set | 1 << index))
    }
}

impl fmt::Display for GpuSet {
    /// The form of `CUDA_VISIBLE_DEVICES`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indices: Vec<String> = self.indices().map(|index| index.to_string()).collect();
        f.write_str(&indices.join(","))
    }
}
