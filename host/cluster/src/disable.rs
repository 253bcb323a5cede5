//! Puts `berth policy disable` into force when no replica runs to do it.
//!
//! While berth is down, the API server refuses the pods of each webhook that fails closed. So the
//! command narrows those webhooks to what the remaining policies and the tenants need.

use std::time::{Duration, Instant};

use berth_admission::webhook::Phase;
use berth_objects::json::{items, text};
use berth_objects::{API_VERSION, Kind, Metadata, decode};
use berth_policy::PolicyStatus;
use berth_policy_kinds::{
    Action, FailurePolicy, Override, Overrides, PluginRef, Policy, Tenant, Tenants,
    ValidationAction,
};
use berth_server::ObjectName;
use serde_json::{Value, json};

use crate::api::{Api, ApiError, path};
use crate::webhook_scope::{Scope, collection, fewest, numbered_name, of_tenants};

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
    let object = api.get(&place).await?;
    let may_refuse = PHASES
        .iter()
        .any(|phase| refusing_scope(name.kind, &object, *phase, &Tenants::default()).is_some());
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

/// The pods that are refused for this policy's sake while berth is down, as its status tells.
fn refusing_scope(kind: Kind, object: &Value, phase: Phase, tenants: &Tenants) -> Option<Scope> {
    // No leader has seen it, so no webhook is for it.
    object["status"].as_object()?;
    let status = PolicyStatus::of(object);
    let is_loaded = status.active_sha256.is_some();
    let spec = status.active_spec.as_ref().filter(|_| is_loaded).unwrap_or(&object["spec"]);
    let metadata = Metadata::of(object).ok()?;
    let namespace = (kind == Kind::Policy).then(|| metadata.namespace().to_owned());
    let unreadable = || Policy::for_plugin("", PluginRef::bundled("")).spec;
    let policy = Policy {
        name: metadata.name,
        namespaces_below: namespace.iter().flat_map(|own| tenants.namespaces_below(own)).collect(),
        namespace,
        spec: decode(spec).unwrap_or_else(|_| unreadable()),
    };
    let hooks = status.hooks.or_else(|| berth_policy::bundled_hooks(policy.spec.plugin.as_ref()?));
    let has_hook = hooks.is_none_or(|known| {
        phase.stage().hooks().iter().any(|hook| known.iter().any(|name| name == hook.name()))
    });
    let only_warns = policy.spec.validation_action == ValidationAction::Warn
        && (phase == Phase::Validate || !is_loaded);
    let refuses = policy.spec.plugin.is_some()
        && policy.spec.failure_policy == FailurePolicy::Fail
        && has_hook
        && !only_warns;
    Scope::of(&policy, false).filter(|_| refuses)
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

    let mut has_changed = false;
    for phase in PHASES {
        let of_policies = enabled
            .iter()
            .filter_map(|(kind, object)| refusing_scope(*kind, object, phase, &tenants));
        let required = of_tenants(&tenants, phase).into_iter().filter(|scope| scope.fails_closed);
        let refusing = fewest(of_policies.chain(required));
        // Every berth in a cluster runs the same policies, and each has a configuration of its own.
        for configuration in api.list(&collection(phase), None).await? {
            let Some(webhooks) = narrowed(&configuration["webhooks"], &refusing, phase) else {
                continue;
            };
            let metadata = &configuration["metadata"];
            let place = format!("{}/{}", collection(phase), text(&metadata["name"]));
            let unchanged = json!({"resourceVersion": metadata["resourceVersion"]});
            api.patch(&place, "merge", &json!({"metadata": unchanged, "webhooks": webhooks}))
                .await?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// The same pods still reach berth when it is back, and only the `refusing` ones fail closed.
/// `None` if no webhook for policies fails closed.
fn narrowed(stored: &Value, refusing: &[Scope], phase: Phase) -> Option<Vec<Value>> {
    let mut webhooks = Vec::from_iter(items(stored).cloned());
    let names = Vec::from_iter((1..=webhooks.len()).map(|number| numbered_name(phase, number)));
    let is_for_policies = |webhook: &Value| names.iter().any(|name| webhook["name"] == *name);
    let count = webhooks.iter().filter(|webhook| is_for_policies(webhook)).count();
    let mut model = None;
    for webhook in webhooks.iter_mut().filter(|webhook| is_for_policies(webhook)) {
        if webhook["failurePolicy"] == "Fail" {
            model = Some(webhook.clone());
            webhook["failurePolicy"] = "Ignore".into();
        }
    }
    let model = model?;
    let exempt = &model["namespaceSelector"]["matchExpressions"][0]["values"];
    let exempt = Vec::from_iter(items(exempt).map(text));
    for (number, scope) in (count + 1..).zip(refusing) {
        let mut webhook = model.clone();
        webhook["name"] = numbered_name(phase, number).into();
        webhook["namespaceSelector"] = scope.namespace_selector(&exempt);
        webhook["objectSelector"] = scope.object_selector();
        webhooks.push(webhook);
    }
    Some(webhooks)
}
