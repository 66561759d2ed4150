//! Leaving the empty columns of a sparse matrix out of a fit.
//!
//! Hashed features leave most of a million columns empty. Their coefficients are 0, and a solver
//! would spend nearly all its time on them.

use std::sync::Arc;

use super::{Dataset, Indices, Matrix, zeros};

/// The columns that a fit keeps, and last the position of the intercept. It is empty if the fit keeps all.
#[derive(Default)]
pub(crate) struct Occupied(Vec<usize>);

impl Occupied {
    /// Takes the empty columns out of `data`, if they cost a fit more than a copy of the indices does.
    /// Its schema still names all columns.
    pub fn narrow(data: &mut Dataset<'_>) -> Option<Self> {
        let (all, stored) = (data.columns(), data.x.stored());
        let pays = |empty: usize| 32 * empty >= stored && 8 * empty >= all;
        // Few columns cost little, streamed rows must not be copied, and a NaN is to be named by its own column.
        if all <= 8192 || !pays(all) || data.x.pager.is_some() || data.x.check_finite().is_err() {
            return None;
        }
        let schema = Some(data.schema()).filter(|schema| schema.has_entries())?;
        let Matrix { pattern: Some(pattern), columns, .. } = &mut data.x else { return None };
        let positions = 0..pattern.starts[pattern.starts.len() - 1];

        // One bit a column. The first is always kept, so that there is one.
        let mut words = vec![0_u64; all.div_ceil(64)];
        positions.clone().map(|at| pattern.column(at)).chain([0]).for_each(|j| words[j / 64] |= 1 << (j % 64));
        let (mut kept, mut kept_before) = (Vec::new(), Vec::new());
        for (first, &word) in (0..).step_by(64).zip(&words) {
            kept_before.push(kept.len() as u32);
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            kept.extend(rests.take_while(|&rest| rest != 0).map(|rest| first + rest.trailing_zeros() as usize));
        }
        if !pays(all - kept.len()) {
            return None;
        }
        let place = |j: usize| kept_before[j / 64] + (words[j / 64] & !(u64::MAX << (j % 64))).count_ones();
        pattern.indices = Indices::Narrow(positions.map(|at| place(pattern.column(at))).collect());
        (*columns, data.schema) = (kept.len(), Some(Arc::new(schema)));
        kept.push(all);
        Some(Self(kept))
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// The position among all columns of a kept one.
    pub fn column(&self, kept: usize) -> usize {
        self.0.get(kept).copied().unwrap_or(kept)
    }

    /// Each output's slopes and intercept for all columns, from those for the kept ones. The others get 0.
    pub fn spread(&self, parameters: Vec<f64>) -> Vec<f64> {
        let Some(all) = self.0.last() else { return parameters };
        let mut spread = zeros(parameters.len().div_ceil(self.0.len()) * (all + 1));
        for (output, out) in parameters.chunks(self.0.len()).zip(spread.chunks_mut(all + 1)) {
            output.iter().zip(&self.0).for_each(|(&value, &j)| out[j] = value);
        }
        spread
    }

    /// The same for one value a column.
    pub fn spread_columns(&self, values: &[f64]) -> Vec<f64> {
        let mut spread = self.spread(values.to_vec());
        spread.truncate(self.column(values.len()));
        spread
    }

    /// The inverse of [`spread`](Self::spread).
    pub fn pick(&self, parameters: Vec<f64>) -> Vec<f64> {
        let Some(all) = self.0.last() else { return parameters };
        parameters.chunks(all + 1).flat_map(|output| self.0.iter().map(|&j| output[j])).collect()
    }
}
