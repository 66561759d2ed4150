//! The fitted model: its columns, its predictions, and its file.

mod file;
mod metrics;

pub use metrics::{Metrics, Tally};
use ndarray::Array1;

use crate::data::{Dataset, Matrix, Real, Schema};
use crate::engine::cpu::{Cpu, scores};
use crate::{Error, Result};

/// A fitted linear model, in the data's own units.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    schema: Schema,
    intercept: f64,
    coefficients: Vec<f64>,
    means: Vec<f64>,
    deviations: Vec<f64>,
}

impl Model {
    /// Puts a model together from its parts. The `means` and standard `deviations` are those of the
    /// features in the training data.
    ///
    /// # Errors
    /// If a length differs from the schema's width, or a number is not finite.
    pub fn new(
        schema: Schema,
        intercept: f64,
        coefficients: Vec<f64>,
        means: Vec<f64>,
        deviations: Vec<f64>,
    ) -> Result<Self> {
        let (width, vectors) = (schema.width(), [&coefficients, &means, &deviations]);
        if width == 0
            || schema.columns.iter().any(|column| column.width() == 0)
            || vectors.iter().any(|vector| vector.len() != width)
        {
            let lengths = vectors.map(Vec::len);
            return Err(Error::Shape(format!(
                "the model has {width} features, but {lengths:?} coefficients, means and deviations"
            )));
        }
        if !vectors.into_iter().flatten().chain([&intercept]).all(|number| number.is_finite()) {
            return Err(Error::input("a coefficient is beyond the range of f64", "rescale the target or the columns"));
        }
        Ok(Self { schema, intercept, coefficients, means, deviations })
    }

    /// The names of the target and the columns, and how columns become features.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The prediction when every feature is 0.
    pub fn intercept(&self) -> f64 {
        self.intercept
    }

    /// One coefficient a feature, in the order of [`Schema::feature_names`].
    pub fn coefficients(&self) -> &[f64] {
        &self.coefficients
    }

    /// The mean of each feature in the training data. For a level, that is its share of the rows.
    pub fn means(&self) -> &[f64] {
        &self.means
    }

    /// The standard deviation of each feature in the training data.
    pub fn deviations(&self) -> &[f64] {
        &self.deviations
    }

    /// The change of the prediction for one standard deviation of each feature.
    pub fn standardized_coefficients(&self) -> Vec<f64> {
        crate::problem::vector::product(&self.coefficients, &self.deviations)
    }

    /// The indices of the `count` features with the largest standardised coefficients, the largest first.
    pub fn strongest_features(&self, count: usize) -> Vec<usize> {
        let (effects, mut features) = (self.standardized_coefficients(), Vec::from_iter(0..self.coefficients.len()));
        features.sort_by(|&a, &b| effects[b].abs().total_cmp(&effects[a].abs()));
        features.truncate(count);
        features
    }

    /// The prediction for each row of `x`.
    ///
    /// # Errors
    /// If `x` has another number of columns than the model has features, or holds a NaN or an infinity.
    pub fn predict<'a>(&self, x: impl Into<Matrix<'a>>) -> Result<Array1<f64>> {
        let x = x.into();
        let mut predictions = vec![0.0; x.rows()];
        predict_into(&x, &self.coefficients, self.intercept, None, &mut predictions)?;
        Ok(predictions.into())
    }

    /// How well the model predicts the rows of `data`, by their weights.
    ///
    /// # Errors
    /// As [`predict`](Self::predict), and if a target is not finite.
    pub fn evaluate(&self, data: &Dataset<'_>) -> Result<Metrics> {
        data.y.check_finite("y")?;
        let mut tally = Tally::default();
        for (row, prediction) in self.predict(data.x.view())?.into_iter().enumerate() {
            tally.add(data.y.get(row), prediction, data.weight(row));
        }
        Ok(tally.metrics())
    }
}

/// Fills `out` with `x · coefficients + intercept`, on `threads` threads or on all cores.
///
/// This is [`Model::predict`] for callers that keep the coefficients themselves. Sums are taken in `f64`.
///
/// # Errors
/// If the shapes do not agree, or `x` holds a NaN or an infinity.
pub fn predict_into<T: Real>(
    x: &Matrix<'_>,
    coefficients: &[f64],
    intercept: f64,
    threads: Option<usize>,
    out: &mut [T],
) -> Result<()> {
    let (rows, columns, features) = (x.rows(), x.columns(), coefficients.len());
    if columns != features || features == 0 {
        return Err(Error::Shape(format!("X has {columns} columns but the model has {features} features")));
    }
    if out.len() != rows {
        return Err(Error::Shape(format!("X has {rows} rows but there is room for {} predictions", out.len())));
    }
    if scores(Cpu::new(threads)?, x, &vec![0.0; features], coefficients, intercept, out) {
        Ok(())
    } else {
        x.check_finite()
    }
}
