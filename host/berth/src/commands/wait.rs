//! `berth wait`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_task_kinds::task::Phase;

use super::follow::{Link, Watch, ending};
use super::jobs;
use crate::cli::{Namespace, Wait};
use crate::output;

/// 1 says that a job has not succeeded, and 2 that the flags are wrong.
const TIMED_OUT: u8 = 3;

pub fn run(Wait { jobs, timeout }: &Wait, namespace: &Namespace, link: &Link) -> Result<ExitCode> {
    let (client, began) = (link.connect()?, Instant::now());
    let is_late = || timeout.is_some_and(|ms| began.elapsed() >= Duration::from_millis(ms));
    let mut code = ExitCode::SUCCESS;
    for job in jobs::all(jobs, namespace.name(), &*client)? {
        let name = job.job_name();
        let mut watch = Watch::new(&name, job.uid(), link, client.clone());
        let course = watch.until(|_, _, _| Ok(is_late()))?;
        if !course.phase.is_final() {
            let phase = course.phase.to_string().to_lowercase();
            output::note(format_args!("error: the time is up, and {name} is still {phase}"));
            return Ok(ExitCode::from(TIMED_OUT));
        }
        output::print(&[ending(&name, &course)])?;
        if course.phase != Phase::Succeeded {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}
