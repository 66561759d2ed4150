//! Paths of the squared loss on tall data. All that a fit needs of the rows is their Gram matrix, and
//! that of a training set is the total less that of its test rows: the whole search costs one or two `X'X`.

use faer::Mat;

use super::solve::original;
use super::{Path, PathFit, Solver, Split, Trainer};
use crate::Result;
use crate::data::{Dataset, Precision, Symmetric, matrix_of, zero_matrix};
use crate::engine::{Costs, Design, Resident, Sample};
use crate::linalg::{Cholesky, Lasso, Workers};
use crate::objective::{LinearObjective, Units};
use crate::problem::vector::{difference, dot};
use crate::problem::{L1Term, Loss, Penalty, Task};
use crate::solver::Polish;

/// The widest Gram matrix, and the width up to which one is used even for fewer rows than columns.
const WIDEST: usize = 4097;
const NARROW: usize = 512;
/// For sparse rows, the most passes that one Gram matrix and its factor may cost.
const MOST_SPARSE_COST: f64 = 15.0;
/// The test rows' matrices are kept if they take no more bytes than this or than X does. Else each is made twice.
const KEPT_BYTES: usize = 64 << 20;
/// If the training rows have less than this fraction of a column's sum of squares, subtracting the test rows cancels.
const LEAST_TRAINING_SHARE: f64 = 0.01;
/// A held-out loss must be at least this many roundings of the terms that it is the sum of.
const CLEAR_OF_ROUNDING: f64 = 1e4;
/// In `f64`, the least eigenvalue of a Gram matrix with its penalty. Below it, the rows themselves are needed.
const LEAST_EIGENVALUE: f64 = 1e-10;
/// A round that adds no more than this fraction to the decrease ends a fit.
const TOLERANCE: f64 = 1e-15;

/// The Gram matrices of one split, as means over its rows, with the target last.
struct Fold {
    train: Mat<f64>,
    test: Mat<f64>,
    /// The sum of the training rows' weights, as they were given.
    total_weight: f64,
}

impl Trainer {
    pub(super) fn sums_by_fold(&self, task: &Task<'_>) -> bool {
        let Task { data, loss, .. } = task;
        let width = task.width();
        let costs = Costs::of(task);
        let cost = costs.gram(data.rows(), width) + costs.arithmetic((width as f64).powi(3) / 3.0);
        *loss == Loss::Squared
            && data.y.len() == 1
            && width <= WIDEST
            && (data.rows() >= width || width <= NARROW)
            && (!data.x.is_sparse() || width <= NARROW || cost < MOST_SPARSE_COST)
            && self.check().is_ok_and(|solver| solver == Solver::Auto)
    }

    /// The paths, unless some Gram matrix has lost what its rows know.
    pub(super) fn fit_paths_on_sums(
        &self,
        resident: &mut Resident<'_>,
        splits: &[Split],
        path: &Path,
    ) -> Result<Option<Vec<Vec<PathFit>>>> {
        let narrowest = self.precision_for(&resident.task.data);
        let is_small = self.accuracy_for(&resident.task).polish == Polish::Parameters || self.tol_gap.is_some();
        let mut objective = self.objective(resident, Units::Balanced);
        objective.set_penalty(Penalty { l1: 1.0, l2: 1.0 });
        if narrowest == Precision::F32
            && !is_small
            && let Some(fits) = follow(&mut objective, splits, path, Precision::F32)?
        {
            return Ok(Some(fits));
        }
        follow(&mut objective, splits, path, Precision::F64)
    }
}

/// The paths, unless they need more than `precision`. The objective's penalties are 1.
fn follow(
    objective: &mut LinearObjective<'_, '_>,
    splits: &[Split],
    path: &Path,
    precision: Precision,
) -> Result<Option<Vec<Vec<PathFit>>>> {
    let task = objective.resident.task.clone();
    let data = &task.data;
    let size = task.width() + 1;
    let is_partition = is_partition(splits, data);
    let keeps_tests = is_partition && splits.len() * size * size * size_of::<f64>() <= KEPT_BYTES.max(data.x.bytes());
    let reads = if is_partition { 2 - usize::from(keeps_tests) } else { splits.len() };
    (0..reads).for_each(|_| objective.resident.count_pass(precision));

    let objective = &*objective;
    let workers = objective.workers();
    let design = Design { has_targets: true, ..objective.design() };
    let gram = |rows: &[usize]| {
        let sample = Sample::of_rows(data, rows.iter().copied());
        objective.resident.engine().gram(&design, &sample, None, precision, &workers.interruption)
    };
    let mut total = zero_matrix::<f64>(size, size);
    let mut kept: Vec<Symmetric> = Vec::new();
    for split in splits.iter().filter(|_| is_partition) {
        let test = gram(&split.test)?;
        (0..size).for_each(|j| (j..size).for_each(|i| total[(i, j)] += test.get(i, j)));
        kept.extend(keeps_tests.then_some(test));
    }
    let mut kept = kept.into_iter();
    let mut fold_of = |split: &Split| {
        let test = kept.next().map_or_else(|| gram(&split.test), Ok)?.to_full();
        let is_left = |j: usize| test[(j, j)] <= (1.0 - LEAST_TRAINING_SHARE) * total[(j, j)];
        let train = match is_partition && (0..size).all(is_left) {
            true => matrix_of(size, size, |i, j| total[(i.max(j), i.min(j))] - test[(i, j)]),
            false => gram(&split.train)?.to_full(),
        };
        // The entry of the column of ones is the rows' fraction of the weight.
        let [train, test] = [train, test].map(|mut gram| {
            gram *= faer::Scale(gram[(size - 2, size - 2)].recip());
            gram
        });
        Ok(Fold { train, test, total_weight: split.train.iter().map(|&row| data.given_weight(row)).sum() })
    };

    // Only as many folds as there are threads hold their matrices at once, or as fit in the same memory.
    let batch = workers.threads.count().max(KEPT_BYTES / (4 * size * size * size_of::<f64>()));
    let mut paths = Vec::new();
    for splits in splits.chunks(batch) {
        let folds = splits.iter().map(&mut fold_of).collect::<Result<Vec<Fold>>>()?;
        let along_path = |fold: Fold, workers: &Workers| fold.follow(objective, workers, path, precision);
        let fits = workers.map(size.pow(3) * path.penalties.len(), folds, along_path);
        let Some(fits) = fits.into_iter().collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        paths.extend(fits);
    }
    Ok(Some(paths))
}

/// Whether each row that has weight is tested once, and is trained on by all other splits.
fn is_partition(splits: &[Split], data: &Dataset<'_>) -> bool {
    let holds_each_row_once = |mut sides: &mut dyn Iterator<Item = &usize>| {
        let mut is_seen = vec![false; data.rows()];
        Iterator::all(&mut sides, |&row| !std::mem::replace(&mut is_seen[row], true))
            && is_seen.iter().enumerate().all(|(row, &is_seen)| is_seen || data.weight(row) == 0.0)
    };
    holds_each_row_once(&mut splits.iter().flat_map(|split| &split.test))
        && splits.iter().all(|split| holds_each_row_once(&mut split.train.iter().chain(&split.test)))
}

impl Fold {
    /// The fits along `path`, unless the matrices are too coarse for them in `precision`.
    fn follow(
        self,
        objective: &LinearObjective<'_, '_>,
        workers: &Workers,
        path: &Path,
        precision: Precision,
    ) -> Result<Option<Vec<PathFit>>> {
        let map = &objective.coordinates;
        let width = map.width();
        // A column may be 0 in all training rows. Any curvature then leaves its coefficient at 0.
        let diagonal =
            Vec::from_iter((0..width).map(|j| if self.train[(j, j)] > 0.0 { self.train[(j, j)] } else { 1.0 }));
        // An l1 term bounds a coefficient about as a ridge of its square does.
        let stiffness = |j: usize| {
            let of_penalty =
                |penalty: Penalty| penalty.l2 * map.penalties[j] + (penalty.l1 * map.l1_terms[j].above).powi(2);
            path.for_weight(self.total_weight).map(of_penalty).fold(f64::MAX, f64::min)
        };
        let entry = |i: usize, j: usize| match map.is_active(i) && map.is_active(j) {
            true if i == j => diagonal[j] + stiffness(j),
            true => self.train[(i, j)],
            false => f64::from(i == j),
        };
        if !Cholesky::new(workers, &(width, entry), precision)?
            .is_some_and(|factor| factor.least_eigenvalue > LEAST_EIGENVALUE)
        {
            return Ok(None);
        }

        let moments = self.train.col_as_slice(width)[..width].to_vec();
        let mut hessian = self.train;
        hessian.truncate(width, width);
        let mut lasso = Lasso::new(vec![hessian], diagonal);
        let mut theta = vec![0.0; width];
        let mut fits = Vec::new();
        for penalty in path.for_weight(self.total_weight) {
            workers.interruption.check()?;
            let term =
                |(j, unit): (usize, &L1Term)| if map.is_active(j) { unit.times(penalty.l1) } else { L1Term::HELD };
            lasso.penalise(
                map.penalties.iter().map(|unit| penalty.l2 * unit),
                map.l1_terms.iter().enumerate().map(term).collect(),
            );
            let gradient = difference(&lasso.multiply(&theta), &moments);
            let solution = lasso.minimise(workers, &theta, &gradient, &[], TOLERANCE)?;
            theta = solution.point;

            let residual = [&theta[..], &[-1.0]].concat();
            let used = residual.iter().enumerate().filter(|(_, entry)| **entry != 0.0);
            let squared: f64 = used.clone().map(|(j, entry)| entry * dot(self.test.col_as_slice(j), &residual)).sum();
            let terms: f64 = used.map(|(j, entry)| entry * entry * self.test[(j, j)]).sum();
            if squared < CLEAR_OF_ROUNDING * precision.epsilon() * terms {
                return Ok(None);
            }
            let loss = squared.max(0.0) / 2.0 * objective.resident.task.loss_unit;
            let parameters = original(objective, &theta);
            fits.push(PathFit { parameters, loss, accuracy: None, iterations: 1, converged: solution.is_exact });
        }
        Ok(Some(fits))
    }
}
