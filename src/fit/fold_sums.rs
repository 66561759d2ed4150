//! Paths of the squared loss on tall data. All that a fit needs of the rows is their Gram matrix, and
//! that of a training set is the sum of those of the other folds: the whole search costs one `X'X`.

use faer::Mat;

use super::solve::original;
use super::{Path, PathFit, Solver, Split, Trainer};
use crate::data::{Precision, zero_matrix};
use crate::engine::Resident;
use crate::engine::cpu::Sample;
use crate::objective::sample::sparse_factor_cost;
use crate::objective::{GramSource, LinearObjective, Units, resolved_curvature};
use crate::problem::vector::{difference, dot};
use crate::problem::{Kink, Loss, Penalty, Task};
use crate::solver::Lasso;
use crate::{Error, Result};

/// One split, on its way along the path.
struct Fold {
    lasso: Lasso,
    /// `X'y` of the training rows.
    moments: Vec<f64>,
    /// The Gram matrix of the test rows, with the target last.
    test: Mat<f64>,
    total_weight: f64,
    theta: Vec<f64>,
}

impl Trainer {
    pub(super) fn sums_by_fold(&self, task: &Task<'_>) -> bool {
        let is_tall = task.width() <= 4097 && (task.data.rows() >= task.width() || task.width() <= 512);
        task.loss == Loss::Squared
            && task.outputs() == 1
            && is_tall
            && sparse_factor_cost(task, task.data.columns()).is_none_or(|passes| passes < 15.0)
            && self.check().is_ok_and(|solver| solver == Solver::Auto)
    }

    pub(super) fn fit_paths_on_sums(
        &self,
        resident: &mut Resident<'_>,
        splits: &[Split],
        path: &Path,
    ) -> Result<Vec<Vec<PathFit>>> {
        let single = self.accuracy_for(&resident.task).tolerance() > 1e-10;
        let mut objective = self.objective(resident, Units::Balanced);
        objective.set_penalty(Penalty { l1: 1.0, l2: 1.0 });
        if single && let Some(fits) = self.follow(&mut objective, splits, path, Precision::F32)? {
            return Ok(fits);
        }
        self.follow(&mut objective, splits, path, Precision::F64)?.ok_or(Error::Interrupted)
    }

    /// The paths, unless they need more than `precision`. The objective's penalties are 1.
    fn follow(
        &self,
        objective: &mut LinearObjective<'_, '_>,
        splits: &[Split],
        path: &Path,
        precision: Precision,
    ) -> Result<Option<Vec<Vec<PathFit>>>> {
        let (threads, single) = (objective.resident.cpu.threads, precision == Precision::F32);
        let Some(mut folds) = folds(objective, splits, precision)? else { return Ok(None) };
        let (objective, mut fits) = (&*objective, vec![Vec::new(); splits.len()]);
        for step in 0..path.penalties.len() {
            if self.interruption.is_set() {
                return Err(Error::Interrupted);
            }
            let advance = |(fold, fits): (&mut Fold, &mut Vec<PathFit>)| {
                let penalty = path.for_weight(fold.total_weight).nth(step).unwrap_or_default();
                let (fit, is_clear) = fold.fit(objective, penalty);
                fits.push(fit);
                is_clear
            };
            let jobs = folds.iter_mut().zip(&mut fits);
            let are_clear = if objective.coordinates.width() < 48 {
                jobs.map(advance).collect()
            } else {
                threads.map(jobs, advance)
            };
            if single && are_clear.contains(&false) {
                return Ok(None);
            }
        }
        Ok(Some(fits))
    }
}

/// The folds, unless their Gram matrices are too ill-conditioned for `precision`.
fn folds(objective: &mut LinearObjective<'_, '_>, splits: &[Split], precision: Precision) -> Result<Option<Vec<Fold>>> {
    let (task, threads) = (objective.resident.task.clone(), objective.resident.cpu.threads);
    let (data, size) = (&task.data, task.width());
    let mut tested = vec![0; data.rows()];
    splits.iter().flat_map(|split| &split.test).for_each(|&row| tested[row] += 1);
    let is_complement = |split: &Split| {
        let mut seen = vec![false; data.rows()];
        split.train.len() + split.test.len() == data.rows()
            && split.train.iter().chain(&split.test).all(|&row| !std::mem::replace(&mut seen[row], true))
    };
    let is_partition = tested.iter().all(|&count| count == 1) && splits.iter().all(is_complement);
    objective.resident.passes.all += if is_partition { 1 } else { splits.len() };

    let source = GramSource { gather: objective.gather_with_targets(), ..objective.gram_source(precision) };
    let gram = |rows: &[usize]| {
        let rows: Vec<usize> = rows.iter().copied().filter(|&row| data.weight(row) > 0.0).collect();
        let factors = rows.iter().map(|&row| (data.weight(row) / data.rows() as f64).sqrt()).collect();
        source.gram(&Sample { rows, factors }).ok_or(Error::Interrupted)
    };
    let tests: Vec<Mat<f64>> = splits.iter().map(|split| gram(&split.test)).collect::<Result<_>>()?;
    let mut folds = Vec::new();
    for (index, split) in splits.iter().enumerate() {
        let others = tests.iter().enumerate().filter(|&(other, _)| other != index);
        let train = if is_partition {
            others.fold(zero_matrix(size + 1, size + 1), |sum, (_, test)| sum + test)
        } else {
            gram(&split.train)?
        };
        let [train, test] = [(&train, &split.train), (&tests[index], &split.test)].map(|(gram, rows)| {
            gram * faer::Scale(data.rows() as f64 / rows.iter().map(|&row| data.weight(row)).sum::<f64>())
        });
        let hessian = train.submatrix(0, 0, size, size).to_owned();
        if precision == Precision::F32 && resolved_curvature(threads, hessian.as_ref()).is_none() {
            return Ok(None);
        }
        folds.push(Fold {
            lasso: Lasso::of_blocks(vec![hessian], threads),
            moments: train.col_as_slice(size)[..size].to_vec(),
            test,
            total_weight: split.train.iter().map(|&row| data.given_weight(row)).sum(),
            theta: vec![0.0; size],
        });
    }
    Ok(Some(folds))
}

impl Fold {
    /// The fit at `penalty`, and whether its loss stands clear of the rounding of `f32`.
    fn fit(&mut self, objective: &LinearObjective<'_, '_>, penalty: Penalty) -> (PathFit, bool) {
        let map = &objective.coordinates;
        let kink = |(j, unit): (usize, &Kink)| match map.is_active(j) {
            true => Kink {
                above: penalty.l1 * unit.above,
                below: if unit.below.is_finite() { penalty.l1 * unit.below } else { unit.below },
            },
            false => Kink::HELD,
        };
        self.lasso.penalise(
            map.penalties.iter().map(|unit| penalty.l2 * unit),
            map.kinks.iter().enumerate().map(kink).collect(),
        );
        let gradient = difference(&self.lasso.multiply(&self.theta), &self.moments);
        let solution = self.lasso.minimise(&self.theta, &gradient, &[], 1e-15);
        self.theta = solution.point;

        let residual = [&self.theta[..], &[-1.0]].concat();
        let used = residual.iter().enumerate().filter(|(_, entry)| **entry != 0.0);
        let squared: f64 = used.map(|(j, entry)| entry * dot(self.test.col_as_slice(j), &residual)).sum();
        let (parameters, loss) =
            (original(objective, &self.theta), squared.max(0.0) / 2.0 * objective.resident.task.loss_unit);
        (
            PathFit { parameters, loss, accuracy: None, iterations: 1, converged: solution.is_exact },
            squared > 1e-3 * dot(&residual, &residual),
        )
    }
}
