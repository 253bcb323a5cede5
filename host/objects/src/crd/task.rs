//! The definitions of `Task` and the kinds that go with it.

use serde_json::{Value, json};

use super::{
    AGE, anything, count, crd, decimal, described, framework, list_of, map_of, number, object,
    quantity, text,
};
use crate::Kind;
use crate::task::{MAX_RANKS, Phase};

/// The fields that a Task's status and a record's share, with these.
fn course(mut fields: Value) -> Value {
    let (result, phase) = (
        json!({"x-kubernetes-preserve-unknown-fields": true}),
        json!({"type": "string", "enum": Phase::ALL}),
    );
    let rank = json!({
        "rank": count(), "pod": text(), "phase": text(), "node": text(), "startedAt": text(), "finishedAt": text(),
        "exitCode": {"type": "integer"}, "message": text(), "result": result,
    });
    fields["ranks"] = described("Of the latest attempt.", list_of(object(rank, &[])));
    fields["slices"] =
        list_of(object(json!({"firstEpoch": count(), "epochs": count(), "result": result}), &[]));
    fields["phases"] = list_of(object(
        json!({"phase": phase, "time": text(), "reason": text(), "message": text()}),
        &[],
    ));
    fields["durationMs"] = json!({"type": "integer", "description": "How long its ranks ran, in the attempts that have ended."});
    (fields["phase"], fields["reason"], fields["message"]) = (phase, text(), text());
    object(fields, &[])
}

pub(super) fn task() -> Value {
    let flag = json!({"type": "boolean"});
    let resources =
        object(json!({"requests": map_of(quantity()), "limits": map_of(quantity())}), &[]);
    let slices = json!({"epochs": number(1, u32::MAX.into()), "epochsEach": number(1, u32::MAX.into()), "checkpointPath": text(), "summaryPath": text()});
    let demand = json!({"budget": text(), "block": text(), "epsilon": decimal("For each attempt."), "delta": decimal("0 by default."), "use": {"type": "string", "enum": ["Train", "Test"]}});
    let spec = json!({
        "privacy": described("What it spends of each block that it reads.", list_of(object(demand, &["budget", "block", "epsilon"]))),
        "significance": {"type": "number", "minimum": 0, "description": "How much it matters to its owner. Ordering plugins see it."},
        "tops": decimal("The least compute for each rank."),
        "accelerator": described("The only kind of card to consider.", text()),
        "image": described("A short name from the catalogue.", text()),
        "dataset": text(),
        "algorithm": text(),
        "parameters": described("Each becomes an argument --NAME=VALUE.", anything()),
        "cluster": described("The name of a MemberCluster to send it to, or any.", text()),
        "replicas": described("How many ranks; 1 by default, and 0 without a template.", number(0, MAX_RANKS.into())),
        "framework": described("Whose variables the ranks get.", framework()),
        "user": described("Whom it runs for. It gives no rights.", text()),
        "template": described("Of each rank's pod.", anything()),
        "resources": described("For the first container, by master, worker or a rank.", map_of(resources)),
        "port": described("On which ranks listen.", number(1, u16::MAX.into())),
        "flagLabels": described("Node labels whose values the ranks are told.", list_of(text())),
        "files": described("By name. They appear in $BERTH_FILES.", map_of(text())),
        "entrypoint": described("A script that the first container runs.", text()),
        "sidecars": described("From the platform's list.", list_of(text())),
        "manager": described("The name of a ManagerTemplate.", text()),
        "after": described("The Task that must succeed first.", text()),
        "slices": object(slices, &["epochs", "epochsEach", "checkpointPath", "summaryPath"]),
        "backoffLimit": described("How often all ranks start again after a failure; 0 by default.", count()),
        "cleanPodPolicy": {"type": "string", "enum": ["None", "Running", "All"], "description": "The pods to delete at the end; Running by default."},
        "activeDeadlineSeconds": described("How long it may have its nodes, in all.", count()),
        "ttlSecondsAfterFinished": count(),
        "suspend": flag,
        "stop": described("Ends it, and the Tasks that follow it.", flag.clone()),
    });
    let status = course(json!({
        "step": text(), "attempt": count(), "failures": count(), "preemptions": count(), "epochsDone": count(),
        "finishedAt": text(), "queuedAt": text(), "placedAt": text(), "notBefore": text(), "failedTries": count(),
        "hasManager": flag, "leaderUid": text(), "hasFollowed": flag, "firstPort": count(),
        "waitsFor": text(), "accelerator": text(), "cards": count(), "files": map_of(text()), "template": anything(), "account": text(),
        "hourlyPrice": text(), "cost": text(), "cluster": text(), "memberUid": text(), "heardUntil": text(),
    }));
    let columns = [
        ("Phase", "string", ".status.phase"),
        ("Reason", "string", ".status.reason"),
        ("Attempt", "integer", ".status.attempt"),
        ("User", "string", ".spec.user"),
        AGE,
    ];
    crd(Kind::Task, object(spec, &[]), status, &columns)
}

pub(super) fn manager_template() -> Value {
    let spec = json!({
        "template": described("Of the manager's pod.", anything()),
        "logFolder": {"type": "string", "pattern": "^/", "description": "On the node. Each Task gets a folder within it."},
        "flagLabels": described("Node labels whose values the manager and the ranks are told.", list_of(text())),
    });
    crd(Kind::ManagerTemplate, object(spec, &["template"]), object(json!({}), &[]), &[AGE])
}

pub(super) fn record() -> Value {
    let spec = json!({
        "kind": text(), "name": text(), "uid": text(), "user": text(), "workflow": text(), "workload": text(),
        "aliases": list_of(text()), "createdAt": text(), "spec": anything(),
    });
    let notice = json!({"id": text(), "topic": text(), "time": text(), "owners": list_of(text()), "message": text(), "delivery": text()});
    let status = course(json!({
        "labels": map_of(text()), "owners": map_of(list_of(text())), "pendingTooLongMs": {"type": "integer"},
        "deletedAt": text(), "notices": list_of(object(notice, &[])),
    }));
    let columns = [
        ("Kind", "string", ".spec.kind"),
        ("Job", "string", ".spec.name"),
        ("Phase", "string", ".status.phase"),
        AGE,
    ];
    crd(Kind::TaskRecord, object(spec, &[]), status, &columns)
}
