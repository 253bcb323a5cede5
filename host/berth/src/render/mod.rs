//! Results as lines for people to read. Tabs separate the cells of a table.

mod audit;
mod bill;
mod cells;
mod comparison;
mod explanation;
mod jobs;
mod objects;
mod observations;
mod page;
mod report;
mod resources;
mod results;
mod rollout;
mod sizing;
mod tenants;
mod workloads;

use berth_engine::{GpuSet, PolicyRef};
pub use berth_objects::rough_duration as duration;

pub use audit::audit;
pub use bill::{bill, bill_as_csv};
pub use comparison::{comparison, reproduction};
pub use explanation::{explanation, preview};
pub use jobs::history;
pub use objects::{objects, queue};
pub use observations::observations;
pub use page::page;
pub use report::report;
pub use resources::{clusters, credits};
pub use results::results;
pub use rollout::{revisions, rollout};
pub use sizing::{backtest, recommendations};
pub use workloads::{workload, workloads};

/// As much of a hash as people compare.
fn short(sha256: &str) -> String {
    if sha256.is_empty() { "not loaded".into() } else { format!("sha256:{sha256:.12}") }
}

fn policy(reference: &PolicyRef) -> String {
    match &*reference.policy {
        berth_admission::HOST => "berth itself".into(),
        name => format!("{name} ({})", short(&reference.sha256)),
    }
}

fn indices(gpus: &[usize]) -> String {
    gpus.iter().copied().collect::<GpuSet>().to_string()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
