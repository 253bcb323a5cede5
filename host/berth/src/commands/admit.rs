//! `berth admit`.

use std::process::ExitCode;

use anyhow::Result;
use berth_admission::{Admission, Cluster, Notes, Preview, Requester, Setting};
use berth_local::DataDir;
use berth_objects::files::Input;
use berth_policy::PolicySet;
use berth_simulator::with_facts;

use crate::cli::{Admit, GPU_VARIABLE, SCHEDULER_NAME};
use crate::{output, render};

/// Fails if any workload is refused, so that it can guard a pipeline.
pub fn run(Admit { offline }: &Admit, data_dir: Option<DataDir>) -> Result<ExitCode> {
    let (input, policies) = super::offline::load(offline, data_dir)?;
    let preview = preview(&input, &policies, offline.seed, 0)?;
    preview.warnings.iter().for_each(output::warn);
    output::show(offline.output.format, &preview, || render::preview(&preview))?;
    Ok(if preview.refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn preview(input: &Input, policies: &PolicySet, seed: u64, time: u64) -> Result<Preview> {
    let (engine, (policies, warnings)) = (input.engine(seed), &with_facts(input, policies, time));
    let admission = Admission {
        policies,
        surroundings: &Setting {
            inventory: engine.inventory(),
            tenants: &input.tenants,
            limits: &input.limits,
            usage: &input.usage,
        },
        requester: Requester::named("simulator"),
        cluster: Some(Cluster { scheduler_name: SCHEDULER_NAME, gpu_variable: GPU_VARIABLE }),
        notes: Notes::Trusted,
        dry_run: true,
        time,
        seed,
    };
    let mut preview = admission.preview(input, &[])?;
    preview.warnings.extend(warnings.iter().cloned());
    Ok(preview)
}
