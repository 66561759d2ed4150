//! Woodbury's identity, for a ridge on far more columns than rows: the factor is as large as the rows.

use std::sync::Arc;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef};

use super::cholesky::{factored, substitute};
use super::{ColumnMeans, Factor, Workers};
use crate::Result;
use crate::data::{identity_matrix, zero_matrix};
use crate::engine::Block;
use crate::problem::vector::{add_scaled, dot, multiply, product};

/// The rows `Z`, in units in which the ridge is a multiple of the identity, and `Z Z'`. That is the
/// expensive part of a [`Woodbury`] factor, and serves for any weights of the rows and any strength of the ridge.
pub(crate) struct RowProducts {
    /// Its last column is not used.
    rows: Block<f64>,
    /// What each column was multiplied by.
    scales: Vec<f64>,
    /// Only its lower triangle is filled.
    products: Mat<f64>,
}

impl RowProducts {
    pub fn new(workers: &Workers, rows: Block<f64>, scales: Vec<f64>) -> Result<Self> {
        /// The columns that are added between checks for an interruption.
        const STEP: usize = 1024;
        let count = rows.rows;
        let mut products = zero_matrix(count, count);
        for first in (0..scales.len()).step_by(STEP) {
            workers.interruption.check()?;
            let z = rows.matrix().subcols(first, STEP.min(scales.len() - first));
            workers.threads.linear_algebra(count * count * z.ncols(), |par| {
                let full = BlockStructure::Rectangular;
                matmul(
                    &mut products,
                    BlockStructure::TriangularLower,
                    Accum::Add,
                    z,
                    full,
                    z.transpose(),
                    full,
                    1.0,
                    par,
                );
            });
        }
        Ok(Self { rows, scales, products })
    }

    fn z(&self) -> MatRef<'_, f64> {
        self.rows.matrix().subcols(0, self.scales.len())
    }
}

/// With the weighted and centred rows `A` and the ridge `D⁻²`, Woodbury's identity gives
/// `(A'A + D⁻²)⁻¹ = D (I - B' (I + B B')⁻¹ B) D`, where `B = A D`.
pub(crate) struct Woodbury {
    centring: ColumnMeans,
    /// `B` is their `Z` less `centres`, with each row times its entry of `row_factors`.
    shared: Arc<RowProducts>,
    centres: Vec<f64>,
    row_factors: Vec<f64>,
    /// The diagonal of `D`.
    scales: Vec<f64>,
    /// The Cholesky factor of `I + B B'`.
    lower: Mat<f64>,
}

impl Woodbury {
    /// The factor for rows of these `weights`, and a ridge of `strength` in the units of `shared`.
    pub fn new(
        workers: &Workers,
        shared: &Arc<RowProducts>,
        weights: &[f64],
        centring: ColumnMeans,
        strength: f64,
    ) -> Result<Option<Self>> {
        let count = weights.len();
        let row_factors: Vec<f64> = weights.iter().map(|weight| (weight / strength).sqrt()).collect();
        let centres = product(&centring.means, &shared.scales);
        let mut along = vec![0.0; count];
        multiply(shared.z(), &centres, &mut along);
        let square = dot(&centres, &centres);
        let mut matrix = identity_matrix(count, count);
        for j in 0..count {
            let products = shared.products.col_as_slice(j);
            let column = matrix.col_as_slice_mut(j);
            for i in j..count {
                column[i] += row_factors[i] * row_factors[j] * (products[i] - along[i] - along[j] + square);
            }
        }
        let scales = shared.scales.iter().map(|scale| scale / strength.sqrt()).collect();
        let lower = factored(workers, matrix)?;
        Ok(lower.map(|lower| Self { centring, shared: Arc::clone(shared), centres, row_factors, scales, lower }))
    }
}

impl Factor for Woodbury {
    fn solve(&self, vectors: &mut [f64]) {
        let z = self.shared.z();
        let (rows, columns) = z.shape();
        let scale = |vector: &mut [f64]| product(self.centring.centre(vector), &self.scales);
        let scaled = Vec::from_iter(vectors.chunks_mut(columns + 1).flat_map(scale));
        let mut by_row = vec![0.0; scaled.len() / columns * rows];
        multiply(z, &scaled, &mut by_row);
        for (by_row, scaled) in by_row.chunks_mut(rows).zip(scaled.chunks(columns)) {
            let of_centres = dot(&self.centres, scaled);
            by_row
                .iter_mut()
                .zip(&self.row_factors)
                .for_each(|(entry, factor)| *entry = factor * (*entry - of_centres));
        }
        substitute(self.lower.as_ref(), &mut by_row);
        by_row.iter_mut().zip(self.row_factors.iter().cycle()).for_each(|(entry, factor)| *entry *= factor);
        let mut seen = vec![0.0; scaled.len()];
        multiply(z.transpose(), &by_row, &mut seen);
        for (k, vector) in vectors.chunks_mut(columns + 1).enumerate() {
            let scaled = &scaled[k * columns..][..columns];
            let seen = &mut seen[k * columns..][..columns];
            add_scaled(seen, -by_row[k * rows..][..rows].iter().sum::<f64>(), &self.centres);
            (0..columns).for_each(|j| vector[j] = (scaled[j] - seen[j]) * self.scales[j]);
            self.centring.solve_intercept(vector);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::synthetic;

    #[test]
    fn it_inverts_the_weighted_gram_matrix_with_its_ridge() {
        let (weights, scales, strength) = ([0.5, 0.0, 2.0], [1.0, 2.0, 0.5, 4.0, 1.0], 0.3);
        let x: Vec<Vec<f64>> = (0..3).map(|row| [synthetic::uniform(row, 5), vec![1.0]].concat()).collect();
        let solution = synthetic::uniform(9, 6);
        let mut vector = Vec::from_iter((0..5).map(|j| strength / scales[j] / scales[j] * solution[j]).chain([0.0]));
        x.iter().zip(weights).for_each(|(row, weight)| add_scaled(&mut vector, weight * dot(row, &solution), row));

        let values = x.iter().flat_map(|row| product(row, &[&scales[..], &[1.0]].concat())).collect();
        let workers = Workers::for_tests();
        let shared = RowProducts::new(&workers, Block { values, rows: 3, strides: (6, 1) }, scales.into()).unwrap();
        let means = (0..5).map(|j| (0..3).map(|i| weights[i] * x[i][j] / 2.5).sum()).collect();
        let factor = Woodbury::new(&workers, &Arc::new(shared), &weights, ColumnMeans { means, weight: 2.5 }, strength);
        factor.unwrap().unwrap().solve(&mut vector);
        approx::assert_abs_diff_eq!(&vector[..], &solution[..], epsilon = 1e-12);
    }
}
