//! The daemon's admission, engine and plugins, on nodes from files and a virtual clock.
//!
//! Nothing runs and nothing depends on real time: one input and one seed give one result.

mod arrivals;
mod backtest;
mod report;
mod run;
mod shares;

pub use backtest::{Backtest, Waste, backtest};
pub use report::{PodRecord, PolicySummary, Report, Summary, Usage};
pub use run::{Options, Progress, simulate};
pub use shares::{Moment, TenantSummary};

const MAX_PODS: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the input makes more than {MAX_PODS} pods; simulate part of it")]
    TooManyPods,
    #[error("filling the GPUs needs nodes that have some and pods that ask for some")]
    NoGpus,
    #[error("run {number} of the table: {problem}")]
    Sizing { number: usize, problem: String },
    #[error("{name}: {source}")]
    Pod { name: String, source: berth_objects::FieldError },
}
