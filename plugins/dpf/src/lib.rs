//! Dominant Private-block Fairness, from Luo et al., "Privacy Budget Scheduling", OSDI 2021.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_sdk::{Balance, BudgetAmount, Context, Group, NoSettings, Order, Plugin, ranked};

pub struct Dpf;

impl Plugin for Dpf {
    type Settings = NoSettings;

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }
}

fn block(amount: &BudgetAmount) -> (&str, &str) {
    (&amount.budget, &amount.part)
}

impl Order for Dpf {
    /// Equal dominant shares go by the next greatest, and then by significance.
    fn order(&self, _: &Context, _: &str, waiting: &[Group], balances: &[Balance]) -> Vec<u32> {
        let totals = BTreeMap::from_iter(
            balances.iter().map(|each| ((block(&each.left), &each.left.unit), each.total)),
        );
        ranked(waiting, |group| {
            let mut by_block: BTreeMap<_, f64> = BTreeMap::new();
            for demand in group.demands.iter().filter(|each| each.value > 0.0) {
                let share = by_block.entry(block(demand)).or_default();
                *share = share
                    .max(demand.value / totals.get(&(block(demand), &demand.unit)).unwrap_or(&0.0));
            }
            let mut shares = Vec::from_iter(by_block.into_values());
            shares.sort_by(|a, b| b.total_cmp(a));
            (shares, Reverse(group.significance))
        })
    }
}

berth_sdk::export!(Dpf: Order);
