//! The Gram matrix of a weighted sample of rows.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::traits::RealField;
use faer::{Accum, Mat, MatRef, Par};

use super::{Block, Cpu, Gather};
use crate::data::Real;

/// Rows that stand for the whole data set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub rows: Vec<usize>,
    /// The square root of the share of the total weight that each row stands for.
    pub factors: Vec<f64>,
}

/// The lower triangle of `B'B`, where `B` holds the sample's rows as a [`Block`] does, times any `basis`.
/// A wide one takes long, and is given up if `interrupted` says so.
pub(crate) fn gram<A: Real + RealField>(
    cpu: Cpu,
    gather: &Gather<'_>,
    sample: &Sample,
    basis: Option<MatRef<'_, A>>,
    interrupted: impl Fn() -> bool,
) -> Option<Mat<A>> {
    // Deep enough for the product to run at full speed, and no deeper than the cache holds.
    const BLOCK_ROWS: usize = 512;
    let (size, count) = (basis.map_or(gather.width(), |basis| basis.ncols()), sample.rows.len());
    let accumulate = |sum: &mut Mat<A>, (rows, factors): (&[usize], &[f64]), par: Par| {
        let (mut block, mut turned, one) = (Block::<A>::default(), Mat::new(), A::nearest(1.0));
        for (rows, factors) in rows.chunks(BLOCK_ROWS).zip(factors.chunks(BLOCK_ROWS)) {
            gather.fill(rows, factors, &mut block);
            let (mut b, full) = (block.matrix(), BlockStructure::Rectangular);
            if let Some(basis) = basis {
                turned.resize_with(rows.len(), size, |_, _| A::default());
                faer::linalg::matmul::matmul(&mut turned, Accum::Replace, b, basis, one, par);
                b = turned.as_ref();
            }
            matmul(sum.as_mut(), BlockStructure::TriangularLower, Accum::Add, b.transpose(), full, b, full, one, par);
        }
    };
    let shares = |rows: usize| sample.rows.chunks(rows).zip(sample.factors.chunks(rows));
    let mut total = Mat::<A>::zeros(size, size);

    // Threads take rows and keep a sum each while those sums are small; after that they share one.
    let parts = ((8 << 20) / (size * size * size_of::<A>())).min(count / (2 * BLOCK_ROWS)).min(32);
    if parts >= 4 {
        let sums = cpu.threads.map(shares(count.div_ceil(parts)), |share| {
            let mut sum = Mat::zeros(size, size);
            accumulate(&mut sum, share, Par::Seq);
            sum
        });
        sums.into_iter().for_each(|sum| total += sum);
        return Some(total);
    }
    for share in shares(4 * BLOCK_ROWS) {
        if interrupted() {
            return None;
        }
        cpu.threads.linear_algebra(share.0.len() * size * size, |par| accumulate(&mut total, share, par));
    }
    Some(total)
}
