//! A complete orthogonal factorisation of a sample's rows: the careful way, for columns that are
//! collinear or nearly so. It never squares the condition number.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as apply_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as apply_reflections,
};
use faer::linalg::qr::{col_pivoting, no_pivoting};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Conj, Mat, MatMut, Par};
use ndarray::{Array2, aview1};

use super::LinearObjective;
use super::preconditioner::Factor;
use crate::data::{identity_matrix, matrix_of, zero_matrix};
use crate::engine::cpu::{Block, Sample};
use crate::threads::Threads;

/// `H = Q T T' Q'`, where the orthonormal columns of `Q` span the rows. Solving with it gives the
/// solution of least norm.
pub(super) struct RowSpace {
    /// `Q'`
    basis: Array2<f64>,
    /// `T`, upper triangular.
    triangle: Mat<f64>,
    moments: Vec<f64>,
}

impl RowSpace {
    /// The rows that are factored at once.
    pub fn block_rows(size: usize) -> usize {
        (4 * size).max(256)
    }

    /// A column counts as a combination of others if it differs from one by less than its `noise`.
    pub fn new(objective: &LinearObjective<'_, '_>, sample: &Sample, noise: &[f64]) -> Option<Self> {
        let (size, threads) = (noise.len(), objective.resident.cpu.threads);
        let rows = compress(objective, sample)?;
        let active = |j| f64::from(objective.coordinates.is_active(j));
        let moment =
            &|j, target| active(j) * rows.col(j).iter().zip(rows.col(target).iter()).map(|(x, y)| x * y).sum::<f64>();
        let moments = (size..rows.ncols()).flat_map(|target| (0..size).map(move |j| moment(j, target))).collect();

        let mut pivoted = matrix_of(rows.nrows(), size, |i, j| active(j) * rows[(i, j)] / noise[j]);
        let position = pivoted_qr(threads, pivoted.as_mut());
        let rank = (0..size.min(rows.nrows())).take_while(|&k| pivoted[(k, k)].abs() > 1.0).count();

        let kept = |j: usize, k: usize| if k <= position[j] { pivoted[(k, position[j])] * noise[j] } else { 0.0 };
        let mut spanning = matrix_of(size, rank, kept);
        let coefficients = qr(threads, spanning.as_mut());
        let mut basis = identity_matrix(size, rank);
        threads.linear_algebra(size * rank * rank, |par| {
            let mut scratch = MemBuffer::new(apply_scratch::<f64>(size, coefficients.nrows(), rank));
            let stack = MemStack::new(&mut scratch);
            apply_reflections(spanning.as_ref(), coefficients.as_ref(), Conj::No, basis.as_mut(), par, stack);
        });
        Some(Self {
            basis: Array2::from_shape_fn((rank, size), |(k, j)| active(j) * basis[(j, k)]),
            triangle: spanning.subrows(0, rank).to_owned(),
            moments,
        })
    }

    pub fn rank(&self) -> usize {
        self.basis.nrows()
    }

    /// Whether variable `j` is part of a combination that the rows do not see.
    pub fn is_collinear(&self, j: usize) -> bool {
        let column = self.basis.column(j);
        column.dot(&column) < 1.0 - 1e-8
    }

    fn expand(&self, coordinates: &[f64], vector: &mut [f64]) {
        vector.fill(0.0);
        for (direction, &length) in self.basis.rows().into_iter().zip(coordinates) {
            ndarray::aview_mut1(vector).scaled_add(length, &direction);
        }
    }
}

impl Factor for RowSpace {
    fn solve(&self, vector: &mut [f64]) {
        let mut coordinates = self.basis.dot(&aview1(vector)).to_vec();
        let mut column = MatMut::from_column_major_slice_mut(&mut coordinates, self.rank(), 1);
        solve_upper_triangular_in_place(self.triangle.as_ref(), column.as_mut(), Par::Seq);
        solve_lower_triangular_in_place(self.triangle.transpose(), column, Par::Seq);
        self.expand(&coordinates, vector);
    }

    fn project(&self, vector: &mut [f64]) {
        self.expand(&self.basis.dot(&aview1(vector)).to_vec(), vector);
    }

    fn whitening(&self) -> Option<Mat<f64>> {
        let mut turned = matrix_of(self.rank(), self.basis.ncols(), |k, j| self.basis[(k, j)]);
        solve_upper_triangular_in_place(self.triangle.as_ref(), turned.as_mut(), Par::Seq);
        Some(turned.transpose().to_owned())
    }

    fn moments(&self) -> Vec<f64> {
        self.moments.clone()
    }
}

/// No more rows than columns, with the same Gram matrix as the sample's `[features, 1, targets]`
/// and the penalty together.
fn compress(objective: &LinearObjective<'_, '_>, sample: &Sample) -> Option<Mat<f64>> {
    let (penalties, gather) = (&objective.coordinates.penalties, objective.gather_with_targets());
    let width = gather.width();
    let penalised = if objective.coordinates.is_penalised() { penalties.len() } else { 0 };
    let mut top = matrix_of(penalised, width, |i, j| if i == j { penalties[j].sqrt() } else { 0.0 });

    let (mut block, count) = (Block::<f64>::default(), RowSpace::block_rows(width));
    for run in sample.whole().chunks(count) {
        if objective.interruption.is_set() {
            return None;
        }
        gather.fill(run.rows, run.factors, &mut block);
        let mut stacked = faer::concat![[top], [block.matrix()]];
        top = if stacked.nrows() > width {
            qr(objective.resident.cpu.threads, stacked.as_mut());
            matrix_of(width, width, |i, j| if i <= j { stacked[(i, j)] } else { 0.0 })
        } else {
            stacked
        };
    }
    Some(top)
}

/// Threads meet so often in a QR that it must be this much larger than a product to repay them.
const SYNCHRONISING: usize = 16;

/// Leaves `R` in the upper triangle and the reflections below it, and returns their coefficients.
fn qr(threads: Threads, matrix: MatMut<'_, f64>) -> Mat<f64> {
    let (rows, columns) = matrix.shape();
    let block = no_pivoting::factor::recommended_block_size::<f64>(rows, columns);
    let mut coefficients = zero_matrix(block, rows.min(columns));
    threads.linear_algebra(rows * columns * columns / SYNCHRONISING, |par| {
        let needs = no_pivoting::factor::qr_in_place_scratch::<f64>(rows, columns, block, par, Default::default());
        let mut scratch = MemBuffer::new(needs);
        no_pivoting::factor::qr_in_place(
            matrix,
            coefficients.as_mut(),
            par,
            MemStack::new(&mut scratch),
            Default::default(),
        );
    });
    coefficients
}

/// Leaves `R` in the upper triangle, largest pivot first, and returns where each column went.
fn pivoted_qr(threads: Threads, matrix: MatMut<'_, f64>) -> Vec<usize> {
    let (rows, columns) = matrix.shape();
    let (mut order, mut position) = (vec![0; columns], vec![0; columns]);
    let mut coefficients = zero_matrix(1, rows.min(columns));
    threads.linear_algebra(rows * rows * columns / SYNCHRONISING, |par| {
        let needs = col_pivoting::factor::qr_in_place_scratch::<usize, f64>(rows, columns, 1, par, Default::default());
        let mut scratch = MemBuffer::new(needs);
        let stack = MemStack::new(&mut scratch);
        col_pivoting::factor::qr_in_place(
            matrix,
            coefficients.as_mut(),
            &mut order,
            &mut position,
            par,
            stack,
            Default::default(),
        );
    });
    position
}
