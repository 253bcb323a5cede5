//! `berth audit`.

mod live;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use berth_admission::{Admitted, Auditor, Finding, Outcome, Request, Requester};
use berth_files::{Input, documents, sources};
use berth_local::DataDir;
use berth_objects::Time;
use berth_policy::{AuditSummary, Granter, Loader, PolicySet, now};
use berth_policy_kinds::{KindRule, Policy};
use serde::Serialize;
use serde_json::Value;

pub use self::live::Live;
use super::{admit, offline};
use crate::cli::Audit;
use crate::{output, render};

/// Its JSON form is a public interface.
#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
    policies: BTreeMap<String, AuditSummary>,
}

pub fn run(
    arguments: &Audit,
    live: Option<Live>,
    namespace: Option<&str>,
    system_namespace: &str,
    data_dir: Option<DataDir>,
) -> Result<ExitCode> {
    ensure!(
        live.is_some() || !arguments.files.is_empty(),
        "name a cluster with --kubeconfig, or files of objects and policies with -f"
    );
    let mut files = sources(&arguments.files)?;
    let given = Input::read(&files)?;
    let in_files = files.iter().map(documents).collect::<Result<Vec<_>, _>>()?;
    let in_files = Vec::from_iter(in_files.into_iter().flatten().map(|each| each.object));
    let mut loader = offline::loader(&arguments.loading, data_dir.as_ref())?;
    let tried = offline::with_plugins(given.policies.clone(), &arguments.plugins, &mut loader)?;
    if live.is_some() && !(given.workloads.is_empty() && given.skipped.is_empty()) {
        output::warn(
            "with --kubeconfig the objects come from the cluster, so those in the files are not judged",
        );
    }
    let mut wanted = arguments.policies.clone();
    if wanted.is_empty() {
        wanted.extend(tried.iter().map(Policy::id));
    }
    // The live policies run beside those that are tried, since a template is judged after injection.
    let mut others = live.as_ref().map(Live::policies).transpose()?.unwrap_or_default();
    others.retain(|policy| tried.iter().all(|own| own.id() != policy.id()));
    let all = [others, tried].concat();
    for name in &mut wanted {
        // As in the other commands, -n also names a team's policy.
        let of_team = format!("{}/{name}", namespace.unwrap_or_default());
        if all.iter().any(|own| own.id() == of_team) && all.iter().all(|own| own.id() != *name) {
            *name = of_team;
        }
    }
    let input = match &live {
        Some(live) => {
            live.offer_plugins(&all, &mut loader);
            files.push(live.surroundings(&all, |object| {
                in_files.iter().any(|own| is_same_object(own, object))
            }));
            Input::read(&files)?
        }
        None => given,
    };
    let policies = load(&loader, all, &input, &wanted)?;
    let is_wanted = |id: &str| wanted.is_empty() || wanted.iter().any(|own| own == id);
    let mut auditor = Auditor::new(&policies, is_wanted, Time(now() / 1000 * 1000));
    if let Some(unknown) =
        wanted.iter().take(arguments.policies.len()).find(|id| !auditor.summaries.contains_key(*id))
    {
        bail!(
            "there is no enabled policy {unknown} with an admission hook; name a team's as NAMESPACE/NAME"
        );
    }
    ensure!(!auditor.summaries.is_empty(), "there is no policy with an admission hook to audit");

    let exempt =
        [&arguments.exempt_namespaces[..], &["kube-system".into(), system_namespace.into()]]
            .concat();
    let is_in_scope = |object: &Value| {
        let own = object["metadata"]
            [if object["kind"] == "Namespace" { "name" } else { "namespace" }]
        .as_str();
        namespace.is_none_or(|wanted| own == Some(wanted))
            && !exempt.iter().any(|name| own == Some(name))
    };
    let mut findings = Vec::new();
    let warnings = admit::with_admission(&input, &policies, 0, now(), |admission| {
        let admission =
            berth_admission::Admission { requester: Requester::auditor(), ..admission.clone() };
        for (rule, ids) in auditor.kinds(&policies) {
            let objects = match &live {
                Some(live) => from_cluster(live, &rule, namespace),
                None => from_files(&in_files, &input, &rule),
            };
            match objects {
                Ok(objects) => findings.extend(
                    objects
                        .into_iter()
                        .filter(is_in_scope)
                        .flat_map(|object| auditor.judge(&admission, object)),
                ),
                Err(error) => auditor.note_incomplete(&ids, &format!("{error:#}")),
            }
        }
    })
    .1;
    warnings.iter().for_each(output::warn);
    findings.sort_by(|a, b| {
        (&a.policy, &a.namespace, &a.kind, &a.name).cmp(&(
            &b.policy,
            &b.namespace,
            &b.kind,
            &b.name,
        ))
    });
    for (id, summary) in &auditor.summaries {
        if summary.passed == 0 && findings.iter().all(|each| each.policy != *id) {
            output::warn(format_args!(
                "the policy {id} matches no object; if it should, check its kinds and selectors"
            ));
        }
    }
    let report = Report { findings, policies: auditor.summaries };
    output::show(arguments.output.format, &report, || {
        render::audit(&report.findings, &report.policies)
    })?;
    let is_incomplete = report.policies.values().any(|each| each.incomplete.is_some());
    let has_findings = report.findings.iter().any(|each| each.outcome > Outcome::Warned);
    Ok(if arguments.fail_on_findings && (has_findings || is_incomplete) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn is_same_object(written: &Value, stored: &Value) -> bool {
    let [written_in, stored_in] = [written, stored].map(|each| {
        each["metadata"]["namespace"].as_str().unwrap_or(berth_objects::DEFAULT_NAMESPACE)
    });
    written["kind"] == stored["kind"]
        && written["metadata"]["name"] == stored["metadata"]["name"]
        && written_in == stored_in
}

/// A policy that does not load is an error only if it was asked for.
fn load(
    loader: &Loader,
    policies: Vec<Policy>,
    input: &Input,
    wanted: &[String],
) -> Result<PolicySet> {
    let (mut set, mut granter) = (PolicySet::default(), Granter::new(&input.tenants));
    for mut policy in policies {
        let (id, grant) = (policy.id(), granter.next(&mut policy));
        match loader.load(policy, grant.as_ref()) {
            Ok(active) => set.insert(active.into()),
            Err(error) if wanted.contains(&id) => {
                return Err(error).with_context(|| format!("policy {id}"));
            }
            Err(error) => output::warn(format_args!("the policy {id} is left out: {error}")),
        }
    }
    Ok(set)
}

fn from_cluster(live: &Live, rule: &KindRule, namespace: Option<&str>) -> Result<Vec<Value>> {
    let listed =
        live.cluster.list_kind(rule, namespace).with_context(|| format!("cannot list {rule}"))?;
    listed.with_context(|| format!("the cluster has no {rule}"))
}

fn from_files(objects: &[Value], input: &Input, rule: &KindRule) -> Result<Vec<Value>> {
    // With no cluster to make a workload's pods, one stands for them all.
    let workloads = input.workloads.iter().filter(|each| rule.is_for_pods() && !each.is_pod());
    let mut found = Vec::from_iter(workloads.map(|each| each.pod().into_owned()));
    for object in objects {
        let request = Request::creating(object);
        if (&request.group, &request.kind) == (&rule.group, &rule.kind) {
            found.push(Admitted::of_manifest(object.clone(), request)?.object);
        }
    }
    Ok(found)
}
