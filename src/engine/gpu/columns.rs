//! The units that kernels work in, and the map from those to a task's standard units.
//!
//! X is stored as it is, so each fit centres and scales it by itself. The host puts as much of that as it
//! can into the parameters, which costs the kernels nothing.

use wgpu::Buffer;

use super::commands::Commands;
use super::rows::{DeviceRows, are_plain};
use super::shaders::ColumnUnits;
use crate::Result;
use crate::data::Scaling;
use crate::problem::vector::{add_scaled, dot};
use crate::problem::{Coordinates, Task};

/// Centres can go into the intercept if, in standard deviations, they lie this near to 0. The rounding
/// of that intercept grows with all of them together, which only a nearly exact fit would notice. A
/// classifier is never that, so there the limit holds for each column alone.
const IMPLICIT_REACH: f64 = 4.0;
/// Values that were converted to `f32` serve a task whose centres lie this near to theirs. They then lose four bits.
const CONVERTED_REACH: f64 = 16.0;

/// A standard value is `gain * kernel's value + shift`.
pub(super) struct ColumnMap {
    /// The `column_units` of `stored.wgsl`.
    pub buffer: Buffer,
    gains: Vec<f64>,
    shifts: Vec<f64>,
}

/// The `column_units` of `stored.wgsl`, from the centre and the factor of each column.
pub(super) fn column_units(commands: &mut Commands<'_>, units: impl Iterator<Item = (f64, f64)>) -> Result<Buffer> {
    let mut vectors: Vec<ColumnUnits> = Vec::new();
    for (j, (centre, factor)) in units.enumerate() {
        vectors.resize(j / 4 + 1, ColumnUnits::default());
        (vectors[j / 4].centre[j % 4], vectors[j / 4].factor[j % 4]) = (centre as f32, factor as f32);
    }
    commands.storage_of(&vectors)
}

impl DeviceRows {
    /// How far the stored values are from being centred for `task`, in standard deviations of each column.
    fn offsets(&self, task: &Task<'_>) -> impl Iterator<Item = f64> {
        (0..self.format.columns)
            .map(|j| self.in_stored_units(&task.units, j))
            .map(|(centre, scale)| (centre / scale).abs())
    }

    /// Whether kernels must subtract the centres of `task` themselves.
    pub(super) fn needs_centres(&self, task: &Task<'_>) -> bool {
        match task.loss.classifies() {
            true => self.offsets(task).any(|offset| offset > IMPLICIT_REACH),
            false => self.offsets(task).map(|offset| offset * offset).sum::<f64>() > IMPLICIT_REACH.powi(2),
        }
    }

    /// Whether the stored values keep the digits that `task` needs.
    pub(super) fn has_units_for(&self, task: &Task<'_>) -> bool {
        let is_near = match &self.units {
            _ if self.is_sparse() => !self.needs_centres(task),
            Some(_) => self.offsets(task).all(|offset| offset <= CONVERTED_REACH),
            None => true,
        };
        is_near && are_plain((0..self.format.columns).map(|j| self.in_stored_units(&task.units, j).1))
    }
}

impl ColumnMap {
    /// For kernels that subtract centres, if `has_centres`, and that multiply by factors, if `has_factors`.
    pub fn new(
        commands: &mut Commands<'_>,
        rows: &DeviceRows,
        units: &Scaling,
        has_centres: bool,
        has_factors: bool,
    ) -> Result<Self> {
        let (mut gains, mut shifts) = (Vec::new(), Vec::new());
        let of_column = |j: usize| {
            let (centre, scale) = rows.in_stored_units(units, j);
            let subtracted = if has_centres { f64::from(centre as f32) } else { 0.0 };
            // A power of two changes no digit, so values that `f16` holds exactly stay exact.
            let factor = if has_factors { (-scale.log2().round()).exp2() } else { 1.0 };
            gains.push((scale * factor).recip());
            shifts.push((subtracted - centre) / scale);
            (subtracted, factor)
        };
        let buffer = column_units(commands, (0..rows.format.columns).map(of_column))?;
        Ok(Self { buffer, gains, shifts })
    }

    /// The kernels' form of standard `parameters`, with each output's padded to `stride` values.
    pub fn kernel_parameters(&self, parameters: &[f64], stride: usize) -> Vec<f32> {
        let columns = self.gains.len();
        let mut padded = vec![0.0; parameters.len() / (columns + 1) * stride];
        for (out, output) in padded.chunks_mut(stride).zip(parameters.chunks(columns + 1)) {
            out.iter_mut()
                .zip(output.iter().zip(&self.gains))
                .for_each(|(out, (slope, gain))| *out = (slope * gain) as f32);
            out[columns] = (output[columns] + dot(&output[..columns], &self.shifts)) as f32;
        }
        padded
    }

    /// Turns the kernels' `gradient` into the standard one.
    pub fn to_standard(&self, gradient: &mut [f64]) {
        for output in gradient.chunks_mut(self.gains.len() + 1) {
            let (intercept, slopes) = output.split_last_mut().expect("the intercept is last");
            slopes.iter_mut().zip(&self.gains).for_each(|(slope, gain)| *slope *= gain);
            add_scaled(slopes, *intercept, &self.shifts);
        }
    }

    /// The map from a solver's variables straight to the kernels' parameters.
    pub fn compose(&self, coordinates: &Coordinates) -> Coordinates {
        let mut composed = coordinates.clone();
        for (j, (gain, shift)) in self.gains.iter().zip(&self.shifts).enumerate() {
            composed.shifts[j] += coordinates.scales[j] * shift;
            composed.scales[j] *= gain;
        }
        composed
    }
}
