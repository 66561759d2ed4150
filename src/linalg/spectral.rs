//! Eigendecompositions of Gram matrices.

use faer::Mat;
use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};

use super::Workers;
use crate::data::zero_matrix;
use crate::{Error, Result};

/// A decomposition takes about this many operations, times the cube of the size.
const FLOPS: usize = 10;

pub(crate) struct Spectrum {
    /// The eigenvalues, of which none is below 0.
    pub values: Vec<f64>,
    /// An eigenvector in each column.
    pub vectors: Mat<f64>,
}

fn overflow() -> Error {
    Error::input("the columns' products overflow", "rescale the columns")
}

/// The spectrum of the positive semi-definite matrix with this `lower` triangle.
pub(crate) fn symmetric_eigen(workers: &Workers, lower: Mat<f64>) -> Result<Spectrum> {
    let size = lower.nrows();
    workers.run(FLOPS * size.pow(3), move |par| {
        let mut values = Diag::zeros(size);
        let mut vectors = zero_matrix(size, size);
        let needs = self_adjoint_evd_scratch::<f64>(size, ComputeEigenvectors::Yes, par, Default::default());
        let mut scratch = MemBuffer::new(needs);
        let stack = MemStack::new(&mut scratch);
        self_adjoint_evd(lower.as_ref(), values.as_mut(), Some(vectors.as_mut()), par, stack, Default::default())
            .map_err(|_| overflow())?;
        Ok(Spectrum { values: values.column_vector().iter().map(|value: &f64| value.max(0.0)).collect(), vectors })
    })?
}

/// The spectrum of `A A'`, from the singular values of the `matrix` A. It resolves eigenvalues that are
/// as small as the square of what [`symmetric_eigen`] resolves.
pub(crate) fn left_singular_vectors(workers: &Workers, matrix: Mat<f64>) -> Result<Spectrum> {
    let (rows, columns) = matrix.shape();
    workers.run(FLOPS * rows * rows * columns, move |par| {
        let mut singular = Diag::zeros(rows.min(columns));
        let mut vectors = zero_matrix(rows, rows);
        let needs =
            svd_scratch::<f64>(rows, columns, ComputeSvdVectors::Full, ComputeSvdVectors::No, par, Default::default());
        let mut scratch = MemBuffer::new(needs);
        let stack = MemStack::new(&mut scratch);
        svd(matrix.as_ref(), singular.as_mut(), Some(vectors.as_mut()), None, par, stack, Default::default())
            .map_err(|_| overflow())?;
        let mut values: Vec<f64> = singular.column_vector().iter().map(|value: &f64| value * value).collect();
        values.resize(rows, 0.0);
        Ok(Spectrum { values, vectors })
    })?
}
