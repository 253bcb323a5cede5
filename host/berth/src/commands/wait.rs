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
    let client = link.connect()?;
    let deadline = timeout.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
    let is_late = || deadline.is_some_and(|at| Instant::now() >= at);
    let mut code = ExitCode::SUCCESS;
    for job in jobs::all(jobs, namespace.name(), &*client)? {
        let name = job.job_name();
        let mut watch = Watch::new(&name, job.uid(), link, client.clone());
        watch.deadline = deadline;
        let course = match watch.until(|_, _, _| Ok(is_late())) {
            Err(error) if is_late() => {
                output::note(format_args!("error: the time is up: {error}"));
                return Ok(ExitCode::from(TIMED_OUT));
            }
            seen => seen?,
        };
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
