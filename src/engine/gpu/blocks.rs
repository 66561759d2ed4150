//! Sweeps that score one block of rows at a time, so that the scores of all rows are never held at once.

use std::ops::Range;

use wgpu::Buffer;

use super::commands::{Commands, Stage};
use super::layout::Layout;
use super::pass::Inputs;
use super::product::{Contraction, Lines, Partials, Product, Slicing, reduction};
use super::shaders::{BlockHeader, Shader};
use super::upload::split;
use crate::Result;

/// The most that the scores of one block take. Much less would leave a large card idle between dispatches.
const SCORE_BYTES: usize = 64 << 20;
/// The most rows whose gradient is one sum in `f32`.
const LONGEST_SLICE: usize = 2048;
/// The threads that turn one slice of one output into residuals.
const RESIDUAL_THREADS: usize = 64;
/// A thread takes about this many outputs of a quad, until `MOST_LANES` threads share the quad.
const OUTPUTS_PER_LANE: usize = 16;
const MOST_LANES: usize = 16;

/// The stages that give each row's curvature and the loss of all, and the buffers that they fill. See `scored_rows.wgsl`.
pub(super) struct Summary {
    pub stages: Vec<Stage>,
    pub curvatures: Buffer,
    pub totals: Buffer,
}

pub(super) struct Blocks {
    slicing: Slicing,
    scores: Buffer,
    blocks: Vec<Block>,
    /// Whether the scores are computed on matrix units.
    pub uses_units: bool,
}

struct Block {
    shard: usize,
    /// Its rows among those of the shard.
    rows: Range<usize>,
    header: Buffer,
    /// The stages that fill the planes of scores.
    scoring: Vec<Stage>,
}

/// The threads that share the outputs of one quad.
fn lanes(layout: Layout) -> usize {
    layout.outputs.div_ceil(OUTPUTS_PER_LANE).next_power_of_two().min(MOST_LANES)
}

impl Blocks {
    /// The slicing of shards of up to so many `rows`.
    fn slicing(layout: Layout, rows: usize, most_buffer_bytes: usize) -> Slicing {
        let most_rows = SCORE_BYTES.min(most_buffer_bytes / 2) / (4 * (layout.outputs + 2));
        let slicing = Slicing::new(rows, (layout.outputs, layout.format.columns), most_rows, LONGEST_SLICE);
        // A wide gradient fills a card with few slices, but the scores have only the rows to share out.
        let affordable = (SCORE_BYTES / (4 * layout.sum_floats())).min(rows.min(most_rows) / slicing.slice_rows);
        let slices = slicing.slices.max(slicing.slices_for_scores(layout.outputs).min(affordable));
        Slicing { slices: slices.min((most_buffer_bytes / (4 * layout.sum_floats())).max(1)), ..slicing }
    }

    /// The memory that a gradient over shards of up to so many `rows` needs.
    pub fn bytes(layout: Layout, rows: usize, most_buffer_bytes: usize) -> usize {
        let slicing = Self::slicing(layout, rows, most_buffer_bytes);
        4 * (slicing.block_rows() * (layout.outputs + 2) + slicing.slices * (layout.sum_floats() + layout.outputs))
    }

    pub fn new(commands: &mut Commands<'_>, inputs: &Inputs) -> Result<Self> {
        let (gpu, layout, all) = (commands.gpu, inputs.layout, &inputs.rows);
        let slicing = Self::slicing(layout, all.shards[0].rows.len(), gpu.max_shard_bytes);
        let (plane, threads) = (slicing.block_rows(), gpu.abilities.threads());
        let scores = gpu.storage(4 * plane * (layout.outputs + 2));
        let parameters = Lines { buffer: &inputs.parameters, count: layout.outputs, stride: layout.output_floats() };
        let (mut blocks, mut first_total, mut uses_units) = (Vec::new(), 0, false);
        for (index, shard) in all.shards.iter().enumerate() {
            let product = Product::scores(gpu, inputs.left(index), parameters, &scores, plane)?;
            uses_units = product.kernel.units.is_some();
            for rows in split(0..shard.rows.len(), plane) {
                let header = commands.uniform_of(BlockHeader {
                    first_quad: (rows.start / 4) as u32,
                    quads: rows.len().div_ceil(4) as u32,
                    plane: (plane / 4) as u32,
                    slice_quads: (slicing.slice_rows / 4) as u32,
                    accumulates: (!blocks.is_empty()).into(),
                    first_curvature: ((shard.rows.start - all.rows.start + rows.start) / 4) as u32,
                    first_total: first_total as u32,
                })?;
                let groups = Self::groups(layout, &rows, threads);
                first_total += groups;
                let mut scoring = product.stages(commands, rows.clone(), false)?;
                if layout.softmax {
                    let shader = Shader::scored_rows(layout, "normalise", threads, lanes(layout));
                    scoring.push(Stage::new(gpu, shader, &[(5, &scores), (9, &header)], [groups, 1, 1]));
                }
                blocks.push(Block { shard: index, rows, header, scoring });
            }
        }
        Ok(Self { slicing, scores, blocks, uses_units })
    }

    /// The workgroups of a stage that takes each quad of `rows` once.
    fn groups(layout: Layout, rows: &Range<usize>, threads: usize) -> usize {
        rows.len().div_ceil(4 * threads / lanes(layout))
    }

    /// The stages of a whole pass, which end by writing `sums`.
    pub fn gradient(&self, commands: &mut Commands<'_>, inputs: &Inputs, sums: &Buffer) -> Result<Vec<Stage>> {
        let (gpu, layout) = (commands.gpu, inputs.layout);
        let partials = Partials::new(gpu, self.slicing, layout.sum_floats())?;
        let residuals = Lines { buffer: &self.scores, count: layout.outputs, stride: self.slicing.block_rows() };
        let mut stages = Vec::new();
        for (index, block) in self.blocks.iter().enumerate() {
            let labels = &inputs.labels[block.shard];
            let bound = [
                (2, &partials.buffer),
                (4, &labels.header),
                (5, &self.scores),
                (6, &labels.planes),
                (9, &block.header),
            ];
            let groups = [block.rows.len().div_ceil(self.slicing.slice_rows), layout.outputs, 1];
            stages.extend_from_slice(&block.scoring);
            stages.push(Stage::new(gpu, Shader::scored_rows(layout, "residuals", RESIDUAL_THREADS, 1), &bound, groups));
            let left = inputs.left(block.shard);
            let product = Product::sums(gpu, left, Contraction::Rows, residuals, &partials, layout.format.columns + 1)?;
            stages.extend(product.stages(commands, block.rows.clone(), index > 0)?);
        }
        stages.push(reduction(gpu, &partials.buffer, sums)?);
        Ok(stages)
    }

    pub fn summary(&self, commands: &Commands<'_>, inputs: &Inputs) -> Summary {
        let (gpu, layout, threads) = (commands.gpu, inputs.layout, commands.gpu.abilities.threads());
        let groups = |block: &Block| Self::groups(layout, &block.rows, threads);
        let curvatures = gpu.storage(inputs.rows.rows.len().next_multiple_of(4));
        let totals = gpu.storage(16 * self.blocks.iter().map(groups).sum::<usize>());
        let mut stages = Vec::new();
        for block in &self.blocks {
            let labels = &inputs.labels[block.shard];
            let bound = [
                (4, &labels.header),
                (5, &self.scores),
                (6, &labels.planes),
                (9, &block.header),
                (10, &curvatures),
                (11, &totals),
            ];
            stages.extend_from_slice(&block.scoring);
            stages.push(Stage::new(
                gpu,
                Shader::scored_rows(layout, "summarise", threads, lanes(layout)),
                &bound,
                [groups(block), 1, 1],
            ));
        }
        Summary { stages, curvatures, totals }
    }
}
