//! The definitions of this crate's kinds.

use berth_objects::Kind;
use berth_objects::json::push;
use berth_objects::schema::{AGE, NoStatus, READY, crd, ledger_crd};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::usage::{Advice, UsageProfile};
use crate::{
    Override, PolicyException, PolicySpec, ReservationSpec, ReservationStatus, Tenant, TenantStatus,
};

/// `bundled` are the names of the plugins inside this berth.
pub fn all<PolicyStatus: JsonSchema>(bundled: &[&str]) -> Vec<Value> {
    let of_overrides = [
        ("Action", "string", ".spec.action"),
        ("By", "string", ".spec.by"),
        ("Since", "date", ".spec.at"),
        ("Reason", "string", ".spec.reason"),
    ];
    let of_exceptions = [
        ("Policies", "string", ".spec.policies"),
        ("Namespace", "string", ".spec.namespace"),
        ("Expires", "string", ".spec.expires"),
        ("Reason", "string", ".spec.reason"),
    ];
    let of_tenants = [
        READY,
        ("Parent", "string", ".spec.parent"),
        ("Share", "integer", ".status.sharePercent"),
        ("Pods", "string", ".status.used.pods"),
        ("Waiting", "string", ".status.waiting.pods"),
        AGE,
    ];
    let of_reservations = [
        ("Tenant", "string", ".spec.tenant"),
        ("Start", "string", ".spec.start"),
        ("End", "string", ".spec.end"),
        ("Phase", "string", ".status.phase"),
        READY,
        ("Reason", "string", ".status.conditions[0].reason"),
    ];
    vec![
        policy::<PolicyStatus>(Kind::ClusterPolicy, bundled),
        policy::<PolicyStatus>(Kind::Policy, bundled),
        crd::<Override, NoStatus>(Kind::Override, &of_overrides),
        crd::<PolicyException, NoStatus>(Kind::PolicyException, &of_exceptions),
        crd::<UsageProfile, Advice>(
            Kind::UsageProfile,
            &[("Workload", "string", ".spec.workload"), AGE],
        ),
        crd::<Tenant, TenantStatus>(Kind::Tenant, &of_tenants),
        crd::<ReservationSpec, ReservationStatus>(Kind::Reservation, &of_reservations),
        ledger_crd(Kind::UsageLedger),
    ]
}

fn policy<Status: JsonSchema>(kind: Kind, bundled: &[&str]) -> Value {
    let columns = [
        ("Bundled", "string", ".spec.plugin.bundled"),
        READY,
        ("Reason", "string", ".status.conditions[0].reason"),
        ("Failures", "integer", ".status.failures"),
        ("Candidate", "string", ".status.candidate.phase"),
        AGE,
        ("Active", "string", ".status.activeSha256"),
        ("Override", "string", ".status.override"),
    ];
    let mut definition = crd::<PolicySpec, Status>(kind, &columns);
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    for plugin in ["plugin", "candidate/properties/plugin"] {
        if let Some(rules) =
            definition.pointer_mut(&format!("{spec}/{plugin}/x-kubernetes-validations"))
        {
            push(rules, bundled_rule(bundled));
        }
    }
    definition
}

/// Refuses a misspelt plugin even while berth is down. A policy that already has one can still be
/// updated, and a pinned plugin may be one that only an earlier berth had.
fn bundled_rule(bundled: &[&str]) -> Value {
    let is_unchanged = "oldSelf.hasValue() && has(oldSelf.value().bundled) && self.bundled == oldSelf.value().bundled";
    json!({
        "rule": format!("!has(self.bundled) || has(self.sha256) || self.bundled in {} || {is_unchanged}", json!(bundled)),
        "optionalOldSelf": true,
        "message": format!("there is no bundled plugin of this name; there are {}", bundled.join(", ")),
    })
}
