//! Sizes each container just above its peaks, by a margin that narrows as evidence adds up.
//!
//! Whatever their distribution, the next of `n` like runs passes the highest so far about once in
//! `n + 1`. So a long history needs almost no margin, and a short or scattered one needs a wide one.

use berth_sdk::{Bounds, Container, History, Mode, Plugin, Quantity, Review, Run, Size, Sizing};
use serde::Deserialize;

/// These always count in full, so that a rise is followed at once.
const RECENT_RUNS: usize = 10;
/// A small container's needs vary by more than a percentage.
const MEMORY_SLACK: f64 = (64 << 20) as f64;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rightsize {
    mode: Mode,
    min_runs: usize,
    margin_percent: f64,
    resources: Vec<Resource>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Resource {
    Cpu,
    Memory,
}

impl Default for Rightsize {
    fn default() -> Self {
        Self {
            mode: Mode::Apply,
            min_runs: 2,
            margin_percent: 3.0,
            resources: vec![Resource::Cpu, Resource::Memory],
        }
    }
}

impl Plugin for Rightsize {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        if !(1..=100).contains(&settings.min_runs) {
            Err("minRuns is from 1 to 100".into())
        } else if !(0.0..=1000.0).contains(&settings.margin_percent) {
            Err("marginPercent is from 0 to 1000".into())
        } else {
            Ok(settings)
        }
    }
}

/// The highest reading once one in `outlier_in` is set aside, and the factor of doubt about it.
fn estimate(readings: &[f64], outlier_in: usize) -> (f64, f64) {
    let mut sorted = readings.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let recent = readings.iter().rev().take(RECENT_RUNS).copied();
    let top = recent.fold(sorted[readings.len() / outlier_in], f64::max);

    let count = readings.len() as f64;
    let mean = readings.iter().map(|each| each.ln()).sum::<f64>() / count;
    let variance = readings.iter().map(|each| (each.ln() - mean).powi(2)).sum::<f64>()
        / (count - 1.0).max(1.0);
    // The standard error of the logarithms, and a term for runs that merely happen to agree so far.
    (top, ((variance / count).sqrt() + 1.0 / count).exp())
}

impl Rightsize {
    fn grown(&self, top: f64, doubt: f64) -> f64 {
        top * doubt * (1.0 + self.margin_percent / 100.0)
    }

    fn memory(&self, asked: Option<u64>, runs: &[Run]) -> Option<(u64, String)> {
        let peak = |run: &Run| run.peak_of("memory").filter(|peak| *peak > 0);
        let finished: Vec<f64> = runs
            .iter()
            .filter(|run| !run.out_of_memory)
            .filter_map(peak)
            .map(|each| each as f64)
            .collect();
        // A kill shows only that the need was greater, until a later run has shown by how much.
        let unexplained = runs.iter().enumerate().filter(|(_, run)| run.out_of_memory).filter_map(
            |(at, killed)| {
                let mut later = runs[at..].iter().filter(|run| !run.out_of_memory);
                peak(killed).filter(|limit| !later.any(|run| peak(run) >= Some(*limit)))
            },
        );
        let learned = (finished.len() >= self.min_runs).then(|| {
            let (top, doubt) = estimate(&finished, 100);
            let amount = round_up(self.grown(top, doubt).max(top + MEMORY_SLACK), 1 << 20);
            (unless_enough(amount, top, asked), reason("memory", top, finished.len()))
        });
        let backed_off = unexplained.max().map(|limit| {
            let just_killed = runs.last().is_some_and(|run| run.out_of_memory);
            let least = asked.filter(|_| just_killed || learned.is_none()).unwrap_or(0);
            let amount = round_up(2.0 * limit as f64, 1 << 20).max(least);
            (
                amount,
                format!(
                    "a run was killed at {}",
                    Quantity::from_amount("memory", limit).rounded("memory")
                ),
            )
        });
        learned.max(backed_off)
    }

    /// Too little only slows a run down, so one run in ten may be above it.
    fn cpu(&self, container: &Container, runs: &[Run]) -> Option<(u64, String)> {
        let readings: Vec<f64> = runs
            .iter()
            .filter_map(|run| run.peak_of("cpu"))
            .filter(|peak| *peak > 0)
            .map(|each| each as f64)
            .collect();
        let (top, doubt) = (readings.len() >= self.min_runs).then(|| estimate(&readings, 10))?;
        let asked = container.asks("cpu");
        // Whole cores with an equal limit may be pinned, which a fraction would end.
        let is_pinned = asked.is_some_and(|asked| asked % 1000 == 0)
            && asked == container.resources.limit("cpu");
        let amount = round_up(self.grown(top, doubt), if is_pinned { 1000 } else { 10 });
        // A container that uses all of its CPU limit is kept to it on purpose.
        let amount = unless_enough(amount, top, asked)
            .min(container.resources.limit("cpu").unwrap_or(u64::MAX));
        Some((amount, reason("cpu", top, readings.len())))
    }
}

/// Doubt alone is no reason to give more than was asked for.
fn unless_enough(amount: u64, top: f64, asked: Option<u64>) -> u64 {
    asked.filter(|asked| top <= *asked as f64).map_or(amount, |asked| amount.min(asked))
}

fn round_up(amount: f64, step: u64) -> u64 {
    (amount.ceil() as u64).min(1 << 62).next_multiple_of(step)
}

fn reason(resource: &str, top: f64, runs: usize) -> String {
    let peak = Quantity::from_amount(resource, top as u64).rounded(resource);
    format!("it peaked at {peak} in {runs} run{}", if runs == 1 { "" } else { "s" })
}

impl Size for Rightsize {
    fn size(&self, review: &Review, usage: &[History], _: &Bounds) -> Result<Vec<Sizing>, String> {
        let sizings = review.with_history(usage).filter_map(|(container, resource, runs)| {
            let (amount, reason) = match resource {
                "cpu" if self.resources.contains(&Resource::Cpu) => self.cpu(container, runs),
                "memory" if self.resources.contains(&Resource::Memory) => {
                    self.memory(container.asks(resource), runs)
                }
                _ => None,
            }?;
            Some(container.resized(resource, amount, reason, self.mode))
        });
        Ok(sizings.collect())
    }
}

berth_sdk::export!(Rightsize: Size);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const GI: u64 = 1 << 30;

    /// A negative peak is a kill at that size. All in GiB.
    fn memory(asked: u64, peaks: &[i64]) -> Option<f64> {
        let run = |peak: &i64| Run {
            out_of_memory: *peak < 0,
            ..Run::using("memory", peak.unsigned_abs() * GI)
        };
        let sized =
            Rightsize::default().memory(Some(asked * GI), &Vec::from_iter(peaks.iter().map(run)));
        sized.map(|(amount, _)| (amount as f64 / GI as f64 * 10.0).round() / 10.0)
    }

    #[test]
    fn the_margin_narrows_with_evidence_and_widens_with_scatter() {
        assert_eq!(memory(64, &[10]), None);
        assert_eq!(memory(64, &[10; 2]), Some(17.0));
        assert_eq!(memory(64, &[10; 10]), Some(11.4));
        assert_eq!(memory(64, &[10; 100]), Some(10.4));
        assert!(memory(64, &[[2, 10]; 5].concat()) > memory(64, &[10; 10]));
    }

    #[test]
    fn only_real_use_takes_it_above_what_was_asked() {
        assert_eq!(memory(11, &[10; 2]), Some(11.0));
        assert_eq!(memory(8, &[10; 10]), Some(11.4));
    }

    #[test]
    fn a_kill_doubles_the_size_until_a_run_shows_the_need() {
        assert_eq!(memory(4, &[-4]), Some(8.0));
        assert_eq!(memory(4, &[-4, -8]), Some(16.0));
        let steady = |then: &[i64]| memory(64, &[&[10; 50], then].concat());
        assert_eq!(steady(&[-11]), Some(64.0));
        assert_eq!(steady(&[-11, 10]), Some(22.0));
        assert_eq!(steady(&[-11, 12]), Some(12.7));
    }

    #[test]
    fn pinned_cores_stay_whole_and_a_cpu_limit_is_never_raised() {
        let cpu = |resources, peak| {
            let review = Review::of(&json!({"spec": {"containers": [{"resources": resources}]}}));
            Rightsize::default()
                .cpu(&review.containers[0], &vec![Run::using("cpu", peak); 100])
                .unwrap()
                .0
        };
        assert_eq!(cpu(json!({"requests": {"cpu": 8}}), 1200), 1250);
        assert_eq!(cpu(json!({"limits": {"cpu": 8}}), 1200), 2000);
        assert_eq!(cpu(json!({"requests": {"cpu": 1}, "limits": {"cpu": 2}}), 2010), 2000);
    }
}
