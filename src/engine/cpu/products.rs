//! The two halves of a pass for many outputs, as matrix products on a centred copy of a few rows.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::traits::RealField;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::kernels::Padded;
use super::panel::MAX_HEIGHT;
use super::prefetch::prefetch;
use crate::data::{Dense, Order, Real, matrix_of, zero_matrix};

/// Up to this many outputs, the kernels for one output take turns on each panel instead.
pub(super) const FEW_OUTPUTS: usize = 4;

/// The centres of the columns, and a row of slopes for each output.
pub(super) struct Slopes<A> {
    centres: Vec<A>,
    matrix: Mat<A>,
}

impl<A: Real + RealField> Slopes<A> {
    pub fn new(centres: &[f64], outputs: usize, slope: impl Fn(usize, usize) -> f64) -> Self {
        let matrix = matrix_of(outputs, centres.len(), |output, j| A::nearest(slope(output, j)));
        Self { centres: centres.iter().map(|&centre| A::nearest(centre)).collect(), matrix }
    }
}

pub(super) struct Products<'s, A> {
    slopes: &'s Slopes<A>,
    centred: Padded<A>,
    order: Order,
    rows: usize,
    /// The most rows at once, and the distance between the outputs in `scores`.
    pub height: usize,
    pub scores: Padded<A>,
    /// The scores with the outputs of a row side by side, which is how products of row-major rows come.
    by_row: Mat<A>,
    /// The gradient of the last few thousand rows, and that of those before.
    recent: (Mat<A>, usize),
    totals: Vec<Vec<f64>>,
}

impl<'s, A: Real + RealField> Products<'s, A> {
    pub fn new(slopes: &'s Slopes<A>, order: Order) -> Self {
        let (outputs, columns) = slopes.matrix.shape();
        // The rows stay in the second-level cache, unless there would be too few to repay reading the slopes.
        let fitting = (192 << 10) / (size_of::<A>() * (columns + outputs));
        let height = fitting.max(outputs.min(256)).clamp(1, MAX_HEIGHT).next_multiple_of(32);
        let (centred, scores) = (Padded::zeros(height * columns), Padded::zeros(height * outputs));
        let (by_row, recent) = (zero_matrix(outputs, height), (zero_matrix(0, 0), 0));
        Self { slopes, centred, order, rows: 0, height, scores, by_row, recent, totals: Vec::new() }
    }

    fn rows<'c>(centred: &'c [A], order: Order, rows: usize, columns: usize) -> MatRef<'c, A> {
        match order {
            Order::RowMajor => MatRef::from_row_major_slice(&centred[..rows * columns], rows, columns),
            Order::ColumnMajor => MatRef::from_column_major_slice(&centred[..rows * columns], rows, columns),
        }
    }

    /// Fills `scores` for `rows`.
    #[inline(always)]
    pub fn score<T: Real>(&mut self, x: Dense<'_, T>, rows: Range<usize>) {
        let (centres, outputs) = (&self.slopes.centres[..x.columns], self.slopes.matrix.nrows());
        self.rows = rows.len();
        x.touch(rows.clone(), true);
        let mut widened = Vec::new();
        if x.order == Order::RowMajor {
            for (out, row) in self.centred.chunks_exact_mut(x.columns).zip(rows) {
                let row = x.run(row * x.columns, x.columns, &mut widened);
                for ((out, &value), &centre) in out.iter_mut().zip(row).zip(centres) {
                    *out = A::nearest(value.into()) - centre;
                }
            }
        } else {
            for (j, (out, &centre)) in self.centred.chunks_exact_mut(self.rows).zip(centres).enumerate() {
                let first = j * x.rows + rows.start;
                let runs = out.chunks_mut(16).zip(x.run(first, self.rows, &mut widened).chunks(16));
                for (at, (out, values)) in (first..).step_by(16).zip(runs) {
                    prefetch(x.address(at + 4 * x.rows));
                    out.iter_mut().zip(values).for_each(|(out, &value)| *out = A::nearest(value.into()) - centre);
                }
            }
        }

        let (centred, one) = (Self::rows(&self.centred, x.order, self.rows, x.columns), A::nearest(1.0));
        let scores =
            MatMut::from_column_major_slice_mut(&mut self.scores[..self.height * outputs], self.height, outputs);
        let mut scores = scores.subrows_mut(0, self.rows);
        if x.order == Order::RowMajor {
            let mut by_row = self.by_row.subcols_mut(0, self.rows);
            matmul(by_row.as_mut(), Accum::Replace, &self.slopes.matrix, centred.transpose(), one, Par::Seq);
            scores.copy_from(by_row.transpose());
        } else {
            matmul(scores, Accum::Replace, centred, self.slopes.matrix.transpose(), one, Par::Seq);
        }
    }

    /// Adds the rows last scored to the gradient, each times the residuals that `scores` now holds.
    pub fn accumulate(&mut self) {
        let (outputs, columns) = self.slopes.matrix.shape();
        if self.totals.is_empty() {
            (self.totals, self.recent.0) = (vec![vec![0.0; columns]; outputs], zero_matrix(columns, outputs));
        }
        let residuals = MatRef::from_column_major_slice(&self.scores[..self.height * outputs], self.height, outputs);
        let (centred, residuals) =
            (Self::rows(&self.centred, self.order, self.rows, columns), residuals.subrows(0, self.rows));
        let accumulation = if self.recent.1 == 0 { Accum::Replace } else { Accum::Add };
        matmul(&mut self.recent.0, accumulation, centred.transpose(), residuals, A::nearest(1.0), Par::Seq);
        self.recent.1 += self.rows;
        if self.recent.1 >= 2048 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        for (output, totals) in self.totals.iter_mut().enumerate().filter(|_| self.recent.1 > 0) {
            let recent = self.recent.0.col_as_slice(output);
            totals.iter_mut().zip(recent).for_each(|(total, &recent)| *total += recent.into());
        }
        self.recent.1 = 0;
    }

    /// Each output's sums down the columns.
    pub fn finish(mut self) -> Vec<Vec<f64>> {
        self.flush();
        self.totals
    }
}
