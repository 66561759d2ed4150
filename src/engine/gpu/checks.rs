//! Any driver may be wrong. Each kernel computes a small problem, once a process, before it is trusted.

use std::sync::Arc;

use half::{bf16, f16};
use ndarray::Array2;

use super::chosen::Gathered;
use super::columns::column_units;
use super::context::{Gpu, failure, lock};
use super::descent::{DeviceLoop, LoopThreads};
use super::format::Format;
use super::layout::Layout;
use super::pass::Pass;
use super::product::{Arithmetic, Contraction, Left, Lines, Product, ProductKernel, SHORTEST_SLICE, reduction_by};
use super::rows::DeviceRows;
use super::shaders::ChosenColumn;
use super::upload::Upload;
use super::variant::Kernel;
use crate::data::{ElementType, Matrix, synthetic};
use crate::engine::cpu::Cpu;
use crate::engine::monitor::Monitor;
use crate::engine::{Descent, PassEngine, ReferenceEngine};
use crate::problem::vector::{difference, norm};
use crate::problem::{Coordinates, Iterate, StopRule, Task, UpdateRule};
use crate::{Error, Result};

/// A whole pass may be this far from the reference, because drivers' exponentials are rough.
const PASS_TOLERANCE: f64 = 1e-4;
/// Sums and products must be this near. A product that lost the remainders of its operands would err by 1e-4 or more.
const SUM_TOLERANCE: f64 = 1e-5;

/// What has been checked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Check {
    Pass(Layout),
    Product(ProductKernel),
    Reduction(usize),
    Gather(ElementType, bool),
    Descent(LoopThreads),
}

/// The first of `candidates` that passes its `check`. One that does not compile has failed, and the next gets its turn.
pub(super) fn first_sound<T: Copy>(
    candidates: impl IntoIterator<Item = T>,
    check: impl Fn(T) -> Result<()>,
) -> Result<T> {
    let mut outcome = Err(failure("it has no kernel for this"));
    for candidate in candidates {
        outcome = check(candidate).map(|()| candidate);
        if !matches!(outcome, Err(Error::Gpu(_))) {
            break;
        }
    }
    outcome
}

/// Fails unless the `error` of a trial is within `tolerance`. The trial runs only the first time.
fn once(gpu: &Gpu, check: Check, tolerance: f64, error: impl FnOnce() -> Result<f64>) -> Result<()> {
    let known = lock(&gpu.checked).get(&check).cloned();
    let outcome = match known.map_or_else(
        || error().map(|error| (error < tolerance).then_some(())),
        |known| known.map_err(Error::Gpu).map(Some),
    ) {
        Ok(Some(())) => Ok(()),
        Ok(None) => Err("its driver computes a wrong result on a test problem".into()),
        Err(Error::Gpu(cause)) => Err(cause),
        Err(other) => return Err(other),
    };
    lock(&gpu.checked).insert(check, outcome.clone());
    outcome.map_err(Error::Gpu)
}

fn relative_error(found: impl IntoIterator<Item = f64>, exact: &[f64]) -> f64 {
    norm(&difference(&Vec::from_iter(found), exact)) / norm(exact)
}

/// Seeded values of this type, with a spread of about the returned scale.
pub(super) fn trial_matrix(element: ElementType, rows: usize, columns: usize) -> (Matrix<'static>, f64) {
    let draws =
        Array2::from_shape_vec((rows, columns), synthetic::uniform(2, rows * columns)).expect("the sizes agree");
    match element {
        ElementType::F64 => (draws.into(), 1.0),
        ElementType::F32 => (draws.mapv(|draw| draw as f32).into(), 1.0),
        // Some of these are subnormal, which a driver might take for 0.
        ElementType::F16 => (draws.mapv(|draw| f16::from_f64(draw / 1024.0)).into(), 1.0 / 1024.0),
        ElementType::Bf16 => (draws.mapv(bf16::from_f64).into(), 1.0),
        ElementType::I8 => (draws.mapv(|draw| (128.0 * draw) as i8).into(), 128.0),
        ElementType::U8 => (draws.mapv(|draw| (128.0 + 128.0 * draw) as u8).into(), 256.0),
    }
}

fn uploaded(gpu: &Arc<Gpu>, x: &Matrix<'_>, format: Format) -> Result<DeviceRows> {
    Upload { x, rows: 0..x.rows(), format, units: None, outputs: 1, targets: 1 }.to(
        gpu,
        Cpu::new(Some(1))?,
        &Monitor::default(),
    )
}

/// The kernels of a pass with this `layout`, for a task `like` this one.
pub(super) fn pass(gpu: &Arc<Gpu>, layout: Layout, like: &Task<'_>, cpu: Cpu) -> Result<()> {
    once(gpu, Check::Pass(layout), PASS_TOLERANCE, || {
        let Layout { format, outputs, .. } = layout;
        let mut task = Task::trial(2 * format.row_multiple() + 3, format.columns, outputs, like.loss, cpu.threads)?;
        let is_sparse = layout.variant.kernel == Kernel::Sparse;
        if is_sparse {
            task = task.thinned()?;
        } else {
            let (x, scale) = trial_matrix(format.element, task.data.rows(), format.columns);
            task.data.x = x;
            task.units.scales.fill(scale);
            task.units.centres.fill(scale / 4.0);
        }
        let size = (format.columns as f64).sqrt();
        let parameters = Vec::from_iter(synthetic::uniform(1, outputs * task.width()).iter().map(|draw| draw / size));
        let exact = ReferenceEngine::new(&task).sums(&task, &parameters)?;

        let (monitor, units) = (Monitor::default(), is_sparse.then_some(&task.units));
        let upload =
            Upload { x: &task.data.x, rows: 0..task.data.rows(), format, units, outputs, targets: task.data.y.len() };
        let rows = Arc::new(upload.to(gpu, cpu, &monitor)?);
        let sums = gpu.run(&monitor, |commands| {
            Pass::new(commands, cpu.threads, layout, rows, &task)?.sums(commands, &parameters)
        })?;
        Ok(sums.error(&exact))
    })
}

/// A product of a size that ends in partial tiles, steps and quads.
pub(super) fn product(gpu: &Arc<Gpu>, kernel: ProductKernel) -> Result<()> {
    once(gpu, Check::Product(kernel), SUM_TOLERANCE, || {
        let is_gram = kernel.contraction == Contraction::Gram;
        let (m, k) = (kernel.tile_m.max(kernel.tile_lines) + 3, 2 * kernel.depth + 3);
        let lines = if is_gram { m } else { kernel.tile_lines + 1 };
        let (rows, columns) = if kernel.contraction == Contraction::Columns { (m, k) } else { (k, m) };
        let (x, scale) = trial_matrix(kernel.element, rows, columns);
        let left = |m: usize, k: usize| {
            let value = if kernel.contraction == Contraction::Columns { x.get(m, k) } else { x.get(k, m) } / scale;
            if kernel.arithmetic == Arithmetic::Squares { value * value } else { value }
        };
        // One more value ends each line. For scores it is the intercept, and otherwise it must not count.
        let draws = synthetic::uniform(3, lines * (k + 1));
        let entry = |at: usize| if is_gram && at % (k + 1) < k { left(at / (k + 1), at % (k + 1)) } else { draws[at] };
        let right = Vec::from_iter((0..draws.len()).map(|at| entry(at) as f32));
        let places =
            Vec::from_iter((0..lines).flat_map(|line| (if is_gram { line } else { 0 }..m).map(move |i| (line, i))));
        let exact = places.iter().map(|&(line, i)| {
            let own = &right[line * (k + 1)..][..=k];
            let intercept = if kernel.contraction == Contraction::Columns { own[k] } else { 0.0 };
            (0..k).map(|k| left(i, k) * f64::from(own[k])).sum::<f64>() + f64::from(intercept)
        });

        let stored =
            uploaded(gpu, &x, Format { element: kernel.element, columns, tile_quads: kernel.is_tiled.then_some(2) })?;
        let [found] = gpu.run(&Monitor::default(), |commands| {
            let column_units = &column_units(commands, std::iter::repeat_n((0.0, scale.recip()), columns))?;
            let (right, result) = (commands.storage_of(&right)?, gpu.storage(4 * lines * m));
            let product = Product {
                kernel,
                left: Left { buffer: stored.shards[0].dense(), column_units, arithmetic: kernel.arithmetic },
                right: Lines { buffer: &right, count: lines, stride: k + 1 },
                result: Lines { buffer: &result, count: lines, stride: m },
                slice_rows: SHORTEST_SLICE,
                slice_stride: 0,
            };
            let stages = product.stages(commands, 0..rows, false)?;
            commands.dispatch(&stages)?;
            commands.read([&result])
        })?;
        Ok(relative_error(places.iter().map(|&(line, i)| found[line * m + i].into()), &Vec::from_iter(exact)))
    })
}

pub(super) fn reduction(gpu: &Arc<Gpu>, threads: usize) -> Result<()> {
    once(gpu, Check::Reduction(threads), SUM_TOLERANCE, || {
        let (width, count) = (11, threads + 5);
        let partials = Vec::from_iter(synthetic::uniform(4, width * count).into_iter().map(|draw| draw as f32));
        let exact = Vec::from_iter(
            (0..width).map(|j| partials[j..].iter().step_by(width).map(|&value| f64::from(value)).sum()),
        );
        let [found] = gpu.run(&Monitor::default(), |commands| {
            let (partials, sums) = (commands.storage_of(&partials)?, gpu.storage(4 * width));
            commands.dispatch([&reduction_by(gpu, threads, &partials, &sums)])?;
            commands.read([&sums])
        })?;
        Ok(relative_error(found.into_iter().map(f64::from), &exact))
    })
}

/// Gathering rows that are stored like those of `format`.
pub(super) fn gather(gpu: &Arc<Gpu>, format: Format) -> Result<()> {
    once(gpu, Check::Gather(format.element, format.tile_quads.is_some()), SUM_TOLERANCE, || {
        let (rows, columns) = ([9, 0, 18, 3], [0, 2, 3, 5, 6]);
        let (x, scale) = trial_matrix(format.element, 19, 7);
        let exact = Vec::from_iter(columns.iter().flat_map(|&j| rows.map(|row| x.get(row, j) / scale - 0.25)));
        let stored = uploaded(gpu, &x, Format { columns: 7, tile_quads: format.tile_quads.map(|_| 2), ..format })?;
        let [found] = gpu.run(&Monitor::default(), |commands| {
            let column =
                |j: usize| ChosenColumn { column: j as u32, centre: scale as f32 / 4.0, factor: 0.5 / scale as f32 };
            let gathered = Gathered::new(commands, &stored, &columns.map(column), 0, rows.len())?;
            gathered.fill(commands, &rows, |_| 2.0)?;
            commands.read([&gathered.block.values])
        })?;
        Ok(relative_error(found.into_iter().map(f64::from), &exact))
    })
}

/// The update and the stop test, with given sums in place of a pass.
pub(super) fn descent(gpu: &Arc<Gpu>, threads: LoopThreads) -> Result<()> {
    once(gpu, Check::Descent(threads), SUM_TOLERANCE, || {
        let (width, outputs) = (threads.update.max(threads.stop) + 3, 2);
        let positive = |seed: u64| Vec::from_iter(synthetic::uniform(seed, width).iter().map(|draw| 1.0 + draw / 2.0));
        let mut coordinates = Coordinates {
            scales: positive(1),
            shifts: positive(2),
            offsets: vec![0.5; outputs],
            penalties: positive(3),
            l1_terms: Vec::new(),
        };
        coordinates.scales[width - 1] = 0.0;
        let update = UpdateRule { learning_rate: 0.25, momentum: 0.5, decay: 0.0 };
        let rule = StopRule {
            max_iterations: 1,
            gradient: 0.0,
            gradient_unit: 1.0,
            step: 0.0,
            decrease: 0.0,
            ceiling: f64::INFINITY,
        };
        let [theta, gradient, velocity, sums] = [4, 5, 6, 7].map(|seed| synthetic::uniform(seed, width * outputs));
        let from = Iterate { iteration: 0, theta, value: 1.0, gradient, velocity };
        let (loss, weight) = (3.0, 2.0);

        let mut exact = from.clone();
        update.apply(0, &mut exact.theta, &mut exact.velocity, &from.gradient, &[]);
        coordinates.gradient(&exact.theta, &sums, weight, &mut exact.gradient);
        let value = loss * outputs as f64 / weight + coordinates.penalty(&exact.theta);

        let (reached, [parameters]) = gpu.run(&Monitor::default(), |commands| {
            let sums = Vec::from_iter(sums.iter().chain(&[loss; 2]).chain([&weight]).map(|&sum| sum as f32));
            let (control, parameters) = (
                gpu.storage(size_of::<super::shaders::Control>()),
                gpu.storage(4 * outputs * width.next_multiple_of(4)),
            );
            let mut device_loop =
                DeviceLoop::new(gpu, threads, (width, outputs), [&control, &parameters, &commands.storage_of(&sums)?]);
            let descent = Descent { coordinates: &coordinates, update: &update, rule: &rule };
            Ok((device_loop.run(commands, &[], &descent, &from)?.reached, commands.read([&parameters])?))
        })?;
        let parameters =
            parameters.chunks(width.next_multiple_of(4)).flat_map(|output| &output[..width]).map(|&value| value.into());
        Ok(relative_error(parameters, &coordinates.engine_parameters(&exact.theta))
            + relative_error(reached.theta, &exact.theta)
            + relative_error(reached.gradient, &exact.gradient)
            + (reached.value / value - 1.0).abs())
    })
}
