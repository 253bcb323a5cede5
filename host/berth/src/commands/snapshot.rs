//! `berth snapshot`. It copies the fields that it lists and no others, so no new one can leak a secret.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use berth_objects::facts::Source;
use berth_objects::json::items;
use berth_objects::{
    ADMISSION_ANNOTATION, ASKED_ANNOTATION, Action, EXPLANATION_ANNOTATION, Kind, Policy,
};
use berth_server::{ClientError, ObjectName};
use serde_json::{Map, Value, json};

use super::rollout::Desk;
use crate::output;

const PLAIN: [Kind; 11] = [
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
    Kind::Node,
];
const TOP: &str = "apiVersion kind spec value globalDefault preemptionPolicy";
const METADATA: &str = "name namespace labels ownerReferences creationTimestamp";
const POD_SPEC: &str = "nodeName nodeSelector affinity tolerations topologySpreadConstraints schedulerName schedulingGates priority priorityClassName preemptionPolicy overhead resources hostNetwork restartPolicy";
const CONTAINER: &str = "name image resources ports restartPolicy securityContext";
const DATASET: &str = "mountPath algorithm";
const ALGORITHM: &str = "name framework dataset accelerator image";
const ANNOTATIONS: [&str; 3] = ["berth.dev/", "scheduling.k8s.io/", "scheduling.volcano.sh/"];
/// These tell of the past, and may quote a plugin.
const NOTES: [&str; 3] = [ADMISSION_ANNOTATION, ASKED_ANNOTATION, EXPLANATION_ANNOTATION];

fn only(object: &Value, fields: &str) -> Value {
    fields
        .split(' ')
        .filter(|field| !object[field].is_null())
        .map(|field| (field, object[field].clone()))
        .collect()
}

fn outline(object: &Value, annotations: &BTreeSet<String>) -> Value {
    let mut copy = only(object, TOP);
    copy["metadata"] = only(&object["metadata"], METADATA);
    let is_kept = |key: &str| {
        annotations.contains(key)
            || (ANNOTATIONS.iter().any(|start| key.starts_with(start)) && !NOTES.contains(&key))
    };
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let kept = Map::from_iter(
        all.filter(|(key, _)| is_kept(key)).map(|(key, value)| (key.clone(), value.clone())),
    );
    if !kept.is_empty() {
        copy["metadata"]["annotations"] = kept.into();
    }
    if object["kind"] == "Node" {
        (copy["spec"], copy["status"]) = (
            only(&object["spec"], "taints unschedulable"),
            only(&object["status"], "allocatable capacity"),
        );
    }
    copy
}

fn part(object: &Value, spec_fields: &str) -> Value {
    let mut copy = outline(object, &BTreeSet::new());
    copy["spec"] = only(&object["spec"], spec_fields);
    copy
}

fn pod(object: &Value) -> Value {
    let (mut copy, spec) = (part(object, POD_SPEC), &object["spec"]);
    for list in ["initContainers", "containers"].into_iter().filter(|list| spec[list].is_array()) {
        copy["spec"][list] = items(&spec[list]).map(|each| only(each, CONTAINER)).collect();
    }
    copy
}

/// Its volume may say how to log in to a server.
fn dataset(object: &Value) -> Value {
    let mut copy = part(object, DATASET);
    copy["spec"]["volume"] = json!({"emptyDir": {}});
    copy
}

/// A plugin's settings may hold variables and whole containers.
fn blank(settings: &mut Value) {
    match settings {
        Value::Array(all) => all.iter_mut().for_each(blank),
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !(["command", "args", "envFrom", "lifecycle"].contains(&key.as_str())
                    || key.ends_with("Probe"))
            });
            for (key, value) in fields {
                let is_secret = ["token", "secret", "password"]
                    .iter()
                    .any(|word| key.to_lowercase().ends_with(word));
                match value {
                    Value::Object(variables) if key == "env" => {
                        variables.values_mut().for_each(|value| *value = "".into())
                    }
                    Value::Array(variables) if key == "env" => variables
                        .iter_mut()
                        .for_each(|each| *each = json!({"name": each["name"], "value": ""})),
                    Value::String(text) if is_secret => text.clear(),
                    other => blank(other),
                }
            }
        }
        _ => {}
    }
}

pub fn run(folder: Option<&Path>, desk: &Desk) -> Result<()> {
    let list = |kind: Kind| match desk.client.list(kind, None) {
        Err(ClientError::NotFound(_)) => Ok(Vec::new()),
        Err(ClientError::Rejected(problem)) if problem.starts_with("local mode") => Ok(Vec::new()),
        other => other,
    };
    let (written, mut sources, mut policies) =
        ([list(Kind::ClusterPolicy)?, list(Kind::Policy)?].concat(), BTreeSet::new(), Vec::new());
    for (object, overrides) in written
        .iter()
        .zip((!written.is_empty()).then(|| desk.overrides(None)).transpose()?.iter().cycle())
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
            ["/spec/settings", "/spec/candidate/settings"]
                .iter()
                .for_each(|path| copy.pointer_mut(path).into_iter().for_each(blank));
            policies.push(copy);
        }
    }
    let (mut annotations, mut config_maps) = (BTreeSet::new(), Vec::new());
    for source in sources {
        match source {
            Source::NodeAnnotation(key) => drop(annotations.insert(key)),
            Source::ConfigMap { namespace, name } => match desk.client.get(&ObjectName::new(Kind::ConfigMap, &namespace, &name)) {
                Ok(found) => config_maps.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": found["data"]})),
                Err(error) => output::warn(error),
            },
            Source::Prometheus(_) => {}
        }
    }
    let mut pods = list(Kind::Pod)?;
    pods.retain(|pod| !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")));
    pods.sort_by_cached_key(|pod| berth_objects::json::time(&pod["metadata"]["creationTimestamp"]));
    let outlines =
        |all: Vec<Value>| Vec::from_iter(all.iter().map(|each| outline(each, &annotations)));
    let mut files = PLAIN
        .into_iter()
        .map(|kind| Ok((kind.plural(), outlines(list(kind)?))))
        .collect::<Result<Vec<_>>>()?;
    files.extend([
        ("podgroups", outlines(desk.client.pod_groups()?)),
        ("datasets", list(Kind::Dataset)?.iter().map(dataset).collect()),
        ("algorithms", list(Kind::Algorithm)?.iter().map(|each| part(each, ALGORITHM)).collect()),
        ("policies", policies),
        ("configmaps", config_maps),
        ("pods", pods.iter().map(pod).collect()),
    ]);
    write(folder, files)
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
