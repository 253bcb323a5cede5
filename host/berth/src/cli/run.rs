//! The flags of `berth run`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use berth_objects::{Decimal, duration};
use berth_quantity::Quantity;
use berth_task_kinds::task::MAX_RANKS;
use clap::{Args, Parser, value_parser};
use serde_json::Value;

use super::interactive::{Forward, Terminal, forward};
use super::job_values::{
    Gpus, Indices, Mount, Pairs, Slicing, bytes, cores, demand, gpus, grid_line, host_mount,
    indices, mount, not_empty, one_of, pairs, parameter, parent, priority_class, seconds_or_zero,
    significance, slicing, time_above_zero, variable,
};

/// With a flag's name after it, in capitals and with `_` for `-`.
const DEFAULTS_PREFIX: &str = "BERTH_RUN_";

#[derive(Args)]
#[command(
    after_help = "BERTH_RUN_IMAGE is the default of --image, and so on for each flag of the job."
)]
pub struct Run {
    /// A file with a Task to begin with, which flags then change
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Submit the job as a Kubeflow PyTorchJob, in place of a Task
    #[arg(long)]
    pub pytorchjob: bool,
    /// How Kubeflow restarts a rank that fails: Never or OnFailure [default: OnFailure with a back-off limit]
    #[arg(long, value_name = "POLICY", requires = "pytorchjob", value_parser = one_of(&["Never", "OnFailure"]))]
    pub restart_policy: Option<String>,
    #[command(flatten)]
    pub terminal: Terminal,
    /// Reach a port of rank 0 on this machine, as for a notebook
    #[arg(long, value_name = "[LOCAL:]PORT", value_parser = forward, conflicts_with = "detach")]
    pub forward: Vec<Forward>,
    /// Return as soon as the job is submitted
    #[arg(short, long)]
    pub detach: bool,
    /// Print what would be submitted, and when it would start
    #[arg(long)]
    pub dry_run: bool,
    /// Submit nothing, and stop all of the user's Tasks in the namespace
    #[arg(long, conflicts_with_all = ["file", "pytorchjob", "dry_run", "words", "label", "name", "run_id"])]
    pub stop_all: bool,
    #[command(flatten)]
    pub job: Job,
}

#[derive(Parser)]
#[command(next_help_heading = "The job", no_binary_name = true, about = None, long_about = None)]
pub struct Job {
    /// The command and its arguments, best after `--`
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub words: Vec<String>,
    /// The command as one line, for a shell
    #[arg(long, value_name = "LINE", conflicts_with = "words", value_parser = not_empty)]
    pub command: Option<String>,
    /// The shell for --command, and for -it without a command, such as bash or "bash -l" [default: sh, and for -it bash if it is there]
    #[arg(long, value_name = "PROGRAM", value_parser = not_empty)]
    pub shell: Option<String>,
    /// A script to send along and run, with COMMAND as its arguments
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub entrypoint: Option<PathBuf>,
    /// A text file to send along, into $BERTH_FILES
    #[arg(long = "attach", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Send this folder along and run in it, without what its .gitignore and .berthignore name
    #[arg(long, value_name = "DIR")]
    pub send_folder: Option<PathBuf>,
    /// A name for the job. Runs with the same name share their usage history
    #[arg(long)]
    pub name: Option<String>,
    /// The name of this run, which replaces an earlier run with the same id
    /// [default: the name and a random suffix]
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    pub run_id: Option<String>,
    /// The user whom the job runs for [default: $USER]
    #[arg(long)]
    pub user: Option<String>,
    /// The container image that the ranks run
    #[arg(long)]
    pub image: Option<String>,
    /// When the image is pulled: Always, IfNotPresent or Never
    #[arg(long, value_name = "POLICY", value_parser = one_of(&["Always", "IfNotPresent", "Never"]))]
    pub pull_policy: Option<String>,
    /// The scheduler that places the job's pods [default: berth]
    #[arg(long, value_name = "NAME")]
    pub scheduler_name: Option<String>,
    /// The folder in which the command runs [default: the image's, or this folder in local mode]
    #[arg(short = 'w', long, value_name = "DIR")]
    pub workdir: Option<String>,
    /// How many ranks the job has, including the master [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(0..=i64::from(MAX_RANKS)))]
    pub workers: Option<u32>,
    /// The fewest ranks that the job can work with, as under torchrun [default: all]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub min_workers: Option<u32>,
    /// The framework whose environment variables the ranks get: PyTorch, TensorFlow or None
    /// [default: PyTorch, without a file]
    #[arg(long, value_name = "NAME", value_parser = one_of(&["PyTorch", "TensorFlow", "None"]))]
    pub framework: Option<String>,
    /// The CPU cores for each rank, such as 4 or 500m
    #[arg(long, alias = "cpus", value_name = "CORES", value_parser = cores)]
    pub cpu: Option<Quantity>,
    /// The memory for each rank, such as 16Gi
    #[arg(long, alias = "mem", value_name = "BYTES", value_parser = bytes)]
    pub memory: Option<Quantity>,
    /// The size of each rank's /dev/shm, which counts towards its memory
    #[arg(long, alias = "shm-size", value_name = "BYTES", value_parser = bytes)]
    pub shm: Option<Quantity>,
    /// The GPUs for each rank: a whole number, or a share such as 0.5, 20Gi or 2x0.5
    #[arg(long, value_name = "AMOUNT", value_parser = gpus)]
    pub gpus: Option<Gpus>,
    /// Run only on nodes with one of these models of GPU, such as A100 or H100
    #[arg(long, value_name = "MODEL", value_delimiter = ',', value_parser = not_empty)]
    pub gpu_model: Vec<String>,
    /// The name of a PriorityClass
    #[arg(long, value_name = "CLASS", value_parser = priority_class)]
    pub priority: Option<String>,
    /// The least compute for each rank, in trillions of operations a second. The catalogue then
    /// gives the job its cards, and an image if it has none
    #[arg(long)]
    pub tops: Option<Decimal>,
    /// The only Accelerator in the catalogue to consider
    #[arg(long, value_name = "NAME")]
    pub accelerator: Option<String>,
    /// The short name of an image in the catalogue
    #[arg(long, value_name = "NAME", conflicts_with = "image")]
    pub image_name: Option<String>,
    /// A dataset from the catalogue, which is mounted at $BERTH_DATASET_PATH
    #[arg(long, value_name = "NAME")]
    pub dataset: Option<String>,
    /// An algorithm from the catalogue, which gives the job its code, command and parameters
    #[arg(long, value_name = "NAME")]
    pub algorithm: Option<String>,
    /// A parameter, which the command gets as the argument --NAME=VALUE. It overrides the
    /// algorithm's own
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parameter)]
    pub parameter: Vec<(String, String)>,
    /// Run the job once for each index, which it gets as $BERTH_INDEX: 0-19, or 0-19%4 for four at
    /// a time
    #[arg(long, value_name = "INDICES", value_parser = indices, conflicts_with = "grid")]
    pub array: Option<Indices>,
    /// Run the job once for each of a parameter's values. With several --grid flags, run it for
    /// each combination
    #[arg(long, value_name = "NAME=VALUE,VALUE", value_parser = grid_line)]
    pub grid: Vec<(String, Vec<String>)>,
    /// How many runs of --array or --grid may wait or run at one time [default: all]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    pub parallel: Option<u32>,
    /// Train in slices that each queue anew. For example, 100/10 runs 100 epochs in slices of 10
    #[arg(long, value_name = "EPOCHS/EACH", value_parser = slicing)]
    pub slices: Option<Slicing>,
    /// Where a slice leaves its checkpoint for the next
    #[arg(long, value_name = "PATH", value_parser = not_empty)]
    pub checkpoint_path: Option<String>,
    /// Where slices write their summaries [default: the checkpoint path]
    #[arg(long, value_name = "PATH", value_parser = not_empty)]
    pub summary_path: Option<String>,
    /// The privacy budget that the job spends of a block that it trains on: EPSILON[:DELTA], or
    /// noise=1.1,rate=256/60000,steps=234; then @0-4 if it is for some slices only
    #[arg(long, value_name = "BUDGET/BLOCK=AMOUNTS", value_parser = demand)]
    pub privacy: Vec<Value>,
    /// The privacy budget that the job spends of a block that it tests on, written as for --privacy
    #[arg(long, value_name = "BUDGET/BLOCK=AMOUNTS", value_parser = demand)]
    pub test_privacy: Vec<Value>,
    /// How much the job matters, for the plugins that order the jobs that wait for privacy budget
    #[arg(long, value_name = "NUMBER", value_parser = significance)]
    pub significance: Option<f64>,
    /// Send the job to this member cluster, or with `any` to the best one
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// An environment variable for the ranks. NAME alone passes on the value that it has here
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// Labels for the job and its pods
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pairs)]
    pub label: Vec<Pairs>,
    /// Run only on nodes with these labels, such as cpu=true,train=true
    #[arg(long, value_name = "KEY=VALUE", value_parser = pairs)]
    pub node_selector: Vec<Pairs>,
    /// Mount a PersistentVolumeClaim
    #[arg(long, value_name = "CLAIM:PATH[:ro]", value_parser = mount)]
    pub claim: Vec<Mount>,
    /// Mount a path of the node
    #[arg(long, value_name = "HOST[:PATH][:ro]", value_parser = host_mount)]
    pub host_path: Vec<Mount>,
    /// Add this sidecar, from those that a sidecar policy offers
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub sidecar: Vec<String>,
    /// Run a manager from this ManagerTemplate
    #[arg(long, value_name = "NAME")]
    pub manager: Option<String>,
    /// Begin once the run with this id has succeeded. Repeat the flag to wait for several
    #[arg(long, value_name = "ID", value_parser = parent)]
    pub after: Vec<String>,
    /// Begin once the run with this id has ended in any way. Repeat the flag to wait for several
    #[arg(long, value_name = "ID", value_parser = parent)]
    pub after_any: Vec<String>,
    /// How many times all ranks start again after a failure [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub backoff_limit: Option<u32>,
    /// How long the job may run over all its attempts before it fails, such as 12h
    #[arg(long, value_name = "TIME", value_parser = time_above_zero)]
    pub deadline: Option<u64>,
    /// The longest that one attempt needs. With a short limit the job may start sooner, and past it
    /// the job may be preempted
    #[arg(long, value_name = "TIME", value_parser = time_above_zero)]
    pub time_limit: Option<u64>,
    /// Stop the job once nothing has passed through its terminals and ports for so long; 0 for
    /// never [default: 1h with -i or --forward]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_zero)]
    pub idle_timeout: Option<u64>,
    /// Which pods are deleted at the end: None, Running or All [default: Running]
    #[arg(long, value_name = "PODS", value_parser = one_of(&["None", "Running", "All"]))]
    pub clean_pod_policy: Option<String>,
    /// The port on which the master listens, on a cluster
    #[arg(long)]
    pub port: Option<u16>,
    /// Delete the job this long after its end
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub ttl: Option<u64>,
    /// Who gets notices about the job, separated by commas [default: the user]
    #[arg(long, value_name = "NAMES")]
    pub owners: Vec<String>,
    /// What the owners get notices about: names of phases, PendingTooLong, SizingAdvice, All or
    /// None [default: Failed]
    #[arg(long, value_name = "TOPICS")]
    pub notify: Vec<String>,
}

impl Job {
    pub fn from_environment() -> Result<Self> {
        let given = std::env::vars_os().filter_map(|(name, value)| {
            let flag =
                name.to_str()?.strip_prefix(DEFAULTS_PREFIX)?.to_lowercase().replace('_', "-");
            (!value.is_empty()).then(|| {
                format!("--{}={}", if flag == "id" { "run-id" } else { &flag }, value.display())
            })
        });
        Self::try_parse_from(given).map_err(|error| {
            let problem = error.to_string();
            anyhow!(
                "in a {DEFAULTS_PREFIX} variable: {}",
                problem.lines().next().unwrap_or_default().trim_start_matches("error: ")
            )
        })
    }
}
