//! How long a policy's calls take.

use std::collections::VecDeque;
use std::time::Duration;

const RECENT_CALLS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Latency {
    pub calls: u64,
    pub total: Duration,
    recent: VecDeque<Duration>,
}

impl Latency {
    pub(crate) fn add(&mut self, took: Duration) {
        self.calls += 1;
        self.total += took;
        self.recent.truncate(RECENT_CALLS - 1);
        self.recent.push_front(took);
    }

    /// Of the recent calls. `percent` is below 100.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        let mut all = Vec::from(self.recent.clone());
        all.sort();
        all.get(all.len() * percent / 100).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_the_recent_calls_and_totals_of_all() {
        let mut latency = Latency::default();
        assert_eq!(latency.percentile(50), None);
        (1..=1000).for_each(|ms| latency.add(Duration::from_millis(ms)));
        assert_eq!(
            [50, 99].map(|percent| latency.percentile(percent).unwrap().as_millis()),
            [751, 996]
        );
        assert_eq!((latency.calls, latency.total.as_millis()), (1000, 500_500));
    }
}
