//! Matrix products with a block of X, on matrix units or in plain arithmetic. See `product.wgsl`.

use std::ops::Range;
use std::sync::Arc;

use wgpu::Buffer;

use super::checks;
use super::commands::{Commands, Stage};
use super::context::{Gpu, failure};
use super::rows::DenseBuffer;
use super::shaders::{ProductHeader, REDUCE_ENTRIES, Shader};
use super::variant::{Abilities, MatrixUnits};
use crate::Result;
use crate::data::ElementType;

/// Up to this many lines, a product is bound by memory, and matrix units would gain nothing.
const FEW_LINES: usize = 4;
/// The values of m and the lines that one workgroup takes at the most. Larger tiles load each value less often, and need more registers.
const TILE_M: usize = 128;
const TILE_LINES: usize = 64;
/// One subgroup's part of such a tile is at most this long each way.
const PATCH: usize = 32;
/// The workgroups that fill a large card several times over.
const GROUPS: usize = 1024;
/// A slice of fewer rows would be small beside the partial result that it writes.
pub(super) const SHORTEST_SLICE: usize = 256;
/// The threads that look for the largest value of one line.
const SCALE_THREADS: usize = 64;

/// What is summed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Contraction {
    /// The columns. Each line ends with an intercept, and gives a score for each row.
    Columns,
    /// The rows. Each line weighs them, and gives a sum for each column.
    Rows,
    /// The rows, where the lines are the columns of X itself. Only the lower triangle is certain to be written.
    Gram,
}

/// What the range and the digits of the left operand allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    Plain,
    /// Plain, on the squares of its values.
    Squares,
    /// Matrix units, where there are any.
    Units,
    /// The same, for values that `f16` holds exactly.
    ExactUnits,
}

/// All that a product's shader is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ProductKernel {
    pub element: ElementType,
    pub is_tiled: bool,
    pub contraction: Contraction,
    pub arithmetic: Arithmetic,
    pub units: Option<MatrixUnits>,
    pub tile_m: usize,
    pub tile_lines: usize,
    pub depth: usize,
    pub threads: usize,
}

/// A block of X, and the units that it is read in.
#[derive(Clone, Copy)]
pub(super) struct Left<'b> {
    pub buffer: &'b DenseBuffer,
    pub column_units: &'b Buffer,
    pub arithmetic: Arithmetic,
}

/// `count` lines of `f32` that lie `stride` values apart in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Lines<'b> {
    pub buffer: &'b Buffer,
    pub count: usize,
    pub stride: usize,
}

/// How rows are cut into blocks, and a block into slices that each have a partial result.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slicing {
    pub slice_rows: usize,
    pub slices: usize,
}

impl Slicing {
    /// For a result of so many `lines` of `columns`, over `rows`. A block has at most about `most_rows`, and a slice `longest`.
    pub fn new(rows: usize, (lines, columns): (usize, usize), most_rows: usize, longest: usize) -> Self {
        let wanted = GROUPS.div_ceil(columns.div_ceil(TILE_M) * lines.div_ceil(TILE_LINES));
        let block_rows = rows.min(most_rows).max(1);
        let slice_rows = block_rows.div_ceil(wanted).next_multiple_of(SHORTEST_SLICE).min(longest);
        Self { slice_rows, slices: block_rows.div_ceil(slice_rows).min(wanted) }
    }

    /// The slices that a block needs for its scores under so many `lines` to fill a large card.
    pub fn slices_for_scores(&self, lines: usize) -> usize {
        (GROUPS.div_ceil(lines.div_ceil(TILE_LINES)) * TILE_M).div_ceil(self.slice_rows)
    }

    pub fn block_rows(&self) -> usize {
        self.slice_rows * self.slices
    }
}

impl ProductKernel {
    /// The kernels that could compute so many `lines` with `left`, the fastest first.
    pub fn candidates(
        left: (ElementType, bool, usize),
        contraction: Contraction,
        arithmetic: Arithmetic,
        lines: usize,
        abilities: Abilities,
    ) -> Vec<Self> {
        let (element, is_tiled, columns) = left;
        let tile_m =
            if contraction == Contraction::Columns { TILE_M } else { columns.next_power_of_two().clamp(PATCH, TILE_M) };
        // The lines are shared evenly among the tiles, so that few are padding.
        let lines_of_tile = |most: usize| lines.div_ceil(lines.div_ceil(most));

        // A thread sums four values of m for up to eight lines. On NVIDIA, sixteen took over twice as long.
        let tile_lines = lines_of_tile(if abilities.workgroup_bytes >= 32 << 10 { TILE_LINES } else { TILE_LINES / 2 });
        let teams = if tile_lines > TILE_LINES / 2 { 8 } else { 4 };
        let plain = Self {
            element,
            is_tiled,
            contraction,
            arithmetic: if arithmetic == Arithmetic::Squares { arithmetic } else { Arithmetic::Plain },
            units: None,
            tile_m,
            tile_lines: tile_lines.next_multiple_of(teams),
            depth: 4 * teams,
            threads: tile_m / 4 * teams,
        };
        let on_units = |units: MatrixUnits| {
            let patches_across = lines_of_tile(TILE_LINES).div_ceil(PATCH);
            Self {
                arithmetic,
                units: Some(units),
                tile_lines: lines_of_tile(TILE_LINES).next_multiple_of(patches_across * units.side),
                depth: if abilities.workgroup_bytes >= 48 << 10 { 32 } else { 16 },
                threads: tile_m / PATCH * patches_across * units.subgroup_size,
                ..plain
            }
        };
        let has_use = lines > FEW_LINES && matches!(arithmetic, Arithmetic::Units | Arithmetic::ExactUnits);
        abilities.matrix_units().filter(|_| has_use).map(on_units).chain([plain]).collect()
    }

    /// The square tiles of one subgroup's patch: along m, and along the lines.
    pub fn patch(&self, units: MatrixUnits) -> (usize, usize) {
        (PATCH / units.side, self.tile_lines / self.tile_lines.div_ceil(PATCH) / units.side)
    }

    /// The fastest one that this adapter computes correctly.
    pub fn choose(gpu: &Arc<Gpu>, left: Left<'_>, contraction: Contraction, lines: usize) -> Result<Self> {
        let DenseBuffer { element, is_tiled, columns, .. } = *left.buffer;
        let candidates =
            Self::candidates((element, is_tiled, columns), contraction, left.arithmetic, lines, gpu.abilities);
        checks::first_sound(candidates, |kernel| checks::product(gpu, kernel))
    }
}

/// One product, ready to be turned into stages for one block of rows after another.
pub(super) struct Product<'b> {
    pub kernel: ProductKernel,
    pub left: Left<'b>,
    pub right: Lines<'b>,
    /// It has as many lines as `right`.
    pub result: Lines<'b>,
    /// For a sum over rows: the rows of one slice, and the distance between the slices' results.
    pub slice_rows: usize,
    pub slice_stride: usize,
}

impl<'b> Product<'b> {
    /// The scores of `left` under each line of `parameters`, in planes that are `plane` values apart.
    pub fn scores(
        gpu: &Arc<Gpu>,
        left: Left<'b>,
        parameters: Lines<'b>,
        scores: &'b Buffer,
        plane: usize,
    ) -> Result<Self> {
        let kernel = ProductKernel::choose(gpu, left, Contraction::Columns, parameters.count)?;
        let result = Lines { buffer: scores, count: parameters.count, stride: plane };
        Ok(Self { kernel, left, right: parameters, result, slice_rows: 0, slice_stride: 0 })
    }

    /// The sums of the rows of `left` under each line of `weights`. In `partials` each line takes `line_stride` values.
    pub fn sums(
        gpu: &Arc<Gpu>,
        left: Left<'b>,
        contraction: Contraction,
        weights: Lines<'b>,
        partials: &'b Partials,
        line_stride: usize,
    ) -> Result<Self> {
        let kernel = ProductKernel::choose(gpu, left, contraction, weights.count)?;
        let result = Lines { buffer: &partials.buffer, count: weights.count, stride: line_stride };
        Ok(Self {
            kernel,
            left,
            right: weights,
            result,
            slice_rows: partials.slicing.slice_rows,
            slice_stride: partials.width,
        })
    }

    /// The stages for these `rows` of the left operand, which start on a quad. A sum adds to earlier ones if it `accumulates`.
    pub fn stages(&self, commands: &mut Commands<'_>, rows: Range<usize>, accumulates: bool) -> Result<Vec<Stage>> {
        let Self { kernel, left, right, result, .. } = self;
        let (gpu, columns) = (commands.gpu, left.buffer.columns);
        let (m, slice_length, slices) = match kernel.contraction {
            Contraction::Columns => (rows.len(), columns, 1),
            _ => (columns, self.slice_rows, rows.len().div_ceil(self.slice_rows)),
        };
        let header = commands.uniform_of(ProductHeader {
            first_quad: (rows.start / 4) as u32,
            rows: rows.len() as u32,
            lines: right.count as u32,
            line_vectors: (right.stride / 4) as u32,
            slice_vectors: slice_length.div_ceil(4) as u32,
            line_stride: result.stride as u32,
            slice_stride: self.slice_stride as u32,
            accumulates: accumulates.into(),
        })?;
        let mut stages = Vec::new();
        let mut bound = vec![(0, &header), (1, right.buffer), (8, &left.buffer.header)];
        let scales = kernel.units.map(|_| gpu.storage(4 * slices * right.count));
        if let Some(scales) = &scales {
            bound.push((4, scales));
            stages.push(Stage::new(gpu, Shader::line_scales(*kernel, SCALE_THREADS), &bound, [right.count, slices, 1]));
        }
        bound.extend([(2, result.buffer), (3, &left.buffer.values), (7, left.column_units)]);
        let groups = [m.div_ceil(kernel.tile_m), right.count.div_ceil(kernel.tile_lines), slices];
        let values = rows.len() * columns;
        let product = Stage::new(gpu, Shader::product(*kernel), &bound, groups);
        stages.push(product.costing(values * kernel.element.bytes(), 2.0 * values as f64 * right.count as f64));
        Ok(stages)
    }
}

/// A partial result of `width` values for each slice of a block.
pub(super) struct Partials {
    pub buffer: Buffer,
    pub slicing: Slicing,
    pub width: usize,
}

impl Partials {
    pub fn new(gpu: &Gpu, slicing: Slicing, width: usize) -> Result<Self> {
        if 4 * width > gpu.max_shard_bytes {
            return Err(failure(format!("its buffers are too small for {width} sums")));
        }
        let slicing = Slicing { slices: slicing.slices.min(gpu.max_shard_bytes / (4 * width)), ..slicing };
        Ok(Self { buffer: gpu.storage(4 * width * slicing.slices), slicing, width })
    }

    /// Adds up the slices, and returns their sum.
    pub fn total(&self, commands: &mut Commands<'_>) -> Result<Vec<f32>> {
        let sums = commands.gpu.storage(4 * self.width);
        commands.dispatch([&reduction(commands.gpu, &self.buffer, &sums)?])?;
        commands.read([&sums]).map(|[sums]| sums)
    }
}

/// The stage that adds up the rows of `partials`, each of which is as long as `sums`.
pub(super) fn reduction(gpu: &Arc<Gpu>, partials: &Buffer, sums: &Buffer) -> Result<Stage> {
    // Narrow rows make few workgroups here, each with many sums to add.
    let threads = gpu.abilities.max_threads.min(match (sums.size() / 4, partials.size() / sums.size()) {
        (_, ..=32) => 64,
        (..=1024, _) => 1024,
        _ => 256,
    });
    let threads = checks::first_sound([threads, 64], |threads| checks::reduction(gpu, threads))?;
    Ok(reduction_by(gpu, threads, partials, sums))
}

pub(super) fn reduction_by(gpu: &Gpu, threads: usize, partials: &Buffer, sums: &Buffer) -> Stage {
    let groups = (sums.size() as usize / 4).div_ceil(REDUCE_ENTRIES);
    let layers = groups.div_ceil(super::MOST_GROUPS);
    Stage::new(gpu, Shader::reduce(threads), &[(0, partials), (1, sums)], [groups.div_ceil(layers), layers, 1])
}
