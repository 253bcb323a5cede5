//! How much of a node's free GPU the workload is expected to leave unused, in thousandths.
//!
//! The first term is the fragmentation of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.

use crate::workload::Class;

/// The weight of what would stay idle if the node were filled with one class.
const FILLED: f32 = 0.15;
/// Of a pod without GPUs, which can use none of them.
const WITHOUT_GPUS: f32 = 1.5;
/// Of what each device is expected to have left in the end.
const REMAINDER: f32 = 3.0;
/// A way of filling a device that leaves this much more is taken 1/e as often.
const CHOOSINESS_MILLI: f32 = 50.0;
/// How likely a device is to get no further pod, beside the shares of the mix.
const ABANDONED: f32 = 0.4;

pub struct Free<'a> {
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    pub gpus: &'a [u16],
    pub model: &'a str,
}

/// For each amount that a device has free, what it will have left once it has been filled from the mix.
pub fn remainders(mix: &[Class]) -> Vec<f32> {
    let by_size =
        mix.chunk_by(|a, b| a.milli_each == b.milli_each).filter(|alike| alike[0].milli_each > 0);
    let shares = Vec::from_iter(by_size.map(|alike| {
        (
            usize::from(alike[0].milli_each),
            alike.iter().filter(|each| each.gpus == 1).map(|each| each.weight).sum::<f32>(),
        )
    }));
    let (mut left, mut appeal) = (vec![0.0; 1001], vec![1.0; 1001]);
    for free in 1..=1000 {
        let stays = ABANDONED * (-(free as f32) / CHOOSINESS_MILLI).exp();
        let (mut sum, mut weights) = (stays * free as f32, stays);
        for (size, weight) in shares.iter().take_while(|(size, _)| *size <= free) {
            let likelihood = weight * appeal[free - size];
            (sum, weights) = (sum + likelihood * left[free - size], weights + likelihood);
        }
        left[free] = sum / weights;
        appeal[free] = (-left[free] / CHOOSINESS_MILLI).exp();
    }
    left
}

pub fn of(node: &Free, mix: &[Class], remainders: &[f32]) -> f32 {
    let free = node.gpus.iter().map(|each| f32::from(*each)).sum::<f32>();
    let mut waste =
        REMAINDER * node.gpus.iter().map(|each| remainders[usize::from(*each)]).sum::<f32>();
    for alike in mix.chunk_by(|a, b| a.milli_each == b.milli_each).take_while(|_| free > 0.0) {
        let size = alike[0].milli_each;
        if size == 0 {
            waste += WITHOUT_GPUS * free * alike.iter().map(|each| each.weight).sum::<f32>();
            continue;
        }
        let slots: u32 = node.gpus.iter().map(|each| u32::from(each / size)).sum();
        let too_small: f32 =
            node.gpus.iter().filter(|each| **each < size).map(|each| f32::from(*each)).sum();
        for class in alike {
            let mut copies = u64::from(slots / class.gpus.max(1));
            for (has, needs) in
                [(node.cpu_milli, class.cpu_milli), (node.memory_bytes, class.memory_bytes)]
            {
                if has < needs.saturating_mul(copies) {
                    copies = has / needs;
                }
            }
            let fits = copies > 0
                && (class.models.is_empty() || class.models.iter().any(|each| each == node.model));
            let filled = copies as f32 * class.gpus as f32 * f32::from(size);
            waste += class.weight
                * if fits { too_small + FILLED * (free - filled) } else { (1.0 + FILLED) * free };
        }
    }
    waste
}
