//! `berth doctor`'s checks of an installation. They read, and make one dry run.

mod devices;
mod newer;
mod rights;
mod webhook;

use berth_objects::json::{items, text};
use berth_policy_kinds::health::Finding;
use serde_json::Value;

use crate::api::{Api, ApiError, path};
use crate::{chart, leader};

const APPLY_CRDS: &str = "run `berth crds | kubectl apply --server-side --force-conflicts -f -`";

/// As the chart's Deployment says, where there is one.
struct Installation {
    namespace: String,
    scheduler_name: String,
    /// `None` outside the cluster.
    service_account: Option<String>,
    observes: bool,
    has_tasks: bool,
    keeps_logs: bool,
    has_webhook: bool,
    shares_gpus: bool,
}

impl Installation {
    async fn find(api: &Api, namespace: &str, scheduler_name: &str) -> Result<Self, ApiError> {
        let all = chart::deployments(api, namespace).await?;
        let own_name = format!("--scheduler-name={scheduler_name}");
        let own = all.iter().find(|each| chart::arguments(each).contains(&own_name));
        let has = |flag: &str| {
            own.is_some_and(|own| chart::arguments(own).iter().any(|each| each.starts_with(flag)))
        };
        let observes = has("--observe");
        Ok(Self {
            namespace: namespace.into(),
            scheduler_name: scheduler_name.into(),
            service_account: own
                .and_then(chart::pod)
                .map(|pod| pod.service_account_name.clone().unwrap_or_default()),
            observes,
            has_tasks: !observes && !has("--tasks=false"),
            keeps_logs: has("--logs-store"),
            has_webhook: has("--webhook-listen"),
            shares_gpus: !has("--share-gpus=false"),
        })
    }
}

/// An error means that the cluster cannot be asked at all.
pub(crate) async fn examine(
    api: &Api,
    namespace: &str,
    scheduler_name: &str,
) -> Result<Vec<Finding>, ApiError> {
    let user = api.user().await?;
    let mut found = vec![Finding::ok("access", format!("the API server takes you for {user}"))];
    let mut add = |check, result: Result<Vec<Finding>, ApiError>| {
        found.extend(result.unwrap_or_else(|error| vec![Finding::unchecked(check, error)]));
    };
    add("crds", crds(api).await);
    add("version", newer::check(api, scheduler_name).await);
    add("devices", devices::check(api).await);
    match Installation::find(api, namespace, scheduler_name).await {
        Ok(own) => {
            add("rbac", rights::check(api, &own).await);
            if !own.observes {
                add("leader", leadership(api, &own).await);
                add("webhook", webhook::check(api, &own).await);
                add("devices", devices::check_holder_template(api, &own).await);
            }
        }
        Err(error) => found
            .extend(["rbac", "leader", "webhook"].map(|check| Finding::unchecked(check, &error))),
    }
    Ok(found)
}

async fn list_if_served(
    api: &Api,
    api_version: &str,
    plural: &str,
) -> Result<Vec<Value>, ApiError> {
    match api.list(&path(api_version, "", plural), None).await {
        Err(error) if error.code() == Some(404) => Ok(Vec::new()),
        listed => listed,
    }
}

/// The API server fills in defaults, and may write a number in another way.
fn holds(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, each)| holds(&stored[key], each)),
        Value::Array(all) => {
            items(stored).count() == all.len()
                && items(stored).zip(all).all(|(own, each)| holds(own, each))
        }
        Value::Number(number) => stored.as_f64() == number.as_f64(),
        _ => stored == wanted,
    }
}

async fn crds(api: &Api) -> Result<Vec<Finding>, ApiError> {
    let (collection, mut details) =
        (path("apiextensions.k8s.io/v1", "", "customresourcedefinitions"), Vec::new());
    for wanted in crate::crds() {
        let name = text(&wanted["metadata"]["name"]);
        match api.get(&format!("{collection}/{name}")).await {
            Ok(stored) if holds(&stored["spec"], &wanted["spec"]) => {}
            Ok(_) => details.push(format!("{name} differs")),
            Err(error) if error.code() == Some(404) => details.push(format!("{name} is missing")),
            Err(error) => return Err(error),
        }
    }
    Ok(vec![if details.is_empty() {
        Finding::ok("crds", "all are as this version needs them")
    } else {
        Finding {
            details,
            ..Finding::problem("crds", "some are missing, or of another version", APPLY_CRDS)
        }
    }])
}

async fn leadership(
    api: &Api,
    Installation { namespace, scheduler_name, service_account, .. }: &Installation,
) -> Result<Vec<Finding>, ApiError> {
    Ok(vec![match leader::find(api, namespace, scheduler_name).await? {
        Some(holder) => Finding::ok("leader", format!("{holder} renews the Lease")),
        None => Finding::problem(
            "leader",
            format!("nobody renews the Lease {namespace}/{scheduler_name}, so no pod is placed"),
            match service_account {
                Some(_) => format!("see `kubectl logs -n {namespace} -l app.kubernetes.io/name=berth`"),
                None => "start `berth serve` without --observe, or give its --system-namespace and --scheduler-name".into(),
            },
        ),
    }])
}
