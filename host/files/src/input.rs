//! Everything that a set of files describes.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{DisruptionBudget, DisruptionRule, Engine, Labels, Node, Share, Timestamp};
use berth_objects::devices::DeviceKind;
use berth_objects::{
    DEFAULT_NAMESPACE, DaemonSet, FieldError, HYPER_NODE_API_VERSION, HyperNode, HyperNodes, Kind,
    Limits, Metadata, NamespaceLimits, Namespaces, PodGroupApi, PriorityClasses, Sighting, decode,
    disruption_budget, has_ended, live_node, parse_node,
};
use berth_policy_kinds::facts::{self, Declared, Readings, Sample};
use berth_policy_kinds::usage::{History, UsageProfile};
use berth_policy_kinds::{Exceptions, Policy, PolicyException, Reservation, Tenant, Tenants};
use berth_task_kinds::catalogue::Catalogue;
use berth_task_kinds::privacy::{Budget, Budgets};
use berth_task_kinds::task::{Status, Task};
use berth_workloads::{Declarations, Runtimes, WorkloadKinds};
use serde::Serialize;
use serde_json::Value;

use super::documents::no_break_space_hint;
use super::table::Table;
use super::{
    ClusterState, Document, InputError, SNAPSHOT_ANNOTATION, Source, SupportingKind, documents,
    is_stored, trace,
};
use crate::Workload;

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

    fn add_task(&mut self, object: &Value) -> Result<(), FieldError> {
        let task = Task::parse(object)?;
        Workload::times(&task)?;
        if let Some(array) = &task.spec.array {
            // On a cluster, the elements that have had their turn are Tasks of their own.
            let status = Status::of(object);
            let most = if self.takes_one_element { 1 } else { usize::MAX };
            for (at, element) in array.elements()?.iter().take(most).enumerate() {
                if status.elements.get(at).is_none_or(|known| known.task.is_none()) {
                    self.add_task(&task.element(&object["spec"], &status, element))?;
                }
            }
        } else if task.spec.uses_catalogue() || !task.spec.privacy.is_empty() {
            self.tasks.push((task, object.clone()));
        } else {
            self.workloads.extend(Workload::ranks(&task));
        }
        Ok(())
    }

    /// The [`Workload::key`] that this object's workloads have, if it makes any.
    pub fn workload_key(&self, object: &Value) -> Option<(String, String)> {
        let known = Kind::of(object).ok()?.filter(|kind| *kind > Kind::Pod).map(Kind::name);
        let kind = self.kinds.of(object).map(|own| own.title.as_str()).or(known)?;
        let metadata = Metadata::of(object).ok()?;
        let name = metadata.name_or_prefix().trim_end_matches(['-', '.']);
        Some((metadata.namespace().to_owned(), format!("{kind}/{name}")))
    }

    /// The pods that a cluster already has, as the daemon would see them. If no pod at all names
    /// berth, this is a trial of it, and every pod is taken for its own.
    pub fn stored_pods(&self) -> Vec<Sighting> {
        self.sightings(self.is_berth_in_use())
    }

    pub(crate) fn is_berth_in_use(&self) -> bool {
        let manifests = self
            .workloads
            .iter()
            .filter(|each| each.role().is_some() || each.written_pod().is_some());
        let names_berth = |pod: &Value| {
            pod["spec"]["schedulerName"].as_str().is_some_and(|name| self.kinds.answers_to(name))
        };
        self.cluster.pods.iter().any(names_berth)
            || manifests.map(Workload::pod).any(|pod| names_berth(&pod))
    }

    /// Unless it `tells_schedulers_apart`, it takes every pod for berth's.
    fn sightings(&self, tells_schedulers_apart: bool) -> Vec<Sighting> {
        let is_foreign = |name: &str| tells_schedulers_apart && !self.kinds.answers_to(name);
        let resolve = |object: &Value, sighting: &mut Sighting| {
            let part_of = decode(&object["metadata"]).ok().and_then(|own| self.kinds.part_of(&own));
            match sighting {
                Sighting::Live(live) => {
                    live.pod = self.declarations.resolve(
                        &live.pod,
                        part_of.as_ref(),
                        &self.priority_classes,
                    );
                }
                Sighting::Ended(ended) => {
                    ended.gang = self.declarations.gang_of_success(
                        &ended.namespace,
                        ended.gang.as_ref(),
                        part_of.as_ref(),
                    );
                }
            }
        };
        self.cluster.sightings(&is_foreign, &self.priority_classes, &resolve)
    }

    /// With the pods that have a node, for what admission asks about the cluster.
    pub fn occupied_engine(&self, seed: u64) -> Engine {
        let mut engine = self.engine(seed);
        for sighting in self.sightings(false) {
            if let Sighting::Live(live) = sighting {
                for change in live.changes(engine.inventory(), None) {
                    engine.apply(change);
                }
            }
        }
        engine
    }

    /// With everything but the pods.
    pub fn engine(&self, seed: u64) -> Engine {
        let mut engine = Engine::new(seed);
        for (name, labels) in &self.namespaces.0 {
            engine.set_namespace(name, Some(labels.clone()));
        }
        engine.change_devices(self.cluster.devices.clone());
        self.nodes.values().for_each(|node| engine.set_node(node.clone()));
        engine.set_tenants(self.tenants.for_engine());
        self.declarations.describe().for_each(|change| engine.apply(change));
        engine.change_storage(self.cluster.storage.clone());
        for (key, budget) in &self.budgets {
            engine.set_budget(key.clone(), Some(budget.clone()));
        }
        engine
    }

    /// No controller counts here, so what a budget allowed becomes a number of pods that must stay.
    fn fix_allowances(&mut self) {
        if !self.budgets.values().any(|budget| matches!(budget.rule, DisruptionRule::Allowed(1..)))
        {
            return;
        }
        let sightings = self.sightings(false);
        let running = Vec::from_iter(sightings.iter().filter_map(|sighting| match sighting {
            Sighting::Live(live) if live.node.is_some() && !live.pod.terminating => Some(&live.pod),
            _ => None,
        }));
        for budget in self.budgets.values_mut() {
            let DisruptionRule::Allowed(allowed @ 1..) = budget.rule else { continue };
            let selected = running.iter().filter(|pod| budget.selects(pod)).count() as u32;
            budget.rule =
                DisruptionRule::MinAvailable(Share::Pods(selected.saturating_sub(allowed)));
        }
    }

    /// What a fact reads from each time on. `Readings` of its name go before its own source.
    pub fn readings(
        &self,
        fact: &Declared,
        source: &facts::Source,
    ) -> Result<BTreeMap<Timestamp, Readings>, String> {
        let lasting = match (self.samples.get(&fact.name), source) {
            (Some(samples), _) => {
                let mut by_time: BTreeMap<Timestamp, Readings> = BTreeMap::new();
                samples
                    .iter()
                    .cloned()
                    .map(Sample::timed)
                    .for_each(|(at, reading)| by_time.entry(at).or_default().push(reading));
                return Ok(by_time);
            }
            (_, facts::Source::Prometheus(_)) => {
                return Err(format!(
                    "the files have no Readings named {}; Prometheus is not queried here, so add a Readings object with the fact's values",
                    fact.name
                ));
            }
            (_, facts::Source::NodeAnnotation(key)) => {
                facts::of_annotations(key, &self.node_annotations)
            }
            (_, facts::Source::ConfigMap { namespace, name }) => {
                let key = format!("{namespace}/{name}");
                let object = self
                    .config_maps
                    .get(&key)
                    .ok_or_else(|| format!("the files have no ConfigMap {key}"))?;
                facts::of_config_map(object).map_err(|error| format!("ConfigMap {key}: {error}"))?
            }
        };
        Ok([(0, lasting)].into())
    }

    pub fn named_readings(&self) -> impl Iterator<Item = &String> {
        self.samples.keys()
    }

    /// Takes what facts may read from other files too.
    pub fn add_facts(&mut self, other: Self) {
        self.config_maps.extend(other.config_maps);
        self.samples.extend(other.samples);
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

    fn add(&mut self, object: &Value) -> Result<(), FieldError> {
        let name = object["metadata"]["name"].as_str();
        if may_be_admitted(object) {
            self.objects.push(object.clone());
        }
        if let Some(api) = PodGroupApi::of(object) {
            for group in api.parse(object)? {
                self.declarations.set_group(api, &group.key.clone(), Some(group));
            }
            return Ok(());
        }
        if object["apiVersion"] == HYPER_NODE_API_VERSION && object["kind"] == "HyperNode" {
            self.hyper_nodes.set(Metadata::of(object)?.name, Some(HyperNode::parse(object)));
            return Ok(());
        }
        if self.add_declaring_workload(object)? {
            return Ok(());
        }
        if Sample::are_in(object) {
            let samples: Vec<Sample> =
                decode(&object["samples"]).map_err(|error| error.under("samples"))?;
            self.samples.entry(Metadata::of(object)?.name).or_default().extend(samples);
            return Ok(());
        }
        if let Some(kind) = DeviceKind::of(object)? {
            return self.cluster.add_device_object(kind, object);
        }
        if let Some(kind) = SupportingKind::of(object) {
            if !self.cluster.add(kind, object)? {
                self.skip(kind.names().1, name, "it is not from a cluster");
            }
            return Ok(());
        }
        let Some(kind) = Kind::of(object)? else {
            let [kind, api] =
                ["kind", "apiVersion"].map(|field| object[field].as_str().unwrap_or_default());
            // Volcano's Job must not be taken for Kubernetes' own.
            let namesake = Kind::from_word(kind).map(|_| format!("{kind} of {api}"));
            self.skip(namesake.as_deref().unwrap_or(kind), name, "berth does not read this kind");
            self.note_if_it_makes_pods(object);
            return Ok(());
        };
        if kind == Kind::ConfigMap {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE);
            self.config_maps
                .insert(format!("{namespace}/{}", name.unwrap_or_default()), object.clone());
            return Ok(());
        }
        let metadata = Metadata::of(object)?;
        match kind {
            Kind::Override
            | Kind::ManagerTemplate
            | Kind::PrivacyLedger
            | Kind::CreditLedger
            | Kind::UsageLedger
            | Kind::MemberCluster
            | Kind::LogRequest
            | Kind::TaskRecord
            | Kind::PyTorchJob
            | Kind::TfJob => self.skip(kind.name(), name, "berth does not read this kind"),
            Kind::Task if Status::of(object).phase.is_final() => {
                self.skip("Task", name, "it has finished")
            }
            Kind::Task => {
                berth_objects::topology_rules(&metadata.annotations, "")?;
                self.add_task(object)?
            }
            Kind::Accelerator
            | Kind::Image
            | Kind::Dataset
            | Kind::Algorithm
            | Kind::TeamDataset
            | Kind::TeamAlgorithm => self.catalogue.add(kind, object)?,
            Kind::PrivacyBudget => {
                let own = self.privacy_budgets.entry(metadata.namespace().into()).or_default();
                if own.insert(metadata.name, Ok(Budget::parse(object)?)).is_some() {
                    return Err(FieldError::new(
                        "metadata.name",
                        "two budgets have this name; rename or remove one",
                    ));
                }
            }
            Kind::Node => {
                if !is_stored(object) {
                    self.add_node(parse_node(object)?)?;
                } else {
                    let (node, problem) = live_node(object)?;
                    self.warnings.extend(problem.map(|own| format!("Node/{}: {own}", node.name)));
                    self.add_node(node)?;
                }
                self.cluster.note_node(object);
                self.node_annotations.insert(metadata.name, metadata.annotations);
            }
            Kind::Namespace => {
                self.namespace_annotations.insert(metadata.name.clone(), metadata.annotations);
                self.namespaces.0.insert(metadata.name, metadata.labels);
            }
            Kind::PolicyException => {
                if self.exceptions.insert(metadata.name, PolicyException::parse(object)?).is_some()
                {
                    return Err(FieldError::new(
                        "metadata.name",
                        "two exceptions have this name; rename or remove one",
                    ));
                }
            }
            Kind::PriorityClass => {
                self.priority_classes.0.insert(metadata.name, decode(object)?);
            }
            Kind::LimitRange | Kind::ResourceQuota => {
                self.limits.table(kind).insert(metadata.key(), NamespaceLimits::parse(object)?);
            }
            Kind::Tenant => {
                let tenant =
                    if is_stored(object) { Tenant::read(object) } else { Tenant::parse(object) };
                if self.read_tenants.insert(metadata.name, tenant?).is_some() {
                    return Err(FieldError::new(
                        "metadata.name",
                        "two tenants have this name; rename or remove one",
                    ));
                }
            }
            Kind::Reservation => {
                if self.reservations.insert(metadata.name, Reservation::parse(object)?).is_some() {
                    return Err(FieldError::new(
                        "metadata.name",
                        "two reservations have this name; rename or remove one",
                    ));
                }
            }
            Kind::DisruptionBudget => {
                let has_controller = !object["metadata"]["generation"].is_null();
                self.budgets.insert(metadata.key(), disruption_budget(object, has_controller)?);
            }
            Kind::UsageProfile => {
                let profile = UsageProfile::parse(object)?;
                // Files come without the flag that named the label.
                let label = profile.workload.split_once('=').map(|(key, _)| key.to_owned());
                let labels = &mut self.usage.retention.labels;
                labels.extend(label.filter(|key| !labels.contains(key)));
                self.usage.insert(profile);
            }
            Kind::ClusterPolicy | Kind::Policy => {
                let policy = Policy::parse(kind, object)?;
                if self.policies.iter().any(|earlier| earlier.id() == policy.id()) {
                    return Err(FieldError::new(
                        "metadata.name",
                        "two policies have this name; rename or remove one",
                    ));
                }
                self.policies.push(policy);
            }
            Kind::Pod if is_stored(object) => {
                self.cluster.add_pod(object, &metadata);
                if has_ended(object) {
                    self.skip("Pod", name, "it has finished");
                } else {
                    match Workload::parse(kind, object) {
                        Ok(workload) => self.workloads.push(workload),
                        Err(error) => self.warnings.push(format!("Pod/{}: {error}", metadata.name)),
                    }
                }
            }
            Kind::DaemonSet => {
                let known = &mut self.cluster.daemon_sets.known;
                known.extend(DaemonSet::parse(object).map(|set| (metadata.key(), set)));
                // A snapshot has only enough of one to tell which pods are its own.
                if !(is_stored(object) && object["spec"]["template"].is_null()) {
                    self.add_workload(kind, object)?;
                }
            }
            _ => self.add_workload(kind, object)?,
        }
        Ok(())
    }

    fn add_workload(&mut self, kind: Kind, object: &Value) -> Result<(), FieldError> {
        let mut workload = Workload::parse(kind, object)?;
        if !self.seen.insert(workload.key()) {
            workload.notes.push("it appears more than once, and each is counted".into());
        }
        self.workloads.push(workload);
        Ok(())
    }

    pub(super) fn add_node(&mut self, node: Node) -> Result<(), FieldError> {
        match self.nodes.insert(node.name.clone(), node) {
            Some(Node { name, .. }) => {
                Err(FieldError::new("", format!("the node {name:?} appears twice; list it once")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn skip(&mut self, kind: &str, name: Option<&str>, reason: &'static str) {
        self.skipped.push(Skipped {
            kind: kind.into(),
            name: name.unwrap_or_default().into(),
            reason,
        });
    }

    fn skip_unread_config_maps(&mut self) {
        let read = BTreeSet::from_iter(self.policies.iter().flat_map(Policy::all_sources));
        let named = self.config_maps.keys().filter_map(|key| key.split_once('/'));
        let unread = named.filter(|(namespace, name)| {
            !read.contains(&facts::Source::ConfigMap {
                namespace: (*namespace).into(),
                name: (*name).into(),
            })
        });
        self.skipped.extend(unread.map(|(_, name)| Skipped {
            kind: "ConfigMap".into(),
            name: name.into(),
            reason: "no policy here reads it",
        }));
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

/// Leaves out the kinds that only describe a cluster, and of which a snapshot has many.
fn may_be_admitted(object: &Value) -> bool {
    let describes_the_cluster =
        matches!(Kind::of(object), Ok(Some(Kind::Pod | Kind::Node | Kind::UsageProfile)))
            || (is_stored(object) && matches!(DeviceKind::of(object), Ok(Some(_))));
    let is_an_outline = object["metadata"]["annotations"][SNAPSHOT_ANNOTATION].is_string()
        || (object["kind"] == "DaemonSet" && object["spec"]["template"].is_null());
    !describes_the_cluster && !is_an_outline
}
