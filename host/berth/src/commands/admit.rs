//! `berth admit`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use berth_admission::{Admission, Cluster, Notes, Preview, Requester, Setting};
use berth_files::{Input, Workload};
use berth_local::DataDir;
use berth_policy::{PolicySet, Scheduler};
use berth_simulator::{shaped, with_facts};

use crate::cli::{Admit, GPU_VARIABLE, SCHEDULER_NAME};
use crate::{output, render};

/// Fails if any object is refused, so that it can guard a pipeline.
pub fn run(
    Admit { offline, fail_on_unread }: &Admit,
    data_dir: Option<DataDir>,
) -> Result<ExitCode> {
    let (mut input, policies) = super::offline::load(offline, data_dir)?;
    let (scheduler, mut refused) = (
        Scheduler::around(
            input.occupied_engine(offline.seed),
            offline.seed,
            with_facts(&input, &policies, 0).0,
        ),
        Vec::new(),
    );
    for (task, object) in &input.tasks {
        match shaped(&input.catalogue, &scheduler, task, object, 0) {
            Ok(task) => input.workloads.extend(Workload::ranks(&task)),
            Err(reason) => refused.push((task, reason)),
        }
    }
    // Files have no time of their own, and an exception must not pass for being younger than 1970.
    if input.cluster.read_at == 0 {
        input.exceptions.retain(|_, each| each.expires.0 > berth_policy::now());
    }
    let mut preview = preview(&input, &policies, offline.seed, input.cluster.read_at)?;
    for (task, reason) in refused {
        preview.refuse(task, reason);
    }
    preview.warnings.iter().for_each(output::warn);
    output::show(offline.output.format, &preview, || render::preview(&preview))?;
    let has_passed = preview.refused.is_empty() && (input.unread.is_empty() || !fail_on_unread);
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn preview(input: &Input, policies: &PolicySet, seed: u64, time: u64) -> Result<Preview> {
    let (preview, warnings) =
        with_admission(input, policies, seed, time, |admission| admission.preview(input, &[]));
    let mut preview = preview?;
    preview.warnings.extend(warnings);
    Ok(preview)
}

/// Gives `work` admission as on the cluster that the input describes. The warnings are of facts that it lacks.
pub fn with_admission<T>(
    input: &Input,
    policies: &PolicySet,
    seed: u64,
    time: u64,
    work: impl FnOnce(&Admission) -> T,
) -> (T, BTreeSet<String>) {
    let (engine, (policies, warnings)) =
        (input.occupied_engine(seed), with_facts(input, policies, time));
    let admission = Admission {
        policies: &policies,
        surroundings: &Setting {
            inventory: engine.inventory(),
            tenants: &input.tenants,
            limits: &input.limits,
            usage: &input.usage,
            exceptions: &input.exceptions,
            namespace_annotations: &input.namespace_annotations,
        },
        requester: Requester::named("simulator"),
        cluster: Some(Cluster {
            scheduler_name: SCHEDULER_NAME,
            aliases: &input.kinds.scheduler_names,
            gpu_variable: GPU_VARIABLE,
            gpu_runtime_class: None,
        }),
        notes: Notes::Trusted,
        dry_run: true,
        time,
        seed,
    };
    (work(&admission), warnings)
}
