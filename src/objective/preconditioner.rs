//! An approximate inverse of the Hessian, by the cheapest factorisation that the data allows.

use faer::Mat;

use super::cholesky::Cholesky;
use super::dual::Dual;
use super::row_space::RowSpace;
use super::{LinearObjective, sample};
use crate::data::{Dataset, Precision, synthetic};
use crate::engine::cpu::{Direction, Sample};
use crate::problem::vector::{add_scaled, norm, product};

/// A factorisation of the Hessian of a sample.
pub(super) trait Factor: Send + Sync {
    /// Multiplies by the inverse, or by the pseudo-inverse. A factor that classes may share takes several vectors, end to end.
    fn solve(&self, vector: &mut [f64]);

    /// Removes the part of `vector` that no row responds to.
    fn project(&self, _vector: &mut [f64]) {}

    /// A matrix `W` whose columns span the rows, with `W' H W = I`, if the factor has one.
    fn whitening(&self) -> Option<Mat<f64>> {
        None
    }

    /// The sample's `X'y` for each target, or nothing.
    fn moments(&self) -> Vec<f64> {
        Vec::new()
    }
}

/// Of the squared loss on one output, for [`Units::Balanced`](super::Units::Balanced), in which the Hessian's diagonal is the identity.
pub(crate) struct Preconditioner {
    /// Without one, only that diagonal is used.
    factor: Option<Box<dyn Factor>>,
    /// Whether the condition is so mild that gradients in `f32` lead all the way.
    pub suits_f32: bool,
    /// The features that are part of an exact linear dependence.
    pub collinear: Vec<usize>,
    /// The rows that the sample missed, and that alone tell some columns apart.
    pub telling_rows: Vec<usize>,
}

impl Preconditioner {
    /// Whether a factor stays within 512 MiB and costs no more than some hundreds of passes.
    pub fn can_factor(data: &Dataset<'_>) -> bool {
        data.columns() <= 8192
    }

    /// Factors about `rows` rows, in `precision` or better. With none, it is the diagonal.
    pub fn new(objective: &mut LinearObjective<'_, '_>, rows: usize, precision: Precision, seed: u64) -> Self {
        let may_damp = sample::is_rank_dear(&objective.resident.task);
        Self::of_sample(objective, rows, precision, seed, may_damp)
    }

    /// As [`new`](Self::new), but it finds the rank whatever that costs.
    pub fn with_rank(objective: &mut LinearObjective<'_, '_>, rows: usize, precision: Precision, seed: u64) -> Self {
        Self::of_sample(objective, rows, precision, seed, false)
    }

    fn of_sample(
        objective: &mut LinearObjective<'_, '_>,
        rows: usize,
        precision: Precision,
        seed: u64,
        may_damp: bool,
    ) -> Self {
        let with = |factor: Box<dyn Factor>, suits_f32| Self {
            factor: Some(factor),
            suits_f32,
            collinear: Vec::new(),
            telling_rows: Vec::new(),
        };
        let diagonal = Self { factor: None, suits_f32: false, collinear: Vec::new(), telling_rows: Vec::new() };
        let task = objective.resident.task.clone();
        let data = &task.data;
        if rows == 0 || !Self::can_factor(data) {
            return diagonal;
        }
        let mut sample = sample::draw(objective.resident, &objective.resident.survey.importance, rows, seed);
        let noise = column_noise(objective, sample.rows.len());
        let resolution = resolution(&noise);
        let is_wide = task.whole.is_none()
            && rows >= data.rows()
            && 2 * sample.rows.len() < data.columns()
            && !data.x.is_sparse();
        if is_wide && let Some(factor) = Dual::with_targets(objective, &sample) {
            return with(Box::new(factor), false);
        }
        if may_damp {
            // No row responds to what the damping alone holds back, so steps have no part along it.
            const DAMPING: f64 = 1e-9;
            let Some(factor) = Cholesky::<f64>::damped(objective, &sample, DAMPING, 0.0) else { return diagonal };
            let mut unseen = synthetic::uniform(0, objective.coordinates.width());
            objective.coordinates.clear_inactive(&mut unseen);
            for _ in 0..2 {
                factor.solve(&mut unseen);
                unseen.iter_mut().for_each(|entry| *entry *= DAMPING);
            }
            let collinear = (0..data.columns()).filter(|&j| unseen[j].abs() > 1e-5).collect();
            return Self { collinear, ..with(Box::new(factor), false) };
        }
        let is_singular = sample.rows.len() < data.columns() && !objective.coordinates.is_penalised();
        if !is_singular {
            if precision == Precision::F32
                && let Some(factor) = Cholesky::<f32>::new(objective, &sample, resolution)
            {
                return with(Box::new(factor), true);
            }
            if let Some(factor) = Cholesky::<f64>::new(objective, &sample, resolution) {
                return with(Box::new(factor), false);
            }
        }

        // A sample can miss the few rows that tell two columns apart, so its rank is never trusted.
        let (mut rounds, drawn) = (0, sample.rows.len());
        loop {
            // Only an interruption leaves no factor, and then the fit is about to end.
            let Some(space) = RowSpace::new(objective, &sample, &noise) else { return diagonal };
            let complete = rounds > 4 || rows >= data.rows();
            if complete || !add_unexplained_rows(objective, &space, &noise, &mut sample) {
                let features = (0..noise.len() - 1).filter(|&j| objective.coordinates.is_active(j));
                let collinear = features.filter(|&j| space.is_collinear(j)).collect();
                let mut telling_rows = sample.rows.split_off(if rounds > 4 { 0 } else { drawn });
                telling_rows.sort_unstable();
                telling_rows.dedup();
                return Self { collinear, telling_rows, ..with(Box::new(space), false) };
            }
            rounds += 1;
            if rounds > 4 {
                sample = sample::draw(objective.resident, &objective.resident.survey.importance, usize::MAX, seed);
            }
        }
    }

    pub fn is_diagonal(&self) -> bool {
        self.factor.is_none()
    }

    pub fn apply(&self, vector: &mut [f64]) {
        self.factor.iter().for_each(|factor| factor.solve(vector));
    }

    pub fn whitening(&self) -> Option<Mat<f64>> {
        self.factor.as_ref()?.whitening()
    }

    /// Removes from one output's `theta` what would only add to its norm.
    pub fn project(&self, theta: &mut [f64]) {
        self.factor.iter().for_each(|factor| factor.project(theta));
    }

    /// The fit of the sample alone, which is as good a start as one pass would give.
    pub fn sample_fit(&self, width: usize) -> Option<Vec<f64>> {
        let mut theta = self.factor.as_ref()?.moments();
        theta.chunks_mut(width).for_each(|output| self.apply(output));
        (!theta.is_empty()).then_some(theta)
    }
}

/// How much of each column, in theta's units, may be rounding: of the stored values, or of the QR.
fn column_noise(objective: &LinearObjective<'_, '_>, sample_rows: usize) -> Vec<f64> {
    let (statistics, size) = (&objective.resident.survey.statistics, objective.coordinates.width());
    let of_qr = 16.0 * f64::EPSILON * (size + sample_rows.min(RowSpace::block_rows(size))) as f64;
    // With a penalty the optimum is unique, and rounded copies of a column are as good as any.
    let penalised = objective.coordinates.is_penalised();
    let stored = if penalised { 0.0 } else { 2.0 * objective.resident.task.data.x.precision().epsilon() };
    let of_storage =
        |j: usize| stored * statistics.means[j].hypot(statistics.deviations[j]) / objective.units.scales[j];
    // Values far from zero may well be exact, as whole numbers are: most of a column is never noise.
    (0..size - 1).map(|j| of_storage(j).min(1e-4).max(of_qr)).chain([of_qr]).collect()
}

/// A random direction that the sample of `space` does not see, if there is one.
fn blind_direction(
    objective: &LinearObjective<'_, '_>,
    space: &RowSpace,
    noise: &[f64],
    seed: u64,
) -> Option<Direction> {
    let (size, units) = (noise.len(), &objective.units);
    if space.rank() == (0..size).filter(|&j| objective.coordinates.is_active(j)).count() {
        return None;
    }
    let mut direction = synthetic::uniform(seed, size);
    objective.coordinates.clear_inactive(&mut direction);
    // The second round removes the rounding errors of the first.
    for _ in 0..2 {
        let mut seen = direction.clone();
        space.project(&mut seen);
        add_scaled(&mut direction, -1.0, &seen);
    }
    Some(Direction {
        centres: units.centres.clone(),
        scales: units.scales.clone(),
        slopes: product(&direction, &units.inverse_scales()),
        intercept: direction[size - 1],
        noise: (4.0 * norm(&product(&direction, noise))).powi(2),
    })
}

/// The rank of all the rows that are here, and a direction that none of them responds to, if there is one.
pub(crate) fn blind_spot(objective: &LinearObjective<'_, '_>) -> Option<(usize, Direction)> {
    let (resident, task) = (&*objective.resident, &objective.resident.task);
    if !Preconditioner::can_factor(&task.data) || sample::is_rank_dear(task) {
        return None;
    }
    let sample = sample::draw(resident, &resident.survey.importance, usize::MAX, 0);
    let noise = column_noise(objective, sample.rows.len());
    if Cholesky::<f32>::new(objective, &sample, resolution(&noise)).is_some()
        || Cholesky::<f64>::new(objective, &sample, resolution(&noise)).is_some()
    {
        return None;
    }
    let space = RowSpace::new(objective, &sample, &noise)?;
    Some((space.rank(), blind_direction(objective, &space, &noise, sample.rows.len() as u64)?))
}

/// The least curvature that stands clear of this `noise` of the columns.
fn resolution(noise: &[f64]) -> f64 {
    100.0 * noise.iter().copied().fold(1e-7, f64::max).powi(2)
}

/// Adds the rows that respond to a direction which the sample does not see. Returns whether there were any.
fn add_unexplained_rows(
    objective: &mut LinearObjective<'_, '_>,
    space: &RowSpace,
    noise: &[f64],
    sample: &mut Sample,
) -> bool {
    let Some(direction) = blind_direction(objective, space, noise, sample.rows.len() as u64) else { return false };
    objective.resident.passes.all += 1;
    let data = &objective.resident.task.data;
    let loud = direction.responding_rows(objective.resident.cpu, data, (16 * noise.len()).max(256));
    sample.factors.extend(loud.iter().map(|&row| (data.weight(row) / data.rows() as f64).sqrt()));
    sample.rows.extend(&loud);
    !loud.is_empty()
}
