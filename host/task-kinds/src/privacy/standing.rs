//! One block at one moment, and what a Task's demands would cost on it.

use std::ops::Range;

use berth_objects::Decimal;
use serde::{Deserialize, Serialize};

use super::{Accounting, Block, Demand, Loss, Losses, renyi};

/// A Rényi filter is valid under adaptive requests only at an order that is fixed before the data
/// is read. So a block's first charge sets these for good.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct RenyiTerms {
    pub order: f64,
    /// What turns the sum of the divergences into an epsilon and a delta.
    pub conversion: Loss,
}

#[derive(Debug)]
pub struct Standing {
    pub total: Loss,
    accounting: Accounting,
    /// The platform's choice.
    order: Option<f64>,
    /// So many steps are unlocked, out of so many.
    unlocked_steps: (u64, u64),
    /// These two are without the conversion.
    pub(super) spent: Loss,
    /// Charged to Tasks that have not started.
    pub(super) held: Loss,
    /// Of both, by who it is.
    pub(super) spenders: Losses,
    pub(super) terms: Option<RenyiTerms>,
    /// Until a charge under them is spent, the terms lapse if all such charges are returned.
    pub(super) are_terms_spent: bool,
}

/// What demands would cost.
pub(super) struct Quote {
    pub next_attempt: Loss,
    pub all_slices: Loss,
    pub terms: Option<RenyiTerms>,
}

pub(super) fn conversion_of(terms: Option<RenyiTerms>) -> Loss {
    terms.map_or(Loss::default(), |own| own.conversion)
}

impl Standing {
    pub(super) fn new(block: &Block, unlocked_steps: (u64, u64)) -> Self {
        Self {
            total: block.total(),
            accounting: block.accounting,
            order: block.order,
            unlocked_steps,
            spent: Loss::default(),
            held: Loss::default(),
            spenders: Losses::new(),
            terms: None,
            are_terms_spent: false,
        }
    }

    /// What may be charged now.
    pub fn left(&self) -> Loss {
        self.left_under(self.terms)
    }

    /// The conversion comes off the top, and the rest unlocks in steps.
    pub(super) fn left_under(&self, terms: Option<RenyiTerms>) -> Loss {
        self.unlocked_under(terms) - self.spent - self.held
    }

    fn unlocked_under(&self, terms: Option<RenyiTerms>) -> Loss {
        let (taken, steps) = self.unlocked_steps;
        (self.total - conversion_of(terms)).scaled(taken, steps)
    }

    pub(super) fn locked(&self) -> Loss {
        self.total - conversion_of(self.terms) - self.unlocked_under(self.terms)
    }

    pub(super) fn spent_terms(&self) -> Option<RenyiTerms> {
        self.terms.filter(|_| self.are_terms_spent)
    }

    /// Whether charges under the basic rule are still open on a block that has changed its rule.
    pub(super) fn is_changing_over(&self) -> bool {
        self.accounting == Accounting::Renyi && self.terms.is_none() && self.held != Loss::default()
    }

    /// Under the given terms, or else under those that the block would take for these demands.
    /// `slices` are those that remain. An error follows the block's name.
    pub(super) fn quote(
        &self,
        demands: &[&Demand],
        slices: &Range<u32>,
        terms: Option<RenyiTerms>,
    ) -> Result<Quote, &'static str> {
        if terms.is_some() || self.accounting == Accounting::Basic {
            return price(demands, slices, terms);
        }
        let unspent = self.total - self.spent;
        if unspent.delta == Decimal::ZERO {
            return Err("has spent all its delta, and Renyi accounting needs some");
        }
        let mut best: Option<((bool, f64), Quote)> = None;
        for order in renyi::orders().filter(|each| self.order.is_none_or(|own| own == *each)) {
            let epsilon =
                Decimal::at_least(renyi::conversion(order, unspent.delta.nearest_float()));
            let conversion = Loss { epsilon, delta: unspent.delta };
            let quote = price(demands, slices, Some(RenyiTerms { order, conversion }))?;
            let merit = merit(&quote, demands, unspent);
            if best.as_ref().is_none_or(|(highest, _)| merit > *highest) {
                best = Some((merit, quote));
            }
        }
        best.map(|(_, quote)| quote).ok_or("has no order that berth knows")
    }
}

fn price(
    demands: &[&Demand],
    slices: &Range<u32>,
    terms: Option<RenyiTerms>,
) -> Result<Quote, &'static str> {
    let mut quote = Quote { next_attempt: Loss::default(), all_slices: Loss::default(), terms };
    for demand in demands {
        let cost = match terms {
            Some(RenyiTerms { order, .. }) => demand.renyi_cost(order)?,
            None => demand.basic_cost()?,
        };
        if demand.is_for(slices.start) {
            quote.next_attempt = quote.next_attempt + cost;
        }
        quote.all_slices = quote.all_slices + cost.scaled(demand.count_in(slices), 1);
    }
    Ok(quote)
}

/// Whether the demands fit at this order, and then how often. Of those that do not fit, the best is
/// the one that misses by least.
fn merit(quote: &Quote, demands: &[&Demand], unspent: Loss) -> (bool, f64) {
    let room = (unspent - conversion_of(quote.terms)).epsilon.nearest_float();
    let needed = quote.all_slices + conversion_of(quote.terms);
    if !needed.fits_in(unspent) {
        return (false, -needed.epsilon.nearest_float());
    }
    // A plain epsilon costs the same at all high orders, at which no training could follow it. So
    // it is taken for a Gaussian mechanism here, whose cost grows with the order.
    let is_training = demands.iter().any(|each| each.steps.is_some());
    let order = quote.terms.map_or(1.0, |own| own.order);
    (true, room / if is_training { quote.all_slices.epsilon.nearest_float() } else { order })
}
