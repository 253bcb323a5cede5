//! A ledger beside its budgets at one moment: what is left, and who can be paid for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use berth_objects::{Condition, Time};
use schemars::JsonSchema;
use serde::Serialize;

use super::standing::{Quote, conversion_of};
use super::{Budgets, Charge, Demand, Loss, Losses, PrivacyLedger, Standing, State, add_to};
use crate::task::Task;

const MAX_SPENDERS_SHOWN: usize = 20;
/// Of a whole budget's status.
const MAX_SPENDER_ROWS: usize = 4000;
const CONVERSION: &str = "Renyi conversion";

pub struct Books<'a> {
    budgets: &'a Budgets,
    /// By `budget/block`.
    pub blocks: BTreeMap<String, Standing>,
    pub next_unlock: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ChargeDecision {
    Fits,
    Waits(String),
    /// There is no such budget or block.
    Unknown(String),
    Never(String),
}

impl<'a> Books<'a> {
    pub fn new(ledger: &PrivacyLedger, budgets: &'a Budgets, now: Time) -> Self {
        let mut books = Self { budgets, blocks: BTreeMap::new(), next_unlock: None };
        for (name, budget) in
            budgets.iter().filter_map(|(name, budget)| Some((name, budget.as_ref().ok()?)))
        {
            let steps = budget.unlock.as_ref().map_or(1, |own| u64::from(own.steps));
            for block in &budget.blocks {
                let key = format!("{name}/{}", block.name);
                let account = ledger.blocks.get(&key).cloned().unwrap_or_default();
                let start = block.from.or(account.since).unwrap_or(now);
                let (taken, next) = match budget.unlock.as_ref().map(|own| own.every_ms()) {
                    _ if start > now => (0, Some(start)),
                    None => (1, None),
                    Some(None) => (account.arrivals.into(), None),
                    Some(Some(every)) => {
                        let taken = now.ms_since(start) / every + 1;
                        (taken, (taken < steps).then(|| start.plus(every.saturating_mul(taken))))
                    }
                };
                books.next_unlock = books.next_unlock.into_iter().chain(next).min();
                let mut standing = Standing::new(block, (taken.min(steps), steps));
                standing.spent =
                    account.earlier.values().fold(Loss::default(), |sum, each| sum + *each);
                standing.spenders = account.earlier;
                (standing.terms, standing.are_terms_spent) =
                    (account.renyi, account.renyi.is_some());
                books.blocks.insert(key, standing);
            }
        }
        for charge in &ledger.charges {
            books.enter(charge);
        }
        books
    }

    pub(super) fn enter(&mut self, Charge { task, user, state, blocks, renyi, .. }: &Charge) {
        let spender = if user.is_empty() { task.clone() } else { format!("{task} ({user})") };
        for (key, loss) in blocks.iter().filter(|_| *state != State::Returned) {
            let Some(block) = self.blocks.get_mut(key) else { continue };
            let sum = if *state == State::Spent { &mut block.spent } else { &mut block.held };
            *sum = *sum + *loss;
            add_to(&mut block.spenders, &spender, *loss);
            if let Some(terms) = renyi.get(key) {
                block.terms = Some(*terms);
                block.are_terms_spent |= *state == State::Spent;
            }
        }
    }

    /// On its next attempt. One that could not pay for all its slices should spend nothing on the next.
    pub fn verdict(&self, task: &Task, epochs_done: u32) -> ChargeDecision {
        let slices = task.spec.slices_from(epochs_done);
        let mut verdict = ChargeDecision::Fits;
        for (key, demands) in Demand::by_block(&task.spec.privacy) {
            if demands.iter().all(|each| each.count_in(&slices) == 0) {
                continue;
            }
            let is_next = is_for_slice(&demands, slices.start);
            let Some(block) = self.blocks.get(&key) else {
                // A later slice's block may yet be added.
                if is_next { return self.absence(&key) } else { continue }
            };
            if let Some(why) = hopeless(&key, block, &demands, &slices) {
                return ChargeDecision::Never(why);
            }
            if is_next && let Some(why) = obstacle(&key, block, &demands, &slices) {
                verdict = ChargeDecision::Waits(why);
            }
        }
        verdict
    }

    /// For each block that a Task's next attempt reads.
    pub(super) fn quotes(&self, task: &Task, epochs_done: u32) -> BTreeMap<String, Quote> {
        let slices = task.spec.slices_from(epochs_done);
        let mut quotes = BTreeMap::new();
        for (key, demands) in Demand::by_block(&task.spec.privacy) {
            if let Some(block) = self.blocks.get(&key)
                && is_for_slice(&demands, slices.start)
                && let Ok(quote) = block.quote(&demands, &slices, block.terms)
            {
                quotes.insert(key, quote);
            }
        }
        quotes
    }

    /// Of a Task's next attempt.
    pub fn cost(&self, task: &Task, epochs_done: u32) -> Losses {
        let quotes = self.quotes(task, epochs_done).into_iter();
        quotes.map(|(key, quote)| (key, quote.next_attempt)).collect()
    }

    /// Whether its blocks are still there, and still hold all that is charged to them.
    pub fn covers(&self, charge: &Charge) -> bool {
        charge.blocks.keys().all(|key| match self.blocks.get(key) {
            Some(block) => {
                (block.spent + block.held + conversion_of(block.terms)).fits_in(block.total)
            }
            None => false,
        })
    }

    fn absence(&self, key: &str) -> ChargeDecision {
        let (budget, block) = key.split_once('/').unwrap_or_default();
        match self.budgets.get(budget) {
            None => ChargeDecision::Unknown(format!("its namespace has no PrivacyBudget {budget}")),
            Some(Ok(_)) => ChargeDecision::Unknown(format!(
                "PrivacyBudget {budget} has no block {block}; `berth get budgets` lists them"
            )),
            Some(Err(error)) => {
                ChargeDecision::Waits(format!("PrivacyBudget {budget} is not valid: {error}"))
            }
        }
    }

    /// A budget's `status`, which is a public interface.
    pub fn status(&self, name: &str) -> BudgetStatus {
        let (blocks, ready) = match self.budgets.get(name) {
            Some(Err(error)) => (&[][..], Condition::not_ready("InvalidSpec", error)),
            found => (
                found.into_iter().flatten().next().map_or(&[][..], |own| &own.blocks),
                Condition::ready("InForce"),
            ),
        };
        let shown = MAX_SPENDERS_SHOWN.min(MAX_SPENDER_ROWS / blocks.len().max(1));
        let row = |block: &super::Block| {
            let own = &self.blocks[&format!("{name}/{}", block.name)];
            let mut spenders =
                Vec::from_iter(own.spenders.iter().map(|(who, loss)| (who.as_str(), *loss)));
            spenders.extend(own.terms.map(|terms| (CONVERSION, terms.conversion)));
            spenders.sort_by_key(|(_, loss)| Reverse(loss.epsilon));
            let others = spenders
                .drain(shown.min(spenders.len())..)
                .map(|(_, loss)| loss)
                .reduce(|sum, each| sum + each);
            let spenders = spenders.into_iter().chain(others.map(|loss| ("others", loss)));
            BlockStatus {
                name: block.name.clone(),
                left: own.left(),
                locked: own.locked(),
                held: own.held + conversion_of(own.terms) - conversion_of(own.spent_terms()),
                spent: own.spent + conversion_of(own.spent_terms()),
                order: own.terms.map(|terms| terms.order),
                spenders: spenders
                    .map(|(name, loss)| Spender { name: name.into(), loss })
                    .collect(),
            }
        };
        BudgetStatus { blocks: blocks.iter().map(row).collect(), conditions: vec![ready] }
    }
}

fn is_for_slice(demands: &[&Demand], slice: u32) -> bool {
    demands.iter().any(|each| each.is_for(slice))
}

/// Why the block could not pay for these slices, even if all that is held came back.
fn hopeless(
    key: &str,
    block: &Standing,
    demands: &[&Demand],
    slices: &Range<u32>,
) -> Option<String> {
    let quote = match block.quote(demands, slices, block.spent_terms()) {
        Ok(quote) => quote,
        Err(problem) => return Some(format!("block {key} {problem}")),
    };
    let paid = conversion_of(block.spent_terms());
    let needed = quote.all_slices + conversion_of(quote.terms) - paid;
    let unspent = block.total - block.spent - paid;
    // A delta that is lowered below the conversion's leaves nothing that the block could promise.
    if !paid.fits_in(block.total) {
        return Some(format!(
            "block {key} is lowered below its Renyi conversion, which took {paid}"
        ));
    }
    if needed.fits_in(unspent) {
        return None;
    }
    let all = match slices.len() {
        1 => String::new(),
        count => format!(" for its {count} slices"),
    };
    let order = quote.terms.map_or(String::new(), |own| format!(" at Renyi order {}", own.order));
    Some(format!("it needs {needed} of block {key}{all}{order}, and only {unspent} are unspent"))
}

/// Why the block cannot pay for the first of these slices now.
fn obstacle(
    key: &str,
    block: &Standing,
    demands: &[&Demand],
    slices: &Range<u32>,
) -> Option<String> {
    let is_free = |quote: &Quote| {
        let unspent = block.total - block.spent - conversion_of(quote.terms);
        !block.is_changing_over()
            && quote.all_slices.fits_in(unspent)
            && quote.next_attempt.fits_in(unspent - block.held)
    };
    match block.quote(demands, slices, block.terms).ok().filter(is_free) {
        None => Some(format!(
            "the rest of block {key} is held for Tasks that have not started; `berth get budgets` names them"
        )),
        Some(quote) if !quote.next_attempt.fits_in(block.left_under(quote.terms)) => {
            Some(format!("it waits for more of block {key} to unlock"))
        }
        Some(_) => None,
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct BudgetStatus {
    /// How much of each block is left, locked, held and spent.
    blocks: Vec<BlockStatus>,
    /// The Ready condition says whether the budget is in force, and if not, why.
    conditions: Vec<Condition>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct BlockStatus {
    name: String,
    /// The epsilon and delta that can be charged now.
    left: Loss,
    /// The epsilon and delta that are not yet unlocked.
    locked: Loss,
    /// The epsilon and delta that are charged to Tasks that have not started.
    held: Loss,
    /// The epsilon and delta that are charged to Tasks that have started.
    spent: Loss,
    /// The order of the block's Renyi accounting, once the block has been charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    order: Option<f64>,
    /// Who was charged for the block, greatest epsilon first. The smallest charges may be added up
    /// as `others`.
    spenders: Vec<Spender>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Spender {
    name: String,
    #[serde(flatten)]
    loss: Loss,
}
