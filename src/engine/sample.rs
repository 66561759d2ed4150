//! Importance sampling: a few weighted rows whose Gram matrix stands for that of all rows.

use rand::RngExt;

use super::Importance;
use crate::data::{Dataset, synthetic};
use crate::threads::Threads;

/// Rows that stand for the whole data set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub rows: Vec<usize>,
    /// The square root of the fraction of the total weight that each row stands for.
    pub root_weights: Vec<f64>,
}

/// Consecutive rows of a [`Sample`].
#[derive(Clone, Copy)]
pub(crate) struct Run<'s> {
    pub rows: &'s [usize],
    pub root_weights: &'s [f64],
}

impl Sample {
    /// Those of `rows` that have weight, each standing for itself.
    pub fn of_rows(data: &Dataset<'_>, rows: impl IntoIterator<Item = usize>) -> Self {
        let weighted = |row: usize| (row, (data.weight(row) / data.rows() as f64).sqrt());
        let (rows, root_weights) = rows.into_iter().map(weighted).filter(|&(_, root)| root > 0.0).unzip();
        Self { rows, root_weights }
    }

    pub fn append(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.root_weights.extend(other.root_weights);
    }

    /// The same rows, each with its weight times the `factor` of its position. Rows left with no weight are dropped.
    pub fn reweighted(&self, mut factor: impl FnMut(usize) -> f64) -> Self {
        let mut kept =
            Self { rows: Vec::with_capacity(self.rows.len()), root_weights: Vec::with_capacity(self.rows.len()) };
        for (i, (&row, root)) in self.rows.iter().zip(&self.root_weights).enumerate() {
            let factor = factor(i);
            if factor > 0.0 {
                kept.rows.push(row);
                kept.root_weights.push(root * factor.sqrt());
            }
        }
        kept
    }

    pub fn whole(&self) -> Run<'_> {
        Run { rows: &self.rows, root_weights: &self.root_weights }
    }
}

impl Run<'_> {
    pub fn to_sample(self) -> Sample {
        Sample { rows: self.rows.to_vec(), root_weights: self.root_weights.to_vec() }
    }

    pub fn chunks(self, size: usize) -> impl Iterator<Item = Self> {
        let pairs = self.rows.chunks(size).zip(self.root_weights.chunks(size));
        pairs.map(|(rows, root_weights)| Self { rows, root_weights })
    }
}

/// Probabilities are whole multiples of `1 / CERTAIN`.
const CERTAIN: u64 = 1 << 32;
/// The rows that share a random stream.
const CHUNK: usize = 1 << 16;

/// About `size` rows, each as likely as it is important, reweighted to stand for all.
pub(super) fn draw(data: &Dataset<'_>, threads: Threads, importance: &[Importance], size: usize, seed: u64) -> Sample {
    let chances = chances(&threads.map(importance.chunks(CHUNK), histogram), size as f64);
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
                sample.root_weights.push((copies * data.weight(row) / data.rows() as f64).sqrt());
            }
        }
        sample
    });
    let mut sample = Sample::default();
    parts.into_iter().for_each(|part| sample.append(part));
    sample
}

/// The importance of rows of this plain `importance` that have these `curvatures`.
pub(super) fn with_curvature(
    threads: Threads,
    importance: &[Importance],
    mut curvatures: Vec<Importance>,
) -> Vec<Importance> {
    /// Every row counts as having at least this fraction of the mean curvature. A rare level thus keeps
    /// its rows in the sample however well they are fitted, and its direction keeps some curvature.
    const LEAST_CURVATURE: f64 = 0.2;
    let stride = importance.len().div_ceil(CHUNK) | 1;
    let pairs = importance.iter().zip(&curvatures).step_by(stride);
    let (curved, plain) = pairs.fold((0.0, f64::MIN_POSITIVE), |(curved, plain), (importance, curvature)| {
        (curved + importance.value() * curvature.value(), plain + importance.value())
    });
    let mean = (curved / plain).max(Importance(1).value());
    let factors: [Importance; 256] =
        std::array::from_fn(|code| Importance::of(LEAST_CURVATURE + Importance(code as u8).value() / mean));
    threads.map(curvatures.chunks_mut(CHUNK).zip(importance.chunks(CHUNK)), |(curvatures, importance)| {
        for (entry, importance) in curvatures.iter_mut().zip(importance) {
            *entry = importance.times(factors[usize::from(entry.0)]);
        }
    });
    curvatures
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
