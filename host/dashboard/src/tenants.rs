//! The queue, and each tenant's share, quota, credit and budgets.

use berth_engine::{Amounts, Branch, DEFAULT_TENANT, TenantId, TenantReport};
use berth_objects::json::text;
use berth_objects::{Decimal, Kind, decode};
use berth_policy::now;
use berth_policy_kinds::{Queued, Tenants, WaitingPod, tenant_status};
use berth_server::ApiError;
use serde_json::{Value, json};

use crate::objects::{Ask, first_rows};
use crate::{DataSource, Sighting};

pub(crate) fn queue(source: &(dyn DataSource + 'static), ask: &Ask) -> Result<Value, ApiError> {
    let (mut waiting, tenants) = (Vec::new(), source.read(|scheduler| scheduler.tenants().clone()));
    source.pods(&mut |Sighting { pod, is_queued, waits_for, estimate, .. }| {
        waiting.extend(is_queued.then(|| WaitingPod {
            pod: pod.clone(),
            reason: waits_for.map(String::from),
            delayed_by: None,
            estimate: estimate.cloned(),
        }));
    });
    source.read(|scheduler| {
        for each in &mut waiting {
            each.delayed_by = scheduler.engine().delay_of(&each.pod.uid);
        }
    });
    // A place in the default tenant would tell of strangers' pods.
    waiting.retain(|WaitingPod { pod, .. }| {
        source.viewer().sees(&pod.namespace) || tenants.of_pod(pod).name != DEFAULT_TENANT
    });
    let mut queued = Queued::line_up(waiting, &tenants, now());
    queued.retain(|each| {
        source.viewer().sees(&each.namespace)
            && ask.covers(&each.namespace)
            && ask.finds(&[&each.name, &each.namespace, &each.tenant, &each.waits_for])
    });
    // Every tenant's head is on the page, however long another's line is.
    queued.sort_by_key(|each| each.place);
    let budget = |object: Value| {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        json!({
            "namespace": metadata["namespace"], "name": metadata["name"], "blocks": first_rows(decode(&status["blocks"]).unwrap_or_default(), |block: Value| block),
            "problem": status["conditions"][0]["message"],
        })
    };
    Ok(json!({
        "queued": first_rows(queued, |each| each),
        "tenants": shares(source, ask)?,
        "budgets": ask.objects(source, Kind::PrivacyBudget)?.map(|all| first_rows(all, budget)),
    }))
}

fn shares(source: &(dyn DataSource + 'static), ask: &Ask) -> Result<Vec<Value>, ApiError> {
    let (viewer, ledgers) = (source.viewer(), ask.objects(source, Kind::CreditLedger)?);
    let spent = |tenant: &str| {
        let own = ledgers.as_ref()?.iter().find(|each| text(&each["metadata"]["name"]) == tenant);
        Some(
            own.and_then(|own| decode::<Decimal>(&own["status"]["spent"]).ok()).unwrap_or_default(),
        )
    };
    Ok(source.read(|scheduler| {
        let (tenants, engine) = (scheduler.tenants(), scheduler.engine());
        let mut statuses = tenant_status(tenants, engine);
        let row = |(id, report): (TenantId, TenantReport)| {
            let TenantReport { branch: Branch { tenant, .. }, total, .. } = &report;
            let is_own = |namespace: &&String| viewer.sees(namespace) && tenants.of(namespace).name == tenant.name;
            let namespaces = Vec::from_iter(tenant.namespaces.iter().filter(is_own));
            // The default tenant's totals are of namespaces that have nothing to do with each other.
            let is_visible = viewer.sees_tenants
                || viewer.namespaces.is_none()
                || (tenant.name != DEFAULT_TENANT && namespaces_of(tenants, id).any(|own| viewer.sees(own)));
            let is_wanted = ask.namespace.as_ref().is_none_or(|wanted| {
                let is_above = tenants.above(wanted).any(|own| own.name == tenant.name);
                viewer.sees(wanted) && (is_above || namespaces_of(tenants, id).any(|own| own == wanted))
            });
            let (credit, status) = (tenants.get(id).credit, statuses.remove(&tenant.name)?);
            (is_visible && is_wanted).then(|| json!({
                "name": tenant.name, "parent": report.branch.parent.map(|own| &tenants.get(own).name), "depth": report.depth,
                "namespaces": namespaces, "share": report.share, "weight": tenant.weight,
                "used": amounts(&total.used), "guaranteed": amounts(&total.guaranteed), "limit": amounts(&total.limit),
                "waiting": total.waiting.get("pods") as u64, "status": status, "credit": credit,
                "balance": credit.zip(spent(&tenant.name)).map(|(credit, spent)| credit - spent),
            }))
        };
        engine.tenant_reports().into_iter().enumerate().filter_map(row).collect()
    }))
}

fn amounts(all: &Amounts) -> Value {
    Value::from_iter(all.iter().map(|(name, amount)| (name, amount as f64)))
}

/// Those whose pods it takes: its own, or those of the tenant above it whose pods it selects.
fn namespaces_of(tenants: &Tenants, id: TenantId) -> impl Iterator<Item = &String> {
    let tree = tenants.tree();
    let takes_from_above = |id: &TenantId| {
        let tenant = &tree.branch(*id).tenant;
        tenant.namespaces.is_empty() && (tenant.pod_selector.is_some() || !tenant.queues.is_empty())
    };
    let owner = tree.path(id).find(|id| !takes_from_above(id)).unwrap_or(id);
    let listed =
        tenants.get(owner).namespaces.iter().filter(move |own| tree.of_namespace(own) == owner);
    listed.filter(move |_| tenants.get(owner).name != DEFAULT_TENANT)
}
