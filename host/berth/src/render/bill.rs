//! The bill, as a table for people and as one for spreadsheets.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_accounting::{Dimension, Line, Row};
use berth_engine::GPU_RESOURCE;

/// These are in every bill, so that its first columns never move. Each is with its name in a header.
const MAIN_RESOURCES: [(&str, &str); 3] =
    [(GPU_RESOURCE, "gpu"), ("cpu", "cpu"), ("memory", "memory_gib")];

fn other_resources(lines: &[Line]) -> BTreeSet<&str> {
    let all = lines.iter().flat_map(|(_, row)| row.allocated.keys().map(String::as_str));
    all.filter(|name| MAIN_RESOURCES.iter().all(|(main, _)| main != name)).collect()
}

fn hours(row: &Row, resource: &str) -> f64 {
    row.allocated.get(resource).copied().unwrap_or(0.0)
}

fn used_percent(row: &Row, resource: &str) -> Option<f64> {
    let measured = row.measured.get(resource).filter(|own| own.allocated > 0.0)?;
    Some(100.0 * measured.used / measured.allocated)
}

pub fn bill(lines: &[Line], by: &[Dimension]) -> Vec<String> {
    let others = other_resources(lines).into_iter().map(|name| (name, name));
    let resources = Vec::from_iter(MAIN_RESOURCES.into_iter().chain(others));
    let mut header = Vec::from_iter(by.iter().map(|own| own.name().to_uppercase()));
    let title = |name: &str| format!("{}-HOURS", name.to_uppercase().replace('_', " "));
    header.extend(resources.iter().map(|(_, name)| title(name)).chain(["COST".into()]));
    let line = |names: Vec<String>, row: &Row| {
        let amounts = resources.iter().map(|(resource, _)| match used_percent(row, resource) {
            Some(percent) => format!("{:.2} ({percent:.0}% used)", hours(row, resource)),
            None => format!("{:.2}", hours(row, resource)),
        });
        Vec::from_iter(names.into_iter().chain(amounts).chain([format!("{:.2}", row.cost)]))
            .join("\t")
    };
    let cell = |name: &String| {
        if name.is_empty() { "-".into() } else { name.replace(char::is_control, " ") }
    };
    let (mut table, mut total) = (vec![header.join("\t")], Row::default());
    for (names, row) in lines {
        table.push(line(names.iter().map(cell).collect(), row));
        total.add(row);
    }
    if lines.len() > 1 {
        let mut names = vec![String::new(); by.len()];
        names[0] = "(total)".into();
        table.push(line(names, &total));
    }
    table
}

pub fn bill_as_csv(lines: &[Line], by: &[Dimension]) -> Result<String> {
    let (mut csv, others) = (csv::Writer::from_writer(Vec::new()), other_resources(lines));
    let mut header = Vec::from_iter(by.iter().map(|own| own.name().to_owned()));
    header.extend(MAIN_RESOURCES.map(|(_, name)| format!("{name}_hours")));
    header.push("cost".into());
    header.extend(["gpu", "cpu", "memory"].map(|name| format!("{name}_used_percent")));
    header.extend(others.iter().map(|name| as_text(&format!("{name}_hours"))));
    csv.write_record(header)?;
    let number = |amount: f64| format!("{amount:.6}");
    for (names, row) in lines {
        let cell = |(name, dimension): (&String, &Dimension)| match dimension {
            Dimension::Day => name.clone(),
            _ => as_text(name),
        };
        let mut cells = Vec::from_iter(names.iter().zip(by).map(cell));
        cells.extend(MAIN_RESOURCES.map(|(resource, _)| number(hours(row, resource))));
        cells.push(number(row.cost));
        let percents = MAIN_RESOURCES.map(|(resource, _)| used_percent(row, resource));
        cells.extend(
            percents.map(|own| own.map_or(String::new(), |percent| format!("{percent:.1}"))),
        );
        cells.extend(others.iter().map(|resource| number(hours(row, resource))));
        csv.write_record(cells)?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

/// A spreadsheet takes a cell that begins with no letter for a formula, a number or a date, unless an
/// apostrophe comes first. One that splits lines at semicolons or tabs finds further cells within it.
fn as_text(name: &str) -> String {
    let name = name.replace(|own: char| own.is_control() || own == ';', " ");
    if name.chars().next().is_none_or(char::is_alphabetic) { name } else { format!("'{name}") }
}
