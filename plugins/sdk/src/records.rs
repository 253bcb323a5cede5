//! The records that have grown since version 1.0.0 of the contract, and those that hold them.
//!
//! A new field would break a plugin that spells out all of a struct's fields. So these keep the
//! fields of 1.0.0, carry newer ones under keys of berth's own, and offer them as methods.

use crate::bindings::{nodes, observe, place_group, types};
use crate::{GpuDemand, Labels, Requirement, Resources};

pub(crate) const ROLE_KEY: &str = "berth.dev/gang-role";
pub(crate) const RANK_KEY: &str = "berth.dev/gang-rank";
pub(crate) const USER_KEY: &str = "berth.dev/verified-user";
pub(crate) const TIME_LIMIT_KEY: &str = "berth.dev/time-limit-ms";
pub(crate) const ENDS_BY_KEY: &str = "berth.dev/ends-by";

/// A pod that has been admitted. See also [`Pod::role`], [`Pod::rank`], [`Pod::user`] and
/// [`Pod::time_limit_ms`].
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// Differs between two pods, even of one name.
    pub uid: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// What its replicas have in common, such as `Deployment/web`.
    pub workload: String,
    /// The tenant that it is counted against.
    pub tenant: String,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations.
    pub annotations: Labels,
    /// Higher goes first.
    pub priority: i32,
    /// What it takes from a node, by Kubernetes' formula over all its containers.
    pub requests: Resources,
    /// The GPUs that it takes.
    pub gpus: GpuDemand,
    /// A node must meet every requirement of one inner list. The host has already applied this.
    pub node_terms: Vec<Vec<Requirement>>,
    /// The name of its gang within its namespace; empty without one.
    pub gang: String,
    /// How many pods start together with it, itself included. It is 1 once it has a node.
    pub gang_size: u32,
}

/// A pod on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// The pod.
    pub pod: Pod,
    /// The id of its node.
    pub node: u32,
    /// The devices that it uses: bit `i` is the one with index `i`.
    pub gpus: u64,
}

/// One of a [`Node`](crate::Node)'s pods. See also [`Resident::role`] and [`Resident::ends_by`].
#[derive(Clone, Debug, PartialEq)]
pub struct Resident {
    /// As in [`Pod`].
    pub uid: String,
    /// As in [`Pod`].
    pub namespace: String,
    /// As in [`Pod`].
    pub workload: String,
    /// As in [`Pod`].
    pub gang: String,
    /// As in [`Pod`].
    pub labels: Labels,
    /// As in [`Pod`].
    pub priority: i32,
    /// As in [`Pod`].
    pub requests: Resources,
    /// As [`Pod::gpus`].
    pub demand: GpuDemand,
    /// As in [`Assignment`].
    pub gpus: u64,
    /// When it was placed, in Unix milliseconds.
    pub since: u64,
}

/// One pod of a gang that is to be placed.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The pod.
    pub pod: Pod,
    /// The nodes that it fits by itself, in order of id. Never empty.
    pub candidates: Vec<u32>,
    /// Whether it cannot share a node with another such member, as for a host port.
    pub stays_apart: bool,
}

/// Something that was carried out for a pod that the policy matches.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The pod was bound to its node.
    Placed(Assignment),
    /// The pod ended or was deleted, and its room is free.
    Released(Assignment),
}

pub(crate) struct WhatIf {
    pub removed: Vec<Assignment>,
    pub added: Vec<Assignment>,
}

/// Replaces what the pod's author wrote under the key. An empty value leaves nothing there.
pub(crate) fn put(sorted: &mut Labels, key: &str, value: &str) {
    sorted.retain(|(known, _)| known != key);
    if !value.is_empty() {
        let at = sorted.partition_point(|(known, _)| known.as_str() < key);
        sorted.insert(at, (key.into(), value.into()));
    }
}

pub(crate) fn put_number(sorted: &mut Labels, key: &str, number: Option<u64>) {
    put(sorted, key, &number.map(|own| own.to_string()).unwrap_or_default());
}

pub(crate) fn convert_all<A, B: From<A>>(all: Vec<A>) -> Vec<B> {
    all.into_iter().map(B::from).collect()
}

impl From<types::Pod> for Pod {
    fn from(given: types::Pod) -> Self {
        let pod = Self {
            uid: given.uid,
            namespace: given.namespace,
            name: given.name,
            workload: given.workload,
            tenant: given.tenant,
            labels: given.labels,
            annotations: given.annotations,
            priority: given.priority,
            requests: given.requests,
            gpus: given.gpus,
            node_terms: given.node_terms,
            gang: given.gang,
            gang_size: given.gang_size,
        };
        pod.with_role(&given.role, given.rank)
            .with_user(&given.user)
            .with_time_limit_ms(given.time_limit_ms)
    }
}

impl From<nodes::Resident> for Resident {
    fn from(mut given: nodes::Resident) -> Self {
        put(&mut given.labels, ROLE_KEY, &given.role);
        put_number(&mut given.labels, ENDS_BY_KEY, given.ends_by);
        Self {
            uid: given.uid,
            namespace: given.namespace,
            workload: given.workload,
            gang: given.gang,
            labels: given.labels,
            priority: given.priority,
            requests: given.requests,
            demand: given.demand,
            gpus: given.gpus,
            since: given.since,
        }
    }
}

impl From<types::Assignment> for Assignment {
    fn from(types::Assignment { pod, node, gpus }: types::Assignment) -> Self {
        Self { pod: pod.into(), node, gpus }
    }
}

impl From<place_group::Member> for Member {
    fn from(place_group::Member { pod, candidates, stays_apart }: place_group::Member) -> Self {
        Self { pod: pod.into(), candidates, stays_apart }
    }
}

impl From<observe::Event> for Event {
    fn from(given: observe::Event) -> Self {
        match given {
            observe::Event::Placed(assignment) => Self::Placed(assignment.into()),
            observe::Event::Released(assignment) => Self::Released(assignment.into()),
        }
    }
}

impl From<types::WhatIf> for WhatIf {
    fn from(types::WhatIf { removed, added }: types::WhatIf) -> Self {
        Self { removed: convert_all(removed), added: convert_all(added) }
    }
}
