//! One pass on the GPU: the gradient kernels over each shard, then the reduction.

use std::sync::Arc;

use wgpu::Buffer;

use super::blocks::Blocks;
use super::columns::ColumnMap;
use super::commands::{Commands, Stage};
use super::context::failure;
use super::labels::{Labels, ReadRows};
use super::layout::Layout;
use super::product::{Arithmetic, Left, reduction};
use super::rows::DeviceRows;
use super::shaders::{Control, Shader};
use super::variant::Kernel;
use super::{MOST_GROUPS, sparse};
use crate::Result;
use crate::engine::Sums;
use crate::problem::Task;
use crate::threads::Threads;

/// What the stages of a pass read.
pub(super) struct Inputs {
    pub layout: Layout,
    pub rows: Arc<DeviceRows>,
    /// One for each shard.
    pub labels: Vec<Labels>,
    pub control: Buffer,
    pub parameters: Buffer,
    pub map: ColumnMap,
}

impl Inputs {
    /// One shard, as the left operand of a product.
    pub fn left(&self, shard: usize) -> Left<'_> {
        let Layout { variant, format, has_centres, .. } = self.layout;
        let arithmetic = match variant.kernel {
            Kernel::Products { may_use_units: true } if format.element.bytes() < 4 && !has_centres => {
                Arithmetic::ExactUnits
            }
            Kernel::Products { may_use_units: true } => Arithmetic::Units,
            _ => Arithmetic::Plain,
        };
        Left { buffer: self.rows.shards[shard].dense(), column_units: &self.map.buffer, arithmetic }
    }

    /// Sets the standard `parameters` of the sweeps to come.
    pub fn set_parameters(&self, commands: &mut Commands<'_>, parameters: &[f64]) -> Result<()> {
        commands.write(&self.parameters, 0, &self.map.kernel_parameters(parameters, self.layout.output_floats()))
    }

    pub fn set_weights(&self, commands: &mut Commands<'_>, weights: Option<ReadRows<'_>>) -> Result<()> {
        self.labels.iter().try_for_each(|labels| labels.weigh(commands, weights))
    }
}

pub(super) struct Pass {
    pub inputs: Inputs,
    pub stages: Vec<Stage>,
    pub sums: Buffer,
    /// There are none until something needs the scores of the rows.
    pub blocks: Option<Blocks>,
    /// The total weight of the rows, by the host's count.
    weight: f64,
}

impl Pass {
    pub fn new(
        commands: &mut Commands<'_>,
        threads: Threads,
        layout: Layout,
        rows: Arc<DeviceRows>,
        task: &Task<'_>,
    ) -> Result<Self> {
        let (gpu, kernel) = (commands.gpu, layout.variant.kernel);
        let (mut labels, mut partial_sums) = (Vec::new(), 0);
        for shard in &rows.shards {
            labels.push(Labels::new(commands, threads, layout, task, shard.rows.clone(), partial_sums)?);
            partial_sums = partial_sums.max(layout.partial_sums(shard.rows.len()));
        }
        let has_products = matches!(kernel, Kernel::Products { .. });
        let inputs = Inputs {
            control: gpu.storage(size_of::<Control>()),
            parameters: gpu.storage(4 * layout.outputs * layout.output_floats()),
            map: ColumnMap::new(commands, &rows, &task.units, layout.has_centres, has_products)?,
            layout,
            rows,
            labels,
        };
        let sums = gpu.storage(4 * layout.sum_floats());
        let blocks = has_products.then(|| Blocks::new(commands, &inputs)).transpose()?;
        let stages = match &blocks {
            Some(blocks) => blocks.gradient(commands, &inputs, &sums)?,
            None if kernel == Kernel::Sparse => sparse::stages(commands, &inputs, &sums)?,
            None => fused_stages(commands, &inputs, partial_sums, &sums)?,
        };
        let mut pass = Self { inputs, stages, sums, blocks, weight: 0.0 };
        pass.weigh(commands, task).map(|()| pass)
    }

    /// Takes on the weights of `task`.
    pub fn weigh(&mut self, commands: &mut Commands<'_>, task: &Task<'_>) -> Result<()> {
        let (rows, data) = (self.inputs.rows.rows.clone(), &task.data);
        let are_ones_on_average = rows.len() == data.rows() || !data.is_weighted();
        self.weight = if are_ones_on_average { rows.len() as f64 } else { rows.map(|row| data.weight(row)).sum() };
        let weights: ReadRows<'_> = &|first, out| data.read_weights(first, out);
        self.inputs.set_weights(commands, data.is_weighted().then_some(weights))
    }

    pub fn sums(&self, commands: &mut Commands<'_>, parameters: &[f64]) -> Result<Sums> {
        commands.write(&self.inputs.control, 0, &[Control::default()])?;
        self.inputs.set_parameters(commands, parameters)?;
        commands.dispatch(&self.stages)?;
        let [sums] = commands.read([&self.sums])?;

        let mut gradient = Vec::from_iter(sums.into_iter().map(f64::from));
        let mut losses = gradient.split_off(parameters.len());
        self.inputs.map.to_standard(&mut gradient);
        let weight = losses.pop().unwrap_or_default();
        self.check_weight(weight).map(|()| Sums { weight, losses, gradient })
    }

    /// Fails unless a pass that saw this total weight saw every row.
    pub fn check_weight(&self, weight: f64) -> Result<()> {
        match (weight - self.weight).abs() <= 1e-4 * self.weight + 1e-30 {
            true => Ok(()),
            false => Err(failure(format!("a pass covered {weight} of {} rows", self.weight))),
        }
    }
}

/// The stages of a kernel that computes scores and gradient together, into so many `partial_sums`.
fn fused_stages(commands: &Commands<'_>, inputs: &Inputs, partial_sums: usize, sums: &Buffer) -> Result<Vec<Stage>> {
    let (gpu, layout, shards) = (commands.gpu, inputs.layout, &inputs.rows.shards);
    let is_split = layout.variant.kernel == Kernel::Split;
    let partials = gpu.storage(4 * layout.sum_floats() * partial_sums);
    // What the first of two sweeps leaves for the second.
    let between = gpu.storage(if is_split { 16 * shards[0].rows.len() } else { 16 });
    let mut stages = Vec::new();
    for (shard, labels) in shards.iter().zip(&inputs.labels) {
        let (rows, values) = (shard.rows.len(), shard.values());
        let buffers = [
            &inputs.control,
            &inputs.parameters,
            &partials,
            values,
            &labels.header,
            &between,
            &labels.planes,
            &inputs.map.buffer,
        ];
        let mut add = |shader, bindings: &[u32], groups| {
            let bound = Vec::from_iter(bindings.iter().map(|&binding| (binding, buffers[binding as usize])));
            stages.push(Stage::new(gpu, shader, &bound, groups).costing(values.size() as usize, 0.0));
        };
        if is_split {
            add(Shader::residuals(layout), &[0, 1, 3, 4, 5, 6, 7], [rows.min(MOST_GROUPS), 1, 1]);
            add(Shader::gradient(layout), &[0, 2, 3, 4, 5, 7], [layout.groups_across(), layout.partial_sums(rows), 1]);
        } else {
            add(Shader::gradient(layout), &[0, 1, 2, 3, 4, 6, 7], [layout.partial_sums(rows), 1, 1]);
        }
    }
    stages.push(reduction(gpu, &partials, sums)?);
    Ok(stages)
}
