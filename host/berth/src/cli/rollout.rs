//! The flags of `berth rollout`, `policy`, `pause` and `unpause`.

use clap::{Args, Subcommand};

use super::Output;

#[derive(Subcommand)]
pub enum Rollout {
    /// Show what serves, and how the candidate has done
    Status(Shown),
    /// List what has served
    History(Shown),
    /// Have the candidate serve every pod
    Promote {
        #[command(flatten)]
        order: Order,
        /// Even if it was withdrawn or is not running
        #[arg(long)]
        force: bool,
    },
    /// Stop the candidate or, if there is none, go back to what served before
    Undo {
        #[command(flatten)]
        order: Order,
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<u64>,
    },
}

#[derive(Subcommand)]
pub enum Switch {
    /// Stop running a policy, whatever its spec says
    Disable(Order),
    /// Run it again
    Enable(PolicyName),
}

#[derive(Args)]
pub struct PolicyName {
    /// A ClusterPolicy, or with -n a Policy; or KIND/NAME
    #[arg(required = true, num_args = 1..=2, value_name = "POLICY")]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct Shown {
    #[command(flatten)]
    pub policy: PolicyName,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Order {
    #[command(flatten)]
    pub policy: PolicyName,
    /// Goes on record with who you are
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Args)]
pub struct Pause {
    /// Only preemption
    #[arg(long)]
    pub preemption: bool,
    /// Goes on record with who you are
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}
