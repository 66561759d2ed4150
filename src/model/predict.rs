//! A model's scores, predictions and metrics on rows in memory.

use std::collections::HashMap;

use ndarray::{Array1, Array2};

use super::{Metrics, Model, Tally, likeliest};
use crate::data::{Dataset, Matrix, Real, find_class};
use crate::engine::cpu::{Cpu, scores};
use crate::engine::gpu::DeviceCopy;
use crate::problem::{Link, refusal};
use crate::{Error, Result};

impl Model {
    /// The expected target of each row of `x`. For the logistic loss, that is the probability of the later class.
    ///
    /// # Errors
    /// If `x` has another number of columns than the model has features, or holds a NaN or an infinity.
    /// A model with offsets, or with several outputs, needs [`predict_all`](Self::predict_all).
    pub fn predict<'a>(&self, x: impl Into<Matrix<'a>>) -> Result<Array1<f64>> {
        if self.outputs() > 1 {
            return Err(Error::Shape(format!("the model has {} outputs; use predict_all or classify", self.outputs())));
        }
        Ok(self.predict_all(x, None)?.into_flat())
    }

    /// For each row of `x` and each output: the expected target, or the probability of the class.
    ///
    /// # Errors
    /// As [`scores`](Self::scores).
    pub fn predict_all<'a>(&self, x: impl Into<Matrix<'a>>, offsets: Option<&[f64]>) -> Result<Array2<f64>> {
        let mut predictions = self.scores(x, offsets)?;
        if self.loss.link() != Link::Identity {
            predictions
                .as_slice_mut()
                .into_iter()
                .flat_map(|all| all.chunks_mut(self.outputs()))
                .for_each(|row| self.loss.respond(row));
        }
        Ok(predictions)
    }

    /// The label of the likeliest class for each row of `x`.
    ///
    /// # Errors
    /// As [`scores`](Self::scores), and if the model has no classes.
    pub fn classify<'a>(&self, x: impl Into<Matrix<'a>>, offsets: Option<&[f64]>) -> Result<Vec<&str>> {
        let scores = self.scores(x, offsets)?;
        let labels = scores.as_slice().unwrap_or_default().chunks(self.outputs()).map(|row| self.label(row));
        labels.collect::<Option<_>>().ok_or_else(|| Error::Shape("the model predicts an amount; use predict".into()))
    }

    /// `x·w + b + offset`, for each row of `x` and each output.
    ///
    /// # Errors
    /// If a shape is wrong, `x` holds a NaN or an infinity, or the model was fitted with offsets and gets none.
    pub fn scores<'a>(&self, x: impl Into<Matrix<'a>>, offsets: Option<&[f64]>) -> Result<Array2<f64>> {
        let x = x.into();
        let given = offsets.map(<[f64]>::len);
        if given.is_some_and(|count| count != x.rows()) || given.is_none() && self.schema.offset.is_some() {
            let problem = format!("X has {} rows but there are {} offsets", x.rows(), given.unwrap_or(0));
            return Err(Error::input(problem, "a model that was fitted with offsets needs one for each row"));
        }
        let mut scores = vec![0.0; x.rows() * self.outputs()];
        if x.columns() != self.schema.width() {
            return Err(wrong_width(&x, self.schema.width()));
        }
        let x = if self.stored.occupied.is_all() { x } else { x.gathered() };
        scores_into(&self.stored.occupied.select(&x)?, &self.stored.coefficients, &self.intercepts, None, &mut scores)?;
        for (row, offset) in scores.chunks_mut(self.outputs()).zip(offsets.unwrap_or_default()) {
            row.iter_mut().for_each(|score| *score += offset);
        }
        Ok(Array2::from_shape_vec((x.rows(), self.outputs()), scores)
            .expect("there is a score for each row and output"))
    }

    /// The likeliest class of a row with these `scores`, if the model has classes.
    pub fn label(&self, scores: &[f64]) -> Option<&str> {
        self.schema.classes.get(likeliest(scores)).map(String::as_str)
    }

    /// How well the model predicts the rows of `data`, by their weights.
    ///
    /// # Errors
    /// As [`scores`](Self::scores), and if a target is not one that the loss takes.
    pub fn evaluate(&self, data: &Dataset<'_>) -> Result<Metrics> {
        if data.y.len() != self.schema.targets.len() {
            return Err(Error::Shape(format!(
                "y has {} targets but the model has {}",
                data.y.len(),
                self.schema.targets.len()
            )));
        }
        data.y.iter().try_for_each(|y| y.check_finite("y"))?;
        let (mut tally, mut targets, mut classes) = (Tally::new(self.loss), Vec::new(), HashMap::new());
        self.visit_scores(data, |row, scores| {
            targets.clear();
            targets.extend(data.y.iter().map(|y| y.get(row)));
            if let Some(range) = self.loss.refuses(targets[0]) {
                return Err(refusal(self.loss, &format!("y[{row}]"), targets[0], range));
            }
            if self.loss.classifies() {
                targets[0] =
                    *classes.entry(targets[0].to_bits()).or_insert_with(|| self.class_number(&data.label(targets[0])));
            }
            let offset = data.offsets.as_ref().map_or(0.0, |offsets| offsets.get(row));
            tally.add_with_offset(&targets, scores, offset, data.weight(row));
            Ok(())
        })?;
        Ok(tally.metrics())
    }

    /// Calls `visit` with each row of `data` that has weight, and its scores. Only a few are kept at a time.
    pub(crate) fn visit_scores(
        &self,
        data: &Dataset<'_>,
        mut visit: impl FnMut(usize, &mut [f64]) -> Result<()>,
    ) -> Result<()> {
        let height = ((1 << 20) / self.outputs()).min((1 << 23) / data.x.stored().div_ceil(data.rows()).max(1)).max(64);
        for first in (0..data.rows()).step_by(height) {
            let rows = first..data.rows().min(first + height);
            let offsets = data.offsets.as_ref().map(|offsets| Vec::from_iter(rows.clone().map(|row| offsets.get(row))));
            // The error of the whole matrix names the right row.
            let scores = self.scores(data.x.slice(rows.clone()), offsets.as_deref());
            let mut scores = scores.map_err(|error| data.x.check_finite().err().unwrap_or(error))?.into_flat().to_vec();
            let mut counted = rows.zip(scores.chunks_mut(self.outputs())).filter(|own| data.weight(own.0) > 0.0);
            counted.try_for_each(|(row, scores)| visit(row, scores))?;
        }
        Ok(())
    }

    /// The position of the class `label`, as a [`Tally`] takes it.
    pub fn class_number(&self, label: &str) -> f64 {
        find_class(&self.schema.classes, label).unwrap_or(self.schema.classes.len()) as f64
    }
}

fn wrong_width(x: &Matrix<'_>, features: usize) -> Error {
    Error::Shape(format!("X has {} columns but the model has {features} features", x.columns()))
}

/// Fills `out`, row after row, with each output's `x · coefficients + intercept`, on `threads` threads or on all cores.
///
/// This is [`Model::scores`] for callers that keep the coefficients themselves, output after output.
/// Sums are taken in `f64`, except by the GPU of a dense [`DeviceMatrix`](crate::DeviceMatrix) that is not `f64`.
///
/// # Errors
/// If the shapes do not agree, or `x` holds a NaN or an infinity.
pub fn scores_into<T: Real>(
    x: &Matrix<'_>,
    coefficients: &[f64],
    intercepts: &[f64],
    threads: Option<usize>,
    out: &mut [T],
) -> Result<()> {
    let (rows, features) = (x.rows(), coefficients.len() / intercepts.len().max(1));
    if x.columns() * intercepts.len() != coefficients.len() || coefficients.is_empty() {
        return Err(wrong_width(x, features));
    }
    if out.len() != rows * intercepts.len() {
        return Err(Error::Shape(format!("X has {rows} rows but there is room for {} scores", out.len())));
    }
    let cpu = Cpu::new(threads)?;
    if DeviceCopy::of(x).is_some_and(|copy| copy.scores_into(cpu.threads, x, coefficients, intercepts, out)) {
        return Ok(());
    }
    let x = &x.view().gathered();
    if scores(cpu, x, (&vec![0.0; features], &[]), coefficients, intercepts, out) { Ok(()) } else { x.check_finite() }
}
