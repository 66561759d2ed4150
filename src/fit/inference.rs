//! Standard errors, intervals and p-values of an unpenalised fit.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::solve::Solved;
use super::{Notice, Trainer};
use crate::data::{Dataset, Precision, Schema, matrix_of, zero_matrix};
use crate::engine::{Resident, Sample};
use crate::objective::{Curvature, Hessian, LinearHessian, LinearObjective, Units};
use crate::problem::vector::{difference, dot, norm};
use crate::problem::{Link, Loss, Stop};
use crate::{Error, Result};

/// The most parameters that get standard errors.
const MAX_PARAMETERS: usize = 4097;

/// Only the rows within delta give the Huber loss curvature. With fewer than this for each parameter, its
/// Hessian is too noisy for a sandwich.
const HUBER_ROWS_PER_PARAMETER: f64 = 10.0;

/// What standard errors assume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum StdErrors {
    /// The targets vary as the loss assumes
    Classical,
    /// Only that rows are independent: White's sandwich, HC0
    Robust,
}

/// What the rows' weights mean to standard errors. Class weights are never counted as observations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum WeightType {
    /// Each row is one observation, whose variance is inversely proportional to its weight
    #[default]
    Variance,
    /// A weight of 3 counts as three identical observations
    Frequency,
}

impl WeightType {
    /// The number of observations that `row` stands for, if it has weight.
    fn frequency(self, data: &Dataset<'_>, row: usize) -> f64 {
        match self {
            Self::Variance => 1.0,
            Self::Frequency => data.sample_weight(row),
        }
    }

    /// The weight of each of those observations.
    fn observation_weight(self, data: &Dataset<'_>, row: usize) -> f64 {
        data.given_weight(row) / self.frequency(data, row)
    }

    fn weighs_observations_equally(self, data: &Dataset<'_>) -> bool {
        let rows = (0..data.rows()).filter(|&row| data.weight(row) > 0.0);
        let mut weights = rows.map(|row| self.observation_weight(data, row));
        weights.next().is_none_or(|first| weights.all(|weight| weight == first))
    }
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
    /// The kind of standard errors. It is always `Robust` for the Huber loss, and for a classifier
    /// whose observations have unequal weights.
    pub kind: StdErrors,
    /// What the weights were taken to mean.
    pub weight_type: WeightType,
    /// For each output in turn: each coefficient, then the intercept. One that cannot be estimated has none.
    #[serde(skip)]
    pub estimates: Vec<Option<Estimate>>,
    /// The number of observations, less the number of independent parameters.
    pub degrees_of_freedom: f64,
    /// Whether the statistics follow Student's t with those, rather than the normal distribution.
    pub uses_t: bool,
    /// Pearson's estimate of the dispersion. For the squared loss it is the variance of the error
    /// of an observation of weight 1.
    pub dispersion: Option<f64>,
    /// Twice the summed loss.
    pub deviance: f64,
    /// Akaike's criterion, if the loss has a likelihood in closed form.
    pub aic: Option<f64>,
}

/// All rows that have weight, with their scores as the loss takes them.
struct ScoredRows {
    sample: Sample,
    scores: Vec<f64>,
    outputs: usize,
}

impl ScoredRows {
    /// The score of `output` on the row at position `i`.
    fn score(&self, i: usize, output: usize) -> f64 {
        self.scores[i * self.outputs + output]
    }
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
        let weight_type = self.weight_type;
        // The probability of a class settles the variance of a label, so weights cannot be inverse variances.
        // Unequal ones make the loss no likelihood, and only the sandwich holds.
        let is_reweighted = loss.classifies() && !weight_type.weighs_observations_equally(data);
        notices.extend((is_reweighted && kind == StdErrors::Classical).then_some(Notice::RobustForWeights));
        let kind = if is_reweighted || matches!(loss, Loss::Huber { .. }) { StdErrors::Robust } else { kind };
        let mut objective = self.objective(resident, Units::Balanced);
        objective.precision = Precision::F64;
        let theta = objective.units.to_scaled(&solved.parameters);
        let sample = objective.resident.all_rows();
        let mut scores = objective.linear_scores(&sample.rows, &theta);
        // A sandwich does not trust the model's own idea of the curvature.
        let curvatures = objective.at_scores(&sample.rows, &mut scores, |score, target| match kind {
            _ if loss.link() == Link::Softmax => score.exp(),
            StdErrors::Classical => loss.information(score, target),
            StdErrors::Robust => loss.curvature(score, target),
        });
        let rows = ScoredRows { sample, scores, outputs };
        let frequency = |row: usize| weight_type.frequency(data, row);
        let observations: f64 = rows.sample.rows.iter().map(|&row| frequency(row)).sum();
        if let Loss::Huber { delta } = loss {
            let is_within = |&(i, &row): &(usize, &usize)| (rows.score(i, 0) - task.target(row, 0)).abs() <= delta;
            let within: f64 =
                rows.sample.rows.iter().enumerate().filter(is_within).fold(0.0, |sum, (_, &row)| sum + frequency(row));
            if within < (HUBER_ROWS_PER_PARAMETER * width as f64).min(observations / 2.0) {
                let problem =
                    format!("only {within:.0} rows lie within delta of the fit, which is too few for standard errors");
                return Err(Error::input(problem, "raise delta to about the size of a usual error"));
            }
        }
        let hessian = LinearHessian::of_all_rows(
            &mut objective,
            Curvature::new(rows.sample.clone(), outputs, curvatures),
            self.seed,
        )?;
        (0..1 + usize::from(kind == StdErrors::Robust)).for_each(|_| objective.resident.count_pass(Precision::F64));
        let objective = &objective;
        let basis = hessian.basis();
        let rank =
            basis.map_or((0..width).filter(|&j| objective.coordinates.is_active(j)).count(), |basis| basis.rank());
        let (total, free) =
            (data.total_weight(), (rank * if loss.link() == Link::Softmax { outputs - 1 } else { 1 }) as f64);
        let degrees_of_freedom = observations - free;
        if degrees_of_freedom <= 0.0 {
            let problem = format!(
                "standard errors need more observations than the {free} parameters, and there are {observations}"
            );
            let help = match weight_type {
                WeightType::Variance => {
                    "use more rows or fewer features; if the weights count observations, set the weight type to frequency"
                }
                WeightType::Frequency => {
                    "use more rows or fewer features; if the weights do not count observations, set the weight type to variance"
                }
            };
            return Err(Error::input(problem, help));
        }

        let mean = |of: &dyn Fn(usize, usize) -> f64| {
            rows.sample
                .rows
                .iter()
                .zip(&rows.sample.root_weights)
                .enumerate()
                .map(|(i, (&row, factor))| factor * factor * of(i, row))
                .sum::<f64>()
        };
        let pearson = |i: usize, row: usize| {
            let (score, target) = (rows.score(i, 0), task.target(row, 0));
            loss.terms(score, target).derivative.powi(2) / loss.information(score, target).max(f64::MIN_POSITIVE)
        };
        let has_dispersion = loss == Loss::Squared || loss.link() == Link::Log;
        let dispersion = has_dispersion.then(|| mean(&pearson) * task.loss_unit * total / degrees_of_freedom);
        // A classifier's observations count as 1 each, whatever weight they share.
        let fixed_dispersion = if loss.classifies() { total / observations } else { 1.0 };
        let assumed = dispersion.filter(|_| !loss.fixes_dispersion()).unwrap_or(fixed_dispersion);
        let deviance = 2.0 * total * solved.value * task.loss_unit;
        let likeliest = if loss == Loss::Squared { deviance / observations } else { assumed };
        let saturated_likelihood = |&row: &usize| {
            // A weight divides an estimated dispersion, and multiplies a log-likelihood that has none.
            let copies = if loss.fixes_dispersion() { data.given_weight(row) } else { frequency(row) };
            let own_dispersion = likeliest / weight_type.observation_weight(data, row);
            Some(copies * loss.saturated_likelihood(data.y[0].get(row), own_dispersion)?)
        };
        let saturated: Option<f64> = rows.sample.rows.iter().map(saturated_likelihood).sum();
        let aic = saturated.map(|saturated| deviance / likeliest - 2.0 * saturated + 2.0 * free);
        let aic = aic.filter(|aic| aic.is_finite() && !is_reweighted);
        notices.extend(
            dispersion
                .filter(|&found| loss == Loss::Poisson && kind == StdErrors::Classical && found > 1.5)
                .map(Notice::Overdispersed),
        );

        // Each parameter is a linear function of theta, and responds to a gradient through the inverse Hessian.
        let responses =
            objective.workers().map((outputs * width).pow(3), Vec::from_iter(0..outputs * width), |at, workers| {
                workers.interruption.check()?;
                let (function, mut response) = (function_of(objective, at % width), vec![0.0; outputs * width]);
                response[at - at % width..][..width].copy_from_slice(&function);
                hessian.solve(objective, &mut response);
                Ok((dot(&function, &response[at - at % width..][..width]), response))
            });
        let responses = responses.into_iter().collect::<Result<Vec<_>>>()?;
        let variances = match kind {
            StdErrors::Classical => {
                responses.iter().map(|response| response.0 * assumed / task.loss_unit / total).collect()
            }
            StdErrors::Robust => sandwich(
                objective,
                &rows,
                weight_type,
                &matrix_of(outputs * width, outputs * width, |i, at| responses[at].1[i]),
            )?,
        };

        let is_estimable = |j: usize| {
            let (function, is_bounded) =
                (function_of(objective, j), !solved.unbounded.is_empty() && !solved.unbounded.contains(&j));
            let mut seen = function.clone();
            basis.iter().for_each(|basis| basis.project(&mut seen));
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
        let freedom = if uses_t && degrees_of_freedom < 1e7 { degrees_of_freedom } else { f64::INFINITY };
        let distribution = StudentsT::new(0.0, 1.0, freedom).expect("the degrees of freedom are above 0");
        let reach = if freedom.is_finite() { distribution.inverse_cdf(0.975) } else { 1.959_963_984_540_054 };
        let estimate = |(at, (&value, variance)): (usize, (&f64, f64))| {
            let std_error = variance.max(0.0).sqrt();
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
        Ok(Inference { kind, weight_type, estimates, degrees_of_freedom, uses_t, dispersion, deviance, aic })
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

/// For each column of `responses`, the sum over the observations of the square of its product with that
/// observation's part of the gradient of J.
fn sandwich(
    objective: &LinearObjective<'_, '_>,
    rows: &ScoredRows,
    weight_type: WeightType,
    responses: &Mat<f64>,
) -> Result<Vec<f64>> {
    const HEIGHT: usize = 256;
    let (task, size) = (&*objective.resident.task, responses.nrows());
    let (count, width) = (rows.sample.rows.len(), task.width());
    // A row with the fraction s of the weight stands for f observations with s / f each, whose squares sum to s² / f.
    let factor =
        |&row: &usize| task.data.weight(row) / task.data.rows() as f64 / weight_type.frequency(&task.data, row).sqrt();
    let job = count.div_ceil(64).next_multiple_of(HEIGHT);
    let parts = objective.workers().map(count * size * size, (0..count).step_by(job).collect(), |first, workers| {
        let mut sums = vec![0.0; size];
        for first in (first..count.min(first + job)).step_by(HEIGHT) {
            workers.interruption.check()?;
            let own = first..count.min(first + HEIGHT);
            let batch = rows.sample.rows[own.clone()].to_vec();
            let batch = Sample { root_weights: batch.iter().map(factor).collect(), rows: batch };
            let block = objective.resident.engine().copy_rows(&objective.design(), &batch);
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
        Ok(sums)
    });
    let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
    Ok((0..size).map(|at| parts.iter().map(|sums| sums[at]).sum()).collect())
}
