//! Turning a sample's curvature into Gram matrices, and those into factors.

use std::sync::Arc;

use faer::{Mat, MatRef};

use super::ladder::HessianForm;
use super::{Curvature, LinearObjective};
use crate::Result;
use crate::data::{Precision, Scaling, Symmetric, matrix_of};
use crate::engine::{Design, Moments, Sample};
use crate::linalg::{Cholesky, ColumnMeans, Diagonal, RowProducts, Woodbury, Workers};
use crate::problem::vector::from_fn;

/// No variable gets less curvature than this fraction of what ordinary rows would give it. Along less,
/// a step would follow the rounding errors of the gradient.
pub(super) const LEAST_CURVATURE: f64 = 1e-14;
/// The variance of a column, as the difference of two sums, is trusted to this fraction of its mean square.
const LEAST_VARIANCE: f64 = 1e-12;
/// Woodbury's identity cancels. It is used while the loss's curvature, summed over the columns, is at most this many times the ridge.
const WOODBURY_CONDITION: f64 = 1e11;
/// The most dense columns of a sparse matrix that keep a full block beside the diagonal.
const LARGEST_DENSE_BLOCK: usize = 256;

/// The weighted means and mean squares of the columns, under the curvature of one output.
#[derive(Clone)]
pub(super) struct ColumnSummary {
    pub centring: ColumnMeans,
    /// The diagonal of the loss's Hessian.
    pub squares: Vec<f64>,
}

impl ColumnSummary {
    pub fn new(objective: &LinearObjective<'_, '_>, Moments { sums, squares }: Moments) -> Self {
        let map = &objective.coordinates;
        let intercept = sums.len() - 1;
        let weight = squares[intercept].max(f64::MIN_POSITIVE);
        let mean = |j: usize| if map.is_active(j) && map.is_active(intercept) { sums[j] / weight } else { 0.0 };
        Self { centring: ColumnMeans { means: from_fn(intercept, mean), weight }, squares }
    }

    /// The curvature along centred column `j`.
    pub fn variance(&self, j: usize) -> f64 {
        (self.squares[j] - self.centring.means[j].powi(2) * self.centring.weight).max(LEAST_VARIANCE * self.squares[j])
    }
}

/// Gram matrices of the loss alone, which serve for any penalty.
pub(crate) struct Grams {
    pub(super) matrices: Vec<Symmetric>,
    /// The variables of one output.
    pub(super) size: usize,
    /// The outputs that each matrix joins.
    joined: usize,
    precision: Precision,
    /// What is added to the diagonal, relative to each output's mean curvature, for features that the sample misses.
    pub(super) filled: Vec<(usize, f64)>,
    means: Vec<f64>,
    scale: f64,
}

impl Grams {
    /// Those of the `form` on the columns of `design`, or on any `basis`. The features that the sample has
    /// missed are taken to be independent of the rest.
    pub(super) fn new(
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        form: HessianForm,
        (design, basis): (&Design<'_>, Option<MatRef<'_, f64>>),
        precision: Precision,
    ) -> Result<Self> {
        let outputs = curvature.means.len();
        let size = basis.map_or(Design { has_targets: false, ..*design }.width(), |basis| basis.ncols());
        let gram = |sample: &Sample| {
            objective.resident.engine().gram(design, sample, basis, precision, &objective.interruption)
        };
        let joined = if form == HessianForm::Complete { outputs } else { 1 };
        let matrices = match form {
            _ if objective.is_quadratic() => vec![gram(&curvature.sample)?],
            HessianForm::PerClass => {
                (0..outputs).map(|k| gram(&curvature.block(Some(k), size))).collect::<Result<_>>()?
            }
            _ if joined == 1 => vec![gram(&curvature.block(None, size))?],
            _ => vec![Symmetric::F64(curvature.joint_hessian(size, |sample| Ok(gram(sample)?.to_full()))?)],
        };
        let place = |&(j, variance): &(usize, f64)| {
            Some((design.features.map_or(Some(j), |own| own.binary_search(&j).ok())?, variance))
        };
        let filled = curvature.missed.iter().filter(|_| basis.is_none()).filter_map(place).collect();
        let means = if form == HessianForm::Shared { vec![curvature.scale()] } else { curvature.means.clone() };
        Ok(Self { matrices, size, joined, precision, filled, means, scale: curvature.scale() })
    }

    /// The diagonal of each matrix in turn, with what is filled in. `usual_size` is that of a variable's column.
    pub(super) fn diagonals(&self, usual_size: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut diagonals = Vec::new();
        for (output, mean) in self.means.iter().enumerate() {
            let (matrix, first) = self.block(output);
            let least = |j: usize| LEAST_CURVATURE * self.scale * usual_size(j).powi(2);
            diagonals.extend((0..self.size).map(|j| matrix.get(first + j, first + j).max(least(j))));
            self.filled.iter().for_each(|&(j, variance)| diagonals[output * self.size + j] += mean * variance);
        }
        diagonals
    }

    /// The matrix that holds the block of `output`, and where that block starts.
    fn block(&self, output: usize) -> (&Symmetric, usize) {
        (&self.matrices[output / self.joined], output % self.joined * self.size)
    }

    /// The summary of each output, for matrices on all features or on some, and in no other basis.
    pub(super) fn summaries(
        &self,
        objective: &LinearObjective<'_, '_>,
        features: Option<&[usize]>,
    ) -> Vec<ColumnSummary> {
        let width = objective.coordinates.width();
        let of_output = |(output, mean): (usize, &f64)| {
            let (matrix, first) = self.block(output);
            let mut moments = Moments { sums: vec![0.0; width], squares: vec![*mean; width] };
            for place in 0..self.size {
                let j = features.map_or(place, |features| features.get(place).copied().unwrap_or(width - 1));
                moments.sums[j] = matrix.get(first + self.size - 1, first + place);
                moments.squares[j] = matrix.get(first + place, first + place);
            }
            ColumnSummary::new(objective, moments)
        };
        self.means.iter().enumerate().map(of_output).collect()
    }

    /// The Cholesky factors with the objective's present ridge, unless one has an eigenvalue that is not above
    /// `least_eigenvalue`. Without such a limit, a singular matrix is shifted instead.
    pub(super) fn factor(
        &self,
        objective: &LinearObjective<'_, '_>,
        basis: Option<MatRef<'_, f64>>,
        least_eigenvalue: Option<f64>,
    ) -> Result<Option<Vec<Cholesky>>> {
        let map = &objective.coordinates;
        let workers = objective.workers();
        let size = self.size;
        let ridge_in_basis = basis.filter(|_| map.is_penalised()).map(|basis| {
            let weighted = matrix_of(map.width(), size, |j, k| map.penalties[j] * basis[(j, k)]);
            workers.product(basis.transpose(), weighted.as_ref())
        });
        let ridge_in_basis: Option<Mat<f64>> = ridge_in_basis.transpose()?;
        let mut diagonals = self.diagonals(|j| if basis.is_some() { 1.0 } else { objective.usual_size(j) });
        for (diagonal, j) in diagonals.iter_mut().zip((0..size).cycle()).filter(|_| basis.is_none()) {
            *diagonal = if map.is_active(j) { *diagonal + map.penalties[j] } else { f64::INFINITY };
        }
        let factor = |(matrix, diagonal): (&Symmetric, &mut [f64]), workers: &Workers| {
            let mut completed = None;
            if self.joined > 1 || ridge_in_basis.is_some() {
                // No row resists a shift of all classes. Steps never take one, so any curvature will do there.
                let others = f64::from(self.joined > 1) / self.joined.pow(2) as f64;
                let shift = matrix_of(size, size, |i, j| {
                    others * (0..self.joined).map(|k| matrix.get(k * size + i, k * size + j)).sum::<f64>()
                });
                let added = |row: usize, column: usize| {
                    let place = (row % size, column % size);
                    shift[place]
                        + ridge_in_basis
                            .as_ref()
                            .filter(|_| row / size == column / size)
                            .map_or(0.0, |ridge| ridge[place])
                };
                diagonal.iter_mut().enumerate().for_each(|(j, entry)| *entry += added(j, j));
                let entry = |i: usize, j: usize| if i > j { matrix.get(i, j) + added(i, j) } else { 0.0 };
                completed = Some(Symmetric::F64(matrix_of(diagonal.len(), diagonal.len(), entry)));
            }
            let triangle = (completed.as_ref().unwrap_or(matrix), &*diagonal);
            let Some(least) = least_eigenvalue else { return Cholesky::definite(workers, &triangle).map(Some) };
            Ok(Cholesky::new(workers, &triangle, self.precision)?.filter(|factor| factor.least_eigenvalue > least))
        };
        let jobs = self.matrices.iter().zip(diagonals.chunks_mut((self.joined * size).max(1)));
        // A lone factor spreads over the threads by itself.
        let flops = (self.matrices.len() - 1) * size.pow(3);
        workers.map(flops, jobs.collect(), factor).into_iter().collect()
    }

    /// Whether some column has next to no curvature, which scaling it to a diagonal of ones would hide.
    pub(super) fn has_empty_column(&self, objective: &LinearObjective<'_, '_>) -> bool {
        let map = &objective.coordinates;
        let is_empty = |(output, j): (usize, usize)| {
            let (matrix, first) = self.block(output);
            let curvature = matrix.get(first + j, first + j) + map.penalties[j];
            map.is_active(j) && curvature < LEAST_CURVATURE * self.scale * objective.usual_size(j).powi(2)
        };
        let variables = (0..self.means.len()).flat_map(|output| (0..self.size).map(move |j| (output, j)));
        variables.filter(|own| self.filled.binary_search_by_key(&own.1, |filled| filled.0).is_err()).any(is_empty)
    }
}

/// The diagonal of one output. The features that the sample misses are filled in, and dense columns of a sparse matrix get a block.
pub(super) fn diagonal(
    objective: &LinearObjective<'_, '_>,
    curvature: &Curvature,
    (output, summary): (usize, &ColumnSummary),
) -> Result<Diagonal> {
    let map = &objective.coordinates;
    let least = |j: usize| LEAST_CURVATURE * curvature.scale() * objective.usual_size(j).powi(2);
    let mut diagonal = from_fn(map.width() - 1, |j| summary.variance(j).max(least(j)) + map.penalties[j]);
    curvature.missed.iter().for_each(|&(j, variance)| diagonal[j] += summary.centring.weight * variance);
    let inverses = from_fn(diagonal.len(), |j| if map.is_active(j) { diagonal[j].recip() } else { 0.0 });
    let mut centring = summary.centring.clone();
    centring.weight = centring.weight.max(LEAST_CURVATURE * curvature.scale());

    let mut dense = objective.resident.statistics().dense_columns.clone();
    dense.retain(|&j| map.is_active(j));
    if !(2..=LARGEST_DENSE_BLOCK).contains(&dense.len()) {
        return Ok(Diagonal { centring, inverses, block: None });
    }
    let design = Design { features: Some(&dense), ..objective.design() };
    let sample = curvature.block(Some(output), usize::MAX / 64);
    let gram = objective.resident.engine().gram(&design, &sample, None, Precision::F64, &objective.interruption)?;
    let mean = |place: usize| centring.means[dense[place]];
    let entry = |i: usize, j: usize| match i == j {
        true => diagonal[dense[j]].max(gram.get(j, j) - mean(j) * gram.get(dense.len(), j) + map.penalties[dense[j]]),
        false => gram.get(i, j) - mean(i) * gram.get(dense.len(), j),
    };
    let factor = Cholesky::definite(&objective.workers(), &(dense.len(), entry))?;
    Ok(Diagonal { centring, inverses, block: Some((dense, factor)) })
}

/// The products of all rows with each other, and the l2 penalty for which their ridge is the identity.
pub(super) struct FewRows {
    products: Arc<RowProducts>,
    l2: f64,
}

impl FewRows {
    /// Whether the ridge is strong enough for Woodbury's identity.
    pub fn suits(objective: &LinearObjective<'_, '_>) -> bool {
        let ridges = &objective.coordinates.penalties;
        // In theta's units no column's curvature exceeds 1.
        ridges[..ridges.len() - 1].iter().map(|ridge| ridge.recip()).sum::<f64>() <= WOODBURY_CONDITION
    }

    pub fn new(objective: &LinearObjective<'_, '_>, rows: &[usize]) -> Result<Self> {
        let map = &objective.coordinates;
        let scales = from_fn(map.width() - 1, |j| f64::from(map.is_active(j)) / map.penalties[j].sqrt());
        let divisors = objective.units.scales.iter().zip(&scales).map(|(unit, scale)| unit / scale).collect();
        let units = Scaling { scales: divisors, ..objective.units.clone() };
        let sample = Sample { rows: rows.to_vec(), root_weights: vec![1.0; rows.len()] };
        let copy = objective.resident.engine().copy_rows(&Design { units: &units, ..objective.design() }, &sample);
        let products = Arc::new(RowProducts::new(&objective.workers(), copy, scales)?);
        Ok(Self { products, l2: objective.definition.penalty.l2 })
    }

    /// The factor of one `output`, or of the mean of all, for a `curvature` of all rows.
    pub fn factor(
        &self,
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        (output, summary): (Option<usize>, &ColumnSummary),
    ) -> Result<Option<Woodbury>> {
        let roots = curvature.sample.root_weights.iter().enumerate();
        let weights = Vec::from_iter(roots.map(|(i, root)| root * root * curvature.block_weight(i, output)));
        let mut centring = summary.centring.clone();
        centring.weight = centring.weight.max(LEAST_CURVATURE * curvature.scale());
        let strength = objective.definition.penalty.l2 / self.l2;
        Woodbury::new(&objective.workers(), &self.products, &weights, centring, strength)
    }
}
