//! The flags of `berth catalogue`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Output;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Catalogue {
    #[command(subcommand)]
    pub edit: Option<Edit>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Edit {
    /// Add an entry, or change some of its fields
    Set {
        /// The entry's kind: accelerator, image, dataset or algorithm
        kind: String,
        /// The entry's name
        name: String,
        /// The fields to set. Each value is YAML, and an empty one removes the field. Dots reach a
        /// nested field, as in parameters.lr=0.1
        #[arg(required = true, value_name = "FIELD=VALUE")]
        fields: Vec<String>,
        #[command(flatten)]
        owner: Owner,
    },
    /// Replace an algorithm's code with a file, or with a folder of text files
    Upload {
        /// The algorithm's name
        algorithm: String,
        /// The file or folder that holds the code
        path: PathBuf,
        #[command(flatten)]
        owner: Owner,
    },
    /// Write an algorithm's code into a new folder
    Download {
        /// The algorithm's name
        algorithm: String,
        /// The new folder to write the code into
        folder: PathBuf,
        #[command(flatten)]
        owner: Owner,
    },
}

#[derive(Args)]
pub struct Owner {
    /// Use the namespace's own dataset or algorithm, in place of the platform's
    #[arg(long)]
    pub team: bool,
}
