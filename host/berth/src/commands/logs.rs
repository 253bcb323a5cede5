//! `berth logs`.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_objects::Kind;
use berth_server::LogOptions;

use super::follow::{self, Link, Wanted};
use super::jobs;
use crate::cli::{Logs, Namespace};

const KINDS: &[Kind] = &[Kind::Pod, Kind::Task, Kind::PyTorchJob, Kind::TaskRecord];

pub fn run(
    Logs { pod, container, follow, previous, rank, attempt, tail }: Logs,
    namespace: &Namespace,
    link: &Link,
) -> Result<ExitCode> {
    let client = link.connect()?;
    let found = jobs::find(&pod.words.join("/"), KINDS, namespace.name(), &*client)?;
    if found.name.kind != Kind::Pod {
        ensure!(container.is_none(), "-c is for one pod; `berth get pods` lists them");
        if follow {
            ensure!(
                tail.is_none() && !previous,
                "-f prints a job's whole log, so leave out -p and --tail"
            );
            return follow::follow(&found, rank, link);
        }
        follow::print_logs(
            &found,
            &Wanted { rank, attempt, previous, tail },
            link.is_cluster,
            &*client,
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        rank.is_none() && attempt.is_none(),
        "--rank and --attempt are for a whole job, and {} is a pod; leave them out, or name the job",
        found.name.name
    );
    let options = LogOptions { container, follow, previous, tail, stamped_since: None };
    let mut log = client.log(&found.name, &options)?;
    let (mut stdout, mut chunk) = (io::stdout().lock(), vec![0; 64 << 10]);
    loop {
        match log.read(&mut chunk).context("the daemon stopped sending the log")? {
            0 => return Ok(ExitCode::SUCCESS),
            length => stdout.write_all(&chunk[..length])?,
        }
        // A progress bar or a prompt has no line end to flush it.
        stdout.flush()?;
    }
}
