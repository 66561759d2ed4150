//! The Gram matrix of a weighted sample of rows.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::traits::RealField;
use faer::{Accum, Mat, MatRef, Par};

use super::{Block, Cpu, Gather};
use crate::data::{Centring, Real, SparseRows, with_sparse, zero_matrix};
use crate::engine::sample::{Run, Sample};

/// The lower triangle of `B'B`, where `B` holds the sample's rows as a [`Block`] does, times any `basis`.
/// A wide one takes long, and is given up if `interrupted` says so.
pub(super) fn gram<A: Real + RealField>(
    cpu: Cpu,
    gather: &Gather<'_>,
    sample: &Sample,
    basis: Option<MatRef<'_, A>>,
    interrupted: impl Fn() -> bool,
) -> Option<Mat<A>> {
    if let Some(centring) = gather.centring.as_ref().filter(|_| basis.is_none()) {
        return (!interrupted()).then(|| of_sparse_rows(cpu, gather, centring, sample));
    }
    // Deep enough for the product to run at full speed, and no deeper than the cache holds.
    const BLOCK_ROWS: usize = 512;
    let (size, count) = (basis.map_or(gather.width(), |basis| basis.ncols()), sample.rows.len());
    let accumulate = |sum: &mut Mat<A>, block: &Block<A>, par: Par| {
        let (mut b, full, one) = (block.matrix(), BlockStructure::Rectangular, A::nearest(1.0));
        let mut turned;
        if let Some(basis) = basis {
            turned = zero_matrix(block.rows, size);
            faer::linalg::matmul::matmul(&mut turned, Accum::Replace, b, basis, one, par);
            b = turned.as_ref();
        }
        matmul(sum.as_mut(), BlockStructure::TriangularLower, Accum::Add, b.transpose(), full, b, full, one, par);
    };
    let mut total = zero_matrix::<A>(size, size);

    // Threads take rows and keep a sum each while those sums are small; after that they share one.
    let parts = ((8 << 20) / (size * size * size_of::<A>()).max(1)).min(count / (2 * BLOCK_ROWS)).min(32);
    if parts >= 4 {
        // Enough arithmetic between checks for an interruption that threads seldom wait for each other.
        const FLOPS_BETWEEN_CHECKS: usize = 1 << 34;
        let mut sums = Vec::from_iter((0..parts).map(|_| (zero_matrix(size, size), Block::default())));
        for round in sample.whole().chunks(FLOPS_BETWEEN_CHECKS / (size * gather.width()).max(1 << 12)) {
            if interrupted() {
                return None;
            }
            cpu.threads.map(round.chunks(round.rows.len().div_ceil(parts)).zip(&mut sums), |(share, (sum, block))| {
                for Run { rows, root_weights } in share.chunks(BLOCK_ROWS) {
                    gather.fill(rows, root_weights, block);
                    accumulate(sum, block, Par::Seq);
                }
            });
        }
        sums.into_iter().for_each(|(sum, _)| total += sum);
        return Some(total);
    }
    let mut blocks: [Block<A>; 4] = Default::default();
    for share in sample.whole().chunks(blocks.len() * BLOCK_ROWS) {
        let jobs = share.chunks(BLOCK_ROWS).zip(&mut blocks);
        let filled = cpu.threads.map(jobs, |(run, block)| gather.fill(run.rows, run.root_weights, block)).len();
        for block in &blocks[..filled] {
            if interrupted() {
                return None;
            }
            cpu.threads.linear_algebra(share.rows.len() * size * size, |par| accumulate(&mut total, block, par));
        }
    }
    Some(total)
}

/// The same from the products of the stored values alone, which are centred afterwards.
fn of_sparse_rows<A: Real + RealField>(
    cpu: Cpu,
    gather: &Gather<'_>,
    centring: &Centring<'_>,
    sample: &Sample,
) -> Mat<A> {
    let (data, size, ones, jobs) = (gather.data, gather.width(), gather.inverse_scales.len(), cpu.threads.count());
    let positions = Vec::from_iter((0..data.columns()).map(|j| gather.position(j).map_or(u16::MAX, |at| at as u16)));
    // A thread takes every row, and its own share of the triangle's columns.
    let shares = cpu.threads.map(0..jobs, |job| {
        let mut columns = Vec::from_iter((0..size).map(|j| vec![0.0; if j % jobs == job { size - j } else { 0 }]));
        let mut entries = Vec::new();
        with_sparse!(data.x, centring, source => for (&row, factor) in sample.rows.iter().zip(&sample.root_weights) {
            entries.clear();
            entries.extend(source.row(row).map(|(j, value)| (usize::from(positions[j]), value)).filter(|entry| entry.0 < ones));
            entries.sort_unstable_by_key(|entry| entry.0);
            entries.push((ones, 1.0));
            let target = |k: usize| (data.y[k].get(row) - gather.units.score_centres[k]) / gather.units.score_scale;
            entries.extend((ones + 1..size).map(|j| (j, target(j - ones - 1))));
            for (first, &(j, value)) in entries.iter().enumerate() {
                let (column, weighted) = (&mut columns[j], factor * factor * value);
                if !column.is_empty() {
                    entries[first..].iter().for_each(|&(i, other)| column[i - j] += weighted * other);
                }
            }
        });
        columns
    });
    let raw = |i: usize, j: usize| shares[i.min(j) % jobs][i.min(j)][i.abs_diff(j)];
    let centre = |j: usize| if j < ones { centring.implicit[gather.chosen.map_or(j, |chosen| chosen[j])] } else { 0.0 };
    let (centres, sums): (Vec<f64>, Vec<f64>) = (0..size).map(|j| (centre(j), raw(ones, j))).unzip();
    let scale = |j: usize| gather.inverse_scales.get(j).copied().unwrap_or(1.0);
    let mut lower = zero_matrix(size, size);
    for j in 0..size {
        for (i, raw) in (j..).zip(&shares[j % jobs][j]) {
            let centred = raw - centres[i] * sums[j] - centres[j] * (sums[i] - centres[i] * sums[ones]);
            lower[(i, j)] = A::nearest(centred * scale(i) * scale(j));
        }
    }
    lower
}
