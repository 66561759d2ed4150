//! The factor for far more columns than rows, with a penalty: it is as large as the rows, not the columns.

use std::sync::Arc;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Mat, MatRef};

use super::LinearObjective;
use super::cholesky::{factor, substitute};
use super::diagonal::SampleCentres;
use super::preconditioner::Factor;
use crate::data::{Scaling, identity_matrix, zero_matrix};
use crate::engine::cpu::{Block, Gather, Sample};
use crate::problem::vector::{add_scaled, dot, multiply, product};

/// The rows `Z`, in units in which the penalty is the identity, and `Z Z'`. That is the dear part of a
/// [`Dual`], and serves for any curvatures of the rows and any strength of the penalty.
pub(crate) struct RowProducts {
    /// Those that have weight, in order.
    rows: Vec<usize>,
    block: Block<f64>,
    /// What theta's units were multiplied by, for this `l2`.
    scales: Vec<f64>,
    l2: f64,
    /// Only its lower triangle is filled.
    products: Mat<f64>,
}

impl RowProducts {
    /// Whether the penalty is strong enough. With less, Woodbury's identity would cancel.
    fn suit(objective: &LinearObjective<'_, '_>) -> bool {
        let penalties = &objective.coordinates.penalties;
        // In theta's units no column's curvature exceeds 1, so this bounds the trace of `B B'`.
        penalties[..penalties.len() - 1].iter().map(|penalty| penalty.recip()).sum::<f64>() <= 1e11
    }

    pub fn new(objective: &LinearObjective<'_, '_>) -> Option<Arc<Self>> {
        if !Self::suit(objective) {
            return None;
        }
        let (data, cpu, map) = (&objective.resident.task.data, objective.resident.cpu, &objective.coordinates);
        let rows = Vec::from_iter((0..data.rows()).filter(|&row| data.weight(row) > 0.0));
        let scale = |j: usize| f64::from(map.is_active(j)) / map.penalties[j].sqrt();
        let scales = Vec::from_iter((0..data.columns()).map(scale));
        let divisors = objective.units.scales.iter().zip(&scales).map(|(unit, scale)| unit / scale).collect();
        let (units, mut block) = (Scaling { scales: divisors, ..objective.units.clone() }, Block::default());
        Gather::new(data, &units, cpu.level).fill(&rows, &vec![1.0; rows.len()], &mut block);

        let (z, mut products) = (block.matrix().subcols(0, data.columns()), zero_matrix(rows.len(), rows.len()));
        cpu.threads.linear_algebra(rows.len() * rows.len() * data.columns(), |par| {
            let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
            matmul(&mut products, lower, Accum::Replace, z, full, z.transpose(), full, 1.0, par);
        });
        Some(Arc::new(Self { rows, block, scales, l2: objective.definition.penalty.l2, products }))
    }

    fn z(&self) -> MatRef<'_, f64> {
        self.block.matrix().subcols(0, self.scales.len())
    }
}

/// With the rows `A` and the penalty `D⁻²`, Woodbury's identity gives
/// `H⁻¹ = D (I - B' (I + B B')⁻¹ B) D`, where `B = A D`. The intercept's column is orthogonal to
/// the rest once they are centred, and needs no factor.
pub(super) struct Dual {
    centring: SampleCentres,
    /// `B` is their `Z` less `centres`, with each row times its entry of `factors`.
    shared: Arc<RowProducts>,
    centres: Vec<f64>,
    factors: Vec<f64>,
    /// The diagonal of `D`.
    scales: Vec<f64>,
    /// The Cholesky factor of `I + B B'`.
    lower: Mat<f64>,
    moments: Vec<f64>,
}

impl Dual {
    /// The factor of a `sample` that holds every row, if the penalty allows.
    pub fn new(objective: &LinearObjective<'_, '_>, shared: &Arc<RowProducts>, sample: &Sample) -> Option<Self> {
        if !RowProducts::suit(objective) {
            return None;
        }
        let (count, slackening) = (shared.rows.len(), (shared.l2 / objective.definition.penalty.l2).sqrt());
        let mut factors = vec![0.0; count];
        for (row, factor) in sample.rows.iter().zip(&sample.factors) {
            factors[shared.rows.binary_search(row).ok()?] = slackening * factor;
        }
        let centring = SampleCentres::of(objective, objective.moments(sample)).0;
        let (centres, mut along) = (product(&centring.means, &shared.scales), vec![0.0; count]);
        multiply(shared.z(), &centres, &mut along);
        let square = dot(&centres, &centres);
        let mut lower = identity_matrix(count, count);
        for j in 0..count {
            let (products, column) = (shared.products.col_as_slice(j), lower.col_as_slice_mut(j));
            (j..count)
                .for_each(|i| column[i] += factors[i] * factors[j] * (products[i] - along[i] - along[j] + square));
        }
        factor(objective.resident.cpu.threads, lower.as_mut())?;
        let scales = shared.scales.iter().map(|scale| slackening * scale).collect();
        Some(Self { centring, shared: Arc::clone(shared), centres, factors, scales, lower, moments: Vec::new() })
    }

    /// The same for least squares, with the [`moments`](Factor::moments) of the targets.
    pub fn with_targets(objective: &LinearObjective<'_, '_>, sample: &Sample) -> Option<Self> {
        let mut dual = Self::new(objective, &RowProducts::new(objective)?, sample)?;
        let (data, units, shared) = (&objective.resident.task.data, &objective.units, &dual.shared);
        for (y, centre) in data.y.iter().zip(&units.score_centres) {
            let weighted = |(&row, factor): (&usize, &f64)| factor * factor * (y.get(row) - centre) / units.score_scale;
            let (targets, mut sums) =
                (Vec::from_iter(shared.rows.iter().zip(&dual.factors).map(weighted)), vec![0.0; data.columns()]);
            multiply(shared.z().transpose(), &targets, &mut sums);
            let slopes =
                sums.iter().zip(&shared.scales).map(|(sum, &scale)| if scale > 0.0 { sum / scale } else { 0.0 });
            dual.moments.extend(slopes.chain([targets.iter().sum()]));
        }
        objective.coordinates.clear_inactive(&mut dual.moments);
        Some(dual)
    }
}

impl Factor for Dual {
    fn solve(&self, vectors: &mut [f64]) {
        let (z, (rows, columns)) = (self.shared.z(), self.shared.z().shape());
        let scale = |vector: &mut [f64]| product(self.centring.centre(vector), &self.scales);
        let scaled = Vec::from_iter(vectors.chunks_mut(columns + 1).flat_map(scale));
        let (mut by_row, mut seen) = (vec![0.0; scaled.len() / columns * rows], vec![0.0; scaled.len()]);
        multiply(z, &scaled, &mut by_row);
        for (by_row, scaled) in by_row.chunks_mut(rows).zip(scaled.chunks(columns)) {
            let of_centres = dot(&self.centres, scaled);
            by_row.iter_mut().zip(&self.factors).for_each(|(entry, factor)| *entry = factor * (*entry - of_centres));
        }
        substitute(self.lower.as_ref(), &mut by_row);
        by_row.iter_mut().zip(self.factors.iter().cycle()).for_each(|(entry, factor)| *entry *= factor);
        multiply(z.transpose(), &by_row, &mut seen);
        for (k, vector) in vectors.chunks_mut(columns + 1).enumerate() {
            let (scaled, seen) = (&scaled[k * columns..][..columns], &mut seen[k * columns..][..columns]);
            add_scaled(seen, -by_row[k * rows..][..rows].iter().sum::<f64>(), &self.centres);
            (0..columns).for_each(|j| vector[j] = (scaled[j] - seen[j]) * self.scales[j]);
            self.centring.solve_intercept(vector);
        }
    }

    fn moments(&self) -> Vec<f64> {
        self.moments.clone()
    }
}
