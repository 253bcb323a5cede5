//! Sizes each run of a usage table from the runs before it, and counts what that wastes.
//!
//! Waste is what was granted and not used, times the run's length. A run that is granted less
//! memory than its peak is killed: its whole grant is waste, and it runs again with what it asked
//! for. One that is granted just what it asked for is never killed, since the table says it finished.

use std::collections::HashMap;
use std::sync::Arc;

use berth_admission::{Admission, Notes, Requester, Setting};
use berth_engine::{Inventory, Timestamp};
use berth_files::UsageRow;
use berth_objects::{DEFAULT_NAMESPACE, Limits, Requirements};
use berth_policy::PolicySet;
use berth_policy_kinds::usage::{
    Amounts, ContainerUsage, History, MAX_RUNS, Retention, Run, UsageProfile,
};
use serde::Serialize;

use crate::{Error, Progress};

const CONTAINER: &str = "main";
const HOUR_MS: f64 = 3.6e6;

/// Its JSON form is a public interface.
#[derive(Debug, Serialize)]
pub struct Backtest {
    /// In the table's order.
    pub runs: Vec<Granted>,
    pub summary: Summary,
}

#[derive(Debug, Serialize)]
pub struct Granted {
    pub workload: String,
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    pub killed: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub runs: usize,
    pub workloads: usize,
    /// Runs that were granted something other than they asked for.
    pub resized: usize,
    pub killed: usize,
    pub killed_percent: f64,
    /// Resized runs whose CPU peak was above their grant.
    pub short_of_cpu: usize,
    pub memory_gb_hours: Waste,
    pub cpu_core_hours: Waste,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Waste {
    pub wasted: f64,
    pub wasted_as_asked: f64,
}

impl Waste {
    /// An unmeasured run counts for nothing.
    fn add(&mut self, scale: f64, asked: u64, granted: u64, peak: u64, killed: bool) {
        let unused =
            |given: u64| if peak == 0 { 0.0 } else { given.saturating_sub(peak) as f64 * scale };
        self.wasted_as_asked += unused(asked);
        self.wasted +=
            if killed { granted as f64 * scale + unused(asked) } else { unused(granted) };
    }
}

pub fn backtest(
    rows: &[UsageRow],
    policies: &PolicySet,
    on_progress: &dyn Fn(Progress),
) -> Result<Backtest, Error> {
    // The table has no dates, so no run grows too old.
    let usage = History::new(Retention { max_age_ms: u64::MAX, ..Retention::default() });
    let setting = Setting {
        inventory: &Inventory::default(),
        tenants: &Default::default(),
        limits: &Limits::default(),
        usage: &usage,
        exceptions: &Default::default(),
        namespace_annotations: &Default::default(),
    };
    let mut profiles: HashMap<String, Arc<UsageProfile>> = HashMap::new();
    let (mut runs, mut summary, mut time): (_, _, Timestamp) = (Vec::new(), Summary::default(), 0);
    for (index, row) in rows.iter().enumerate() {
        let asked = Amounts::measured(row.cpu_request_milli, row.memory_request_bytes);
        let profile = profiles.entry(row.workload.to_lowercase()).or_insert_with(|| {
            let containers =
                vec![ContainerUsage { name: CONTAINER.into(), ..ContainerUsage::default() }];
            Arc::new(UsageProfile {
                containers,
                ..UsageProfile::new(DEFAULT_NAMESPACE, &format!("Job/{}", row.workload))
            })
        });
        let requests = asked.iter().map(|(name, amount)| (name.to_owned(), amount)).collect();
        Arc::make_mut(profile).containers[0].asked =
            Requirements { requests, ..Requirements::default() };
        let admission = Admission {
            policies,
            surroundings: &setting,
            requester: Requester::named("simulator"),
            cluster: None,
            notes: Notes::Discarded,
            dry_run: true,
            time,
            seed: index as u64,
        };
        let advice = admission
            .advise(profile)
            .map_err(|problem| Error::Sizing { number: index + 1, problem })?;
        let granted = advice
            .advised
            .get(CONTAINER)
            .map_or(asked, |own| Amounts::of(&own.effective_requests()));
        let cpu_milli = granted.cpu.map_or(0, |cpu| cpu.milli());
        let memory_bytes = granted.memory.map_or(0, |memory| memory.units());
        let killed = granted.memory != asked.memory && memory_bytes < row.memory_peak_bytes;

        let hours = row.duration_ms as f64 / HOUR_MS;
        summary.memory_gb_hours.add(
            hours / 1e9,
            row.memory_request_bytes,
            memory_bytes,
            row.memory_peak_bytes,
            killed,
        );
        summary.cpu_core_hours.add(
            hours / 1e3,
            row.cpu_request_milli,
            cpu_milli,
            row.cpu_peak_milli,
            killed,
        );
        summary.resized += usize::from(granted != asked);
        summary.killed += usize::from(killed);
        summary.short_of_cpu +=
            usize::from(granted.cpu != asked.cpu && cpu_milli < row.cpu_peak_milli);
        runs.push(Granted { workload: row.workload.clone(), cpu_milli, memory_bytes, killed });

        time = time.saturating_add(row.duration_ms);
        let ended_at = jiff::Timestamp::from_millisecond(time.min(i64::MAX as u64) as i64)
            .unwrap_or(jiff::Timestamp::MAX);
        let run = |requests, peak, out_of_memory| Run {
            ended_at,
            duration_ms: row.duration_ms,
            requests,
            peak,
            out_of_memory,
            ..Run::default()
        };
        let history = &mut Arc::make_mut(profile).containers[0].runs;
        history.extend(killed.then(|| run(granted, Amounts::measured(0, memory_bytes), true)));
        let peak = Amounts::measured(row.cpu_peak_milli, row.memory_peak_bytes);
        history.extend(
            (peak != Amounts::default())
                .then(|| run(if killed { asked } else { granted }, peak, false)),
        );
        history.drain(..history.len().saturating_sub(MAX_RUNS));
        on_progress(Progress { done: index + 1, total: rows.len() });
    }
    let killed_percent = 100.0 * summary.killed as f64 / rows.len().max(1) as f64;
    Ok(Backtest {
        runs,
        summary: Summary { runs: rows.len(), workloads: profiles.len(), killed_percent, ..summary },
    })
}
