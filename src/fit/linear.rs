//! Fitting a linear model, from loaded data to the report.

use std::ops::ControlFlow;
use std::time::Instant;

use super::solve::Solved;
use super::{Fit, Iteration, Loaded, Notice, Report, Solver, Trainer};
use crate::data::{Dataset, Schema};
use crate::engine::Resident;
use crate::model::{Metrics, Model, StoredFeatures};
use crate::objective::{LinearObjective, Units};
use crate::problem::{Loss, Progress, Stop};
use crate::{Error, Result};

/// One run of one solver.
struct Run {
    solved: Solved,
    metrics: Metrics,
    history: Vec<f64>,
}

impl Trainer {
    /// Fits a model to `data`.
    ///
    /// A fit that ran out of iterations, or that has no optimum, is returned too: see [`Report::converged`].
    ///
    /// # Errors
    /// If an option is invalid, the data holds a NaN, an infinity or a target that the loss does not
    /// take, a GPU that was asked for is missing or fails, or the learning rate diverges.
    pub fn fit(&self, data: &Dataset<'_>) -> Result<Fit> {
        self.fit_observed(data, |_| ControlFlow::Continue(()))
    }

    /// As [`fit`](Self::fit), showing each iteration to `observer`, on this thread.
    ///
    /// If it breaks, the fit ends as [`Stop::Interrupted`] with the parameters reached. A GPU reports
    /// its iterations in batches of a few dozen milliseconds, and ends with the batch.
    /// Of a cross-validation, it sees the final fit.
    ///
    /// # Errors
    /// As [`fit`](Self::fit).
    pub fn fit_observed(
        &self,
        data: &Dataset<'_>,
        observer: impl FnMut(&Iteration<'_>) -> ControlFlow<()>,
    ) -> Result<Fit> {
        self.fit_loaded(&mut self.load(data)?, observer)
    }

    /// As [`fit_observed`](Self::fit_observed), on the device and threads that `data` was loaded for.
    ///
    /// # Errors
    /// As [`fit`](Self::fit), and if `data` was loaded for another loss.
    pub fn fit_loaded(
        &self,
        data: &mut Loaded<'_>,
        mut observer: impl FnMut(&Iteration<'_>) -> ControlFlow<()>,
    ) -> Result<Fit> {
        let started = Instant::now();
        let solver = self.check_loaded(data)?;
        let cross_validation = self.search.as_ref().map(|search| self.cross_validate(data, search)).transpose()?;
        let chosen = cross_validation.as_ref().map(|found| self.clone().penalty(found.points[found.best].penalty));
        let trainer = chosen.as_ref().unwrap_or(self);

        let schema = Schema { offset: data.offset.clone(), ..data.resident.task.data.schema() };
        let (Run { solved, metrics, history }, diverged) = trainer.best_of_rates(|rate| {
            let run = trainer.run(data, &schema, solver, rate, &mut observer)?;
            let (value, stop) = (run.solved.value, run.solved.stop);
            Ok((run, value, stop))
        })?;
        let Loaded { resident, occupied, .. } = data;
        let mut notices = trainer.notices(resident, &schema, &solved);
        notices.extend(diverged.into_iter().map(Notice::Diverged));
        notices.extend(
            cross_validation
                .iter()
                .filter(|found| found.not_converged > 0)
                .map(|found| Notice::FoldsNotConverged(found.not_converged)),
        );
        let kind = self.std_errors.filter(|_| solved.stop != Stop::Interrupted);
        let inference = kind.map(|kind| self.infer(resident, &schema, &solved, kind, &mut notices)).transpose()?;

        let (passes, times) = resident.take_usage();
        let statistics = resident.statistics();
        let stop = solved.stop;
        let report = Report {
            objective: solved.value * resident.task.loss_unit,
            penalty: trainer.definition.penalty,
            converged: solver.has_converged(stop),
            stop,
            solver,
            learning_rate: solved.learning_rate,
            iterations: history.len() - 1,
            passes: passes.all,
            gpu_passes: passes.gpu,
            rows: resident.task.counted_rows(),
            metrics,
            device: resident.placement.clone(),
            seconds: (std::mem::take(&mut data.unreported) + started.elapsed()).as_secs_f64(),
            upload_seconds: times.upload.as_secs_f64(),
            gpu_seconds: times.compute.as_secs_f64(),
            history,
            notices,
            cross_validation,
            inference,
        };
        let (intercepts, coefficients) = intercepts_and_slopes(solved.parameters, statistics.means.len());
        let stored = StoredFeatures {
            occupied: occupied.clone(),
            coefficients,
            means: statistics.means.clone(),
            deviations: statistics.deviations.clone(),
        };
        let model = Model::of_stored(schema, self.loss, intercepts, stored)?;
        Ok(Fit { model, report })
    }

    pub(super) fn check_loaded(&self, data: &Loaded<'_>) -> Result<Solver> {
        if data.loss != self.loss {
            return Err(Error::option("loss", format!("must be {}, which the data was loaded for", data.loss)));
        }
        let of_all_rows = [
            ("cv", self.search.is_some()),
            ("std_errors", self.std_errors.is_some()),
            ("batch_size", self.batch_size.is_some()),
        ];
        if let Some((name, _)) = of_all_rows.into_iter().find(|own| own.1 && data.resident.task.global.is_some()) {
            return Err(Error::option(name, "needs all the rows on one machine"));
        }
        self.check_for(&data.resident.task.data)?;
        let task = &data.resident.task;
        self.check_inference(task.outputs() * (data.occupied.column(task.data.columns()) + 1))?;
        self.check()
    }

    pub(super) fn objective<'r, 'a>(&self, resident: &'r mut Resident<'a>, units: Units) -> LinearObjective<'r, 'a> {
        resident.watch(&self.interruption);
        let mut objective = LinearObjective::new(resident, self.definition, units);
        objective.interruption = self.interruption.clone();
        objective
    }

    fn run(
        &self,
        Loaded { resident, occupied, .. }: &mut Loaded<'_>,
        schema: &Schema,
        solver: Solver,
        rate: Option<f64>,
        observer: &mut dyn FnMut(&Iteration<'_>) -> ControlFlow<()>,
    ) -> Result<Run> {
        let task = resident.task.clone();
        let is_remote = task.global.is_some() && solver == Solver::Auto && !self.is_least_squares();
        let of_sample = (is_remote && self.init.is_none()).then(|| self.fit_of_sample(resident)).flatten();
        let mut objective = self.objective(resident, if rate.is_some() { Units::Given } else { Units::Balanced });
        let (units, start, mut history) =
            (objective.units.clone(), self.start(&objective, schema, occupied)?.or(of_sample), Vec::new());
        let mut solved = self.solve(&mut objective, solver, start, rate, &mut |progress: &Progress| {
            let parameters =
                progress.theta.as_ref().filter(|_| occupied.is_all()).map(|theta| units.to_original(theta));
            observer(&Iteration {
                index: progress.iteration,
                objective: *history.push_mut(progress.value * task.loss_unit),
                gradient_norm: progress.gradient_norm * task.rate_unit() * units.score_scale,
                parameters: parameters.as_deref(),
                learning_rate: rate,
            })?;
            self.interruption.flow()
        })?;
        solved.collinear.iter_mut().chain(&mut solved.unbounded).for_each(|j| *j = occupied.column(*j));

        let theta = units.to_scaled(&solved.parameters);
        let loss = |value: f64, theta: &[f64]| (value - objective.coordinates.penalty(theta)).max(0.0) * task.loss_unit;
        let of_loss = Metrics::of_loss(self.loss, loss(solved.value, &theta) / task.data.y.len() as f64);
        let metrics = match solved.values.clone().or((task.outputs() == 1).then(|| vec![solved.value])) {
            Some(values) if self.loss == Loss::Squared => {
                let errors =
                    values.iter().zip(theta.chunks(task.width())).map(|(&value, theta)| 2.0 * loss(value, theta));
                let deviations = &objective.resident.statistics().target_deviations;
                Metrics::of_errors(errors.zip(deviations.iter().map(|deviation| deviation * deviation)))
            }
            _ => of_loss,
        };
        Ok(Run { solved, metrics, history })
    }
}

/// Separates the `parameters` of outputs that each have `columns` slopes and then an intercept.
fn intercepts_and_slopes(mut parameters: Vec<f64>, columns: usize) -> (Vec<f64>, Vec<f64>) {
    let intercepts = Vec::from_iter(parameters[columns..].iter().copied().step_by(columns + 1));
    for output in 1..intercepts.len() {
        parameters.copy_within(output * (columns + 1)..(output + 1) * (columns + 1) - 1, output * columns);
    }
    parameters.truncate(intercepts.len() * columns);
    (intercepts, parameters)
}
