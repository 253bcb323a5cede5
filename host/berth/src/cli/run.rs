//! The flags of `berth run`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use berth_objects::{Decimal, duration};
use berth_quantity::Quantity;
use berth_task_kinds::task::MAX_RANKS;
use clap::{Args, Parser, value_parser};
use serde_json::{Value, json};

/// With a flag's name after it, in capitals and with `_` for `-`.
const DEFAULTS_PREFIX: &str = "BERTH_RUN_";

pub type Pairs = Vec<(String, String)>;

#[derive(Args)]
#[command(
    after_help = "BERTH_RUN_IMAGE is the default of --image, and so on for each flag of the job."
)]
pub struct Run {
    /// A Task to begin with, which flags then change
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Submit it as Kubeflow's PyTorchJob
    #[arg(long)]
    pub pytorchjob: bool,
    /// Return once it is submitted
    #[arg(short, long)]
    pub detach: bool,
    /// Print what would be submitted, and when it would start
    #[arg(long)]
    pub dry_run: bool,
    /// Submit nothing, and stop all of the user's Tasks in the namespace
    #[arg(long, conflicts_with_all = ["file", "pytorchjob", "dry_run", "words"])]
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
    /// The command as one line, for `sh -c`
    #[arg(long, value_name = "LINE", conflicts_with = "words")]
    pub command: Option<String>,
    /// A script to send along and run, with COMMAND as its arguments
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub entrypoint: Option<PathBuf>,
    /// A text file to send along, into $BERTH_FILES
    #[arg(long = "attach", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Runs of one name share their usage history
    #[arg(long)]
    pub name: Option<String>,
    /// Names this run, and replaces an earlier one with the same [default: the name and a random suffix]
    #[arg(long, value_name = "ID")]
    pub run_id: Option<String>,
    /// [default: $USER]
    #[arg(long)]
    pub user: Option<String>,
    #[arg(long)]
    pub image: Option<String>,
    #[arg(long, value_name = "POLICY", value_parser = one_of(&["Always", "IfNotPresent", "Never"]))]
    pub pull_policy: Option<String>,
    /// [default: berth]
    #[arg(long, value_name = "NAME")]
    pub scheduler_name: Option<String>,
    /// [default: the image's, or this folder in local mode]
    #[arg(short = 'w', long, value_name = "DIR")]
    pub workdir: Option<String>,
    /// How many ranks, the master among them [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(0..=i64::from(MAX_RANKS)))]
    pub workers: Option<u32>,
    /// The fewest ranks that it can work with, as under torchrun [default: all]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub min_workers: Option<u32>,
    /// Whose variables the ranks get: PyTorch, TensorFlow or None [default: PyTorch, without a file]
    #[arg(long, value_name = "NAME", value_parser = one_of(&["PyTorch", "TensorFlow", "None"]))]
    pub framework: Option<String>,
    /// For each rank
    #[arg(long, alias = "cpus", value_name = "CORES")]
    pub cpu: Option<Quantity>,
    /// For each rank, such as 16Gi
    #[arg(long, value_name = "BYTES")]
    pub memory: Option<Quantity>,
    /// For each rank: whole ones, or a share such as 0.5, 20Gi or 2x0.5
    #[arg(long, value_name = "AMOUNT", value_parser = gpus)]
    pub gpus: Option<Gpus>,
    /// For each rank. The catalogue then gives it a shape, and an image if it has none
    #[arg(long)]
    pub tops: Option<Decimal>,
    /// The only kind of card to consider
    #[arg(long, value_name = "NAME")]
    pub accelerator: Option<String>,
    /// The short name of an image in the catalogue
    #[arg(long, value_name = "NAME", conflicts_with = "image")]
    pub image_name: Option<String>,
    /// From the catalogue
    #[arg(long, value_name = "NAME")]
    pub dataset: Option<String>,
    /// From the catalogue
    #[arg(long, value_name = "NAME")]
    pub algorithm: Option<String>,
    /// Becomes the argument --NAME=VALUE, in place of the algorithm's own
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parameter)]
    pub parameter: Vec<(String, String)>,
    /// What it spends of a block that it trains on
    #[arg(long, value_name = "BUDGET/BLOCK=EPSILON[:DELTA]", value_parser = demand)]
    pub privacy: Vec<Value>,
    /// Likewise, of one that it tests on
    #[arg(long, value_name = "BUDGET/BLOCK=EPSILON[:DELTA]", value_parser = demand)]
    pub test_privacy: Vec<Value>,
    /// How much it matters, for the plugins that order those demands
    #[arg(long, value_name = "NUMBER")]
    pub significance: Option<f64>,
    /// Send it to this member cluster, or with `any` to the best
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// A variable. NAME alone passes on its value here
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// For the job and its pods
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pairs)]
    pub label: Vec<Pairs>,
    /// Such as cpu=true,train=true
    #[arg(long, value_name = "KEY=VALUE", value_parser = pairs)]
    pub node_selector: Vec<Pairs>,
    /// Mount a PersistentVolumeClaim
    #[arg(long, value_name = "CLAIM:PATH[:ro]", value_parser = mount)]
    pub claim: Vec<Mount>,
    /// Mount a path of the node
    #[arg(long, value_name = "HOST[:PATH][:ro]", value_parser = host_mount)]
    pub host_path: Vec<Mount>,
    /// From the platform's list
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub sidecar: Vec<String>,
    /// Run a manager from this ManagerTemplate
    #[arg(long, value_name = "NAME")]
    pub manager: Option<String>,
    /// Begin once this run has succeeded
    #[arg(long, value_name = "ID")]
    pub after: Option<String>,
    /// How often all ranks start again after a failure [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub backoff_limit: Option<u32>,
    /// How long it may run, such as 12h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub deadline: Option<u64>,
    /// Which pods are deleted at the end: None, Running or All [default: Running]
    #[arg(long, value_name = "PODS", value_parser = one_of(&["None", "Running", "All"]))]
    pub clean_pod_policy: Option<String>,
    /// On which the master listens, on a cluster
    #[arg(long)]
    pub port: Option<u16>,
    /// Delete it this long after its end
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub ttl: Option<u64>,
    /// Who hears about it, separated by commas [default: the user]
    #[arg(long, value_name = "NAMES")]
    pub owners: Option<String>,
    /// What they hear: phases, PendingTooLong, SizingAdvice, All or None [default: Failed]
    #[arg(long, value_name = "TOPICS")]
    pub notify: Option<String>,
}

#[derive(Clone)]
pub struct Mount {
    pub source: String,
    pub path: String,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub enum Gpus {
    Whole(Quantity),
    /// As the annotation has it.
    Share(String),
}

fn gpus(text: &str) -> Result<Gpus, &'static str> {
    match text.parse::<Quantity>() {
        Ok(count) if count.is_whole() && !text.contains(char::is_alphabetic) => {
            Ok(Gpus::Whole(count))
        }
        _ if berth_objects::parse_gpus(text).is_some() => Ok(Gpus::Share(text.trim().to_owned())),
        _ => Err(
            "write a whole number, a share like 0.5, an amount of memory like 20Gi, or shares like 2x0.5",
        ),
    }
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

/// In any letter case.
fn one_of(known: &'static [&'static str]) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| {
        known
            .iter()
            .find(|each| each.eq_ignore_ascii_case(text.trim()))
            .map(ToString::to_string)
            .ok_or(format!("write one of {}", known.join(", ")))
    }
}

pub(super) fn pairs(text: &str) -> Result<Pairs, String> {
    let words = text
        .split(|c: char| c == ',' || c == ';' || c.is_whitespace())
        .filter(|word| !word.is_empty());
    let pair = |word: &str| match word.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err(format!("{word:?} is not KEY=VALUE; put no spaces round the '='")),
    };
    words.map(pair).collect()
}

fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("write NAME=VALUE".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => std::env::var(text)
            .map(|value| (text.into(), value))
            .map_err(|_| format!("{text} is not set here; write NAME=VALUE")),
    }
}

fn parameter(text: &str) -> Result<(String, String), String> {
    let pair = text.trim_start_matches('-').split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE".into())
}

fn demand(text: &str) -> Result<Value, String> {
    let parts =
        text.split_once('=').and_then(|(name, amounts)| Some((name.split_once('/')?, amounts)));
    let ((budget, block), amounts) = parts.ok_or("write one like reviews/jan=0.1:1e-6")?;
    let (epsilon, delta) = amounts.split_once(':').unwrap_or((amounts, "0"));
    Ok(
        json!({"budget": budget, "block": block, "epsilon": epsilon.parse::<Decimal>()?, "delta": delta.parse::<Decimal>()?}),
    )
}

fn mount(text: &str) -> Result<Mount, String> {
    let rest = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
    let (source, path) = rest.split_once(':').unwrap_or((rest, rest));
    let is_valid = !source.is_empty() && path.starts_with('/') && !path.contains(':');
    let mount =
        Mount { source: source.into(), path: path.into(), is_read_only: text.ends_with(":ro") };
    is_valid.then_some(mount).ok_or("write SOURCE:/PATH, with :ro after it to only read".into())
}

fn host_mount(text: &str) -> Result<Mount, String> {
    Some(mount(text)?)
        .filter(|own| own.source.starts_with('/'))
        .ok_or("a path of the node begins with /".into())
}
