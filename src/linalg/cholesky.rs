//! The Cholesky factorisation of a matrix that is first scaled to a diagonal of ones.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::traits::RealField;
use faer::{Mat, MatMut, MatRef, Par};

use super::{Factor, Workers};
use crate::Result;
use crate::data::{Precision, Real, Symmetric, matrix_of, synthetic, zero_matrix};
use crate::problem::vector::{assign, norm};

/// An eigenvalue is resolved if it is this many times the rounding error of an entry, times the root of the size.
const RESOLUTION: f64 = 64.0;

/// What is added to the diagonal of ones of a singular matrix, in the order of trial. The first lets steps
/// reach far into weak directions, and yet keeps rounding errors from being magnified into null directions.
const SHIFTS: [f64; 4] = [1e-9, 1e-6, 1e-3, 1.0];

/// The lower triangle of a symmetric matrix. A variable whose diagonal entry is infinite is held at 0.
pub(crate) trait Triangle {
    fn size(&self) -> usize;

    fn diagonal(&self, j: usize) -> f64;

    /// Fills `out` with the part of column `j` that lies below the diagonal.
    fn below(&self, j: usize, out: &mut [f64]);
}

/// A size, and a function of row and column.
impl<F: Fn(usize, usize) -> f64> Triangle for (usize, F) {
    fn size(&self) -> usize {
        self.0
    }

    fn diagonal(&self, j: usize) -> f64 {
        self.1(j, j)
    }

    fn below(&self, j: usize, out: &mut [f64]) {
        (j + 1..).zip(out).for_each(|(i, out)| *out = self.1(i, j));
    }
}

/// A matrix, with another diagonal.
impl Triangle for (&Symmetric, &[f64]) {
    fn size(&self) -> usize {
        self.1.len()
    }

    fn diagonal(&self, j: usize) -> f64 {
        self.1[j]
    }

    fn below(&self, j: usize, out: &mut [f64]) {
        match self.0 {
            Symmetric::F32(lower) => {
                out.iter_mut().zip(&lower.col_as_slice(j)[j + 1..]).for_each(|(out, &entry)| *out = entry.into())
            }
            Symmetric::F64(lower) => out.copy_from_slice(&lower.col_as_slice(j)[j + 1..][..out.len()]),
        }
    }
}

pub(crate) struct Cholesky {
    /// The reciprocal square roots of the matrix's diagonal.
    scales: Vec<f64>,
    lower: Lower,
    /// About the smallest eigenvalue of the scaled matrix, with any shift.
    pub least_eigenvalue: f64,
    /// What was added to the diagonal of the scaled matrix.
    pub shift: f64,
}

enum Lower {
    F32(Mat<f32>),
    F64(Mat<f64>),
}

impl Cholesky {
    /// Factors a matrix, unless `precision` cannot resolve its smallest eigenvalue.
    pub fn new(workers: &Workers, matrix: &impl Triangle, precision: Precision) -> Result<Option<Self>> {
        let rounding = RESOLUTION * precision.epsilon() * (matrix.size() as f64).sqrt();
        Ok(Self::with_shift(workers, matrix, precision, 0.0)?.filter(|factor| factor.least_eigenvalue > rounding))
    }

    /// Factors a matrix in `f64`. If it is singular, a little is first added to its diagonal.
    pub fn definite(workers: &Workers, matrix: &impl Triangle) -> Result<Self> {
        if let Some(factor) = Self::new(workers, matrix, Precision::F64)? {
            return Ok(factor);
        }
        for shift in SHIFTS {
            if let Some(factor) = Self::with_shift(workers, matrix, Precision::F64, shift)? {
                return Ok(factor);
            }
        }
        // Only a matrix that has overflowed gets here.
        let identity = Self::with_shift(workers, &(matrix.size(), |i, j| f64::from(i == j)), Precision::F64, 1.0)?;
        Ok(identity.expect("the identity is positive definite"))
    }

    fn with_shift(workers: &Workers, matrix: &impl Triangle, precision: Precision, shift: f64) -> Result<Option<Self>> {
        let size = matrix.size();
        let scales: Vec<f64> = (0..size).map(|j| matrix.diagonal(j).max(f64::MIN_POSITIVE).sqrt().recip()).collect();
        let lower = match precision {
            Precision::F32 => factored(workers, scaled(matrix, &scales, shift))?.map(Lower::F32),
            Precision::F64 => factored(workers, scaled(matrix, &scales, shift))?.map(Lower::F64),
        };
        Ok(lower.map(|lower| {
            // Two rounds of inverse iteration find the smallest eigenvalue if it is far below the rest, and else a small one.
            let mut probe = synthetic::uniform(0, size);
            lower.solve(&mut probe);
            let before = norm(&probe);
            lower.solve(&mut probe);
            Self { scales, lower, least_eigenvalue: before / norm(&probe), shift }
        }))
    }

    /// Changes the `basis` that the matrix was given in to one in which the factored matrix is the identity.
    pub fn whiten(self, workers: &Workers, basis: &Mat<f64>) -> Result<Mat<f64>> {
        let Lower::F64(lower) = self.lower else { unreachable!("only factors in `f64` are whitened") };
        let mut scaled = matrix_of(basis.nrows(), basis.ncols(), |j, k| basis[(j, k)] * self.scales[k]);
        workers.run(basis.nrows() * lower.nrows().pow(2), move |par| {
            solve_lower_triangular_in_place(lower.as_ref(), scaled.as_mut().transpose_mut(), par);
            scaled
        })
    }

    /// For a shifted factor: a random vector of the null space, in the scaled variables, with entries below 1.
    pub fn null_vector(&self) -> Vec<f64> {
        let mut vector = synthetic::uniform(0, self.scales.len());
        for _ in 0..2 {
            self.lower.solve(&mut vector);
            vector.iter_mut().for_each(|entry| *entry *= self.shift);
        }
        vector
    }

    fn scale(&self, vectors: &mut [f64]) {
        for vector in vectors.chunks_mut(self.scales.len().max(1)) {
            assign(vector, [&self.scales], |entry, [scale]| entry * scale);
        }
    }
}

impl Factor for Cholesky {
    fn solve(&self, vectors: &mut [f64]) {
        self.scale(vectors);
        self.lower.solve(vectors);
        self.scale(vectors);
    }
}

impl Lower {
    fn solve(&self, vectors: &mut [f64]) {
        match self {
            Self::F64(lower) => substitute(lower.as_ref(), vectors),
            Self::F32(lower) => {
                // A gradient near the optimum may be too small for `f32`.
                let unit = norm(vectors).max(f64::MIN_POSITIVE);
                let mut narrowed: Vec<f32> = vectors.iter().map(|entry| (entry / unit) as f32).collect();
                substitute(lower.as_ref(), &mut narrowed);
                vectors.iter_mut().zip(narrowed).for_each(|(entry, solved)| *entry = f64::from(solved) * unit);
            }
        }
    }
}

fn scaled<A: Real + RealField>(matrix: &impl Triangle, scales: &[f64], shift: f64) -> Mat<A> {
    let mut lower = zero_matrix(scales.len(), scales.len());
    let mut column = vec![0.0; scales.len()];
    for (j, &scale) in scales.iter().enumerate() {
        matrix.below(j, &mut column[j + 1..]);
        let out = lower.col_as_slice_mut(j);
        out[j] = A::nearest(1.0 + shift);
        for ((out, entry), other) in out[j + 1..].iter_mut().zip(&column[j + 1..]).zip(&scales[j + 1..]) {
            *out = A::nearest(entry * other * scale);
        }
    }
    lower
}

/// The matrix with its Cholesky factor in place of its lower triangle, if it is positive definite.
pub(super) fn factored<A: Real + RealField>(workers: &Workers, mut matrix: Mat<A>) -> Result<Option<Mat<A>>> {
    let size = matrix.nrows();
    workers.run(size.pow(3) / 3, move |par| {
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<A>(size, par, Default::default()));
        let stack = MemStack::new(&mut scratch);
        let outcome = cholesky_in_place(matrix.as_mut(), Default::default(), par, stack, Default::default());
        outcome.is_ok().then_some(matrix)
    })
}

/// Multiplies each of one or more `vectors` by the inverse of `lower lower'`.
pub(super) fn substitute<A: RealField>(lower: MatRef<'_, A>, vectors: &mut [A]) {
    let count = vectors.len() / lower.nrows().max(1);
    let mut columns = MatMut::from_column_major_slice_mut(vectors, lower.nrows(), count);
    solve_lower_triangular_in_place(lower, columns.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(lower.transpose(), columns, Par::Seq);
}

#[cfg(test)]
mod tests {
    use approx::{assert_abs_diff_eq, assert_relative_eq};

    use super::*;

    /// Two variables with this correlation, on scales of 1 and 1e-12.
    fn correlated(correlation: f64) -> impl Fn(usize, usize) -> f64 {
        move |i, j| [[1.0, 0.0], [correlation * 1e-12, 1e-24]][i][j]
    }

    #[test]
    fn the_scales_of_the_variables_do_not_matter() {
        let factor = Cholesky::new(&Workers::for_tests(), &(2, correlated(0.5)), Precision::F32).unwrap().unwrap();
        let mut vector = [1.5, 1.5e-12];
        factor.solve(&mut vector);
        assert_relative_eq!(&vector[..], &[1.0, 1e12][..], max_relative = 1e-6);
    }

    #[test]
    fn a_precision_that_cannot_resolve_the_matrix_gives_no_factor() {
        let factor = |precision| Cholesky::new(&Workers::for_tests(), &(2, correlated(1.0 - 1e-6)), precision).unwrap();
        assert!(factor(Precision::F32).is_none());
        assert_relative_eq!(factor(Precision::F64).unwrap().least_eigenvalue, 1e-6, max_relative = 1e-3);
    }

    #[test]
    fn a_shifted_factor_finds_the_null_space() {
        let entry = |i: usize, j: usize| f64::from(i == j || i + j == 1);
        let null = Cholesky::definite(&Workers::for_tests(), &(3, entry)).unwrap().null_vector();
        assert!(null[0].abs() > 1e-3);
        assert_abs_diff_eq!(&[null[0] + null[1], null[2]][..], &[0.0; 2][..], epsilon = 1e-9);
    }
}
