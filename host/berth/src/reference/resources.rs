//! Every field of berth's kinds, from their CRDs.

use berth_objects::json::{given, items, text};
use serde_json::Value;

use super::{code, prose, table};

fn type_of(schema: &Value) -> String {
    let choices = Vec::from_iter(items(&schema["enum"]).filter_map(given).map(|own| code(&own)));
    match schema["type"].as_str() {
        _ if !choices.is_empty() => choices.join(", "),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        Some(name) => name.into(),
        None if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        None => "any".into(),
    }
}

fn add_fields(schema: &Value, path: &str, rows: &mut Vec<[String; 3]>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let is_required = items(&schema["required"]).any(|own| own == name);
        let kind = type_of(field) + if is_required { ", required" } else { "" };
        rows.push([code(&path[1..]), kind, prose(&text(&field["description"]))]);
        add_fields(field, &path, rows);
    }
    for (inner, mark) in [(&schema["items"], "[]"), (&schema["additionalProperties"], ".*")] {
        if inner.is_object() {
            add_fields(inner, &format!("{path}{mark}"), rows);
        }
    }
}

pub(super) fn page() -> String {
    let mut page = "# The fields of berth's kinds\n\nThis page lists every field of the kinds in `berth.dev/v1`. \
                    [The resources](../resources.md) says which kind is for what.\n"
        .to_owned();
    let mut crds = berth_cluster::crds();
    crds.sort_by_key(|crd| text(&crd["spec"]["names"]["kind"]));
    for crd in crds {
        let (spec, mut rows) = (&crd["spec"], Vec::new());
        let schema = &spec["versions"][0]["schema"]["openAPIV3Schema"];
        add_fields(schema, "", &mut rows);
        let scope = if spec["scope"] == "Cluster" { "the cluster" } else { "a namespace" };
        let about = format!("{} It belongs to {scope}.", prose(&text(&schema["description"])));
        page += &format!("\n## {}\n\n{}\n", text(&spec["names"]["kind"]), about.trim());
        page += &table(["Field", "Type", "Meaning"], &rows);
    }
    page
}
