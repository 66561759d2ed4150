//! The rows whose curvature stands for all: how many to take, and which.

use rand::RngExt;

use super::LinearObjective;
use crate::data::{Precision, synthetic};
use crate::engine::Resident;
use crate::engine::cpu::{Importance, Sample};
use crate::problem::Task;

const FLOPS_A_BYTE: f64 = 6.0;

/// In bytes. With many outputs, the arithmetic takes longer than the reading.
fn pass_cost(task: &Task<'_>) -> f64 {
    let flops = 4.0 * task.data.rows() as f64 * task.width() as f64 * task.outputs() as f64;
    (task.data.x.bytes() as f64).max(flops / FLOPS_A_BYTE)
}

/// What one factor of so many `rows` and `columns` costs, in passes. Beside one over a cluster, that is nothing.
pub(crate) fn factor_cost(task: &Task<'_>, rows: usize, columns: usize) -> f64 {
    let (short, long) = (rows.min(columns) as f64, rows.max(columns) as f64);
    let flops = short * short * (long + short / 3.0);
    let cost = sparse_factor_cost(task, columns).unwrap_or(flops / FLOPS_A_BYTE / pass_cost(task));
    if task.whole.is_some() { 0.0 } else { cost }
}

/// The cheapest way to a given accuracy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// The size of the sample.
    pub rows: usize,
    /// The passes expected with its factor.
    pub passes: usize,
}

impl Plan {
    /// With m of n rows, each pass leaves about `d/m - d/n` of the distance to the optimum.
    /// Costs are in bytes of a pass, and ignore the machine, so that results do not depend on it.
    /// The sample's first `columns` are factored `factorings` times.
    pub fn new(task: &Task<'_>, columns: usize, factorings: f64, tolerance: f64) -> Self {
        let (n, d, read) = (task.data.rows() as f64, columns as f64 + 1.0, task.data.x.bytes() as f64);
        let pass = pass_cost(task);
        let sampled_row = factorings * (d * d / FLOPS_A_BYTE + 4.0 * read / n + 600.0);
        let plan = |passes: usize| {
            let rate = (tolerance / 8.0).powf(1.0 / passes as f64);
            // In few dimensions the rate is more a matter of luck.
            let rows = (1.0 / (rate / (1.1 * d + 4.0) + 1.0 / n)).max(4.0 * d);
            Self { rows: if rows > n / 2.0 { n } else { rows } as usize, passes }
        };
        let cost = |plan: &Self| plan.rows as f64 * sampled_row + plan.passes as f64 * pass;
        (1..=40).map(plan).min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("the range is not empty")
    }
}

/// For sparse rows: what the factor of `columns` columns costs, in passes. It takes every row.
pub(crate) fn sparse_factor_cost(task: &Task<'_>, columns: usize) -> Option<f64> {
    const FLOPS_AN_ENTRY: f64 = 60.0;
    let (x, size) = (&task.data.x, columns as f64);
    // Passes over less than this are so quick that the factor would be too.
    let entries = x.stored().max(200_000) as f64;
    let a_row = (x.stored() as f64 / x.rows() as f64).min(size);
    x.is_sparse().then(|| a_row / 4.0 + size.powi(3) / 3.0 / (FLOPS_AN_ENTRY * entries))
}

/// For few dense rows of many columns: what so many `factors` would cost, in passes, if a
/// diagonal may well need fewer. That takes an l2 penalty, which alone bounds how far it is from the optimum.
pub(crate) fn dense_factors_cost(objective: &LinearObjective<'_, '_>, factors: f64) -> Option<usize> {
    let task = &objective.resident.task;
    let x = &task.data.x;
    // The products of far fewer rows than columns are always in `f64`.
    let widening = if 2 * x.rows() < x.columns() && x.precision() == Precision::F32 { 2.0 } else { 1.0 };
    let passes = factors * widening * factor_cost(task, x.rows(), x.columns());
    (objective.is_ridge() && !x.is_sparse() && x.rows() <= 4 * x.columns() && passes > 60.0).then_some(passes as usize)
}

/// Whether the rows are sparse, and too many to fill in for a QR. Collinear columns are then damped instead.
pub(crate) fn is_rank_dear(task: &Task<'_>) -> bool {
    task.data.x.is_sparse() && task.data.rows() as f64 * (task.width() as f64).powi(2) > 4e9
}

/// Probabilities are whole multiples of `1 / CERTAIN`.
const CERTAIN: u64 = 1 << 32;
/// The rows that share a random stream.
const CHUNK: usize = 1 << 16;

/// About `size` rows, each as likely as it is important, reweighted to stand for all.
pub(crate) fn draw(resident: &Resident<'_>, importance: &[Importance], size: usize, seed: u64) -> Sample {
    let (data, threads) = (&resident.task.data, resident.cpu.threads);
    let chances = match size >= data.rows() {
        true => std::array::from_fn(|class| if class > 0 { CERTAIN } else { 0 }),
        false => chances(&threads.map(importance.chunks(CHUNK), histogram), size as f64),
    };
    let parts = threads.map(importance.chunks(CHUNK).enumerate(), |(chunk, importance)| {
        let (mut random, mut sample) = (synthetic::generator(seed, chunk as u64), Sample::default());
        // The chances are laid end to end, and one random point is taken in each unit of that line.
        let (mut covered, mut point) = (0, u64::from(random.random::<u32>()));
        for (row, class) in (chunk * CHUNK..).zip(importance) {
            let chance = chances[usize::from(class.0)];
            let mut hits = u32::from(chance == CERTAIN);
            covered += chance % CERTAIN;
            while point < covered {
                point = (point / CERTAIN + 1) * CERTAIN + u64::from(random.random::<u32>());
                hits += 1;
            }
            if hits > 0 {
                let copies = f64::from(hits) * CERTAIN as f64 / chance as f64;
                sample.rows.push(row);
                sample.factors.push((copies * data.weight(row) / data.rows() as f64).sqrt());
            }
        }
        sample
    });
    Sample {
        rows: parts.iter().flat_map(|part| part.rows.iter().copied()).collect(),
        factors: parts.iter().flat_map(|part| part.factors.iter().copied()).collect(),
    }
}

fn histogram(importance: &[Importance]) -> [u32; 256] {
    // Most rows are of one class; separate tables keep each count from waiting for the last.
    let mut tables = [[0; 256]; 4];
    for four in importance.chunks(4) {
        tables.iter_mut().zip(four).for_each(|(table, class)| table[usize::from(class.0)] += 1);
    }
    std::array::from_fn(|class| tables.iter().map(|table| table[class]).sum())
}

/// The chance of a row of each class. A fifth of the sample is uniform, and the rest follows
/// importance: rows that would get more than certainty leave their share to the others.
fn chances(histograms: &[[u32; 256]], size: f64) -> [u64; 256] {
    let counts: [f64; 256] = std::array::from_fn(|class| histograms.iter().map(|h| f64::from(h[class])).sum());
    let uniform = size / 5.0 / counts[1..].iter().sum::<f64>();
    let chance = |class: usize, level: f64| match class {
        0 => 0.0,
        _ => (uniform + level * Importance(class as u8).value()).min(1.0),
    };
    let (mut low, mut high) = (-100.0_f64, 30.0);
    for _ in 0..20 {
        let middle = f64::midpoint(low, high);
        let level = middle.exp2();
        let expected: f64 = (1..256).map(|class| counts[class] * chance(class, level)).sum();
        *if expected < size { &mut low } else { &mut high } = middle;
    }
    std::array::from_fn(|class| (chance(class, high.exp2()) * CERTAIN as f64).ceil() as u64)
}
