//! The metrics of each tenant and flavor. A tenant's amounts include those of the tenants below it.

use std::sync::atomic::AtomicU64;

use berth_engine::{Amounts, Engine, TenantReport};
use berth_objects::is_in_thousandths;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Gauges<const LABELS: usize> = Family<[(&'static str, String); LABELS], Gauge<f64, AtomicU64>>;

const AMOUNTS: [(&str, &str); 4] = [
    ("tenant_used", "What a tenant's bound pods request"),
    ("tenant_guaranteed", "What a tenant is guaranteed"),
    ("tenant_limit", "A tenant's limit"),
    ("tenant_borrowed", "What a tenant uses beyond its guarantee"),
];

pub(super) fn register(registry: &mut Registry, engine: &Engine) {
    let (shares, pending) = (Gauges::<1>::default(), Gauges::<2>::default());
    let amounts: [Gauges<3>; 4] = Default::default();
    let capacity = engine.inventory().quota().capacity();
    for TenantReport { branch, total, flavors, share, .. } in engine.tenant_reports() {
        let tenant = ("tenant", branch.tenant.name.clone());
        shares.get_or_create(std::array::from_ref(&tenant)).set(share);
        for report in [&total].into_iter().chain(&flavors) {
            let flavor = ("flavor", report.name.to_owned());
            pending
                .get_or_create(&[tenant.clone(), flavor.clone()])
                .set(report.waiting.get("pods") as f64);
            let figures: [&Amounts; 4] =
                [&report.used, &report.guaranteed, &report.limit, &report.borrowed];
            for (gauges, figure) in amounts.iter().zip(figures) {
                // A team can request any name, which must not become a series.
                for (name, amount) in
                    figure.iter().filter(|(name, _)| *name == "pods" || capacity.get(name) > 0)
                {
                    let unit = if is_in_thousandths(name) { 1000.0 } else { 1.0 };
                    let labels = [tenant.clone(), flavor.clone(), ("resource", name.to_owned())];
                    gauges.get_or_create(&labels).set(amount as f64 / unit);
                }
            }
        }
    }
    registry.register(
        "tenant_share",
        "A tenant's greatest part of any of the cluster's resources",
        shares,
    );
    registry.register(
        "tenant_pending_pods",
        "A tenant's queued pods; for a flavor, those that could run on it",
        pending,
    );
    for ((name, help), gauges) in AMOUNTS.into_iter().zip(amounts) {
        registry.register(name, help, gauges);
    }
}
