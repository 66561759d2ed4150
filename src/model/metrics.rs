//! How well predictions match targets.

use std::fmt;

use super::NullModel;
use super::ranking::Ranking;
use crate::problem::{Link, Loss, log_softmax};
use crate::rounded;

/// Weighted measures of a model's errors: those that suit its loss. Of several targets, they are the means.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The root mean squared error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The fraction of the target's variance that the model explains. Any offsets are first taken off the targets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
    /// The mean absolute error, for the Huber loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// The mean deviance, which is twice the mean loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviance: Option<f64>,
    /// The fraction of the null deviance that the model explains. The null model is the best intercept,
    /// together with any offsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub d2: Option<f64>,
    /// Minus the mean logarithm of the probability given to the true class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_loss: Option<f64>,
    /// The share of rows whose class is the likeliest one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// Of two classes: the chance that a row of the later one scores above a row of the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auc: Option<f64>,
}

impl Metrics {
    /// Those that follow from the `mean` of the loss alone.
    pub(crate) fn of_loss(loss: Loss, mean: f64) -> Self {
        match loss {
            Loss::Squared => Self { rmse: Some((2.0 * mean).sqrt()), ..Self::default() },
            _ if loss.classifies() => Self { log_loss: Some(mean), ..Self::default() },
            _ => Self { deviance: Some(2.0 * mean), ..Self::default() },
        }
    }

    /// From the mean squared error and the variance of each target.
    pub(crate) fn of_errors(targets: impl ExactSizeIterator<Item = (f64, f64)>) -> Self {
        let count = targets.len() as f64;
        let (squared, r2) =
            targets.fold((0.0, 0.0), |sums, (error, variance)| (sums.0 + error, sums.1 + explained(error, variance)));
        Self { rmse: Some((squared / count).sqrt()), r2: Some(r2 / count), ..Self::default() }
    }
}

/// A constant target is explained entirely or not at all.
fn explained(left: f64, total: f64) -> f64 {
    if total > 0.0 { 1.0 - left / total } else { f64::from(left == 0.0) }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares = [("R²", self.r2), ("D²", self.d2), ("accuracy", self.accuracy), ("AUC", self.auc)];
        let amounts =
            [("log loss", self.log_loss), ("mean deviance", self.deviance), ("RMSE", self.rmse), ("MAE", self.mae)];
        let shares = shares.into_iter().filter_map(|(name, value)| Some(format!("{name} {:.4}", value?)));
        let amounts = amounts.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", rounded(value?))));
        f.write_str(&shares.chain(amounts).collect::<Vec<_>>().join(", "))
    }
}

/// The errors on one target that is an amount.
#[derive(Clone, Debug, Default)]
struct Errors {
    mean: f64,
    /// The weighted squares of the targets around `mean`, updated by Welford's method.
    spread: f64,
    squared: f64,
    absolute: f64,
}

/// Adds up [`Metrics`] a row at a time, in bounded memory.
#[derive(Clone, Debug)]
pub struct Tally {
    loss: Loss,
    rows: usize,
    weight: f64,
    losses: f64,
    errors: Vec<Errors>,
    /// Only a loss with a log link adds rows to it.
    null_model: NullModel,
    hits: f64,
    ranking: Ranking,
}

impl Tally {
    /// No rows yet.
    pub fn new(loss: Loss) -> Self {
        Self {
            loss,
            rows: 0,
            weight: 0.0,
            losses: 0.0,
            errors: Vec::new(),
            null_model: NullModel::new(loss),
            hits: 0.0,
            ranking: Ranking::default(),
        }
    }

    /// Counts one row, unless its weight is 0. A class is given by its position among the model's;
    /// one that the model lacks, by any number beyond them.
    pub fn add(&mut self, targets: &[f64], scores: &[f64], weight: f64) {
        self.add_with_offset(targets, scores, 0.0, weight);
    }

    /// As [`add`](Self::add), for a row whose score includes `offset`. R² and D² then give the model no
    /// credit for what the offsets explain.
    pub fn add_with_offset(&mut self, targets: &[f64], scores: &[f64], offset: f64, weight: f64) {
        if weight <= 0.0 {
            return;
        }
        (self.rows, self.weight) = (self.rows + 1, self.weight + weight);
        let (target, score) = (targets[0], scores[0]);
        if self.loss.classifies() {
            self.hits += weight * f64::from(likeliest(scores) == target as usize);
        }
        match self.loss.link() {
            Link::Logit if target > 1.0 => self.losses = f64::INFINITY,
            Link::Logit => {
                self.losses += weight * self.loss.terms(score, target).value;
                self.ranking.add(score, target > 0.0, weight);
            }
            Link::Softmax => {
                let mut logarithms = scores.to_vec();
                log_softmax(&mut logarithms);
                self.losses -= weight * logarithms.get(target as usize).unwrap_or(&f64::NEG_INFINITY);
            }
            link @ (Link::Identity | Link::Log) => {
                self.errors.resize(targets.len(), Errors::default());
                for ((errors, target), &score) in self.errors.iter_mut().zip(targets).zip(scores) {
                    let error = if link == Link::Log { score.exp() } else { score } - target;
                    let target = if link == Link::Identity { target - offset } else { *target };
                    let distance = target - errors.mean;
                    errors.mean += distance * (weight / self.weight);
                    errors.spread += weight * distance * (target - errors.mean);
                    errors.squared += weight * error * error;
                    errors.absolute += weight * error.abs();
                }
                if link == Link::Log {
                    self.null_model.add(target, offset, weight);
                }
                self.losses += weight * self.loss.terms(score, target).value;
            }
        }
    }

    /// The rows counted.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The metrics of those rows, of which there must be one.
    pub fn metrics(self) -> Metrics {
        let of_loss = Metrics::of_loss(self.loss, self.losses / self.weight);
        if self.loss.classifies() {
            return Metrics { accuracy: Some(self.hits / self.weight), auc: self.ranking.auc(), ..of_loss };
        }
        let of_errors = Metrics::of_errors(
            self.errors.iter().map(|errors| (errors.squared / self.weight, errors.spread / self.weight)),
        );
        match self.loss.link() {
            _ if self.loss == Loss::Squared => of_errors,
            Link::Identity => Metrics {
                mae: Some(self.errors[0].absolute / self.weight),
                ..Metrics { rmse: of_errors.rmse, r2: of_errors.r2, ..of_loss }
            },
            _ => Metrics {
                d2: Some(explained(self.losses, self.null_model.summed_loss())),
                rmse: of_errors.rmse,
                ..of_loss
            },
        }
    }
}

/// The position of the likeliest class, given one score for each, or one for the later of two.
pub(crate) fn likeliest(scores: &[f64]) -> usize {
    match scores {
        &[score] => usize::from(score > 0.0),
        _ => (1..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best }),
    }
}
