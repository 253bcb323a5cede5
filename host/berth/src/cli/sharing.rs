//! The flags on waiting and preemption, which `serve` and `simulate` share.

use berth_engine::{Consolidation, Preemption, Settings};
use berth_objects::duration;
use clap::{Args, ValueEnum, value_parser};

use super::values::at_least_a_second;

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    On,
    /// Only say which pods would be evicted, and evict none
    Report,
    Off,
}

#[derive(Args)]
#[command(next_help_heading = "Gangs and preemption")]
pub struct Sharing {
    /// How long a pod or gang waits before nodes are held for it, if time limits give it no start
    /// time; also the longest that a policy can put it back in the queue [default: 48h]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    hold_after: Option<u64>,
    /// Do not use time limits to hold nodes from a known time, or evict a pod that overruns
    #[arg(long)]
    no_backfill: bool,
    /// How long a gang may be partly bound before its bound members are deleted [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = at_least_a_second)]
    gang_timeout: Option<u64>,
    /// How long capacity is kept for the replacement of a gang's lost member, or of a moved pod
    /// [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    replacement_timeout: Option<u64>,
    /// How long capacity is kept for a gang's later stages, counted from its last start
    /// [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = at_least_a_second)]
    stage_timeout: Option<u64>,
    /// Whether to evict pods for a higher priority or a guarantee
    #[arg(long, value_enum, ignore_case = true, default_value = "on")]
    preemption: Mode,
    /// Whether to move running pods so that a waiting workload fits
    #[arg(long, value_enum, ignore_case = true, default_value = "report")]
    consolidation: Mode,
    /// How long a pod runs before it may be preempted [default: 0s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    min_run_time: Option<u64>,
    /// The longest that a preempted pod is given to end, whatever its own grace period [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = at_least_a_second)]
    max_grace_period: Option<u64>,
    /// How many pods may be preempted in a minute
    #[arg(long, value_name = "COUNT", default_value_t = Settings::default().max_evictions_a_minute as u32, value_parser = value_parser!(u32).range(1..))]
    max_evictions_per_minute: u32,
    /// Let other schedulers' pods be preempted too
    #[arg(long)]
    preempt_other_schedulers: bool,
    /// Count past use towards the shares of tenants and users, fading by half in this time
    #[arg(long, value_name = "TIME", value_parser = at_least_a_second)]
    pub fair_share_half_life: Option<u64>,
    /// Do not spread the replicas of a service over hosts and zones
    #[arg(long)]
    no_replica_spread: bool,
}

impl Sharing {
    pub fn settings(&self) -> Settings {
        let default = Settings::default();
        Settings {
            hold_after_ms: self.hold_after.unwrap_or(default.hold_after_ms),
            backfills: !self.no_backfill,
            gang_timeout_ms: self.gang_timeout.unwrap_or(default.gang_timeout_ms),
            replacement_timeout_ms: self
                .replacement_timeout
                .unwrap_or(default.replacement_timeout_ms),
            stage_timeout_ms: self.stage_timeout.unwrap_or(default.stage_timeout_ms),
            preemption: match self.preemption {
                Mode::On => Preemption::On,
                Mode::Report => Preemption::Report,
                Mode::Off => Preemption::Off,
            },
            consolidation: match self.consolidation {
                Mode::On => Consolidation::On,
                Mode::Report => Consolidation::Report,
                Mode::Off => Consolidation::Off,
            },
            min_run_ms: self.min_run_time.unwrap_or(default.min_run_ms),
            max_grace_ms: self.max_grace_period.unwrap_or(default.max_grace_ms),
            max_evictions_a_minute: self.max_evictions_per_minute as usize,
            preempts_other_schedulers: self.preempt_other_schedulers,
            spreads_replicas: !self.no_replica_spread,
            ..default
        }
    }
}
