//! X on a GPU, apart from any targets, weights or loss.

use std::ops::Range;
use std::sync::Arc;

use wgpu::Buffer;

use super::commands::Commands;
use super::context::Gpu;
use super::fork::drivers_were_inherited;
use super::format::Format;
use super::sparse::SparseShard;
use crate::Result;
use crate::data::{ElementType, Scaling};

/// Values are stored as they are if the scales of their columns lie in this range. Products of such values
/// with slopes, residuals and weights then neither overflow nor underflow.
const PLAIN_SCALES: Range<f64> = 1e-12..1e12;

/// Some rows of X.
pub(crate) struct DeviceRows {
    pub(super) gpu: Arc<Gpu>,
    pub(super) rows: Range<usize>,
    /// For sparse rows, it only gives their columns.
    pub(super) format: Format,
    /// The units of the stored values, unless those are the data's own.
    pub(super) units: Option<Scaling>,
    pub(super) shards: Vec<Shard>,
}

/// The rows that share a buffer.
pub(super) struct Shard {
    pub rows: Range<usize>,
    pub storage: Storage,
}

pub(super) enum Storage {
    Dense(DenseBuffer),
    Sparse(SparseShard),
}

/// A matrix in the format of `stored.wgsl`.
#[derive(Clone)]
pub(super) struct DenseBuffer {
    pub values: Buffer,
    /// The uniform that describes it.
    pub header: Buffer,
    pub element: ElementType,
    pub is_tiled: bool,
    pub columns: usize,
}

impl DenseBuffer {
    /// One of zeros, for so many `rows`.
    pub fn new(commands: &mut Commands<'_>, format: Format, rows: usize) -> Result<Self> {
        Ok(Self {
            values: commands.gpu.storage(format.bytes(rows)),
            header: commands.uniform_of(format.header())?,
            element: format.element,
            is_tiled: format.tile_quads.is_some(),
            columns: format.columns,
        })
    }
}

impl Shard {
    pub fn dense(&self) -> &DenseBuffer {
        match &self.storage {
            Storage::Dense(buffer) => buffer,
            Storage::Sparse(_) => unreachable!("only the sparse pass reads sparse rows"),
        }
    }

    /// The buffer that holds most of it.
    pub fn values(&self) -> &Buffer {
        match &self.storage {
            Storage::Dense(buffer) => &buffer.values,
            Storage::Sparse(shard) => shard.values(),
        }
    }
}

/// Whether columns of these `scales` can be stored as they are.
pub(super) fn are_plain(scales: impl IntoIterator<Item = f64>) -> bool {
    scales.into_iter().all(|scale| PLAIN_SCALES.contains(&scale))
}

impl DeviceRows {
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.shards[0].storage, Storage::Sparse(_))
    }

    /// Whether this process can still compute with it.
    pub fn is_usable(&self) -> bool {
        !drivers_were_inherited() && !self.gpu.is_lost()
    }

    /// The centre and the scale that column `j` has in `units`, in those of the stored values.
    pub(super) fn in_stored_units(&self, units: &Scaling, j: usize) -> (f64, f64) {
        let (centre, scale) = self.units.as_ref().map_or((0.0, 1.0), |own| (own.centres[j], own.scales[j]));
        ((units.centres[j] - centre) / scale, units.scales[j] / scale)
    }
}

impl Drop for DeviceRows {
    /// A forked child would hang in its parent's driver.
    fn drop(&mut self) {
        if drivers_were_inherited() {
            std::mem::forget((std::mem::take(&mut self.shards), Arc::clone(&self.gpu)));
        }
    }
}
