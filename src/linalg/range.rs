//! A basis of the span of a matrix's rows, by QR factorisations, which never square the condition number.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as apply_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as apply_reflections,
};
use faer::linalg::qr::{col_pivoting, no_pivoting};
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::{Conj, Mat, MatRef, Par};

use super::Workers;
use crate::Result;
use crate::data::{identity_matrix, matrix_of, zero_matrix};
use crate::problem::vector::{assign, multiply};

/// Threads meet so often in a QR factorisation that one of fewer operations is faster on a single thread.
const LEAST_PARALLEL_FLOPS: usize = 1 << 30;

/// The directions that the rows of a matrix `A` respond to. Of all vectors with the same product with `A`,
/// the one in their span has the least norm, after each entry is divided by its `metric`.
pub(crate) struct RangeBasis {
    /// A basis in which the rows are well conditioned, so that their Gram matrix loses no digits.
    pub vectors: Mat<f64>,
    /// An orthonormal basis of the same directions, divided by `metric`.
    orthonormal: Mat<f64>,
    metric: Vec<f64>,
}

impl RangeBasis {
    /// A column of `rows` counts as a combination of others if it differs from one by less than its `noise`.
    /// The `metric` is 1, or 0 for a variable that is left out.
    pub fn new(workers: &Workers, rows: MatRef<'_, f64>, noise: &[f64], metric: Vec<f64>) -> Result<Self> {
        let size = noise.len();
        let (pivoted, position) =
            pivoted_qr(workers, matrix_of(rows.nrows(), size, |i, j| rows[(i, j)] * metric[j] / noise[j]))?;
        let rank = (0..size.min(rows.nrows())).take_while(|&k| pivoted[(k, k)].abs() > 1.0).count();
        let kept = |j: usize, k: usize| if k <= position[j] { pivoted[(k, position[j])] * noise[j] } else { 0.0 };
        // A'A = Q T T' Q', so the rows are orthonormal in the basis Q inv(T').
        let (orthonormal, triangle) = thin_qr(workers, matrix_of(size, rank, kept))?;
        let mut transposed = matrix_of(rank, size, |k, j| orthonormal[(j, k)]);
        let transposed = workers.run(size * rank * rank, move |par| {
            solve_upper_triangular_in_place(triangle.as_ref(), transposed.as_mut(), par);
            transposed
        })?;
        Ok(Self { vectors: matrix_of(size, rank, |j, k| transposed[(k, j)] * metric[j]), orthonormal, metric })
    }

    /// For fewer `rows` than columns. A variable whose `metric` is 0 is left out. With a `noise`, which is
    /// relative to the size of the matrix, rows that depend on others are found; without one, each row adds a direction.
    pub fn of_few_rows(workers: &Workers, rows: MatRef<'_, f64>, metric: Vec<f64>, noise: Option<f64>) -> Result<Self> {
        let transposed = matrix_of(rows.ncols(), rows.nrows(), |j, i| rows[(i, j)] * metric[j]);
        let (mut orthonormal, triangle) = thin_qr(workers, transposed)?;
        let mut vectors = orthonormal.clone();
        if let Some(noise) = noise {
            let noises = vec![(noise * triangle.norm_l2()).max(f64::MIN_POSITIVE); triangle.nrows()];
            let reduced = Self::new(workers, triangle.transpose(), &noises, vec![1.0; noises.len()])?;
            vectors = workers.product(orthonormal.as_ref(), reduced.vectors.as_ref())?;
            orthonormal = workers.product(orthonormal.as_ref(), reduced.orthonormal.as_ref())?;
        }
        (0..vectors.ncols())
            .for_each(|k| assign(vectors.col_as_slice_mut(k), [&metric], |entry, [scale]| entry * scale));
        Ok(Self { vectors, orthonormal, metric })
    }

    /// The variables themselves, but for those whose `metric` is 0 rather than 1.
    pub fn of_variables(metric: Vec<f64>) -> Self {
        let kept = Vec::from_iter((0..metric.len()).filter(|&j| metric[j] > 0.0));
        let vectors = matrix_of(metric.len(), kept.len(), |j, k| f64::from(j == kept[k]));
        Self { orthonormal: vectors.clone(), vectors, metric }
    }

    /// Adds variable `j`, which was left out, as a direction of its own.
    pub fn with_variable(self, j: usize) -> Self {
        let extended = |matrix: &Mat<f64>| {
            let entry = |i: usize, k: usize| match k < matrix.ncols() {
                true => f64::from(i != j) * matrix[(i, k)],
                false => f64::from(i == j),
            };
            matrix_of(matrix.nrows(), matrix.ncols() + 1, entry)
        };
        let mut metric = self.metric;
        metric[j] = 1.0;
        Self { vectors: extended(&self.vectors), orthonormal: extended(&self.orthonormal), metric }
    }

    pub fn rank(&self) -> usize {
        self.vectors.ncols()
    }

    /// Whether variable `j` is part of a null direction.
    pub fn is_collinear(&self, j: usize) -> bool {
        /// Far above rounding error, and below the weight of any variable that is really part of one.
        const LEAST_WEIGHT: f64 = 1e-8;
        self.orthonormal.row(j).squared_norm_l2() < 1.0 - LEAST_WEIGHT
    }

    /// Removes from `vector` the part that no row responds to.
    pub fn project(&self, vector: &mut [f64]) {
        assign(vector, [&self.metric], |entry, [scale]| if scale > 0.0 { entry / scale } else { 0.0 });
        let mut coordinates = vec![0.0; self.rank()];
        multiply(self.orthonormal.transpose(), vector, &mut coordinates);
        multiply(self.orthonormal.as_ref(), &coordinates, vector);
        assign(vector, [&self.metric], |entry, [scale]| entry * scale);
    }
}

/// A matrix of no more rows than columns that has the same Gram matrix as `top` and `rows` together.
pub(crate) fn triangular_factor(workers: &Workers, top: MatRef<'_, f64>, rows: MatRef<'_, f64>) -> Result<Mat<f64>> {
    let entry = |i: usize, j: usize| if i < top.nrows() { top[(i, j)] } else { rows[(i - top.nrows(), j)] };
    let stacked = matrix_of(top.nrows() + rows.nrows(), top.ncols(), entry);
    if stacked.nrows() <= stacked.ncols() { Ok(stacked) } else { Ok(upper_triangle(&qr(workers, stacked)?.0)) }
}

fn upper_triangle(factored: &Mat<f64>) -> Mat<f64> {
    let size = factored.nrows().min(factored.ncols());
    matrix_of(size, factored.ncols(), |i, j| if i <= j { factored[(i, j)] } else { 0.0 })
}

fn parallel_if_large(flops: usize, par: Par) -> Par {
    if flops < LEAST_PARALLEL_FLOPS { Par::Seq } else { par }
}

/// The matrix with `R` in its upper triangle and the reflections below it, and their coefficients.
fn qr(workers: &Workers, mut matrix: Mat<f64>) -> Result<(Mat<f64>, Mat<f64>)> {
    let (rows, columns) = matrix.shape();
    let block = no_pivoting::factor::recommended_block_size::<f64>(rows, columns);
    let mut coefficients = zero_matrix(block, rows.min(columns));
    let flops = rows * columns * columns;
    workers.run(flops, move |par| {
        let par = parallel_if_large(flops, par);
        let needs = no_pivoting::factor::qr_in_place_scratch::<f64>(rows, columns, block, par, Default::default());
        let mut scratch = MemBuffer::new(needs);
        let stack = MemStack::new(&mut scratch);
        no_pivoting::factor::qr_in_place(matrix.as_mut(), coefficients.as_mut(), par, stack, Default::default());
        (matrix, coefficients)
    })
}

/// `Q`, with orthonormal columns, and the upper triangular `R`.
fn thin_qr(workers: &Workers, matrix: Mat<f64>) -> Result<(Mat<f64>, Mat<f64>)> {
    let (factored, coefficients) = qr(workers, matrix)?;
    let (rows, size) = (factored.nrows(), coefficients.ncols());
    workers.run(rows * size * size, move |par| {
        let mut orthonormal = identity_matrix(rows, size);
        let mut scratch = MemBuffer::new(apply_scratch::<f64>(rows, coefficients.nrows(), size));
        let stack = MemStack::new(&mut scratch);
        apply_reflections(factored.subcols(0, size), coefficients.as_ref(), Conj::No, orthonormal.as_mut(), par, stack);
        (orthonormal, upper_triangle(&factored))
    })
}

/// The matrix with `R` in its upper triangle, largest pivot first, and the position that each column went to.
fn pivoted_qr(workers: &Workers, mut matrix: Mat<f64>) -> Result<(Mat<f64>, Vec<usize>)> {
    /// Pivoting allows no matrix products, which makes each operation about this many times as slow.
    const SLOWNESS: usize = 8;
    let (rows, columns) = matrix.shape();
    let flops = rows * rows * columns;
    workers.run(SLOWNESS * flops, move |par| {
        let par = parallel_if_large(flops, par);
        let mut order = vec![0; columns];
        let mut position = vec![0; columns];
        let mut coefficients = zero_matrix(1, rows.min(columns));
        let needs = col_pivoting::factor::qr_in_place_scratch::<usize, f64>(rows, columns, 1, par, Default::default());
        col_pivoting::factor::qr_in_place(
            matrix.as_mut(),
            coefficients.as_mut(),
            &mut order,
            &mut position,
            par,
            MemStack::new(&mut MemBuffer::new(needs)),
            Default::default(),
        );
        (matrix, position)
    })
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    /// The third column is the sum of the first two, and the last row repeats the first.
    fn rows() -> Mat<f64> {
        let values = [[1.0, 0.0, 1.0, 0.0], [1.0, 1e-9, 1.0 + 1e-9, 0.0], [0.0, 0.0, 0.0, 2.0], [1.0, 0.0, 1.0, 0.0]];
        matrix_of(4, 4, |i, j| values[i][j])
    }

    #[test]
    fn both_ways_find_the_rank_and_make_the_rows_orthonormal() {
        let workers = Workers::for_tests();
        let tall = RangeBasis::new(&workers, rows().as_ref(), &[1e-13; 4], vec![1.0; 4]).unwrap();
        let wide = RangeBasis::of_few_rows(&workers, rows().as_ref(), vec![1.0; 4], Some(1e-13)).unwrap();
        for basis in [tall, wide] {
            assert_eq!((basis.rank(), [0, 1, 2, 3].map(|j| basis.is_collinear(j))), (3, [true, true, true, false]));
            let whitened = rows() * &basis.vectors;
            assert!((whitened.transpose() * &whitened - identity_matrix(3, 3)).norm_max() < 1e-6);
            let mut vector = [1.0, 1.0, -1.0, 5.0];
            basis.project(&mut vector);
            assert_abs_diff_eq!(&vector[..], &[0.0, 0.0, 0.0, 5.0][..], epsilon = 1e-6);
        }
    }

    #[test]
    fn the_projection_has_the_least_norm_in_the_metric() {
        let row = matrix_of(1, 3, |_, _| 1.0);
        let basis = RangeBasis::of_few_rows(&Workers::for_tests(), row.as_ref(), vec![1.0, 2.0, 0.0], None).unwrap();
        let mut vector = [5.0, 0.0, 7.0];
        basis.with_variable(2).project(&mut vector);
        assert_abs_diff_eq!(&vector[..], &[1.0, 4.0, 7.0][..], epsilon = 1e-14);
    }
}
