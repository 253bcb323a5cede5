//! Every command and flag.

mod accounting;
mod catalogue;
mod inference;
mod interactive;
mod job_values;
mod kept_logs;
mod label_selector;
mod plugin;
mod proof;
mod registry;
mod rollout;
mod run;
mod serve;
mod sharing;
mod tasks;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use berth_objects::DEFAULT_NAMESPACE;
use berth_quantity::Quantity;
use berth_sandbox::Limits;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

pub use accounting::{Accounting, Bill, BillFormat};
pub use catalogue::{Catalogue, Edit, Owner};
pub use inference::Inference;
pub use interactive::{Exec, Forward, Place, PortForward, Terminal};
pub use job_values::{Gpus, Mount};
pub use kept_logs::KeptLogs;
pub use label_selector::LabelSelector;
pub use plugin::{Bench, Language, Plugin, Subject};
pub use proof::{Comparing, Replay};
pub use registry::{Fetching, Registry};
pub use rollout::{Order, Pause, PolicyName, Rollout, Switch};
pub use run::{Job, Run};
pub use serve::{Local, Serve, Usage, Webhook};
pub use sharing::Sharing;
pub use tasks::{History, Results, TaskNames, Tasks, Wait};

pub const SCHEDULER_NAME: &str = "berth";
/// NVIDIA's container runtime reads it.
pub const GPU_VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";

/// A scheduler whose policy is WebAssembly
#[derive(Parser)]
#[command(name = "berth", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Where the daemon keeps its state and plugins [default: ~/.local/share/berth]
    #[arg(long, global = true, env = "BERTH_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Work against this cluster instead of this machine
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The cluster's namespace for berth's Lease and pushed plugins
    #[arg(long, global = true, value_name = "NAME", default_value = berth_objects::DEFAULT_SYSTEM_NAMESPACE)]
    pub system_namespace: String,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Subcommand)]
pub enum Command {
    /// Place the pods in some files on the nodes in them, on a virtual clock
    Simulate(Box<Simulate>),
    /// Show the objects in some files after admission under the policies in them
    Admit(Admit),
    /// List the existing objects that a policy would refuse or change
    Audit(Box<Audit>),
    /// Size each run of a usage table from the runs before it, and count the waste
    Size(Offline),
    /// Run a journal's decisions again, as they were or under other policies
    Replay(Replay),
    /// Write the daemon's journal to standard output, as one file
    Journal,
    /// Write the cluster as files that `simulate` reads
    Snapshot {
        /// The folder to write the files to [default: standard output]
        folder: Option<PathBuf>,
        #[command(flatten)]
        inference: Inference,
    },
    /// Follow, promote or undo a policy's candidate
    #[command(subcommand)]
    Rollout(Rollout),
    /// Switch a policy off or on
    #[command(subcommand)]
    Policy(Switch),
    /// Stop placing pods, or only stop preempting them
    Pause(Pause),
    /// End a pause
    Unpause {
        /// End only the pause of preemption
        #[arg(long)]
        preemption: bool,
    },
    /// Run the daemon, for a cluster or with this machine as the node
    Serve(Box<Serve>),
    /// Print the link to the local daemon's dashboard, with its token
    Dashboard,
    /// Check rights, CRDs, webhooks, certificates and policies, and say how to mend each
    Doctor(Installation),
    /// Once berth has stopped, remove its webhooks and finalizers, and list what is left waiting
    Uninstall(Installation),
    /// Print completions for a shell
    Completions {
        /// The shell to print completions for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the CustomResourceDefinitions
    Crds,
    /// Show where `serve --observe` differed from other schedulers
    Observations(Output),
    /// Submit a job, print its ranks' output, and wait for its end
    Run(Box<Run>),
    /// Wait until jobs have ended, and fail unless all have succeeded
    Wait(Wait),
    /// Show the parameters and results of an array, or of several Tasks, as a table
    Results(Results),
    /// Run a command in a job's rank, or in a pod
    Exec(Exec),
    /// Reach a port of a job's rank, or of a pod, on this machine
    PortForward(PortForward),
    /// End Tasks, and those that follow them
    Stop(TaskNames),
    /// Take Tasks off their nodes until they are resumed
    Suspend(TaskNames),
    /// Queue suspended Tasks again
    Resume(TaskNames),
    /// Search the Tasks and workloads that there have been
    History(History),
    /// Add up what pods were allocated, and what it cost
    Usage(Bill),
    /// Print Tenants for the queues of Kueue, Volcano or KAI, and ClusterPolicies for ValidatingAdmissionPolicies
    Import(Files),
    /// List or edit the accelerators, images, datasets and algorithms
    #[command(alias = "catalog")]
    Catalogue(Catalogue),
    /// Create or change the objects in some files
    Apply(Apply),
    /// List objects, or show some by name
    Get(Get),
    /// Delete objects, stopping pods gracefully
    Delete(Delete),
    /// Print the output of a job's ranks, also once their pods are gone, or that of one container
    Logs(Logs),
    /// Say what each policy did to a pod, and why it runs where it does or waits; or with KIND/NAME, how a whole workload stands
    Explain(Explain),
    /// Work with plugins
    #[command(subcommand)]
    Plugin(Plugin),
    #[command(hide = true)]
    HoldGpu {
        #[arg(long)]
        report: Option<PathBuf>,
    },
    #[command(hide = true, name = berth_sandbox::COMPILE_COMMAND)]
    CompilePlugin { memory_bytes: u64, cpu_seconds: u64 },
    #[command(hide = true, name = berth_local::SUPERVISE_COMMAND)]
    SupervisePod {
        folder: PathBuf,
        daemon_lock: PathBuf,
        orphan_seconds: u64,
        usage_period_ms: u64,
    },
    #[command(hide = true, name = berth_local::TAKE_TERMINAL_COMMAND)]
    TakeTerminal { program: String, arguments: Vec<String> },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    /// Text, with more columns or a line for each pod
    Wide,
    Json,
    Yaml,
}

#[derive(Args)]
pub struct Output {
    /// The format of the output
    #[arg(short = 'o', long = "output", value_enum, ignore_case = true, default_value = "text")]
    pub format: Format,
}

#[derive(Args)]
pub struct Installation {
    /// The --scheduler-name that `berth serve` was given
    #[arg(long, value_name = "NAME", default_value = SCHEDULER_NAME)]
    pub scheduler_name: String,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Namespace {
    /// The namespace, for objects that have one [default: default]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
}

impl Namespace {
    pub fn name(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }
}

/// What `simulate`, `admit` and `size` read.
#[derive(Args)]
pub struct Offline {
    /// A YAML, JSON or CSV file, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", required = true, num_args = 1.., value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Run a bundled plugin or a component too, or supply one that a policy names by hash
    #[arg(long = "plugin", value_name = "NAME|FILE.wasm")]
    pub plugins: Vec<String>,
    /// The seed for breaking ties between equal scores, and for all other randomness
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub inference: Inference,
    #[command(flatten)]
    pub loading: Loading,
}

#[derive(Args)]
pub struct Simulate {
    /// The date and time at which the simulated clock starts [default: a snapshot's time, or 1970]
    #[arg(long, value_name = "TIME", value_parser = proof::moment)]
    pub start: Option<u64>,
    /// The schedulerName that marks a snapshot's pods as berth's
    #[arg(long, value_name = "NAME", default_value = SCHEDULER_NAME)]
    pub scheduler_name: String,
    /// Ignore times; shuffle the pods and add random copies up to this share of the GPUs
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u32).range(1..=1000))]
    pub fill_gpus: Option<u32>,
    /// Give each pod that waits an estimate of its start, in the JSON output and for --explain
    #[arg(long)]
    pub estimate_starts: bool,
    /// Explain one pod in place of the summary
    #[arg(long, value_name = "[NAMESPACE/]POD", conflicts_with_all = ["against", "without"])]
    pub explain: Option<String>,
    #[command(flatten)]
    pub offline: Offline,
    #[command(flatten)]
    pub comparing: Comparing,
    #[command(flatten)]
    pub sharing: Sharing,
}

#[derive(Args)]
pub struct Admit {
    /// Fail too if an object makes pods that berth cannot read
    #[arg(long)]
    pub fail_on_unread: bool,
    #[command(flatten)]
    pub offline: Offline,
}

#[derive(Args)]
pub struct Audit {
    /// The policies to audit, as NAME or NAMESPACE/NAME [default: those in the files, or else all live ones]
    #[arg(value_name = "POLICY")]
    pub policies: Vec<String>,
    /// Policies to try on the cluster; without --kubeconfig, the objects too
    #[arg(short = 'f', long = "filename", num_args = 1.., value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Try a bundled plugin or a component too, or supply one that a policy names by hash
    #[arg(long = "plugin", value_name = "NAME|FILE.wasm")]
    pub plugins: Vec<String>,
    /// Leave out this namespace, like kube-system and berth's own
    #[arg(long = "exempt-namespace", value_name = "NAME", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,
    /// Fail if any object would be refused or changed, or could not be judged
    #[arg(long)]
    pub fail_on_findings: bool,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub loading: Loading,
}

#[derive(Args)]
#[command(next_help_heading = "Plugin limits")]
pub struct PluginLimits {
    /// The most fuel that one call of a plugin may use, at about one unit an instruction
    #[arg(long, value_name = "UNITS", default_value_t = Limits::default().fuel)]
    plugin_fuel: u64,
    /// The most memory that one instance of a plugin may use, such as 256Mi [default: 128Mi]
    #[arg(long, value_name = "BYTES")]
    plugin_memory: Option<Quantity>,
    /// The most real time that one call of a plugin may take [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = berth_objects::duration)]
    plugin_timeout: Option<u64>,
}

/// How plugins are found and run.
#[derive(Args)]
pub struct Loading {
    #[command(flatten)]
    pub limits: PluginLimits,
    #[command(flatten)]
    pub fetching: Fetching,
}

impl PluginLimits {
    pub fn limits(&self) -> Limits {
        let default = Limits::default();
        Limits {
            fuel: self.plugin_fuel,
            memory_bytes: self
                .plugin_memory
                .map_or(default.memory_bytes, |bytes| bytes.units() as usize),
            timeout: self.plugin_timeout.map_or(default.timeout, Duration::from_millis),
            ..default
        }
    }
}

#[derive(Args)]
pub struct Files {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", required = true, num_args = 1.., value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub input: Files,
    /// Create nothing, and say when each workload would start and whether each Reservation can be kept
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Get {
    /// The kind to list, and then any names. The kind is pods, workloads, tasks, queue, tenants,
    /// budgets, credits, clusters, policies, overrides, recommendations, nodes or another
    #[arg(required = true, value_name = "KIND [NAME]|KIND/NAME")]
    pub targets: Vec<String>,
    /// List across all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub labels: LabelSelector,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub inference: Inference,
}

#[derive(Args)]
pub struct Delete {
    /// The objects to delete, as a kind followed by names, or as KIND/NAME
    #[arg(required_unless_present = "files", value_name = "KIND NAME|KIND/NAME")]
    pub targets: Vec<String>,
    /// Delete the objects that a file or folder names
    #[arg(short = 'f', long = "filename", conflicts_with = "targets", num_args = 1.., value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Delete every object of the kind in the namespace
    #[arg(long, conflicts_with = "files")]
    pub all: bool,
    #[command(flatten)]
    pub labels: LabelSelector,
    /// Time between SIGTERM and SIGKILL [default: the pod's own]
    #[arg(long, value_name = "SECONDS")]
    pub grace_period: Option<u64>,
    /// Whether to wait until the objects are gone
    #[arg(long, default_value_t = true, default_missing_value = "true", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Set)]
    pub wait: bool,
    /// Take an object that does not exist as deleted
    #[arg(long)]
    pub ignore_not_found: bool,
}

#[derive(Args)]
pub struct PodName {
    /// A pod or a whole job, as NAME, KIND NAME or KIND/NAME
    #[arg(required = true, num_args = 1..=2, value_name = "POD")]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    pub pod: PodName,
    /// The container whose output to print [default: the first app container]
    #[arg(short, long)]
    pub container: Option<String>,
    /// Wait for the container to start, and keep printing until it ends
    #[arg(short, long)]
    pub follow: bool,
    /// Print the run before the last restart, or the attempt before the last
    #[arg(short, long)]
    pub previous: bool,
    /// Only this rank of a job
    #[arg(long)]
    pub rank: Option<u32>,
    /// Only this attempt of a Task, counted from 1
    #[arg(long, conflicts_with_all = ["previous", "follow"])]
    pub attempt: Option<u32>,
    /// Begin this many lines from the end of each log
    #[arg(long, value_name = "LINES")]
    pub tail: Option<usize>,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub pod: PodName,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub inference: Inference,
}
