//! The flags that say where the logs of Tasks are kept, and for how long.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_logs::{LogStore, Retention, S3Settings};
use berth_quantity::Quantity;
use clap::Args;

use super::values::at_least_a_second;

#[derive(Args)]
#[command(next_help_heading = "The logs of Tasks")]
pub struct KeptLogs {
    /// Where to keep Tasks' logs on a cluster: a folder that all replicas share, or
    /// s3://BUCKET/PREFIX [default: none, and the last attempt's pods stay]
    #[arg(long, value_name = "DIR|URL")]
    pub logs_store: Option<String>,
    /// The endpoint of an S3 store that is not Amazon's, such as https://s3.example
    #[arg(long, value_name = "URL", requires = "logs_store")]
    logs_s3_endpoint: Option<String>,
    /// The region of the S3 bucket for logs
    #[arg(long, value_name = "REGION", default_value = "us-east-1")]
    logs_s3_region: String,
    /// How long a log is kept
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = at_least_a_second)]
    logs_max_age: u64,
    /// How much is kept of the end of one rank's log, for each attempt
    #[arg(long, value_name = "BYTES", default_value = "10Mi", value_parser = size)]
    logs_rank_size: u64,
    /// How much log is kept for one namespace. Past this its oldest logs are deleted
    #[arg(long, value_name = "BYTES", default_value = "10Gi", value_parser = size)]
    logs_namespace_size: u64,
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<Quantity>().map_err(|error| error.to_string())?.units();
    Some(bytes).filter(|own| *own >= 1024).ok_or("it must be at least 1Ki".into())
}

impl KeptLogs {
    pub fn retention(&self) -> Retention {
        Retention {
            max_age_ms: self.logs_max_age,
            rank_bytes: self.logs_rank_size,
            namespace_bytes: self.logs_namespace_size,
        }
    }

    /// For a cluster.
    pub fn store(&self) -> Result<Option<LogStore>> {
        let Some(place) = &self.logs_store else { return Ok(None) };
        if let Some(location) = place.strip_prefix("s3://") {
            let settings = S3Settings {
                location: location.into(),
                endpoint: self.logs_s3_endpoint.clone(),
                region: self.logs_s3_region.clone(),
            };
            return LogStore::in_bucket(settings, self.retention())
                .map(Some)
                .context("--logs-store");
        }
        ensure!(!place.contains("://"), "--logs-store takes a folder, or s3://BUCKET/PREFIX");
        ensure!(
            self.logs_s3_endpoint.is_none(),
            "--logs-s3-endpoint needs a store like s3://BUCKET"
        );
        std::fs::create_dir_all(place)
            .and_then(|()| tempfile::tempfile_in(place))
            .with_context(|| format!("--logs-store: cannot write to {place}"))?;
        Ok(Some(LogStore::in_folder(PathBuf::from(place), self.retention())))
    }
}
