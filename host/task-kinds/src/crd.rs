//! The definitions of this crate's kinds.

use berth_objects::Kind;
use berth_objects::schema::{AGE, AnyObject, NoStatus, READY, crd, ledger_crd};
use serde_json::Value;

use crate::catalogue::{Accelerator, Algorithm, Dataset, Image, Stock};
use crate::member::{LogQuestion, Member, Overview};
use crate::privacy::{Budget, BudgetStatus};
use crate::task::{ManagerTemplate, Spec, Status};

pub fn all() -> Vec<Value> {
    let of_tasks = [
        ("Phase", "string", ".status.phase"),
        ("Reason", "string", ".status.reason"),
        ("Attempt", "integer", ".status.attempt"),
        ("User", "string", ".spec.user"),
        AGE,
    ];
    let of_accelerators = [
        ("Resource", "string", ".spec.resource"),
        ("Cards", "integer", ".status.cards"),
        ("Free", "integer", ".status.freeCards"),
        AGE,
    ];
    let of_software = [
        ("Short name", "string", ".spec.name"),
        ("Framework", "string", ".spec.framework"),
        ("Accelerator", "string", ".spec.accelerator"),
    ];
    let of_datasets = [("Path", "string", ".spec.mountPath"), AGE];
    let of_members = [
        ("Reachable", "boolean", ".status.reachable"),
        ("Message", "string", ".status.message"),
        AGE,
    ];
    vec![
        crd::<Spec, Status>(Kind::Task, &of_tasks),
        crd::<ManagerTemplate, NoStatus>(Kind::ManagerTemplate, &[AGE]),
        crd::<Accelerator, Stock>(Kind::Accelerator, &of_accelerators),
        crd::<Image, NoStatus>(Kind::Image, &of_software),
        crd::<Dataset, NoStatus>(Kind::Dataset, &of_datasets),
        crd::<Algorithm, NoStatus>(Kind::Algorithm, &of_software),
        crd::<Dataset, NoStatus>(Kind::TeamDataset, &of_datasets),
        crd::<Algorithm, NoStatus>(Kind::TeamAlgorithm, &of_software),
        crd::<Budget, BudgetStatus>(Kind::PrivacyBudget, &[READY, AGE]),
        ledger_crd(Kind::PrivacyLedger),
        ledger_crd(Kind::CreditLedger),
        crd::<Member, Overview>(Kind::MemberCluster, &of_members),
        crd::<LogQuestion, AnyObject>(Kind::LogRequest, &[AGE]),
    ]
}
