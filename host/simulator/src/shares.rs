//! Waits and shares by tenant, and the cluster's use over time.

use std::collections::{BTreeMap, HashSet};

use berth_engine::Timestamp;
use serde::Serialize;

use crate::PodRecord;
use crate::report::seconds;

const MOMENTS: u64 = 100;

#[derive(Debug, Serialize)]
pub struct Tally {
    pub pods: usize,
    pub placed: usize,
    pub pending: usize,
    pub refused: usize,
    pub preemptions: usize,
    /// Until the first start, over the groups that started.
    #[serde(serialize_with = "seconds")]
    pub mean_wait: u64,
    #[serde(serialize_with = "seconds")]
    pub longest_wait: u64,
}

impl Tally {
    pub(crate) fn of<'a>(records: impl Iterator<Item = &'a PodRecord> + Clone) -> Self {
        let mut seen = HashSet::new();
        let firsts = records.clone().filter(|pod| {
            pod.attempt == 1
                && (pod.group == pod.name
                    || seen.insert((&pod.namespace, &pod.group, pod.submit, pod.start)))
        });
        let waits: Vec<u64> = firsts.filter_map(|pod| Some(pod.start? - pod.submit)).collect();
        let count = |is: fn(&PodRecord) -> bool| records.clone().filter(|pod| is(pod)).count();
        Self {
            pods: count(PodRecord::is_last_attempt),
            placed: count(|pod| pod.node.is_some() && pod.is_last_attempt()),
            pending: count(|pod| pod.node.is_none() && pod.decision.is_some()),
            refused: count(|pod| pod.decision.is_none()),
            preemptions: count(|pod| pod.preempted),
            mean_wait: (waits.iter().map(|wait| u128::from(*wait)).sum::<u128>()
                / waits.len().max(1) as u128) as u64,
            longest_wait: waits.into_iter().max().unwrap_or(0),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct TenantSummary {
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// Its greatest part of the CPU, memory or GPUs, as a mean over the run.
    pub share_percent: f64,
}

/// Means over one stretch of the run, which begins at `time`.
#[derive(Debug, Serialize)]
pub struct Moment {
    #[serde(serialize_with = "seconds")]
    pub time: Timestamp,
    pub cpu_percent: f64,
    pub memory_percent: f64,
    pub gpu_percent: f64,
    /// How many pods wait.
    pub waiting: f64,
    /// By tenant.
    pub share_percent: BTreeMap<String, f64>,
}

fn rounded(percent: f64) -> f64 {
    (100.0 * percent).round() / 100.0
}

/// `capacity` is of CPU, memory and GPUs. A run that takes no time has one moment.
pub(crate) fn over_time(
    records: &[PodRecord],
    capacity: [u128; 3],
    end: Timestamp,
) -> (Vec<TenantSummary>, Vec<Moment>) {
    let is_timed = records
        .iter()
        .any(|pod| pod.submit > 0 && pod.attempt == 1 || (pod.end.is_some() && !pod.preempted));
    let (begin, end) = if is_timed && end > 0 { (0, end) } else { (end, end.saturating_add(1)) };
    let length = (end - begin).div_ceil(MOMENTS).max(1);
    let stretches = Vec::from_iter(
        (begin..end)
            .step_by(length as usize)
            .map(|from| (from, end.min(from.saturating_add(length)))),
    );
    let mut by_tenant: BTreeMap<&str, Vec<&PodRecord>> = BTreeMap::new();
    for pod in records.iter() {
        by_tenant.entry(&pod.tenant).or_default().push(pod);
    }
    // Each stretch goes through all pods, so it reads small copies of their times.
    let runs_of = |pods: &[&PodRecord]| {
        Vec::from_iter(pods.iter().filter_map(|pod| Some((pod.start?, pod.end, pod.amounts))))
    };
    let runs = BTreeMap::from_iter(by_tenant.iter().map(|(name, pods)| (*name, runs_of(pods))));
    let tried = records.iter().filter(|pod| pod.decision.is_some());
    let waits = Vec::from_iter(tried.map(|pod| (pod.submit, pod.start.or(pod.end))));
    let percents = |tenant: &str, (from, to): (Timestamp, Timestamp)| {
        let mut sums = [0.0; 3];
        for (start, end, amounts) in &runs[tenant] {
            let overlap = end.unwrap_or(to).min(to).saturating_sub(from.max(*start));
            if overlap > 0 {
                let part = overlap as f64 / (to - from).max(1) as f64;
                (0..3).for_each(|at| {
                    sums[at] += 100.0 * part * amounts[at] as f64 / capacity[at].max(1) as f64
                });
            }
        }
        sums
    };
    let dominant = |percents: [f64; 3]| rounded(percents.into_iter().fold(0.0, f64::max));
    let moment = |stretch: (Timestamp, Timestamp)| {
        let each = Vec::from_iter(
            by_tenant.keys().map(|name| (name.to_string(), percents(name, stretch))),
        );
        let [cpu_percent, memory_percent, gpu_percent] =
            [0, 1, 2].map(|at| rounded(each.iter().fold(0.0, |sum, (_, own)| sum + own[at])));
        let share_percent = each.into_iter().map(|(name, own)| (name, dominant(own))).collect();
        let (from, to) = stretch;
        let waits = waits.iter().map(|(submit, until)| {
            until.unwrap_or(to).min(to).saturating_sub(from.max(*submit)) as f64
        });
        let waiting = rounded(waits.fold(0.0, |sum, wait| sum + wait) / (to - from).max(1) as f64);
        Moment { waiting, time: stretch.0, cpu_percent, memory_percent, gpu_percent, share_percent }
    };
    let summary = |(name, pods): (&&str, &Vec<&PodRecord>)| TenantSummary {
        name: name.to_string(),
        tally: Tally::of(pods.iter().copied()),
        share_percent: dominant(percents(name, (begin, end))),
    };
    (by_tenant.iter().map(summary).collect(), stretches.into_iter().map(moment).collect())
}
