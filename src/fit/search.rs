//! Choosing the penalty by cross-validation.

use rand::seq::SliceRandom;
use serde::Serialize;

use super::{Loaded, Path, Split, Trainer};
use crate::data::{Dataset, synthetic};
use crate::number::to_digits;
use crate::objective::{Composite, LinearObjective, Objective, Units};
use crate::problem::{Loss, Penalty};
use crate::{Error, Result};

/// The values to try for one part of the penalty.
#[derive(Clone, Debug, PartialEq)]
pub enum Grid {
    /// From one that leaves next to no model, to one that has next to no effect.
    Auto,
    /// These.
    Values(Vec<f64>),
}

/// A search over every pair of an l1 and an l2, on folds that are shuffled by the seed and, for classes, stratified.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    /// The number of folds.
    pub folds: usize,
    /// The l1 penalties.
    pub l1: Grid,
    /// The l2 penalties.
    pub l2: Grid,
}

impl Search {
    /// Finds the best ridge penalty.
    pub fn l2(folds: usize) -> Self {
        Self { folds, l1: Grid::Values(vec![0.0]), l2: Grid::Auto }
    }

    /// Finds the best lasso penalty.
    pub fn l1(folds: usize) -> Self {
        Self { folds, l1: Grid::Auto, l2: Grid::Values(vec![0.0]) }
    }
}

impl Grid {
    pub(crate) fn is_used(&self) -> bool {
        if let Self::Values(values) = self { values.iter().any(|&value| value != 0.0) } else { true }
    }

    pub(super) fn typical_length(&self) -> usize {
        if let Self::Values(values) = self { values.len() } else { 25 }
    }
}

/// The curve of a cross-validation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CrossValidation {
    /// The number of folds.
    pub folds: usize,
    /// The position among `points` of the one with the lowest loss.
    pub best: usize,
    /// One for each penalty, from strong to weak.
    pub points: Vec<Validated>,
    /// The fits that did not converge.
    pub not_converged: usize,
}

/// How one penalty did on held-out rows.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Validated {
    /// The penalty.
    #[serde(flatten)]
    pub penalty: Penalty,
    /// The mean loss.
    pub loss: f64,
    /// Its standard error, from its spread over the folds.
    pub std_error: f64,
}

/// J of a model of one output whose slopes are all 0, as a function of its intercept.
struct InterceptOnly<'o, 'r, 'a>(&'o mut LinearObjective<'r, 'a>);

impl Objective for InterceptOnly<'_, '_, '_> {
    fn dimension(&self) -> usize {
        1
    }

    fn evaluate(&mut self, intercept: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let point = self.0.point([&vec![0.0; self.0.dimension() - 1], intercept].concat())?;
        gradient.copy_from_slice(&point.smooth_gradient()[point.theta().len() - 1..]);
        Ok(point.iterate.value)
    }
}

impl Trainer {
    /// The least l1 penalty at which every coefficient is 0.
    ///
    /// # Errors
    /// As [`fit_loaded`](Self::fit_loaded).
    pub fn largest_l1(&self, data: &mut Loaded<'_>) -> Result<f64> {
        self.check_loaded(data)?;
        let mut objective = self.clone().penalty(Penalty::default()).objective(&mut data.resident, Units::Balanced);
        let mut theta = objective.constant_fit();
        // Only here is the best intercept not known in closed form.
        let is_huber = matches!(self.loss, Loss::Huber { .. });
        let has_offsets = objective.resident.task.data.offsets.is_some() && self.loss != Loss::Poisson;
        if self.definition.intercept && (is_huber || has_offsets) {
            objective.raise_precision();
            let intercept = theta.len() - 1;
            let best = Trainer::new().minimize(&mut InterceptOnly(&mut objective), &theta[intercept..])?;
            theta[intercept] = best.theta[0];
        }
        let mut gradient = vec![0.0; theta.len()];
        objective.evaluate_smooth(&theta, &mut gradient)?;
        Ok(objective.l1_that_holds(&gradient))
    }

    pub(super) fn cross_validate(&self, data: &mut Loaded<'_>, search: &Search) -> Result<CrossValidation> {
        let splits = self.shuffled_folds(&data.resident.task.data, search.folds)?;
        let penalties = self.penalties(data, search)?;
        let paths = self.fit_narrow_paths(data, &splits, &Path { penalties: penalties.clone(), against_sum: false })?;
        let source = &data.resident.task.data;
        let weights = splits.iter().map(|split| split.test.iter().map(|&row| source.weight(row)).sum::<f64>());
        let total: f64 = weights.clone().sum();
        let shares: Vec<f64> = weights.map(|weight| weight / total).collect();
        let point = |(step, penalty): (usize, Penalty)| {
            let mean = |of: &dyn Fn(f64) -> f64| {
                paths.iter().zip(&shares).map(|(path, share)| share * of(path[step].loss)).sum::<f64>()
            };
            let loss = mean(&|loss| loss);
            Validated {
                penalty,
                loss,
                std_error: (mean(&|own| (own - loss).powi(2)) / (paths.len() - 1) as f64).sqrt(),
            }
        };
        let points: Vec<Validated> = penalties.into_iter().enumerate().map(point).collect();
        let best =
            (0..points.len()).fold(0, |best, step| if points[step].loss < points[best].loss { step } else { best });
        let not_converged = paths.iter().flatten().filter(|fit| !fit.converged).count();
        Ok(CrossValidation { folds: splits.len(), best, points, not_converged })
    }

    fn shuffled_folds(&self, data: &Dataset<'_>, folds: usize) -> Result<Vec<Split>> {
        if folds > data.counted_rows() {
            return Err(Error::option("cv", format!("must be at most the {} rows, not {folds}", data.counted_rows())));
        }
        let mut rows: Vec<usize> = (0..data.rows()).collect();
        rows.shuffle(&mut synthetic::generator(self.seed, u64::MAX - 2));
        // Dealt out in this order, each fold gets its share of each class, and of the rows that have weight.
        let class = |row: usize| if self.loss.classifies() { data.y[0].get(row) as u32 } else { 0 };
        rows.sort_by_cached_key(|&row| if data.weight(row) > 0.0 { class(row) } else { u32::MAX });
        // The only row of a class is never held out: no fit without it could give it any chance.
        let is_alone = |turn: usize| {
            let shares_class = |other: usize| {
                rows.get(other).is_some_and(|&row| data.weight(row) > 0.0 && class(row) == class(rows[turn]))
            };
            !shares_class(turn + 1) && !shares_class(turn.wrapping_sub(1)) && data.weight(rows[turn]) > 0.0
        };
        let mut fold_of = vec![usize::MAX; rows.len()];
        (0..rows.len())
            .filter(|&turn| !is_alone(turn))
            .zip((0..folds).cycle())
            .for_each(|(turn, fold)| fold_of[rows[turn]] = fold);
        let split = |fold: usize| {
            let (test, train) = (0..data.rows()).partition(|&row| fold_of[row] == fold);
            Split { train, test }
        };
        // With many classes of one row each, some folds may be left with nothing to test.
        let splits =
            Vec::from_iter((0..folds).map(split).filter(|split| split.test.iter().any(|&row| data.weight(row) > 0.0)));
        if splits.len() < 2 {
            return Err(Error::option("cv", "needs at least two rows that share their class with another"));
        }
        Ok(splits)
    }

    fn penalties(&self, data: &mut Loaded<'_>, search: &Search) -> Result<Vec<Penalty>> {
        let largest_l1 = if search.l1 == Grid::Auto { self.largest_l1(data)? } else { 0.0 };
        let (task, statistics) = (&data.resident.task, data.resident.statistics());
        // The spread of each column, in the units that the penalty applies to.
        let size = |(&deviation, &mean): (&f64, &f64)| {
            let size = if self.definition.intercept { deviation } else { deviation.hypot(mean) };
            if self.definition.standardize && deviation > 0.0 { size / deviation } else { size }
        };
        let sizes: Vec<f64> =
            statistics.deviations.iter().zip(&statistics.means).map(size).filter(|size| size.is_normal()).collect();
        let [least, most] = [f64::min, f64::max].map(|pick| sizes.iter().copied().reduce(pick).unwrap_or(1.0));
        let (rows, is_tall) = (task.data.counted_rows() as f64, task.data.counted_rows() > task.width());
        let curvature = task.rate_unit()
            * match task.loss {
                Loss::Huber { delta } => delta.min(1.0),
                loss => {
                    if loss.classifies() {
                        0.25
                    } else {
                        1.0
                    }
                }
            };

        let values = |grid: &Grid, (high, low): (f64, f64), count: usize| match grid {
            Grid::Values(values) => {
                let mut values = values.clone();
                values.sort_by(|a, b| b.total_cmp(a));
                values
            }
            Grid::Auto if high <= 0.0 => vec![0.0],
            Grid::Auto => {
                (0..count).map(|k| to_digits(high * (low / high).powf(k as f64 / (count - 1) as f64), 3)).collect()
            }
        };
        let both = search.l1 == Grid::Auto && search.l2 == Grid::Auto;
        let l1_range = (largest_l1 * 1.005, largest_l1 * if is_tall { 1e-4 * least / most } else { 1e-2 });
        let l2_range = (100.0 * curvature * most * most, curvature * least * least * (0.1 / rows).min(1e-4));
        let (l1s, l2s) = (
            values(&search.l1, l1_range, if both { 20 } else { 40 }),
            values(&search.l2, l2_range, if both { 10 } else { 30 }),
        );
        Ok(l2s.into_iter().flat_map(|l2| l1s.iter().map(move |&l1| Penalty { l1, l2 })).collect())
    }
}
