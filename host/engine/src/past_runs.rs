//! How long the last runs of each user and of each workload took.

use std::sync::Arc;

use imbl::HashMap;
use serde::{Deserialize, Serialize};

use crate::{Pod, stable_hash};

const RUNS_KEPT: usize = 16;
/// When this many users, or workloads, have had new runs, those that had none meanwhile are forgotten.
const KEYS_IN_A_GENERATION: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct PastRun {
    pub duration_ms: u64,
    pub limit_ms: Option<u64>,
    pub pods: u32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct RunsByKey {
    newer: HashMap<u64, Arc<[PastRun]>>,
    older: HashMap<u64, Arc<[PastRun]>>,
}

impl RunsByKey {
    fn get(&self, key: u64) -> &[PastRun] {
        self.newer.get(&key).or(self.older.get(&key)).map_or(&[], |runs| runs)
    }

    fn add(&mut self, key: u64, run: PastRun) {
        let earlier = self.get(key).iter().copied();
        let runs = std::iter::once(run).chain(earlier).take(RUNS_KEPT).collect();
        if self.newer.len() >= KEYS_IN_A_GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, runs);
    }
}

/// Each namespace has its own. Every list has the latest run first.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct PastRuns {
    by_user: RunsByKey,
    by_workload: RunsByKey,
}

fn key(pod: &Pod, name: &str) -> u64 {
    stable_hash(stable_hash(0, &pod.namespace), name)
}

impl PastRuns {
    pub fn is_empty(&self) -> bool {
        self.by_user.newer.is_empty()
    }

    pub fn of_user(&self, pod: &Pod) -> &[PastRun] {
        self.by_user.get(key(pod, &pod.user))
    }

    pub fn of_workload(&self, pod: &Pod) -> &[PastRun] {
        self.by_workload.get(key(pod, &pod.workload))
    }

    pub fn add(&mut self, pod: &Pod, run: PastRun) {
        self.by_user.add(key(pod, &pod.user), run);
        self.by_workload.add(key(pod, &pod.workload), run);
    }

    /// The median of the runs that are most like this one, among those that lasted longer than it has so far.
    pub fn likely_duration(&self, pod: &Pod, so_far: PastRun) -> Option<u64> {
        let is_alike: [fn(&PastRun, &PastRun) -> bool; 3] = [
            |a, b| (a.limit_ms, a.pods) == (b.limit_ms, b.pods),
            |a, b| a.limit_ms == b.limit_ms,
            |_, _| true,
        ];
        // The runs of an unknown user are those of a whole namespace, and say little of this one.
        let of_user = if pod.user.is_empty() { &[] } else { self.of_user(pod) };
        let choices = [self.of_workload(pod), of_user].into_iter();
        choices.flat_map(|runs| is_alike.map(|test| (runs, test))).find_map(|(runs, is_alike)| {
            let alike = runs.iter().filter(|run| is_alike(run, &so_far));
            let mut longer = Vec::from_iter(
                alike.map(|run| run.duration_ms).filter(|ms| *ms > so_far.duration_ms),
            );
            longer.sort_unstable();
            longer.get(longer.len() / 2).copied()
        })
    }
}
