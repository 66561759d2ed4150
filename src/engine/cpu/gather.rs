//! Copying chosen rows out of a matrix, in other units and another precision.

use fearless_simd::{Level, dispatch};

use super::prefetch::{LINE, prefetch, prefetch_run};
use crate::data::{Dataset, Dense, Order, Real, Scaling, with_dense};

/// Rows of `[features, 1, target]`, each times a factor, in the memory order of their source.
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
pub(crate) struct Gather<'a> {
    pub data: &'a Dataset<'a>,
    units: &'a Scaling,
    inverse_scales: Vec<f64>,
    level: Level,
}

impl<'a> Gather<'a> {
    pub fn new(data: &'a Dataset<'a>, units: &'a Scaling, level: Level) -> Self {
        Self { data, units, inverse_scales: units.inverse_scales(), level }
    }

    /// Fills `block` with `rows`, each multiplied by its entry of `factors`.
    pub fn fill<A: Real>(&self, rows: &[usize], factors: &[f64], block: &mut Block<A>) {
        let (x, columns) = (&self.data.x, self.data.columns());
        block.values.resize(rows.len() * (columns + 2), A::default());
        block.rows = rows.len();
        block.strides = x.order.strides(rows.len(), columns + 2);
        with_dense!(x, x => dispatch!(self.level, _ => self.features(x, rows, factors, &mut block.values)));

        let (down, across) = block.strides;
        let per_target = self.units.target_scale.recip();
        for (i, (&row, &factor)) in rows.iter().zip(factors).enumerate() {
            let target = (self.data.y.get(row) - self.units.target_centre) * (per_target * factor);
            block.values[i * down + columns * across] = A::nearest(factor);
            block.values[i * down + (columns + 1) * across] = A::nearest(target);
        }
    }

    #[inline(always)]
    fn features<T: Real, A: Real>(&self, x: Dense<'_, T>, rows: &[usize], factors: &[f64], out: &mut [A]) {
        let (centres, inverse_scales) = (&self.units.centres[..x.columns], &self.inverse_scales[..x.columns]);
        match x.order {
            Order::RowMajor => {
                // Scattered rows are beyond the hardware's prefetcher.
                let early_bytes = (x.columns * size_of::<T>()).min(1024);
                let rows_ahead = 4096 / early_bytes.max(2 * LINE);
                for (i, out) in out.chunks_exact_mut(x.columns + 2).enumerate() {
                    if let Some(later) = rows.get(i + rows_ahead) {
                        let start = x.values[later * x.columns..].as_ptr().cast::<u8>();
                        prefetch_run(start, early_bytes + LINE);
                    }
                    let (row, out) = (&x.values[rows[i] * x.columns..][..x.columns], &mut out[..x.columns]);
                    let factor = factors[i];
                    for j in 0..x.columns {
                        out[j] = A::nearest((row[j].into() - centres[j]) * (inverse_scales[j] * factor));
                    }
                }
            }
            Order::ColumnMajor => {
                let columns = x.values.chunks_exact(x.rows).zip(out.chunks_exact_mut(rows.len()));
                for (j, (column, out)) in columns.enumerate() {
                    for ((out, &row), factor) in out.iter_mut().zip(rows).zip(factors) {
                        prefetch(column.as_ptr().wrapping_add(x.rows + row).cast());
                        *out = A::nearest((column[row].into() - centres[j]) * (inverse_scales[j] * factor));
                    }
                }
            }
        }
    }
}
