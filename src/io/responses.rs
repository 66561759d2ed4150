//! What a row has besides its features: targets, an offset and a weight.

use super::store::{Store, Stored};
use super::{ReadOptions, Selection};
use crate::data::Offset;
use crate::problem::refusal;
use crate::{Error, Loss, Result};

/// Those of all rows, a column of `C` each.
pub(super) struct Responses<C = Store<f64>> {
    pub targets: Vec<C>,
    /// As they are added to the scores.
    pub offsets: Option<C>,
    pub weights: Option<C>,
    offset: Option<Offset>,
    loss: Option<Loss>,
}

impl Responses {
    pub fn new(selection: &Selection, options: &ReadOptions, targets: usize) -> Self {
        let columns = targets + selection.offset.iter().len() + selection.weights.iter().len();
        // A process may have only so many files open.
        let store =
            || Store::new(if columns > 200 { usize::MAX } else { options.room_for_responses() / columns }, options);
        Self {
            targets: (0..targets).map(|_| store()).collect(),
            offsets: selection.offset.as_ref().map(|_| store()),
            weights: selection.weights.as_ref().map(|_| store()),
            offset: selection.offset.clone(),
            loss: selection.loss,
        }
    }

    pub fn rows(&self) -> usize {
        self.targets[0].len()
    }

    /// Adds the file's row `number`, counted from 1: its `targets`, and any offset and weight as the `rest`.
    #[inline]
    pub fn push(&mut self, number: usize, targets: &[f64], rest: &[f64]) -> Result<()> {
        let weight = self.weights.as_ref().map_or(1.0, |_| rest[rest.len() - 1]);
        check_row(number, self.loss, targets[0], weight)?;
        if let (Some(offsets), Some(offset)) = (&mut self.offsets, &self.offset) {
            let added = if weight > 0.0 { offset.added(rest[0]) } else { 0.0 };
            if !added.is_finite() {
                let problem =
                    format!("row {number}, column {:?}: the exposure {} is not above 0", offset.column, rest[0]);
                return Err(Error::input(problem, "remove such rows: nothing can happen in them"));
            }
            offsets.extend([added])?;
        }
        self.weights.iter_mut().try_for_each(|weights| weights.extend([weight]))?;
        self.targets.iter_mut().zip(targets).try_for_each(|(column, &target)| column.extend([target]))
    }

    pub fn finish(self) -> Result<Responses<Stored<f64>>> {
        Ok(Responses {
            targets: self.targets.into_iter().map(Store::finish).collect::<Result<_>>()?,
            offsets: self.offsets.map(Store::finish).transpose()?,
            weights: self.weights.map(Store::finish).transpose()?,
            offset: self.offset,
            loss: self.loss,
        })
    }
}

/// Checks the weight and the target of a file's row `number`.
#[inline]
pub(crate) fn check_row(number: usize, loss: Option<Loss>, target: f64, weight: f64) -> Result<()> {
    if weight < 0.0 {
        let problem = format!("row {number}: the weight {weight} is negative");
        return Err(Error::input(problem, "give each row a weight of 0 or more"));
    }
    match loss.filter(|_| weight > 0.0).and_then(|loss| Some((loss, loss.refuses(target)?))) {
        Some((loss, range)) => Err(refusal(loss, &format!("row {number}: the target"), target, range)),
        None => Ok(()),
    }
}
