//! The tenants as a tree, and the tenant of each pod.

use std::collections::{BTreeSet, HashMap};
use std::iter::successors;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::flavors::{FlavorId, Flavors, flavor_of_key, resource_of_key};
use super::{DEFAULT_TENANT, Tenant};
use crate::time_limit::earlier;
use crate::{Amounts, Labels, Pod, Selector, TimeLimitRule};

/// A tenant's position in the tree, until the tenants are next replaced. Each comes just before
/// those below it, so a subtree is a range of ids.
pub type TenantId = usize;

/// As in Kueue and Volcano, a pod that names no queue is in this one.
const DEFAULT_QUEUE: &str = "default";

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "Vec<Tenant>", into = "Vec<Tenant>")]
pub struct TenantTree {
    branches: Vec<Branch>,
    default: TenantId,
    by_name: HashMap<String, TenantId>,
    by_namespace: HashMap<String, TenantId>,
    /// By the queue's name and namespace, which is empty for any.
    by_queue: HashMap<String, HashMap<String, Vec<TenantId>>>,
    pub(crate) flavors: Flavors,
    pub(crate) has_guarantees: bool,
    pub(crate) has_lending_limits: bool,
    pub(crate) has_time_limits: bool,
}

/// A tenant, with what follows from its place in the tree. Its amounts include the keys of its flavors.
#[derive(Clone, Debug)]
pub struct Branch {
    pub tenant: Tenant,
    pub parent: Option<TenantId>,
    /// It and all below it.
    pub subtree: Range<TenantId>,
    /// Why it is at the top although it names a parent.
    pub fault: Option<TreeFault>,
    /// The nodes that it and all above it may use.
    pub pool: Selector,
    /// With those of all above it.
    pub(crate) time_limit: TimeLimitRule,
    /// As it states it.
    pub(crate) own_guarantee: Amounts,
    /// Its children's together.
    pub(crate) children_guarantee: Amounts,
    /// Its own, and no less than its children's. If it states none, it is theirs.
    pub(crate) guaranteed: Amounts,
    /// The resources that only its flavors guarantee.
    pub(super) only_in_flavors: BTreeSet<String>,
    pub(crate) limit: Amounts,
    lending_limit: Amounts,
    /// The part of its guarantee that is never lent.
    pub(crate) never_lent: Amounts,
    /// The id of each of its own flavors.
    pub(crate) flavor_ids: Vec<FlavorId>,
    /// Whether flavors bear on it or on any above it.
    pub(crate) has_flavors: bool,
    /// Its children that have a pod selector, oldest first.
    selecting: Vec<TenantId>,
    /// Its position among the tenants as they were given.
    age: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TreeFault {
    MissingParent,
    Cycle,
}

impl Default for TenantTree {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<TenantTree> for Vec<Tenant> {
    fn from(mut tree: TenantTree) -> Self {
        tree.branches.sort_by_key(|branch| branch.age);
        tree.branches.into_iter().map(|branch| branch.tenant).collect()
    }
}

/// Oldest first. A namespace, a queue or a pod that several would take belongs to the oldest.
impl From<Vec<Tenant>> for TenantTree {
    fn from(mut tenants: Vec<Tenant>) -> Self {
        if tenants.iter().all(|tenant| tenant.name != DEFAULT_TENANT) {
            tenants.push(Tenant::named(DEFAULT_TENANT));
        }
        let mut tree = Self {
            branches: Vec::new(),
            default: 0,
            by_name: HashMap::new(),
            by_namespace: HashMap::new(),
            by_queue: HashMap::new(),
            flavors: Flavors::default(),
            has_guarantees: false,
            has_lending_limits: false,
            has_time_limits: tenants.iter().any(|own| own.time_limit != TimeLimitRule::default()),
        };
        tree.arrange(&tenants);
        tree.add_up_guarantees();
        tree.work_out_what_is_never_lent();
        tree.index();
        tree
    }
}

/// For each tenant, the position of its parent.
fn parents_of(tenants: &[Tenant]) -> Vec<Result<Option<usize>, TreeFault>> {
    let positions: HashMap<&str, usize> =
        tenants.iter().enumerate().map(|(at, tenant)| (tenant.name.as_str(), at)).collect();
    let named = |at: &usize| positions.get(tenants[*at].parent.as_deref()?).copied();
    let parent_of = |at: usize| match named(&at) {
        None if tenants[at].parent.is_some() => Err(TreeFault::MissingParent),
        parent if successors(parent, named).take(tenants.len()).any(|own| own == at) => {
            Err(TreeFault::Cycle)
        }
        parent => Ok(parent),
    };
    (0..tenants.len()).map(parent_of).collect()
}

impl TenantTree {
    /// Gives each tenant its id, and what it inherits.
    fn arrange(&mut self, tenants: &[Tenant]) {
        let parents = parents_of(tenants);
        let (mut children, mut roots) = (vec![Vec::new(); tenants.len()], Vec::new());
        for (at, parent) in parents.iter().enumerate() {
            match parent {
                Ok(Some(parent)) => children[*parent].push(at),
                _ => roots.push(at),
            }
        }
        roots.sort_by_key(|at| tenants[*at].name != DEFAULT_TENANT);
        let mut stack = Vec::from_iter(roots.into_iter().rev().map(|at| (at, None)));
        while let Some((at, parent)) = stack.pop() {
            let id = self.branches.len();
            let branch = self.branch_for(&tenants[at], parent);
            self.branches.push(Branch { age: at, fault: parents[at].err(), ..branch });
            stack.extend(children[at].iter().rev().map(|child| (*child, Some(id))));
        }
    }

    fn branch_for(&mut self, tenant: &Tenant, parent: Option<TenantId>) -> Branch {
        let id = self.branches.len();
        let (mut guaranteed, mut limit) = (tenant.guaranteed.clone(), tenant.limit.clone());
        let mut lending_limit = tenant.lending_limit.clone();
        let mut flavor_ids = Vec::new();
        for flavor in &tenant.flavors {
            let flavor_id = self.flavors.id_for(&flavor.nodes);
            self.flavors.add_to(&mut guaranteed, flavor_id, &flavor.guaranteed);
            self.flavors.add_to(&mut limit, flavor_id, &flavor.limit);
            self.flavors.add_to(&mut lending_limit, flavor_id, &flavor.lending_limit);
            flavor_ids.push(flavor_id);
        }
        let inherited = parent.iter().flat_map(|parent| &self.branches[*parent].pool.0);
        Branch {
            tenant: tenant.clone(),
            parent,
            subtree: id..id + 1,
            fault: None,
            pool: Selector(inherited.chain(&tenant.pool.0).cloned().collect()),
            time_limit: tenant
                .time_limit
                .under(parent.map(|id| self.branches[id].time_limit).unwrap_or_default()),
            own_guarantee: guaranteed,
            children_guarantee: Amounts::default(),
            guaranteed: Amounts::default(),
            only_in_flavors: BTreeSet::new(),
            limit,
            lending_limit,
            never_lent: Amounts::default(),
            flavor_ids,
            has_flavors: false,
            selecting: Vec::new(),
            age: 0,
        }
    }

    /// From the leaves up.
    fn add_up_guarantees(&mut self) {
        for id in (0..self.branches.len()).rev() {
            let branch = &mut self.branches[id];
            let (own, of_children) = (&branch.own_guarantee, &branch.children_guarantee);
            let keys = if own.is_empty() { of_children } else { own };
            let guaranteed: Amounts =
                keys.iter().map(|(key, _)| (key, own.get(key).max(of_children.get(key)))).collect();
            let flavored = guaranteed.iter().filter(|(key, _)| flavor_of_key(key).is_some());
            let resources = flavored.map(|(key, _)| resource_of_key(key));
            branch.only_in_flavors = resources
                .filter(|own| guaranteed.stated(own).is_none())
                .map(String::from)
                .collect();
            branch.guaranteed = guaranteed.clone();
            self.has_guarantees |= !guaranteed.is_empty();
            let (parent, end) = (branch.parent, branch.subtree.end);
            if let Some(parent) = parent.map(|parent| &mut self.branches[parent]) {
                parent.children_guarantee.add(guaranteed.iter());
                parent.subtree.end = parent.subtree.end.max(end);
            }
        }
    }

    /// Capacity is kept idle for a tenant only where, and as far as, it could use it.
    fn work_out_what_is_never_lent(&mut self) {
        for id in 0..self.branches.len() {
            let Branch { guaranteed, lending_limit, pool, .. } = &self.branches[id];
            let mut never_lent = Amounts::default();
            for (key, lent) in lending_limit.iter() {
                let limits = self.path(id).map(|id| &self.branches[id].limit);
                let limits =
                    limits.flat_map(|own| [own.stated(key), own.stated(resource_of_key(key))]);
                let amount =
                    limits.flatten().fold(guaranteed.get(key).saturating_sub(lent), u128::min);
                if amount == 0 {
                    continue;
                }
                if pool.0.is_empty() || flavor_of_key(key).is_some() {
                    never_lent.set(key, amount);
                } else {
                    let flavor = self.flavors.id_for(pool);
                    self.flavors.add_to(
                        &mut never_lent,
                        flavor,
                        &Amounts::from_iter([(key, amount)]),
                    );
                }
            }
            self.has_lending_limits |= !never_lent.is_empty();
            self.branches[id].never_lent = never_lent;
        }
    }

    fn index(&mut self) {
        let is_flavored = |amounts: &Amounts| amounts.iter().any(|(key, _)| key.contains('@'));
        // What one tenant does not lend of a flavor bears on all others.
        let bears_on_all = self.branches.iter().any(|branch| is_flavored(&branch.never_lent));
        for id in 0..self.branches.len() {
            let Branch { parent, guaranteed, limit, .. } = &self.branches[id];
            self.branches[id].has_flavors = bears_on_all
                || is_flavored(guaranteed)
                || is_flavored(limit)
                || parent.is_some_and(|parent| self.branches[parent].has_flavors);
        }
        let mut by_age = Vec::from_iter(0..self.branches.len());
        by_age.sort_by_key(|id| self.branches[*id].age);
        for id in by_age {
            let Branch { tenant, parent, .. } = &self.branches[id];
            self.by_name.insert(tenant.name.clone(), id);
            for namespace in &tenant.namespaces {
                self.by_namespace.entry(namespace.clone()).or_insert(id);
            }
            for queue in &tenant.queues {
                let namespaces = self.by_queue.entry(queue.name.clone()).or_default();
                namespaces.entry(queue.namespace.clone().unwrap_or_default()).or_default().push(id);
            }
            if let Some(parent) = parent.filter(|_| tenant.pod_selector.is_some()) {
                self.branches[parent].selecting.push(id);
            }
        }
        self.default = self.id_named(DEFAULT_TENANT).unwrap_or(0);
    }

    /// In order of id.
    pub fn branches(&self) -> &[Branch] {
        &self.branches
    }

    pub fn branch(&self, id: TenantId) -> &Branch {
        &self.branches[id]
    }

    pub fn id_named(&self, name: &str) -> Option<TenantId> {
        self.by_name.get(name).copied()
    }

    /// The tenant, its parent, and so on to the top.
    pub fn path(&self, id: TenantId) -> impl Iterator<Item = TenantId> + Clone + use<'_> {
        successors(Some(id), |id| self.branches[*id].parent)
    }

    pub(crate) fn root_of(&self, id: TenantId) -> TenantId {
        self.path(id).last().unwrap_or(id)
    }

    pub(crate) fn depends_on_nodes(&self) -> bool {
        self.has_lending_limits || !self.flavors.is_empty()
    }

    pub fn lists(&self, namespace: &str) -> bool {
        self.by_namespace.contains_key(namespace)
    }

    pub fn of_namespace(&self, namespace: &str) -> TenantId {
        self.by_namespace.get(namespace).copied().unwrap_or(self.default)
    }

    pub fn time_limit_of(&self, pod: &Pod) -> Option<u64> {
        earlier(self.branch(self.of_pod(pod)).time_limit.applied_to(pod), pod.time.deadline_ms)
    }

    pub fn of_pod(&self, pod: &Pod) -> TenantId {
        self.resolve(&pod.namespace, &pod.queue, &pod.labels)
    }

    /// Starts at the namespace's tenant, goes to the one that has the queue, and then down to the
    /// children that select the labels.
    pub fn resolve(&self, namespace: &str, queue: &str, labels: &Labels) -> TenantId {
        let mut id = self.with_queue(namespace, queue).unwrap_or(self.of_namespace(namespace));
        let selects = |child: &&TenantId| {
            let selector = self.branches[**child].tenant.pod_selector.as_ref();
            selector.is_some_and(|own| own.matches(labels))
        };
        while let Some(child) = self.branches[id].selecting.iter().find(selects) {
            id = *child;
        }
        id
    }

    /// A pod cannot leave the subtree of a tenant that lists its namespace.
    fn with_queue(&self, namespace: &str, queue: &str) -> Option<TenantId> {
        let namespaces = self.by_queue.get(if queue.is_empty() { DEFAULT_QUEUE } else { queue })?;
        let owner = self.by_namespace.get(namespace).map(|id| &self.branches[*id].subtree);
        let mut offered =
            [namespace, ""].into_iter().filter_map(|own| namespaces.get(own)).flatten();
        offered.find(|id| owner.is_none_or(|subtree| subtree.contains(id))).copied()
    }

    /// What the tenant calls a flavor, or else what any other does.
    pub(crate) fn flavor_name(&self, id: TenantId, flavor: FlavorId) -> &str {
        let mut branches = [&self.branches[id]].into_iter().chain(&self.branches);
        let name = branches.find_map(|branch| {
            let at = branch.flavor_ids.iter().position(|own| *own == flavor)?;
            Some(branch.tenant.flavors[at].name.as_str())
        });
        name.unwrap_or("(their pool)")
    }
}

impl Branch {
    pub fn has_children(&self) -> bool {
        self.subtree.len() > 1
    }
}
