//! The fitted model: its columns, its predictions, and its file.

mod file;
mod metrics;
mod null_model;
mod predict;
mod ranking;

pub(crate) use metrics::likeliest;
pub use metrics::{Metrics, Tally};
pub(crate) use null_model::NullModel;
pub use predict::scores_into;

use crate::data::{Column, Encoding, Schema};
use crate::problem::{Link, Loss};
use crate::{Error, Result};

/// A fitted linear model, in the data's own units.
///
/// It has one *output*, a score for each row, unless it has several targets or the multinomial
/// loss: then it has one for each target or class.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    schema: Schema,
    loss: Loss,
    intercepts: Vec<f64>,
    coefficients: Vec<f64>,
    means: Vec<f64>,
    deviations: Vec<f64>,
}

impl Model {
    /// Puts a model together from its parts. The `means` and standard `deviations` are those of the
    /// features in the training data.
    ///
    /// # Errors
    /// If a length is not what the schema and the loss call for, or a number is not finite.
    pub fn new(
        schema: Schema,
        loss: Loss,
        intercepts: Vec<f64>,
        coefficients: Vec<f64>,
        means: Vec<f64>,
        deviations: Vec<f64>,
    ) -> Result<Self> {
        loss.check()?;
        let (width, targets, classes) = (schema.width(), schema.targets.len(), schema.classes.len());
        let (outputs, suits) = match loss.link() {
            Link::Softmax => (classes, targets == 1 && classes > 1 && schema.offset.is_none()),
            Link::Logit => (1, targets == 1 && classes == 2),
            _ => (
                targets,
                classes == 0 && (targets == 1 || targets > 1 && loss == Loss::Squared && schema.offset.is_none()),
            ),
        };
        if !suits {
            return Err(Error::Shape(format!(
                "{targets} targets and {classes} classes do not suit the {} loss",
                loss.name()
            )));
        }
        let is_entries = |column: &Column| matches!(column.encoding, Encoding::Entries { .. });
        if schema.columns.iter().any(is_entries) && !schema.has_entries() {
            return Err(Error::Shape("the entries of sparse rows must be a model's only column".into()));
        }
        let vectors = [&intercepts, &coefficients, &means, &deviations];
        let lengths = vectors.map(Vec::len);
        if width == 0
            || schema.columns.iter().any(|column| column.width() == 0)
            || lengths != [outputs, outputs * width, width, width]
        {
            return Err(Error::Shape(format!(
                "the model has {outputs} outputs of {width} features, but {lengths:?} intercepts, coefficients, means and deviations"
            )));
        }
        if !vectors.into_iter().flatten().all(|number| number.is_finite()) {
            return Err(Error::input("a coefficient is beyond the range of f64", "rescale the target or the columns"));
        }
        Ok(Self { schema, loss, intercepts, coefficients, means, deviations })
    }

    /// The names of the targets, the classes and the columns, and how columns become features.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The loss that it was fitted with, which says how scores become predictions.
    pub fn loss(&self) -> Loss {
        self.loss
    }

    /// The number of outputs.
    pub fn outputs(&self) -> usize {
        self.intercepts.len()
    }

    /// The class or the target that each output is for.
    pub fn output_names(&self) -> &[String] {
        if self.loss.link() == Link::Softmax { &self.schema.classes } else { &self.schema.targets }
    }

    /// The score of the first output when every feature is 0.
    pub fn intercept(&self) -> f64 {
        self.intercepts[0]
    }

    /// That of each output.
    pub fn intercepts(&self) -> &[f64] {
        &self.intercepts
    }

    /// For each output in turn, one coefficient a feature, in the order of [`Schema::feature_names`].
    pub fn coefficients(&self) -> &[f64] {
        &self.coefficients
    }

    /// For each output in turn, its coefficients and then its intercept.
    pub(crate) fn parameters(&self) -> Vec<f64> {
        let outputs = self.coefficients.chunks(self.means.len()).zip(&self.intercepts);
        outputs.flat_map(|(coefficients, intercept)| coefficients.iter().chain([intercept])).copied().collect()
    }

    /// The mean of each feature in the training data. For a level, that is its share of the rows.
    pub fn means(&self) -> &[f64] {
        &self.means
    }

    /// The standard deviation of each feature in the training data.
    pub fn deviations(&self) -> &[f64] {
        &self.deviations
    }

    /// For each feature, the change of the score for one standard deviation of it. Of several outputs, the largest.
    pub fn standardized_coefficients(&self) -> Vec<f64> {
        let of_feature = |(j, deviation): (usize, &f64)| {
            let coefficients = self.coefficients[j..].iter().step_by(self.means.len());
            coefficients.max_by(|a, b| a.abs().total_cmp(&b.abs())).map_or(0.0, |coefficient| coefficient * deviation)
        };
        self.deviations.iter().enumerate().map(of_feature).collect()
    }

    /// The indices of the `count` features with the largest standardised coefficients, the largest first.
    pub fn strongest_features(&self, count: usize) -> Vec<usize> {
        let (effects, mut features) = (self.standardized_coefficients(), Vec::from_iter(0..self.means.len()));
        let stronger = |&a: &usize, &b: &usize| effects[b].abs().total_cmp(&effects[a].abs()).then(a.cmp(&b));
        if count < features.len() {
            features.select_nth_unstable_by(count, stronger);
            features.truncate(count);
        }
        features.sort_by(stronger);
        features
    }
}
