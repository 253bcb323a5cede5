//! The definitions of the catalogue's kinds.

use serde_json::{Value, json};

use super::{
    AGE, anything, count, crd, decimal, described, framework, list_of, map_of, object, quantity,
    text,
};
use crate::Kind;

const MATCHED_BY: [(&str, &str, &str); 3] = [
    ("Short name", "string", ".spec.name"),
    ("Framework", "string", ".spec.framework"),
    ("Accelerator", "string", ".spec.accelerator"),
];

fn matched(mut fields: Value) -> Value {
    fields["name"] = described("What Tasks call it; the object's name by default.", text());
    fields["framework"] = described("The only one that it is for.", framework());
    fields["accelerator"] = described("The only one that it is for.", text());
    fields
}

pub(super) fn accelerator() -> Value {
    let shape = object(json!({"cards": count(), "cpu": quantity(), "memory": quantity()}), &[]);
    let spec = json!({
        "resource": described("The device plugin's. Leave it out for a shape with only CPUs.", text()),
        "nodeSelector": map_of(text()),
        "tolerations": list_of(anything()),
        "tops": decimal("Of one card."),
        "price": decimal("Of one card for an hour."),
        "shapes": described("What one rank may get.", list_of(shape)),
    });
    let room = object(json!({"now": count(), "capacity": count()}), &[]);
    let status = json!({"cards": count(), "freeCards": count(), "shapes": described("How many ranks fit, by their cards.", map_of(room))});
    let columns = [
        ("Resource", "string", ".spec.resource"),
        ("Cards", "integer", ".status.cards"),
        ("Free", "integer", ".status.freeCards"),
        AGE,
    ];
    crd(Kind::Accelerator, object(spec, &["shapes"]), object(status, &[]), &columns)
}

pub(super) fn image() -> Value {
    crd(
        Kind::Image,
        object(matched(json!({"image": text()})), &["image"]),
        object(json!({}), &[]),
        &MATCHED_BY,
    )
}

pub(super) fn dataset() -> Value {
    let spec = json!({
        "volume": described("A pod's volume, without its name.", anything()),
        "mountPath": {"type": "string", "pattern": "^/"},
        "algorithm": described("For a Task that has no algorithm or command.", text()),
    });
    crd(
        Kind::Dataset,
        object(spec, &["volume", "mountPath"]),
        object(json!({}), &[]),
        &[("Path", "string", ".spec.mountPath"), AGE],
    )
}

pub(super) fn algorithm() -> Value {
    let spec = json!({
        "dataset": described("The only one that it is for.", text()),
        "image": described("A short name.", text()),
        "command": list_of(text()),
        "parameters": described("The defaults of a Task's.", anything()),
        "files": described("Its code, by path.", map_of(text())),
    });
    crd(Kind::Algorithm, object(matched(spec), &[]), object(json!({}), &[]), &MATCHED_BY)
}
