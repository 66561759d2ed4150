//! The copy of a whole matrix that a GPU keeps from one fit to the next.

use std::sync::Arc;

use super::MOST_PRODUCT_COLUMNS;
use super::chosen::ChosenRows;
use super::rows::DeviceRows;
use crate::data::{Matrix, Precision, Real, Scaling};
use crate::engine::monitor::Monitor;
use crate::threads::Threads;

/// The rows whose scores one thread puts in order at once. Those of one output fill a few cache lines.
const TRANSPOSED_ROWS: usize = 256;

pub(crate) struct DeviceCopy {
    pub rows: Arc<DeviceRows>,
}

impl DeviceCopy {
    /// That of `x`, if it has one that this process can use.
    pub fn of<'x>(x: &'x Matrix<'_>) -> Option<&'x Self> {
        x.device_copy.as_ref()?.downcast_ref::<Self>().filter(|copy| copy.rows.is_usable())
    }

    /// Fills `out` as [`scores_into`](crate::scores_into) does, if `f32` suits `x` and the GPU can. Returns whether it did.
    pub fn scores_into<T: Real>(
        &self,
        threads: Threads,
        x: &Matrix<'_>,
        coefficients: &[f64],
        intercepts: &[f64],
        out: &mut [T],
    ) -> bool {
        let (columns, stored) = (x.columns(), self.rows.rows.clone());
        if x.is_sparse()
            || self.rows.units.is_some()
            || x.precision() != Precision::F32
            || columns > MOST_PRODUCT_COLUMNS
            || u32::try_from(stored.end).is_err()
        {
            return false;
        }
        let outputs = coefficients.chunks(columns).zip(intercepts);
        let vectors = Vec::from_iter(outputs.flat_map(|(slopes, intercept)| slopes.iter().chain([intercept]).copied()));
        // The centres and the range of all rows say nothing of the chosen ones, or of the model. So the values
        // are taken as they are, which makes each score as accurate as the values of its own row.
        let own_units = Scaling {
            centres: vec![0.0; columns],
            scales: vec![1.0; columns],
            score_centres: Vec::new(),
            score_scale: 1.0,
        };
        let rows = x.selection.clone().unwrap_or_else(|| stored.collect());
        let chosen = ChosenRows { rows: &self.rows, standard: &own_units, may_use_units: false, room: usize::MAX };
        let (count, mut unfilled, mut are_finite) = (intercepts.len(), out, true);
        let fill = |rows: &[usize], planes: &[f32], stride: usize| {
            let block = unfilled.split_off_mut(..rows.len() * count).expect("there is room for every score");
            let jobs = (0..).step_by(TRANSPOSED_ROWS).zip(block.chunks_mut(TRANSPOSED_ROWS * count));
            let finite = threads.map(jobs, |(first, out): (usize, &mut [T])| {
                let mut are_finite = true;
                for (k, plane) in planes.chunks(stride).enumerate() {
                    for (row, &score) in out.chunks_mut(count).zip(&plane[first..]) {
                        are_finite &= score.is_finite();
                        row[k] = T::nearest(score.into());
                    }
                }
                are_finite
            });
            are_finite &= !finite.contains(&false);
        };
        let outcome = (self.rows.gpu).run(&Monitor::default(), |commands| {
            chosen.scores(commands, (&own_units, &vectors), &rows, |_| true, fill)
        });
        outcome.is_ok() && are_finite
    }
}
