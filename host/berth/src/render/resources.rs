//! Budgets, the catalogue, credit and clusters as tables.

use std::collections::BTreeSet;

use berth_objects::json::items;
use serde_json::Value;

use super::cells::{Row, joined, text};
use crate::commands::{Account, Cluster};

const HERE: &str = "(this one)";
const SPENDERS_SHOWN: usize = 3;

/// A row for each block.
pub(super) fn budget(object: &Value, wide: bool) -> Vec<Row> {
    let row = |block: &Value| {
        let own = items(&object["status"]["blocks"])
            .find(|each| each["name"] == block["name"])
            .unwrap_or(&Value::Null);
        let mut spenders = Vec::from_iter(
            items(&own["spenders"])
                .map(|each| format!("{} {}", text(&each["name"]), text(&each["epsilon"]))),
        );
        if !wide && spenders.len() > SPENDERS_SHOWN + 1 {
            spenders[SPENDERS_SHOWN] =
                format!("and {} more with -o wide", spenders.len() - SPENDERS_SHOWN);
            spenders.truncate(SPENDERS_SHOWN + 1);
        }
        let problem = object["status"]["conditions"][0]["message"].as_str().map(String::from);
        let mut row = vec![("BLOCK", text(&block["name"])), ("EPSILON", text(&block["epsilon"]))];
        row.extend(
            [("LEFT", "left"), ("LOCKED", "locked"), ("HELD", "held"), ("SPENT", "spent")]
                .map(|(title, field)| (title, text(&own[field]["epsilon"]))),
        );
        row.push(("DELTA LEFT", text(&own["left"]["delta"])));
        row.push((
            "CHARGED TO",
            problem
                .or(spenders.into_iter().reduce(|all, next| format!("{all}, {next}")))
                .unwrap_or("-".into()),
        ));
        row
    };
    let blocks = &object["spec"]["blocks"];
    items(blocks).chain(blocks[0].is_null().then_some(&Value::Null)).map(row).collect()
}

pub(super) fn entry(kind: &str, object: &Value) -> Row {
    let (spec, status) = (&object["spec"], &object["status"]);
    let fields = |all: &[(&'static str, &str)]| {
        Vec::from_iter(all.iter().map(|(title, field)| (*title, text(&spec[field]))))
    };
    let short_name = (
        "CALLED",
        text(
            Some(&spec["name"]).filter(|own| !own.is_null()).unwrap_or(&object["metadata"]["name"]),
        ),
    );
    match kind {
        "Accelerator" => {
            let cards =
                items(&spec["shapes"]).map(|each| each["cards"].as_u64().unwrap_or(0)).collect();
            let stock = [
                ("SHAPES", joined(&cards)),
                ("CARDS", text(&status["cards"])),
                ("FREE", text(&status["freeCards"])),
            ];
            fields(&[("RESOURCE", "resource"), ("TOPS", "tops"), ("PRICE", "price")])
                .into_iter()
                .chain(stock)
                .collect()
        }
        "Image" => [short_name]
            .into_iter()
            .chain(fields(&[
                ("FRAMEWORK", "framework"),
                ("ACCELERATOR", "accelerator"),
                ("REFERENCE", "image"),
            ]))
            .collect(),
        "Dataset" | "TeamDataset" => {
            fields(&[("MOUNTED AT", "mountPath"), ("ALGORITHM", "algorithm"), ("VOLUME", "volume")])
        }
        _ => {
            let own = [
                ("FILES", spec["files"].as_object().map_or(0, |all| all.len()).to_string()),
                ("COMMAND", Vec::from_iter(items(&spec["command"]).map(text)).join(" ")),
            ];
            [short_name]
                .into_iter()
                .chain(fields(&[
                    ("FRAMEWORK", "framework"),
                    ("DATASET", "dataset"),
                    ("ACCELERATOR", "accelerator"),
                ]))
                .chain(own)
                .collect()
        }
    }
}

pub fn credits(all: &[Account]) -> Vec<String> {
    let kinds = BTreeSet::from_iter(all.iter().flat_map(|each| each.card_hours.keys()));
    let has_members = all.iter().any(|each| each.cluster.is_some());
    let line =
        |cluster: &str, rest: String| if has_members { format!("{cluster}\t{rest}") } else { rest };
    let titles =
        String::from_iter(kinds.iter().map(|kind| format!("\t{} HOURS", kind.to_uppercase())));
    let row = |Account { cluster, tenant, credit, card_hours }: &Account| {
        let hours = kinds.iter().map(|kind| {
            card_hours
                .get(*kind)
                .map_or("-".into(), |own| own.map_or("free".into(), |hours| hours.to_string()))
        });
        let cells = [(*tenant).clone()]
            .into_iter()
            .chain([credit.credit, credit.spent, credit.balance].map(|each| each.to_string()))
            .chain(hours);
        line(cluster.map_or(HERE, String::as_str), Vec::from_iter(cells).join("\t"))
    };
    all.first()
        .map(|_| line("CLUSTER", format!("TENANT\tCREDIT\tSPENT\tBALANCE{titles}")))
        .into_iter()
        .chain(all.iter().map(row))
        .collect()
}

pub fn clusters(all: &[Cluster]) -> Vec<String> {
    let rows = all.iter().flat_map(|Cluster { name, overview }| {
        let mut kinds = Vec::from_iter(overview.accelerators.iter().map(|(kind, own)| {
            format!("{kind}\t{}\t{}\t{}", own.stock.cards, own.stock.free_cards, own.price)
        }));
        kinds.extend(kinds.is_empty().then(|| "-\t-\t-\t-".into()));
        let (name, state) = (
            name.as_deref().unwrap_or(HERE),
            if overview.reachable { "yes".into() } else { format!("no: {}", overview.message) },
        );
        let datasets = joined(&overview.datasets.clone().into());
        kinds.into_iter().map(move |kind| format!("{name}\t{kind}\t{datasets}\t{state}"))
    });
    ["CLUSTER\tACCELERATOR\tCARDS\tFREE\tPRICE\tDATASETS\tREACHABLE".into()]
        .into_iter()
        .chain(rows)
        .collect()
}
