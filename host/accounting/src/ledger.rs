//! `UsageLedger`: one day's allocated resource-hours, or the mean use of the recent past.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use berth_engine::{Amounts, GPU_RESOURCE, TenantTree, Timestamp};
use berth_objects::{API_VERSION, FieldError, Kind, Time, decode, is_in_thousandths};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Stands for the users, and then the tenants, that a ledger has no more rows for.
const OTHERS: &str = "(others)";
/// These keep a ledger well under the size of one object.
const MAX_ROWS_WITH_USERS: usize = 2000;
const MAX_ROWS: usize = 3000;
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Ledger {
    /// All that was allocated before this is in it, or in an earlier day's.
    pub through: Time,
    /// Each tenant's parent on that day, so that a later change of the tree changes no bill or budget.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parents: BTreeMap<String, String>,
    /// In order of their payers.
    #[serde(default)]
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct Payer {
    pub tenant: String,
    pub user: String,
    /// Empty on a node of no flavor.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub flavor: String,
}

/// Amounts are in cores, GiB and devices.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Row {
    #[serde(flatten)]
    pub payer: Payer,
    /// By resource: the amount times hours, or in the ledger of the recent past, the mean amount.
    pub allocated: BTreeMap<String, f64>,
    pub cost: f64,
    /// By resource, for the pods and times that Prometheus had figures for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measured: BTreeMap<String, Measured>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Measured {
    pub used: f64,
    pub allocated: f64,
}

/// How many of the engine's units make one of a ledger's.
pub(crate) fn unit_of(resource: &str) -> f64 {
    match resource {
        "memory" => GIB,
        _ if is_in_thousandths(resource) => 1000.0,
        _ => 1.0,
    }
}

pub(crate) fn date_of(time: Timestamp) -> Date {
    let instant = jiff::Timestamp::from_millisecond(time as i64).unwrap_or(jiff::Timestamp::MAX);
    TimeZone::UTC.to_datetime(instant).date()
}

impl Row {
    pub fn gpu_hours(&self) -> f64 {
        self.allocated.get(GPU_RESOURCE).copied().unwrap_or(0.0)
    }

    pub fn add(&mut self, other: &Self) {
        for (resource, amount) in &other.allocated {
            *self.allocated.entry(resource.clone()).or_default() += amount;
        }
        for (resource, more) in &other.measured {
            let own = self.measured.entry(resource.clone()).or_default();
            own.used += more.used;
            own.allocated += more.allocated;
        }
        self.cost += other.cost;
    }

    /// In the engine's units.
    pub(crate) fn amounts(&self) -> Amounts {
        let amounts = self.allocated.iter();
        amounts.map(|(name, own)| (name.as_str(), (own * unit_of(name)).round() as u128)).collect()
    }
}

impl Ledger {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let mut ledger: Self = decode(&object["status"]).map_err(|error| error.under("status"))?;
        ledger.rows.sort_by(|a, b| a.payer.cmp(&b.payer));
        Ok(ledger)
    }

    pub fn to_object(&self, name: &str) -> Value {
        json!({"apiVersion": API_VERSION, "kind": Kind::UsageLedger.name(), "metadata": {"name": name}, "status": self})
    }

    /// A row's tenant, and all above it.
    pub fn path<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a String> {
        // Two changes of the tree in one day can leave a cycle.
        let mut seen = BTreeSet::new();
        successors(Some(&row.payer.tenant), |name| self.parents.get(*name))
            .take_while(move |name| seen.insert(*name))
    }

    pub(crate) fn note_parents(&mut self, tree: &TenantTree) {
        let payers = self.rows.iter().filter_map(|row| tree.id_named(&row.payer.tenant));
        for branch in payers.flat_map(|id| tree.path(id)).map(|id| tree.branch(id)) {
            // One whose parent has been deleted keeps it for the day.
            if let Some(parent) = branch.parent {
                self.parents
                    .insert(branch.tenant.name.clone(), tree.branch(parent).tenant.name.clone());
            }
        }
    }

    pub(crate) fn add(&mut self, row: &Row) {
        let mut payer = row.payer.clone();
        let find = |payer: &Payer| self.rows.binary_search_by(|own| own.payer.cmp(payer));
        if find(&payer).is_err() && self.rows.len() >= MAX_ROWS_WITH_USERS {
            payer.user = OTHERS.into();
        }
        if find(&payer).is_err() && self.rows.len() >= MAX_ROWS {
            (payer.tenant, payer.flavor) = (OTHERS.into(), String::new());
        }
        let at = find(&payer).unwrap_or_else(|at| {
            self.rows.insert(at, Row { payer, ..Row::default() });
            at
        });
        self.rows[at].add(row);
    }
}
