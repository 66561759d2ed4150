//! The diagonal of a sample's Hessian, for when there are too many columns to factor.

use super::LinearObjective;
use super::preconditioner::Factor;
use crate::engine::cpu::{Block, Sample};
use crate::problem::vector::dot;

/// The sample's own centres of the columns. Around them, the intercept is independent of the slopes.
pub(super) struct Centring {
    pub means: Vec<f64>,
    /// The curvature along the intercept.
    weight: f64,
}

impl Centring {
    /// The centring, and each column's weighted sum of squares around its centre.
    pub fn of(objective: &LinearObjective<'_, '_>, sample: &Sample) -> (Self, Vec<f64>) {
        let (sums, squares) = moments(objective, sample);
        let (columns, map) = (sums.len() - 1, &objective.coordinates);
        let weight = squares[columns].max(f64::MIN_POSITIVE);
        let mean = |j: usize| if map.is_active(j) && map.is_active(columns) { sums[j] / weight } else { 0.0 };
        let means: Vec<f64> = (0..columns).map(mean).collect();
        let spread = |j: usize| (squares[j] - means[j] * sums[j]).max(1e-9 * squares[j]);
        let spreads = (0..columns).map(spread).collect();
        (Self { means, weight }, spreads)
    }

    /// Multiplies `vector` by the inverse Hessian, given how to `solve` for the centred slopes.
    pub fn solve(&self, vector: &mut [f64], solve: impl FnOnce(&mut [f64])) {
        let (intercept, slopes) = vector.split_last_mut().expect("the intercept is last");
        slopes.iter_mut().zip(&self.means).for_each(|(slope, mean)| *slope -= mean * *intercept);
        solve(slopes);
        *intercept = *intercept / self.weight - dot(&self.means, slopes);
    }
}

/// The weighted sums of the columns and of their squares. The last column is the intercept's.
pub(crate) fn moments(objective: &LinearObjective<'_, '_>, sample: &Sample) -> (Vec<f64>, Vec<f64>) {
    let (gather, count) = (objective.gather(), sample.rows.len().div_ceil(8).max(64));
    let zeros = || (vec![0.0; gather.width()], vec![0.0; gather.width()]);
    let parts =
        objective.resident.cpu.threads.map(sample.rows.chunks(count).zip(sample.factors.chunks(count)), |part| {
            let (mut block, (mut sums, mut squares)) = (Block::<f64>::default(), zeros());
            for (rows, factors) in part.0.chunks(16).zip(part.1.chunks(16)) {
                gather.fill(rows, factors, &mut block);
                for (row, factor) in block.matrix().row_iter().zip(factors) {
                    for ((sum, square), value) in sums.iter_mut().zip(&mut squares).zip(row.iter()) {
                        (*sum, *square) = (*sum + factor * value, *square + value * value);
                    }
                }
            }
            (sums, squares)
        });
    parts.into_iter().fold(zeros(), |(mut sums, mut squares), part| {
        crate::problem::vector::add_scaled(&mut sums, 1.0, &part.0);
        crate::problem::vector::add_scaled(&mut squares, 1.0, &part.1);
        (sums, squares)
    })
}

pub(super) struct Diagonal {
    centring: Centring,
    inverses: Vec<f64>,
}

impl Diagonal {
    pub fn new(objective: &LinearObjective<'_, '_>, sample: &Sample) -> Self {
        let (centring, spreads) = Centring::of(objective, sample);
        // A column that the sample misses is given a small share of the usual curvature.
        let least = 1e-6 * centring.weight;
        let inverse = |(spread, penalty): (&f64, &f64)| (spread + penalty).max(least).recip();
        Self { inverses: spreads.iter().zip(&objective.coordinates.penalties).map(inverse).collect(), centring }
    }
}

impl Factor for Diagonal {
    fn solve(&self, vector: &mut [f64]) {
        self.centring
            .solve(vector, |slopes| slopes.iter_mut().zip(&self.inverses).for_each(|(slope, by)| *slope *= by));
    }
}
