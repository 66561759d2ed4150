//! Checking targets against a loss, and putting them in the form that engines take.

use ndarray::Array1;

use super::{Link, Loss};
use crate::data::Dataset;
use crate::threads::Threads;
use crate::{Error, Result};

/// `data` with its classes numbered from 0, and with any offsets that can be taken off the targets taken off.
pub(crate) fn prepare<'a>(data: &'a Dataset<'_>, loss: Loss, threads: Threads) -> Result<Dataset<'a>> {
    let mut prepared = data.view();
    if data.y.len() > 1 && loss != Loss::Squared {
        return Err(Error::option("loss", format!("{} takes one target; fit each by itself", loss.name())));
    }
    if data.offsets.is_some() && (data.y.len() > 1 || loss.link() == Link::Softmax) {
        return Err(Error::option("offset", "needs a model with one score a row, not several classes or targets"));
    }
    if !data.class_names().is_empty() && !loss.classifies() {
        let problem =
            format!("the target {:?} holds text, and the {} loss needs numbers", data.target_name(), loss.name());
        return Err(Error::input(problem, "choose a column of numbers, or the logistic or multinomial loss"));
    }
    match loss.link() {
        Link::Identity => {
            if let Some(offsets) = prepared.offsets.take() {
                prepared.y[0] = Array1::from_shape_fn(data.rows(), |row| data.y[0].get(row) - offsets.get(row)).into();
            }
        }
        Link::Log => check_amounts(data, loss, threads)?,
        Link::Logit | Link::Softmax => {
            let classes = data.classes(threads)?;
            let (count, target) = (classes.names.len(), data.target_name());
            if count < 2 {
                let problem = format!("the target {target:?} has only one class, {:?}", classes.names[0]);
                return Err(Error::input(problem, "give rows of at least two classes"));
            }
            if count > 2 && loss.link() == Link::Logit {
                let problem = format!("the target {target:?} has {count} classes, and the logistic loss takes two");
                return Err(Error::input(problem, "use the multinomial loss"));
            }
            prepared = prepared.numbered(classes);
        }
    }
    Ok(prepared)
}

fn check_amounts(data: &Dataset<'_>, loss: Loss, threads: Threads) -> Result<()> {
    const CHUNK: usize = 1 << 18;
    let y = &data.y[0];
    let refusals = threads.map((0..data.rows()).step_by(CHUNK), |first| {
        (first..data.rows().min(first + CHUNK))
            .find_map(|row| Some((row, loss.refuses(y.get(row)).filter(|_| data.weight(row) > 0.0)?)))
    });
    if let Some((row, range)) = refusals.into_iter().flatten().next() {
        return Err(refusal(loss, &format!("y[{row}]"), y.get(row), range));
    }
    if (0..data.rows()).all(|row| y.get(row) == 0.0 || data.weight(row) == 0.0) {
        let problem = format!("the target {:?} is 0 in every row", data.target_name());
        return Err(Error::input(problem, format!("the {} loss needs at least one row above 0", loss.name())));
    }
    Ok(())
}

/// The error for a target at `place` that is outside the `range` of `loss`.
pub(crate) fn refusal(loss: Loss, place: &str, target: f64, range: &str) -> Error {
    let problem = format!("{place} is {target}, but targets of the {} loss must be {range}", loss.name());
    Error::input(problem, "remove such rows, or choose another loss")
}
