//! Fits along a path of penalties, each started from the last, on several splits of the rows.

use super::{Loaded, Solver, Trainer};
use crate::data::Precision;
use crate::engine::{Design, HeldOut, Resident};
use crate::model::likeliest;
use crate::objective::{LinearObjective, Units};
use crate::problem::{Link, Penalty, Stop};
use crate::solver::{Accuracy, Polish};
use crate::{Error, Result};

/// The fits of a path only rank the penalties, for which this distance from the optimum is close enough.
const PATH_TOLERANCE: f64 = 1e-6;

/// The most held-out scores that are in memory at once.
const MOST_SCORES: usize = 1 << 19;

/// Rows to fit, and rows to measure the fit on.
#[derive(Clone, Debug, Default)]
pub struct Split {
    /// The numbers of the rows to fit.
    pub train: Vec<usize>,
    /// Those of the rows to measure on.
    pub test: Vec<usize>,
}

/// The penalties of a path. They are fitted in this order, which is fastest from strong to weak.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// The penalties.
    pub penalties: Vec<Penalty>,
    /// Whether they go with the sum of the losses, rather than with their mean as in J. If so, each is
    /// divided by the total weight of the rows that are fitted.
    pub against_sum: bool,
}

/// One fit of a path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathFit {
    /// For each output in turn, its coefficients and then its intercept.
    pub parameters: Vec<f64>,
    /// The weighted mean of the loss on the test rows.
    pub loss: f64,
    /// The weighted share of them whose class is the likeliest one, if the loss has classes.
    pub accuracy: Option<f64>,
    /// The steps taken.
    pub iterations: usize,
    /// Whether it converged.
    pub converged: bool,
}

impl Path {
    pub(super) fn for_weight(&self, total: f64) -> impl Iterator<Item = Penalty> {
        let divisor = if self.against_sum { total } else { 1.0 };
        self.penalties.iter().map(move |penalty| Penalty { l1: penalty.l1 / divisor, l2: penalty.l2 / divisor })
    }
}

impl Trainer {
    /// For each of `splits`, a fit at each penalty of `path`, in place of this trainer's own penalty.
    /// The data stays where it was loaded: a split only changes the weights of its rows.
    ///
    /// # Errors
    /// As [`fit_loaded`](Self::fit_loaded); if a split has no weight on one side; [`Error::Interrupted`].
    pub fn fit_paths(&self, data: &mut Loaded<'_>, splits: &[Split], path: &Path) -> Result<Vec<Vec<PathFit>>> {
        // A row that is not in the selection is refused below, as one that is not in X.
        let stored = |selection: &[usize], rows: &[usize]| {
            rows.iter().map(|&row| selection.get(row).copied().unwrap_or(usize::MAX)).collect()
        };
        let of_selection =
            |selection: &[usize]| {
                Vec::from_iter(splits.iter().map(|split| Split {
                    train: stored(selection, &split.train),
                    test: stored(selection, &split.test),
                }))
            };
        let mapped = data.selection.as_deref().map(of_selection);
        let mut paths = self.fit_narrow_paths(data, mapped.as_deref().unwrap_or(splits), path)?;
        for fit in paths.iter_mut().flatten() {
            fit.parameters = data.occupied.spread(std::mem::take(&mut fit.parameters));
        }
        Ok(paths)
    }

    /// The same, with parameters for only the columns that `data` holds.
    pub(super) fn fit_narrow_paths(
        &self,
        data: &mut Loaded<'_>,
        splits: &[Split],
        path: &Path,
    ) -> Result<Vec<Vec<PathFit>>> {
        let (solver, task) = (self.check_loaded(data)?, data.resident.task.clone());
        if task.global.is_some() {
            return Err(Error::option("cv", "needs all the rows on one machine"));
        }
        for &penalty in &path.penalties {
            self.clone().penalty(penalty).check_for(&task.data)?;
            self.clone().penalty(penalty).check()?;
        }
        let (resident, rows) = (&mut data.resident, task.data.rows());
        let given_rows = data.selection.as_ref().map_or(rows, |selection| selection.len());
        for (index, side) in splits.iter().flat_map(|split| [&split.train, &split.test]).enumerate() {
            if side.iter().any(|&row| row >= rows) || side.iter().all(|&row| task.data.weight(row) == 0.0) {
                let problem = format!(
                    "needs some of the {given_rows} rows, with weight, on each side of split {}",
                    index / 2 + 1
                );
                return Err(Error::option("cv", problem));
            }
        }
        // Units that depend on no penalty let one Hessian serve the whole path.
        let trainer = self.clone().penalty(Penalty::default());
        if self.sums_by_fold(&task)
            && let Some(paths) = trainer.fit_paths_on_sums(resident, splits, path)?
        {
            return Ok(paths);
        }
        let _threads = resident.threads().lend();
        let mut previous = Vec::new();
        let fit_split = |split: &Split| {
            let (mut fits, precision) =
                resident.with_rows(&split.train, |resident| trainer.fit_path(resident, solver, path, &previous))?;
            previous = fits.first().map_or(Vec::new(), |fit| fit.parameters.clone());
            let models = Vec::from_iter(fits.iter().flat_map(|fit| task.units.to_scaled(&fit.parameters)));
            // Where a fit needed `f64`, so may its held-out loss.
            let on_gpu = if precision == Precision::F32 { resident.held_out(&split.test, &models)? } else { None };
            let results = match on_gpu.filter(|results| results.iter().all(|result| result.loss.is_finite())) {
                Some(results) => results,
                None => held_out(&trainer.objective(resident, Units::Balanced), &fits, &split.test)?,
            };
            fits.iter_mut()
                .zip(results)
                .for_each(|(fit, result)| (fit.loss, fit.accuracy) = (result.loss * task.loss_unit, result.accuracy));
            Ok(fits)
        };
        splits.iter().map(fit_split).collect()
    }

    /// The fits to all rows that now have weight, from the parameters `first` if there are any, and the widest arithmetic that one ended in.
    fn fit_path(
        &self,
        resident: &mut Resident<'_>,
        solver: Solver,
        path: &Path,
        first: &[f64],
    ) -> Result<(Vec<PathFit>, Precision)> {
        let (task, rate) = (resident.task.clone(), self.learning_rates.first().copied());
        let mut objective = self.objective(resident, if rate.is_some() { Units::Given } else { Units::Balanced });
        let mut start = (!first.is_empty()).then(|| objective.units.to_scaled(first));
        start.iter_mut().for_each(|theta| objective.coordinates.clear_inactive(theta));
        let mut accuracy = self.accuracy_for(&task);
        if accuracy.polish != Polish::Parameters && self.tol_gap.is_none() {
            accuracy = Accuracy { tolerance: PATH_TOLERANCE, polish: Polish::None };
        }
        let mut hessian = self.hessian(&objective, accuracy);
        let mut fits: Vec<PathFit> = Vec::new();
        let mut widest = objective.precision;
        objective.keeps_last_pass = true;
        for penalty in path.for_weight(task.data.total_weight()) {
            objective.set_penalty(penalty);
            // Each fit starts on the fastest device again.
            objective.precision = objective.resident.fastest();
            let watch = &mut |_: &_| self.interruption.flow();
            let solved = if solver == Solver::Auto {
                hessian.follow_penalty(&objective, fits.last().map_or(0, |fit| fit.iterations))?;
                self.solve_auto(&mut objective, &mut hessian, accuracy, start, watch)?
            } else {
                self.solve(&mut objective, solver, start, rate, watch)?
            };
            if solved.stop == Stop::Interrupted {
                return Err(Error::Interrupted);
            }
            widest = widest.max(objective.precision);
            start = Some(solved.theta);
            let converged = solver.has_converged(solved.stop);
            fits.push(PathFit {
                parameters: solved.parameters,
                loss: 0.0,
                accuracy: None,
                iterations: solved.iterations,
                converged,
            });
        }
        Ok((fits, widest))
    }
}

/// How each of `fits` does on `rows`, from scores in `f64`.
fn held_out(objective: &LinearObjective<'_, '_>, fits: &[PathFit], rows: &[usize]) -> Result<Vec<HeldOut>> {
    let task = &objective.resident.task;
    let outputs = task.outputs();
    let rows: Vec<usize> = rows.iter().copied().filter(|&row| task.data.weight(row) > 0.0).collect();
    let total: f64 = rows.iter().map(|&row| task.data.weight(row)).sum();
    let thetas: Vec<f64> = fits.iter().flat_map(|fit| objective.units.to_scaled(&fit.parameters)).collect();
    let each = (fits.len() * outputs).max(1);
    let design = Design::new(&task.data, &objective.units);
    let mut results = vec![HeldOut::default(); fits.len()];
    for rows in rows.chunks((MOST_SCORES / each).max(64)).filter(|_| !thetas.is_empty()) {
        objective.interruption.check()?;
        let mut scores = objective.resident.engine().scores(&design, rows, &thetas);
        let losses = objective.at_scores(rows, &mut scores, |score, target| task.loss.terms(score, target).value);
        for (&row, (scores, losses)) in rows.iter().zip(scores.chunks(each).zip(losses.chunks(each))) {
            let share = task.data.weight(row) / total;
            for (result, (scores, losses)) in results.iter_mut().zip(scores.chunks(outputs).zip(losses.chunks(outputs)))
            {
                result.loss += share * losses.iter().sum::<f64>();
                if matches!(task.loss.link(), Link::Logit | Link::Softmax) {
                    *result.accuracy.get_or_insert(0.0) +=
                        task.data.weight(row) * f64::from(likeliest(scores) as f64 == task.data.y[0].get(row));
                }
            }
        }
    }
    // Dividing last keeps equal counts of right rows equal.
    results.iter_mut().for_each(|result| result.accuracy = result.accuracy.map(|hits| hits / total));
    Ok(results)
}
