//! Everything that a set of files describes.

mod engine;
mod objects;
mod readings;

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{DisruptionBudget, Labels, Node};
use berth_objects::{HyperNodes, Kind, Limits, Metadata, Namespaces, PriorityClasses};
use berth_policy_kinds::facts::Sample;
use berth_policy_kinds::usage::History;
use berth_policy_kinds::{Exceptions, Policy, Reservation, Tenant, Tenants};
use berth_task_kinds::catalogue::Catalogue;
use berth_task_kinds::privacy::Budgets;
use berth_task_kinds::task::Task;
use berth_workloads::{Declarations, Runtimes, WorkloadKinds};
use serde::Serialize;
use serde_json::Value;

use crate::documents::no_break_space_hint;
use crate::table::Table;
use crate::{ClusterState, Document, InputError, Source, Workload, documents, is_stored, trace};

#[derive(Debug, Default)]
pub struct Input {
    pub nodes: BTreeMap<String, Node>,
    /// In file order.
    pub workloads: Vec<Workload>,
    pub cluster: ClusterState,
    /// The Tasks that need the catalogue or a budget before they have pods, with their objects.
    pub tasks: Vec<(Task, Value)>,
    /// Whether an array stands for its first element alone, as in a call to the daemon.
    takes_one_element: bool,
    pub catalogue: Catalogue,
    /// By namespace.
    pub privacy_budgets: BTreeMap<String, Budgets>,
    pub policies: Vec<Policy>,
    pub exceptions: Exceptions,
    /// As they are written, for the policies that name their kinds. Pods and nodes are not among them.
    pub objects: Vec<Value>,
    pub namespaces: Namespaces,
    /// By namespace.
    pub namespace_annotations: BTreeMap<String, Labels>,
    pub priority_classes: PriorityClasses,
    pub tenants: Tenants,
    /// By name.
    pub reservations: BTreeMap<String, Reservation>,
    /// By `namespace/name`.
    budgets: BTreeMap<String, DisruptionBudget>,
    pub kinds: WorkloadKinds,
    pub declarations: Declarations,
    pub(crate) runtimes: Runtimes,
    pub(crate) train_jobs: Vec<Value>,
    /// As `namespace/Kind/name`.
    pub(crate) owners_of_stored_workloads: BTreeSet<String>,
    /// The `Kind/name` of each object that makes pods, and that berth cannot expand.
    pub unread: Vec<String>,
    hyper_nodes: HyperNodes,
    pub limits: Limits,
    pub usage: History,
    /// By `namespace/name`, unread unless a policy asks for them.
    config_maps: BTreeMap<String, Value>,
    node_annotations: BTreeMap<String, Labels>,
    /// By the fact's name.
    samples: BTreeMap<String, Vec<Sample>>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// The namespace and `Kind/name` of each workload that was read from a manifest.
    seen: BTreeSet<(String, String)>,
    read_tenants: BTreeMap<String, Tenant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub kind: String,
    pub name: String,
    pub reason: &'static str,
}

impl Input {
    pub fn read(sources: &[Source]) -> Result<Self, InputError> {
        Self::read_with(sources, WorkloadKinds::default())
    }

    pub fn read_with(sources: &[Source], kinds: WorkloadKinds) -> Result<Self, InputError> {
        let mut input = Self { kinds, ..Self::default() };
        input.usage.retention.kinds = input.kinds.clone().into();
        for source in sources {
            match Table::find(source)? {
                Some(table) => trace::read(table, &mut input)?,
                None => input.read_manifests(source)?,
            }
        }
        input.expand_train_jobs()?;
        input.nodes.values_mut().for_each(|node| input.hyper_nodes.label(node));
        input.skip_owners_of_listed_pods();
        input.skip_unread_config_maps();
        input.count_foreign_pods();
        input.fix_allowances();
        input.tenants = Tenants::new(input.read_tenants.values().cloned().collect());
        let conflicts = input.tenants.iter().enumerate().filter_map(|(id, each)| {
            Some(format!("tenant {}: {}", each.name, input.tenants.fault(id)?.1))
        });
        input.warnings.extend(conflicts.chain(input.cluster.warning()));
        Ok(input)
    }

    /// The workloads in some YAML or JSON, with all else listed as skipped.
    pub fn workloads(
        bytes: &[u8],
        namespace: Option<&str>,
        kinds: WorkloadKinds,
    ) -> Result<Self, InputError> {
        let mut input = Self { kinds, takes_one_element: true, ..Self::default() };
        for Document { place, mut object, warning } in
            documents(&Source::read("the body".into(), Ok(bytes), false)?)?
        {
            input.warnings.extend(warning);
            if let (Some(namespace), Some(metadata)) =
                (namespace, object.get_mut("metadata").and_then(Value::as_object_mut))
            {
                metadata.entry("namespace").or_insert(namespace.into());
            }
            match Kind::of(&object) {
                Ok(Some(kind)) if kind < Kind::Pod && input.kinds.of(&object).is_none() => {
                    input.skip(
                        kind.name(),
                        object["metadata"]["name"].as_str(),
                        "it is no workload",
                    );
                }
                _ => input.add(&object).map_err(|error| InputError::new(place, error))?,
            }
        }
        input.expand_train_jobs()?;
        for (task, _) in std::mem::take(&mut input.tasks) {
            if task.spec.uses_catalogue() {
                input.skip("Task", Some(&task.name), "its pods depend on the catalogue")
            } else {
                input.workloads.extend(Workload::ranks(&task))
            }
        }
        Ok(input)
    }

    /// The [`Workload::key`] that this object's workloads have, if it makes any.
    pub fn workload_key(&self, object: &Value) -> Option<(String, String)> {
        let known = Kind::of(object).ok()?.filter(|kind| *kind > Kind::Pod).map(Kind::name);
        let kind = self.kinds.of(object).map(|own| own.title.as_str()).or(known)?;
        let metadata = Metadata::of(object).ok()?;
        let name = metadata.name_or_prefix().trim_end_matches(['-', '.']);
        Some((metadata.namespace().to_owned(), format!("{kind}/{name}")))
    }

    /// Where a simulation departs from what the workloads say.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.workloads.iter().flat_map(|workload| {
            workload.notes.iter().map(move |note| format!("{}: {note}", workload.key().1))
        })
    }

    fn read_manifests(&mut self, source: &Source) -> Result<(), InputError> {
        for document in documents(source)? {
            let object = &document.object;
            self.warnings.extend(document.warning.clone());
            if object["kind"].is_object() && object["object"].is_object() {
                self.skip(
                    "AdmissionRequest",
                    object["name"].as_str(),
                    "berth does not read this kind",
                );
            } else if source.in_folder && object["kind"].is_null() && object["apiVersion"].is_null()
            {
                self.skip("file", Some(&source.name), "it is not a Kubernetes object");
            } else if let Err(error) = self.add(object) {
                // The daemon goes on without such an object. Without a policy, though, the result
                // would answer another question.
                let is_policy =
                    matches!(Kind::of(object), Ok(Some(Kind::ClusterPolicy | Kind::Policy)));
                if !is_stored(object) || is_policy {
                    let problem = format!("{error}{}", no_break_space_hint(&source.text));
                    return Err(InputError::new(&document.place, problem));
                }
                self.warnings.push(format!("{}: {error}", document.place));
            }
        }
        Ok(())
    }

    pub(crate) fn skip(&mut self, kind: &str, name: Option<&str>, reason: &'static str) {
        self.skipped.push(Skipped {
            kind: kind.into(),
            name: name.unwrap_or_default().into(),
            reason,
        });
    }

    /// `kubectl get all` lists a Deployment and its pods, which must not count twice.
    fn skip_owners_of_listed_pods(&mut self) {
        let owners = self.workloads_of_listed_pods();
        let is_owner = |workload: &mut Workload| {
            if workload.is_pod() {
                return false;
            }
            let (namespace, name) = workload.key();
            let key = format!("{namespace}/{name}");
            let has_listed_children =
                workload.role().is_some() && self.owners_of_stored_workloads.contains(&key);
            owners.contains(&key) || has_listed_children
        };
        let mut skipped = Vec::from_iter(self.workloads.extract_if(.., is_owner));
        skipped.dedup_by(|next, first| next.role().is_some() && next.key() == first.key());
        for owner in skipped {
            self.skip(owner.kind_names().0, Some(owner.name()), "its pods are in the input");
        }
        let is_owner = |(task, _): &mut (Task, Value)| {
            owners.contains(&format!("{}/Task/{}", task.namespace, task.name))
        };
        for (task, _) in Vec::from_iter(self.tasks.extract_if(.., is_owner)) {
            self.skip("Task", Some(&task.name), "its pods are in the input");
        }
    }
}
