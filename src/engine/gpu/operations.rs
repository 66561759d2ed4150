//! The GPU as a complete engine. What must be in `f64`, or is too small to repay a round trip, goes to the CPU.

use faer::MatRef;

use super::GpuEngine;
use super::chosen::ChosenRows;
use super::commands::Commands;
use super::context::lock;
use crate::data::{Precision, Symmetric};
use crate::engine::{BatchProducts, Block, Design, Engine, Moments, Sample, Sums};
use crate::problem::Interruption;
use crate::{Error, Result};

/// A CPU takes about as long over this many products of two values as a round trip to a GPU takes.
const LEAST_PRODUCTS: usize = 1 << 18;

impl GpuEngine {
    /// The result of `work`, unless the GPU has no room for it or fails. The next pass then reports the failure.
    fn on_device<T>(&self, work: impl FnOnce(ChosenRows<'_>, &mut Commands<'_>) -> Result<T>) -> Option<T> {
        match self.gpu().run(&self.monitor, |commands| work(self.chosen_rows(), commands)) {
            Ok(result) => Some(result),
            Err(Error::GpuOutOfMemory | Error::Interrupted) => None,
            Err(error) => lock(&self.failure).replace(error).and(None),
        }
    }

    fn is_worthwhile(&self, design: &Design<'_>, rows: usize, vectors: usize) -> bool {
        design.precision == Precision::F32 && rows * design.width() * vectors >= LEAST_PRODUCTS
    }
}

/// [`Engine::scores`] on the device.
pub(super) fn scores(
    chosen: ChosenRows<'_>,
    commands: &mut Commands<'_>,
    design: &Design<'_>,
    rows: &[usize],
    vectors: &[f64],
) -> Result<Vec<f64>> {
    let count = vectors.len() / design.width();
    let mut scores = Vec::with_capacity(rows.len() * count);
    let counted = |row: usize| design.data.weight(row) > 0.0;
    chosen.scores(commands, (design.units, vectors), rows, counted, |rows, planes, stride| {
        for (i, &row) in rows.iter().enumerate() {
            let is_counted = counted(row);
            scores.extend(
                planes[i..].iter().step_by(stride).map(|&score| if is_counted { f64::from(score) } else { 0.0 }),
            );
        }
    })?;
    Ok(scores)
}

impl Engine for GpuEngine {
    fn scores(&self, design: &Design<'_>, rows: &[usize], vectors: &[f64]) -> Vec<f64> {
        let on_device = || self.on_device(|chosen, commands| scores(chosen, commands, design, rows, vectors));
        let found = self.is_worthwhile(design, rows.len(), vectors.len() / design.width()).then(on_device).flatten();
        found.unwrap_or_else(|| self.host.scores(design, rows, vectors))
    }

    fn batch_products<'d>(&self, design: &Design<'d>) -> BatchProducts<'d> {
        self.host.batch_products(design)
    }

    fn gram(
        &self,
        design: &Design<'_>,
        sample: &Sample,
        basis: Option<MatRef<'_, f64>>,
        precision: Precision,
        interruption: &Interruption,
    ) -> Result<Symmetric> {
        let on_device = || self.on_device(|chosen, commands| chosen.gram(commands, design, sample));
        let found = (precision == Precision::F32 && basis.is_none()).then(on_device).flatten();
        found.map_or_else(|| self.host.gram(design, sample, basis, precision, interruption), Ok)
    }

    fn moments(&self, design: &Design<'_>, rows: &[usize], weights: MatRef<'_, f64>) -> Vec<Moments> {
        let on_device = || self.on_device(|chosen, commands| chosen.moments(commands, design.units, rows, weights));
        let found = self.is_worthwhile(design, rows.len(), weights.ncols()).then(on_device).flatten();
        found.unwrap_or_else(|| self.host.moments(design, rows, weights))
    }

    fn copy_rows(&self, design: &Design<'_>, sample: &Sample) -> Block<f64> {
        self.host.copy_rows(design, sample)
    }

    fn doubled_sums(&self, design: &Design<'_>, model: &[f64]) -> Sums {
        self.host.doubled_sums(design, model)
    }
}
