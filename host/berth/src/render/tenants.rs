//! Tenants as a tree, with a row for each flavor.

use std::collections::BTreeMap;

use berth_engine::CLASS_RESOURCE_PREFIX;
use berth_objects::json::items;
use berth_policy_kinds::{Tenant, Tenants};
use serde_json::Value;

use super::cells::{Row, text};

fn amounts(all: &Value) -> String {
    let all = all.as_object().into_iter().flatten();
    let each = all.map(|(name, amount)| {
        format!("{}={}", name.trim_start_matches(CLASS_RESOURCE_PREFIX), text(amount))
    });
    each.reduce(|all, next| format!("{all},{next}")).unwrap_or("-".into())
}

/// `bounds` and `standing` are a Tenant's spec and status, or both one flavor's status.
fn quota_cells(name: String, bounds: &Value, standing: &Value) -> Row {
    let lenders = standing["borrowedFrom"].as_object().into_iter().flatten();
    let lenders = lenders.map(|(lender, lent)| format!(" ({} from {lender})", amounts(lent)));
    vec![
        ("NAME", name),
        ("GUARANTEED", amounts(standing.get("guaranteed").unwrap_or(&bounds["guaranteed"]))),
        ("LIMIT", amounts(&bounds["limit"])),
        ("USED", amounts(&standing["used"])),
        ("BORROWED", amounts(&standing["borrowed"]) + &String::from_iter(lenders)),
    ]
}

fn rows(tenant: &Value, depth: usize, wide: bool) -> Vec<Row> {
    let (status, indent) = (&tenant["status"], "  ".repeat(depth));
    let percent = |field: &str| status[field].as_u64().map_or("-".into(), |own| format!("{own}%"));
    let message = items(&status["conditions"]).find_map(|condition| condition.get("message"));
    let is_spent = status["budgetPercent"].as_u64().is_some_and(|own| own >= 100);
    let otherwise = if is_spent { "its budget is spent" } else { "-" };
    let mut own = quota_cells(
        format!("{indent}{}", text(&tenant["metadata"]["name"])),
        &tenant["spec"],
        status,
    );
    own.push(("SHARE", percent("sharePercent")));
    if wide {
        own.extend([
            ("PAST SHARE", percent("pastSharePercent")),
            ("BUDGET SPENT", percent("budgetPercent")),
        ]);
    }
    own.push(("WAITING", status["waiting"]["pods"].as_str().unwrap_or("0").into()));
    own.push(("MESSAGE", message.map_or(otherwise.into(), text)));
    let mut rows = vec![own];
    for flavor in items(&status["flavors"]) {
        let mut row = quota_cells(format!("{indent}  [{}]", text(&flavor["name"])), flavor, flavor);
        // Columns line up only through neighbouring lines that all have them.
        row.resize(rows[0].len(), ("", String::new()));
        rows.push(row);
    }
    rows
}

/// Each comes just before those below it.
pub(super) fn tenants(objects: &[Value], wide: bool) -> Vec<Row> {
    let all = Tenants::new(objects.iter().filter_map(|object| Tenant::read(object).ok()).collect());
    let path_to = |object: &Value| {
        let name = text(&object["metadata"]["name"]);
        let above =
            all.tree().id_named(&name).into_iter().flat_map(|id| all.tree().path(id).skip(1));
        let mut path = Vec::from_iter(above.map(|id| all.get(id).name.clone()));
        path.reverse();
        path.push(name);
        path
    };
    let by_path = BTreeMap::from_iter(objects.iter().map(|object| (path_to(object), object)));
    by_path.into_iter().flat_map(|(path, object)| rows(object, path.len() - 1, wide)).collect()
}
