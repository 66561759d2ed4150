//! All that the kernels of a pass are compiled for, and the memory that follows from it.

use std::ops::Range;

use super::blocks::Blocks;
use super::format::Format;
use super::upload::{most_shard_rows, piece_rows};
use super::variant::{Kernel, Variant};
use crate::problem::{Link, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub variant: Variant,
    pub format: Format,
    pub outputs: usize,
    /// The name of the loss, and of its function in `loss.wgsl`.
    pub loss: &'static str,
    pub softmax: bool,
    /// Whether the kernels subtract the columns' centres themselves.
    pub has_centres: bool,
}

impl Layout {
    /// Tiles that one workgroup may sum in `f32`. This also keeps an invocation under the 65,535
    /// loop iterations after which some drivers silently end it.
    const MOST_TILES_A_GROUP: usize = 256;
    /// Rows that a workgroup should have for each output, so that its partial sum is small beside them.
    const FEWEST_ROWS_A_GROUP: usize = 32;

    pub fn new(variant: Variant, format: Format, task: &Task<'_>, has_centres: bool) -> Self {
        let (loss, softmax) = (task.loss.name(), task.loss.link() == Link::Softmax);
        Self { variant, format, outputs: task.outputs(), loss, softmax, has_centres }
    }

    /// The rows that a workgroup of a fused kernel reads at once.
    pub fn tile_rows(&self) -> usize {
        match self.variant.kernel {
            Kernel::Tile { lanes } => 4 * self.variant.threads / lanes,
            _ => 1,
        }
    }

    /// At least the memory that an engine for `rows` takes, with X, if no buffer may exceed `shard_bytes`.
    pub fn bytes(&self, task: &Task<'_>, rows: Range<usize>, shard_bytes: usize) -> usize {
        let (count, outputs, padded) = (rows.len(), self.outputs, self.padded_rows(rows.len()));
        // The parameters, the sums and the units, and the state and the history of a descent.
        let fixed = 4 * (15 * self.sum_floats() + 256 * 36);
        let labels = 4 * padded * (2 + task.data.y.len());
        if let Some(pattern) = &task.data.x.pattern {
            let filled = task.units.centres.iter().zip(&task.units.scales).filter(|own| own.0.abs() > *own.1).count();
            let entries = pattern.starts[rows.end] - pattern.starts[rows.start] + count * (3 + filled);
            let of_rows = entries * 18 + (entries / 14 + 7 * padded) * 4 * outputs + 32 * padded;
            // Each buffer has up to five levels of sums down the columns.
            let of_columns = self.format.columns * (12 + 5 * (12 + 4 * outputs));
            return fixed + labels + of_rows + of_rows.div_ceil(shard_bytes) * of_columns;
        }
        let shard_rows = count.min(most_shard_rows(self.format, task.data.y.len(), shard_bytes));
        let most_partials = self.partial_sums(shard_rows).max(self.partial_sums((count - 1) % shard_rows + 1));
        let partial_sums = 4 * self.sum_floats() * most_partials;
        let of_pass = match self.variant.kernel {
            Kernel::Products { .. } => Blocks::bytes(*self, shard_rows, shard_bytes),
            Kernel::Split => partial_sums + 16 * shard_rows,
            _ => partial_sums,
        };
        // The piece of an upload is gone before anything else is allocated.
        self.format.bytes(count) + (fixed + labels + of_pass).max(self.format.bytes(piece_rows(self.format, count)))
    }

    /// The floats from the parameters of one output to those of the next.
    pub fn output_floats(&self) -> usize {
        (self.format.columns + 1).next_multiple_of(4)
    }

    /// The floats of one sum: the gradient, the losses and the weight.
    pub fn sum_floats(&self) -> usize {
        self.outputs * (self.format.columns + 2) + 1
    }

    /// The rows of a buffer of `rows` rows, rounded up to whole tiles and quads.
    pub fn padded_rows(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.format.row_multiple())
    }

    /// The workgroups of a fused kernel that lie side by side on one row.
    pub fn groups_across(&self) -> usize {
        if self.variant.kernel == Kernel::Split { self.format.columns.div_ceil(4 * self.variant.threads) } else { 1 }
    }

    /// The partial sums that a fused kernel makes of a buffer of `rows` rows.
    pub fn partial_sums(&self, rows: usize) -> usize {
        let tiles = rows.div_ceil(self.tile_rows());
        let wanted = self
            .variant
            .groups
            .div_ceil(self.groups_across())
            .min(rows.div_ceil(Self::FEWEST_ROWS_A_GROUP * self.outputs));
        tiles.div_ceil(tiles.div_ceil(wanted).min(Self::MOST_TILES_A_GROUP.div_ceil(self.outputs)))
    }
}
