//! Adds one object to the input, by its kind.

use berth_engine::Node;
use berth_objects::devices::DeviceKind;
use berth_objects::{
    DEFAULT_NAMESPACE, DaemonSet, FieldError, HYPER_NODE_API_VERSION, HyperNode, Kind, Metadata,
    NamespaceLimits, PodGroupApi, decode, disruption_budget, has_ended, live_node, parse_node,
};
use berth_policy_kinds::facts::Sample;
use berth_policy_kinds::usage::UsageProfile;
use berth_policy_kinds::{Policy, PolicyException, Reservation, Tenant};
use berth_task_kinds::privacy::Budget;
use berth_task_kinds::task::{Status, Task};
use serde_json::Value;

use super::Input;
use crate::{SNAPSHOT_ANNOTATION, SupportingKind, Workload, is_stored};

impl Input {
    pub(super) fn add(&mut self, object: &Value) -> Result<(), FieldError> {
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

    fn add_workload(&mut self, kind: Kind, object: &Value) -> Result<(), FieldError> {
        let mut workload = Workload::parse(kind, object)?;
        if !self.seen.insert(workload.key()) {
            workload.notes.push("it appears more than once, and each is counted".into());
        }
        self.workloads.push(workload);
        Ok(())
    }

    pub(crate) fn add_node(&mut self, node: Node) -> Result<(), FieldError> {
        match self.nodes.insert(node.name.clone(), node) {
            Some(Node { name, .. }) => {
                Err(FieldError::new("", format!("the node {name:?} appears twice; list it once")))
            }
            None => Ok(()),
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
