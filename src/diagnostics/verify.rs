//! Holding an engine's gradient and iterates against the reference.

use std::ops::ControlFlow;

use serde::Serialize;

use crate::data::{Dataset, Precision, synthetic};
use crate::engine::DeviceKind;
use crate::problem::Task;
use crate::problem::vector::{difference, norm};
use crate::threads::Threads;
use crate::{Device, Loss, Result, Solver, Trainer};

const ITERATIONS: usize = 20;

/// How far one engine is from the reference on one data set.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The rows of the data.
    pub rows: usize,
    /// Its features.
    pub columns: usize,
    /// Whether they are sparse.
    pub sparse: bool,
    /// The name of the loss.
    pub loss: &'static str,
    /// The scores that each row has.
    pub outputs: usize,
    /// The engine.
    pub engine: DeviceKind,
    /// Its arithmetic.
    pub precision: Precision,
    /// The largest relative error of J and its gradient, at random parameters.
    pub gradient_error: f64,
    /// The largest relative error of the parameters after 20 steps, and of J after each.
    pub iterate_error: f64,
    /// What both errors must stay below.
    pub tolerance: f64,
    /// Whether they do.
    pub passed: bool,
}

/// Rows and columns that reach every kernel, and end in partial vectors, tiles and workgroups.
pub fn built_in_shapes() -> [(usize, usize); 9] {
    [
        (1, 1),
        (100_003, 1),
        (50_001, 7),
        (20_001, 33),
        (5_003, 257),
        (1_001, 2_049),
        (301, 5_001),
        (131, 16_384),
        (37, 100_000),
    ]
}

/// Runs [`verify`] on a seeded problem of this shape and type.
///
/// # Errors
/// As [`verify`].
pub fn verify_shape(rows: usize, columns: usize, precision: Precision, devices: &[Device]) -> Result<Vec<Check>> {
    let generate =
        if precision == Precision::F32 { synthetic::regression::<f32> } else { synthetic::regression::<f64> };
    verify(&generate(rows.max(1), columns.max(1), 7, Threads::new(None)?), Loss::Squared, devices)
}

/// Runs [`verify`] on a seeded problem of each other loss, on few and many classes, and on sparse rows.
///
/// # Errors
/// As [`verify`].
pub fn verify_losses(devices: &[Device]) -> Result<Vec<Check>> {
    let (mut checks, threads) = (Vec::new(), Threads::new(None)?);
    for loss in Loss::ALL.into_iter().filter(|&loss| loss != Loss::Squared) {
        for &outputs in if loss == Loss::Multinomial { &[3, 70][..] } else { &[1] } {
            checks.extend(verify(&Task::trial(2_003, 37, outputs, loss, threads)?.data, loss, devices)?);
        }
    }
    for (loss, outputs) in [(Loss::Squared, 1), (Loss::Logistic, 1), (Loss::Multinomial, 3)] {
        checks.extend(verify(&Task::trial(3_001, 211, outputs, loss, threads)?.thinned()?.data, loss, devices)?);
    }
    Ok(checks)
}

/// Compares each of `devices` with the reference on `data`.
///
/// # Errors
/// If the data is invalid, or a device is missing or fails. A wrong result is a failed [`Check`].
pub fn verify(data: &Dataset<'_>, loss: Loss, devices: &[Device]) -> Result<Vec<Check>> {
    let observe = |device: Device| {
        let trainer = Trainer::new().loss(loss).device(device).solver(Solver::Gd).max_iter(ITERATIONS).tol(0.0);
        let mut loaded = trainer.load(data)?;
        let precision = loaded.resident.fastest();
        let task = loaded.resident.task.clone();
        // Scores of ordinary size, whatever the width.
        let parameters = synthetic::uniform(3, task.outputs() * task.width())
            .into_iter()
            .map(|draw| draw / (task.width() as f64).sqrt());
        let sums = loaded.resident.sums(parameters.collect(), precision)?;
        let fit = trainer.fit_loaded(&mut loaded, |_| ControlFlow::Continue(()))?;
        let theta = task.units.to_scaled(&fit.model.parameters_of(&loaded.occupied));
        Ok((sums, theta, fit.report, precision))
    };
    let (exact_sums, exact_theta, exact, _) = observe(Device::Reference)?;
    let check = |&device: &Device| {
        let (sums, theta, report, precision) = observe(device)?;
        let start = exact.history[0].max(f64::MIN_POSITIVE);
        let values = report.history.iter().zip(&exact.history).map(|(value, exact)| (value - exact).abs() / start);
        let of_theta = norm(&difference(&theta, &exact_theta)) / norm(&exact_theta).max(f64::MIN_POSITIVE);
        let iterate_error = values.chain([of_theta]).map(f64::abs).max_by(f64::total_cmp).unwrap_or(of_theta);
        let (gradient_error, tolerance) =
            (sums.error(&exact_sums), if precision == Precision::F32 { 1e-4 } else { 1e-10 });
        let passed = gradient_error <= tolerance && iterate_error <= tolerance;
        let (rows, columns, engine) = (data.rows(), data.columns(), report.device.kind);
        Ok(Check {
            rows,
            columns,
            sparse: data.x.is_sparse(),
            loss: loss.name(),
            outputs: sums.losses.len(),
            engine,
            precision,
            gradient_error,
            iterate_error,
            tolerance,
            passed,
        })
    };
    devices.iter().map(check).collect()
}
