//! How dense rows lie in GPU memory. It depends on X alone, so one copy serves every fit.
//!
//! Rows of up to a few thousand columns are stored in column-major tiles, in which a vector is one column of a
//! quad of four rows. Wider rows are stored whole, and a vector is four of their columns.

use super::shaders::FormatHeader;
use super::variant::{Kernel, Variant};
use crate::data::ElementType;

/// Tiles and whole rows start at multiples of this many vectors, which for `f32` is a 128-byte line.
const ALIGNMENT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Format {
    /// It is never `F64`.
    pub element: ElementType,
    pub columns: usize,
    /// The quads of one tile, which are a power of two, unless rows are stored whole.
    pub tile_quads: Option<usize>,
}

impl Format {
    /// The format that `variant`, a kernel for one output, reads front to back.
    pub fn new(element: ElementType, columns: usize, variant: Variant) -> Self {
        let tile_quads = if let Kernel::Tile { lanes } = variant.kernel { Some(variant.threads / lanes) } else { None };
        Self { element, columns, tile_quads }
    }

    /// A buffer holds a multiple of this many rows. The spare ones are zeros.
    pub fn row_multiple(&self) -> usize {
        4 * self.tile_quads.unwrap_or(1)
    }

    /// The vectors from one tile, or one whole row, to the next.
    pub fn tile_vectors(&self) -> usize {
        self.tile_quads.map_or(self.columns.div_ceil(4), |quads| quads * self.columns).next_multiple_of(ALIGNMENT)
    }

    /// The vectors that hold so many `rows`.
    pub fn vectors(&self, rows: usize) -> usize {
        rows.div_ceil(self.row_multiple()) * self.tile_vectors() * if self.tile_quads.is_some() { 1 } else { 4 }
    }

    pub fn bytes(&self, rows: usize) -> usize {
        self.vectors(rows) * 4 * self.element.bytes()
    }

    /// The most rows that fit in `bytes`, but at least one tile.
    pub fn rows_in(&self, bytes: usize) -> usize {
        (bytes / self.bytes(1)).max(1) * self.row_multiple()
    }

    pub fn header(&self) -> FormatHeader {
        let quads = self.tile_quads.unwrap_or(1);
        FormatHeader {
            columns: self.columns as u32,
            tile_shift: quads.ilog2(),
            tile_vectors: self.tile_vectors() as u32,
            column_vectors: quads as u32,
        }
    }
}
