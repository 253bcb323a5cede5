//! What each tenant's placed pods add up to, with those of all below it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Resident;
use super::past_shares::{Overuse, PastShare};
use crate::amounts::{capacity_of, charge, own_charge};
use crate::tenants::{Branch, FlavorId, TenantId};
use crate::{Amounts, GPU_RESOURCE, Node, PastUse, Pod, SpentBudget, TenantTree};

/// From here on a pod is the cluster's own, and no tenant's claim comes before it.
pub(crate) const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Account {
    pub used: Amounts,
    /// For a tenant with children, the part of `used` that is its own pods'.
    pub used_directly: Amounts,
    /// Of its own pods, or of all if it has a limit for each user.
    by_user: OrdMap<String, Amounts>,
    /// How often a pod has come or gone.
    pub changes: u64,
    /// What its own pods of each priority use.
    priorities: BTreeMap<i32, Amounts>,
    /// By key: how many placed pods share each claim, and the one charge for it.
    shared_claims: OrdMap<String, (usize, Amounts)>,
    /// What it and those below it leave idle and do not lend.
    pub kept_idle: Amounts,
    /// The sum of its children's.
    pub kept_idle_below: Amounts,
}

impl Account {
    pub(super) fn is_charged_for(&self, shared_claim: &str) -> bool {
        self.shared_claims.contains_key(shared_claim)
    }

    pub fn has_pod_below(&self, priority: i32) -> bool {
        self.priorities.keys().next().is_some_and(|lowest| *lowest < priority)
    }

    pub fn used_below(&self, priority: i32, key: &str) -> u128 {
        self.priorities.range(..priority).map(|(_, used)| used.get(key)).sum()
    }

    pub fn used_by(&self, user: &str) -> &Amounts {
        static NOTHING: Amounts = Amounts::NONE;
        self.by_user.get(user).unwrap_or(&NOTHING)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Quota {
    tree: Arc<TenantTree>,
    /// By id.
    accounts: Arc<Vec<Arc<Account>>>,
    /// As if it were the parent of those at the top. It is kept only for lending limits.
    cluster: Arc<Account>,
    past: Arc<PastUse>,
    /// By id: the past use of its own pods, and that with all below it.
    past_shares: Arc<Vec<PastShare>>,
    capacity: Arc<Amounts>,
    /// The capacity in CPU, memory and GPUs again, since preemption weighs every pod by them.
    main_capacity: [f64; 3],
    /// How many placed pods have each priority.
    priorities: OrdMap<i32, usize>,
}

impl Default for Quota {
    fn default() -> Self {
        Self::new(TenantTree::default(), Arc::default())
    }
}

impl Quota {
    pub(super) fn new(tree: TenantTree, past: Arc<PastUse>) -> Self {
        let count = tree.branches().len();
        let mut quota = Self {
            tree: Arc::new(tree),
            accounts: Arc::new(vec![Arc::default(); count]),
            cluster: Arc::default(),
            past: Arc::default(),
            past_shares: Arc::default(),
            capacity: Arc::default(),
            main_capacity: [0.0; 3],
            priorities: OrdMap::new(),
        };
        quota.set_past(past);
        for id in (0..count).rev() {
            quota.recount_kept_idle(id);
        }
        quota
    }

    pub fn tree(&self) -> &Arc<TenantTree> {
        &self.tree
    }

    pub(crate) fn id_of(&self, pod: &Pod) -> TenantId {
        self.tree.of_pod(pod)
    }

    pub fn branch_of(&self, pod: &Pod) -> &Branch {
        self.tree.branch(self.id_of(pod))
    }

    /// Kubernetes lets any namespace name its critical priority classes. In one that a tenant lists,
    /// they outrank all of that tenant's other pods, and do not make a pod the cluster's own.
    pub(crate) fn effective_priority(&self, pod: &Pod, priority: i32) -> i32 {
        let is_a_teams = || {
            pod.namespace != "kube-system"
                && (self.tree.lists(&pod.namespace)
                    || self.id_of(pod) != self.tree.of_namespace(&pod.namespace))
        };
        if priority >= CRITICAL_PRIORITY && is_a_teams() { CRITICAL_PRIORITY - 1 } else { priority }
    }

    pub(crate) fn account(&self, id: TenantId) -> &Account {
        &self.accounts[id]
    }

    pub(super) fn cluster(&self) -> &Account {
        &self.cluster
    }

    /// By the tenant and all below it.
    pub fn used(&self, id: TenantId) -> &Amounts {
        &self.account(id).used
    }

    /// By the namespace's whole tenant.
    pub fn used_with(&self, namespace: &str) -> &Amounts {
        self.used(self.tree.of_namespace(namespace))
    }

    pub fn capacity(&self) -> &Amounts {
        &self.capacity
    }

    /// Whether there is any but the default one.
    pub(crate) fn has_tenants(&self) -> bool {
        self.accounts.len() > 1
    }

    pub(crate) fn has_pod_below(&self, priority: i32) -> bool {
        self.priorities.get_min().is_some_and(|(lowest, _)| *lowest < priority)
    }

    /// Whether it, or any above it, uses more than it is guaranteed.
    pub(crate) fn is_past_a_guarantee(&self, id: TenantId) -> bool {
        self.tree.path(id).any(|id| {
            let used = self.used(id);
            let mut guarantees = self.tree.branch(id).guarantees_for(|key| used.get(key));
            guarantees.any(|(key, amount)| used.get(key) > amount)
        })
    }

    /// Whether what one tenant uses can bear on the other's limits.
    pub(crate) fn are_related(&self, one: TenantId, other: TenantId) -> bool {
        self.tree.has_lending_limits || self.tree.root_of(one) == self.tree.root_of(other)
    }

    /// How often a pod of a related tenant has come or gone.
    pub(crate) fn changes_near(&self, id: TenantId) -> u64 {
        self.account(self.tree.root_of(id)).changes + self.cluster.changes
    }

    /// The greatest part of any of the cluster's resources that these amounts are. A flavor is no
    /// resource of its own.
    pub(crate) fn share<'a>(&self, amounts: impl Iterator<Item = (&'a str, u128)>) -> f64 {
        let part =
            |(name, amount): (&str, u128)| Some(amount as f64 / self.capacity.stated(name)? as f64);
        amounts.filter(|(key, _)| !key.contains('@')).filter_map(part).fold(0.0, f64::max)
    }

    /// The same for what one pod is charged.
    pub(crate) fn share_of(&self, pod: &Pod) -> f64 {
        let main = [pod.requests.cpu_milli, pod.requests.memory_bytes, pod.gpus.total_milli()];
        let parts = main.into_iter().zip(self.main_capacity).filter(|(_, all)| *all > 0.0);
        let others = pod.requests.other().filter(|(name, _)| *name != GPU_RESOURCE);
        let of_others = self.share(others.map(|(name, amount)| (name, amount.into())));
        parts.map(|(amount, all)| amount as f64 / all).fold(of_others, f64::max)
    }

    /// What a placed pod counts for if it is the only one with its claims, with its flavors' keys.
    pub(crate) fn charge<'a>(&'a self, on: &'a Resident) -> impl Iterator<Item = (&'a str, u128)> {
        charge(&on.pod).chain(self.tree.flavors.charge(&on.pod, &on.flavors))
    }

    pub fn past(&self) -> &Arc<PastUse> {
        &self.past
    }

    /// By id.
    pub(crate) fn past_shares(&self) -> &Arc<Vec<PastShare>> {
        &self.past_shares
    }

    pub(crate) fn overuse_of(&self, pod: &Pod) -> Overuse {
        if !self.past.is_fair_to_users {
            return Overuse::default();
        }
        self.past_shares[self.id_of(pod)].overuse(pod.user())
    }

    pub(crate) fn spent_budget(&self, id: TenantId) -> Option<&SpentBudget> {
        self.past.tenants.get(&self.tree.branch(id).tenant.name)?.spent_budget.as_ref()
    }

    pub(super) fn set_past(&mut self, past: Arc<PastUse>) {
        let shares = PastShare::of_all(&past, &self.tree, |amounts| self.share(amounts.iter()));
        (self.past, self.past_shares) = (past, Arc::new(shares));
    }

    fn account_mut(&mut self, id: TenantId) -> &mut Account {
        Arc::make_mut(&mut Arc::make_mut(&mut self.accounts)[id])
    }

    pub(super) fn add_pod(&mut self, resident: &Resident) {
        let (pod, mut amounts) = (&resident.pod, self.own_charge(resident));
        let account = self.account_mut(resident.tenant);
        for need in pod.needs().iter().filter(|need| need.is_shared()) {
            let first = || (0, need.charge.clone());
            let (pods, charge) =
                account.shared_claims.entry(need.key.clone()).or_insert_with(first);
            *pods += 1;
            if *pods == 1 {
                amounts.add(charge.iter());
            }
        }
        account.priorities.entry(pod.priority).or_default().add(amounts.iter());
        *self.priorities.entry(pod.priority).or_default() += 1;
        self.count(resident, |sum| sum.add(amounts.iter()));
    }

    pub(super) fn remove_pod(&mut self, resident: &Resident) {
        let (pod, mut amounts) = (&resident.pod, self.own_charge(resident));
        let account = self.account_mut(resident.tenant);
        for need in pod.needs().iter().filter(|need| need.is_shared()) {
            if let Some((pods @ 2.., _)) = account.shared_claims.get_mut(&need.key) {
                *pods -= 1;
            } else if let Some((_, charge)) = account.shared_claims.remove(&need.key) {
                amounts.add(charge.iter());
            }
        }
        let of_priority = account.priorities.entry(pod.priority).or_default();
        of_priority.subtract(amounts.iter());
        if of_priority.get("pods") == 0 {
            account.priorities.remove(&pod.priority);
        }
        match self.priorities.get_mut(&pod.priority) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.priorities.remove(&pod.priority)),
        }
        self.count(resident, |sum| sum.subtract(amounts.iter()));
    }

    fn own_charge(&self, Resident { assignment, flavors, .. }: &Resident) -> Amounts {
        let mut amounts = Amounts::default();
        amounts.add(
            own_charge(&assignment.pod).chain(self.tree.flavors.charge(&assignment.pod, flavors)),
        );
        amounts
    }

    /// Applies a change to every sum that the pod is a part of.
    fn count(&mut self, resident: &Resident, change: impl Fn(&mut Amounts)) {
        let (tree, user) = (self.tree.clone(), resident.pod.user());
        for id in tree.path(resident.tenant) {
            let (branch, account) = (tree.branch(id), self.account_mut(id));
            account.changes += 1;
            change(&mut account.used);
            if id == resident.tenant && branch.has_children() {
                change(&mut account.used_directly);
            }
            if id == resident.tenant || !branch.tenant.user_limit.is_empty() {
                let of_user = account.by_user.entry(user.to_owned()).or_default();
                change(of_user);
                // A claim that users share is charged to the first, and taken from the last.
                if of_user.get("pods") == 0 {
                    account.by_user.remove(user);
                }
            }
            self.recount_kept_idle(id);
        }
        if tree.has_lending_limits {
            let cluster = Arc::make_mut(&mut self.cluster);
            cluster.changes += 1;
            change(&mut cluster.used);
        }
    }

    /// Those below it must be up to date.
    fn recount_kept_idle(&mut self, id: TenantId) {
        if !self.tree.has_lending_limits {
            return;
        }
        let (branch, account) = (self.tree.branch(id), self.account(id));
        let (parent, mut kept) = (branch.parent, branch.never_lent.clone());
        kept.subtract(account.used.iter());
        kept.raise_to(&account.kept_idle_below);
        if kept == account.kept_idle {
            return;
        }
        let before = std::mem::replace(&mut self.account_mut(id).kept_idle, kept.clone());
        let above = match parent {
            Some(parent) => self.account_mut(parent),
            None => Arc::make_mut(&mut self.cluster),
        };
        above.kept_idle_below.subtract(before.iter());
        above.kept_idle_below.add(kept.iter());
    }

    /// Each comes with its flavors.
    pub(super) fn replace_node(
        &mut self,
        old: Option<(&Node, &[FlavorId])>,
        new: Option<(&Node, &[FlavorId])>,
    ) {
        let with_keys = |(node, flavors): (&Node, &[FlavorId])| {
            let plain = Amounts::from_iter(capacity_of(node));
            let keyed = self.tree.flavors.keys(flavors).map(|(name, key)| (key, plain.get(name)));
            plain.iter().chain(keyed).collect::<Amounts>()
        };
        let (old, new) = (old.map(with_keys), new.map(with_keys));
        let capacity = Arc::make_mut(&mut self.capacity);
        capacity.subtract(old.iter().flat_map(Amounts::iter));
        capacity.add(new.iter().flat_map(Amounts::iter));
        self.main_capacity = ["cpu", "memory", GPU_RESOURCE].map(|name| capacity.get(name) as f64);
    }
}
