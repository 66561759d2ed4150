//! The interface of a complete engine: the operations on chosen rows that a solver needs besides passes.

use faer::MatRef;

use super::{Block, PassEngine, Sample, Sums};
use crate::Result;
use crate::data::{Dataset, Precision, Scaling, Symmetric};
use crate::problem::Interruption;

/// A design matrix: some features in given units, a column of ones, and perhaps the targets.
#[derive(Clone, Copy)]
pub(crate) struct Design<'d> {
    pub data: &'d Dataset<'d>,
    pub units: &'d Scaling,
    /// The features, in order, if not all of them.
    pub features: Option<&'d [usize]>,
    pub has_targets: bool,
    /// The narrowest arithmetic that its scores and its moments may be computed in.
    pub precision: Precision,
}

impl<'d> Design<'d> {
    pub fn new(data: &'d Dataset<'d>, units: &'d Scaling) -> Self {
        Self { data, units, features: None, has_targets: false, precision: Precision::F64 }
    }

    pub fn width(&self) -> usize {
        let targets = if self.has_targets { self.data.y.len() } else { 0 };
        self.features.map_or(self.data.columns(), <[usize]>::len) + 1 + targets
    }
}

/// The weighted sums of the columns of a design matrix, and of their squares.
#[derive(Clone)]
pub(crate) struct Moments {
    pub sums: Vec<f64>,
    pub squares: Vec<f64>,
}

/// Given `(rows, V, f, out)`, it sets `out` to `X' f(X V)`, where `X` holds those rows of a design matrix.
/// `f` changes the scores in place, which come row after row. `V` and `out` hold one vector after another.
pub(crate) type BatchProducts<'d> = Box<dyn FnMut(&[usize], &[f64], &mut dyn FnMut(&mut [f64]), &mut [f64]) + 'd>;

/// Every operation that reads X. Rows come as a design matrix, so an engine keeps no targets or weights for these.
pub(crate) trait Engine: PassEngine {
    /// For each of `rows` in turn, its product with each of `vectors`. A row without weight gets zeros.
    fn scores(&self, design: &Design<'_>, rows: &[usize], vectors: &[f64]) -> Vec<f64>;

    /// Products with X and then with its transpose, for one small batch of rows after another.
    fn batch_products<'d>(&self, design: &Design<'d>) -> BatchProducts<'d>;

    /// The weighted Gram matrix of `sample`, in `precision` or better. With a `basis` B, it is that of the rows times B.
    fn gram(
        &self,
        design: &Design<'_>,
        sample: &Sample,
        basis: Option<MatRef<'_, f64>>,
        precision: Precision,
        interruption: &Interruption,
    ) -> Result<Symmetric>;

    /// The moments of `rows` under each column of `weights`.
    fn moments(&self, design: &Design<'_>, rows: &[usize], weights: MatRef<'_, f64>) -> Vec<Moments>;

    /// The rows of `sample`, each times the square root of its weight, for a factorisation that needs them whole.
    fn copy_rows(&self, design: &Design<'_>, sample: &Sample) -> Block<f64>;

    /// The sums of the squared loss over all rows in doubled precision, at a `model` in the data's own units.
    fn doubled_sums(&self, design: &Design<'_>, model: &[f64]) -> Sums;
}
