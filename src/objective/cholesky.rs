//! The Cholesky factor of a sample's Hessian: the fast way, for columns that are far from collinear.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::traits::RealField;
use faer::{Mat, MatMut, MatRef, Par};

use super::LinearObjective;
use super::curvature::missing_variances;
use super::preconditioner::Factor;
use crate::data::{Real, matrix_of, synthetic};
use crate::engine::cpu::{Sample, gram};
use crate::problem::vector::norm;
use crate::threads::Threads;

/// `L`, with `L L' = H`, in the lower triangle; below it, a row with the sample's `X'y` for each target.
pub(super) struct Cholesky<A> {
    matrix: Mat<A>,
    size: usize,
}

impl<A: Real + RealField> Cholesky<A> {
    /// The factor, unless the smallest curvature is below `resolution` or is lost in the rounding of `A`.
    pub fn new(objective: &LinearObjective<'_, '_>, sample: &Sample, resolution: f64) -> Option<Self> {
        Self::damped(objective, sample, 0.0, resolution)
    }

    /// The same with `damping` added to the diagonal.
    pub fn damped(objective: &LinearObjective<'_, '_>, sample: &Sample, damping: f64, resolution: f64) -> Option<Self> {
        let (cpu, coordinates) = (objective.resident.cpu, &objective.coordinates);
        let size = coordinates.gains.len();
        let mut matrix =
            gram::<A>(cpu, &objective.gather_with_targets(), sample, None, || objective.interruption.is_set())?;
        for j in 0..size {
            if !coordinates.is_active(j) {
                matrix.row_mut(j).fill(A::default());
                matrix.col_mut(j).fill(A::default());
            }
            let diagonal = if coordinates.is_active(j) { coordinates.penalties[j] + damping } else { 1.0 };
            matrix[(j, j)] += A::nearest(diagonal);
        }
        // A cluster's sample cannot be enlarged. Without a penalty, the rows that it missed were sent for.
        if objective.resident.task.whole.is_some() && (coordinates.is_penalised() || damping > 0.0) {
            missing_variances(objective, sample)
                .into_iter()
                .for_each(|(j, variance)| matrix[(j, j)] += A::nearest(variance));
        }
        Self::of(cpu.threads, matrix, size, resolution)
    }

    /// The same for the first `size` columns of `matrix`, whose diagonal is about 1.
    pub fn of(threads: Threads, mut matrix: Mat<A>, size: usize, resolution: f64) -> Option<Self> {
        factor(threads, matrix.submatrix_mut(0, 0, size, size))?;
        let factor = Self { matrix, size };

        let rounding = 64.0 * A::PRECISION.epsilon() * (size as f64).sqrt();
        (factor.least_curvature() > resolution.max(rounding)).then_some(factor)
    }

    /// Two rounds of inverse iteration find it if it is far below the rest, and else one of the smaller.
    fn least_curvature(&self) -> f64 {
        let mut probe = synthetic::uniform(0, self.size);
        self.solve(&mut probe);
        let before = norm(&probe);
        self.solve(&mut probe);
        before / norm(&probe)
    }
}

impl<A: Real + RealField> Factor for Cholesky<A> {
    fn solve(&self, vector: &mut [f64]) {
        // A gradient near the optimum may be too small for `f32`.
        let (size, unit) = (self.size, norm(vector).max(f64::MIN_POSITIVE));
        let mut narrowed: Vec<A> = vector.iter().map(|entry| A::nearest(entry / unit)).collect();
        substitute(self.matrix.submatrix(0, 0, size, size), &mut narrowed);
        vector.iter_mut().zip(narrowed).for_each(|(entry, solved)| *entry = solved.into() * unit);
    }

    fn moments(&self) -> Vec<f64> {
        let rows = self.size..self.matrix.nrows();
        rows.flat_map(|target| (0..self.size).map(move |j| self.matrix[(target, j)].into())).collect()
    }
}

/// About the least curvature of `matrix`, as a share of its diagonal, if that stands clear of the rounding of sums in `f32`.
pub(crate) fn resolved_curvature(threads: Threads, matrix: MatRef<'_, f64>) -> Option<f64> {
    let scales: Vec<f64> = (0..matrix.nrows()).map(|j| matrix[(j, j)].max(1e-200).sqrt().recip()).collect();
    let entry = |i: usize, j: usize| if i == j { 1.0 } else { (matrix[(i, j)] * scales[i] * scales[j]) as f32 };
    Some(Cholesky::of(threads, matrix_of(scales.len(), scales.len(), entry), scales.len(), 0.0)?.least_curvature())
}

/// Replaces the lower triangle of `matrix` by its Cholesky factor, if it is positive definite.
pub(crate) fn factor<A: RealField>(threads: Threads, matrix: MatMut<'_, A>) -> Option<()> {
    let size = matrix.nrows();
    threads.linear_algebra(size.pow(3) / 3, |par| {
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<A>(size, par, Default::default()));
        cholesky_in_place(matrix, Default::default(), par, MemStack::new(&mut scratch), Default::default())
            .ok()
            .map(drop)
    })
}

/// Multiplies each of one or more `vectors` by the inverse of `lower lower'`.
pub(super) fn substitute<A: RealField>(lower: MatRef<'_, A>, vectors: &mut [A]) {
    let count = vectors.len() / lower.nrows().max(1);
    let mut columns = MatMut::from_column_major_slice_mut(vectors, lower.nrows(), count);
    solve_lower_triangular_in_place(lower, columns.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(lower.transpose(), columns, Par::Seq);
}
