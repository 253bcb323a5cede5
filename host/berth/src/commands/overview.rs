//! `berth get credits` and `clusters`: this cluster and its members, side by side.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_objects::json::text;
use berth_objects::{Decimal, Kind, decode};
use berth_server::Remote;
use berth_task_kinds::member::{Credit, Overview};
use serde::Serialize;

use crate::cli::Format;
use crate::{output, render};

/// The JSON forms of these two are a public interface.
#[derive(Serialize)]
pub struct Cluster {
    /// `None` for this one.
    pub name: Option<String>,
    #[serde(flatten)]
    pub overview: Overview,
}

#[derive(Serialize)]
pub struct Account<'a> {
    pub cluster: Option<&'a String>,
    pub tenant: &'a String,
    #[serde(flatten)]
    pub credit: &'a Credit,
    /// What the balance buys of each kind. `None` for one that is free.
    pub card_hours: BTreeMap<&'a String, Option<f64>>,
}

fn read(client: &dyn Remote) -> Result<Vec<Cluster>> {
    let own = Cluster { name: None, overview: Overview::read(|kind| client.list(kind, None))? };
    let members = client.list(Kind::MemberCluster, None)?.into_iter().map(|object| {
        let unseen =
            || Overview { message: "berth has not yet asked it".into(), ..Overview::default() };
        Cluster {
            name: Some(text(&object["metadata"]["name"])),
            overview: decode(&object["status"]).unwrap_or_else(|_| unseen()),
        }
    });
    Ok([own].into_iter().chain(members).collect())
}

fn accounts(clusters: &[Cluster]) -> Vec<Account<'_>> {
    let each = clusters.iter().flat_map(|Cluster { name, overview }| {
        overview.credits.iter().map(|(tenant, credit)| {
            let hours = |price: Decimal| {
                (price > Decimal::ZERO).then(|| {
                    (100.0 * credit.balance.nearest_float() / price.nearest_float()).round() / 100.0
                })
            };
            let card_hours =
                overview.accelerators.iter().map(|(kind, own)| (kind, hours(own.price))).collect();
            Account { cluster: name.as_ref(), tenant, credit, card_hours }
        })
    });
    each.collect()
}

pub fn credits(tenants: &[String], format: Format, client: &dyn Remote) -> Result<()> {
    let clusters = read(client)?;
    let mut all = accounts(&clusters);
    for name in tenants {
        ensure!(
            all.iter().any(|each| each.tenant == name),
            "no tenant {name} has a spec.credit; `berth get credits` lists those that have one"
        );
    }
    all.retain(|each| tenants.is_empty() || tenants.contains(each.tenant));
    all.is_empty().then(|| output::note("No Tenant has a spec.credit, so all Tasks are free."));
    output::show(format, &berth_server::list(&all), || render::credits(&all))
}

pub fn clusters(names: &[String], format: Format, client: &dyn Remote) -> Result<()> {
    let mut all = read(client)?;
    for name in names {
        ensure!(
            all.iter().any(|each| each.name.as_ref() == Some(name)),
            "there is no MemberCluster {name}; `berth get clusters` lists them"
        );
    }
    all.retain(|each| {
        names.is_empty() || each.name.as_ref().is_some_and(|own| names.contains(own))
    });
    output::show(format, &berth_server::list(&all), || {
        let credits = render::credits(&accounts(&all));
        render::clusters(&all)
            .into_iter()
            .chain(credits.first().map(|_| String::new()))
            .chain(credits)
            .collect()
    })
}
