//! The GPUs that a pod asks for by annotation, and those that it was given.

use berth_engine::{GpuDemand, GpuSet, Labels, MAX_GPUS, WHOLE_GPU_MILLI};
use berth_quantity::Quantity;

use super::PodView;
use crate::{FieldError, GPU_RESOURCE};

/// Asks for `2` whole GPUs, `0.5` of one, `20Gi` of one's memory, or `2x0.5` on two devices.
pub const GPUS_ANNOTATION: &str = "berth.dev/gpus";

/// The devices that berth chose, as in `CUDA_VISIBLE_DEVICES`: by index, or by UUID if a holder has them.
pub const GPU_INDICES_ANNOTATION: &str = "berth.dev/gpu-indices";

/// The slots of those holders, in the same order.
pub const GPU_SLOTS_ANNOTATION: &str = "berth.dev/gpu-slots";

const MEMORY_UNITS: [&str; 6] = ["Mi", "Gi", "Ti", "M", "G", "T"];

/// One GPU that a bound pod has through a holder.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldGpu {
    pub slot: u8,
    pub uuid: String,
}

impl PodView {
    pub fn gpu_demand(&self) -> Result<GpuDemand, FieldError> {
        let whole = self.requests().get(GPU_RESOURCE);
        let Some(asked) = self.metadata.annotations.get(GPUS_ANNOTATION) else {
            let count = whole.try_into().unwrap_or(u32::MAX);
            let milli_each = if count == 0 { 0 } else { WHOLE_GPU_MILLI };
            return Ok(GpuDemand { count, milli_each, ..GpuDemand::default() });
        };
        let error =
            |problem| FieldError::new(format!("metadata.annotations.{GPUS_ANNOTATION}"), problem);
        if whole > 0 {
            return Err(error(format!(
                "the pod also requests {GPU_RESOURCE}; use one or the other"
            )));
        }
        parse_gpus(asked).ok_or_else(|| {
            error(format!(
                "{asked:?} is not a whole number up to {MAX_GPUS}, a share like 0.5, \
                 an amount of memory like 20Gi, or shares like 2x0.5"
            ))
        })
    }
}

/// The value of [`GPUS_ANNOTATION`].
pub fn parse_gpus(text: &str) -> Option<GpuDemand> {
    let (count, each) = match text.split_once('x') {
        Some((count, each)) => (Some(count.trim().parse().ok()?), each),
        None => (None, text),
    };
    let amount: Quantity = each.parse().ok()?;
    let (milli, whole) = (amount.milli(), u64::from(WHOLE_GPU_MILLI));
    let is_memory = MEMORY_UNITS.iter().any(|unit| each.trim().ends_with(unit));
    let memory_mib = if is_memory { amount.units().div_ceil(1 << 20).try_into().ok()? } else { 0 };
    let (count, milli_each) = match count {
        None if milli == 0 => return Some(GpuDemand::default()),
        _ if memory_mib > 0 => (count.unwrap_or(1), whole),
        Some(count) => (count, milli),
        None if milli % whole == 0 => (milli / whole, whole),
        None => (1, milli),
    };
    let is_valid = (1..=MAX_GPUS as u64).contains(&count) && (1..=whole).contains(&milli_each);
    is_valid.then_some(GpuDemand {
        count: count as u32,
        milli_each: milli_each as u16,
        managed: true,
        memory_mib,
    })
}

/// Takes out what a Binding has written. Returns the indices or slots, if they are what the pod asks for.
pub(super) fn take_assigned_gpus(
    annotations: &mut Labels,
    demand: GpuDemand,
) -> (Option<GpuSet>, Vec<HeldGpu>) {
    let devices = annotations.remove(GPU_INDICES_ANNOTATION).unwrap_or_default();
    let slots = annotations.remove(GPU_SLOTS_ANNOTATION).unwrap_or_default();
    let held_gpu = |(slot, device): (&str, &str)| {
        // A CDI name has its kind before the UUID.
        let uuid = device.rsplit('=').next()?.to_owned();
        Some(HeldGpu { slot: slot.parse().ok()?, uuid })
    };
    let held = Vec::from_iter(slots.split(',').zip(devices.split(',')).filter_map(held_gpu));
    let listed = if held.is_empty() { &devices } else { &slots };
    let gpus: GpuSet = listed.split(',').filter_map(|index| index.parse().ok()).collect();
    if demand.managed && gpus.len() == demand.count {
        (Some(gpus), held)
    } else {
        (None, Vec::new())
    }
}
