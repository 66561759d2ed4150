//! The Gram matrix of a weighted sample of rows.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::traits::RealField;
use faer::{Accum, Mat, Par};

use super::{Block, Cpu, Gather};
use crate::data::Real;

/// Rows that stand for the whole data set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub rows: Vec<usize>,
    /// The square root of the share of the total weight that each row stands for.
    pub factors: Vec<f64>,
}

/// The lower triangle of `B'B`, where `B` holds the sample's rows as a [`Block`] does.
pub(crate) fn gram<A: Real + RealField>(cpu: Cpu, gather: &Gather<'_>, sample: &Sample) -> Mat<A> {
    // Deep enough for the product to run at full speed, and no deeper than the cache holds.
    const BLOCK_ROWS: usize = 512;
    let (size, count) = (gather.data.columns() + 2, sample.rows.len());
    let accumulate = |rows: &[usize], factors: &[f64], par: Par| {
        let (mut sum, mut block) = (Mat::<A>::zeros(size, size), Block::<A>::default());
        for (rows, factors) in rows.chunks(BLOCK_ROWS).zip(factors.chunks(BLOCK_ROWS)) {
            gather.fill(rows, factors, &mut block);
            let (b, full) = (block.matrix(), BlockStructure::Rectangular);
            let one = A::nearest(1.0);
            matmul(&mut sum, BlockStructure::TriangularLower, Accum::Add, b.transpose(), full, b, full, one, par);
        }
        sum
    };

    // Threads take rows and keep a sum each while those sums are small; after that they share one.
    let parts = ((8 << 20) / (size * size * size_of::<A>())).min(count / (2 * BLOCK_ROWS)).min(32);
    if parts < 4 {
        return cpu.threads.linear_algebra(count * size * size, |par| accumulate(&sample.rows, &sample.factors, par));
    }
    let share = count.div_ceil(parts);
    let jobs = sample.rows.chunks(share).zip(sample.factors.chunks(share));
    let sums = cpu.threads.map(jobs, |(rows, factors)| accumulate(rows, factors, Par::Seq));
    let add = |mut total: Mat<A>, part: Mat<A>| {
        total += part;
        total
    };
    sums.into_iter().reduce(add).expect("a sample is never empty")
}
