//! The policies in force. A copy is cheap and never changes, so a decision sees one set throughout.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{Hooks, Labels};
use berth_policy_kinds::Policy;
use berth_policy_kinds::facts::Source;
use berth_sandbox::Hook;

use crate::{ActivePolicy, Candidate, Fact};

#[derive(Clone, Default)]
pub struct PolicySet {
    /// In the order that they run: teams' policies, then the platform's, each by name.
    policies: Arc<Vec<Arc<ActivePolicy>>>,
    /// By their policy's id.
    candidates: Arc<BTreeMap<String, Arc<Candidate>>>,
    pub(crate) facts: Arc<BTreeMap<Source, Fact>>,
    /// Counts a scheduler's changes to it.
    pub(crate) edition: u64,
}

impl PolicySet {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<ActivePolicy>> {
        self.policies.iter()
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Arc<Candidate>> {
        self.candidates.values()
    }

    /// With the canaries, but not the shadows.
    pub(crate) fn acting(&self) -> impl Iterator<Item = &Arc<ActivePolicy>> {
        self.iter()
            .chain(self.candidates().filter(|each| !each.is_shadow()).map(|each| &each.active))
    }

    pub fn get(&self, id: &str) -> Option<&Arc<ActivePolicy>> {
        self.iter().find(|active| &*active.reference.policy == id)
    }

    pub fn candidate(&self, id: &str) -> Option<&Arc<Candidate>> {
        self.candidates.get(id)
    }

    /// Whether no policy has been swapped since the one was copied from the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.policies, &other.policies)
            && Arc::ptr_eq(&self.candidates, &other.candidates)
    }

    /// What the engine need ask at all. A shadow is asked whenever its hook would be.
    pub(crate) fn hooks(&self) -> Hooks {
        let all = || self.iter().chain(self.candidates().map(|each| &each.active));
        let any_has = |hook| all().any(|active| active.has(hook));
        let placing = self.acting().filter(|own| own.has(Hook::Place) || own.has(Hook::PlaceGroup));
        let namespaces =
            placing.flat_map(|own| own.policy.namespace.iter().chain(&own.policy.namespaces_below));
        Hooks {
            predicts: any_has(Hook::Predict),
            orders: any_has(Hook::OrderQueue),
            prices_victims: any_has(Hook::VictimCost),
            with_own_placement: namespaces.cloned().collect(),
        }
    }

    /// Whether the very same policies predict and order.
    pub(crate) fn has_same_advisers(&self, other: &Self) -> bool {
        let advisers = |set: &Self| {
            let all =
                set.acting().filter(|own| own.has(Hook::Predict) || own.has(Hook::OrderQueue));
            Vec::from_iter(all.map(Arc::as_ptr))
        };
        advisers(self) == advisers(other)
    }

    pub fn matching<'a>(
        &'a self,
        hook: Hook,
        namespace: &'a str,
        namespace_labels: &'a Labels,
        pod_labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Arc<ActivePolicy>> {
        self.iter().filter(move |active| {
            active.has(hook) && active.policy.matches(namespace, namespace_labels, pod_labels)
        })
    }

    pub fn canaries_for<'a>(
        &'a self,
        namespace: &'a str,
        workload: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Candidate>> {
        self.candidates().filter(move |each| {
            each.active.policy.reaches(namespace) && each.rules.takes(namespace, workload)
        })
    }

    /// With these in the places of their policies.
    pub fn promoting<'a>(
        &self,
        candidates: impl IntoIterator<Item = &'a Arc<Candidate>>,
    ) -> Cow<'_, Self> {
        let mut set = Cow::Borrowed(self);
        for each in candidates {
            set.to_mut().insert(each.active.clone());
        }
        set
    }

    /// The policies for one namespace, whose calls leave no trace on these.
    pub fn detached(&self, namespace: &str) -> Self {
        self.twins(|policy| policy.reaches(namespace))
    }

    /// Some of the policies, whose calls leave no trace on these and use up no team's CPU time.
    pub fn twins(&self, is_wanted: impl Fn(&Policy) -> bool) -> Self {
        let own = self.iter().filter(|active| is_wanted(&active.policy));
        Self {
            policies: Arc::new(own.map(|active| active.twin().into()).collect()),
            candidates: Arc::default(),
            ..self.clone()
        }
    }

    /// The platform's policies that schedule, each with an instance of its own.
    ///
    /// A team's are left out, since one slow plugin could use up the budget for everybody's estimates.
    pub(crate) fn for_a_forecast(&self) -> Self {
        let own =
            self.iter().filter(|active| active.policy.namespace.is_none() && active.reads_nodes());
        Self {
            policies: Arc::new(own.map(|active| active.with_own_instance().into()).collect()),
            candidates: Arc::default(),
            ..self.clone()
        }
    }

    /// Replaces the policy of the same name, if there is one.
    pub fn insert(&mut self, active: Arc<ActivePolicy>) {
        let key = |active: &ActivePolicy| {
            (active.policy.namespace.is_none(), active.reference.policy.clone())
        };
        let policies = Arc::make_mut(&mut self.policies);
        match policies.binary_search_by_key(&key(&active), |each| key(each)) {
            Ok(at) => policies[at] = active,
            Err(at) => policies.insert(at, active),
        }
    }

    pub(crate) fn set_candidate(&mut self, id: &str, candidate: Option<Arc<Candidate>>) {
        let candidates = Arc::make_mut(&mut self.candidates);
        candidates.remove(id);
        candidates.extend(candidate.map(|candidate| (id.to_owned(), candidate)));
    }

    pub fn remove(&mut self, id: &str) {
        Arc::make_mut(&mut self.policies).retain(|active| &*active.reference.policy != id);
        self.set_candidate(id, None);
    }

    pub fn facts(&self) -> impl Iterator<Item = (&Source, &Fact)> {
        self.facts.iter()
    }

    pub fn fact(&self, source: &Source) -> Fact {
        self.facts.get(source).cloned().unwrap_or_default()
    }

    pub fn set_fact(&mut self, source: Source, fact: Fact) {
        Arc::make_mut(&mut self.facts).insert(source, fact);
    }

    pub(crate) fn facts_of<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = (&'a str, Fact)> {
        policy.facts().map(|(declared, source)| (&*declared.name, self.fact(&source)))
    }

    /// Each with the shortest interval that is asked for, in milliseconds.
    pub fn wanted_facts(&self) -> BTreeMap<Source, u64> {
        let all = self
            .iter()
            .chain(self.candidates().map(|each| &each.active))
            .filter(|active| active.plugin().is_some());
        let mut wanted = BTreeMap::new();
        for (declared, source) in all.flat_map(|active| active.policy.facts()) {
            let interval = wanted.entry(source).or_insert(u64::MAX);
            *interval = declared.interval_ms().min(*interval);
        }
        wanted
    }

    pub(crate) fn forget_unwanted_facts(&mut self) {
        if !self.facts.is_empty() {
            let wanted = self.wanted_facts();
            Arc::make_mut(&mut self.facts).retain(|source, _| wanted.contains_key(source));
        }
    }
}
