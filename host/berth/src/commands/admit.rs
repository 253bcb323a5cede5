//! `berth admit`.

use std::process::ExitCode;

use anyhow::Result;
use berth_admission::Admission;
use berth_local::DataDir;
use serde_json::json;

use crate::cli::Admit;
use crate::{output, render};

/// Fails if any workload is refused, so that it can guard a pipeline.
pub fn run(Admit { offline }: &Admit, data_dir: Option<DataDir>) -> Result<ExitCode> {
    let (input, policies) = super::offline::load(offline, data_dir)?;
    let admission = Admission {
        policies: &policies,
        namespaces: &input.namespaces,
        requester: "simulator",
        dry_run: true,
        time: 0,
        seed: offline.seed,
    };
    let (mut pods, mut refused, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    let mut warnings = input.warnings.clone();
    for workload in &input.workloads {
        let (kind, namespace, name) = (workload.kind.name(), workload.namespace(), workload.name());
        let admitted = admission.admit(workload.pod.clone())?;
        let refusal = admitted.refusal();
        let verdict = if refusal.is_some() { "refused" } else { "admitted" };
        lines.push(format!("{kind} {namespace}/{name}: {verdict}"));
        lines.extend(admitted.steps.iter().flat_map(render::admission_step));
        warnings.extend(admitted.warnings().map(|warning| format!("{kind}/{name}: {warning}")));
        match refusal {
            Some(reason) => {
                refused.push(
                    json!({"kind": kind, "namespace": namespace, "name": name, "reason": reason}),
                );
            }
            None => pods.push(admitted.pod),
        }
    }
    lines.extend(render::skipped(&input.skipped));
    lines.push(format!("{} admitted, {} refused", pods.len(), refused.len()));
    warnings.iter().for_each(output::warn);

    let status = if refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let mut list = berth_server::list(pods);
    (list["refused"], list["skipped"]) = (refused.into(), json!(input.skipped));
    output::show(offline.output.format, &list, || lines)?;
    Ok(status)
}
