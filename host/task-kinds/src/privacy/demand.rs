//! What a Task asks of one block.

use std::collections::{BTreeMap, BTreeSet};

use berth_objects::{Decimal, FieldError, check_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::renyi::{self, SgdStep};
use super::{Loss, check_block_name};

const MAX_DEMANDS: usize = 256;
/// Each takes milliseconds to price.
const MAX_KINDS_OF_STEP: usize = 32;
const NOISE_MULTIPLIERS: std::ops::RangeInclusive<f64> = 0.1..=1000.0;
const SAMPLE_RATES: std::ops::RangeInclusive<f64> = 1e-9..=1.0;

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Demand {
    /// The name of a PrivacyBudget in the Task's namespace.
    budget: String,
    /// The name of a block in that PrivacyBudget.
    block: String,
    /// The epsilon that each attempt spends of the block. For DP-SGD, give noiseMultiplier,
    /// sampleRate and steps in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<Decimal>,
    /// The delta that each attempt spends of the block; 0 by default.
    #[serde(default)]
    pub delta: Decimal,
    /// For DP-SGD, the noise's standard deviation divided by the clipping norm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noise_multiplier: Option<f64>,
    /// For DP-SGD, the chance that one step samples a given example of the block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_rate: Option<f64>,
    /// For DP-SGD, the number of training steps in each attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<u32>,
    /// The slices that spend this amount, counted from 0; all by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    slices: Vec<u32>,
    /// Whether the Task trains or tests on the block; Train by default. The ranks get the entry in
    /// the BERTH_TRAIN_ or the BERTH_TEST_ variables accordingly.
    #[serde(default, rename = "use")]
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Purpose {
    #[default]
    Train,
    Test,
}

impl Demand {
    pub fn block(&self) -> &str {
        &self.block
    }

    /// By `budget/block`. A block that is named twice is charged twice.
    pub fn by_block(all: &[Self]) -> BTreeMap<String, Vec<&Self>> {
        let mut by_block = BTreeMap::<_, Vec<_>>::new();
        for each in all {
            by_block.entry(format!("{}/{}", each.budget, each.block)).or_default().push(each);
        }
        by_block
    }

    /// How many of these slices it is for.
    pub fn count_in(&self, slices: &std::ops::Range<u32>) -> u64 {
        if self.slices.is_empty() {
            return slices.len() as u64;
        }
        self.slices.iter().filter(|each| slices.contains(each)).count() as u64
    }

    pub fn is_for(&self, slice: u32) -> bool {
        self.slices.is_empty() || self.slices.contains(&slice)
    }

    /// Its step of DP-SGD and how many an attempt takes, if it names them.
    pub fn training(&self) -> Option<(SgdStep, u32)> {
        let step =
            SgdStep { noise_multiplier: self.noise_multiplier?, sample_rate: self.sample_rate? };
        Some((step, self.steps?))
    }

    /// On a block whose epsilons and deltas add up. An error follows the block's name.
    pub(super) fn basic_cost(&self) -> Result<Loss, &'static str> {
        let epsilon = match self.training() {
            None => self.epsilon.unwrap_or_default(),
            Some(_) if self.delta == Decimal::ZERO => {
                return Err("adds up epsilons and deltas, so give a delta beside the noise");
            }
            Some((step, steps)) => {
                Decimal::at_least(step.epsilon(steps.into(), self.delta.nearest_float()))
            }
        };
        Ok(Loss { epsilon, delta: self.delta })
    }

    /// On a block that accounts at this Rényi order. Its delta is spent once, for all demands.
    pub(super) fn renyi_cost(&self, order: f64) -> Result<Loss, &'static str> {
        let divergence = match self.training() {
            Some((step, steps)) => f64::from(steps) * step.cost(order),
            None if self.delta > Decimal::ZERO => {
                return Err(
                    "has Renyi accounting, so give either the noise, rate and steps, or an epsilon without a delta",
                );
            }
            None => renyi::cost_of_epsilon(order, self.epsilon.unwrap_or_default().nearest_float()),
        };
        Ok(Loss { epsilon: Decimal::at_least(divergence), delta: Decimal::ZERO })
    }

    /// `slices` is how many the Task has, if it has any.
    pub(crate) fn check_all(all: &[Self], slices: Option<u32>) -> Result<(), FieldError> {
        if all.len() > MAX_DEMANDS {
            return Err(FieldError::new("privacy", format!("name at most {MAX_DEMANDS} blocks")));
        }
        let kinds_of_step = all
            .iter()
            .filter_map(Self::training)
            .map(|(step, _)| (step.noise_multiplier.to_bits(), step.sample_rate.to_bits()));
        if BTreeSet::from_iter(kinds_of_step).len() > MAX_KINDS_OF_STEP {
            let problem =
                format!("use at most {MAX_KINDS_OF_STEP} pairs of noiseMultiplier and sampleRate");
            return Err(FieldError::new("privacy", problem));
        }
        for (at, each) in all.iter().enumerate() {
            each.check(&format!("privacy[{at}]"), slices)?;
        }
        Ok(())
    }

    fn check(&self, path: &str, slices: Option<u32>) -> Result<(), FieldError> {
        check_name(&format!("{path}.budget"), &self.budget)?;
        check_block_name(&format!("{path}.block"), &self.block)?;
        Loss { epsilon: self.epsilon.unwrap_or_default(), delta: self.delta }.check(path)?;
        let wrong =
            |field: &str, problem: &str| Err(FieldError::new(format!("{path}.{field}"), problem));
        let names_training =
            self.noise_multiplier.is_some() || self.sample_rate.is_some() || self.steps.is_some();
        match (self.epsilon, self.training()) {
            (Some(_), _) if names_training => {
                return wrong("epsilon", "berth works it out from the noise, so leave it out");
            }
            (None, None) => {
                return wrong(
                    "epsilon",
                    "give it, or all of noiseMultiplier, sampleRate and steps",
                );
            }
            (_, Some((step, _))) if !NOISE_MULTIPLIERS.contains(&step.noise_multiplier) => {
                return wrong("noiseMultiplier", "must be from 0.1 to 1000");
            }
            (_, Some((step, _))) if !SAMPLE_RATES.contains(&step.sample_rate) => {
                return wrong(
                    "sampleRate",
                    "must be from 1e-9 to 1: the batch over the block's size",
                );
            }
            (_, Some((_, 0))) => return wrong("steps", "must be at least 1"),
            _ => {}
        }
        match (self.slices.iter().max(), slices) {
            (Some(_), None) => {
                wrong("slices", "the Task has no slices; set spec.slices, or leave this out")
            }
            (Some(last), Some(count)) if *last >= count => {
                wrong("slices", &format!("the Task's slices are numbered from 0 to {}", count - 1))
            }
            _ if BTreeSet::from_iter(&self.slices).len() < self.slices.len() => {
                wrong("slices", "name each slice once")
            }
            _ => Ok(()),
        }
    }
}
