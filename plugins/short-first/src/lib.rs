//! Puts a workload back in its line by how much of the cluster's time it is likely to take.

use berth_sdk::{
    Context, Needs, Node, Nodes, OrderQueue, PastRun, Plugin, Predict, WaitingWorkload,
};
use serde::Deserialize;

const HOUR_MS: f64 = 3_600_000.0;

/// People's runs change often, so a few recent ones say more than many: Tsafrir et al., IEEE TPDS 2007.
const RUNS_AVERAGED: usize = 2;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ShortFirst {
    /// A workload of this much work gets half the greatest delay.
    half_delay_node_hours: f64,
    /// A team's policy turns this off, and goes by the platform's prediction.
    predict: bool,
}

impl Default for ShortFirst {
    fn default() -> Self {
        Self { half_delay_node_hours: 24.0, predict: true }
    }
}

impl Plugin for ShortFirst {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        if settings.half_delay_node_hours > 0.0 {
            Ok(settings)
        } else {
            Err("halfDelayNodeHours must be above 0".into())
        }
    }

    fn needs(&self) -> Needs {
        let idle_hooks = if self.predict { Vec::new() } else { vec!["predict".into()] };
        Needs { idle_hooks, ..Needs::default() }
    }
}

fn recent_mean(runs: &[PastRun], is_alike: impl Fn(&PastRun) -> bool) -> Option<u64> {
    let recent = Vec::from_iter(runs.iter().filter(|run| is_alike(run)).take(RUNS_AVERAGED));
    recent.iter().map(|run| run.duration_ms).sum::<u64>().checked_div(recent.len() as u64)
}

impl Predict for ShortFirst {
    fn predict(&self, _: &Context, workload: &WaitingWorkload) -> Option<u64> {
        let (pod, limit) = (&workload.pod, workload.pod.time_limit_ms());
        let from = |runs: &[PastRun]| {
            recent_mean(runs, |run| (run.time_limit_ms, run.pods) == (limit, pod.gang_size))
                .or_else(|| recent_mean(runs, |run| run.time_limit_ms == limit))
                .or_else(|| recent_mean(runs, |_| true))
        };
        // The runs of an unknown user are those of a whole namespace.
        let of_user = if pod.user().is_empty() { &[] } else { workload.runs_of_user.as_slice() };
        from(&workload.runs_of_workload).or_else(|| from(of_user))
    }
}

/// How many of the largest nodes it would fill, by the resource of which it takes the most.
fn size_in_nodes(workload: &WaitingWorkload, nodes: &Nodes) -> f64 {
    let share = |asked: u64, offered: fn(&Node) -> u64| {
        let largest = nodes.iter().map(offered).max().filter(|most| *most > 0);
        largest.map_or(0.0, |most| asked as f64 / most as f64)
    };
    share(workload.cpu_milli, |node| node.allocatable.cpu_milli)
        .max(share(workload.memory_bytes, |node| node.allocatable.memory_bytes))
        .max(share(workload.gpu_milli, |node| 1000 * node.gpu_free_milli.len() as u64))
}

impl OrderQueue for ShortFirst {
    fn delay(
        &self,
        _: &Context,
        workload: &WaitingWorkload,
        max_delay_ms: u64,
        nodes: &Nodes,
    ) -> u64 {
        // With neither a limit nor a past, it is taken to run for as long as it could be delayed.
        let hours = workload.predicted_ms.unwrap_or(max_delay_ms) as f64 / HOUR_MS;
        let work = size_in_nodes(workload, nodes) * hours;
        (max_delay_ms as f64 * work / (work + self.half_delay_node_hours)) as u64
    }
}

berth_sdk::export!(ShortFirst: Predict, OrderQueue);

#[cfg(test)]
mod tests {
    use berth_sdk::Pod;

    use super::*;

    const CONTEXT: Context = Context { time: 0, seed: 0 };

    #[test]
    fn a_prediction_is_the_mean_of_the_last_two_runs_that_are_most_alike() {
        let run =
            |duration_ms, limit, pods| PastRun { duration_ms, time_limit_ms: Some(limit), pods };
        let predict = |user, limit| {
            let pod = Pod::new(1000, 0).with_user(user).with_time_limit_ms(Some(limit));
            let mut workload = WaitingWorkload::of(pod);
            workload.runs_of_user = vec![
                run(1, 500, 8),
                run(9, 900, 8),
                run(10, 900, 1),
                run(30, 900, 1),
                run(90, 900, 1),
            ];
            ShortFirst::default().predict(&CONTEXT, &workload)
        };
        assert_eq!([900, 500, 700].map(|limit| predict("a", limit)), [20, 1, 5].map(Some));
        assert_eq!(predict("", 900), None);
    }

    #[test]
    fn a_delay_grows_with_size_and_time_and_stays_below_the_greatest() {
        let nodes = Nodes::from_iter([Node::new("a", 64_000, 1 << 40, 8)]);
        let delay = |gpus, hours: u64| {
            let pod =
                Pod::new(1000, 1).with_gpus(gpus, 1000).with_time_limit_ms(Some(hours * 3_600_000));
            ShortFirst::default().delay(&CONTEXT, &WaitingWorkload::of(pod), 1000, &nodes)
        };
        assert_eq!(
            [delay(8, 24), delay(4, 48), delay(8, 8), delay(8, 100_000)],
            [500, 500, 250, 999]
        );
    }
}
