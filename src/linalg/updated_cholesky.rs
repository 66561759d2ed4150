//! The Cholesky factor of a matrix on an active set of its variables, updated as the set changes.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatMut, Par};

use super::Workers;
use super::cholesky::factored;
use crate::Result;
use crate::data::{matrix_of, zero_matrix};

/// Rotating one variable out costs about as much as factoring this many anew.
const REMOVAL_COST: usize = 64;

/// What is added to the diagonal, relative to it, in the order of trial. The last makes any Gram matrix definite.
const SHIFTS: [f64; 6] = [0.0, 1e-11, 1e-8, 1e-5, 1e-2, 1e5];

pub(super) struct UpdatedCholesky {
    lower: Mat<f64>,
    /// The active variables, in the order of the factor.
    pub order: Vec<usize>,
}

impl UpdatedCholesky {
    /// A factor of none of so many variables.
    pub fn new(size: usize) -> Self {
        Self { lower: zero_matrix(size, size), order: Vec::new() }
    }

    /// Solves for each column of `right`, whose rows follow `order`.
    pub fn solve(&self, mut right: MatMut<'_, f64>) {
        let lower = self.lower.submatrix(0, 0, self.order.len(), self.order.len());
        solve_lower_triangular_in_place(lower, right.as_mut(), Par::Seq);
        solve_upper_triangular_in_place(lower.transpose(), right, Par::Seq);
    }

    /// Takes the variable at `place` out of the factor: its row goes, and Givens rotations restore the triangle.
    fn remove(&mut self, place: usize) {
        self.order.remove(place);
        let size = self.order.len();
        for j in 0..=size {
            let first = j.max(place + 1);
            self.lower.col_as_slice_mut(j).copy_within(first..=size, first - 1);
        }
        for j in place..size {
            let (left, right) = self.lower.as_mut().subrows_mut(j, size - j).two_cols_mut(j, j + 1);
            let length = left[0].hypot(right[0]);
            let (cos, sin) = (left[0] / length, right[0] / length);
            faer::zip!(left, right)
                .for_each(|faer::unzip!(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
        }
    }

    /// Makes the factor that of the `active` variables, which are sorted, keeping as much of it as still holds.
    pub fn update(&mut self, workers: &Workers, active: &[usize], entry: impl Fn(usize, usize) -> f64) -> Result<()> {
        let is_active = |j: &usize| active.binary_search(j).is_ok();
        let gone = Vec::from_iter((0..self.order.len()).filter(|&place| !is_active(&self.order[place])));
        if gone.len() <= 1 + self.order.len() / REMOVAL_COST {
            gone.into_iter().rev().for_each(|place| self.remove(place));
        }
        let mut kept = self.order.iter().take_while(|j| is_active(j)).count();
        self.order.retain(is_active);
        let mut is_known = vec![false; self.lower.nrows()];
        self.order.iter().for_each(|&j| is_known[j] = true);
        self.order.extend(active.iter().filter(|&&j| !is_known[j]));

        for shift in SHIFTS {
            let added = active.len() - kept;
            let shifted = |i: usize, j: usize| entry(self.order[i], self.order[j]) * (1.0 + shift * f64::from(i == j));
            let mut border = matrix_of(kept, added, |j, i| shifted(j, kept + i));
            solve_lower_triangular_in_place(self.lower.submatrix(0, 0, kept, kept), border.as_mut(), Par::Seq);
            let mut corner = matrix_of(added, added, |i, j| shifted(kept + i, kept + j));
            matmul(&mut corner, Accum::Add, border.transpose(), &border, -1.0, Par::Seq);
            if let Some(corner) = factored(workers, corner)? {
                self.lower.submatrix_mut(kept, 0, added, kept).copy_from(border.transpose());
                self.lower.submatrix_mut(kept, kept, added, added).copy_from(corner);
                break;
            }
            kept = 0;
        }
        Ok(())
    }
}
