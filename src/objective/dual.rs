//! The factor for far more columns than rows, with a penalty: it is as large as the rows, not the columns.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat};

use super::LinearObjective;
use super::diagonal::SampleCentres;
use super::preconditioner::Factor;
use crate::engine::cpu::{Block, Sample};
use crate::problem::vector::{multiply, product};

/// With the rows `A` and the penalty `D⁻²`, Woodbury's identity gives
/// `H⁻¹ = D (I - B' (I + B B')⁻¹ B) D`, where `B = A D`. The intercept's column is orthogonal to
/// the rest once they are centred, and needs no factor.
pub(super) struct Dual {
    centring: SampleCentres,
    rows: Mat<f64>,
    scales: Vec<f64>,
    /// The Cholesky factor of `I + B B'`.
    lower: Mat<f64>,
    moments: Vec<f64>,
}

impl Dual {
    /// The factor of a `sample` that holds every row, unless the penalty is so small that the identity would cancel.
    pub fn new(objective: &LinearObjective<'_, '_>, sample: &Sample) -> Option<Self> {
        let (count, columns) = (sample.rows.len(), objective.resident.task.data.columns());
        let penalties = &objective.coordinates.penalties[..columns];
        // In these units no column's curvature exceeds 1, so this bounds the trace of `B B'`.
        if penalties.iter().map(|penalty| penalty.recip()).sum::<f64>() > 1e11 || count == 0 {
            return None;
        }
        let mut block = Block::<f64>::default();
        objective.gather_with_targets().fill(&sample.rows, &sample.factors, &mut block);
        let (block, (centring, _)) = (block.matrix(), SampleCentres::of(objective, sample));
        let (features, targets) = block.split_at_col(columns + 1);
        let mut moments = vec![0.0; targets.ncols() * (columns + 1)];
        for (target, moments) in targets.col_iter().zip(moments.chunks_mut(columns + 1)) {
            multiply(features.transpose(), &Vec::from_iter(target.iter().copied()), moments);
        }
        objective.clear_inactive(&mut moments);

        let scales: Vec<f64> = penalties.iter().map(|penalty| penalty.sqrt().recip()).collect();
        let (rows, mut lower) = (
            Mat::from_fn(count, columns, |i, j| {
                (block[(i, j)] - sample.factors[i] * centring.means[j])
                    * scales[j]
                    * f64::from(objective.coordinates.is_active(j))
            }),
            Mat::identity(count, count),
        );
        objective.resident.cpu.threads.linear_algebra(count * count * columns, |par| {
            let full = BlockStructure::Rectangular;
            matmul(
                &mut lower,
                BlockStructure::TriangularLower,
                Accum::Add,
                &rows,
                full,
                rows.transpose(),
                full,
                1.0,
                par,
            );
        });
        super::cholesky::factor(objective.resident.cpu.threads, lower.as_mut())?;
        Some(Self { centring, rows, scales, lower, moments })
    }
}

impl Factor for Dual {
    fn solve(&self, vector: &mut [f64]) {
        self.centring.solve(vector, |vector| {
            let scaled = product(vector, &self.scales);
            let (mut by_row, mut seen) = (vec![0.0; self.rows.nrows()], vec![0.0; scaled.len()]);
            multiply(self.rows.as_ref(), &scaled, &mut by_row);
            super::cholesky::substitute(self.lower.as_ref(), &mut by_row);
            multiply(self.rows.transpose(), &by_row, &mut seen);
            for (j, scale) in self.scales.iter().enumerate() {
                vector[j] = (scaled[j] - seen[j]) * scale;
            }
        });
    }

    fn moments(&self) -> Vec<f64> {
        self.moments.clone()
    }
}
