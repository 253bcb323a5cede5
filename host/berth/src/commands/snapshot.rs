//! `berth snapshot`: the objects that `simulate` and `admit` need to see a cluster as the daemon does.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use berth_files::redact::{self, blank, outline};
use berth_files::{SNAPSHOT_ANNOTATION, SNAPSHOT_LACKS_ANNOTATION, SupportingKind};
use berth_objects::devices::DeviceKind;
use berth_objects::json::time;
use berth_objects::{HYPER_NODE_API_VERSION, Kind, Metadata, PodGroupApi, Sighting, Time};
use berth_policy::now;
use berth_policy_kinds::facts::Source;
use berth_policy_kinds::{Action, Policy};
use berth_server::{ClientError, ObjectName};
use berth_workloads::WorkloadKinds;
use serde_json::{Value, json};

use super::rollout::Operator;
use crate::output;

const PLAIN: [Kind; 10] = [
    Kind::Namespace,
    Kind::PriorityClass,
    Kind::Tenant,
    Kind::DisruptionBudget,
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::UsageProfile,
    Kind::PrivacyBudget,
    Kind::Accelerator,
    Kind::Image,
];

pub fn run(folder: Option<&Path>, kinds: &WorkloadKinds, operator: &Operator) -> Result<()> {
    let list = |kind: Kind| match operator.client.list(kind, None) {
        Err(ClientError::NotFound(_)) => Ok(Vec::new()),
        Err(ClientError::Rejected(_)) if !operator.client.stores(kind) => Ok(Vec::new()),
        other => other,
    };
    let (written, mut sources, mut policies) =
        ([list(Kind::ClusterPolicy)?, list(Kind::Policy)?].concat(), BTreeSet::new(), Vec::new());
    for (object, overrides) in written
        .iter()
        .zip((!written.is_empty()).then(|| operator.overrides(None)).transpose()?.iter().cycle())
    {
        let Ok(policy) = Policy::parse(Kind::of(object)?.unwrap_or(Kind::Policy), object) else {
            output::warn(format_args!(
                "the policy {} is left out, as it is not valid",
                object["metadata"]["name"]
            ));
            continue;
        };
        if overrides.find(Action::Disable, Some(&policy)).is_none() {
            let (policy, mut copy) =
                (overrides.applied_to(policy), outline(object, &BTreeSet::new()));
            sources.extend(policy.all_sources());
            copy["spec"] = json!(policy.spec);
            for path in ["/spec/settings", "/spec/candidate/settings"].iter() {
                copy.pointer_mut(path).into_iter().for_each(blank);
            }
            policies.push(copy);
        }
    }
    let (mut annotations, mut config_maps) = (BTreeSet::new(), Vec::new());
    for source in sources {
        match source {
            Source::NodeAnnotation(key) => drop(annotations.insert(key)),
            Source::ConfigMap { namespace, name } => match operator.client.get(&ObjectName::new(Kind::ConfigMap, &namespace, &name)) {
                Ok(found) => config_maps.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": found["data"]})),
                Err(error) => output::warn(error),
            },
            Source::Prometheus(_) => {}
        }
    }
    // An account that may not read these kinds still gets the rest.
    let mut lacking = BTreeSet::new();
    let mut list_or_warn = |api_version: &str, plural: &str| {
        operator.client.list_plural(api_version, plural, None).unwrap_or_else(|error| {
            output::warn(format_args!("{plural} are left out: {error}"));
            lacking.insert(plural.to_owned());
            Vec::new()
        })
    };
    let mut pods = list(Kind::Pod)?;
    pods.retain(|pod| bears_on_scheduling(pod, kinds));
    pods.sort_by_cached_key(|pod| time(&pod["metadata"]["creationTimestamp"]));
    let outlines =
        |all: Vec<Value>| Vec::from_iter(all.iter().map(|each| outline(each, &annotations)));
    let mut nodes = outlines(list(Kind::Node)?);
    let taken_at = Time(now());
    let mut pod_groups = Vec::new();
    for api in PodGroupApi::ALL {
        pod_groups.extend(list_or_warn(api.version(), api.names().1));
        pod_groups.iter_mut().filter(|each| each["kind"].is_null()).for_each(|each| {
            (each["apiVersion"], each["kind"]) = (api.version().into(), api.names().0.into());
        });
    }
    let mut reservations = list_or_warn(berth_objects::API_VERSION, Kind::Reservation.plural());
    for each in &mut reservations {
        (each["apiVersion"], each["kind"]) =
            (berth_objects::API_VERSION.into(), Kind::Reservation.name().into());
    }
    let mut exceptions = list_or_warn(berth_objects::API_VERSION, Kind::PolicyException.plural());
    for each in &mut exceptions {
        (each["apiVersion"], each["kind"]) =
            (berth_objects::API_VERSION.into(), Kind::PolicyException.name().into());
    }
    // A cluster need not have these kinds.
    let of_teams = |kind| list(kind).unwrap_or_default();
    let hyper_nodes = list_or_warn(HYPER_NODE_API_VERSION, "hypernodes");
    let mut workloads = Vec::new();
    for kind in kinds.iter() {
        for object in list_or_warn(&kind.api_version, &kind.plural) {
            let outline = kinds.outline(kind, &object);
            if outline.may_be_a_gang() || outline.has_a_limit_or_a_mark() {
                let mut copy = redact::workload(kind, &object);
                copy["metadata"]["annotations"][SNAPSHOT_ANNOTATION] = json!(taken_at);
                workloads.push(copy);
            }
        }
    }
    let daemon_sets = list_or_warn(Kind::DaemonSet.api_version(), Kind::DaemonSet.plural());
    let mut files = PLAIN
        .into_iter()
        .map(|kind| Ok((kind.plural(), outlines(list(kind)?))))
        .collect::<Result<Vec<_>>>()?;
    for kind in SupportingKind::ALL {
        let (api_version, _, plural) = kind.names();
        let all = list_or_warn(api_version, plural);
        files.push((plural, all.iter().map(|each| redact::supporting(kind, each)).collect()));
    }
    for kind in DeviceKind::ALL {
        let (plural, mut copies) = (kind.names().1, Vec::new());
        for version in kind.api_versions() {
            if copies.is_empty() {
                let all = list_or_warn(version, plural);
                copies.extend(all.iter().map(|each| redact::device_object(kind, version, each)));
            }
        }
        files.push((plural, copies));
    }
    for node in &mut nodes {
        let annotations = &mut node["metadata"]["annotations"];
        annotations[SNAPSHOT_ANNOTATION] = json!(taken_at);
        if !lacking.is_empty() {
            annotations[SNAPSHOT_LACKS_ANNOTATION] =
                json!(Vec::from_iter(lacking.clone()).join(","));
        }
    }
    files.extend([
        ("nodes", nodes),
        ("daemonsets", daemon_sets.iter().map(redact::daemon_set).collect()),
        ("podgroups", outlines(pod_groups)),
        ("hypernodes", outlines(hyper_nodes)),
        ("reservations", outlines(reservations)),
        ("policyexceptions", outlines(exceptions)),
        ("workloads", workloads),
        (
            "datasets",
            [list(Kind::Dataset)?, of_teams(Kind::TeamDataset)]
                .concat()
                .iter()
                .map(redact::dataset)
                .collect(),
        ),
        (
            "algorithms",
            [list(Kind::Algorithm)?, of_teams(Kind::TeamAlgorithm)]
                .concat()
                .iter()
                .map(redact::algorithm)
                .collect(),
        ),
        ("policies", policies),
        ("configmaps", config_maps),
        ("pods", pods.iter().map(redact::pod).collect()),
    ]);
    write(folder, files)
}

/// Of the pods that have ended, only those that count towards a gang's size still do.
fn bears_on_scheduling(pod: &Value, kinds: &WorkloadKinds) -> bool {
    match Sighting::parse(pod, false) {
        Some(Sighting::Ended(ended)) => {
            let part_of = Metadata::of(pod).ok().and_then(|own| kinds.part_of(&own));
            let is_a_jobs = |key: &str| key.split('/').nth(1) == Some(Kind::Job.name());
            ended.has_succeeded
                && (ended.gang.is_some() || part_of.is_some_and(|own| !is_a_jobs(&own.key)))
        }
        _ => true,
    }
}

fn write(folder: Option<&Path>, files: Vec<(&str, Vec<Value>)>) -> Result<()> {
    let text = |objects: Vec<Value>| {
        serde_json::to_string_pretty(&berth_server::list(objects)).map(|text| text + "\n")
    };
    let Some(folder) = folder else {
        return Ok(output::write(&text(
            files.into_iter().flat_map(|(_, objects)| objects).collect(),
        )?)?);
    };
    fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    for (name, objects) in files {
        // Even an empty one, so that none is left from an earlier snapshot.
        let (path, count) = (folder.join(format!("{name}.json")), objects.len());
        fs::write(&path, text(objects)?).with_context(|| path.display().to_string())?;
        output::print((count > 0).then(|| format!("{}: {count}", path.display())).as_slice())?;
    }
    Ok(())
}
