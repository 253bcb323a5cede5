//! Puts `berth policy disable` into force when no replica runs to do it.
//!
//! While berth is down, the API server refuses the requests of each webhook that fails closed. So the
//! command narrows those webhooks to what the remaining policies and the tenants need.

use std::time::{Duration, Instant};

use berth_admission::webhook::Phase;
use berth_objects::json::{items, text};
use berth_objects::{API_VERSION, Kind};
use berth_policy::PolicyStatus;
use berth_policy_kinds::{Action, Override, Overrides, PluginRef, Policy, Tenant, Tenants};
use berth_sandbox::Hook;
use berth_server::ObjectName;
use serde_json::{Value, json};

use crate::api::{Api, ApiError, path};
use crate::leader;
use crate::webhook_lookups::Lookups;
use crate::webhook_match::Exemptions;
use crate::webhook_scope::{Registrant, Scope, collection, fewest, numbered_name, of_tenants};

/// A running leader takes well under this to say that it has disabled a policy.
const LEADER_ANSWERS_IN: Duration = Duration::from_secs(3);
/// For a caller who cannot do it in the leader's place.
const BUSY_LEADER_ANSWERS_IN: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);
const PHASES: [Phase; 2] = [Phase::Mutate, Phase::Validate];

/// Returns whether it had to change the webhooks itself.
pub(crate) async fn enforce(
    api: &Api,
    system_namespace: &str,
    name: &ObjectName,
) -> Result<bool, ApiError> {
    let place = format!("{}/{}", path(API_VERSION, &name.namespace, name.kind.plural()), name.name);
    let object = match api.get(&place).await {
        // A policy that is deleted while berth is down leaves its webhooks behind.
        Err(error) if error.code() == Some(404) => {
            return Ok(is_down(api, system_namespace).await?
                && narrow_webhooks(api, system_namespace).await?);
        }
        found => found?,
    };
    let may_refuse = Stored::read(name.kind, &object, &Tenants::default()).is_some_and(|own| {
        PHASES.iter().any(|phase| own.refusing_scopes(*phase, &Lookups::default()).next().is_some())
    });
    if !may_refuse || is_shown_disabled(api, &place, LEADER_ANSWERS_IN).await? {
        return Ok(false);
    }
    match narrow_webhooks(api, system_namespace).await {
        Err(error) if error.code() == Some(403) => {
            let was_disabled = is_shown_disabled(api, &place, BUSY_LEADER_ANSWERS_IN).await?;
            if was_disabled { Ok(false) } else { Err(error) }
        }
        narrowed => narrowed,
    }
}

/// Whether some berth has webhooks that fail closed, and no leader.
async fn is_down(api: &Api, system_namespace: &str) -> Result<bool, ApiError> {
    for phase in PHASES {
        let configurations = api.list(&collection(phase), None).await?;
        if let Some(own) =
            configurations.iter().find(|each| opened(&each["webhooks"], phase).is_some())
        {
            return Ok(leader::find(api, system_namespace, &text(&own["metadata"]["name"]))
                .await?
                .is_none());
        }
    }
    Ok(false)
}

async fn is_shown_disabled(api: &Api, place: &str, patience: Duration) -> Result<bool, ApiError> {
    let began = Instant::now();
    while !PolicyStatus::of(&api.get(place).await?).is_disabled() {
        if began.elapsed() > patience {
            return Ok(false);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(true)
}

/// A policy as it was last registered, as its status tells.
struct Stored {
    policy: Policy,
    hooks: Vec<Hook>,
    is_loaded: bool,
}

impl Stored {
    /// `None` if no webhook is for it.
    fn read(kind: Kind, object: &Value, tenants: &Tenants) -> Option<Self> {
        // No leader has seen it.
        object["status"].as_object()?;
        let status = PolicyStatus::of(object);
        let is_loaded = status.active_sha256.is_some();
        let spec = status.active_spec.as_ref().filter(|_| is_loaded).unwrap_or(&object["spec"]);
        let mut policy =
            Policy::parse(kind, &json!({"metadata": object["metadata"], "spec": spec}))
                .unwrap_or_else(|_| Policy::for_invalid(object));
        policy.namespaces_below =
            policy.namespace.iter().flat_map(|own| tenants.namespaces_below(own)).collect();
        let bundled = berth_policy::bundled_hooks(policy.spec.plugin.as_ref()?);
        let known = status.hooks.or(bundled);
        let has = |hook: &Hook| {
            known.as_ref().is_none_or(|all| all.iter().any(|name| name == hook.name()))
        };
        Some(Self { hooks: Hook::ALL.into_iter().filter(has).collect(), policy, is_loaded })
    }

    /// The requests that are refused for its sake while berth is down.
    fn refusing_scopes(
        &self,
        phase: Phase,
        lookups: &Lookups,
    ) -> impl Iterator<Item = Scope> + use<> {
        let registrant = Registrant {
            policy: &self.policy,
            hooks: self.hooks.clone(),
            is_loaded: self.is_loaded,
        };
        registrant.scopes(phase, lookups).into_iter().filter(|scope| scope.fails_closed)
    }
}

async fn narrow_webhooks(api: &Api, system_namespace: &str) -> Result<bool, ApiError> {
    let list = async |kind: Kind| api.list(&path(API_VERSION, "", kind.plural()), None).await;
    let mut overrides = Overrides::new(system_namespace);
    for object in list(Kind::Override).await? {
        let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
        let order = Override::parse(&object).ok();
        overrides.all.extend(order.map(|order| (format!("{namespace}/{name}"), order)));
    }
    let mut enabled = Vec::new();
    for kind in [Kind::Policy, Kind::ClusterPolicy] {
        for object in list(kind).await? {
            let metadata = &object["metadata"];
            let named = Policy {
                namespace: metadata["namespace"].as_str().map(String::from),
                ..Policy::for_plugin(&text(&metadata["name"]), PluginRef::bundled(""))
            };
            if overrides.find(Action::Disable, Some(&named)).is_none() {
                enabled.push((kind, object));
            }
        }
    }
    let tenants = list(Kind::Tenant).await?;
    let tenants = Tenants::new(tenants.iter().filter_map(|each| Tenant::read(each).ok()).collect());

    let enabled = Vec::from_iter(
        enabled.iter().filter_map(|(kind, object)| Stored::read(*kind, object, &tenants)),
    );

    let (mut has_changed, mut lookups) = (false, Lookups::default());
    for phase in PHASES {
        // Every berth in a cluster runs the same policies, and each has a configuration of its own.
        for configuration in api.list(&collection(phase), None).await? {
            let name = text(&configuration["metadata"]["name"]);
            let Some((mut webhooks, model)) = opened(&configuration["webhooks"], phase) else {
                continue;
            };
            lookups
                .refresh(api, &name, &Vec::from_iter(enabled.iter().map(|each| &each.policy)))
                .await;
            let of_policies = enabled.iter().flat_map(|each| each.refusing_scopes(phase, &lookups));
            let required =
                of_tenants(&tenants, phase).into_iter().filter(|scope| scope.fails_closed);
            let exempt = Vec::from_iter(
                items(&model["namespaceSelector"]["matchExpressions"][0]["values"]).map(text),
            );
            let release = model["clientConfig"]["service"]["name"].as_str().unwrap_or(&name);
            let exemptions = Exemptions { namespaces: &exempt, system_namespace, release };
            // No webhook that is there can have a higher number.
            for (number, scope) in (webhooks.len() + 1..).zip(fewest(of_policies.chain(required))) {
                let mut webhook = model.clone();
                webhook["name"] = numbered_name(phase, number).into();
                scope.write_to(&mut webhook, phase, &exemptions);
                webhooks.push(webhook);
            }
            let metadata = &configuration["metadata"];
            let place = format!("{}/{}", collection(phase), name);
            let unchanged = json!({"resourceVersion": metadata["resourceVersion"]});
            api.patch(&place, "merge", &json!({"metadata": unchanged, "webhooks": webhooks}))
                .await?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// The webhooks with none for policies failing closed, so that the same requests still reach berth
/// when it is back, and one that did fail closed. `None` if none did.
fn opened(stored: &Value, phase: Phase) -> Option<(Vec<Value>, Value)> {
    let mut webhooks = Vec::from_iter(items(stored).cloned());
    let names = Vec::from_iter((1..=webhooks.len()).map(|number| numbered_name(phase, number)));
    let mut model = None;
    for webhook in &mut webhooks {
        if names.iter().any(|name| webhook["name"] == *name) && webhook["failurePolicy"] == "Fail" {
            model = Some(webhook.clone());
            webhook["failurePolicy"] = "Ignore".into();
        }
    }
    Some((webhooks, model?))
}
