//! `berth get recommendations`: usage profiles, as what to change and what that saves.

use anyhow::{Result, ensure};
use berth_objects::Kind;
use berth_policy_kinds::usage::{Recommendation, UsageProfile};
use berth_server::Remote;

use crate::cli::Format;
use crate::{output, render};

/// `names` are of workloads, with or without their kind.
pub fn get(
    names: &[String],
    namespace: Option<&str>,
    format: Format,
    client: &dyn Remote,
) -> Result<()> {
    let mut all: Vec<Recommendation> = Vec::new();
    for object in client.list(Kind::UsageProfile, namespace)? {
        all.extend(UsageProfile::parse(&object)?.recommendations());
    }
    let is_named = |each: &Recommendation, name: &String| {
        each.workload.eq_ignore_ascii_case(name)
            || each.workload.rsplit(['/', '=']).next() == Some(name)
    };
    for name in names {
        ensure!(
            all.iter().any(|each| is_named(each, name)),
            "no usage is recorded for {name:?}; `berth get recommendations -A` lists the workloads that have some"
        );
    }
    all.retain(|each| names.is_empty() || names.iter().any(|name| is_named(each, name)));
    if all.is_empty() {
        output::note(match namespace {
            Some(namespace) => {
                format!("No usage is recorded in namespace {namespace}; -A lists all.")
            }
            None => "No usage is recorded yet. On a cluster, `berth serve` needs --prometheus-url."
                .into(),
        });
    } else if all.iter().all(|each| each.policies.is_empty()) {
        output::note(
            "No sizing policy matches these. For advice, apply one with the rightsize plugin and `mode: Recommend`.",
        );
    }
    let list = berth_server::list(&all);
    output::show(format, &list, || {
        render::recommendations(&all, namespace.is_none(), format == Format::Wide)
    })
}
