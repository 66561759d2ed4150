//! The CPU engine: SIMD kernels, chosen at run time, over fixed chunks of rows on all cores.

mod bandwidth;
mod chosen;
mod direction;
mod doubled;
mod gather;
mod gram;
mod kernels;
mod moments;
mod operations;
mod panel;
mod pass;
mod pilot;
mod prefetch;
mod products;
mod residuals;
mod scores;
mod sparse;
mod survey;

use std::ops::Range;

pub(crate) use bandwidth::read_all;
pub(crate) use direction::Direction;
use fearless_simd::Level;
pub(crate) use gather::{Block, Gather};
pub(crate) use pass::CpuEngine;
pub(crate) use scores::scores;
pub(crate) use survey::Survey;

use super::Importance;
use crate::data::{Dataset, Matrix};
use crate::threads::Threads;

/// The threads and the instruction set to compute with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu {
    pub threads: Threads,
    pub level: Level,
}

impl Cpu {
    pub fn new(threads: Option<usize>) -> crate::Result<Self> {
        Ok(Self { threads: Threads::new(threads)?, level: Level::new() })
    }

    /// Such as "8 threads, AVX2".
    pub fn name(&self) -> String {
        let simd = match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "NEON",
            _ => "baseline SIMD",
        };
        let count = self.threads.count();
        format!("{count} thread{}, {simd}", if count == 1 { "" } else { "s" })
    }
}

/// The rows of a matrix, cut into jobs for threads.
///
/// They depend on the problem alone, so sums come out the same on any number of threads.
#[derive(Clone, Copy)]
struct Chunks {
    /// The rows of each but the last.
    rows: usize,
    first: usize,
    end: usize,
}

impl Chunks {
    fn new(x: &Matrix<'_>, outputs: usize) -> Self {
        Self::of(x, 0..x.rows(), outputs)
    }

    fn of(x: &Matrix<'_>, rows: Range<usize>, outputs: usize) -> Self {
        // Enough jobs to balance many cores, each large enough to repay waking one and its own sums.
        let most = ((8 << 20) / (8 * outputs * x.columns())).clamp(16, 256);
        let bytes = x.bytes().div_ceil(x.rows().max(1)) * rows.len();
        let jobs = ((bytes * outputs.div_ceil(4)) >> 19).clamp(1, most);
        Self { rows: rows.len().div_ceil(jobs).max(1).next_multiple_of(64), first: rows.start, end: rows.end }
    }

    fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        (self.first..self.end).step_by(self.rows).map(move |first| first..self.end.min(first + self.rows))
    }
}

/// Prefetches the targets that follow those of `rows`. On narrow rows they are a fair part of a pass.
#[inline(always)]
fn prefetch_targets(data: &Dataset<'_>, rows: &Range<usize>) {
    let (start, end) = (data.y[0].address(rows.end), data.y[0].address(rows.end + rows.len()));
    prefetch::prefetch_run(start, end.addr() - start.addr());
}
