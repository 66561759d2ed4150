//! How rows lie in GPU memory: in tiles, each of which a workgroup reads front to back.
//!
//! For the tile kernel, a tile is a column-major panel: the features, the targets, then the weights
//! if there are any. For the others it is one row: the features, padded to whole vectors, then a
//! vector with the target and the weight.

use super::variant::{Kernel, Variant};
use crate::engine::cpu::Block;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub variant: Variant,
    pub columns: usize,
    pub weighted: bool,
}

impl Layout {
    /// Tiles that one workgroup may sum in `f32`. This also keeps an invocation under the 65,535
    /// loop iterations after which some drivers silently end it.
    const MOST_TILES_A_GROUP: usize = 256;
    /// Rows that a workgroup should have, so that its partial sum is small beside them.
    const FEWEST_ROWS_A_GROUP: usize = 32;

    pub fn tile_rows(&self) -> usize {
        match self.variant.kernel {
            Kernel::Tile { lanes } => 4 * self.variant.threads / lanes,
            Kernel::Row | Kernel::Split => 1,
        }
    }

    /// The floats from one tile to the next. Each starts on a 128-byte line.
    pub fn tile_floats(&self) -> usize {
        let used = match self.variant.kernel {
            Kernel::Tile { .. } => self.tile_rows() * (self.columns + 1 + usize::from(self.weighted)),
            Kernel::Row | Kernel::Split => self.columns.next_multiple_of(4) + 4,
        };
        used.next_multiple_of(32)
    }

    /// The workgroups side by side on one row.
    pub fn groups_across(&self) -> usize {
        match self.variant.kernel {
            Kernel::Split => self.columns.div_ceil(4 * self.variant.threads),
            Kernel::Tile { .. } | Kernel::Row => 1,
        }
    }

    /// The partial sums of a buffer of `rows` rows.
    pub fn partial_sums(&self, rows: usize) -> usize {
        let tiles = rows.div_ceil(self.tile_rows());
        let wanted = self.variant.groups.div_ceil(self.groups_across()).min(rows.div_ceil(Self::FEWEST_ROWS_A_GROUP));
        let tiles_a_group = tiles.div_ceil(wanted).min(Self::MOST_TILES_A_GROUP);
        tiles.div_ceil(tiles_a_group)
    }

    /// Writes the tile that starts at row `first` of `block`. Rows past the block's end are zero.
    pub fn pack(&self, block: &Block<f32>, weights: &[f32], first: usize, tile: &mut [f32]) {
        let (height, columns, (down, across)) = (self.tile_rows(), self.columns, block.strides);
        let rows = height.min(block.rows - first);
        let values = &block.values[first * down..];
        // A block's targets follow its column of ones.
        let targets = &values[(columns + 1) * across..];
        if rows < height {
            tile.fill(0.0);
        }
        if height == 1 {
            copy_strided(values, across, &mut tile[..columns]);
            tile[columns.next_multiple_of(4)..][..2].copy_from_slice(&[targets[0], weights[first]]);
            return;
        }
        let (features, rest) = tile.split_at_mut(columns * height);
        if across == 1 && rows == height {
            transpose(values, down, features, height);
        } else {
            for (j, column) in features.chunks_exact_mut(height).enumerate() {
                copy_strided(&values[j * across..], down, &mut column[..rows]);
            }
        }
        copy_strided(targets, down, &mut rest[..rows]);
        if self.weighted {
            rest[height..][..rows].copy_from_slice(&weights[first..][..rows]);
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
