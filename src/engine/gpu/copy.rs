//! The copy of a whole matrix that a GPU keeps from one fit to the next.

use std::sync::Arc;

use super::MOST_PRODUCT_COLUMNS;
use super::chosen::ChosenRows;
use super::engine::suits_matrix_units;
use super::rows::DeviceRows;
use crate::data::{Matrix, Precision, Real, Scaling};
use crate::engine::monitor::Monitor;
use crate::problem::Task;

pub(crate) struct DeviceCopy {
    pub rows: Arc<DeviceRows>,
    /// The standard units of all rows, without weights.
    standard: Scaling,
    may_use_units: bool,
}

impl DeviceCopy {
    /// `task` has all the `rows`, without weights.
    pub fn new(rows: Arc<DeviceRows>, task: &Task<'_>) -> Self {
        Self { rows, standard: task.units.clone(), may_use_units: suits_matrix_units(task) }
    }

    /// That of `x`, if it has one that this process can use.
    pub fn of<'x>(x: &'x Matrix<'_>) -> Option<&'x Self> {
        x.device_copy.as_ref()?.downcast_ref::<Self>().filter(|copy| copy.rows.is_usable())
    }

    /// Fills `out` as [`scores_into`](crate::scores_into) does, if `f32` suits `x` and the GPU can. Returns whether it did.
    pub fn scores_into<T: Real>(
        &self,
        x: &Matrix<'_>,
        coefficients: &[f64],
        intercepts: &[f64],
        out: &mut [T],
    ) -> bool {
        let (columns, stored) = (x.columns(), self.rows.rows.clone());
        if x.is_sparse()
            || x.precision() != Precision::F32
            || columns > MOST_PRODUCT_COLUMNS
            || u32::try_from(stored.end).is_err()
        {
            return false;
        }
        let outputs = coefficients.chunks(columns).zip(intercepts);
        let vectors = Vec::from_iter(outputs.flat_map(|(slopes, intercept)| slopes.iter().chain([intercept]).copied()));
        let own_units = Scaling {
            centres: vec![0.0; columns],
            scales: vec![1.0; columns],
            score_centres: Vec::new(),
            score_scale: 1.0,
        };
        let rows = x.selection.clone().unwrap_or_else(|| stored.collect());
        let chosen = ChosenRows {
            rows: &self.rows,
            standard: &self.standard,
            may_use_units: self.may_use_units,
            room: usize::MAX,
        };
        let (mut out, mut are_finite) = (out.chunks_mut(intercepts.len()), true);
        let outcome = self.rows.gpu.run(&Monitor::default(), |commands| {
            chosen.scores(
                commands,
                (&own_units, &vectors),
                &rows,
                |_| true,
                |rows, planes, stride| {
                    for (i, out) in (0..rows.len()).zip(&mut out) {
                        for (out, &score) in out.iter_mut().zip(planes[i..].iter().step_by(stride)) {
                            are_finite &= score.is_finite();
                            *out = T::nearest(score.into());
                        }
                    }
                },
            )
        });
        outcome.is_ok() && are_finite
    }
}
