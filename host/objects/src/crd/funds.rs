//! The definitions of `PrivacyBudget` and the ledgers.

use serde_json::{Value, json};

use super::{AGE, anything, conditions, crd, decimal, described, list_of, number, object, text};
use crate::Kind;

pub(super) fn budget() -> Value {
    let block = json!({
        "name": text(),
        "epsilon": decimal("All that may ever be spent of it."),
        "delta": decimal("Likewise; 0 by default."),
        "from": {"type": "string", "format": "date-time", "description": "It is locked until then."},
    });
    let unlock = json!({"steps": number(1, u32::MAX.into()), "every": described("Without it, each Task that asks unlocks a step.", text())});
    let spec = json!({"blocks": list_of(object(block, &["name", "epsilon"])), "unlock": object(unlock, &["steps"])});
    let loss = object(json!({"epsilon": text(), "delta": text()}), &[]);
    let spender = object(json!({"name": text(), "epsilon": text(), "delta": text()}), &[]);
    let standing = json!({
        "name": text(), "left": loss, "locked": loss, "spent": loss, "spenders": list_of(spender),
        "held": described("Charged to Tasks that have not started.", loss.clone()),
    });
    let status = json!({"blocks": list_of(object(standing, &[])), "conditions": conditions()});
    crd(
        Kind::PrivacyBudget,
        object(spec, &["blocks"]),
        object(status, &[]),
        &[("Ready", "string", ".status.conditions[0].status"), AGE],
    )
}

pub(super) fn ledger(kind: Kind) -> Value {
    crd(
        kind,
        Value::Null,
        described("What has been spent. Only berth writes it.", anything()),
        &[AGE],
    )
}
