//! The daemon's admission, engine and plugins, on nodes from files and a virtual clock.
//!
//! Nothing runs and nothing depends on real time: one input and one seed give one result.

mod accounts;
mod arrivals;
mod backtest;
mod clock;
mod compare;
mod facts;
mod preludes;
mod replay;
mod report;
mod run;
mod shares;
mod stored;
mod tasks;
mod threshold;

pub use backtest::{Backtest, Waste, backtest};
pub use clock::Progress;
pub use compare::{Alteration, Changed, Comparison, FIGURES, Figure, figures};
pub use facts::with_facts;
pub use replay::{Recording, Reproduction};
pub use report::{EstimateRecord, PodRecord, PolicySummary, Report, Summary, Usage};
pub use run::{Options, simulate};
pub use shares::{Moment, TenantSummary};
pub use tasks::shaped;
pub use threshold::Threshold;

const MAX_PODS: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the input makes more than {MAX_PODS} pods; simulate part of it")]
    TooManyPods,
    #[error("filling the GPUs needs nodes that have some and pods that ask for some")]
    NoGpus,
    #[error("run {number} of the table: {problem}")]
    Sizing { number: usize, problem: String },
    #[error("the journal cannot be read: {0}")]
    Journal(#[from] std::io::Error),
    #[error("a recorded policy does not load: {0}")]
    Recorded(#[from] berth_policy::PolicyError),
    #[error("{name}: {source}")]
    Pod { name: String, source: berth_objects::FieldError },
}
