//! How rows lie in GPU memory: in tiles, each of which a workgroup reads front to back.
//!
//! For the tile kernel, a tile is a column-major panel of features. For the others it is one row,
//! padded to whole vectors. Targets, weights and offsets are kept apart, in [`Labels`](super::labels::Labels).

use std::ops::Range;

use super::variant::{Kernel, Variant};
use crate::engine::cpu::Block;
use crate::problem::{Link, Task};

/// All that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub variant: Variant,
    pub columns: usize,
    pub outputs: usize,
    /// The name of the loss, and of its function in `loss.wgsl`.
    pub loss: &'static str,
    pub softmax: bool,
}

impl Layout {
    /// Tiles that one workgroup may sum in `f32`. This also keeps an invocation under the 65,535
    /// loop iterations after which some drivers silently end it.
    const MOST_TILES_A_GROUP: usize = 256;
    /// The same for the rows of a slice of the matrix kernel.
    const MOST_ROWS_A_SLICE: usize = 4096;
    /// Rows that a workgroup should have for each output, so that its partial sum is small beside them.
    const FEWEST_ROWS_A_GROUP: usize = 32;

    pub fn new(variant: Variant, task: &Task<'_>) -> Self {
        let (loss, softmax) = (task.loss.name(), task.loss.link() == Link::Softmax);
        Self { variant, columns: task.data.columns(), outputs: task.outputs(), loss, softmax }
    }

    pub fn tile_rows(&self) -> usize {
        match self.variant.kernel {
            Kernel::Tile { lanes } => 4 * self.variant.threads / lanes,
            _ => 1,
        }
    }

    /// The rows in these `tiles` of `rows`.
    pub fn rows_of(&self, tiles: Range<usize>, rows: &Range<usize>) -> Range<usize> {
        rows.start + tiles.start * self.tile_rows()..rows.end.min(rows.start + tiles.end * self.tile_rows())
    }

    /// At least the memory that an engine for `rows` takes, if no buffer may exceed `shard_bytes`.
    pub fn bytes(&self, task: &Task<'_>, rows: Range<usize>, shard_bytes: usize) -> usize {
        let (count, outputs, padded) = (rows.len(), self.outputs, self.padded_rows(rows.len()));
        // The parameters and the sums, and the state and the history of a descent.
        let fixed = 4 * (13 * self.sum_floats() + 256 * 36);
        let labels = 4 * padded * (2 + task.data.y.len());
        if let Some(pattern) = &task.data.x.pattern {
            let filled = task.units.centres.iter().zip(&task.units.scales).filter(|own| own.0.abs() > *own.1).count();
            let entries = pattern.starts[rows.end] - pattern.starts[rows.start] + count * (3 + filled);
            let of_rows = entries * 18 + (entries / 14 + 7 * padded) * 4 * outputs + 32 * padded;
            // Each buffer has up to five levels of sums down the columns.
            return fixed
                + labels
                + of_rows
                + of_rows.div_ceil(shard_bytes) * self.columns * (12 + 5 * (12 + 4 * outputs));
        }
        let (tiles, most) = (count.div_ceil(self.tile_rows()), self.most_tiles(shard_bytes));
        let a_shard = count.min(most * self.tile_rows());
        let (partial_sums, between) = match self.variant.kernel {
            Kernel::Matrix { .. } => (self.partial_sums(a_shard), 4 * outputs * self.padded_rows(a_shard)),
            kernel => {
                (tiles.div_ceil(most) * self.partial_sums(a_shard), 16 * a_shard * usize::from(kernel == Kernel::Split))
            }
        };
        fixed + labels + between + 4 * (tiles * self.tile_floats() + partial_sums * self.sum_floats())
    }

    /// The floats from one tile to the next. Those of the fused kernels start on a 128-byte line.
    pub fn tile_floats(&self) -> usize {
        match self.variant.kernel {
            Kernel::Matrix { .. } => self.output_floats(),
            _ => (self.tile_rows() * self.columns).next_multiple_of(32),
        }
    }

    /// The floats from the parameters of one output to those of the next.
    pub fn output_floats(&self) -> usize {
        (self.columns + 1).next_multiple_of(4)
    }

    /// The floats of one sum: the gradient, the losses and the weight.
    pub fn sum_floats(&self) -> usize {
        self.outputs * (self.columns + 2) + 1
    }

    /// The rows of a buffer of `rows` rows, rounded up to whole tiles and vectors.
    pub fn padded_rows(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.tile_rows().max(4))
    }

    /// The workgroups side by side on one row: across its columns, and across its outputs.
    pub fn groups_across(&self) -> [usize; 2] {
        match self.variant.kernel {
            Kernel::Split => [self.columns.div_ceil(4 * self.variant.threads), 1],
            Kernel::Matrix { outputs, .. } => {
                [self.output_floats().div_ceil(4 * self.variant.lanes()), self.outputs.div_ceil(outputs)]
            }
            _ => [1, 1],
        }
    }

    /// The partial sums of a buffer of `rows` rows.
    pub fn partial_sums(&self, rows: usize) -> usize {
        let wanted = self.variant.groups.div_ceil(self.groups_across().iter().product());
        if let Kernel::Matrix { .. } = self.variant.kernel {
            return wanted.min(rows.div_ceil(8 * Self::FEWEST_ROWS_A_GROUP));
        }
        let tiles = rows.div_ceil(self.tile_rows());
        let wanted = wanted.min(rows.div_ceil(Self::FEWEST_ROWS_A_GROUP * self.outputs));
        tiles.div_ceil(tiles.div_ceil(wanted).min(Self::MOST_TILES_A_GROUP / self.outputs))
    }

    /// The most tiles of one buffer, if no buffer may exceed `bytes`.
    pub fn most_tiles(&self, bytes: usize) -> usize {
        // Beside X, a row has labels, and scores or residuals.
        let beside = self.tile_rows() * (self.outputs + 3);
        let tiles = (bytes / 4 / self.tile_floats()).min((bytes / 4 / beside).saturating_sub(3)).max(1);
        match self.variant.kernel {
            Kernel::Matrix { .. } => tiles.min((self.partial_sums(usize::MAX) * Self::MOST_ROWS_A_SLICE).min(1 << 21)),
            _ => tiles,
        }
    }

    /// Writes the tile that starts at row `first` of `block`. Rows past the block's end are zero.
    pub fn pack(&self, block: &Block<f32>, first: usize, tile: &mut [f32]) {
        let (height, columns, (down, across)) = (self.tile_rows(), self.columns, block.strides);
        let (rows, values) = (height.min(block.rows - first), &block.values[first * down..]);
        if rows < height {
            tile.fill(0.0);
        }
        if height == 1 {
            // The matrix kernel takes the block's column of ones too.
            let ones = usize::from(matches!(self.variant.kernel, Kernel::Matrix { .. }));
            copy_strided(values, across, &mut tile[..columns + ones]);
        } else if across == 1 && rows == height {
            transpose(values, down, &mut tile[..columns * height], height);
        } else {
            for (j, column) in tile[..columns * height].chunks_exact_mut(height).enumerate() {
                copy_strided(&values[j * across..], down, &mut column[..rows]);
            }
        }
    }
}

fn copy_strided(source: &[f32], stride: usize, out: &mut [f32]) {
    if stride == 1 {
        out.copy_from_slice(&source[..out.len()]);
    } else {
        out.iter_mut().zip(source.iter().step_by(stride)).for_each(|(out, &value)| *out = value);
    }
}

/// Turns `height` rows, `stride` apart, into columns, a vector of four rows at a time.
fn transpose(rows: &[f32], stride: usize, panel: &mut [f32], height: usize) {
    let columns = panel.len() / height;
    let vectors = panel.as_chunks_mut::<4>().0;
    for quad in 0..height / 4 {
        let [a, b, c, d] = std::array::from_fn(|k| &rows[(4 * quad + k) * stride..][..columns]);
        for (j, column) in (0..columns).zip(vectors.chunks_exact_mut(height / 4)) {
            column[quad] = [a[j], b[j], c[j], d[j]];
        }
    }
}
