//! Checking targets against a loss, and putting them in the form that engines take.

use ndarray::Array1;

use super::{Link, Loss};
use crate::data::Dataset;
use crate::threads::Threads;
use crate::{Error, Result};

/// `data` with its classes numbered from 0, and with any offsets that can be taken off the targets taken off.
pub(crate) fn prepare<'a>(data: &'a Dataset<'_>, loss: Loss, threads: Threads) -> Result<Dataset<'a>> {
    let mut prepared = prepare_part(data.view(), loss, threads)?;
    if loss.classifies() {
        prepared = prepared.numbered(data.classes(threads)?);
    }
    check_found(&prepared, loss, || (0..data.rows()).all(|row| data.y[0].get(row) == 0.0 || data.weight(row) == 0.0))?;
    Ok(prepared)
}

/// As much of that as holds for any part of the rows.
pub(crate) fn prepare_part(mut data: Dataset<'_>, loss: Loss, threads: Threads) -> Result<Dataset<'_>> {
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
    if let Some(offsets) = data.offsets.take_if(|_| loss.link() == Link::Identity) {
        data.y[0] = Array1::from_shape_fn(data.rows(), |row| data.y[0].get(row) - offsets.get(row)).into();
    }
    if loss.link() == Link::Log {
        check_amounts(&data, loss, threads)?;
    }
    Ok(data)
}

/// Checks what was found in all the rows: the classes that `data` names, or whether every target is 0.
pub(crate) fn check_found(data: &Dataset<'_>, loss: Loss, is_all_zero: impl FnOnce() -> bool) -> Result<()> {
    let (classes, target) = (data.class_names(), data.target_name());
    match (loss.link(), classes.len()) {
        (Link::Logit | Link::Softmax, 0 | 1) => {
            let problem = format!("the target {target:?} has only one class, {:?}", classes.concat());
            Err(Error::input(problem, "give rows of at least two classes"))
        }
        (Link::Logit, count @ 3..) => {
            let problem = format!("the target {target:?} has {count} classes, and the logistic loss takes two");
            Err(Error::input(problem, "use the multinomial loss"))
        }
        (Link::Log, _) if is_all_zero() => {
            let problem = format!("the target {target:?} is 0 in every row");
            Err(Error::input(problem, format!("the {} loss needs at least one row above 0", loss.name())))
        }
        _ => Ok(()),
    }
}

fn check_amounts(data: &Dataset<'_>, loss: Loss, threads: Threads) -> Result<()> {
    const CHUNK: usize = 1 << 18;
    let y = &data.y[0];
    let refusals = threads.map((0..data.rows()).step_by(CHUNK), |first| {
        (first..data.rows().min(first + CHUNK))
            .find_map(|row| Some((row, loss.refuses(y.get(row)).filter(|_| data.weight(row) > 0.0)?)))
    });
    let first = refusals.into_iter().flatten().next();
    first.map_or(Ok(()), |(row, range)| Err(refusal(loss, &format!("y[{row}]"), y.get(row), range)))
}

/// The error for a target at `place` that is outside the `range` of `loss`.
pub(crate) fn refusal(loss: Loss, place: &str, target: f64, range: &str) -> Error {
    let problem = format!("{place} is {target}, but targets of the {} loss must be {range}", loss.name());
    Error::input(problem, "remove such rows, or choose another loss")
}
