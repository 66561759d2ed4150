//! Copying chosen rows out of a matrix, in other units and another precision.

use std::borrow::Cow;

use fearless_simd::{Level, dispatch};

use super::prefetch::{LINE, prefetch, prefetch_run};
use crate::data::{Centring, Dataset, Dense, Order, Real, Scaling, with_dense};
use crate::problem::vector::combined;

/// Rows of `[features, 1, any targets]`, each times a factor, in the memory order of their source.
#[derive(Default)]
pub(crate) struct Block<A> {
    pub values: Vec<A>,
    pub rows: usize,
    /// The distances between rows and between columns.
    pub strides: (usize, usize),
}

impl<A: Real> Block<A> {
    pub fn matrix(&self) -> faer::MatRef<'_, A> {
        let columns = self.values.len() / self.rows;
        match self.strides {
            (_, 1) => faer::MatRef::from_row_major_slice(&self.values, self.rows, columns),
            _ => faer::MatRef::from_column_major_slice(&self.values, self.rows, columns),
        }
    }
}

/// Reads rows of a data set in given units. Values are centred in `f64`, before they are narrowed.
#[derive(Clone)]
pub(crate) struct Gather<'a> {
    pub data: &'a Dataset<'a>,
    pub(super) units: &'a Scaling,
    /// The features to read, if not all of them.
    pub(super) chosen: Option<&'a [usize]>,
    centres: Cow<'a, [f64]>,
    pub(super) inverse_scales: Vec<f64>,
    /// Of all the features, if they are sparse. Sums of squares cancel sooner than a pass does.
    pub(super) centring: Option<Centring<'a>>,
    targets: usize,
    level: Level,
}

impl<'a> Gather<'a> {
    pub fn new(data: &'a Dataset<'a>, units: &'a Scaling, level: Level) -> Self {
        let (centres, inverse_scales) =
            (Cow::from(&units.centres), combined(&units.scales, &units.scales, |scale, _| scale.recip()));
        let centring = data.x.is_sparse().then(|| Centring::new(&units.centres, &units.scales, 4.0));
        Self { data, units, chosen: None, centres, inverse_scales, centring, targets: 0, level }
    }

    /// Reads the targets too, in the units of the scores.
    pub fn with_targets(self) -> Self {
        Self { targets: self.data.y.len(), ..self }
    }

    /// Reads only these features, which are in order.
    pub fn only(self, features: &'a [usize]) -> Self {
        let pick = |values: &[f64]| features.iter().map(|&j| values[j]).collect::<Vec<_>>();
        let chosen = (features.len() < self.data.columns()).then_some(features);
        Self { chosen, centres: pick(&self.centres).into(), inverse_scales: pick(&self.inverse_scales), ..self }
    }

    /// The column of a block that holds `feature`, if any does.
    pub fn position(&self, feature: usize) -> Option<usize> {
        self.chosen.map_or(Some(feature), |chosen| chosen.binary_search(&feature).ok())
    }

    /// The columns of a block.
    pub fn width(&self) -> usize {
        self.centres.len() + 1 + self.targets
    }

    /// Fills `block` with `rows`, each multiplied by its entry of `factors`.
    pub fn fill<A: Real>(&self, rows: &[usize], factors: &[f64], block: &mut Block<A>) {
        let (x, columns) = (&self.data.x, self.centres.len());
        block.values.resize(rows.len() * self.width(), A::default());
        block.rows = rows.len();
        block.strides = x.order.strides(rows.len(), self.width());
        if x.is_sparse() {
            self.fill_in(rows, factors, &mut block.values);
        } else {
            with_dense!(x, x => dispatch!(self.level, _ => self.features(x, rows, factors, &mut block.values)));
        }

        let ((down, across), per_score) = (block.strides, self.units.score_scale.recip());
        for (i, &factor) in factors.iter().enumerate().take(rows.len()) {
            block.values[i * down + columns * across] = A::nearest(factor);
        }
        for (k, (y, centre)) in self.data.y[..self.targets].iter().zip(&self.units.score_centres).enumerate() {
            for (i, (&row, &factor)) in rows.iter().zip(factors).enumerate() {
                block.values[i * down + (columns + 1 + k) * across] =
                    A::nearest((y.get(row) - centre) * (per_score * factor));
            }
        }
    }

    fn fill_in<A: Real>(&self, rows: &[usize], factors: &[f64], out: &mut [A]) {
        for ((&row, factor), out) in rows.iter().zip(factors).zip(out.chunks_exact_mut(self.width())) {
            let convert =
                |value: f64, j: usize| A::nearest((value - self.centres[j]) * (self.inverse_scales[j] * factor));
            out[..self.centres.len()].iter_mut().enumerate().for_each(|(j, out)| *out = convert(0.0, j));
            for (j, value) in self.data.x.entries(row).filter_map(|(j, value)| Some((self.position(j)?, value))) {
                out[j] = convert(value, j);
            }
        }
    }

    #[inline(always)]
    fn features<T: Real, A: Real>(&self, x: Dense<'_, T>, rows: &[usize], factors: &[f64], out: &mut [A]) {
        let columns = self.centres.len();
        let (centres, inverse_scales) = (&self.centres[..columns], &self.inverse_scales[..columns]);
        let convert =
            |value: f64, j: usize, factor: f64| A::nearest((value - centres[j]) * (inverse_scales[j] * factor));
        match x.order {
            Order::RowMajor => {
                // Scattered rows are beyond the hardware's prefetcher.
                let early_bytes = (x.columns * x.element_bytes).min(1024);
                let mut widened = Vec::new();
                let rows_ahead = 4096 / early_bytes.max(2 * LINE);
                for (i, out) in out.chunks_exact_mut(self.width()).enumerate() {
                    if let Some(later) = rows.get(i + rows_ahead) {
                        prefetch_run(x.address(later * x.columns), early_bytes + LINE);
                    }
                    x.touch(rows[i]..rows[i] + 1, false);
                    let (row, out, factor) =
                        (x.run(rows[i] * x.columns, x.columns, &mut widened), &mut out[..columns], factors[i]);
                    if let Some(chosen) = self.chosen {
                        for (j, &feature) in chosen.iter().enumerate() {
                            out[j] = convert(row[feature].into(), j, factor);
                        }
                    } else {
                        for (j, &value) in row[..columns].iter().enumerate() {
                            out[j] = convert(value.into(), j, factor);
                        }
                    }
                }
            }
            Order::ColumnMajor => {
                rows.iter().for_each(|&row| x.touch(row..row + 1, false));
                for (j, out) in out.chunks_exact_mut(rows.len()).take(columns).enumerate() {
                    let first = self.chosen.map_or(j, |chosen| chosen[j]) * x.rows;
                    for ((out, &row), &factor) in out.iter_mut().zip(rows).zip(factors) {
                        prefetch(x.address(first + x.rows + row));
                        *out = convert(x.get(first + row), j, factor);
                    }
                }
            }
        }
    }
}
