//! Draws a tenant's credit down. A Task's cost follows from its status, and the ledger remembers how
//! much of that it has, so nothing counts twice and a time without berth is made up for.

use std::collections::BTreeMap;

use berth_objects::json::text;
use berth_objects::{Decimal, Kind, Time};
use berth_policy_kinds::Tenant;
use berth_task_kinds::credit::{self, Billed, CreditLedger};
use berth_task_kinds::task::{Rank, Status};
use serde_json::Value;

use crate::stored::Stored;
use crate::{BackendError, TaskBackend};

pub(crate) const PERIOD_MS: u64 = 5000;
/// Far longer than a watch may lag.
const SETTLED_AFTER_MS: u64 = 3_600_000;

/// All that a Task's cost depends on.
#[derive(Clone, PartialEq)]
pub(crate) struct Bill {
    pub account: String,
    pub key: String,
    namespace: String,
    name: String,
    status: Status,
}

/// The Task's uid. Each revival has a bill of its own, as the ledger may have closed the last.
fn key_of(task: &Value) -> String {
    let uid = text(&task["metadata"]["uid"]);
    task["status"]["revivals"].as_u64().map_or(uid.clone(), |count| format!("{uid}/{count}"))
}

impl Bill {
    pub fn of(
        object: &Value,
        Status {
            account, step, attempt, ranks, hourly_price, cost, priced_ms, finished_at, ..
        }: Status,
    ) -> Option<Self> {
        let ranks = ranks.into_iter().map(|each| Rank {
            started_at: each.started_at,
            finished_at: each.finished_at,
            ..Default::default()
        });
        Some(Self {
            account: account?,
            key: key_of(object),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
            status: Status {
                step,
                attempt,
                ranks: ranks.filter(|each| each.started_at.is_some()).collect(),
                hourly_price,
                cost,
                priced_ms,
                finished_at,
                ..Status::default()
            },
        })
    }

    fn billed(&self, now: Time) -> Billed {
        let hourly = self.status.hourly_price.filter(|_| self.status.running_ms(now).is_some());
        Billed {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            cost: self.status.cost_at(now).unwrap_or_default(),
            hourly: hourly.unwrap_or_default(),
        }
    }
}

pub(crate) fn is_empty(backend: &dyn TaskBackend, tenant: &Tenant) -> Result<bool, BackendError> {
    let Some(credit) = tenant.credit else { return Ok(false) };
    Ok(Stored::<CreditLedger>::load(backend, Kind::CreditLedger, &tenant.name)?.content.spent
        >= credit)
}

pub(crate) struct Reading {
    /// What was spent before, and now.
    pub spent: [Decimal; 2],
    pub is_running: bool,
}

/// `bills` are the tenant's, by their keys.
pub(crate) fn read(
    backend: &dyn TaskBackend,
    tenant: &str,
    bills: &BTreeMap<String, Bill>,
) -> Result<Reading, BackendError> {
    let (mut stored, now) =
        (Stored::<CreditLedger>::load(backend, Kind::CreditLedger, tenant)?, backend.now());
    let old = stored.content.clone();
    let mut new = CreditLedger {
        spent: old.spent,
        tasks: BTreeMap::new(),
        metered_at: now,
        settled_before: old.settled_before.max(Time(now.0.saturating_sub(SETTLED_AFTER_MS))),
    };
    for (uid, bill) in bills {
        let (earlier, ended_before) =
            (old.tasks.get(uid), |time: Time| bill.status.finished_at.is_some_and(|at| at < time));
        if earlier.is_some() || !ended_before(old.settled_before) {
            // It may be less, once berth has seen when a rank really ended.
            let billed = bill.billed(now);
            new.spent = new.spent + billed.cost - earlier.map_or(Decimal::ZERO, |own| own.cost);
            new.tasks.extend((!ended_before(new.settled_before)).then(|| (uid.clone(), billed)));
        }
    }
    for (uid, billed) in old.tasks.iter().filter(|(uid, _)| !bills.contains_key(*uid)) {
        match backend.get(Kind::Task.into(), &billed.namespace, &billed.name)? {
            // This replica's watch has yet to show it.
            Some(task) if key_of(&task) == *uid => {
                drop(new.tasks.insert(uid.clone(), billed.clone()))
            }
            _ => {
                new.spent = new.spent
                    + credit::cost(billed.hourly, now.ms_since(old.metered_at).min(2 * PERIOD_MS))
            }
        }
    }
    let reading = Reading {
        spent: [old.spent, new.spent],
        is_running: new.tasks.values().any(|each| each.hourly > Decimal::ZERO),
    };
    if (new.spent, &new.tasks) != (old.spent, &old.tasks) {
        stored.replace(backend, new)?;
    }
    Ok(reading)
}
