//! `berth results`.

use anyhow::{Result, anyhow};
use berth_objects::Kind;
use berth_server::Remote;
use berth_tasks::history::record_name;
use berth_tasks::results::{REPORT_LEFT_OUT, ResultRow, sort};

use super::jobs::{self, Found};
use crate::cli::{Format, Namespace, Results};
use crate::{output, render};

fn runs_of(job: &Found) -> Vec<ResultRow> {
    ResultRow::all_of(&job.job_name().name, job.spec(), job.course())
}

pub fn run(arguments: &Results, namespace: &Namespace, client: &dyn Remote) -> Result<()> {
    let jobs = jobs::all(&arguments.jobs, namespace.name(), client)?;
    let mut runs = Vec::new();
    for job in &jobs {
        let mut own = runs_of(job);
        for (run, element) in own.iter_mut().zip(job.course().elements) {
            let Some(uid) = element.uid.filter(|_| run.message == REPORT_LEFT_OUT) else {
                continue;
            };
            // Its record, unlike its name, cannot be that of a later run.
            let record = record_name(&run.task, &uid);
            let found = jobs::find(&record, &[Kind::TaskRecord], namespace.name(), client).ok();
            if let Some(whole) = found.and_then(|found| runs_of(&found).pop()) {
                (run.result, run.message) = (whole.result, whole.message);
            }
        }
        runs.append(&mut own);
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
