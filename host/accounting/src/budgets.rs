//! How much of each tenant's budget for this period is spent.

use std::collections::HashMap;

use berth_engine::{PastUse, SpentBudget, Timestamp};
use berth_objects::Decimal;
use berth_policy_kinds::{Budget, Period, Tenants, WhenSpent};
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::Books;
use crate::ledger::date_of;

#[derive(Clone, Copy, Default)]
struct Spent {
    gpu_hours: f64,
    cost: f64,
}

/// Its first day, and that of the next.
fn period_at(period: Period, now: Timestamp) -> (Date, Date) {
    let today = date_of(now);
    let (first, length) = match period {
        Period::Day => (today, 1.day()),
        Period::Week => {
            (today.saturating_sub(today.weekday().to_monday_zero_offset().days()), 1.week())
        }
        Period::Month => (today.first_of_month(), 1.month()),
        Period::Quarter => {
            (today.first_of_month().saturating_sub(((today.month() - 1) % 3).months()), 3.months())
        }
    };
    (first, first.saturating_add(length))
}

/// When the next period of any tenant's budget begins.
pub fn next_renewal(tenants: &Tenants, now: Timestamp) -> Option<Timestamp> {
    let budgets = tenants.iter().filter_map(|tenant| tenant.budget.as_ref());
    let day = budgets.map(|budget| period_at(budget.period, now).1).min()?;
    day.to_zoned(TimeZone::UTC).ok()?.timestamp().as_millisecond().try_into().ok()
}

pub(crate) fn record_spending(
    past: &mut PastUse,
    books: &Books,
    tenants: &Tenants,
    now: Timestamp,
) {
    // By the first day that they count.
    let mut sums: HashMap<Date, Vec<Spent>> = HashMap::new();
    for (id, tenant) in tenants.iter().enumerate() {
        let Some(budget) = &tenant.budget else { continue };
        let (first, next) = period_at(budget.period, now);
        let Spent { gpu_hours, cost } =
            sums.entry(first).or_insert_with(|| spent_since(books, tenants, first))[id];
        let parts =
            [(budget.gpu_hours, gpu_hours, "GPU-hours"), (budget.credit, cost, "in credit")];
        let parts =
            parts.into_iter().filter_map(|(given, spent, unit): (Option<Decimal>, _, _)| {
                let all = given?.nearest_float();
                Some((if all > 0.0 { spent / all } else { 1.0 }, format!("{} {unit}", given?)))
            });
        let Some((part, amount)) = parts.max_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
        let history = past.tenants.entry(tenant.name.clone()).or_default();
        history.budget_percent = Some((100.0 * part) as u64);
        history.spent_budget =
            (part >= 1.0).then(|| consequence(budget, &tenant.name, &amount, next));
    }
}

fn consequence(budget: &Budget, tenant: &str, amount: &str, renewal: Date) -> SpentBudget {
    match budget.when_spent {
        WhenSpent::Demote => SpentBudget::Demotes,
        WhenSpent::Stop => SpentBudget::Stops(format!(
            "tenant {tenant} has spent its budget of {amount}, which is renewed on {renewal}"
        )),
    }
}

/// By id, for each tenant with all below it.
fn spent_since(books: &Books, tenants: &Tenants, first: Date) -> Vec<Spent> {
    let tree = tenants.tree();
    let mut sums = vec![Spent::default(); tree.branches().len()];
    for (_, ledger) in books.days().filter(|(day, _)| *day >= first) {
        for row in &ledger.rows {
            for id in ledger.path(row).filter_map(|name| tree.id_named(name)) {
                sums[id].gpu_hours += row.gpu_hours();
                sums[id].cost += row.cost;
            }
        }
    }
    sums
}
