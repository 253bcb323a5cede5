//! Sizes each container by a fixed margin over the highest of its last runs.

use berth_sdk::{Bounds, History, Mode, Plugin, Quantity, Review, Run, Size, Sizing};
use serde::Deserialize;

const GB: u64 = 1_000_000_000;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Peak {
    mode: Mode,
    min_runs: usize,
    /// How many of the last runs count.
    window: usize,
    factor: Quantity,
    round_to: Pair,
    caps: Pair,
    /// A reading this small is taken for a failed measurement.
    ignore_up_to: Pair,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pair {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

impl Pair {
    fn or(&self, resource: &str, cpu_milli: u64, memory_bytes: u64) -> u64 {
        match resource {
            "cpu" => self.cpu.map_or(cpu_milli, Quantity::milli),
            _ => self.memory.map_or(memory_bytes, Quantity::units),
        }
    }
}

impl Default for Peak {
    fn default() -> Self {
        Self {
            mode: Mode::Apply,
            min_runs: 10,
            window: 10,
            factor: Quantity::from_amount("cpu", 1400),
            round_to: Pair::default(),
            caps: Pair::default(),
            ignore_up_to: Pair::default(),
        }
    }
}

impl Plugin for Peak {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        let is_set = |pair: &Pair| ["cpu", "memory"].iter().all(|name| pair.or(name, 1, 1) > 0);
        if ![settings.min_runs, settings.window].iter().all(|count| (1..=100).contains(count)) {
            Err("minRuns and window are from 1 to 100".into())
        } else if !(1000..=100_000).contains(&settings.factor.milli()) {
            Err("factor is from 1 to 100".into())
        } else if !is_set(&settings.round_to) || !is_set(&settings.caps) {
            Err("roundTo and caps must be above 0".into())
        } else if settings.caps.or("memory", 0, GB) < 1 << 20 {
            Err("caps.memory is in bytes; give it a unit, as in 350G".into())
        } else {
            Ok(settings)
        }
    }
}

impl Peak {
    /// The highest reading that counts, and the size for it.
    fn amount(&self, resource: &str, runs: &[Run]) -> Option<(u64, u64)> {
        let least = self.ignore_up_to.or(resource, 100, GB / 10);
        let readings: Vec<u64> = runs
            .iter()
            .filter_map(|run| run.peak_of(resource))
            .filter(|peak| *peak > least)
            .collect();
        let highest = *readings
            .iter()
            .rev()
            .take(self.window)
            .max()
            .filter(|_| readings.len() >= self.min_runs)?;
        let step = u128::from(self.round_to.or(resource, 1000, GB));
        let steps = (u128::from(highest) * u128::from(self.factor.milli())).div_ceil(1000 * step);
        Some((highest, (steps * step).min(self.caps.or(resource, 150_000, 350 * GB).into()) as u64))
    }
}

impl Size for Peak {
    fn size(&self, review: &Review, usage: &[History], _: &Bounds) -> Result<Vec<Sizing>, String> {
        let sizings = review.with_history(usage).filter_map(|(container, resource, runs)| {
            let (highest, amount) = self.amount(resource, runs)?;
            let reason = format!(
                "it peaked at {}",
                Quantity::from_amount(resource, highest).rounded(resource)
            );
            Some(container.resized(resource, amount, reason, self.mode))
        });
        Ok(sizings.collect())
    }
}

berth_sdk::export!(Peak: Size);

#[cfg(test)]
mod tests {
    use super::*;

    fn amount(settings: &str, resource: &str, peaks: &[u64]) -> Option<u64> {
        let runs: Vec<Run> = peaks.iter().map(|peak| Run::using(resource, *peak)).collect();
        Peak::from_json(settings).unwrap().amount(resource, &runs).map(|(_, amount)| amount)
    }

    #[test]
    fn the_last_ten_of_at_least_ten_runs_are_rounded_up_and_capped() {
        assert_eq!(amount("{}", "cpu", &[1000; 9]), None);
        assert_eq!(amount("{}", "cpu", &[1000; 10]), Some(2000));
        assert_eq!(amount("{}", "cpu", &[&[9000][..], &[5000; 10]].concat()), Some(7000));
        assert_eq!(amount("{}", "memory", &[5 * GB + 1; 10]), Some(8 * GB));
        assert_eq!(amount("{}", "cpu", &[u64::MAX >> 1; 10]), Some(150_000));
        assert_eq!(amount("{}", "memory", &[300 * GB; 10]), Some(350 * GB));
    }

    #[test]
    fn a_reading_of_a_tenth_or_less_is_no_run() {
        assert_eq!(amount("{}", "cpu", &[&[100][..], &[101; 9]].concat()), None);
        assert_eq!(amount("{}", "memory", &[[GB; 10], [GB / 10; 10]].concat()), Some(2 * GB));
    }

    #[test]
    fn every_number_is_a_setting() {
        let settings = r#"{"minRuns": 2, "window": 1, "factor": 2, "roundTo": {"cpu": "50m"}, "ignoreUpTo": {"cpu": 0}, "caps": {"cpu": 1}}"#;
        assert_eq!(amount(settings, "cpu", &[400, 60]), Some(150));
        assert_eq!(amount(settings, "cpu", &[60, 600]), Some(1000));
        for bad in [
            r#"{"window": 0}"#,
            r#"{"factor": 0.4}"#,
            r#"{"roundTo": {"cpu": 0}}"#,
            r#"{"caps": {"memory": 350}}"#,
        ] {
            assert!(Peak::from_json(bad).is_err(), "{bad}");
        }
    }
}
