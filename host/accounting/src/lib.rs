//! Counts what every pod was allocated: for the bill, for budgets and for fairness over time.
//!
//! The counts are in `UsageLedger` objects. Each has the time up to which it has counted, and is
//! written whole, over the version that was read. So no time is counted twice, whoever leads. Every
//! replica remembers the pods that have ended since that time, so none is lost in a failover.

mod books;
mod budgets;
mod ledger;
mod meter;
mod report;

pub use books::{Books, Settings};
pub use budgets::next_renewal;
pub use ledger::{Ledger, Measured, Payer, Row};
pub use meter::{ClusterView, Meter, Sample, Samples};
pub use report::{Dimension, Line, summarize};

const HOUR_MS: f64 = 3_600_000.0;
const DAY_MS: u64 = 86_400_000;
