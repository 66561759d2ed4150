//! Factorisations, on faer. Plain matrices go in and come out: nothing here knows of rows or losses.

mod cholesky;
mod diagonal;
mod lasso;
mod range;
mod spectral;
mod updated_cholesky;
mod woodbury;
mod workers;

pub(crate) use cholesky::Cholesky;
pub(crate) use diagonal::{ColumnMeans, Diagonal};
pub(crate) use lasso::{Correction, Lasso};
pub(crate) use range::{RangeBasis, triangular_factor};
pub(crate) use spectral::{Spectrum, left_singular_vectors, symmetric_eigen};
pub(crate) use woodbury::{RowProducts, Woodbury};
pub(crate) use workers::Workers;

/// A factorisation of a positive definite matrix.
pub(crate) trait Factor: Send + Sync {
    /// Multiplies by the inverse each of one or more `vectors`, which lie end to end.
    fn solve(&self, vectors: &mut [f64]);
}
