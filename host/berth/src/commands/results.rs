//! `berth results`.

use anyhow::{Result, anyhow};
use berth_server::Remote;
use berth_tasks::results::{REPORT_LEFT_OUT, Run, sort};

use super::jobs::{self, ANY_JOB, Found};
use crate::cli::{Format, Namespace, Results};
use crate::{output, render};

fn runs_of(job: &Found) -> Vec<Run> {
    Run::all_of(&job.job_name().name, job.spec(), job.course())
}

pub fn run(arguments: &Results, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let jobs = jobs::all(&arguments.jobs, namespace.name(), client)?;
    let mut runs = Vec::from_iter(jobs.iter().flat_map(runs_of));
    for run in runs.iter_mut().filter(|run| run.message == REPORT_LEFT_OUT) {
        let element = jobs::find(&run.task, ANY_JOB, namespace.name(), client).ok();
        if let Some(own) = element.and_then(|own| runs_of(&own).pop()) {
            (run.result, run.message) = (own.result, own.message);
        }
    }
    if let Some(column) = &arguments.sort_by {
        sort(&mut runs, column, arguments.descending).map_err(|problem| anyhow!(problem))?;
    }
    runs.truncate(arguments.limit.unwrap_or(usize::MAX));
    let format = arguments.output.format;
    output::show(format, &berth_server::list(&runs), || {
        render::results(&runs, format == Format::Wide)
    })
}
