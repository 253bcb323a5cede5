//! The fewest webhooks that reach the requests that the policies match, and no others.

use std::collections::BTreeSet;

use berth_admission::webhook::Phase;
use berth_engine::{DEFAULT_TENANT, Operator, Requirement};
use berth_policy::{ActivePolicy, PolicySet, is_asked, is_enforced};
use berth_policy_kinds::{FailurePolicy, Operation, Policy, Tenants};
use berth_sandbox::Hook;
use serde_json::{Value, json};

use crate::api::path;
use crate::webhook_lookups::Lookups;

pub(crate) const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// All webhooks are in one object, so a team's huge selector could keep any from being registered.
pub(crate) const MAX_TEAM_SELECTOR_BYTES: usize = 1024;

/// Of the configurations.
pub(crate) fn collection(phase: Phase) -> String {
    let plural = match phase {
        Phase::Mutate => "mutatingwebhookconfigurations",
        Phase::Validate => "validatingwebhookconfigurations",
    };
    path("admissionregistration.k8s.io/v1", "", plural)
}

/// Of the webhooks for the policies' scopes, which are counted from 1.
pub(crate) fn numbered_name(phase: Phase, number: usize) -> String {
    format!("{}-{number}.berth.dev", phase.name())
}

/// One operation on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub operation: Operation,
}

impl Target {
    fn writes_a_pod(&self) -> bool {
        self.group.is_empty() && self.plural == "pods" && self.operation != Operation::Delete
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scope {
    /// Either all of them write pods or none does, since other requests are exempt for pods.
    pub targets: BTreeSet<Target>,
    /// `None` for any.
    pub namespaces: Option<BTreeSet<String>>,
    pub of_namespace: Vec<Requirement>,
    pub of_object: Vec<Requirement>,
    /// In CEL.
    pub conditions: Vec<String>,
    /// Whether an update that changes only a pod's annotations or owners counts too.
    pub sees_every_pod_update: bool,
    /// Whether these requests are refused while berth does not answer.
    pub fails_closed: bool,
}

/// A policy, as far as its webhooks depend on it.
pub(crate) struct Registrant<'a> {
    pub policy: &'a Policy,
    pub hooks: Vec<Hook>,
    pub is_loaded: bool,
}

impl Registrant<'_> {
    /// One for pods and one for other requests, as far as the policy can match any.
    pub fn scopes(&self, phase: Phase, lookups: &Lookups) -> Vec<Scope> {
        [true, false]
            .into_iter()
            .filter_map(|for_pods| self.scope(phase, lookups, for_pods))
            .collect()
    }

    fn scope(&self, phase: Phase, lookups: &Lookups, for_pods: bool) -> Option<Scope> {
        let Policy { namespace, spec, namespaces_below, .. } = self.policy;
        let mut scope = Scope {
            namespaces: namespace
                .as_ref()
                .map(|own| [own].into_iter().chain(namespaces_below).cloned().collect()),
            of_namespace: spec.selectors.namespace_selector.valid_requirements()?,
            of_object: spec.selectors.object_selector.valid_requirements()?,
            conditions: lookups.accepted_conditions(self.policy),
            ..Scope::default()
        };
        let hooks = self.hooks.iter().filter(|hook| phase.stage().hooks().contains(hook));
        for rule in spec.selectors.rules() {
            let (version, plural) = lookups.resource(&rule);
            for &operation in &rule.operations {
                let target = Target {
                    group: rule.group.clone(),
                    version: version.clone(),
                    plural: plural.clone(),
                    operation,
                };
                let asked =
                    Vec::from_iter(hooks.clone().filter(|hook| is_asked(**hook, &rule, operation)));
                if target.writes_a_pod() == for_pods && !asked.is_empty() {
                    let may_refuse =
                        asked.iter().any(|hook| is_enforced(**hook, spec, self.is_loaded));
                    scope.fails_closed |= may_refuse && spec.failure_policy == FailurePolicy::Fail;
                    scope.sees_every_pod_update |= for_pods
                        && !spec.selectors.kinds.is_empty()
                        && asked.contains(&&Hook::ValidateObject);
                    scope.targets.insert(target);
                }
            }
        }
        // For other kinds it selects templates, which the API server knows nothing of.
        if scope.targets.iter().all(|each| each.group.is_empty() && each.plural == "pods") {
            scope.of_object.extend(spec.selectors.pod_selector.valid_requirements()?);
        }
        let bytes = || json!([scope.of_namespace, scope.of_object]).to_string().len();
        if namespace.is_some() && bytes() > MAX_TEAM_SELECTOR_BYTES {
            scope.of_namespace.clear();
            scope.of_object.clear();
        }
        Some(scope).filter(|own| !own.targets.is_empty())
    }
}

impl Scope {
    pub fn all_pods(phase: Phase) -> Self {
        let operations = match phase {
            Phase::Mutate => &[Operation::Create][..],
            Phase::Validate => &[Operation::Create, Operation::Update],
        };
        let target = |&operation| Target {
            group: String::new(),
            version: "v1".into(),
            plural: "pods".into(),
            operation,
        };
        Self { targets: operations.iter().map(target).collect(), ..Self::default() }
    }

    pub fn writes_pods(&self) -> bool {
        self.targets.iter().all(Target::writes_a_pod)
    }

    /// Its first expression leaves out the `exempt` namespaces.
    pub fn namespace_selector(&self, exempt: &[String]) -> Value {
        let not_exempt = Requirement {
            key: NAME_LABEL.into(),
            operator: Operator::NotIn,
            values: exempt.into(),
        };
        let listed = self
            .namespaces
            .iter()
            .map(|names| Requirement::one_of(NAME_LABEL, Vec::from_iter(names.clone())));
        let all = [not_exempt].into_iter().chain(listed).chain(self.of_namespace.clone());
        json!({"matchExpressions": Vec::from_iter(all)})
    }

    pub fn covers(&self, other: &Self) -> bool {
        let asks_less = |own: &[Requirement], others: &[Requirement]| {
            own.iter().all(|each| others.contains(each))
        };
        self.fails_closed >= other.fails_closed
            && self.sees_every_pod_update >= other.sees_every_pod_update
            && self.namespaces.as_ref().is_none_or(|own| {
                other.namespaces.as_ref().is_some_and(|others| others.is_subset(own))
            })
            && asks_less(&self.of_namespace, &other.of_namespace)
            && asks_less(&self.of_object, &other.of_object)
            && self.conditions.iter().all(|each| other.conditions.contains(each))
            && other.targets.is_subset(&self.targets)
    }
}

/// Any one call runs every policy, so a scope within another needs no webhook.
pub(crate) fn scopes(
    policies: &PolicySet,
    tenants: &Tenants,
    phase: Phase,
    lookups: &Lookups,
) -> Vec<Scope> {
    let scopes_of = |active: &ActivePolicy| {
        let hooks = Hook::ALL.into_iter().filter(|hook| active.has(*hook)).collect();
        Registrant { policy: &active.policy, hooks, is_loaded: active.plugin().is_some() }
            .scopes(phase, lookups)
    };
    let of_policies =
        policies.iter().filter(|active| !active.is_loading()).flat_map(|active| scopes_of(active));
    // Where a candidate cannot answer, its policy does.
    let of_candidates = policies.candidates().flat_map(|each| scopes_of(&each.active));
    let of_candidates = of_candidates.map(|scope| Scope { fails_closed: false, ..scope });
    fewest(of_policies.chain(of_candidates).chain(of_tenants(tenants, phase)))
}

/// For the tenants that have a pool or require berth.
pub(crate) fn of_tenants(tenants: &Tenants, phase: Phase) -> Vec<Scope> {
    let confined = tenants
        .iter()
        .filter(|each| each.require_berth || (phase == Phase::Mutate && !each.pool().is_empty()));
    let scopes = confined.flat_map(|tenant| {
        let all = Scope { fails_closed: tenant.require_berth, ..Scope::all_pods(phase) };
        let is_own = |name: &&String| tenants.of(name).name == tenant.name;
        if tenant.name != DEFAULT_TENANT {
            let own = tenant.namespaces.iter().filter(is_own);
            return own
                .map(|name| Scope { namespaces: Some([name.clone()].into()), ..all.clone() })
                .collect();
        }
        let listed = tenants.iter().flat_map(|each| &each.namespaces);
        let others = Vec::from_iter(listed.filter(|name| !is_own(name)).cloned());
        let unlisted = (!others.is_empty()).then(|| Requirement {
            key: NAME_LABEL.into(),
            operator: Operator::NotIn,
            values: others,
        });
        vec![Scope { of_namespace: Vec::from_iter(unlisted), ..all }]
    });
    scopes.collect()
}

pub(crate) fn fewest(all: impl Iterator<Item = Scope>) -> Vec<Scope> {
    let (mut widest, mut merged): (Vec<Scope>, Vec<Scope>) = Default::default();
    for scope in all {
        if !widest.iter().any(|other| other.covers(&scope)) {
            widest.retain(|other| !scope.covers(other));
            widest.push(scope);
        }
    }
    for scope in widest {
        let is_twin = |other: &&mut Scope| {
            **other == Scope { namespaces: other.namespaces.clone(), ..scope.clone() }
        };
        match merged.iter_mut().find(is_twin).and_then(|twin| twin.namespaces.as_mut()) {
            Some(namespaces) => namespaces.extend(scope.namespaces.into_iter().flatten()),
            None => merged.push(scope),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a pod is reached, and whether it is refused while berth is down.
    fn reach(scopes: &[Scope], namespace: &str, labels: &berth_engine::Labels) -> Option<bool> {
        let reaching = scopes.iter().filter(|scope| {
            scope.namespaces.as_ref().is_none_or(|all| all.contains(namespace))
                && scope.of_object.iter().all(|each| each.matches(labels))
        });
        reaching.map(|scope| scope.fails_closed).max()
    }

    #[test]
    fn a_teams_huge_selector_is_left_to_berth() {
        let labels = Value::from_iter((0..10_000).map(|number| (format!("k{number}"), "v")));
        let spec = json!({"plugin": {"bundled": "env"}, "match": {"podSelector": {"matchLabels": labels}}});
        let object = json!({"metadata": {"name": "p", "namespace": "team"}, "spec": spec});
        let policy = Policy::parse(berth_objects::Kind::Policy, &object).expect("it is valid");
        let whole_namespace = Scope {
            namespaces: Some(["team".into()].into()),
            fails_closed: true,
            ..Scope::all_pods(Phase::Mutate)
        };
        let registrant = Registrant { policy: &policy, hooks: vec![Hook::Inject], is_loaded: true };
        assert_eq!(registrant.scopes(Phase::Mutate, &Lookups::default()), [whole_namespace]);
    }

    #[test]
    fn fewer_webhooks_reach_and_block_exactly_the_same_pods() {
        let keys = |bits: u64| {
            ["x", "y"]
                .into_iter()
                .enumerate()
                .filter(move |(at, _)| bits >> at & 1 == 1)
                .map(|(_, key)| key)
        };
        for seed in 0..500 {
            let scope = |n: u64| {
                let bits = berth_engine::stable_hash(seed, &n.to_string());
                Scope {
                    namespaces: [Some("a"), Some("b"), None][(bits >> 8) as usize % 3]
                        .map(|name| [name.into()].into()),
                    of_object: keys(bits)
                        .map(|key| Requirement::one_of(key, vec![String::new()]))
                        .collect(),
                    fails_closed: bits & 4 == 0,
                    ..Scope::all_pods(Phase::Mutate)
                }
            };
            let all: Vec<Scope> = (0..seed % 7).map(scope).collect();
            let few = fewest(all.iter().cloned());
            for (namespace, bits) in
                ["a", "b", "c"].into_iter().flat_map(|name| (0..4).map(move |bits| (name, bits)))
            {
                let labels = keys(bits).map(|key| (key.into(), String::new())).collect();
                assert_eq!(
                    reach(&few, namespace, &labels),
                    reach(&all, namespace, &labels),
                    "{all:?}"
                );
            }
            assert!(
                few.iter().all(|one| few.iter().filter(|other| other.covers(one)).count() == 1),
                "{few:?}"
            );
        }
    }
}
