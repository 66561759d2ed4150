//! Leave-one-out errors of ridge regression, for many penalties from one eigendecomposition.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use ndarray::Array3;

use super::Trainer;
use crate::data::{Dataset, Precision, Scaling, matrix_of, zero_matrix};
use crate::engine::cpu::{Block, Cpu, Gather, Sample, Survey, gram};
use crate::problem::{Loss, prepare};
use crate::threads::Threads;
use crate::{Error, Result};

/// The most that the smaller of the rows and the columns may be.
const MAX_RANK: usize = 8192;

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
            return Err(Error::option(
                "l2",
                "must be above 0, and the only penalty on the squared loss, to leave one row out",
            ));
        }
        let (rows, columns, targets, cpu) = (data.rows(), data.columns(), data.y.len(), Cpu::new(self.threads)?);
        if rows.min(columns) > MAX_RANK {
            return Err(Error::option(
                "cv",
                format!("must be a number of folds if both the rows and the columns exceed {MAX_RANK}"),
            ));
        }
        if data.x.is_sparse() && rows <= columns && rows * columns > 1 << 26 {
            return Err(Error::option(
                "cv",
                "must be a number of folds for a large sparse matrix with more columns than rows",
            ));
        }
        let data = &prepare(data, Loss::Squared, cpu.threads)?;
        let (statistics, centres) =
            (Survey::new(data, cpu, Precision::F64)?.statistics, f64::from(self.definition.intercept));
        let scale = |&deviation: &f64| if self.definition.standardize && deviation > 0.0 { deviation } else { 1.0 };
        let [centres, score_centres] = [&statistics.means, &statistics.target_means]
            .map(|means| means.iter().map(|mean| mean * centres).collect());
        let units = Scaling {
            centres,
            scales: statistics.deviations.iter().map(scale).collect(),
            score_centres,
            score_scale: 1.0,
        };
        let gather = Gather::new(data, &units, cpu.level).with_targets();
        let all = Sample {
            rows: (0..rows).collect(),
            factors: (0..rows).map(|row| (data.weight(row) / rows as f64).sqrt()).collect(),
        };

        // The directions are orthogonal under the rows, with these curvatures and these products with the targets.
        let (curvatures, directions, moments) = if rows > columns {
            let sums =
                gram::<f64>(cpu, &gather, &all, None, || self.interruption.is_set()).ok_or(Error::Interrupted)?;
            let (curvatures, directions) = eigen(cpu.threads, sums.submatrix(0, 0, columns, columns))?;
            let moments = product(
                cpu.threads,
                directions.transpose(),
                sums.submatrix(columns + 1, 0, targets, columns).transpose(),
            );
            (curvatures, directions, moments)
        } else {
            let mut block = Block::<f64>::default();
            gather.fill(&all.rows, &all.factors, &mut block);
            let (x, y) = (block.matrix().subcols(0, columns), block.matrix().subcols(columns + 1, targets));
            let (curvatures, by_row) = eigen(cpu.threads, product(cpu.threads, x, x.transpose()).as_ref())?;
            // Here the rows' own coordinates along the directions are at hand, and stand in for them.
            let turned = matrix_of(rows, rows, |i, k| by_row[(i, k)] * curvatures[k].sqrt());
            let moments = product(cpu.threads, turned.transpose(), y);
            (curvatures, turned, moments)
        };
        let (rank, each) = (curvatures.len(), targets * l2s.len());
        let inverses = matrix_of(rank, l2s.len(), |k, step| (curvatures[k] + l2s[step]).recip());
        let solutions = matrix_of(rank, each, |k, at| moments[(k, at / l2s.len())] * inverses[(k, at % l2s.len())]);

        const HEIGHT: usize = 256;
        let mut errors = vec![0.0; rows * each];
        cpu.threads.map(all.rows.chunks(HEIGHT).zip(errors.chunks_mut(HEIGHT * each.max(1))), |(own, errors)| {
            let (mut block, factors) = (Block::<f64>::default(), &all.factors[own[0]..][..own.len()]);
            gather.fill(own, factors, &mut block);
            let mut turned = match rows > columns {
                true => sequential(block.matrix().subcols(0, columns), directions.as_ref()),
                false => directions.subrows(own[0], own.len()).to_owned(),
            };
            let fitted = sequential(turned.as_ref(), solutions.as_ref());
            faer::zip!(&mut turned).for_each(|faer::unzip!(entry)| *entry *= *entry);
            let leverages = sequential(turned.as_ref(), inverses.as_ref());
            for (i, errors) in errors.chunks_mut(each).enumerate().filter(|&(i, _)| factors[i] > 0.0) {
                let of_intercept = if self.definition.intercept { factors[i] * factors[i] } else { 0.0 };
                for (at, error) in errors.iter_mut().enumerate() {
                    let residual = block.matrix()[(i, columns + 1 + at / l2s.len())] - fitted[(i, at)];
                    *error = residual / factors[i] / (1.0 - of_intercept - leverages[(i, at % l2s.len())]);
                }
            }
        });
        Ok(Array3::from_shape_vec((rows, targets, l2s.len()), errors).expect("there is an error for each"))
    }
}

fn multiplied(left: MatRef<'_, f64>, right: MatRef<'_, f64>, par: Par) -> Mat<f64> {
    let mut out = zero_matrix(left.nrows(), right.ncols());
    matmul(&mut out, Accum::Replace, left, right, 1.0, par);
    out
}

fn sequential(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    multiplied(left, right, Par::Seq)
}

fn product(threads: Threads, left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    threads.linear_algebra(left.nrows() * left.ncols() * right.ncols(), |par| multiplied(left, right, par))
}

/// The eigenvalues, none below 0, and the eigenvectors of the symmetric matrix with this `lower` triangle.
fn eigen(threads: Threads, lower: MatRef<'_, f64>) -> Result<(Vec<f64>, Mat<f64>)> {
    let size = lower.nrows();
    let (mut values, mut vectors) = (Diag::zeros(size), zero_matrix(size, size));
    let outcome = threads.linear_algebra(size.pow(3), |par| {
        let mut scratch =
            MemBuffer::new(self_adjoint_evd_scratch::<f64>(size, ComputeEigenvectors::Yes, par, Default::default()));
        self_adjoint_evd(
            lower,
            values.as_mut(),
            Some(vectors.as_mut()),
            par,
            MemStack::new(&mut scratch),
            Default::default(),
        )
    });
    outcome.map_err(|_| Error::input("the columns' products overflow", "rescale the columns"))?;
    Ok((values.column_vector().iter().map(|value: &f64| value.max(0.0)).collect(), vectors))
}
