//! The fewest webhooks that reach the pods that the policies match, and no others.

use std::collections::BTreeSet;

use berth_admission::webhook::Phase;
use berth_engine::{DEFAULT_TENANT, Operator, Requirement};
use berth_policy::PolicySet;
use berth_policy_kinds::{FailurePolicy, Policy, Tenants, ValidationAction};
use serde_json::{Value, json};

use crate::api::path;

pub(crate) const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// All webhooks are in one object, so a team's huge selector could keep any from being registered.
const MAX_TEAM_SELECTOR_BYTES: usize = 1024;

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

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    /// `None` for any.
    pub namespaces: Option<BTreeSet<String>>,
    pub of_namespace: Vec<Requirement>,
    pub of_pod: Vec<Requirement>,
    /// Whether these pods are refused while berth does not answer.
    pub fails_closed: bool,
}

impl Scope {
    pub const EVERYTHING: Self = Self {
        namespaces: None,
        of_namespace: Vec::new(),
        of_pod: Vec::new(),
        fails_closed: false,
    };

    /// `None` if the policy can match no pod.
    pub fn of(
        Policy { namespace, spec, namespaces_below, .. }: &Policy,
        only_warns: bool,
    ) -> Option<Self> {
        let mut scope = Self {
            namespaces: namespace
                .as_ref()
                .map(|own| [own].into_iter().chain(namespaces_below).cloned().collect()),
            of_namespace: spec.selectors.namespace_selector.valid_requirements()?,
            of_pod: spec.selectors.pod_selector.valid_requirements()?,
            fails_closed: spec.failure_policy == FailurePolicy::Fail && !only_warns,
        };
        let bytes = || json!([scope.of_namespace, scope.of_pod]).to_string().len();
        if namespace.is_some() && bytes() > MAX_TEAM_SELECTOR_BYTES {
            scope.of_namespace.clear();
            scope.of_pod.clear();
        }
        Some(scope)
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

    pub fn object_selector(&self) -> Value {
        json!({"matchExpressions": self.of_pod})
    }

    pub fn covers(&self, other: &Self) -> bool {
        let asks_less = |own: &[Requirement], others: &[Requirement]| {
            own.iter().all(|each| others.contains(each))
        };
        self.fails_closed >= other.fails_closed
            && self.namespaces.as_ref().is_none_or(|own| {
                other.namespaces.as_ref().is_some_and(|others| others.is_subset(own))
            })
            && asks_less(&self.of_namespace, &other.of_namespace)
            && asks_less(&self.of_pod, &other.of_pod)
    }
}

/// Any one call runs every policy, so a scope within another needs no webhook.
pub(crate) fn scopes(policies: &PolicySet, tenants: &Tenants, phase: Phase) -> Vec<Scope> {
    let hooks = phase.stage().hooks();
    let acting = policies
        .iter()
        .filter(|active| !active.is_loading() && hooks.iter().any(|hook| active.has(*hook)));
    let of_policies = acting.filter_map(|active| {
        let warns = active.policy.spec.validation_action == ValidationAction::Warn;
        Scope::of(&active.policy, warns && (phase == Phase::Validate || active.plugin().is_none()))
    });
    // Where a candidate cannot answer, its policy does.
    let candidates =
        policies.candidates().filter(|each| hooks.iter().any(|hook| each.active.has(*hook)));
    let of_candidates = candidates.filter_map(|each| Scope::of(&each.active.policy, true));
    fewest(of_policies.chain(of_candidates).chain(of_tenants(tenants, phase)))
}

/// For the tenants that have a pool or require berth.
pub(crate) fn of_tenants(tenants: &Tenants, phase: Phase) -> Vec<Scope> {
    let confined = tenants
        .iter()
        .filter(|each| each.require_berth || (phase == Phase::Mutate && !each.pool().is_empty()));
    let scopes = confined.flat_map(|tenant| {
        let all = Scope { fails_closed: tenant.require_berth, ..Scope::EVERYTHING };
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
            (&other.of_namespace, &other.of_pod, other.fails_closed)
                == (&scope.of_namespace, &scope.of_pod, scope.fails_closed)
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
                && scope.of_pod.iter().all(|each| each.matches(labels))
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
            ..Scope::EVERYTHING
        };
        assert_eq!(Scope::of(&policy, false), Some(whole_namespace));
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
                    of_pod: keys(bits)
                        .map(|key| Requirement::one_of(key, vec![String::new()]))
                        .collect(),
                    fails_closed: bits & 4 == 0,
                    ..Scope::EVERYTHING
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
