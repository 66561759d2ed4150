//! What an engine sums over: rows, a loss, and the units in which both suit `f32`.

use ndarray::Array1;

use super::{Link, Loss, log_softmax};
use crate::data::{Dataset, Entries, Precision, Real, Scaling, Statistics, synthetic};
use crate::threads::Threads;

/// The rows as [`prepare`](super::prepare) leaves them. Engines take one parameter a feature and
/// then an intercept for each output, output after output.
#[derive(Clone, Debug)]
pub(crate) struct Task<'a> {
    pub data: Dataset<'a>,
    /// The loss, for targets and scores in standard units.
    pub loss: Loss,
    pub units: Scaling,
    /// What a 1 of that loss is in the data's own units.
    pub loss_unit: f64,
    /// If the rows are only a sample of those that the engines hold elsewhere: what is known of all.
    pub global: Option<GlobalStatistics>,
    /// Whether a few far-out values decide the scale of some column.
    pub has_far_values: bool,
    target_centres: Vec<f64>,
    target_scale: f64,
    offset_centre: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct GlobalStatistics {
    /// The rows that have weight, their total weight, and the least share of it that one has.
    pub rows: usize,
    pub weight: f64,
    pub least_share: f64,
}

impl<'a> Task<'a> {
    /// Standard units: columns of mean 0 and deviation 1, and a target of ordinary size.
    pub fn new(data: Dataset<'a>, loss: Loss, statistics: &Statistics) -> Self {
        Self::around(data.offset_centre(loss.link() == Link::Log), data, loss, statistics)
    }

    /// The same, with this taken off the offsets. The units then depend on nothing of the rows but their type.
    pub fn around(offset_centre: f64, data: Dataset<'a>, loss: Loss, statistics: &Statistics) -> Self {
        let scale = |deviation: f64, mean: f64| {
            [deviation, mean.abs()].into_iter().find(|size| size.is_normal()).unwrap_or(1.0)
        };
        let (means, link) = (&statistics.target_means, loss.link());
        let (target_centres, target_scale, score_centres, score_scale) = match link {
            Link::Identity => {
                let largest = |values: &[f64]| values.iter().fold(0.0, |most, value| value.abs().max(most));
                let scale = scale(largest(&statistics.target_deviations), largest(means));
                (means.clone(), scale, means.clone(), scale)
            }
            Link::Log => (vec![0.0], means[0], vec![means[0].ln() - offset_centre], 1.0),
            Link::Logit => (vec![0.0], 1.0, vec![-offset_centre], 1.0),
            Link::Softmax => (vec![0.0], 1.0, vec![0.0; data.class_names().len()], 1.0),
        };
        // Centres are rounded to the stored type, so that a kernel subtracts exactly these.
        let round = |&mean: &f64| if data.x.precision() == Precision::F32 { f64::from(mean as f32) } else { mean };
        let scales = statistics.deviations.iter().zip(&statistics.means).map(|(&sd, &mean)| scale(sd, mean)).collect();
        let mut centres: Vec<f64> = statistics.means.iter().map(round).collect();
        // Subtracting a mean that lies far from most values would cost them their digits.
        statistics.outlying.iter().for_each(|outlying| centres[outlying.column] = outlying.median);
        let units = Scaling { centres, scales, score_centres, score_scale };
        let (loss, loss_unit) = loss.in_units(target_scale);
        let has_far_values = !statistics.outlying.is_empty();
        Self { data, loss, units, loss_unit, global: None, has_far_values, target_centres, target_scale, offset_centre }
    }

    /// A task that has its sizes but no units yet, which is enough to choose a device.
    pub fn outline(data: Dataset<'a>, loss: Loss) -> Self {
        let outputs = if loss.link() == Link::Softmax { data.class_names().len() } else { data.y.len() };
        let units =
            Scaling { centres: Vec::new(), scales: Vec::new(), score_centres: vec![0.0; outputs], score_scale: 1.0 };
        let target_centres = vec![0.0; data.y.len()];
        Self {
            data,
            loss,
            units,
            loss_unit: 1.0,
            global: None,
            has_far_values: false,
            target_centres,
            target_scale: 1.0,
            offset_centre: 0.0,
        }
    }

    /// A seeded problem with weights, for checking a kernel of this shape against the reference.
    pub fn trial(rows: usize, columns: usize, outputs: usize, loss: Loss, threads: Threads) -> crate::Result<Self> {
        // The usual parameter is one that suits these targets.
        let loss = Loss::named(loss.name(), None)?;
        let mut data =
            synthetic::regression::<f32>(rows, columns, 0, threads).with_weights(Array1::linspace(0.5, 1.5, rows))?;
        let (targets, classes) = if loss.classifies() { (1, outputs.max(2)) } else { (outputs, 5) };
        let target =
            |k: usize, row: usize| ((10_007 * row + k) % classes) as f64 + f64::from(loss.refuses(0.0).is_some());
        data.y = (0..targets).map(|k| Array1::from_shape_fn(rows, |row| target(k, row)).into()).collect();
        let units = Scaling {
            centres: vec![0.0; columns],
            scales: vec![1.0; columns],
            score_centres: vec![0.0; outputs],
            score_scale: 1.0,
        };
        Ok(Self { units, ..Self::outline(data, loss) })
    }

    /// A trial in which the first column stays full and far from 0, and the others keep a third of their values.
    pub fn thinned(mut self) -> crate::Result<Self> {
        let (mut entries, columns) = (Entries::<f32>::default(), self.data.columns());
        for row in 0..self.data.rows() {
            entries.push(0, self.data.x.get(row, 0) as f32 + 5000.0);
            (1 + row % 3..columns).step_by(3).for_each(|j| entries.push(j, self.data.x.get(row, j) as f32));
            entries.end_row();
        }
        self.data.x = entries.into_matrix(columns)?;
        self.units.centres = (0..columns).map(|j| if j == 0 { 5000.0 } else { 0.125 }).collect();
        Ok(self)
    }

    /// The scores that each row has: one, or one a class or target.
    pub fn outputs(&self) -> usize {
        self.units.score_centres.len()
    }

    /// Whether the Hessian is the same everywhere.
    pub fn is_quadratic(&self) -> bool {
        self.loss == Loss::Squared
    }

    /// The outputs that have a Hessian of their own. Several targets share one.
    pub fn hessian_outputs(&self) -> usize {
        if self.is_quadratic() { 1 } else { self.outputs() }
    }

    /// What a learning rate in the data's own units is multiplied by in these.
    pub fn rate_unit(&self) -> f64 {
        if self.loss.link() == Link::Identity { 1.0 } else { self.loss_unit }
    }

    /// The task of the rows that are here, as if there were no others.
    pub fn alone(&self) -> Task<'_> {
        let (units, target_centres) = (self.units.clone(), self.target_centres.clone());
        Task { data: self.data.view(), global: None, units, target_centres, ..*self }
    }

    /// The smallest fraction of the total weight that a row with weight has.
    pub fn least_share(&self) -> f64 {
        let weights = (0..self.data.rows()).map(|row| self.data.weight(row)).filter(|&weight| weight > 0.0);
        let least = || if self.data.is_weighted() { weights.fold(f64::MAX, f64::min) } else { 1.0 };
        self.global.map_or_else(|| least() / self.data.rows() as f64, |global| global.least_share)
    }

    /// The rows whose weight is above 0.
    pub fn counted_rows(&self) -> usize {
        self.global.map_or(self.data.counted_rows(), |global| global.rows)
    }

    /// The parameters of one output.
    pub fn width(&self) -> usize {
        self.data.columns() + 1
    }

    /// Fills `out` with target number `index` of each row from `first` on. A class is its number.
    #[inline(always)]
    pub fn read_targets<A: Real>(&self, index: usize, first: usize, out: &mut [A]) {
        self.data.y[index].read(first, self.target_centres[index], self.target_scale.recip(), out);
    }

    /// Fills `out` with the offset of each row from `first` on, if there are any.
    #[inline(always)]
    pub fn read_offsets<A: Real>(&self, first: usize, out: &mut [A]) {
        if let Some(offsets) = &self.data.offsets {
            offsets.read(first, self.offset_centre, 1.0, out);
        }
    }

    /// Turns the linear `scores` of `row` into those that [`Loss::terms`] takes.
    pub fn complete(&self, row: usize, scores: &mut [f64]) {
        if let Some(offsets) = &self.data.offsets {
            scores[0] += offsets.get(row) - self.offset_centre;
        }
        if self.loss.link() == Link::Softmax {
            log_softmax(scores);
        }
    }

    /// The target of one output of one row, as [`Loss::terms`] takes it.
    pub fn target(&self, row: usize, output: usize) -> f64 {
        match self.loss.link() {
            Link::Softmax => f64::from(self.data.y[0].get(row) == output as f64),
            _ => (self.data.y[output].get(row) - self.target_centres[output]) / self.target_scale,
        }
    }
}
