//! The kinds of pod that have been placed, and how often.

use berth_sdk::{Operator, Pod};
use serde::{Deserialize, Serialize};

/// These two bound a call's fuel and a checkpoint's size.
const MAX_CLASSES: usize = 128;
const MAX_MODEL_BYTES: usize = 256;
/// Past so many pods, the older ones count half.
const MEMORY: f32 = 10_000.0;
/// The mix is adopted anew once it has grown by this factor, so that what follows from it can be kept.
const GROWTH: f32 = 1.1;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Class {
    pub milli_each: u16,
    pub gpus: u32,
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    /// Empty for any.
    pub models: Vec<String>,
    pub weight: f32,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Workload {
    seen: Vec<Class>,
    /// By `milli_each`, with weights that add up to 1.
    pub mix: Vec<Class>,
    adopted_at: f32,
}

impl Class {
    pub fn of(pod: &Pod, model_label: &str) -> Self {
        let allowed = pod.node_terms.iter().map(|term| {
            term.iter().find(|each| each.key == model_label && each.operator == Operator::In)
        });
        let mut models = Vec::from_iter(
            allowed
                .collect::<Option<Vec<_>>>()
                .into_iter()
                .flatten()
                .flat_map(|each| each.values.clone()),
        );
        if models.iter().map(|each| each.len() + 2).sum::<usize>() > MAX_MODEL_BYTES {
            models.clear();
        }
        let (cpu_milli, memory_bytes) = (pod.requests.cpu_milli, pod.requests.memory_bytes);
        let own = Self {
            milli_each: pod.gpus.milli_each,
            gpus: pod.gpus.count,
            cpu_milli,
            memory_bytes,
            models,
            weight: 1.0,
        };
        // Whatever else it asks for, a pod without GPUs uses none.
        if own.gpus == 0 {
            Self { cpu_milli: 0, memory_bytes: 0, models: Vec::new(), ..own }
        } else {
            own
        }
    }

    /// Pods that differ by a little CPU or memory are of one class.
    fn key(&self) -> (u16, u32, i32, i32, &[String]) {
        let step =
            |amount: u64, in_a_doubling: f32| (((amount + 1) as f32).log2() * in_a_doubling) as i32;
        (
            self.milli_each,
            self.gpus,
            step(self.cpu_milli, 8.0),
            step(self.memory_bytes, 2.0),
            &self.models,
        )
    }
}

impl Workload {
    /// Returns whether `mix` has changed.
    pub fn add(&mut self, new: Class) -> bool {
        let place = self.seen.binary_search_by(|each| each.key().cmp(&new.key()));
        match place {
            Ok(at) => self.seen[at] = Class { weight: self.seen[at].weight + 1.0, ..new },
            Err(at) => self.seen.insert(at, new),
        }
        if self.seen.len() > MAX_CLASSES {
            // The newcomer takes over the rarest one's count, or it could never get in.
            let (Ok(new) | Err(new)) = place;
            let others = (0..self.seen.len()).filter(|at| *at != new);
            let rarest = others
                .min_by(|a, b| self.seen[*a].weight.total_cmp(&self.seen[*b].weight))
                .unwrap_or(0);
            self.seen[new].weight += self.seen[rarest].weight;
            self.seen.remove(rarest);
        }
        let total: f32 = self.seen.iter().map(|each| each.weight).sum();
        if total <= self.adopted_at * GROWTH {
            return false;
        }
        self.mix = self
            .seen
            .iter()
            .map(|each| Class { weight: each.weight / total, ..each.clone() })
            .collect();
        let kept = if total > MEMORY { 0.5 } else { 1.0 };
        self.seen.iter_mut().for_each(|each| each.weight *= kept);
        self.adopted_at = total * kept;
        true
    }
}
