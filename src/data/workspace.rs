//! faer matrices with nothing but zeros between their columns.
//!
//! faer leaves that padding unwritten, and its products multiply it along with the rest. What was there
//! before often reads as subnormal numbers, which can make a product on Intel's processors forty times slower.

use faer::Mat;
use faer::traits::RealField;

/// As [`Mat::from_fn`].
#[expect(clippy::disallowed_methods)]
pub(crate) fn matrix_of<A: RealField>(rows: usize, columns: usize, mut entry: impl FnMut(usize, usize) -> A) -> Mat<A> {
    let padded = rows.next_multiple_of(64 / size_of::<A>());
    let mut matrix = Mat::from_fn(padded, columns, |i, j| if i < rows { entry(i, j) } else { A::zero_impl() });
    matrix.truncate(rows, columns);
    matrix
}

pub(crate) fn zero_matrix<A: RealField>(rows: usize, columns: usize) -> Mat<A> {
    matrix_of(rows, columns, |_, _| A::zero_impl())
}

pub(crate) fn identity_matrix(rows: usize, columns: usize) -> Mat<f64> {
    matrix_of(rows, columns, |i, j| f64::from(i == j))
}

/// The lower triangle of a symmetric matrix, in the precision that it was computed in.
#[derive(Clone)]
pub(crate) enum Symmetric {
    F32(Mat<f32>),
    F64(Mat<f64>),
}

impl Symmetric {
    pub fn size(&self) -> usize {
        match self {
            Self::F32(lower) => lower.nrows(),
            Self::F64(lower) => lower.nrows(),
        }
    }

    #[inline(always)]
    pub fn get(&self, i: usize, j: usize) -> f64 {
        let position = (i.max(j), i.min(j));
        match self {
            Self::F32(lower) => lower[position].into(),
            Self::F64(lower) => lower[position],
        }
    }

    /// The whole matrix, in `f64`.
    pub fn to_full(&self) -> Mat<f64> {
        matrix_of(self.size(), self.size(), |i, j| self.get(i, j))
    }
}
