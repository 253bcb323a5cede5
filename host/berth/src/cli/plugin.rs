//! The flags of `berth plugin`.

use std::path::PathBuf;

use berth_registry::Location;
use clap::{Args, Subcommand, ValueEnum, value_parser};

use super::{Loading, Output, Registry};

#[derive(Subcommand)]
pub enum Plugin {
    /// Make a project in a new folder
    New {
        /// The folder to create for the project
        folder: PathBuf,
        /// The language to write the plugin in
        #[arg(short, long, value_enum, ignore_case = true, default_value = "rust")]
        language: Language,
    },
    /// Build a project into plugin.wasm, and write its hash into policy.yaml
    Build {
        /// The project's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Replace a project's copy of the SDK with this berth's
    Upgrade {
        /// The project's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Show a plugin's hash, hooks, settings, contract and imports
    Inspect {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        output: Output,
    },
    /// Run cases written as YAML
    Test {
        #[command(flatten)]
        subject: Subject,
        /// The YAML files of test cases [default: the project's cases.yaml]
        #[arg(short = 'f', long = "filename", num_args = 1.., value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Build a Python project and run it in the sandbox, as any other plugin is
        #[arg(long, help_heading = None)]
        sandbox: bool,
    },
    /// Measure time, fuel and memory against the limits
    Bench(Bench),
    /// Build a project and load it into the local daemon, again on each save
    Dev {
        /// The project's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Store a component with the daemon or in a registry, and print its hash
    Push {
        #[command(flatten)]
        subject: Subject,
        /// Push to this repository and tag of a registry, in place of the daemon or cluster
        #[arg(long, value_name = "oci://HOST/NAME:TAG", help_heading = None)]
        to: Option<Location>,
    },
    /// Fetch a component, and print its hash
    Pull {
        /// Where to fetch the plugin: oci://HOST/NAME:TAG, or an https:// URL
        from: Location,
        /// The file to write the plugin to
        #[arg(short, long, value_name = "FILE", default_value = "plugin.wasm")]
        output: PathBuf,
        /// Refuse the plugin unless it has this SHA-256 hash
        #[arg(long, value_name = "HEX", value_parser = berth_policy_kinds::parse_sha256)]
        sha256: Option<String>,
        #[command(flatten)]
        registry: Registry,
    },
    /// List the bundled plugins and their hashes
    Bundled,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Language {
    Rust,
    Go,
    Python,
}

#[derive(Args)]
pub struct Subject {
    /// The plugin: a project's folder, which is built if it has changed; a .wasm file; or a bundled
    /// plugin's name
    #[arg(default_value = ".", value_name = "DIR|FILE|NAME")]
    pub plugin: String,
    #[command(flatten)]
    pub loading: Loading,
}

#[derive(Args)]
pub struct Bench {
    /// Nodes and workloads to use in place of made-up ones
    #[arg(short = 'f', long = "filename", num_args = 1.., value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// How many nodes to make up
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000), conflicts_with = "files")]
    pub nodes: u32,
    /// How many pods to make up
    #[arg(long, value_name = "COUNT", default_value_t = 200, value_parser = value_parser!(u32).range(1..=100_000), conflicts_with = "files")]
    pub pods: u32,
    /// The plugin's settings, as YAML or JSON [default: those of the project's policy.yaml]
    #[arg(long, value_name = "TEXT")]
    pub settings: Option<String>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub subject: Subject,
}
