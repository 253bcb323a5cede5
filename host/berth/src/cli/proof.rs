//! The flags that put a policy to the proof: `replay`, and comparisons.

use std::path::PathBuf;

use berth_objects::{Time, duration};
use berth_simulator::Threshold;
use clap::Args;

use super::{Loading, Output};

#[derive(Args)]
#[command(next_help_heading = "Comparing")]
pub struct Comparing {
    /// Compare with these policies, or with this plugin in place of those that have its hooks
    #[arg(long, num_args = 1.., value_name = "FILE|NAME|FILE.wasm")]
    pub against: Vec<String>,
    /// Compare with leaving this policy out
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub without: Vec<String>,
    /// Exit with 1 if this condition holds, such as 'changed>0', 'pending>+5' or 'gpu<-2%'
    #[arg(long, value_name = "CONDITION")]
    pub fail_if: Vec<Threshold>,
    /// Also write a report with plots to this HTML file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

impl Comparing {
    pub fn has_two_sides(&self) -> bool {
        !(self.against.is_empty() && self.without.is_empty())
    }
}

#[derive(Args)]
pub struct Replay {
    /// A file from `berth journal` [default: the journal in the data folder]
    pub journal: Option<PathBuf>,
    /// Leave out the parts of the journal that ended before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<u64>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub comparing: Comparing,
    #[command(flatten)]
    pub loading: Loading,
}

pub(super) fn moment(text: &str) -> Result<u64, String> {
    let ago = if text.eq_ignore_ascii_case("now") { Ok(0) } else { duration(text) };
    let time = ago
        .map(|ago| berth_policy::now().saturating_sub(ago))
        .or_else(|_| serde_json::from_value(text.into()).map(|Time(at)| at));
    time.map_err(|_| "write a time like 2027-01-02T22:00:00Z, now, or 2h for that long ago".into())
}
