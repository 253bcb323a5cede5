//! Rényi differential privacy: what a step of DP-SGD costs, and what a sum of such costs means.
//!
//! The cost is that of the Poisson-sampled Gaussian mechanism, from Mironov, Talwar and Zhang,
//! "Rényi Differential Privacy of the Sampled Gaussian Mechanism", 2019.

use std::collections::BTreeMap;
use std::f64::consts::{LN_2, PI, SQRT_2};
use std::sync::Arc;

use parking_lot::Mutex;

/// The series for an order that is no whole number has no end. It has settled once a term is this
/// far below the sum, as a natural logarithm.
const NEGLIGIBLE: f64 = 30.0;
const MAX_TERMS: u32 = 1000;
const MAX_CURVES_KEPT: usize = 1024;

/// The orders that a block can account at. Other accountants use the same.
pub fn orders() -> impl Iterator<Item = f64> {
    let tenths = (11..110).map(|count| f64::from(count) / 10.0);
    tenths.chain((11..64).chain([128, 256, 512, 1024]).map(f64::from))
}

/// What must be added to a Rényi divergence of this order to get an epsilon at this delta. From
/// Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy", 2020.
pub fn conversion(order: f64, delta: f64) -> f64 {
    ((-1.0 / order).ln_1p() - (delta * order).ln() / (order - 1.0)).max(0.0)
}

/// Of a mechanism that has this epsilon and no delta.
pub fn cost_of_epsilon(order: f64, epsilon: f64) -> f64 {
    epsilon.min(order * epsilon * epsilon / 2.0)
}

/// One step of DP-SGD.
#[derive(Clone, Copy, Debug)]
pub struct SgdStep {
    pub noise_multiplier: f64,
    pub sample_rate: f64,
}

impl SgdStep {
    /// Its Rényi divergence. It is infinite where it cannot be bounded.
    pub fn cost(self, order: f64) -> f64 {
        match orders().position(|known| known == order) {
            Some(at) => self.curve()[at],
            None => f64::INFINITY,
        }
    }

    /// The epsilon of so many steps alone, at the best order.
    pub fn epsilon(self, steps: u64, delta: f64) -> f64 {
        let curve = self.curve();
        let at_each_order = orders()
            .zip(curve.iter())
            .map(|(order, cost)| steps as f64 * cost + conversion(order, delta));
        at_each_order.fold(f64::INFINITY, f64::min)
    }

    /// The cost at each of the orders. It takes milliseconds, and a Task that waits is priced often.
    fn curve(self) -> Arc<[f64]> {
        static KEPT: Mutex<BTreeMap<[u64; 2], Arc<[f64]>>> = Mutex::new(BTreeMap::new());
        let key = [self.noise_multiplier, self.sample_rate].map(f64::to_bits);
        if let Some(curve) = KEPT.lock().get(&key) {
            return curve.clone();
        }
        let curve: Arc<[f64]> = orders().map(|order| self.divergence(order)).collect();
        let mut kept = KEPT.lock();
        if kept.len() >= MAX_CURVES_KEPT {
            kept.clear();
        }
        kept.insert(key, curve.clone());
        curve
    }

    fn divergence(self, order: f64) -> f64 {
        let log_moment = if self.sample_rate == 1.0 {
            self.log_gaussian_moment(order)
        } else if order.fract() == 0.0 {
            let terms = (0..=order as u32).map(f64::from);
            let terms = terms.map(|at| log_binomial(order, at) + self.log_weight(order, at));
            terms.fold(f64::NEG_INFINITY, log_sum)
        } else {
            self.log_fractional_moment(order)
        };
        if log_moment.is_nan() {
            return f64::INFINITY;
        }
        // Many steps multiply the rounding of one, so that must not be downwards.
        (log_moment.max(0.0) + 8.0 * f64::EPSILON) / (order - 1.0)
    }

    fn log_gaussian_moment(self, power: f64) -> f64 {
        power * (power - 1.0) / (2.0 * self.noise_multiplier.powi(2))
    }

    /// Of the term in which the example is sampled `power` times out of `order`.
    fn log_weight(self, order: f64, power: f64) -> f64 {
        power * self.sample_rate.ln()
            + (order - power) * (-self.sample_rate).ln_1p()
            + self.log_gaussian_moment(power)
    }

    /// The integral is split where both parts of the mixture are equally likely, and each side is
    /// a binomial series. Its terms come to alternate, so the sum of their sizes is an upper bound.
    fn log_fractional_moment(self, order: f64) -> f64 {
        let sigma = self.noise_multiplier;
        let split = sigma * sigma * (1.0 / self.sample_rate - 1.0).ln() + 0.5;
        let (mut sum, mut last) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
        for at in (0..MAX_TERMS).map(f64::from) {
            let below = self.log_weight(order, at) + log_upper_tail((at - split) / sigma);
            let above =
                self.log_weight(order, order - at) + log_upper_tail((split - order + at) / sigma);
            let term = log_binomial(order, at) + below.max(above);
            sum = log_sum(sum, log_binomial(order, at) + log_sum(below, above));
            if at > order && term < last && term < sum - NEGLIGIBLE {
                return sum;
            }
            last = term;
        }
        f64::INFINITY
    }
}

/// The logarithm of the sum of two numbers, from theirs.
fn log_sum(one: f64, other: f64) -> f64 {
    if one == f64::NEG_INFINITY {
        return other;
    }
    let (high, low) = if one > other { (one, other) } else { (other, one) };
    high + (low - high).exp().ln_1p()
}

/// Of the coefficient's size.
fn log_binomial(all: f64, chosen: f64) -> f64 {
    libm::lgamma(all + 1.0) - libm::lgamma(chosen + 1.0) - libm::lgamma(all - chosen + 1.0)
}

/// Of the chance that a standard normal variable is above this.
fn log_upper_tail(bound: f64) -> f64 {
    // `erfc` underflows soon after this, where the density over the bound is a close upper limit.
    const FAR: f64 = 35.0;
    if bound < FAR {
        libm::erfc(bound / SQRT_2).ln() - LN_2
    } else {
        -bound * bound / 2.0 - (bound * (2.0 * PI).sqrt()).ln()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The definition, integrated in small steps.
    fn integrated(
        SgdStep { noise_multiplier: sigma, sample_rate: rate }: SgdStep,
        order: f64,
    ) -> f64 {
        let width = sigma / 200.0;
        let points = (-4000..).map(|at| f64::from(at) * width);
        let terms = points.take_while(|z| *z < order + 20.0 * sigma).map(|z| {
            let log_ratio = (2.0 * z - 1.0) / (2.0 * sigma * sigma);
            let log_density = -z * z / (2.0 * sigma * sigma) - (sigma * (2.0 * PI).sqrt()).ln();
            order * log_sum((-rate).ln_1p(), rate.ln() + log_ratio) + log_density + width.ln()
        });
        terms.fold(f64::NEG_INFINITY, log_sum) / (order - 1.0)
    }

    #[test]
    fn no_cost_is_below_the_divergence_and_that_of_a_whole_order_equals_it() {
        for noise_multiplier in [0.5, 1.1, 4.0] {
            for sample_rate in [0.004, 0.1, 0.7] {
                let step = SgdStep { noise_multiplier, sample_rate };
                for order in [1.5, 2.0, 2.7, 6.3, 10.9, 32.0] {
                    let ratio = step.cost(order) / integrated(step, order);
                    let is_right = ratio > 0.999_99 && (order.fract() > 0.0 || ratio < 1.000_01);
                    assert!(is_right, "{step:?} at {order}: {ratio}");
                }
            }
        }
    }
}
