//! What only the API server can say of a policy's `match`: the resource of each kind, and whether
//! it takes the conditions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_admission::webhook::Phase;
use berth_objects::{group_and_version, usual_plural};
use berth_policy_kinds::{KindRule, Policy};
use http::Method;
use serde_json::{Value, json};

use crate::api::{Api, ApiError};
use crate::discovery::{self, Served};
use crate::webhook_scope::{MAX_TEAM_SELECTOR_BYTES, collection};

/// A CustomResourceDefinition may get another preferred version, and one that is missing may come.
const KNOWN_KIND_HOLDS: Duration = Duration::from_secs(30);
const MISSING_KIND_HOLDS: Duration = Duration::from_secs(3);
/// In one refresh, which the loading of policies waits for.
const MAX_ASKED_AGAIN: usize = 16;
/// An aggregated API that hangs must not hold up every policy's status.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub(crate) struct Lookups {
    /// By [`key`], with when to ask again.
    kinds: BTreeMap<String, (Presence, Instant)>,
    /// For each policy's expressions, why the API server refuses them, if it does.
    conditions: BTreeMap<Vec<String>, Option<String>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Presence {
    Served(Served),
    Missing,
    /// The API server did not say.
    Unknown,
}

fn key(rule: &KindRule) -> String {
    format!("{rule}/{}", rule.version.as_deref().unwrap_or_default())
}

/// Those to hand to the API server. berth works them all out itself too.
fn expressions(policy: &Policy) -> Vec<String> {
    let all = policy.spec.selectors.conditions.iter().map(|each| each.expression.clone());
    let mut all = Vec::from_iter(all);
    if policy.namespace.is_some()
        && all.iter().map(String::len).sum::<usize>() > MAX_TEAM_SELECTOR_BYTES
    {
        all.clear();
    }
    all
}

impl Lookups {
    /// Asks what it does not know, and returns whether an answer is new. `configuration` is the name
    /// of one that the caller may change.
    pub async fn refresh(&mut self, api: &Api, configuration: &str, policies: &[&Policy]) -> bool {
        let rules = policies.iter().flat_map(|policy| &policy.spec.selectors.kinds);
        let rules = BTreeMap::from_iter(
            rules.filter(|rule| !rule.is_for_pods()).map(|rule| (key(rule), rule)),
        );
        self.kinds.retain(|key, _| rules.contains_key(key));
        let mut has_news = false;
        let (mut outdated, new): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|(key, _)| self.kinds.contains_key(key));
        outdated.retain(|(key, _)| self.kinds[key].1 <= Instant::now());
        outdated.sort_by_key(|(key, _)| self.kinds[key].1);
        outdated.truncate(MAX_ASKED_AGAIN);
        for (key, rule) in new.into_iter().chain(outdated) {
            let old = self.kinds.get(&key).map(|(presence, _)| presence.clone());
            let (presence, holds) =
                match tokio::time::timeout(PATIENCE, discovery::find(api, rule)).await {
                    Ok(Ok(Some(served))) => (Presence::Served(served), KNOWN_KIND_HOLDS),
                    Ok(Ok(None)) => (Presence::Missing, MISSING_KIND_HOLDS),
                    _ => (old.clone().unwrap_or(Presence::Unknown), KNOWN_KIND_HOLDS),
                };
            has_news |= old.as_ref() != Some(&presence);
            self.kinds.insert(key, (presence, Instant::now() + holds));
        }
        let wanted = Vec::from_iter(
            policies.iter().map(|policy| expressions(policy)).filter(|all| !all.is_empty()),
        );
        self.conditions.retain(|own, _| wanted.contains(own));
        for own in wanted {
            if !self.conditions.contains_key(&own)
                && let Ok(refusal) = refusal_of(api, configuration, &own).await
            {
                self.conditions.insert(own, refusal);
                has_news = true;
            }
        }
        has_news
    }

    /// The version and the plural. For a kind that has yet to be installed they are the likely ones,
    /// so that its first objects do not slip through.
    pub fn resource(&self, rule: &KindRule) -> (String, String) {
        match self.kinds.get(&key(rule)) {
            _ if rule.is_for_pods() => ("v1".into(), "pods".into()),
            Some((Presence::Served(own), _)) => {
                (group_and_version(&own.api_version).1.into(), own.plural.clone())
            }
            _ => (rule.version.clone().unwrap_or("*".into()), usual_plural(&rule.kind)),
        }
    }

    /// All webhooks are in one object, so one condition that is refused would keep any from being registered.
    pub fn accepted_conditions(&self, policy: &Policy) -> Vec<String> {
        let own = expressions(policy);
        if self.conditions.get(&own) == Some(&None) { own } else { Vec::new() }
    }

    /// A reason and a message for the policy's `Ready` condition.
    pub fn problem(&self, policy: &Policy) -> Option<(&'static str, String)> {
        let is_missing = |rule: &&KindRule| {
            self.kinds.get(&key(rule)).is_some_and(|(own, _)| *own == Presence::Missing)
        };
        if let Some(rule) = policy.spec.selectors.kinds.iter().find(is_missing) {
            let version =
                rule.version.as_ref().map_or(String::new(), |own| format!(" in version {own}"));
            return Some((
                "UnknownKind",
                format!(
                    "the cluster has no {rule}{version}; the policy acts on its other kinds, and on this one once it exists"
                ),
            ));
        }
        let refusal = self.conditions.get(&expressions(policy))?.as_ref()?;
        Some((
            "InvalidCondition",
            format!(
                "the API server refuses its conditions, so every request of its kinds goes to berth: {refusal:.600}"
            ),
        ))
    }
}

/// By a dry run of a configuration that has only these conditions.
async fn refusal_of(
    api: &Api,
    configuration: &str,
    expressions: &[String],
) -> Result<Option<String>, ApiError> {
    let conditions = expressions
        .iter()
        .enumerate()
        .map(|(at, own)| json!({"name": format!("c{at}"), "expression": own}));
    let webhook = json!({
        "name": "trial.berth.dev",
        "clientConfig": {"service": {"namespace": "default", "name": "berth"}},
        "matchConditions": Value::from_iter(conditions),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let (all, object) = (
        collection(Phase::Validate),
        json!({"metadata": {"name": configuration}, "webhooks": [webhook]}),
    );
    let tried =
        match api.patch(&format!("{all}/{configuration}?dryRun=All"), "merge", &object).await {
            Err(error) if error.code() == Some(404) => {
                api.send(Method::POST, &format!("{all}?dryRun=All"), &object).await
            }
            other => other,
        };
    match tried {
        Ok(_) => Ok(None),
        Err(error) if error.code() == Some(422) => Ok(Some(error.to_string())),
        Err(error) => Err(error),
    }
}
