//! How each whole workload stands, from what a cluster lists. Its JSON form is a public interface.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{GANG_IS_INCOMPLETE, GangSpec, Membership, Subgroups, TopologyRule};
use berth_objects::json::{given, items};
use berth_objects::{EXPLANATION_ANNOTATION, Estimate, Metadata, PodView, why_it_waits};
use serde::Serialize;
use serde_json::Value;

use crate::{Blueprint, Declarations, Stage, WorkloadKind, WorkloadKinds};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// What [`WorkloadKinds::key_and_role`] gives for its pods.
    #[serde(skip)]
    pub key: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// `Waiting`, `Starting`, `Running`, `Suspended` or `Finished`. A Task has its phase.
    pub state: String,
    /// Why pods of it wait, if any do.
    pub reason: Option<String>,
    /// The member that finds no node, if its members differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    /// When the first of those is expected to start.
    pub estimate: Option<Estimate>,
    /// The moves of running pods that would make room for it.
    pub moves: Vec<String>,
    /// How many pods must start together. `None` if it is no gang.
    pub minimum: Option<usize>,
    /// How many such gangs it has.
    pub groups: u32,
    pub roles: Vec<RoleSummary>,
    pub topology: Vec<String>,
    pub advice: Vec<String>,
    /// Whether its pods or its templates name berth.
    #[serde(skip)]
    pub is_berths: bool,
    /// The `Kind/name` of the workload that made it, if it is listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RoleSummary {
    pub name: String,
    /// These two are for each group.
    pub minimum: Option<u32>,
    pub maximum: Option<u32>,
    /// Whether its pods are created only once others run.
    pub is_later: bool,
    pub waiting: u32,
    pub placed: u32,
    pub succeeded: u32,
    pub failed: u32,
}

impl Summary {
    pub fn count(&self, of: fn(&RoleSummary) -> u32) -> u32 {
        self.roles.iter().map(of).sum()
    }

    fn role(&mut self, name: &str) -> &mut RoleSummary {
        let at = self.roles.iter().position(|role| role.name == name).unwrap_or_else(|| {
            self.roles.push(RoleSummary { name: name.to_owned(), ..RoleSummary::default() });
            self.roles.len() - 1
        });
        &mut self.roles[at]
    }

    fn describe(&mut self, kinds: &WorkloadKinds, blueprint: &Blueprint) {
        self.groups = blueprint.groups;
        for role in blueprint.roles.iter().filter(|role| role.stage != Stage::Outside) {
            self.is_berths |= kinds.answers_to(role.template.scheduler_name());
            let own = self.role(&role.name);
            own.maximum = role.maximum;
            own.is_later = role.stage == Stage::Later;
        }
        if blueprint.has_finished {
            self.state = "Finished".into();
        } else if blueprint.is_suspended {
            self.state = "Suspended".into();
        }
    }

    fn take_spec(&mut self, spec: &GangSpec) {
        self.minimum = Some(spec.minimum.count());
        for (name, least) in spec.minimum.roles.iter().chain(&spec.preludes) {
            self.role(name).minimum = Some(*least);
        }
        self.topology = spec.topology.iter().map(in_words).collect();
    }

    fn count_pod(&mut self, pod: &Value, role: &str) {
        let role = self.role(role);
        match pod["status"]["phase"].as_str() {
            Some("Succeeded") => role.succeeded += 1,
            Some("Failed") => role.failed += 1,
            _ if pod["spec"]["nodeName"].is_string() => role.placed += 1,
            _ => role.waiting += 1,
        }
    }

    /// `reasons` has how many of its waiting pods give each.
    fn conclude(&mut self, reasons: BTreeMap<String, usize>) {
        // A member that only waits for its fellows does not know what keeps them.
        let is_telling =
            |reason: &str| !reason.contains(GANG_IS_INCOMPLETE) && !reason.contains("starts first");
        let reason = reasons.into_iter().max_by_key(|(reason, pods)| (is_telling(reason), *pods));
        self.reason = self.reason.take().or(reason.map(|(reason, _)| reason));
        if !self.state.is_empty() {
            return;
        }
        let (placed, waiting) = (self.count(|role| role.placed), self.count(|role| role.waiting));
        let (succeeded, failed) =
            (self.count(|role| role.succeeded), self.count(|role| role.failed));
        let needed = self.minimum.unwrap_or(1).saturating_mul(self.groups.max(1) as usize);
        self.state = match (placed, waiting) {
            (0, 0) if succeeded + failed > 0 => "Finished",
            (0, _) => "Waiting",
            _ if ((placed + succeeded) as usize) < needed => "Starting",
            _ => "Running",
        }
        .into();
        if placed + waiting + succeeded + failed == 0 {
            self.reason.get_or_insert("its controller has created no pods".into());
        } else if self.state == "Starting" && waiting == 0 {
            self.reason.get_or_insert("its controller has yet to create the other pods".into());
        }
    }
}

fn in_words(rule: &TopologyRule) -> String {
    let members = match &rule.subgroups {
        Subgroups::One => "all pods".to_owned(),
        Subgroups::OfSize(size) => format!("each {size} ranks"),
        Subgroups::ByLabels(keys) => format!("the pods with the same {}", keys.join(" and ")),
    };
    let roles = rule.roles.join(" and ");
    let roles = if roles.is_empty() { roles } else { format!(" of {roles}") };
    let verb = if rule.is_required { "must" } else { "should" };
    format!("{members}{roles} {verb} share one {}", rule.key)
}

fn advice(kind: &WorkloadKind, object: &Value, spec: Option<&GangSpec>) -> Option<&'static str> {
    let rules = items(&object["spec"]["podFailurePolicy"]["rules"])
        .filter(|rule| rule["action"] == "Ignore");
    let mut ignored = rules.flat_map(|rule| items(&rule["onPodConditions"]));
    match (kind.title.as_str(), spec) {
        ("Job" | "StatefulSet" | "Deployment", None) => Some(
            "Its pods start one by one. To start them together, annotate it with berth.dev/gang-size: all.",
        ),
        ("Job", Some(_)) if !ignored.any(|each| each["type"] == "DisruptionTarget") => Some(
            "A pod that berth preempts does not count against its backoffLimit, but one that is drained, or that fails because it lost a peer, does. Give it a podFailurePolicy that ignores DisruptionTarget, and a backoffLimit for the rest.",
        ),
        _ => None,
    }
}

/// `declarations` may have PodGroups already. The result is in order of namespace, kind and name.
pub fn summarize(
    kinds: &WorkloadKinds,
    mut declarations: Declarations,
    workloads: &[(&WorkloadKind, Value)],
    pods: &[Value],
) -> Vec<Summary> {
    let listed = workloads
        .iter()
        .filter_map(|(kind, object)| Some((*kind, object, Metadata::of(object).ok()?)));
    let listed = Vec::from_iter(listed);
    for (kind, object, metadata) in &listed {
        let key = kind.key(metadata.namespace(), &metadata.name);
        declarations.set_workload(&key, Some(kinds.outline(kind, object)));
    }
    let titles = BTreeMap::from_iter(
        listed.iter().map(|(kind, _, own)| (&own.uid, format!("{}/{}", kind.title, own.name))),
    );

    let mut all: BTreeMap<String, Summary> = BTreeMap::new();
    for (kind, object, metadata) in &listed {
        let key = kind.key(metadata.namespace(), &metadata.name);
        let (spec, summary) = (declarations.spec(&key), entry(&mut all, &key));
        summary.parent = metadata.owner().and_then(|owner| titles.get(&owner.uid)).cloned();
        kind.blueprint(object).iter().for_each(|own| summary.describe(kinds, own));
        spec.iter().for_each(|spec| summary.take_spec(spec));
        let problem = declarations.workload(&key).and_then(|own| own.problem.as_ref());
        summary.reason = problem.map(|problem| format!("berth cannot read it: {problem}"));
        let misspelling = metadata.check_spelling().err().map(|error| error.to_string());
        let warning = declarations.workload(&key).and_then(|own| own.warning());
        summary.advice.extend(misspelling.into_iter().chain(warning));
        if problem.is_none() {
            summary.advice.extend(advice(kind, object, spec.as_deref()).map(String::from));
        }
    }
    let mut reasons = count_pods(kinds, &declarations, pods, &mut all);
    for (key, summary) in &mut all {
        summary.conclude(reasons.remove(key).unwrap_or_default());
    }
    all.into_values().collect()
}

fn entry<'a>(all: &'a mut BTreeMap<String, Summary>, key: &str) -> &'a mut Summary {
    all.entry(key.to_owned()).or_insert_with(|| {
        let mut parts = key.splitn(3, '/').map(String::from);
        let [namespace, kind, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Summary { key: key.into(), namespace, kind, name, groups: 1, ..Summary::default() }
    })
}

/// Returns, for each workload, how many of its waiting pods give each reason.
fn count_pods(
    kinds: &WorkloadKinds,
    declarations: &Declarations,
    pods: &[Value],
    all: &mut BTreeMap<String, Summary>,
) -> BTreeMap<String, BTreeMap<String, usize>> {
    let mut reasons: BTreeMap<String, BTreeMap<String, usize>> = BTreeMap::new();
    let mut foreign: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
        let Ok((view, _)) = PodView::read(pod) else { continue };
        let (metadata, gang) = (&view.metadata, view.membership().unwrap_or_default());
        let Some((key, role)) = workload_and_role(kinds, metadata, gang.as_ref()) else { continue };
        let summary = entry(all, &key);
        summary.count_pod(pod, &role);
        let scheduler = &view.spec.scheduler_name;
        if scheduler.is_empty()
            || kinds.answers_to(scheduler)
            || metadata.annotations.contains_key(EXPLANATION_ANNOTATION)
        {
            summary.is_berths = true;
        } else {
            foreign.entry(key.clone()).or_default().insert(scheduler.clone());
        }
        if let Some(Membership { role_size: Some(least), .. }) = &gang {
            summary.role(&role).minimum.get_or_insert(*least);
        }
        if let Some(gang) = gang.filter(|_| summary.minimum.is_none()) {
            let group = Declarations::group_named_by(metadata.namespace(), Some(&gang));
            summary.minimum = gang.size.map(|size| size as usize);
            summary.topology = gang.topology.iter().map(in_words).collect();
            group
                .and_then(|key| declarations.spec(&key))
                .iter()
                .for_each(|own| summary.take_spec(own));
            summary.advice.clear();
        }
        let estimates = summary.estimate.take().into_iter().chain(Estimate::on(pod));
        summary.estimate = estimates.min_by_key(|own| own.likely_start);
        if let Some(explanation) = why_it_waits(pod) {
            summary.blocked_by = summary.blocked_by.take().or(explanation.blocked_by);
            if summary.moves.is_empty() {
                summary.moves = explanation.moves;
            }
        }
        let mut conditions = items(&pod["status"]["conditions"]);
        let unscheduled =
            conditions.find(|each| each["type"] == "PodScheduled" && each["status"] == "False");
        if let Some(reason) = unscheduled.and_then(|each| given(&each["message"])) {
            *reasons.entry(key).or_default().entry(reason).or_default() += 1;
        }
    }
    for (key, names) in foreign {
        let names = Vec::from_iter(names).join(" and ");
        entry(all, &key)
            .advice
            .push(format!("Pods of it name the scheduler {names}, so berth does not place them."));
    }
    reasons
}

impl WorkloadKinds {
    /// The `namespace/Kind/name` of the summary that counts a pod, and the pod's role there.
    pub fn key_and_role(&self, pod: &Value) -> Option<(String, String)> {
        let (view, _) = PodView::read(pod).ok()?;
        workload_and_role(self, &view.metadata, view.membership().unwrap_or_default().as_ref())
    }
}

/// The key of what a pod counts under: its workload, its Task, or else its gang.
fn workload_and_role(
    kinds: &WorkloadKinds,
    pod: &Metadata,
    gang: Option<&Membership>,
) -> Option<(String, String)> {
    if let Some(part_of) = kinds.workload_of(pod) {
        return Some((part_of.key, part_of.identity.role));
    }
    let (namespace, gang) = (pod.namespace(), gang?);
    let owner =
        Some(pod.workload()).filter(|owner| owner.starts_with("Task/") || *owner == gang.name);
    Some((
        format!("{namespace}/{}", owner.unwrap_or(format!("Gang/{}", gang.name))),
        gang.role.clone(),
    ))
}
