//! Standard errors, intervals and p-values of an unpenalised fit.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::solve::Solved;
use super::{Notice, Trainer};
use crate::data::{Precision, Schema, matrix_of, zero_matrix};
use crate::engine::Resident;
use crate::engine::cpu::Block;
use crate::objective::sample::{Plan, draw};
use crate::objective::{Curvature, Form, Hessian, LinearObjective, Span, Units};
use crate::problem::vector::{difference, dot, norm};
use crate::problem::{Caution, Link, Loss, Stop};
use crate::{Error, Result};

/// The most parameters that get standard errors.
const MAX_PARAMETERS: usize = 4097;

/// What standard errors assume. With either, a weight of 3 counts as three observations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum StdErrors {
    /// The targets vary as the loss assumes
    Classical,
    /// Only that rows are independent: White's sandwich, HC0
    Robust,
}

/// The uncertainty of one coefficient.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Estimate {
    /// Its standard error.
    pub std_error: f64,
    /// The coefficient over that.
    pub statistic: f64,
    /// The chance of a statistic this far from 0, if the true coefficient were 0.
    pub p_value: f64,
    /// The 95% confidence interval.
    pub interval: [f64; 2],
}

/// The uncertainty of a fit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inference {
    /// The kind of standard errors. For the Huber loss it is always `Robust`.
    pub kind: StdErrors,
    /// For each output in turn: each coefficient, then the intercept. One that cannot be estimated has none.
    #[serde(skip)]
    pub estimates: Vec<Option<Estimate>>,
    /// The total weight of the rows, less the number of independent parameters.
    pub degrees_of_freedom: f64,
    /// Whether the statistics follow Student's t with those, rather than the normal distribution.
    pub uses_t: bool,
    /// Pearson's estimate of the dispersion. For the squared loss it is the variance of the errors.
    pub dispersion: Option<f64>,
    /// Twice the summed loss.
    pub deviance: f64,
    /// Akaike's criterion, if the loss has a likelihood in closed form.
    pub aic: Option<f64>,
}

impl Trainer {
    pub(super) fn infer(
        &self,
        resident: &mut Resident<'_>,
        schema: &Schema,
        solved: &Solved,
        kind: StdErrors,
        notices: &mut Vec<Notice>,
    ) -> Result<Inference> {
        let task = resident.task.clone();
        let (data, loss, width, outputs) = (&task.data, task.loss, task.width(), task.outputs());
        let kind = if matches!(loss, Loss::Huber { .. }) { StdErrors::Robust } else { kind };
        let mut objective = self.objective(resident, Units::Balanced);
        let span = Span::new(&mut objective, Plan::new(&task, data.columns(), 1.0, 1e-9).rows, self.seed);
        objective.resident.passes.all += 2 + usize::from(kind == StdErrors::Robust);

        let (objective, theta) = (&objective, objective.units.to_scaled(&solved.parameters));
        let all = draw(objective.resident, &objective.resident.survey.importance, usize::MAX, 0);
        // A sandwich does not trust the model's own idea of the curvature.
        let rows = Curvature::on(objective, all, &theta, |score, target| match kind {
            StdErrors::Classical => loss.information(score, target),
            StdErrors::Robust => loss.curvature(score, target, Caution::NONE),
        });
        let (within, needed) = (rows.means[0] * data.total_weight(), 10.0 * width as f64);
        if matches!(loss, Loss::Huber { .. }) && within < needed.min(data.total_weight() / 2.0) {
            let problem =
                format!("only {within:.0} rows lie within delta of the fit, which is too few for standard errors");
            return Err(Error::input(problem, "raise delta to about the size of a usual error"));
        }
        let hessian =
            Hessian::new(objective, &rows, Form::Whole, Precision::F64, Some(&span)).ok_or(Error::Interrupted)?;
        let rank = span
            .basis
            .as_ref()
            .map_or((0..width).filter(|&j| objective.coordinates.is_active(j)).count(), |basis| basis.ncols());
        let (total, free) =
            (data.total_weight(), (rank * if loss.link() == Link::Softmax { outputs - 1 } else { 1 }) as f64);
        if total <= free {
            let problem =
                format!("standard errors need more observations than the {free} parameters, and there are {total}");
            return Err(Error::input(
                problem,
                "a weight counts as that many observations, so scale the weights up; or use fewer features",
            ));
        }

        let mean = |of: &dyn Fn(usize, usize) -> f64| {
            rows.sample
                .rows
                .iter()
                .zip(&rows.sample.factors)
                .enumerate()
                .map(|(i, (&row, factor))| factor * factor * of(i, row))
                .sum::<f64>()
        };
        let pearson = |i: usize, row: usize| {
            let (score, target) = (rows.score(i, 0), task.target(row, 0));
            loss.terms(score, target).derivative.powi(2) / loss.information(score, target).max(f64::MIN_POSITIVE)
        };
        let has_dispersion = loss == Loss::Squared || loss.link() == Link::Log;
        let dispersion = has_dispersion.then(|| mean(&pearson) * task.loss_unit * total / (total - free));
        let assumed = dispersion.filter(|_| !loss.fixes_dispersion()).unwrap_or(1.0);
        let deviance = 2.0 * total * solved.value * task.loss_unit;
        let likeliest = if loss == Loss::Squared { deviance / total } else { assumed };
        let saturated = mean(&|_, row| loss.saturated_likelihood(data.y[0].get(row), likeliest).unwrap_or(f64::NAN));
        let aic = Some(deviance / likeliest - 2.0 * total * saturated + 2.0 * free).filter(|aic| aic.is_finite());
        notices.extend(
            dispersion
                .filter(|&found| loss == Loss::Poisson && kind == StdErrors::Classical && found > 1.5)
                .map(Notice::Overdispersed),
        );

        // Each parameter is a linear function of theta, and responds to a gradient through the inverse Hessian.
        let responses = objective.resident.cpu.threads.map(0..outputs * width, |at| {
            let (function, mut response) = (function_of(objective, at % width), vec![0.0; outputs * width]);
            response[at - at % width..][..width].copy_from_slice(&function);
            hessian.apply(objective, &mut response);
            (dot(&function, &response[at - at % width..][..width]), response)
        });
        let variances = match kind {
            StdErrors::Classical => responses.iter().map(|response| response.0 * assumed / task.loss_unit).collect(),
            StdErrors::Robust => {
                sandwich(objective, &rows, &matrix_of(outputs * width, outputs * width, |i, at| responses[at].1[i]))
            }
        };

        let is_estimable = |j: usize| {
            let (function, is_bounded) =
                (function_of(objective, j), !solved.escaping.is_empty() && !solved.escaping.contains(&j));
            let mut seen = function.clone();
            span.rows.project(&mut seen);
            let is_determined =
                objective.coordinates.is_active(j) && norm(&difference(&function, &seen)) <= 1e-6 * norm(&function);
            is_determined && (solved.stop != Stop::NoOptimum || is_bounded)
        };
        let estimable: Vec<bool> = (0..width).map(is_estimable).collect();
        let names = schema.feature_names().into_iter().chain(self.definition.intercept.then(|| "(intercept)".into()));
        let lost: Vec<String> =
            names.zip(&estimable).filter(|(_, estimable)| !**estimable).map(|(name, _)| name).collect();
        notices.extend((!lost.is_empty()).then_some(Notice::NotEstimable(lost)));

        let uses_t = kind == StdErrors::Classical && !loss.fixes_dispersion();
        let freedom = if uses_t && total - free < 1e7 { total - free } else { f64::INFINITY };
        let distribution = StudentsT::new(0.0, 1.0, freedom).expect("the degrees of freedom are above 0");
        let reach = if freedom.is_finite() { distribution.inverse_cdf(0.975) } else { 1.959_963_984_540_054 };
        let estimate = |(at, (&value, variance)): (usize, (&f64, f64))| {
            let std_error = (variance / total).max(0.0).sqrt();
            let statistic = if value == 0.0 { 0.0 } else { value / std_error };
            let p_value = if statistic.is_finite() { 2.0 * distribution.sf(statistic.abs()) } else { 0.0 };
            estimable[at % width].then_some(Estimate {
                std_error,
                statistic,
                p_value,
                interval: [value - reach * std_error, value + reach * std_error],
            })
        };
        let estimates = solved.parameters.iter().zip(variances).enumerate().map(estimate).collect();
        Ok(Inference { kind, estimates, degrees_of_freedom: total - free, uses_t, dispersion, deviance, aic })
    }

    pub(super) fn check_inference(&self, parameters: usize) -> Result<()> {
        match self.std_errors.is_some() && parameters > MAX_PARAMETERS {
            true => {
                Err(Error::option("std_errors", format!("takes at most {MAX_PARAMETERS} parameters, not {parameters}")))
            }
            false => Ok(()),
        }
    }
}

/// The vector whose product with an output's theta gives its parameter `j` in the data's own units.
fn function_of(objective: &LinearObjective<'_, '_>, j: usize) -> Vec<f64> {
    let (units, columns) = (&objective.units, objective.units.scales.len());
    let slope = |k: usize| {
        units.score_scale / units.scales[k] * if j == columns { -units.centres[k] } else { f64::from(k == j) }
    };
    let mut function: Vec<f64> = (0..columns).map(slope).chain([units.score_scale * f64::from(j == columns)]).collect();
    objective.coordinates.clear_inactive(&mut function);
    function
}

/// For each column of `responses`, the weighted mean square of its product with a row's own gradient.
fn sandwich(objective: &LinearObjective<'_, '_>, rows: &Curvature, responses: &Mat<f64>) -> Vec<f64> {
    const HEIGHT: usize = 256;
    let (task, gather, size) = (&*objective.resident.task, objective.gather(), responses.nrows());
    let (count, width) = (rows.sample.rows.len(), task.width());
    let job = count.div_ceil(64).next_multiple_of(HEIGHT);
    let parts = objective.resident.cpu.threads.map((0..count).step_by(job), |first| {
        let (mut block, mut sums) = (Block::<f64>::default(), vec![0.0; size]);
        for first in (first..count.min(first + job)).step_by(HEIGHT) {
            let own = first..count.min(first + HEIGHT);
            gather.fill(&rows.sample.rows[own.clone()], &rows.sample.factors[own.clone()], &mut block);
            let derivative = |i: usize, k| {
                task.loss.terms(rows.score(first + i, k), task.target(rows.sample.rows[first + i], k)).derivative
            };
            let (x, derivatives) = (block.matrix(), matrix_of(own.len(), task.outputs(), derivative));
            let gradients = matrix_of(own.len(), size, |i, at| derivatives[(i, at / width)] * x[(i, at % width)]);
            let mut influences = zero_matrix(own.len(), size);
            matmul(&mut influences, Accum::Replace, gradients, responses, 1.0, Par::Seq);
            sums.iter_mut()
                .enumerate()
                .for_each(|(at, sum)| *sum += dot(influences.col_as_slice(at), influences.col_as_slice(at)));
        }
        sums
    });
    (0..size).map(|at| parts.iter().map(|sums| sums[at]).sum()).collect()
}
