//! The diagonal of a sample's Hessian, for when there are too many columns to factor.

use super::LinearObjective;
use super::preconditioner::Factor;
use crate::engine::cpu::Moments;
use crate::problem::vector::{add_scaled, assign, combined, dot, from_fn};

/// The sample's own centres of the columns. Around them, the intercept is independent of the slopes.
pub(super) struct SampleCentres {
    pub means: Vec<f64>,
    /// The curvature along the intercept.
    weight: f64,
}

impl SampleCentres {
    /// The centring, and each column's weighted sum of squares around its centre.
    pub fn of(objective: &LinearObjective<'_, '_>, Moments { sums, squares }: Moments) -> (Self, Vec<f64>) {
        let (columns, map) = (sums.len() - 1, &objective.coordinates);
        let weight = squares[columns].max(f64::MIN_POSITIVE);
        let mean = |j: usize| if map.is_active(j) && map.is_active(columns) { sums[j] / weight } else { 0.0 };
        let means = from_fn(columns, mean);
        let spread = |j: usize| (squares[j] - means[j] * sums[j]).max(1e-9 * squares[j]);
        let spreads = from_fn(columns, spread);
        (Self { means, weight }, spreads)
    }

    /// Before a solve: turns one output's `gradient` into that by the slopes of the centred columns, which it returns.
    pub fn centre<'g>(&self, gradient: &'g mut [f64]) -> &'g mut [f64] {
        let (intercept, slopes) = gradient.split_last_mut().expect("the intercept is last");
        add_scaled(slopes, -*intercept, &self.means);
        slopes
    }

    /// After the solve for the slopes: solves for the intercept.
    pub fn solve_intercept(&self, vector: &mut [f64]) {
        let (intercept, slopes) = vector.split_last_mut().expect("the intercept is last");
        *intercept = *intercept / self.weight - dot(&self.means, slopes);
    }
}

pub(super) struct Diagonal {
    centring: SampleCentres,
    inverses: Vec<f64>,
}

impl Diagonal {
    pub fn new(objective: &LinearObjective<'_, '_>, moments: Moments, missing: &[(usize, f64)]) -> Self {
        let (centring, mut spreads) = SampleCentres::of(objective, moments);
        missing.iter().for_each(|&(j, variance)| spreads[j] += centring.weight * variance);
        let least = 1e-6 * centring.weight;
        let inverses = combined(&spreads, &objective.coordinates.penalties, |spread, penalty| {
            (spread + penalty).max(least).recip()
        });
        Self { inverses, centring }
    }
}

impl Factor for Diagonal {
    fn solve(&self, vector: &mut [f64]) {
        assign(self.centring.centre(vector), [&self.inverses], |slope, [inverse]| slope * inverse);
        self.centring.solve_intercept(vector);
    }
}
