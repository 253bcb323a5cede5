//! All Tenants together, each with what it inherits.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::{Amounts, DEFAULT_TENANT, Labels, Pod, TenantId, TenantTree, TreeFault};
use serde::{Deserialize, Serialize};

use super::{Flavor, Tenant};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "Listed", into = "Listed")]
pub struct Tenants {
    /// As they are written, oldest first, with a default one.
    all: Vec<Tenant>,
    /// Whether somebody has written the default one.
    has_own_default: bool,
    tree: Arc<TenantTree>,
    /// By id, with the pool and the rules of those above.
    in_force: Vec<Tenant>,
    /// The first flavor of each set of nodes and class.
    flavors: Vec<Flavor>,
}

/// Each with its name and age, which are not in its spec.
type Listed = Vec<(String, u64, Tenant)>;

impl From<Listed> for Tenants {
    fn from(all: Listed) -> Self {
        Self::new(
            all.into_iter()
                .map(|(name, created_at, spec)| Tenant { name, created_at, ..spec })
                .collect(),
        )
    }
}

impl From<Tenants> for Listed {
    fn from(tenants: Tenants) -> Self {
        tenants.all.into_iter().map(|each| (each.name.clone(), each.created_at, each)).collect()
    }
}

impl PartialEq for Tenants {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

impl Default for Tenants {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Tenants {
    /// A namespace that several list belongs to the oldest.
    pub fn new(mut all: Vec<Tenant>) -> Self {
        all.sort_by(|a, b| (a.created_at, &a.name).cmp(&(b.created_at, &b.name)));
        let has_own_default = all.iter().any(|each| each.name == DEFAULT_TENANT);
        all.extend((!has_own_default).then(Tenant::default));
        let tree = TenantTree::from(Vec::from_iter(all.iter().map(Tenant::for_engine)));
        let mut in_force = all.clone();
        in_force.sort_by_cached_key(|each| tree.id_named(&each.name));
        for (id, branch) in tree.branches().iter().enumerate() {
            if let Some(parent) = branch.parent {
                let (above, own) = in_force.split_at_mut(id);
                own[0].inherit_from(&above[parent]);
            }
        }
        let mut seen = BTreeSet::new();
        let flavors = all.iter().flat_map(|each| &each.flavors);
        let flavors = flavors
            .filter(|own| seen.insert((&own.node_selector, &own.device_class)))
            .cloned()
            .collect();
        Self { all, has_own_default, tree: Arc::new(tree), in_force, flavors }
    }

    /// With what each inherits, in the order of the tree.
    pub fn iter(&self) -> impl Iterator<Item = &Tenant> {
        self.in_force.iter()
    }

    /// As it is written.
    pub fn written(&self, name: &str) -> Option<&Tenant> {
        self.all.iter().find(|each| each.name == name)
    }

    pub fn tree(&self) -> &TenantTree {
        &self.tree
    }

    pub fn get(&self, id: TenantId) -> &Tenant {
        &self.in_force[id]
    }

    pub fn of(&self, namespace: &str) -> &Tenant {
        self.get(self.tree.of_namespace(namespace))
    }

    pub fn of_pod(&self, pod: &Pod) -> &Tenant {
        self.get(self.tree.of_pod(pod))
    }

    /// The namespace's tenant, and all above it.
    pub fn above(&self, namespace: &str) -> impl Iterator<Item = &Tenant> {
        self.tree.path(self.tree.of_namespace(namespace)).map(|id| self.get(id))
    }

    /// The namespaces that the tenants below a namespace's tenant have, if a Tenant lists it.
    pub fn namespaces_below(&self, namespace: &str) -> Vec<String> {
        let id = self.tree.of_namespace(namespace);
        let is_listed = self.get(id).namespaces.iter().any(|own| own == namespace);
        let below = self.tree.branch(id).subtree.clone().skip(1).filter(|_| is_listed);
        let own = |id: TenantId| {
            self.get(id).namespaces.iter().filter(move |name| self.tree.of_namespace(name) == id)
        };
        below.flat_map(own).cloned().collect()
    }

    /// The namespaces whose pods some Tenant object takes. `None` for all.
    pub fn namespaces_in_use(&self) -> Option<Vec<String>> {
        let default = self.tree.branch(self.tree.of_namespace(""));
        if self.has_own_default || default.has_children() {
            return None;
        }
        let mut namespaces =
            Vec::from_iter(self.all.iter().flat_map(|each| &each.namespaces).cloned());
        for queue in self.all.iter().flat_map(|each| &each.queues) {
            // One without a namespace can be named from any.
            namespaces.push(queue.namespace.clone()?);
        }
        Some(namespaces)
    }

    /// Who shares one allowance for plugins: a tenant, or one namespace of the default tenant.
    pub fn team(&self, namespace: &str) -> String {
        match self.of(namespace).name.as_str() {
            DEFAULT_TENANT => format!("{DEFAULT_TENANT}/{namespace}"),
            name => name.to_owned(),
        }
    }

    /// What a pod on a node with these labels is billed under: the first flavor that it is in, of
    /// its own tenant, of one above that, or else of any.
    pub fn flavor_of(&self, pod: &Pod, node_labels: &Labels) -> Option<&str> {
        let own = self.tree.path(self.tree.of_pod(pod)).map(|id| self.get(id));
        let mut flavors = own.flat_map(|tenant| &tenant.flavors).chain(&self.flavors);
        let flavor = flavors.find(|flavor| {
            flavor.selects_something()
                && flavor
                    .node_selector
                    .iter()
                    .all(|(key, value)| node_labels.get(key) == Some(value))
                && flavor.device_resource().is_none_or(|own| Amounts::of([pod]).get(&own) > 0)
        });
        flavor.map(|own| own.name.as_str())
    }

    /// Why some of a tenant's spec is not in force, as a condition's reason and a message.
    pub fn fault(&self, id: TenantId) -> Option<(&'static str, String)> {
        let tenant = self.get(id);
        let parent = tenant.parent.as_deref().unwrap_or_default();
        if let Some(taken) =
            tenant.namespaces.iter().find(|name| self.tree.of_namespace(name) != id)
        {
            let message =
                format!("the namespace {taken} belongs to tenant {}", self.of(taken).name);
            return Some(("NamespaceTaken", message));
        }
        match self.tree.branch(id).fault {
            Some(TreeFault::MissingParent) => Some((
                "MissingParent",
                format!(
                    "its parent {parent} does not exist, so it is at the top of the tree; create that Tenant, or correct spec.parent"
                ),
            )),
            Some(TreeFault::Cycle) => Some((
                "Cycle",
                format!(
                    "it is above its own parent {parent}, so it is at the top of the tree; change a spec.parent to break the cycle"
                ),
            )),
            None => {
                let of_queue = || Some(("QueueTaken", self.unreachable_queue(id)?));
                self.pool_conflict(id).map(|message| ("PoolConflict", message)).or_else(of_queue)
            }
        }
    }

    fn pool_conflict(&self, id: TenantId) -> Option<String> {
        let in_force = self.get(id);
        let mut own = self.written(&in_force.name)?.node_selector.iter();
        let (key, value) = own.find(|(key, value)| in_force.node_selector[*key] != **value)?;
        let above = &in_force.node_selector[key];
        Some(format!("no node can have both its {key}={value} and its parent's {key}={above}"))
    }

    fn unreachable_queue(&self, id: TenantId) -> Option<String> {
        self.get(id).queues.iter().find_map(|queue| {
            let namespace = queue.namespace.as_deref().unwrap_or_default();
            let taker = self.tree.resolve(namespace, &queue.name, &Labels::new());
            let place = queue
                .namespace
                .as_ref()
                .map_or(String::new(), |own| format!(" in namespace {own}"));
            (!self.tree.branch(id).subtree.contains(&taker)).then(|| {
                format!("the queue {}{place} goes to tenant {}", queue.name, self.get(taker).name)
            })
        })
    }

    pub fn for_engine(&self) -> Vec<berth_engine::Tenant> {
        self.all.iter().map(Tenant::for_engine).collect()
    }
}

impl Tenant {
    fn inherit_from(&mut self, parent: &Self) {
        self.node_selector.extend(parent.node_selector.clone());
        self.require_berth |= parent.require_berth;
        match (&mut self.policies, &parent.policies) {
            (Some(own), Some(above)) => own.narrow_to(above),
            (own @ None, above) => own.clone_from(above),
            (Some(_), None) => {}
        }
    }
}
