//! The flags on Tasks and their history, apart from those of `berth run`.

use berth_objects::{duration, is_key};
use berth_task_kinds::task::Phase;
use berth_tasks::history::{Form, JobKeys, Settings};
use clap::{ArgAction, Args, ValueEnum};

use super::job_values::{Pairs, pairs};
use super::values::at_least_a_second;
use super::{LabelSelector, Output};

#[derive(Clone, Copy, ValueEnum)]
enum NotifyFormat {
    Json,
    Slack,
}

#[derive(Args)]
#[command(next_help_heading = "Tasks and their history")]
pub struct Tasks {
    /// On a cluster, whether to launch Tasks and keep the history of jobs
    #[arg(long = "tasks", value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    pub are_enabled: bool,
    /// How long a job stays in the history once it is deleted
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = at_least_a_second)]
    history_max_age: u64,
    /// How long a job waits before a PendingTooLong notice, unless the job sets its own time
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pending_too_long: u64,
    /// Post owners' notices to this webhook
    #[arg(long, value_name = "URL", env = "BERTH_NOTIFY_URL", hide_env_values = true, value_parser = webhook)]
    notify_url: Option<String>,
    /// Post to this webhook when a notice cannot be delivered
    #[arg(long, value_name = "URL", env = "BERTH_NOTIFY_ADMIN_URL", hide_env_values = true, value_parser = webhook)]
    notify_admin_url: Option<String>,
    /// The format in which notices are posted
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    notify_format: NotifyFormat,
    /// How long berth keeps trying to deliver a notice
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
    notify_patience: u64,
    /// A further label or annotation that names a job's user
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    user_label: Vec<String>,
    /// A further label or annotation that names a job's owners
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    owners_label: Vec<String>,
    /// A further label or annotation that names a job's workflow
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    workflow_label: Vec<String>,
}

impl Tasks {
    pub fn settings(&self) -> Settings {
        Settings {
            max_age_ms: self.history_max_age,
            pending_too_long_ms: self.pending_too_long,
            webhook: self.notify_url.clone(),
            admin_webhook: self.notify_admin_url.clone(),
            form: match self.notify_format {
                NotifyFormat::Json => Form::Json,
                NotifyFormat::Slack => Form::Slack,
            },
            patience_ms: self.notify_patience,
            keys: JobKeys {
                user: self.user_label.clone(),
                owners: self.owners_label.clone(),
                workflow: self.workflow_label.clone(),
            },
            workload_kinds: Vec::new(),
        }
    }
}

fn key(text: &str) -> Result<String, &'static str> {
    is_key(text.trim())
        .then(|| text.trim().into())
        .ok_or("write a label's key, like example.com/owner")
}

fn webhook(text: &str) -> Result<String, String> {
    let is_valid = text
        .trim()
        .parse::<http::Uri>()
        .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
    is_valid.then(|| text.trim().into()).ok_or("write a URL like https://host/path".into())
}

#[derive(Args, Default)]
pub struct TaskNames {
    /// The jobs, each by its name or run id
    #[arg(required_unless_present_any = ["user", "selector"], conflicts_with_all = ["user", "selector"], value_name = "TASK")]
    pub names: Vec<String>,
    /// Take every Task of this user in the namespace
    #[arg(long)]
    pub user: Option<String>,
    #[command(flatten)]
    pub labels: LabelSelector,
}

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    pub jobs: TaskNames,
    /// Give up after so long, with exit code 3, and leave the jobs running
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<u64>,
}

#[derive(Args)]
pub struct Results {
    #[command(flatten)]
    pub jobs: TaskNames,
    /// Sort by this field of the results, parameter or other column. The least comes first, and a
    /// run without a number last
    #[arg(long, alias = "sort", value_name = "COLUMN")]
    pub sort_by: Option<String>,
    /// Sort with the greatest value first
    #[arg(long, alias = "reverse", requires = "sort_by")]
    pub descending: bool,
    /// Show only this many rows
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct History {
    /// Words to search for. Each must be somewhere in a job's name, labels, spec or messages, in
    /// any letter case
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// Only jobs of this kind, such as Task, Job, JobSet or PyTorchJob
    #[arg(long)]
    pub kind: Option<String>,
    /// Only jobs that are now in one of these phases
    #[arg(long = "phase", value_name = "PHASE", value_delimiter = ',', value_parser = phase)]
    pub phases: Vec<Phase>,
    /// Only jobs of this user
    #[arg(long)]
    pub user: Option<String>,
    /// Only jobs with these labels
    #[arg(short = 'l', long = "label", value_name = "KEY=VALUE", value_parser = pairs)]
    pub labels: Vec<Pairs>,
    /// Only jobs submitted within this time, such as 7d
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub since: Option<u64>,
    /// Search all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub output: Output,
}

fn phase(text: &str) -> Result<Phase, String> {
    let known =
        Phase::ALL.into_iter().find(|each| each.to_string().eq_ignore_ascii_case(text.trim()));
    known.ok_or_else(|| {
        format!("write one of {}", Phase::ALL.map(|each| each.to_string()).join(", "))
    })
}
