//! Reading a matrix and doing next to nothing with it: the limit that a pass is measured against.

use fearless_simd::{dispatch, prelude::*};

use super::Cpu;
use super::kernels::{lanes, load, splat};
use super::prefetch::prefetch;
use crate::data::{Matrix, Real};

/// Ways to read all of a matrix, which return a sum of it. The fastest differs from machine to machine.
pub(crate) fn read_all() -> [fn(Cpu, &Matrix<'_>) -> f64; 4] {
    [read::<1, 0>, read::<4, 0>, read::<1, 8192>, read::<4, 2048>]
}

/// Reads `STREAMS` places at once, asking for memory `AHEAD` bytes early.
fn read<const STREAMS: usize, const AHEAD: usize>(cpu: Cpu, x: &Matrix<'_>) -> f64 {
    // The values are only loaded, so their type does not matter.
    let bytes = x.values.bytes().0;
    let words: &[f32] = bytemuck::pod_align_to(bytes).1;
    let parts = cpu.threads.map(
        words.chunks(words.len().div_ceil(251).max(1)),
        |values| dispatch!(cpu.level, simd => sum::<_, _, STREAMS, AHEAD>(simd, values)),
    );
    parts.iter().sum()
}

#[inline(always)]
fn sum<S: Simd, T: Real, const STREAMS: usize, const AHEAD: usize>(simd: S, values: &[T]) -> f64 {
    let lanes = lanes::<S, T>();
    let length = values.len() / (STREAMS * lanes) * lanes;
    let mut sums = [splat(simd, T::default()); STREAMS];
    for at in (0..length).step_by(lanes) {
        for (stream, sum) in sums.iter_mut().enumerate() {
            if AHEAD > 0 {
                prefetch(values[stream * length + at..].as_ptr().cast::<u8>().wrapping_add(AHEAD));
            }
            *sum += load(simd, values, stream * length + at);
        }
    }
    let rest = values[STREAMS * length..].iter().copied();
    sums.iter().map(|sum| sum.reduce_sum()).chain(rest).map(Into::into).sum()
}
