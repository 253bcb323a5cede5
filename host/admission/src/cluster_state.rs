//! What admission knows besides the pod and the policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{Amounts, Inventory, Labels, Pod, Resources, Timestamp};
use berth_objects::{Limits, Metadata, NamespaceLimits, amounts_of};
use berth_policy::PolicySet;
use berth_policy_kinds::usage::{History, UsageProfile};
use berth_policy_kinds::{Exceptions, Tenant, Tenants};
use serde::{Deserialize, Serialize};

pub trait ClusterState {
    /// The name is empty for an object that is in none.
    fn namespace(&self, name: &str) -> Arc<Namespace>;
    /// As in [`Inventory::largest_rooms`].
    fn rooms(&self, pod: &Pod) -> Vec<Resources>;
    fn usage(&self, pod: &Metadata, now: Timestamp) -> Usage;

    fn daemon(&self) -> Option<&dyn Daemon> {
        None
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Namespace {
    pub(crate) labels: Labels,
    pub(crate) limits: NamespaceLimits,
    pub(crate) tenant: Tenant,
    pub(crate) tenant_name: String,
    /// By its whole tenant.
    pub(crate) used: Amounts,
    /// The tenants above that one which have limits of any kind, each with its limit and its use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) limits_above: Vec<(Amounts, Amounts)>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(crate) annotations: Labels,
    /// Those for this namespace.
    #[serde(default, skip_serializing_if = "Exceptions::is_empty")]
    pub(crate) exceptions: Exceptions,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Usage {
    pub(crate) profile: Option<Arc<UsageProfile>>,
    pub(crate) oldest_kept: Timestamp,
    pub(crate) is_suspended: bool,
}

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub inventory: &'a Inventory,
    pub tenants: &'a Tenants,
    pub limits: &'a Limits,
    pub usage: &'a History,
    pub exceptions: &'a Exceptions,
    /// By namespace.
    pub namespace_annotations: &'a BTreeMap<String, Labels>,
}

impl ClusterState for Setting<'_> {
    fn namespace(&self, name: &str) -> Arc<Namespace> {
        let (tenant, used) =
            (self.tenants.of(name).clone(), self.inventory.quota().used_with(name).clone());
        let (quota, tree) = (self.inventory.quota(), self.inventory.quota().tree());
        let above = tree.path(tree.of_namespace(name)).zip(self.tenants.above(name)).skip(1);
        let limited = above.filter(|(_, each)| each.has_limits());
        let exceptions = self.exceptions.iter().filter(|(_, each)| each.namespace == name);
        Arc::new(Namespace {
            annotations: self.namespace_annotations.get(name).cloned().unwrap_or_default(),
            exceptions: exceptions.map(|(name, each)| (name.clone(), each.clone())).collect(),
            limits_above: limited
                .map(|(id, each)| (amounts_of(&each.limit), quota.used(id).clone()))
                .collect(),
            labels: self.inventory.namespaces().labels(name),
            limits: self.limits.of(name),
            tenant_name: tenant.name.clone(),
            tenant,
            used,
        })
    }

    fn rooms(&self, pod: &Pod) -> Vec<Resources> {
        self.inventory.largest_capacities(pod)
    }

    fn usage(&self, pod: &Metadata, now: Timestamp) -> Usage {
        let History { retention, is_suspended, .. } = self.usage;
        let profile = self.usage.profile_of(pod).filter(|_| !is_suspended).cloned();
        Usage { profile, oldest_kept: retention.oldest_kept(now), is_suspended: *is_suspended }
    }
}

/// It holds its lock for each look, and so never while a plugin runs.
pub trait Daemon {
    fn show(&self, look: &mut dyn FnMut(Setting));
    fn keeps_a_journal(&self) -> bool;
    /// For [`berth_policy::Scheduler::admitted`].
    fn admitted(&self, policies: &PolicySet, case: Option<Vec<u8>>);
}

fn read<T: Default>(daemon: &impl Daemon, read: impl Fn(Setting) -> T) -> T {
    let mut result = T::default();
    daemon.show(&mut |setting| result = read(setting));
    result
}

impl<D: Daemon> ClusterState for D {
    fn namespace(&self, name: &str) -> Arc<Namespace> {
        read(self, |now| now.namespace(name))
    }

    fn rooms(&self, pod: &Pod) -> Vec<Resources> {
        read(self, |now| now.rooms(pod))
    }

    fn usage(&self, pod: &Metadata, time: Timestamp) -> Usage {
        read(self, |now| now.usage(pod, time))
    }

    fn daemon(&self) -> Option<&dyn Daemon> {
        Some(self)
    }
}
