//! Fitting a linear model, from the choice of a device to the report.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{Fit, Init, Iteration, Notice, Report, Solver, Trainer};
use crate::data::{Dataset, Precision, Schema, synthetic};
use crate::engine::choice::{Choice, Job};
use crate::engine::cpu::Cpu;
use crate::engine::{Device, Resident, gpu};
use crate::model::{Metrics, Model};
use crate::objective::{LinearObjective, Objective, Units, evaluated};
use crate::problem::{Progress, Stop, StopRule};
use crate::solver::{Accuracy, LeastSquares, Method, NonNegative, drive};
use crate::{Error, Result};

/// A data set that has been checked, measured and, for a GPU, uploaded. It can serve many fits.
pub struct Loaded<'a> {
    pub(crate) resident: Resident<'a>,
    /// The time spent on it that no report has counted yet.
    unreported: Duration,
}

impl<'a> From<Resident<'a>> for Loaded<'a> {
    fn from(resident: Resident<'a>) -> Self {
        Self { resident, unreported: Duration::ZERO }
    }
}

/// One run of one solver.
struct Run {
    /// The slopes, then the intercept, in the data's own units.
    parameters: Vec<f64>,
    objective: f64,
    mean_squared_error: f64,
    stop: Stop,
    learning_rate: Option<f64>,
    history: Vec<f64>,
    notices: Vec<Notice>,
}

impl Trainer {
    /// Fits a model to `data`.
    ///
    /// A fit that ran out of iterations is returned too: see [`Report::converged`].
    ///
    /// # Errors
    /// If an option is invalid, the data holds a NaN or an infinity, a GPU that was asked for is
    /// missing or fails, or the learning rate diverges.
    pub fn fit(&self, data: &Dataset<'_>) -> Result<Fit> {
        self.fit_observed(data, |_| ControlFlow::Continue(()))
    }

    /// As [`fit`](Self::fit), showing each iteration to `observer`, on this thread.
    ///
    /// If it breaks, the fit ends as [`Stop::Interrupted`] with the parameters reached. A GPU reports
    /// its iterations in batches of a few dozen milliseconds, and ends with the batch.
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

    /// Checks `data` and puts it on this trainer's device, for [`fit_loaded`](Self::fit_loaded).
    ///
    /// # Errors
    /// As [`fit`](Self::fit), divergence aside.
    pub fn load<'a>(&self, data: &'a Dataset<'a>) -> Result<Loaded<'a>> {
        let started = Instant::now();
        let (solver, cpu, precision) = (self.check()?, Cpu::new(self.threads)?, self.precision_for(data));
        let passes = match solver {
            // The last few, in f64, are the CPU's on either device.
            Solver::Auto => Accuracy::of(data, Precision::F32).plan(data).passes,
            Solver::Gd => {
                self.stop_rule(0.0).max_iterations.min(self.typical_iterations()) * self.learning_rates.len().max(1)
            }
        };
        let job = Job {
            rows: data.rows(),
            columns: data.columns(),
            bytes: data.x.bytes(),
            passes,
            threads: cpu.threads.count(),
        };
        let choice = match (self.device, self.batch_size) {
            (Device::Auto, Some(_)) => Choice::Cpu("mini-batches run on the CPU"),
            (device, _) => job.place(device, gpu::adapters)?,
        };
        let resident = Resident::new(data, cpu, precision, choice, self.device == Device::Auto)?;
        Ok(Loaded { resident, unreported: started.elapsed() })
    }

    /// As [`fit_observed`](Self::fit_observed), on the device and threads that `data` was loaded for.
    ///
    /// # Errors
    /// As [`fit`](Self::fit).
    pub fn fit_loaded(
        &self,
        data: &mut Loaded<'_>,
        mut observer: impl FnMut(&Iteration<'_>) -> ControlFlow<()>,
    ) -> Result<Fit> {
        let started = Instant::now();
        let (solver, resident) = (self.check()?, &mut data.resident);
        let schema = resident.data.schema();
        let (mut run, diverged) = self.best_of_rates(|rate| {
            let run = self.run(resident, &schema, solver, rate, &mut observer)?;
            let (objective, stop) = (run.objective, run.stop);
            Ok((run, objective, stop))
        })?;
        run.notices.extend(diverged.into_iter().map(Notice::Diverged));

        let (statistics, passes) = (&resident.survey.statistics, std::mem::take(&mut resident.passes));
        let report = Report {
            objective: run.objective,
            // Solver auto stalls only short of its promise.
            converged: run.stop.is_convergence() && (solver == Solver::Gd || !matches!(run.stop, Stop::Stalled { .. })),
            stop: run.stop,
            solver,
            learning_rate: run.learning_rate,
            iterations: run.history.len() - 1,
            passes: passes.all,
            gpu_passes: passes.gpu,
            rows: resident.data.counted_rows(),
            metrics: Metrics::new(run.mean_squared_error, statistics.target_deviation.powi(2)),
            device: resident.placement.clone(),
            seconds: (std::mem::take(&mut data.unreported) + started.elapsed()).as_secs_f64(),
            history: run.history,
            notices: run.notices,
        };
        let intercept = run.parameters.pop().expect("the intercept is last");
        Ok(Fit {
            model: Model::new(
                schema,
                intercept,
                run.parameters,
                statistics.means.clone(),
                statistics.deviations.clone(),
            )?,
            report,
        })
    }

    fn precision_for(&self, data: &Dataset<'_>) -> Precision {
        self.precision.unwrap_or(data.x.precision())
    }

    /// A guess at the iterations of `gd`, if only its tolerance stops it.
    fn typical_iterations(&self) -> usize {
        if self.stop_rule(Self::TOLERANCE).gradient > 0.0 { 300 } else { usize::MAX }
    }

    fn run(
        &self,
        resident: &mut Resident<'_>,
        schema: &Schema,
        solver: Solver,
        rate: Option<f64>,
        observer: &mut dyn FnMut(&Iteration<'_>) -> ControlFlow<()>,
    ) -> Result<Run> {
        let data = resident.data;
        let mut objective = LinearObjective::new(
            resident,
            self.definition,
            if rate.is_some() { Units::Given } else { Units::Balanced },
        );
        objective.interruption = self.interruption.clone();
        let (units, size) = (objective.units.clone(), objective.dimension());
        let start = self.start(&objective, schema)?;

        let mut history = Vec::new();
        let mut watch = |progress: &Progress| {
            let parameters = progress.theta.as_ref().map(|theta| units.to_original(theta));
            observer(&Iteration {
                index: progress.iteration,
                objective: *history.push_mut(progress.value * units.target_scale.powi(2)),
                gradient_norm: progress.gradient_norm * units.target_scale,
                parameters: parameters.as_deref(),
                learning_rate: rate,
            })?;
            if self.interruption.is_set() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let (mut collinear, mut estimated) = (Vec::new(), false);
        let (parameters, value, stop, learning_rate) = match solver {
            Solver::Gd => {
                let (end, stop, rate) =
                    self.descend(&mut objective, start.unwrap_or(vec![0.0; size]), rate, &mut watch)?;
                (units.to_original(&end.theta), end.value, stop, Some(rate))
            }
            Solver::Auto if self.positive => {
                let mut method = NonNegative::new(&mut objective, Accuracy::of(data, Precision::F64), self.seed)?;
                let stop = drive(&mut method, &StopRule { gradient: 0.0, ..self.stop_rule(0.0) }, &mut watch)?;
                (units.to_original(&method.position().theta), method.position().value, stop, None)
            }
            Solver::Auto => {
                let mut rule = self.stop_rule(0.0);
                if rule.gradient > 0.0 {
                    let origin = evaluated(&mut objective, vec![0.0; size], 0)?;
                    rule.gradient_unit = rule.calibrated(&origin, &origin).gradient_unit;
                }
                let accuracy = Accuracy::of(data, self.precision_for(data));
                let mut method = LeastSquares::new(&mut objective, accuracy, start, self.seed)?;
                let mut stop = drive(&mut method, &rule, &mut watch)?;
                if stop == Stop::Diverged || !method.position().value.is_finite() {
                    return Err(Error::input("J overflows at the starting point", "start from zeros"));
                }
                let (parameters, value) = method.finish(&mut stop);
                estimated =
                    method.preconditioner.is_diagonal() && self.definition.l2 == 0.0 && stop != Stop::Interrupted;
                collinear = method.preconditioner.collinear;
                (parameters, value, stop, None)
            }
        };

        let penalty = objective.coordinates.penalty(&units.to_scaled(&parameters));
        let mut notices = self.notices(&objective, schema, &collinear);
        notices.extend(estimated.then_some(Notice::AccuracyEstimated));
        let in_target_units = |value: f64| value * units.target_scale.powi(2);
        let (objective, mean_squared_error) =
            (in_target_units(value), in_target_units(2.0 * (value - penalty).max(0.0)));
        Ok(Run { parameters, objective, mean_squared_error, stop, learning_rate, history, notices })
    }

    /// The theta that [`init`](Self::init) asks for, if it was set.
    fn start(&self, objective: &LinearObjective<'_, '_>, schema: &Schema) -> Result<Option<Vec<f64>>> {
        let size = objective.dimension();
        let mut theta = match &self.init {
            None => return Ok(None),
            Some(Init::Zeros) => vec![0.0; size],
            Some(Init::Random) => {
                // Small enough to move an ordinary score by about a hundredth of the target's spread.
                let map = &objective.coordinates;
                let reach = |j: usize| 0.02 / (size as f64).sqrt() / map.gains[j].hypot(map.shifts[j]);
                synthetic::uniform(self.seed, size).iter().enumerate().map(|(j, draw)| draw * reach(j)).collect()
            }
            Some(Init::Model(model)) => {
                let (theirs, ours) = (model.schema().feature_names(), schema.feature_names());
                if theirs != ours {
                    let at = theirs.iter().zip(&ours).take_while(|(a, b)| a == b).count();
                    let name = |names: &[String]| names.get(at).map_or("absent".into(), |name| format!("{name:?}"));
                    let problem = format!(
                        "feature {} is {} in the starting model, but {} here",
                        at + 1,
                        name(&theirs),
                        name(&ours)
                    );
                    return Err(Error::input(problem, "start from a model of the same columns, or from zeros"));
                }
                objective.units.to_scaled(&[model.coefficients(), &[model.intercept()]].concat())
            }
        };
        objective.clear_inactive(&mut theta);
        Ok(Some(theta))
    }

    fn notices(&self, objective: &LinearObjective<'_, '_>, schema: &Schema, collinear: &[usize]) -> Vec<Notice> {
        let (data, statistics) = (objective.resident.data, &objective.resident.survey.statistics);
        let is_useless =
            |&j: &usize| statistics.deviations[j] == 0.0 && (self.definition.intercept || statistics.means[j] == 0.0);
        let constant: Vec<usize> = (0..data.columns()).filter(is_useless).collect();
        let named = |features: &[usize]| {
            let names = schema.feature_names();
            features.iter().map(|&j| names[j].clone()).collect()
        };
        let parameters = data.columns() - constant.len() + usize::from(self.definition.intercept);
        let mut notices = Vec::from_iter((!constant.is_empty()).then(|| Notice::Constant(named(&constant))));
        if parameters > data.counted_rows() && self.definition.l2 == 0.0 {
            notices.push(Notice::Underdetermined);
        } else if !collinear.is_empty() {
            notices.push(Notice::Collinear(named(collinear)));
        }
        notices
    }
}
