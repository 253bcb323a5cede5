//! The objects with which other schedulers declare a gang.

mod grove;
mod kai;
mod kubernetes;
mod volcano;

use berth_engine::{Amounts, GangSpec, Minimum};
use serde_json::Value;

pub use self::volcano::add_subgroups;
use crate::json::given;
use crate::{Field, FieldError, Metadata, Quantities, amounts_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodGroupApi {
    SchedulerPlugins,
    Volcano,
    Kai,
    Grove,
    /// Kubernetes 1.35 has groups only inside a Workload.
    KubernetesWorkload,
    /// Each later release has another version.
    Kubernetes(&'static str),
}

impl PodGroupApi {
    pub const ALL: [Self; 8] = [
        Self::SchedulerPlugins,
        Self::Volcano,
        Self::Kai,
        Self::Grove,
        Self::KubernetesWorkload,
        Self::Kubernetes("scheduling.k8s.io/v1alpha2"),
        Self::Kubernetes("scheduling.k8s.io/v1alpha3"),
        Self::Kubernetes("scheduling.k8s.io/v1beta1"),
    ];

    pub fn version(self) -> &'static str {
        match self {
            Self::SchedulerPlugins => "scheduling.x-k8s.io/v1alpha1",
            Self::Volcano => "scheduling.volcano.sh/v1beta1",
            Self::Kai => "scheduling.run.ai/v2alpha2",
            Self::Grove => "scheduler.grove.io/v1alpha1",
            Self::KubernetesWorkload => "scheduling.k8s.io/v1alpha1",
            Self::Kubernetes(version) => version,
        }
    }

    /// Its kind and its plural.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Grove => ("PodGang", "podgangs"),
            Self::KubernetesWorkload => ("Workload", "workloads"),
            _ => ("PodGroup", "podgroups"),
        }
    }

    /// Whether operators wait for the scheduler to write its status.
    pub fn needs_status(self) -> bool {
        matches!(self, Self::SchedulerPlugins | Self::Volcano)
    }

    pub fn of(object: &Value) -> Option<Self> {
        let is_its =
            |api: &Self| object["kind"] == api.names().0 && object["apiVersion"] == api.version();
        Self::ALL.into_iter().find(is_its)
    }

    /// Only a Workload declares more than one.
    pub fn parse(self, object: &Value) -> Result<Vec<PodGroup>, FieldError> {
        let (metadata, spec) = (Metadata::of(object)?, Field::of(object).at("spec"));
        let specs = match self {
            Self::SchedulerPlugins | Self::Volcano => {
                vec![(metadata.name.clone(), volcano::parse(&spec)?)]
            }
            Self::Kai => vec![(metadata.name.clone(), kai::parse(&spec)?)],
            Self::Grove => vec![(metadata.name.clone(), grove::parse(&spec)?)],
            Self::KubernetesWorkload => kubernetes::parse_workload(&metadata.name, &spec)?,
            Self::Kubernetes(_) => vec![(metadata.name.clone(), kubernetes::parse(&spec)?)],
        };
        let least: Quantities = spec.at("minResources").decode().ok().flatten().unwrap_or_default();
        let group = |(name, gang): (String, GangSpec)| {
            let mut demand = amounts_of(&least);
            demand.set("pods", gang.minimum.count() as u128);
            PodGroup {
                key: format!("{}/{name}", metadata.namespace()),
                spec: gang,
                demand,
                priority_class: given(spec.at("priorityClassName").json),
                queue: metadata.queue_name_with(spec.json),
                has_owner: metadata.owner().is_some(),
            }
        };
        Ok(specs.into_iter().map(group).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup {
    /// `namespace/name`.
    pub key: String,
    pub spec: GangSpec,
    /// What its least members need together.
    pub demand: Amounts,
    pub priority_class: Option<String>,
    pub queue: Option<String>,
    /// Whether an operator made it.
    pub has_owner: bool,
}

fn of_roles(roles: impl IntoIterator<Item = (String, u32)>) -> Minimum {
    Minimum { total: 0, roles: roles.into_iter().collect() }
}
