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
    /// How long a job waits before its owners may hear of it, unless it says otherwise
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pending_too_long: u64,
    /// Post owners' notices to this webhook
    #[arg(long, value_name = "URL", env = "BERTH_NOTIFY_URL", hide_env_values = true, value_parser = webhook)]
    notify_url: Option<String>,
    /// Post here when a notice cannot be delivered
    #[arg(long, value_name = "URL", env = "BERTH_NOTIFY_ADMIN_URL", hide_env_values = true, value_parser = webhook)]
    notify_admin_url: Option<String>,
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    notify_format: NotifyFormat,
    /// How long a delivery is tried
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
    notify_patience: u64,
    /// A further label or annotation that names a job's user
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    user_label: Vec<String>,
    /// Likewise, its owners
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    owners_label: Vec<String>,
    /// Likewise, its workflow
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
    /// Each a job's name or a run id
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
    /// Give up after so long, with exit code 3, and leave them running
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<u64>,
}

#[derive(Args)]
pub struct Results {
    #[command(flatten)]
    pub jobs: TaskNames,
    /// A result's field, a parameter or another column. The least comes first, and a run without a number last
    #[arg(long, alias = "sort", value_name = "COLUMN")]
    pub sort_by: Option<String>,
    /// Put the greatest first
    #[arg(long, alias = "reverse", requires = "sort_by")]
    pub descending: bool,
    /// Show only the first rows
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct History {
    /// Each must be somewhere in a job's name, labels, spec or messages, in any letter case
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// Only those of this kind, such as Task, Job, JobSet or PyTorchJob
    #[arg(long)]
    pub kind: Option<String>,
    /// Only those that are now in one of these phases
    #[arg(long = "phase", value_name = "PHASE", value_delimiter = ',', value_parser = phase)]
    pub phases: Vec<Phase>,
    #[arg(long)]
    pub user: Option<String>,
    #[arg(short = 'l', long = "label", value_name = "KEY=VALUE", value_parser = pairs)]
    pub labels: Vec<Pairs>,
    /// Only those submitted within this time, such as 7d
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
