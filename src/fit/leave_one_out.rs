//! Leave-one-out errors of ridge regression, for many penalties from one eigendecomposition.
//!
//! The error of row i is its residual over `1 - h`, where `h` is its leverage. Both can be the small
//! difference of large numbers, so each shape of data gets a formula in which they are not.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::{Accum, Mat, MatRef, Par};
use ndarray::{Array3, ArrayViewMut3, Axis, s};

use super::Trainer;
use crate::data::{Dataset, Precision, Scaling, identity_matrix, matrix_of, zero_matrix};
use crate::engine::cpu::Cpu;
use crate::engine::{Design, Resident, Run, Sample};
use crate::linalg::{Cholesky, Factor, Spectrum, Workers, left_singular_vectors, symmetric_eigen, triangular_factor};
use crate::problem::vector::{dot, position_of_largest};
use crate::problem::{Loss, prepare};
use crate::{Error, Result};

/// The most that the smaller of the rows and the columns may be.
const MAX_RANK: usize = 8192;
/// The most values that a sparse matrix with more columns than rows is filled in to.
const MAX_FILLED: usize = 1 << 26;
/// An eigendecomposition gives about six digits of an eigenvalue that is this fraction of the largest.
const RESOLVED: f64 = 1e-10;
/// A row whose leverage is within this of 1 gets its error from the fit to the other rows.
const LEAST_COMPLEMENT: f64 = 1e-5;
/// The rows that a thread takes at once, and the arithmetic between two checks for an interruption.
const HEIGHT: usize = 256;
const ROUND_FLOPS: usize = 1 << 32;

/// Directions that are orthogonal under the rows and the ridge.
struct Directions {
    /// One in each column.
    vectors: Mat<f64>,
    /// For each direction, its product with each target.
    moments: Mat<f64>,
    /// For each direction, the reciprocal of its curvature under each penalty.
    inverses: Mat<f64>,
}

/// The weighted rows of `[features, 1, targets]`, in the units that the penalty applies to.
struct WeightedRows<'r> {
    resident: &'r Resident<'r>,
    design: Design<'r>,
    sample: Sample,
    workers: Workers,
    has_intercept: bool,
}

impl Trainer {
    /// For each row, target and one of `l2s`: the target less its prediction by the ridge fit to all
    /// other rows, with the same penalty on their summed loss. A row without weight gets 0.
    ///
    /// It runs on the CPU, and costs about three products `X'X`.
    ///
    /// # Errors
    /// If the problem is not least squares, a penalty is not above 0, or both the rows and the columns exceed 8,192.
    pub fn leave_one_out(&self, data: &Dataset<'_>, l2s: &[f64]) -> Result<Array3<f64>> {
        if !self.is_least_squares() || !l2s.iter().all(|l2| l2.is_finite() && *l2 > 0.0) {
            let problem = "must be above 0, and the only penalty on the squared loss, to leave one row out";
            return Err(Error::option("l2", problem));
        }
        let (rows, columns) = (data.rows(), data.columns());
        if rows.min(columns) > MAX_RANK {
            let problem = format!("must be a number of folds if both the rows and the columns exceed {MAX_RANK}");
            return Err(Error::option("cv", problem));
        }
        if data.x.is_sparse() && rows <= columns && rows * columns > MAX_FILLED {
            let problem = "must be a number of folds for a large sparse matrix with more columns than rows";
            return Err(Error::option("cv", problem));
        }
        let cpu = Cpu::new(self.threads)?;
        let resident = Resident::on_cpu(
            prepare(data, Loss::Squared, cpu.threads)?.gathered(),
            Loss::Squared,
            cpu,
            Precision::F64,
        )?;
        let has_intercept = self.definition.intercept;
        let centred = |centres: &[f64]| centres.iter().map(|centre| centre * f64::from(has_intercept)).collect();
        let scale = |&deviation: &f64| if self.definition.standardize && deviation > 0.0 { deviation } else { 1.0 };
        let units = Scaling {
            centres: centred(&resident.task.units.centres),
            scales: resident.statistics().deviations.iter().map(scale).collect(),
            score_centres: centred(&resident.statistics().target_means),
            score_scale: 1.0,
        };
        let rows = WeightedRows {
            resident: &resident,
            design: Design { has_targets: true, ..Design::new(&resident.task.data, &units) },
            sample: resident.sample(usize::MAX, 0),
            workers: Workers { threads: cpu.threads, interruption: self.interruption.clone() },
            has_intercept,
        };
        let mut errors = Array3::zeros((rows.sample.rows.len(), data.y.len(), l2s.len()));
        match rows.sample.rows.len() <= columns + 1 {
            true => rows.by_row_space(l2s, errors.view_mut())?,
            false => rows.by_column_space(l2s, errors.view_mut())?,
        }
        errors.outer_iter_mut().zip(&rows.sample.root_weights).for_each(|(mut errors, &root)| errors /= root);
        if rows.sample.rows.len() == data.rows() {
            return Ok(errors);
        }
        let mut of_all = Array3::zeros((data.rows(), data.y.len(), l2s.len()));
        errors
            .outer_iter()
            .zip(&rows.sample.rows)
            .for_each(|(own, &row)| of_all.index_axis_mut(Axis(0), row).assign(&own));
        Ok(of_all)
    }
}

impl WeightedRows<'_> {
    fn columns(&self) -> usize {
        self.design.data.columns()
    }

    /// For few rows. With `X X' = U S U'`, both the residuals and `1 - h` are sums over the eigenvectors
    /// of terms in `1 / (S + l2)`, and those of `1 - h` are all positive.
    fn by_row_space(&self, l2s: &[f64], mut errors: ArrayViewMut3<'_, f64>) -> Result<()> {
        let block = self.resident.engine().copy_rows(&self.design, &self.sample);
        let (all, columns, count) = (block.matrix(), self.columns(), self.sample.rows.len());
        let ones = &self.sample.root_weights;
        let mean =
            |j: usize| f64::from(self.has_intercept) * all.col(j).iter().zip(ones).map(|(x, one)| x * one).sum::<f64>();
        let means = Vec::from_iter((0..columns).map(mean));
        // The intercept's column is orthogonal to the centred ones. Made the longest, it is an eigenvector of its own.
        let length =
            f64::from(self.has_intercept) * (2.0 * all.subcols(0, columns).norm_l2()).max(f64::MIN_POSITIVE.sqrt());
        let x = matrix_of(count, columns + 1, |i, j| {
            if j < columns { all[(i, j)] - means[j] * ones[i] } else { length * ones[i] }
        });
        let mut spectrum = symmetric_eigen(&self.workers, self.workers.product(x.as_ref(), x.transpose())?)?;
        if !is_resolved(&spectrum, l2s) {
            spectrum = left_singular_vectors(&self.workers, x)?;
        }
        let Spectrum { mut values, vectors } = spectrum;
        if self.has_intercept {
            let top = position_of_largest(&values);
            values[top] = f64::INFINITY;
        }
        let along = self.workers.product(vectors.transpose(), all.subcols(columns + 1, errors.dim().1))?;
        let inverses = matrix_of(count, l2s.len(), |k, step| (values[k] + l2s[step]).recip());
        let squares = matrix_of(count, count, |i, k| vectors[(i, k)].powi(2));
        let complements = self.workers.product(squares.as_ref(), inverses.as_ref())?;
        for step in 0..l2s.len() {
            let shrunk = matrix_of(count, along.ncols(), |k, target| along[(k, target)] * inverses[(k, step)]);
            let residuals = self.workers.product(vectors.as_ref(), shrunk.as_ref())?;
            for ((i, target), error) in errors.slice_mut(s![.., .., step]).indexed_iter_mut() {
                *error = residuals[(i, target)] / complements[(i, step)];
            }
        }
        Ok(())
    }

    /// The variables: the features, and any intercept.
    fn size(&self) -> usize {
        self.columns() + usize::from(self.has_intercept)
    }

    /// For many rows, from the eigenvectors of the centred `X'X`, or from QR factors where that has lost its digits.
    fn by_column_space(&self, l2s: &[f64], mut errors: ArrayViewMut3<'_, f64>) -> Result<()> {
        let (columns, size, targets) = (self.columns(), self.size(), errors.dim().1);
        let interruption = &self.workers.interruption;
        let gram =
            self.resident.engine().gram(&self.design, &self.sample, None, Precision::F64, interruption)?.to_full();
        let means = Vec::from_iter((0..columns).map(|j| f64::from(self.has_intercept) * gram[(columns, j)]));
        let centred = matrix_of(columns, columns, |i, j| gram[(i, j)] - means[i] * means[j]);
        let spectrum = symmetric_eigen(&self.workers, centred)?;
        let mut doubtful = Vec::new();
        if is_resolved(&spectrum, l2s) {
            let Spectrum { values, vectors } = spectrum;
            let entry = |j: usize, k: usize| match (j < columns, k < columns) {
                (true, true) => vectors[(j, k)],
                (false, true) => -dot(vectors.col_as_slice(k), &means),
                (is_slope, false) => f64::from(!is_slope),
            };
            let vectors = matrix_of(size, size, entry);
            let moments = self.workers.product(vectors.transpose(), gram.submatrix(0, columns + 1, size, targets))?;
            let inverses =
                matrix_of(size, l2s.len(), |k, step| values.get(k).map_or(1.0, |value| (value + l2s[step]).recip()));
            doubtful = self.along(&Directions { vectors, moments, inverses }, errors.view_mut())?;
        } else {
            let triangle = self.triangle(&self.sample)?;
            for (step, &l2) in l2s.iter().enumerate() {
                doubtful.extend(self.along(&self.whitened(&triangle, l2)?, errors.slice_mut(s![.., .., step..=step]))?);
            }
        }
        doubtful.sort_unstable();
        doubtful.dedup();
        if doubtful.is_empty() { Ok(()) } else { self.of_far_rows(&doubtful, l2s, errors) }
    }

    /// The triangular factor of the rows of `sample`.
    fn triangle(&self, sample: &Sample) -> Result<Mat<f64>> {
        let width = self.design.width();
        sample.whole().chunks(HEIGHT.max(4 * width)).try_fold(zero_matrix(0, width), |top, run| {
            let rows = self.resident.engine().copy_rows(&self.design, &run.to_sample());
            triangular_factor(&self.workers, top.as_ref(), rows.matrix())
        })
    }

    /// The directions in which the rows of this `triangle`, together with the ridge `l2`, are orthonormal.
    fn whitened(&self, triangle: &Mat<f64>, l2: f64) -> Result<Directions> {
        let (columns, size) = (self.columns(), self.size());
        let targets = triangle.ncols() - columns - 1;
        let kept = matrix_of(triangle.nrows(), size + targets, |i, j| {
            triangle[(i, if j < size { j } else { j - size + columns + 1 })]
        });
        let ridge =
            matrix_of(size + targets + 1, size + targets, |i, j| if i == j && j < columns { l2.sqrt() } else { 0.0 });
        let factor = triangular_factor(&self.workers, kept.as_ref(), ridge.as_ref())?;
        self.workers.run(size.pow(3), move |par| {
            let mut vectors = identity_matrix(size, size);
            solve_upper_triangular_in_place(factor.submatrix(0, 0, size, size), vectors.as_mut(), par);
            let moments = matrix_of(size, targets, |k, target| factor[(k, size + target)]);
            Directions { vectors, moments, inverses: matrix_of(size, 1, |_, _| 1.0) }
        })
    }

    /// Fills in the errors. Returns the positions of the rows whose leverage is too near 1 for that.
    fn along(&self, directions: &Directions, mut errors: ArrayViewMut3<'_, f64>) -> Result<Vec<usize>> {
        let Directions { vectors, moments, inverses } = directions;
        let (_, targets, steps) = errors.dim();
        let solutions =
            matrix_of(self.size(), targets * steps, |k, at| moments[(k, at / steps)] * inverses[(k, at % steps)]);
        let of_run = |((first, run), mut errors): ((usize, Run<'_>), ArrayViewMut3<'_, f64>)| {
            let block = self.resident.engine().copy_rows(&self.design, &run.to_sample());
            let mut turned = product(block.matrix().subcols(0, self.size()), vectors.as_ref());
            let fitted = product(turned.as_ref(), solutions.as_ref());
            faer::zip!(&mut turned).for_each(|faer::unzip!(entry)| *entry *= *entry);
            let leverages = product(turned.as_ref(), inverses.as_ref());
            let observed = block.matrix().subcols(self.columns() + 1, targets);
            for ((i, target, step), error) in errors.indexed_iter_mut() {
                *error = (observed[(i, target)] - fitted[(i, target * steps + step)]) / (1.0 - leverages[(i, step)]);
            }
            let is_doubtful = |&i: &usize| leverages.row(i).iter().any(|leverage| 1.0 - leverage < LEAST_COMPLEMENT);
            Vec::from_iter((0..run.rows.len()).filter(is_doubtful).map(|i| first + i))
        };
        let runs = (0..).step_by(HEIGHT).zip(self.sample.whole().chunks(HEIGHT));
        let mut jobs = runs.zip(errors.axis_chunks_iter_mut(Axis(0), HEIGHT));
        let per_round =
            (ROUND_FLOPS / (HEIGHT * self.size() * (self.size() + targets * steps))).max(self.workers.threads.count());
        let mut doubtful = Vec::new();
        for _ in (0..self.sample.rows.len()).step_by(HEIGHT * per_round) {
            self.workers.interruption.check()?;
            doubtful.extend(self.workers.threads.map(jobs.by_ref().take(per_round), of_run).concat());
        }
        Ok(doubtful)
    }

    /// The errors of the rows at these sorted `positions`. Let `r` be their residuals from the fit to all other
    /// rows, `Z` the rows in its whitened directions, and `C = inv(I + Z Z')`. Row i then has the error `(C r)[i] / C[i, i]`.
    fn of_far_rows(&self, positions: &[usize], l2s: &[f64], mut errors: ArrayViewMut3<'_, f64>) -> Result<()> {
        let is_among = |i: usize| positions.binary_search(&i).is_ok();
        let triangle = self.triangle(&self.sample.reweighted(|i| f64::from(!is_among(i))))?;
        let block = self.resident.engine().copy_rows(&self.design, &self.sample.reweighted(|i| f64::from(is_among(i))));
        let count = positions.len();
        for (step, &l2) in l2s.iter().enumerate() {
            let Directions { vectors, moments, .. } = self.whitened(&triangle, l2)?;
            let turned = self.workers.product(block.matrix().subcols(0, self.size()), vectors.as_ref())?;
            let fitted = self.workers.product(turned.as_ref(), moments.as_ref())?;
            let residuals = block.matrix().subcols(self.columns() + 1, moments.ncols()) - fitted;
            let products = self.workers.product(turned.as_ref(), turned.transpose())?;
            let factor = Cholesky::definite(&self.workers, &(count, |i, j| products[(i, j)] + f64::from(i == j)))?;
            let mut inverse = Vec::from_iter((0..count * count).map(|at| f64::from(at / count == at % count)));
            factor.solve(&mut inverse);
            for (own, (&position, row)) in positions.iter().zip(inverse.chunks(count)).enumerate() {
                for (target, error) in errors.slice_mut(s![position, .., step]).iter_mut().enumerate() {
                    *error = dot(row, residuals.col_as_slice(target)) / row[own];
                }
            }
        }
        Ok(())
    }
}

/// Whether each eigenvalue, with the weakest of `l2s`, stands clear of the rounding errors of the largest.
fn is_resolved(spectrum: &Spectrum, l2s: &[f64]) -> bool {
    let least = |values: &[f64]| values.iter().copied().fold(f64::MAX, f64::min);
    least(&spectrum.values) + least(l2s) > RESOLVED * spectrum.values[position_of_largest(&spectrum.values)]
}

fn product(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    let mut out = zero_matrix(left.nrows(), right.ncols());
    matmul(&mut out, Accum::Replace, left, right, 1.0, Par::Seq);
    out
}
