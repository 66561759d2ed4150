//! Features, targets and weights that belong together.

use ndarray::Array1;
use rand::seq::SliceRandom;

use super::{Matrix, Real, Schema, Vector, synthetic};
use crate::{Error, Result};

/// The rows to train on. It borrows the caller's arrays and never changes them.
///
/// NaN and infinity in `x` and `y` are reported by the fit, whose first pass finds them for free.
#[derive(Clone, Debug)]
pub struct Dataset<'a> {
    pub(crate) x: Matrix<'a>,
    pub(crate) y: Vector<'a>,
    weights: Option<Weights<'a>>,
    schema: Option<Schema>,
}

#[derive(Clone, Debug)]
struct Weights<'a> {
    values: Vector<'a>,
    /// Brings their mean to 1, so that any weights fit in `f32`.
    factor: f64,
    /// The rows whose weight is above 0.
    counted: usize,
}

impl<'a> Dataset<'a> {
    /// Pairs each row of `x` with an element of `y`.
    ///
    /// # Errors
    /// [`Error::Shape`] if `x` is empty or `y` has another length.
    pub fn new(x: impl Into<Matrix<'a>>, y: impl Into<Vector<'a>>) -> Result<Self> {
        let (x, y) = (x.into(), y.into());
        let (rows, columns) = (x.rows(), x.columns());
        if rows == 0 || columns == 0 {
            return Err(Error::Shape(format!(
                "X has {rows} rows and {columns} columns; a fit needs at least one of each"
            )));
        }
        if y.len() != rows {
            return Err(Error::Shape(format!("X has {rows} rows but y has {} values", y.len())));
        }
        Ok(Self { x, y, weights: None, schema: None })
    }

    /// Gives each row a weight: 3 counts as three copies of it, 0 as none.
    ///
    /// # Errors
    /// If the length is wrong, a weight is negative or not finite, or all are zero.
    pub fn with_weights(mut self, weights: impl Into<Vector<'a>>) -> Result<Self> {
        let (values, rows) = (weights.into(), self.rows());
        if values.len() != rows {
            return Err(Error::Shape(format!("X has {rows} rows but there are {} weights", values.len())));
        }
        let (mut mean, mut counted, share) = (0.0, 0, 1.0 / rows as f64);
        for row in 0..rows {
            let weight = values.get(row);
            if weight < 0.0 {
                let problem = format!("weights[{row}] is negative ({weight})");
                return Err(Error::input(problem, "give each row a weight of 0 or more"));
            }
            mean += weight * share;
            counted += usize::from(weight > 0.0);
        }
        if !mean.is_normal() {
            values.check_finite("weights")?;
            return Err(Error::input("all weights are zero", "give at least one row a positive weight"));
        }
        self.weights = Some(Weights { values, factor: mean.recip(), counted });
        Ok(self)
    }

    /// Names the target and the columns, which are otherwise `y` and `c1`, `c2`, ...
    ///
    /// # Errors
    /// [`Error::Shape`] if the schema describes another number of features.
    pub fn with_schema(mut self, schema: Schema) -> Result<Self> {
        let (named, columns) = (schema.width(), self.columns());
        if named != columns {
            return Err(Error::Shape(format!("X has {columns} columns but {named} are named")));
        }
        self.schema = Some(schema);
        Ok(self)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.x.rows()
    }

    /// The number of features.
    pub fn columns(&self) -> usize {
        self.x.columns()
    }

    /// The rows whose weight is above 0.
    pub fn counted_rows(&self) -> usize {
        self.weights.as_ref().map_or(self.rows(), |weights| weights.counted)
    }

    /// The sum of the weights, which is the number of rows if none were given.
    pub fn total_weight(&self) -> f64 {
        self.rows() as f64 / self.weights.as_ref().map_or(1.0, |weights| weights.factor)
    }

    /// Splits the rows at random into a training set and a held-out `share`. Nothing is copied:
    /// each set gives the other's rows a weight of 0.
    ///
    /// # Errors
    /// If either set would be empty.
    pub fn hold_out(&self, share: f64, seed: u64) -> Result<(Dataset<'_>, Dataset<'_>)> {
        let mut rows: Vec<usize> = (0..self.rows()).filter(|&row| self.weight(row) > 0.0).collect();
        let count = (share * rows.len() as f64).round() as usize;
        if !(1..rows.len()).contains(&count) {
            let problem =
                format!("must be a share that leaves some of the {} rows on each side, not {share}", rows.len());
            return Err(Error::option("holdout", problem));
        }
        rows.shuffle(&mut synthetic::generator(seed, u64::MAX - 1));
        let only = |rows: &[usize]| {
            let mut weights = Array1::zeros(self.rows());
            rows.iter()
                .for_each(|&row| weights[row] = self.weights.as_ref().map_or(1.0, |given| given.values.get(row)));
            Dataset { x: self.x.view(), y: self.y.view(), weights: None, schema: self.schema.clone() }
                .with_weights(weights)
        };
        Ok((only(&rows[count..])?, only(&rows[..count])?))
    }

    pub(crate) fn schema(&self) -> Schema {
        self.schema.clone().unwrap_or_else(|| Schema::unnamed(self.columns()))
    }

    pub(crate) fn is_weighted(&self) -> bool {
        self.weights.is_some()
    }

    /// A row's weight, relative to the mean weight. These add up to the number of rows.
    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.values.get(row) * weights.factor)
    }

    /// Fills `out` with the [`weight`](Self::weight) of each row from `first` on.
    #[inline(always)]
    pub(crate) fn read_weights<A: Real>(&self, first: usize, out: &mut [A]) {
        match &self.weights {
            Some(weights) => weights.values.read(first, 0.0, weights.factor, out),
            None => out.fill(A::nearest(1.0)),
        }
    }
}
