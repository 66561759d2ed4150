//! The GPU's part of a survey: the moments of the columns, and the importance of each row.

use super::MOST_PRODUCT_COLUMNS;
use super::columns::column_units;
use super::commands::Stage;
use super::labels::write_rows;
use super::product::{Arithmetic, Contraction, Left, Lines, Partials, Product, SHORTEST_SLICE, Slicing};
use super::rows::DeviceRows;
use super::shaders::{Held, Shader};
use super::upload::split;
use crate::Result;
use crate::data::Dataset;
use crate::engine::monitor::Monitor;
use crate::engine::{Importance, Moments};
use crate::threads::Threads;

/// The most that the partial sums of one moment take, and the most rows of a block.
const PARTIAL_BYTES: usize = 16 << 20;
const MOST_BLOCK_ROWS: usize = 1 << 20;

impl DeviceRows {
    /// The times that a survey reads X.
    pub const SURVEY_PASSES: usize = 3;

    /// Whether it holds dense values as they are, in rows that products can take.
    pub fn can_survey(&self) -> bool {
        self.units.is_none() && self.format.columns <= MOST_PRODUCT_COLUMNS && u32::try_from(self.rows.end).is_ok()
    }

    /// The moments of `(x - centre) / scale` under the weights of `data`, all of whose rows it holds.
    pub fn survey(
        &self,
        monitor: &Monitor,
        threads: Threads,
        data: &Dataset<'_>,
        (centres, scales): (&[f64], &[f64]),
    ) -> Result<(Moments, Vec<Importance>)> {
        let (gpu, columns) = (&self.gpu, self.format.columns);
        // Short slices keep the statistics as accurate as those of the CPU.
        let slices = self.shards[0].rows.len().min(MOST_BLOCK_ROWS).div_ceil(SHORTEST_SLICE);
        let slicing = Slicing { slice_rows: SHORTEST_SLICE, slices: slices.min(PARTIAL_BYTES.div_ceil(4 * columns)) };
        gpu.run(monitor, |commands| {
            let partials = [Partials::new(gpu, slicing, columns)?, Partials::new(gpu, slicing, columns)?];
            let height = partials[0].slicing.block_rows();
            let units =
                column_units(commands, centres.iter().zip(scales).map(|(&centre, scale)| (centre, scale.recip())))?;
            let weights = Lines { buffer: &gpu.storage(4 * height), count: 1, stride: height };
            // Half of an ordinary row's importance comes from its weight alone.
            let mut size_terms = vec![0.5 / columns as f32; columns];
            size_terms.push(0.5);
            size_terms.resize(size_terms.len().next_multiple_of(4), 0.0);
            let size_terms = Lines { buffer: &commands.storage_of(&size_terms)?, count: 1, stride: size_terms.len() };
            let (sizes, importance) = (gpu.storage(4 * height), gpu.storage(data.rows().next_multiple_of(4)));

            let blocks =
                self.shards.iter().flat_map(|shard| split(shard.rows.clone(), height).map(move |rows| (shard, rows)));
            for (index, (shard, rows)) in blocks.enumerate() {
                if index == 0 || data.is_weighted() {
                    write_rows(commands, threads, (weights.buffer, 0), rows.clone(), &|first, out| {
                        data.read_weights(first, out)
                    })?;
                }
                let left = |arithmetic| Left { buffer: shard.dense(), column_units: &units, arithmetic };
                let products = [
                    Product::sums(gpu, left(Arithmetic::Plain), Contraction::Rows, weights, &partials[0], columns)?,
                    Product::sums(gpu, left(Arithmetic::Squares), Contraction::Rows, weights, &partials[1], columns)?,
                    Product::scores(gpu, left(Arithmetic::Squares), size_terms, &sizes, height)?,
                ];
                let mut stages = Vec::new();
                for product in products {
                    stages.extend(product.stages(
                        commands,
                        rows.start - shard.rows.start..rows.end - shard.rows.start,
                        index > 0,
                    )?);
                }
                let held = commands.uniform_of(Held { first: rows.start as u32, rows: rows.len() as u32 })?;
                let (bound, threads) =
                    ([(0, weights.buffer), (1, &sizes), (2, &importance), (4, &held)], gpu.abilities.threads());
                stages.push(Stage::new(
                    gpu,
                    Shader::row_sizes(threads),
                    &bound,
                    [rows.len().div_ceil(4 * threads), 1, 1],
                ));
                commands.dispatch(&stages)?;
            }
            let widened = |sums: Vec<f32>| sums.into_iter().map(f64::from).collect();
            let moments =
                Moments { sums: widened(partials[0].total(commands)?), squares: widened(partials[1].total(commands)?) };
            Ok((moments, bytemuck::cast_slice(&commands.read([&importance])?[0])[..data.rows()].to_vec()))
        })
    }
}
