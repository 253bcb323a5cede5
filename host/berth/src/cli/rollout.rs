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
        /// Promote the candidate even if it was withdrawn or is not running
        #[arg(long)]
        force: bool,
    },
    /// Stop the candidate or, if there is none, go back to what served before
    Undo {
        #[command(flatten)]
        order: Order,
        /// Go back to this revision, as `berth rollout history` numbers them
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
    /// The name of a ClusterPolicy, or with -n of a Policy; or KIND/NAME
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
    /// Why you do this, which is recorded with your user name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Args)]
pub struct Pause {
    /// Pause only preemption, and go on placing pods
    #[arg(long)]
    pub preemption: bool,
    /// Why you do this, which is recorded with your user name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
}
