//! The kinds of workload that berth reads: those that it knows, and those that the platform describes.

use berth_objects::{Field, FieldError, GANG_ANNOTATION, Metadata, gang_start, topology_rules};
use serde_json::Value;

use crate::operators::{self, Operator};
use crate::part_of::{PodIdentity, group_of};
use crate::{Blueprint, Mapping, Outline, PartOf};

#[derive(Clone, Debug)]
pub struct WorkloadKind {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    /// As messages and commands name it. No two kinds have one title.
    pub title: String,
    reader: Reader,
}

#[derive(Clone, Debug)]
enum Reader {
    BuiltIn(&'static Operator),
    Mapped(Box<Mapping>),
}

impl WorkloadKind {
    /// Whether Kubernetes itself has it. Such a workload is a gang only if it says so.
    pub fn is_native(&self) -> bool {
        !self.group().contains('.')
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// `namespace/Kind/name`.
    pub fn key(&self, namespace: &str, name: &str) -> String {
        format!("{namespace}/{}/{name}", self.title)
    }

    pub fn blueprint(&self, object: &Value) -> Result<Blueprint, FieldError> {
        let (metadata, object) = (Metadata::of(object)?, Field::of(object));
        match &self.reader {
            Reader::BuiltIn(operator) => (operator.describe)(&metadata, &object),
            Reader::Mapped(mapping) => mapping.describe(&metadata, &object),
        }
    }

    /// Whether the platform's mapping takes the names of roles from fields of this name.
    pub fn has_role_names_in(&self, field: &str) -> bool {
        matches!(&self.reader, Reader::Mapped(own) if own.name_fields().any(|name| name == field))
    }

    fn identity_of(&self, pod: &Metadata) -> Option<PodIdentity> {
        match &self.reader {
            Reader::BuiltIn(operator) => (operator.locate)(pod),
            Reader::Mapped(mapping) => mapping.locate(pod),
        }
    }
}

#[derive(Clone, Debug)]
pub struct WorkloadKinds {
    /// A pod belongs to the first that it claims, so that an operator goes before the Jobs it makes.
    all: Vec<WorkloadKind>,
    /// Whether an operator's workload is a gang without saying so.
    pub infers_gangs: bool,
    /// Every `schedulerName` that berth answers to.
    pub scheduler_names: Vec<String>,
}

impl Default for WorkloadKinds {
    fn default() -> Self {
        let built_in = |operator: &&'static Operator| WorkloadKind {
            api_version: operator.api_version.into(),
            kind: operator.kind.into(),
            plural: operator.plural.into(),
            title: operator.title.unwrap_or(operator.kind).into(),
            reader: Reader::BuiltIn(operator),
        };
        let all = operators::ALL.iter().map(built_in).collect();
        Self { all, infers_gangs: true, scheduler_names: vec!["berth".into()] }
    }
}

impl WorkloadKinds {
    /// A mapping for a kind that berth knows takes the place of what berth knows.
    pub fn add(&mut self, mapping: Mapping) -> Result<(), FieldError> {
        mapping.check()?;
        let is_same = |known: &WorkloadKind| {
            known.kind == mapping.kind && known.group() == group_of(&mapping.api_version)
        };
        let replaced = self.all.iter().position(is_same).map(|at| self.all.remove(at));
        if let Some(WorkloadKind { reader: Reader::Mapped(_), .. }) = replaced {
            return Err(FieldError::new(
                "kind",
                format!("{} is described twice; keep one description", mapping.kind),
            ));
        }
        let is_taken = self.all.iter().any(|known| known.title == mapping.kind);
        let title = match replaced {
            Some(replaced) => replaced.title,
            None if is_taken => format!("{}.{}", mapping.kind, group_of(&mapping.api_version)),
            None => mapping.kind.clone(),
        };
        let kind = WorkloadKind {
            api_version: mapping.api_version.clone(),
            kind: mapping.kind.clone(),
            plural: mapping.plural(),
            title,
            reader: Reader::Mapped(Box::new(mapping)),
        };
        self.all.insert(0, kind);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &WorkloadKind> {
        self.all.iter()
    }

    /// A built-in operator's other versions may be another controller's, as with MPIJob.
    pub fn of(&self, object: &Value) -> Option<&WorkloadKind> {
        let api_version = object["apiVersion"].as_str()?;
        self.iter().find(|each| {
            let is_older = each.is_native() && each.group() == group_of(api_version);
            object["kind"] == each.kind && (each.api_version == api_version || is_older)
        })
    }

    /// From a word on the command line: a title or its plural, in any case.
    pub fn from_word(&self, word: &str) -> Option<&WorkloadKind> {
        let word = word.to_lowercase();
        let word = operators::SHORT_NAMES
            .iter()
            .find(|(short, _)| *short == word)
            .map_or(&*word, |(_, long)| long);
        self.iter().find(|each| {
            let title = each.title.to_lowercase();
            let with_group = |name: &str| format!("{}.{}", name.to_lowercase(), each.group());
            [format!("{title}s"), title, with_group(&each.plural), with_group(&each.kind)]
                .iter()
                .any(|own| own == word)
        })
    }

    pub fn answers_to(&self, scheduler_name: &str) -> bool {
        self.scheduler_names.iter().any(|own| own == scheduler_name)
    }

    /// The workload that a pod says it is a part of, whether or not that decides its gang.
    pub fn workload_of(&self, pod: &Metadata) -> Option<PartOf> {
        pod.owner()?;
        let (kind, identity) = self.iter().find_map(|kind| Some((kind, kind.identity_of(pod)?)))?;
        Some(PartOf {
            key: kind.key(pod.namespace(), &identity.name),
            topology: topology_rules(&pod.annotations, &identity.role).unwrap_or_default(),
            start: gang_start(pod),
            identity,
        })
    }

    /// `None` also for a pod that names a gang of berth's own, which no workload overrules.
    pub fn part_of(&self, pod: &Metadata) -> Option<PartOf> {
        let names_a_gang = pod.annotations.get(GANG_ANNOTATION).is_some_and(|own| !own.is_empty());
        self.workload_of(pod).filter(|_| !names_a_gang)
    }

    /// `Kind/name/role`, which is the same in each run of a pod's workload. `None` without a role,
    /// and for the two kinds whose roles share one usage profile.
    pub fn usage_name(&self, pod: &Metadata) -> Option<String> {
        pod.owner()?;
        let (kind, PodIdentity { name, role, .. }) =
            self.iter().find_map(|kind| Some((kind, kind.identity_of(pod)?)))?;
        let (title, name) = match (&*kind.title, operators::ray_job_of(&name)) {
            ("PyTorchJob" | "TFJob", _) => return None,
            ("RayCluster", Some(job)) => ("RayJob", job),
            (title, _) => (title, &*name),
        };
        (!role.is_empty()).then(|| format!("{title}/{name}/{role}"))
    }

    /// Whether a workload is a part of another, as a JobSet's Jobs are. A CronJob's are runs of their own.
    pub fn is_a_part(&self, workload: &Metadata) -> bool {
        let owns = |kind: &WorkloadKind| {
            PodIdentity::owned_by(workload, &kind.api_version, &kind.kind).is_some()
        };
        // The workers' StatefulSet of a LeaderWorkerSet belongs to the leader's pod.
        workload.owner().is_some_and(|owner| owner.kind == "Pod")
            || self.iter().any(|kind| kind.kind != "CronJob" && owns(kind))
    }

    /// What berth keeps of a workload. One that it cannot read keeps its problem.
    pub fn outline(&self, kind: &WorkloadKind, object: &Value) -> Outline {
        Outline::new(self, kind, object, kind.blueprint(object))
    }

    /// The key of the workload whose annotations count for this one too.
    pub(crate) fn parent_of(&self, child: &Metadata) -> Option<String> {
        self.iter().find_map(|kind| {
            let Reader::BuiltIn(Operator { is_parent: true, .. }) = kind.reader else {
                return None;
            };
            let parent = PodIdentity::owned_by(child, &kind.api_version, &kind.kind)?;
            Some(kind.key(child.namespace(), &parent.name))
        })
    }
}
