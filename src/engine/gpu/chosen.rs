//! Operations on chosen rows: they are gathered into a block on the GPU, which is then one side of a product.

use faer::MatRef;
use wgpu::Buffer;

use super::checks;
use super::columns::column_units;
use super::commands::{Commands, Stage};
use super::product::{Arithmetic, Contraction, Left, Lines, Partials, Product, Slicing};
use super::rows::{DenseBuffer, DeviceRows};
use super::shaders::{ChosenColumn, ChosenRow, FormatHeader, Held, Shader};
use crate::data::{ElementType, Scaling, Symmetric, matrix_of};
use crate::engine::{Design, Moments, Sample};
use crate::problem::vector::dot;
use crate::{Error, Result};

/// The most that a block of gathered rows takes, and the same for its scores or its weights.
const BLOCK_BYTES: usize = 64 << 20;
/// The most rows of a block, which keeps every grid within its limit.
const MOST_BLOCK_ROWS: usize = 1 << 20;
/// The most rows whose squares are one sum in `f32`. Such a sum has no cancellation to hide its rounding errors.
const LONGEST_SLICE: usize = 1024;
/// The neighbouring values of a row that one thread copies.
pub(super) const COLUMNS_PER_THREAD: usize = 4;

/// The rows that a GPU holds, as operations on some of them need them.
#[derive(Clone, Copy)]
pub(super) struct ChosenRows<'r> {
    pub rows: &'r DeviceRows,
    /// The units that rows are gathered in. For a fit, the columns are centred and of about unit size in them.
    pub standard: &'r Scaling,
    /// Whether the values in those units lie within the range of matrix units.
    pub may_use_units: bool,
    /// The memory that an operation may take.
    pub room: usize,
}

/// A column-major block of `f32`, and the stages that fill it from each shard.
pub(super) struct Gathered<'r> {
    source: &'r DeviceRows,
    pub block: DenseBuffer,
    /// The most rows that it holds.
    height: usize,
    unchanged_units: Buffer,
    chosen_rows: Buffer,
    stages: Vec<Stage>,
}

impl<'r> Gathered<'r> {
    /// A block of these `columns`, which the shaders fill, and of `extra` ones, which the host does.
    pub fn new(
        commands: &mut Commands<'_>,
        source: &'r DeviceRows,
        columns: &[ChosenColumn],
        extra: usize,
        height: usize,
    ) -> Result<Self> {
        let (gpu, width) = (commands.gpu, columns.len() + extra);
        let header = FormatHeader {
            columns: width as u32,
            tile_shift: 31,
            tile_vectors: 0,
            column_vectors: (height / 4) as u32,
        };
        let block = DenseBuffer {
            values: gpu.storage(4 * width * height),
            header: commands.uniform_of(header)?,
            element: ElementType::F32,
            is_tiled: true,
            columns: width,
        };
        let (chosen_rows, chosen_columns) =
            (gpu.storage(height * size_of::<ChosenRow>()), commands.storage_of(columns)?);
        let mut stages = Vec::new();
        for shard in &source.shards {
            let held = commands.uniform_of(Held { first: shard.rows.start as u32, rows: shard.rows.len() as u32 })?;
            let stored = shard.dense();
            let bound = [
                (0, &chosen_rows),
                (1, &chosen_columns),
                (2, &block.values),
                (3, &stored.values),
                (4, &held),
                (8, &stored.header),
            ];
            let groups = [1, columns.len().div_ceil(COLUMNS_PER_THREAD), 1];
            stages.push(Stage::new(
                gpu,
                Shader::gather((stored.element, stored.is_tiled), gpu.abilities.threads()),
                &bound,
                groups,
            ));
        }
        let unchanged_units = column_units(commands, std::iter::repeat_n((0.0, 1.0), width))?;
        Ok(Self { source, block, height, unchanged_units, chosen_rows, stages })
    }

    /// Fills the block with `rows`, each times the `factor` of its position, and with zeros to the end of their last quad.
    pub fn fill(&self, commands: &mut Commands<'_>, rows: &[usize], factor: impl Fn(usize) -> f64) -> Result<()> {
        let mut chosen = Vec::from_iter(
            rows.iter().enumerate().map(|(i, &row)| ChosenRow { row: row as u32, factor: factor(i) as f32 }),
        );
        chosen.resize(rows.len().next_multiple_of(4), ChosenRow { factor: 0.0, ..chosen[0] });
        commands.write(&self.chosen_rows, 0, &chosen)?;
        let (least, most) = rows.iter().fold((usize::MAX, 0), |(least, most), &row| (row.min(least), row.max(most)));
        for (shard, stage) in self.source.shards.iter().zip(&self.stages) {
            if shard.rows.start <= most && least < shard.rows.end {
                let mut stage = stage.clone().costing(self.block.values.size() as usize, 0.0);
                stage.groups[0] = chosen.len().div_ceil(commands.gpu.abilities.threads());
                commands.dispatch([&stage])?;
            }
        }
        Ok(())
    }

    fn left(&self, arithmetic: Arithmetic) -> Left<'_> {
        Left { buffer: &self.block, column_units: &self.unchanged_units, arithmetic }
    }
}

impl ChosenRows<'_> {
    fn column(&self, units: &Scaling, j: usize) -> ChosenColumn {
        let (centre, scale) = self.rows.in_stored_units(units, j);
        ChosenColumn { column: j as u32, centre: centre as f32, factor: scale.recip() as f32 }
    }

    /// What column `j` of `units` is in terms of the gathered standard one: `gain * standard + shift`.
    fn gain_and_shift(&self, units: &Scaling, j: usize) -> (f64, f64) {
        let gathered = self.column(self.standard, j);
        let (centre, scale) = self.rows.in_stored_units(units, j);
        ((f64::from(gathered.factor) * scale).recip(), (f64::from(gathered.centre) - centre) / scale)
    }

    /// The most rows of a block in which each takes so many `values`.
    fn most_rows(&self, values: usize) -> usize {
        (BLOCK_BYTES.min(self.rows.gpu.max_shard_bytes / 2) / (4 * values)).min(MOST_BLOCK_ROWS)
    }

    /// A block of `height` rows, unless it would not fit together with so many `other_values`.
    fn block(
        &self,
        commands: &mut Commands<'_>,
        columns: &[ChosenColumn],
        extra: usize,
        height: usize,
        other_values: usize,
    ) -> Result<Gathered<'_>> {
        if 4 * ((columns.len() + extra + 2) * height + other_values) > self.room {
            return Err(Error::GpuOutOfMemory);
        }
        checks::first_sound([self.rows.format], |format| checks::gather(&self.rows.gpu, format))?;
        Gathered::new(commands, self.rows, columns, extra, height)
    }

    fn standard_columns(&self) -> Vec<ChosenColumn> {
        (0..self.rows.format.columns).map(|j| self.column(self.standard, j)).collect()
    }

    /// Calls `visit` with each block of `rows` and its scores under `vectors`, which are in these `units`.
    /// The scores of one vector lie together, and the last argument is the distance to those of the next.
    /// A row that is not `counted` gets its intercept alone.
    pub fn scores(
        &self,
        commands: &mut Commands<'_>,
        (units, vectors): (&Scaling, &[f64]),
        rows: &[usize],
        counted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(&[usize], &[f32], usize),
    ) -> Result<()> {
        let columns = self.rows.format.columns;
        let (count, stride) = (vectors.len() / (columns + 1), (columns + 1).next_multiple_of(4));
        let height = rows.len().min(self.most_rows(columns.max(count))).max(1).next_multiple_of(4);
        let gathered = self.block(commands, &self.standard_columns(), 0, height, count * (stride + height))?;

        // The rows are gathered in standard units, where they do not cancel.
        let (gains, shifts): (Vec<f64>, Vec<f64>) = (0..columns).map(|j| self.gain_and_shift(units, j)).unzip();
        let mut parameters = vec![0.0; count * stride];
        for (out, vector) in parameters.chunks_mut(stride).zip(vectors.chunks(columns + 1)) {
            out.iter_mut().zip(vector.iter().zip(&gains)).for_each(|(out, (entry, gain))| *out = (entry * gain) as f32);
            out[columns] = (vector[columns] + dot(&vector[..columns], &shifts)) as f32;
        }
        let (parameters, scores) = (commands.storage_of(&parameters)?, commands.gpu.storage(4 * count * height));
        let left = gathered.left(if self.may_use_units { Arithmetic::Units } else { Arithmetic::Plain });
        let product =
            Product::scores(commands.gpu, left, Lines { buffer: &parameters, count, stride }, &scores, height)?;
        for rows in rows.chunks(height) {
            gathered.fill(commands, rows, |i| f64::from(counted(rows[i])))?;
            let stages = product.stages(commands, 0..rows.len(), false)?;
            commands.dispatch(&stages)?;
            visit(rows, &commands.read([&scores])?[0], height);
        }
        Ok(())
    }

    /// The weighted Gram matrix of `sample`.
    pub fn gram(&self, commands: &mut Commands<'_>, design: &Design<'_>, sample: &Sample) -> Result<Symmetric> {
        let (gpu, size) = (commands.gpu, design.width());
        if 4 * size * size > gpu.max_shard_bytes {
            return Err(Error::GpuOutOfMemory);
        }
        let features = design.features.map_or_else(|| (0..design.data.columns()).collect(), <[usize]>::to_vec);
        let ones = ChosenColumn { column: u32::MAX, centre: -1.0, factor: 1.0 };
        let columns = Vec::from_iter(features.into_iter().map(|j| self.column(design.units, j)).chain([ones]));
        let slicing = Slicing::new(sample.rows.len(), (size, size), self.most_rows(size), LONGEST_SLICE);
        let gathered = self.block(
            commands,
            &columns,
            size - columns.len(),
            slicing.block_rows(),
            (slicing.slices + 1) * size * size,
        )?;
        let partials = Partials::new(gpu, slicing, size * size)?;
        // Each line is scaled by its own largest value, so any range suits matrix units. But a far-out value would cost the others their digits.
        let left = gathered.left(if self.may_use_units { Arithmetic::Units } else { Arithmetic::Plain });
        let lines = Lines { buffer: &gathered.block.values, count: size, stride: gathered.height };
        let product = Product::sums(gpu, left, Contraction::Gram, lines, &partials, size)?;

        for (index, run) in sample.whole().chunks(partials.slicing.block_rows()).enumerate() {
            gathered.fill(commands, run.rows, |i| run.root_weights[i])?;
            for (k, (y, centre)) in
                design.data.y.iter().zip(&design.units.score_centres).enumerate().take(size - columns.len())
            {
                let weighted = run.rows.iter().zip(run.root_weights);
                let mut values = Vec::from_iter(
                    weighted.map(|(&row, root)| ((y.get(row) - centre) / design.units.score_scale * root) as f32),
                );
                values.resize(values.len().next_multiple_of(4), 0.0);
                commands.write(&gathered.block.values, (columns.len() + k) * gathered.height, &values)?;
            }
            let stages = product.stages(commands, 0..run.rows.len(), index > 0)?;
            commands.dispatch(&stages)?;
        }
        let total = partials.total(commands)?;
        Ok(Symmetric::F32(matrix_of(size, size, |i, j| if i >= j { total[j * size + i] } else { 0.0 })))
    }

    /// The moments of `rows`, in these `units`, under each column of `weights`.
    pub fn moments(
        &self,
        commands: &mut Commands<'_>,
        units: &Scaling,
        rows: &[usize],
        weights: MatRef<'_, f64>,
    ) -> Result<Vec<Moments>> {
        let (gpu, columns, count) = (commands.gpu, self.rows.format.columns, weights.ncols());
        if 8 * count * columns > gpu.max_shard_bytes {
            return Err(Error::GpuOutOfMemory);
        }
        let slicing = Slicing::new(rows.len(), (count, columns), self.most_rows(columns.max(count)), LONGEST_SLICE);
        let others = count * (slicing.block_rows() + 2 * (slicing.slices + 1) * columns);
        let gathered = self.block(commands, &self.standard_columns(), 0, slicing.block_rows(), others)?;
        let lines = Lines { buffer: &gpu.storage(4 * count * gathered.height), count, stride: gathered.height };
        let partials = [Partials::new(gpu, slicing, count * columns)?, Partials::new(gpu, slicing, count * columns)?];
        let height = partials[0].slicing.block_rows();
        for (first, rows) in (0..).step_by(height).zip(rows.chunks(height)) {
            gathered.fill(commands, rows, |_| 1.0)?;
            let weight = |at: usize| {
                if at % lines.stride < rows.len() {
                    weights[(first + at % lines.stride, at / lines.stride)] as f32
                } else {
                    0.0
                }
            };
            commands.write(lines.buffer, 0, &Vec::from_iter((0..count * lines.stride).map(weight)))?;
            for (arithmetic, partials) in [Arithmetic::Plain, Arithmetic::Squares].into_iter().zip(&partials) {
                let product =
                    Product::sums(gpu, gathered.left(arithmetic), Contraction::Rows, lines, partials, columns)?;
                let stages = product.stages(commands, 0..rows.len(), first > 0)?;
                commands.dispatch(&stages)?;
            }
        }
        let (sums, squares) = (partials[0].total(commands)?, partials[1].total(commands)?);

        let maps = Vec::from_iter((0..columns).map(|j| self.gain_and_shift(units, j)));
        let of_weights = |k: usize| {
            let total: f64 = weights.col(k).sum();
            let of_column = |(at, &(gain, shift)): (usize, &(f64, f64))| {
                let sum = gain * f64::from(sums[at]);
                (
                    sum + shift * total,
                    (gain * gain * f64::from(squares[at]) + shift * (2.0 * sum + shift * total)).max(0.0),
                )
            };
            let (sums, squares) = (k * columns..).zip(&maps).map(of_column).chain([(total, total)]).unzip();
            Moments { sums, squares }
        };
        Ok((0..count).map(of_weights).collect())
    }
}
