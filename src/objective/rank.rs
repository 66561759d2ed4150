//! The rank of the design matrix, and a basis in which nearly collinear columns are well conditioned.

use super::LinearObjective;
use crate::Result;
use crate::data::{Precision, matrix_of, synthetic};
use crate::engine::{Direction, Sample};
use crate::linalg::{Cholesky, RangeBasis, triangular_factor};
use crate::problem::vector::{add_scaled, norm, product};

/// A QR factorisation errs by this many roundings for each row and column of a block.
const QR_ROUNDINGS: f64 = 16.0;
/// Values far from zero may well be exact, as whole numbers are, so no more of a column than this counts as rounding.
const MOST_NOISE: f64 = 1e-4;
/// A Gram matrix in `f64` loses differences between columns that are smaller than this.
const GRAM_NOISE: f64 = 1e-7;
/// A difference between columns is real if it is this many times their noise.
const CLEARANCE: f64 = 10.0;
/// After this many searches for rows that the sample missed, all rows are taken.
const MOST_SEARCHES: usize = 5;
/// The most arithmetic that is spent on a QR factorisation of sparse rows, which have to be filled in for it.
const MOST_SPARSE_FLOPS: f64 = 4e9;

/// What is known of the rank of the rows, together with any ridge.
#[derive(Default)]
pub(crate) struct Rank {
    /// There is none if the columns are far from collinear.
    pub basis: Option<RangeBasis>,
    /// The rows that a sample missed, and that alone tell some columns apart.
    pub(super) telling_rows: Vec<usize>,
}

impl Rank {
    /// Whether finding it costs no more than a few factorisations of the Hessian.
    pub(super) fn is_affordable(objective: &LinearObjective<'_, '_>) -> bool {
        let task = &objective.resident.task;
        let flops = task.data.rows() as f64 * (task.width() as f64).powi(2);
        !task.data.x.is_sparse() || flops <= MOST_SPARSE_FLOPS || objective.is_wide()
    }

    /// Finds it from a sample of about `size` rows. A sample can miss the few rows that tell two columns
    /// apart, so any null direction is confirmed on all rows.
    pub fn find(objective: &mut LinearObjective<'_, '_>, size: usize, seed: u64) -> Result<Self> {
        if objective.is_wide() {
            return Ok(Self { basis: Some(span_of_few_rows(objective)?), telling_rows: Vec::new() });
        }
        let mut sample = objective.resident.sample(size, seed);
        if is_far_from_collinear(objective, &sample)? {
            return Ok(Self::default());
        }
        let noise = column_noise(objective);
        let mut telling_rows = Vec::new();
        for search in 1.. {
            let basis = span_of(objective, &sample, &noise)?;
            let is_partial = sample.rows.len() < objective.resident.task.data.counted_rows() && search <= MOST_SEARCHES;
            let direction = null_direction(objective, &basis, &noise, search as u64).filter(|_| is_partial);
            let most = block_rows(noise.len()) * 4;
            let found = direction.map_or(Vec::new(), |direction| objective.resident.responding_rows(&direction, most));
            if found.is_empty() {
                telling_rows.sort_unstable();
                telling_rows.dedup();
                return Ok(Self { basis: Some(basis), telling_rows });
            }
            if search == MOST_SEARCHES {
                sample = objective.resident.all_rows();
                telling_rows.clone_from(&sample.rows);
            } else {
                sample.append(Sample::of_rows(&objective.resident.task.data, found.iter().copied()));
                telling_rows.extend(found);
            }
        }
        unreachable!("the last search takes all rows")
    }

    /// The features that are part of an exact linear dependence.
    pub(super) fn collinear(&self, objective: &LinearObjective<'_, '_>) -> Vec<usize> {
        let features = (0..objective.coordinates.width() - 1).filter(|&j| objective.coordinates.is_active(j));
        self.basis.as_ref().map_or(Vec::new(), |basis| features.filter(|&j| basis.is_collinear(j)).collect())
    }
}

/// The rank of all the rows that are at hand, and a direction that none of them responds to, if there is one.
pub(crate) fn null_direction_of_all(objective: &LinearObjective<'_, '_>) -> Result<Option<(usize, Direction)>> {
    let sample = objective.resident.sample(usize::MAX, 0);
    let is_feasible = objective.coordinates.width() <= super::ladder::LARGEST_FACTOR && Rank::is_affordable(objective);
    if !is_feasible || is_far_from_collinear(objective, &sample)? {
        return Ok(None);
    }
    let noise = column_noise(objective);
    let basis = span_of(objective, &sample, &noise)?;
    Ok(null_direction(objective, &basis, &noise, sample.rows.len() as u64).map(|direction| (basis.rank(), direction)))
}

/// The least eigenvalue of a Hessian, scaled to a diagonal of ones, that stands clear of the rounding of the columns.
pub(super) fn least_trusted_eigenvalue(objective: &LinearObjective<'_, '_>) -> f64 {
    (CLEARANCE * column_noise(objective).into_iter().fold(GRAM_NOISE, f64::max)).powi(2)
}

fn is_far_from_collinear(objective: &LinearObjective<'_, '_>, sample: &Sample) -> Result<bool> {
    let map = &objective.coordinates;
    let workers = objective.workers();
    let gram =
        objective.resident.engine().gram(&objective.design(), sample, None, Precision::F64, &workers.interruption)?;
    let entry = |j: usize| if map.is_active(j) { gram.get(j, j) + map.penalties[j] } else { f64::INFINITY };
    let diagonal = Vec::from_iter((0..map.width()).map(entry));
    let has_empty_column = diagonal.contains(&0.0);
    let factor = Cholesky::new(&workers, &(&gram, &diagonal[..]), Precision::F64)?;
    Ok(!has_empty_column && factor.is_some_and(|factor| factor.least_eigenvalue > least_trusted_eigenvalue(objective)))
}

/// The rows that are factored at once.
fn block_rows(width: usize) -> usize {
    (4 * width).max(256)
}

fn qr_noise(width: usize) -> f64 {
    QR_ROUNDINGS * f64::EPSILON * (width + block_rows(width)) as f64
}

/// How much of each column, in theta's units, may be rounding: of the stored values, or of the factorisation.
fn column_noise(objective: &LinearObjective<'_, '_>) -> Vec<f64> {
    let width = objective.coordinates.width();
    // With a ridge the optimum is unique, and rounded copies of a column are as good as any.
    let is_penalised = objective.coordinates.is_penalised();
    let rounding = if is_penalised { 0.0 } else { 2.0 * objective.resident.task.data.x.precision().epsilon() };
    let centres = &objective.resident.task.units.centres;
    let size = |j: usize| (centres[j] / objective.units.scales[j]).hypot(objective.usual_deviation(j));
    // A far-out row must not hide the differences in the others, which the factorisation keeps to the last digits.
    let of_qr = |j: usize| (qr_noise(width) * objective.usual_size(j)).max(QR_ROUNDINGS * f64::EPSILON);
    let of_column = |j: usize| (rounding * size(j)).min(MOST_NOISE).max(of_qr(j));
    (0..width - 1).map(of_column).chain([qr_noise(width)]).collect()
}

/// The span of the rows of `sample`, and of a row for each ridge.
fn span_of(objective: &LinearObjective<'_, '_>, sample: &Sample, noise: &[f64]) -> Result<RangeBasis> {
    let map = &objective.coordinates;
    let workers = objective.workers();
    let ridges = if map.is_penalised() { map.width() } else { 0 };
    let mut top = matrix_of(ridges, map.width(), |i, j| if i == j { map.penalties[j].sqrt() } else { 0.0 });
    for run in sample.whole().chunks(block_rows(map.width())) {
        workers.interruption.check()?;
        let rows = objective.resident.engine().copy_rows(&objective.design(), &run.to_sample());
        top = triangular_factor(&workers, top.as_ref(), rows.matrix())?;
    }
    RangeBasis::new(&workers, top.as_ref(), noise, (0..map.width()).map(|j| f64::from(map.is_active(j))).collect())
}

/// The span that holds the optimum of a wide problem: under a ridge `Λ`, that of `inv(Λ) X'`.
fn span_of_few_rows(objective: &LinearObjective<'_, '_>) -> Result<RangeBasis> {
    let map = &objective.coordinates;
    let workers = objective.workers();
    let intercept = map.width() - 1;
    let rows = objective.resident.engine().copy_rows(&objective.design(), &objective.resident.sample(usize::MAX, 0));
    if !map.is_penalised() {
        let metric = (0..map.width()).map(|j| f64::from(map.is_active(j))).collect();
        return RangeBasis::of_few_rows(&workers, rows.matrix(), metric, Some(qr_noise(rows.rows)));
    }
    let scale = |j: usize| if j < intercept && map.is_active(j) { map.penalties[j].sqrt().recip() } else { 0.0 };
    let basis = RangeBasis::of_few_rows(&workers, rows.matrix(), (0..map.width()).map(scale).collect(), None)?;
    Ok(if map.is_active(intercept) { basis.with_variable(intercept) } else { basis })
}

/// A random direction outside `basis`, if there is one.
fn null_direction(
    objective: &LinearObjective<'_, '_>,
    basis: &RangeBasis,
    noise: &[f64],
    seed: u64,
) -> Option<Direction> {
    /// Rows respond to it if they do so by this many times what their noise explains.
    const RESPONSE: f64 = 4.0;
    let units = &objective.units;
    if basis.rank() == (0..noise.len()).filter(|&j| objective.coordinates.is_active(j)).count() {
        return None;
    }
    let mut direction = synthetic::uniform(seed, noise.len());
    objective.coordinates.clear_inactive(&mut direction);
    // The second round removes the rounding errors of the first.
    for _ in 0..2 {
        let mut seen = direction.clone();
        basis.project(&mut seen);
        add_scaled(&mut direction, -1.0, &seen);
    }
    Some(Direction {
        centres: units.centres.clone(),
        scales: units.scales.clone(),
        slopes: product(&direction, &units.inverse_scales()),
        intercept: direction[noise.len() - 1],
        noise: (RESPONSE * norm(&product(&direction, noise))).powi(2),
    })
}
