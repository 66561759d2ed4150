//! What a row has besides its features: targets, an offset and a weight.

use super::Selection;
use crate::data::Offset;
use crate::problem::refusal;
use crate::{Error, Loss, Result};

/// Those of all rows.
#[derive(Default)]
pub(super) struct Responses {
    pub targets: Vec<Vec<f64>>,
    /// As they are added to the scores.
    pub offsets: Option<Vec<f64>>,
    pub weights: Option<Vec<f64>>,
    offset: Option<Offset>,
    loss: Option<Loss>,
}

impl Responses {
    pub fn new(selection: &Selection, targets: usize) -> Self {
        Self {
            targets: vec![Vec::new(); targets],
            offsets: selection.offset.as_ref().map(|_| Vec::new()),
            weights: selection.weights.as_ref().map(|_| Vec::new()),
            offset: selection.offset.clone(),
            loss: selection.loss,
        }
    }

    pub fn rows(&self) -> usize {
        self.targets[0].len()
    }

    /// Adds the file's row `number`, counted from 1: its `targets`, and any offset and weight as the `rest`.
    pub fn push(&mut self, number: usize, targets: &[f64], rest: &[f64]) -> Result<()> {
        let weight = self.weights.as_mut().map_or(1.0, |weights| *weights.push_mut(rest[rest.len() - 1]));
        check_row(number, self.loss, targets[0], weight)?;
        if let (Some(offsets), Some(offset)) = (&mut self.offsets, &self.offset) {
            let added = if weight > 0.0 { offset.added(rest[0]) } else { 0.0 };
            if !offsets.push_mut(added).is_finite() {
                let problem =
                    format!("row {number}, column {:?}: the exposure {} is not above 0", offset.column, rest[0]);
                return Err(Error::input(problem, "remove such rows: nothing can happen in them"));
            }
        }
        self.targets.iter_mut().zip(targets).for_each(|(column, &target)| column.push(target));
        Ok(())
    }

    /// Forgets the last row.
    pub fn pop(&mut self) {
        self.targets.iter_mut().chain(&mut self.offsets).chain(&mut self.weights).for_each(|column| _ = column.pop());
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
