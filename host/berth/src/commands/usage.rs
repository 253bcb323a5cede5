//! `berth usage`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_accounting::{Dimension, Ledger, Line, Row, summarize};
use berth_objects::json::text;
use berth_objects::{Kind, Time};
use berth_server::Remote;
use jiff::civil::Date;
use serde_json::{Value, json};

use crate::cli::{Bill, BillFormat, Format};
use crate::{output, render};

pub fn run(Bill { by, since, until, tenant, format }: &Bill, client: &dyn Remote) -> Result<()> {
    let days = since.unwrap_or(Date::MIN)..=until.unwrap_or(Date::MAX);
    ensure!(!days.is_empty(), "--since is after --until");
    let mut dimensions: Vec<Dimension> = Vec::new();
    for dimension in by {
        if !dimensions.contains(dimension) {
            dimensions.push(*dimension);
        }
    }
    let mut ledgers = BTreeMap::new();
    for object in client.list(Kind::UsageLedger, None)? {
        let name = text(&object["metadata"]["name"]);
        if let Some(day) = name.parse().ok().filter(|day| days.contains(day)) {
            let ledger = Ledger::parse(&object).with_context(|| format!("UsageLedger {name}"))?;
            ledgers.insert(day, ledger);
        }
    }
    let rows = ledgers.iter().flat_map(|(day, ledger)| {
        let is_wanted =
            |row: &&Row| tenant.as_ref().is_none_or(|name| ledger.path(row).any(|own| own == name));
        ledger.rows.iter().filter(is_wanted).map(|row| (*day, row))
    });
    let lines = summarize(rows, &dimensions);
    let through = ledgers.values().next_back().map(|own| own.through);
    match format {
        BillFormat::Json => {
            let bill = as_json(&lines, &dimensions, ledgers.keys().next(), through);
            output::show(Format::Json, &bill, Vec::new)?;
        }
        BillFormat::Csv => output::write(&render::bill_as_csv(&lines, &dimensions)?)?,
        BillFormat::Text if lines.is_empty() => output::note("Nothing was allocated in that time."),
        BillFormat::Text => output::print(&render::bill(&lines, &dimensions))?,
    }
    Ok(())
}

fn as_json(lines: &[Line], by: &[Dimension], since: Option<&Date>, through: Option<Time>) -> Value {
    let item = |(values, row): &Line| {
        let mut item = json!({"allocated_hours": row.allocated, "measured_hours": row.measured, "cost": row.cost});
        for (dimension, value) in by.iter().zip(values) {
            item[dimension.name()] = value.as_str().into();
        }
        item
    };
    json!({"since": since.map(Date::to_string), "through": through, "items": Value::from_iter(lines.iter().map(item))})
}
