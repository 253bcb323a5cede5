//! The kinds of object that berth reads.

use serde_json::Value;

use crate::{API_VERSION, FieldError};

/// The kind that holds samples for the simulator.
pub const READINGS: &str = "Readings";
use crate::decode::misspelling_of;

/// In the order to apply them: from `Pod` on they are workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Namespace,
    PriorityClass,
    Tenant,
    Reservation,
    DisruptionBudget,
    ConfigMap,
    Override,
    PolicyException,
    ClusterPolicy,
    Policy,
    LimitRange,
    ResourceQuota,
    UsageProfile,
    ManagerTemplate,
    Accelerator,
    Image,
    Dataset,
    Algorithm,
    TeamDataset,
    TeamAlgorithm,
    PrivacyBudget,
    PrivacyLedger,
    CreditLedger,
    UsageLedger,
    MemberCluster,
    LogRequest,
    TaskRecord,
    PyTorchJob,
    TfJob,
    Node,
    Pod,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
    Task,
}

/// Each kind with its name, its `apiVersion`, its plural and kubectl's short name.
const KINDS: [(Kind, &str, &str, &str, &str); 37] = [
    (Kind::Namespace, "Namespace", "v1", "namespaces", "ns"),
    (Kind::PriorityClass, "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", "pc"),
    (Kind::Tenant, "Tenant", API_VERSION, "tenants", "tenant"),
    (Kind::Reservation, "Reservation", API_VERSION, "reservations", "reservation"),
    (Kind::DisruptionBudget, "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", "pdb"),
    (Kind::ConfigMap, "ConfigMap", "v1", "configmaps", "cm"),
    (Kind::Override, "Override", API_VERSION, "overrides", "override"),
    (Kind::PolicyException, "PolicyException", API_VERSION, "policyexceptions", "exception"),
    (Kind::ClusterPolicy, "ClusterPolicy", API_VERSION, "clusterpolicies", "cpol"),
    (Kind::Policy, "Policy", API_VERSION, "policies", "pol"),
    (Kind::LimitRange, "LimitRange", "v1", "limitranges", "limits"),
    (Kind::ResourceQuota, "ResourceQuota", "v1", "resourcequotas", "quota"),
    (Kind::UsageProfile, "UsageProfile", API_VERSION, "usageprofiles", "usage"),
    (Kind::ManagerTemplate, "ManagerTemplate", API_VERSION, "managertemplates", "manager"),
    (Kind::Accelerator, "Accelerator", API_VERSION, "accelerators", "accelerator"),
    (Kind::Image, "Image", API_VERSION, "images", "image"),
    (Kind::Dataset, "Dataset", API_VERSION, "datasets", "dataset"),
    (Kind::Algorithm, "Algorithm", API_VERSION, "algorithms", "algorithm"),
    (Kind::TeamDataset, "TeamDataset", API_VERSION, "teamdatasets", "teamdataset"),
    (Kind::TeamAlgorithm, "TeamAlgorithm", API_VERSION, "teamalgorithms", "teamalgorithm"),
    (Kind::PrivacyBudget, "PrivacyBudget", API_VERSION, "privacybudgets", "budget"),
    (Kind::PrivacyLedger, "PrivacyLedger", API_VERSION, "privacyledgers", "privacyledger"),
    (Kind::CreditLedger, "CreditLedger", API_VERSION, "creditledgers", "creditledger"),
    (Kind::UsageLedger, "UsageLedger", API_VERSION, "usageledgers", "usageledger"),
    (Kind::MemberCluster, "MemberCluster", API_VERSION, "memberclusters", "member"),
    (Kind::LogRequest, "LogRequest", API_VERSION, "logrequests", "logrequest"),
    (Kind::TaskRecord, "TaskRecord", API_VERSION, "taskrecords", "record"),
    (Kind::PyTorchJob, "PyTorchJob", "kubeflow.org/v1", "pytorchjobs", "pytorchjob"),
    (Kind::TfJob, "TFJob", "kubeflow.org/v1", "tfjobs", "tfjob"),
    (Kind::Node, "Node", "v1", "nodes", "no"),
    (Kind::Pod, "Pod", "v1", "pods", "po"),
    (Kind::Deployment, "Deployment", "apps/v1", "deployments", "deploy"),
    (Kind::StatefulSet, "StatefulSet", "apps/v1", "statefulsets", "sts"),
    (Kind::DaemonSet, "DaemonSet", "apps/v1", "daemonsets", "ds"),
    (Kind::Job, "Job", "batch/v1", "jobs", "job"),
    (Kind::CronJob, "CronJob", "batch/v1", "cronjobs", "cj"),
    (Kind::Task, "Task", API_VERSION, "tasks", "task"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub fn api_version(self) -> &'static str {
        KINDS[self as usize].2
    }

    pub fn plural(self) -> &'static str {
        KINDS[self as usize].3
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::Namespace
                | Self::PriorityClass
                | Self::Tenant
                | Self::Reservation
                | Self::PolicyException
                | Self::ClusterPolicy
                | Self::ManagerTemplate
                | Self::Accelerator
                | Self::Image
                | Self::Dataset
                | Self::Algorithm
                | Self::PrivacyLedger
                | Self::CreditLedger
                | Self::UsageLedger
                | Self::MemberCluster
                | Self::Node
        )
    }

    /// Whether it is one of berth's own.
    pub fn is_own(self) -> bool {
        self.api_version() == API_VERSION
    }

    /// Whether it is made with its status, in one call, and has no subresource for it.
    pub fn is_written_whole(self) -> bool {
        matches!(
            self,
            Self::UsageProfile
                | Self::TaskRecord
                | Self::PrivacyLedger
                | Self::CreditLedger
                | Self::UsageLedger
        )
    }

    /// From a word on the command line or in a route: singular, plural or short, in any case.
    pub fn from_word(word: &str) -> Option<Self> {
        let named = KINDS.iter().find(|(_, name, _, plural, short)| {
            [*name, plural, short, &format!("{short}s")]
                .iter()
                .any(|form| form.eq_ignore_ascii_case(word))
        });
        named.map(|(kind, ..)| *kind)
    }

    /// `None` for an object of some other kind, such as another group's `Job`.
    pub fn of(object: &Value) -> Result<Option<Self>, FieldError> {
        let text = |field: &str| {
            object[field].as_str().ok_or_else(|| FieldError::new(field, "is required, as text"))
        };
        let (name, api_version) = (text("kind")?, text("apiVersion")?);
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            let problem = format!("{name:?} is not a kind; use plain letters, as in `Pod`");
            return Err(FieldError::new("kind", problem));
        }
        // Other groups have a dot in their names, and may reuse any kind's name.
        let foreign = |own: &str| {
            let group = api_version.split_once('/').map_or("", |(group, _)| group);
            group.contains('.') && !own.starts_with(group)
        };
        let misspelt =
            |known| FieldError::new("kind", format!("unknown kind {name:?}; write `{known}`"));
        // Kubeflow's kinds are its own to check.
        let is_checked =
            |own: &str| !foreign(own) && (own == api_version || !own.starts_with("kubeflow"));
        for (kind, known, own, ..) in KINDS.into_iter().filter(|(_, _, own, ..)| is_checked(own)) {
            if misspelling_of(name, &[known]).is_some() {
                return Err(misspelt(known));
            }
            let is_older = api_version.contains("/v1beta") || api_version.contains("/v2alpha");
            if name == known && api_version != own && !(is_older && own != API_VERSION) {
                return Err(FieldError::new("apiVersion", format!("write `{own}` for a {known}")));
            }
            if name == known {
                return Ok(Some(kind));
            }
        }
        // A guard that is skipped for a slip of the pen would let everything through.
        if api_version.starts_with("berth") {
            if let Some(known) = misspelling_of(name, &[READINGS]) {
                return Err(misspelt(known));
            }
            let problem = format!(
                "berth has no {name} in {api_version}; `berth crds` lists its kinds, which are in {API_VERSION}"
            );
            return Err(FieldError::new("kind", problem));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_table_is_in_the_enums_order() {
        assert!(KINDS.iter().enumerate().all(|(index, (kind, ..))| *kind as usize == index));
    }

    #[test]
    fn kinds_are_told_apart_by_group_and_typos_are_named() {
        let of = |api_version, kind| {
            Kind::of(&json!({"apiVersion": api_version, "kind": kind})).map_err(|e| e.to_string())
        };
        assert_eq!(of("batch/v1beta1", "CronJob"), Ok(Some(Kind::CronJob)));
        assert_eq!(of("batch.volcano.sh/v1alpha1", "Job"), Ok(None));
        assert_eq!(of("kyverno.io/v1", "ClusterPolicy"), Ok(None));
        assert_eq!(of("v1", "Service"), Ok(None));
        assert_eq!(of("v1", "pod").unwrap_err(), "kind: unknown kind \"pod\"; write `Pod`");
        assert!(of(API_VERSION, "readings").unwrap_err().ends_with("write `Readings`"));
        assert_eq!(of("v1", "Job").unwrap_err(), "apiVersion: write `batch/v1` for a Job");
        for (api_version, kind) in
            [("berth.dev/v2", "Policy"), ("berth.io/v1", "Policy"), (API_VERSION, "Policies")]
        {
            assert!(of(api_version, kind).is_err(), "{api_version} {kind}");
        }
    }
}
