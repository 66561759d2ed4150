//! Weighted sums of the columns of chosen rows, and of their squares.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::chosen::clear_upper_halves;
use super::{Block, Gather, sparse};
use crate::data::{Centring, with_sparse};
use crate::engine::Moments;
use crate::threads::Threads;

impl Moments {
    /// Those of `rows` under each column of `weights`.
    pub(super) fn of(threads: Threads, gather: &Gather<'_>, rows: &[usize], weights: MatRef<'_, f64>) -> Vec<Self> {
        let Some(centring) = &gather.centring else { return Self::of_dense(threads, gather, rows, weights) };
        let of_column = |k| {
            Self::of_sparse(
                threads,
                gather,
                centring,
                &Vec::from_iter(rows.iter().copied().zip(weights.col(k).iter().copied())),
            )
        };
        (0..weights.ncols()).map(of_column).collect()
    }

    /// Each row is read once, however many weights it has.
    fn of_dense(threads: Threads, gather: &Gather<'_>, rows: &[usize], weights: MatRef<'_, f64>) -> Vec<Self> {
        const HEIGHT: usize = 16;
        let (width, count, height) = (gather.width(), weights.ncols(), rows.len().div_ceil(8).max(64));
        // Each job has all sums to itself, so those of very many classes get one job.
        let height = if width * count > 1 << 20 { rows.len().max(1) } else { height };
        let parts = threads.map((0..).step_by(height).zip(rows.chunks(height)), |(first, rows)| {
            let (mut block, mut both) = (Block::<f64>::default(), vec![0.0; 2 * width * count]);
            for (first, rows) in (first..).step_by(HEIGHT).zip(rows.chunks(HEIGHT)) {
                gather.fill(rows, &[1.0; HEIGHT][..rows.len()], &mut block);
                for (power, sums) in (1..).zip(both.chunks_mut(width * count)) {
                    if power == 2 {
                        block.values.iter_mut().for_each(|value| *value *= *value);
                    }
                    let (sums, weights) =
                        (MatMut::from_column_major_slice_mut(sums, width, count), weights.subrows(first, rows.len()));
                    matmul(sums, Accum::Add, block.matrix().transpose(), weights, 1.0, Par::Seq);
                }
            }
            clear_upper_halves();
            both
        });
        let mut both = sparse::total(threads, parts);
        both.resize(2 * width * count, 0.0);
        let part = |k: usize| both[k * width..][..width].to_vec();
        (0..count).map(|k| Self { sums: part(k), squares: part(count + k) }).collect()
    }

    fn of_sparse(threads: Threads, gather: &Gather<'_>, centring: &Centring<'_>, rows: &[(usize, f64)]) -> Self {
        let (x, width) = (&gather.data.x, gather.width());
        let height = rows.len().div_ceil(sparse::job_count(x.stored() / x.rows() * rows.len(), width)).max(64);
        let parts = threads.map(
            rows.chunks(height),
            |rows| with_sparse!(x, centring, source => sparse::moments(source, rows.iter().copied(), width)),
        );
        let (mut both, weight) = (sparse::total(threads, parts), rows.iter().map(|row| row.1).sum::<f64>());
        both.resize(2 * width, 0.0);
        let centred = |((&[sum, square], centre), by): ((&[f64; 2], &f64), &f64)| {
            ((sum - centre * weight) * by, (square - centre * (2.0 * sum - centre * weight)).max(0.0) * by * by)
        };
        let columns = both.as_chunks::<2>().0.iter().zip(&*centring.implicit).zip(&gather.inverse_scales);
        let (sums, squares) = columns.map(centred).chain([(weight, weight)]).unzip();
        Self { sums, squares }
    }
}
