//! The tree of tenants, with each one's share, quota, use over time, credit and budgets.

use std::collections::HashMap;

use berth_accounting::Books;
use berth_engine::{Amounts, Branch, DEFAULT_TENANT, GPU_RESOURCE, TenantId, TenantReport};
use berth_objects::json::text;
use berth_objects::{Decimal, Kind, decode};
use berth_policy_kinds::{Tenants, tenant_status};
use berth_server::ApiError;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::DataSource;
use crate::objects::{PageQuery, first_rows};

const DAYS_SHOWN: usize = 30;

/// What each tenant, with all below it, was allocated on each of the last days.
struct History {
    /// GPUs where anybody has had any, and else CPUs.
    resource: &'static str,
    days: Vec<Date>,
    hours: HashMap<String, Vec<f64>>,
}

impl History {
    fn of(books: &Books) -> Self {
        let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
        let mut days = Vec::from_iter(today.series((-1).day()).take(DAYS_SHOWN));
        days.reverse();
        let ledgers =
            || books.days().filter_map(|(day, own)| Some((days.binary_search(&day).ok()?, own)));
        let has_gpus = ledgers().flat_map(|(_, own)| &own.rows).any(|row| row.gpu_hours() > 0.0);
        let resource = if has_gpus { GPU_RESOURCE } else { "cpu" };
        let mut hours: HashMap<String, Vec<f64>> = HashMap::new();
        for (at, ledger) in ledgers() {
            for row in &ledger.rows {
                for tenant in ledger.path(row) {
                    let own = hours.entry(tenant.clone()).or_insert(vec![0.0; DAYS_SHOWN]);
                    own[at] += row.allocated.get(resource).copied().unwrap_or(0.0);
                }
            }
        }
        Self { resource, days, hours }
    }
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let history = History::of(&source.books());
    let budget = |object: Value| {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        json!({
            "namespace": metadata["namespace"], "name": metadata["name"], "blocks": first_rows(decode(&status["blocks"]).unwrap_or_default(), |block: Value| block),
            "problem": status["conditions"][0]["message"],
        })
    };
    Ok(json!({
        "tenants": first_rows(shares(source, query, &history)?, |each| each),
        "days": Vec::from_iter(history.days.iter().map(Date::to_string)),
        "unit": if history.resource == GPU_RESOURCE { "GPU-hours" } else { "CPU-hours" },
        "budgets": query.objects(source, Kind::PrivacyBudget)?.map(|all| first_rows(all, budget)),
    }))
}

fn shares(
    source: &dyn DataSource,
    query: &PageQuery,
    history: &History,
) -> Result<Vec<Value>, ApiError> {
    let (viewer, ledgers) = (source.viewer(), query.objects(source, Kind::CreditLedger)?);
    let spent = |tenant: &str| {
        let own = ledgers.as_ref()?.iter().find(|each| text(&each["metadata"]["name"]) == tenant);
        Some(
            own.and_then(|own| decode::<Decimal>(&own["status"]["spent"]).ok()).unwrap_or_default(),
        )
    };
    let (tenants, engine) = &source.read(|own| (own.tenants().clone(), own.engine().fork()));
    let mut statuses = tenant_status(tenants, engine);
    let row = |(id, report): (TenantId, TenantReport)| {
        let TenantReport { branch: Branch { tenant, .. }, total, .. } = &report;
        let is_own = |namespace: &&String| {
            viewer.sees(namespace) && tenants.of(namespace).name == tenant.name
        };
        let namespaces = Vec::from_iter(tenant.namespaces.iter().filter(is_own));
        // The default tenant's totals are of namespaces that have nothing to do with each other.
        let is_visible = viewer.sees_tenants
            || viewer.namespaces.is_none()
            || (tenant.name != DEFAULT_TENANT
                && namespaces_of(tenants, id).any(|own| viewer.sees(own)));
        let is_wanted = query.namespace.as_ref().is_none_or(|wanted| {
            let is_above = tenants.above(wanted).any(|own| own.name == tenant.name);
            viewer.sees(wanted) && (is_above || namespaces_of(tenants, id).any(|own| own == wanted))
        });
        let (credit, status) = (tenants.get(id).credit, statuses.remove(&tenant.name)?);
        (is_visible && is_wanted && query.finds(&[&tenant.name])).then(|| json!({
            "name": tenant.name, "parent": report.branch.parent.map(|own| &tenants.get(own).name), "depth": report.depth,
            "namespaces": namespaces, "share": report.share, "weight": tenant.weight,
            "used": amounts(&total.used), "guaranteed": amounts(&total.guaranteed), "limit": amounts(&total.limit),
            "waiting": total.waiting.get("pods") as u64, "status": status, "credit": credit,
            "history": history.hours.get(&tenant.name),
            "balance": credit.zip(spent(&tenant.name)).map(|(credit, spent)| credit - spent),
        }))
    };
    Ok(engine.tenant_reports().into_iter().enumerate().filter_map(row).collect())
}

pub(crate) fn amounts(all: &Amounts) -> Value {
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
