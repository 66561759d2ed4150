//! The fitted model: its columns, its predictions, and its file.

mod features;
mod file;
mod metrics;
mod null_model;
mod predict;
mod ranking;

use features::FullLists;
pub(crate) use features::StoredFeatures;
pub(crate) use metrics::likeliest;
pub use metrics::{Metrics, Tally};
pub(crate) use null_model::NullModel;
pub use predict::scores_into;

use std::sync::OnceLock;

use crate::data::{Column, Encoding, Occupied, Schema};
use crate::problem::{Link, Loss};
use crate::{Error, Result};

/// A fitted linear model, in the data's own units.
///
/// It has one *output*, a score for each row, unless it has several targets or the multinomial
/// loss: then it has one for each target or class.
///
/// A model of sparse rows takes memory only for the features that occurred, until a method is called
/// that returns a number for every feature.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    schema: Schema,
    loss: Loss,
    intercepts: Vec<f64>,
    stored: StoredFeatures,
    full: FullLists,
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
        let stored = StoredFeatures { occupied: Occupied::default(), coefficients, means, deviations };
        Self::of_stored(schema, loss, intercepts, stored)
    }

    /// The same from the numbers of only some features. The others are 0.
    pub(crate) fn of_stored(schema: Schema, loss: Loss, intercepts: Vec<f64>, stored: StoredFeatures) -> Result<Self> {
        loss.check()?;
        let width = stored.occupied.kept().map_or(schema.width(), <[usize]>::len);
        let (targets, classes) = (schema.targets.len(), schema.classes.len());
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
        let vectors = [&intercepts, &stored.coefficients, &stored.means, &stored.deviations];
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
        Ok(Self { stored: stored.normalized(&schema), schema, loss, intercepts, full: FullLists::default() })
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
        self.of_all_features(&self.stored.coefficients, &self.full.coefficients)
    }

    /// Writes the [`coefficients`](Self::coefficients) into `out`, which starts as zeros, and keeps no copy.
    #[doc(hidden)]
    pub fn write_coefficients(&self, out: &mut [f64]) {
        self.stored.rearrange_into(&self.stored.coefficients, &Occupied::default(), out);
    }

    /// For each output in turn, its coefficients and then its intercept.
    pub(crate) fn parameters(&self) -> Vec<f64> {
        self.stored.occupied.spread(self.parameters_of(&self.stored.occupied))
    }

    /// The same, with the coefficients of only the `wanted` features.
    pub(crate) fn parameters_of(&self, wanted: &Occupied) -> Vec<f64> {
        let coefficients = self.stored.rearranged(&self.stored.coefficients, wanted, self.schema.width());
        let outputs = coefficients.chunks(coefficients.len() / self.outputs()).zip(&self.intercepts);
        outputs.flat_map(|(coefficients, intercept)| coefficients.iter().chain([intercept])).copied().collect()
    }

    /// The mean of each feature in the training data. For a level, that is its share of the rows.
    pub fn means(&self) -> &[f64] {
        self.of_all_features(&self.stored.means, &self.full.means)
    }

    /// The standard deviation of each feature in the training data.
    pub fn deviations(&self) -> &[f64] {
        self.of_all_features(&self.stored.deviations, &self.full.deviations)
    }

    /// For each feature, the change of the score for one standard deviation of it. Of several outputs, the largest.
    pub fn standardized_coefficients(&self) -> Vec<f64> {
        self.stored.rearranged(&self.stored.standardized_coefficients(), &Occupied::default(), self.schema.width())
    }

    /// The indices of the `count` features with the largest standardised coefficients, the largest first.
    pub fn strongest_features(&self, count: usize) -> Vec<usize> {
        let occupied = &self.stored.occupied;
        let stored = self.stored.strongest(count).into_iter().map(|position| occupied.column(position));
        let others = (0..self.schema.width()).filter(|&feature| occupied.position(feature).is_none());
        stored.chain(others).take(count).collect()
    }

    /// The numbers of the features that it stores: all of them, unless most of many sparse ones never occurred.
    pub(crate) fn stored(&self) -> &StoredFeatures {
        &self.stored
    }

    /// The names of the stored features at these `positions`.
    pub(crate) fn stored_names(&self, positions: impl IntoIterator<Item = usize>) -> Vec<String> {
        self.schema.names_of(positions.into_iter().map(|position| self.stored.occupied.column(position)))
    }

    fn of_all_features<'m>(&self, stored: &'m [f64], full: &'m OnceLock<Vec<f64>>) -> &'m [f64] {
        match self.stored.occupied.is_all() {
            true => stored,
            false => full.get_or_init(|| self.stored.rearranged(stored, &Occupied::default(), self.schema.width())),
        }
    }
}
