//! `PrivacyBudget`, and what a Task asks of one.
//!
//! On every block the charges add up. Under basic composition a charge is an epsilon and a delta.
//! Under Rényi accounting it is a divergence at the block's one order, and the block is charged once
//! more for turning their sum into an epsilon and a delta.

mod books;
mod demand;
mod ledger;
pub mod renyi;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Add, Sub};

use berth_objects::json::{push, text};
use berth_objects::{Decimal, FieldError, Time, decode, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::books::{Books, BudgetStatus, ChargeDecision};
pub use self::demand::{Demand, Purpose};
pub use self::ledger::{Applicant, Charge, PrivacyLedger, State};
pub use self::standing::{RenyiTerms, Standing};

/// A charged rank's label, and the name of its scheduling gate and its finalizer.
pub const MARK: &str = "berth.dev/privacy";

const MAX_BLOCKS: usize = 2000;
const MOST: Loss = Loss { epsilon: Decimal::whole(1_000_000), delta: Decimal::whole(1) };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Loss {
    pub epsilon: Decimal,
    pub delta: Decimal,
}

/// By `budget/block`.
pub type Losses = BTreeMap<String, Loss>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["blocks"]))]
pub struct Budget {
    /// The blocks of data, each with a privacy budget of its own. No person's data should be in two
    /// blocks.
    #[serde(default)]
    blocks: Vec<Block>,
    /// Unlocks each block in equal steps, so that the first Tasks cannot spend all of it. By
    /// default a block is unlocked all at once.
    unlock: Option<Unlock>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Block {
    /// The name by which Tasks ask for the block.
    name: String,
    /// The total epsilon that may ever be spent of the block.
    epsilon: Decimal,
    /// The total delta that may ever be spent of the block; 0 by default.
    #[serde(default)]
    delta: Decimal,
    /// The time until which the whole block is locked; by default, when berth first sees it.
    from: Option<Time>,
    /// How the block's charges add up. Basic, the default, sums epsilons and deltas, and Renyi sums
    /// Renyi divergences, which pays for more training with DP-SGD.
    #[serde(default)]
    accounting: Accounting,
    /// The order at which Renyi accounting sums divergences; by default the best one for the
    /// block's first charge.
    order: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
enum Accounting {
    #[default]
    Basic,
    #[serde(alias = "Rényi")]
    Renyi,
}

/// In equal steps: one after each `every`, or without that one for each Task that asks.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Unlock {
    /// The number of equal steps in which a block is unlocked.
    #[schemars(range(min = 1))]
    steps: u32,
    /// The time between two steps, such as 1d. Without it, each Task that asks for a block unlocks
    /// a step.
    every: Option<String>,
}

/// One namespace's, by name.
pub type Budgets = BTreeMap<String, Result<Budget, FieldError>>;

impl Loss {
    fn map(self, other: Self, join: fn(Decimal, Decimal) -> Decimal) -> Self {
        Self { epsilon: join(self.epsilon, other.epsilon), delta: join(self.delta, other.delta) }
    }

    fn scaled(self, numerator: u64, denominator: u64) -> Self {
        let [epsilon, delta] =
            [self.epsilon, self.delta].map(|own| own.scaled(numerator, denominator));
        Self { epsilon, delta }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.epsilon <= room.epsilon && self.delta <= room.delta
    }

    fn check(self, path: &str) -> Result<(), FieldError> {
        let problem =
            format!("epsilon must be at most {}, and delta at most {}", MOST.epsilon, MOST.delta);
        self.fits_in(MOST).then_some(()).ok_or_else(|| FieldError::new(path, problem))
    }
}

impl Add for Loss {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.map(other, Add::add)
    }
}

impl Sub for Loss {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.map(other, Sub::sub)
    }
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "epsilon {} and delta {}", self.epsilon, self.delta)
    }
}

fn add_to(all: &mut Losses, key: &str, more: Loss) {
    let sum = all.entry(key.to_owned()).or_default();
    *sum = *sum + more;
}

/// It goes into lists with commas, and keys with slashes.
fn check_block_name(path: &str, name: &str) -> Result<(), FieldError> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
    let problem = format!(
        "{name:.70?} is not a block's name; use up to 63 letters, digits, '-', '_', '.' and ':'"
    );
    (is_plain && (1..=63).contains(&name.len()))
        .then_some(())
        .ok_or_else(|| FieldError::new(path, problem))
}

impl Block {
    fn total(&self) -> Loss {
        Loss { epsilon: self.epsilon, delta: self.delta }
    }

    fn check(&self, path: &str) -> Result<(), FieldError> {
        check_block_name(&format!("{path}.name"), &self.name)?;
        self.total().check(path)?;
        let (field, problem) = match (self.accounting, self.order) {
            (Accounting::Basic, Some(_)) => ("order", "it is only for `accounting: Renyi`"),
            (Accounting::Renyi, _) if self.delta == Decimal::ZERO => {
                ("delta", "Renyi accounting needs one above 0, such as 1e-5")
            }
            (_, Some(order)) if renyi::orders().all(|known| known != order) => (
                "order",
                "write a tenth from 1.1 to 10.9, a whole number up to 63, or 128, 256, 512 or 1024",
            ),
            _ => return Ok(()),
        };
        Err(FieldError::new(format!("{path}.{field}"), problem))
    }
}

impl Unlock {
    fn every_ms(&self) -> Option<u64> {
        duration(self.every.as_ref()?).ok().filter(|ms| *ms >= 1000)
    }
}

impl Budget {
    pub fn parse(object: &Value) -> Result<Self, FieldError> {
        let own: Self = decode(&object["spec"]).map_err(|error| error.under("spec"))?;
        if own
            .unlock
            .iter()
            .any(|each| each.steps == 0 || each.every.is_some() != each.every_ms().is_some())
        {
            return Err(FieldError::new(
                "spec.unlock",
                "steps must be at least 1, and every a time of at least 1s, like 12h",
            ));
        }
        let mut names = BTreeSet::new();
        for (at, block) in own.blocks.iter().enumerate() {
            let path = format!("spec.blocks[{at}]");
            block.check(&path)?;
            if at >= MAX_BLOCKS {
                return Err(FieldError::new(
                    path,
                    format!("a budget has {MAX_BLOCKS} blocks at most"),
                ));
            } else if !names.insert(&block.name) {
                return Err(FieldError::new(path, "two blocks have this name"));
            }
        }
        Ok(own)
    }

    pub fn parse_all(objects: &[Value]) -> Budgets {
        objects.iter().map(|each| (text(&each["metadata"]["name"]), Self::parse(each))).collect()
    }
}

/// The gate keeps a rank from starting until the ledger knows its pod. The finalizer keeps the pod
/// until the ledger knows whether it started.
pub fn mark(pod: &mut Value) {
    pod["metadata"]["labels"][MARK] = "true".into();
    push(&mut pod["metadata"]["finalizers"], MARK.into());
    push(&mut pod["spec"]["schedulingGates"], json!({"name": MARK}));
}
