//! The API's calls, sorted by kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_admission::Preview;
use berth_files::Input;
use berth_logs::LogStore;
use berth_objects::{Estimate, Kind, Metadata, PriorityClass, check_depth, check_label, decode};
use berth_policy_kinds::facts::of_config_map;
use berth_policy_kinds::{
    Override, PluginRef, PolicyException, Reservation, Tenant, tenant_status,
};
use berth_server::{
    ApiError, Applied, ApplyOutcome, Backend, LogOptions, LogStream, ObjectName, PodExplanation,
    Pushed,
};
use serde_json::Value;
use uuid::Uuid;

use super::{SETTINGS, Shared, logs, status, tasks};

/// Metadata that berth or Kubernetes writes, which an object from `get` carries back.
const ASSIGNED_METADATA: [&str; 7] = [
    "uid",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "generation",
    "resourceVersion",
    "managedFields",
];

fn unsupported(kind: &str) -> ApiError {
    let kinds = "Pod, Task, ManagerTemplate, PrivacyBudget, Accelerator, Image, Dataset, Algorithm, TeamDataset, TeamAlgorithm, ClusterPolicy, Policy, Tenant, Reservation, Override, Namespace, PriorityClass, ConfigMap and UsageProfile";
    ApiError::Invalid(format!("local mode cannot take a {kind}; it takes {kinds}"))
}

/// Leaves what the user means, with a name and with a namespace if the kind has one.
fn normalise(kind: Kind, object: &mut Value) -> Result<ObjectName, ApiError> {
    check_depth(object)?;
    let metadata = Metadata::of(object)?;
    let name = match metadata.name.as_str() {
        "" => format!("{:.248}{:.5}", metadata.generate_name, Uuid::new_v4().simple().to_string()),
        name => name.to_owned(),
    };
    let name = ObjectName::new(kind, metadata.namespace(), &name);
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(fields) = object["metadata"].as_object_mut() {
        fields.retain(|field, _| {
            field != "namespace" && !ASSIGNED_METADATA.contains(&field.as_str())
        });
        fields.insert("name".into(), name.name.as_str().into());
        fields.extend(
            kind.is_namespaced().then(|| ("namespace".into(), name.namespace.as_str().into())),
        );
    }
    Ok(name)
}

/// What applying `object` amounts to, given what is there.
pub(super) fn outcome(existing: Option<&Value>, object: &Value) -> ApplyOutcome {
    match existing {
        None => ApplyOutcome::Created,
        Some(existing) if existing == object => ApplyOutcome::Unchanged,
        Some(_) => ApplyOutcome::Configured,
    }
}

/// `statuses` are by name.
fn with_status(object: &Value, statuses: &BTreeMap<String, impl serde::Serialize>) -> Value {
    let mut shown = object.clone();
    shown["status"] =
        serde_json::json!(statuses.get(object["metadata"]["name"].as_str().unwrap_or_default()));
    shown
}

impl Shared {
    fn apply_setting(&self, name: &ObjectName, object: Value) -> Result<ApplyOutcome, ApiError> {
        match name.kind {
            Kind::Namespace => check_label("metadata.name", &name.name)?,
            Kind::Tenant => drop(Tenant::parse(&object)?),
            Kind::Reservation => drop(Reservation::parse(&object)?),
            Kind::Override => drop(Override::parse(&object)?),
            Kind::PolicyException => drop(PolicyException::parse(&object)?),
            Kind::ConfigMap => drop(of_config_map(&object)?),
            _ => drop(decode::<PriorityClass>(&object)?),
        }
        self.change(|state| {
            let outcome = outcome(state.settings.get(name), &object);
            state.store.put(name, &object)?;
            state.set_setting(name.clone(), Some(object)).map(|()| outcome)
        })
        .and_then(|outcome| self.reconcile_all().map(|()| outcome))
    }

    fn apply_reservation(
        &self,
        name: &ObjectName,
        object: Value,
    ) -> Result<(ApplyOutcome, Vec<String>), ApiError> {
        let warning = self.state.lock().warning_about(&Reservation::parse(&object)?);
        Ok((self.apply_setting(name, object)?, Vec::from_iter(warning)))
    }

    pub(super) fn select(
        &self,
        kind: Kind,
        wanted: &dyn Fn(&ObjectName) -> bool,
    ) -> Result<Vec<Value>, ApiError> {
        fn show<R>(
            records: &BTreeMap<ObjectName, R>,
            wanted: impl Fn(&ObjectName) -> bool,
            show: impl Fn(&R) -> Value,
        ) -> Vec<Value> {
            records
                .iter()
                .filter(|(name, _)| wanted(name))
                .map(|(_, record)| show(record))
                .collect()
        }
        if kind == Kind::UsageProfile {
            return self.profiles(wanted);
        }
        let state = self.state.lock();
        let wanted = |name: &ObjectName| name.kind == kind && wanted(name);
        Ok(match kind {
            Kind::Pod => show(&state.pods, wanted, status::pod),
            Kind::ClusterPolicy | Kind::Policy => {
                show(&state.policies, wanted, |record| status::policy(record, &state))
            }
            Kind::Namespace
            | Kind::PriorityClass
            | Kind::ConfigMap
            | Kind::Override
            | Kind::PolicyException => show(&state.settings, wanted, Value::clone),
            kind if tasks::KINDS.contains(&kind) => {
                show(&state.tasks.objects, wanted, Value::clone)
            }
            Kind::UsageLedger => {
                let ledgers = state.billing.books.ledgers.iter();
                let named = ledgers
                    .map(|(name, own)| (super::billing::ledger_name(name), own.to_object(name)));
                show(&named.collect(), wanted, Value::clone)
            }
            Kind::Tenant => {
                let statuses = tenant_status(state.scheduler.tenants(), state.scheduler.engine());
                show(&state.settings, wanted, |object| with_status(object, &statuses))
            }
            Kind::Reservation => {
                let statuses = state.booking_plan().statuses;
                show(&state.settings, wanted, |object| with_status(object, &statuses))
            }
            Kind::Node => {
                let nodes = state.scheduler.engine().inventory().nodes().map(|(_, node)| node);
                let named =
                    nodes.filter(|each| wanted(&ObjectName::new(kind, "", &each.node.name)));
                named.map(|each| status::node(&self.node, &each.load)).collect()
            }
            Kind::MemberCluster => Vec::new(),
            _ => return Err(unsupported(kind.name())),
        })
    }
}

impl Backend for Shared {
    fn apply(&self, mut object: Value) -> Result<Applied, ApiError> {
        let kind = Kind::of(&object)?.ok_or_else(|| unsupported(&object["kind"].to_string()))?;
        let name = normalise(kind, &mut object)?;
        let (outcome, warnings) = match kind {
            Kind::Pod => self.apply_pod(&name, object)?,
            kind if tasks::KINDS.contains(&kind) && !kind.is_written_whole() => {
                self.apply_task(&name, object)?
            }
            Kind::UsageProfile => (self.state.lock().apply_profile(&object)?, Vec::new()),
            Kind::ClusterPolicy | Kind::Policy => self.apply_policy(&name, object)?,
            Kind::Reservation => self.apply_reservation(&name, object)?,
            kind if SETTINGS.contains(&kind) => (self.apply_setting(&name, object)?, Vec::new()),
            _ => return Err(unsupported(kind.name())),
        };
        Ok(Applied { name: name.to_string(), outcome, warnings })
    }

    fn list(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, ApiError> {
        let namespace = namespace.filter(|_| kind.is_namespaced());
        self.select(kind, &|name| namespace.is_none_or(|namespace| name.namespace == namespace))
    }

    fn get(&self, name: &ObjectName) -> Result<Value, ApiError> {
        self.select(name.kind, &|each| each == name)?.pop().ok_or_else(|| name.not_found())
    }

    fn merge(&self, name: &ObjectName, patch: &Value) -> Result<(), ApiError> {
        let mut object = self.get(name)?;
        json_patch::merge(&mut object, patch);
        if Kind::of(&object)? == Some(name.kind) && normalise(name.kind, &mut object)? == *name {
            self.apply(object).map(drop)
        } else {
            Err(ApiError::Invalid("a patch cannot change an object's kind or name".into()))
        }
    }

    fn delete(&self, name: &ObjectName, grace_seconds: Option<u64>) -> Result<(), ApiError> {
        self.change(|state| match name.kind {
            Kind::Pod => state.delete_pod(name, grace_seconds),
            Kind::UsageProfile => state.delete_profile(name),
            Kind::PrivacyLedger | Kind::CreditLedger | Kind::UsageLedger => Err(ApiError::Refused(
                format!("{name} says what has been spent, and cannot be deleted"),
            )),
            kind if tasks::KINDS.contains(&kind) => state.delete_task(name, grace_seconds),
            Kind::ClusterPolicy | Kind::Policy => state.delete_policy(name),
            kind if SETTINGS.contains(&kind) && state.settings.contains_key(name) => {
                state.store.remove(name)?;
                state.set_setting(name.clone(), None)
            }
            kind if SETTINGS.contains(&kind) => Err(name.not_found()),
            kind => Err(unsupported(kind.name())),
        })?;
        if matches!(name.kind, Kind::Tenant | Kind::Policy | Kind::Override) {
            self.reconcile_all()
        } else {
            Ok(())
        }
    }

    fn explain(&self, pod: &ObjectName) -> Result<PodExplanation, ApiError> {
        let record = self.state.lock().pods.get(pod).cloned().ok_or_else(|| pod.not_found())?;
        Ok(PodExplanation {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            node: record.binding.as_ref().map(|binding| binding.node.clone()),
            gpus: record.binding.map(|binding| binding.gpus).unwrap_or_default(),
            admission: record.admission,
            decision: record.decision,
            estimate: record.estimate,
        })
    }

    fn log(
        self: Arc<Self>,
        pod: &ObjectName,
        options: &LogOptions,
    ) -> Result<Box<dyn LogStream>, ApiError> {
        Ok(Box::new(logs::open(self, pod, options)?))
    }

    fn log_store(&self) -> &LogStore {
        &self.log_store
    }

    fn receive_folder(&self, task: &ObjectName, archive: &[u8]) -> Result<(), ApiError> {
        self.state.lock().tasks.store_folder(task, archive)
    }

    fn preview(&self, input: &Input) -> Result<Preview, ApiError> {
        Ok(self.admitting(true, |admission| admission.preview(input, &[]))?)
    }

    fn estimate(&self, mut object: Value) -> Result<String, ApiError> {
        if Kind::of(&object)? == Some(Kind::Reservation) {
            let warning = self.state.lock().warning_about(&Reservation::parse(&object)?);
            return Ok(warning.unwrap_or("It can be kept.".into()));
        }
        let Some(kind @ (Kind::Pod | Kind::Task)) = Kind::of(&object)? else {
            return Err(ApiError::Invalid("in local mode, only a Pod or a Task can start".into()));
        };
        normalise(kind, &mut object)?;
        let state = self.state.lock();
        let (forecast, classes) =
            (state.scheduler.forecast(crate::now()), state.priority_classes.clone());
        drop(state);
        let answer = self.admitting(true, |admission| {
            admission.estimate_start(object, Default::default(), &classes, forecast)
        });
        Ok(answer.unwrap_or_else(|problem| Estimate::unknown_as(&problem)))
    }

    fn push_plugin(&self, component: &[u8]) -> Result<Pushed, ApiError> {
        let sha256 = self.config.data_dir.plugins().put(component)?;
        let problem = self
            .loader
            .plugin(&PluginRef::Pushed(sha256.clone()))
            .err()
            .map(|error| error.to_string());
        self.retry_policies(&sha256)?;
        Ok(Pushed { sha256, problem })
    }
}
