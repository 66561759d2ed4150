//! Arithmetic on parameter vectors. Long ones are cut into fixed pieces for the fit's threads.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use fearless_simd::{Level, dispatch};
use ndarray::aview1;

use crate::data::zeros;
use crate::threads::Threads;

const PIECE: usize = 1 << 18;

/// Calls `change` with the positions and the entries of each piece of `vector`.
#[inline(always)]
pub(crate) fn update(vector: &mut [f64], change: impl Fn(Range<usize>, &mut [f64]) + Sync) {
    if vector.len() <= PIECE {
        return change(0..vector.len(), vector);
    }
    let pieces = (0..).step_by(PIECE).zip(vector.chunks_mut(PIECE));
    Threads::map_on_lent(pieces, |(first, piece)| change(first..first + piece.len(), piece));
}

/// The sum of what `part` gives for the pieces of `length` positions.
#[inline(always)]
pub(crate) fn sum(length: usize, part: impl Fn(Range<usize>) -> f64 + Sync) -> f64 {
    if length <= PIECE {
        return part(0..length);
    }
    Threads::map_on_lent((0..length).step_by(PIECE), |first| part(first..length.min(first + PIECE))).iter().sum()
}

pub(crate) fn from_fn(length: usize, entry: impl Fn(usize) -> f64 + Sync) -> Vec<f64> {
    let mut vector = zeros(length);
    update(&mut vector, |own, piece| own.zip(piece).for_each(|(at, out)| *out = entry(at)));
    vector
}

/// `entry` of each pair of elements.
pub(crate) fn combined(a: &[f64], b: &[f64], entry: impl Fn(f64, f64) -> f64 + Sync) -> Vec<f64> {
    let mut vector = zeros(a.len().min(b.len()));
    update(&mut vector, |own, piece| {
        piece.iter_mut().zip(a[own.clone()].iter().zip(&b[own])).for_each(|(out, (&a, &b))| *out = entry(a, b));
    });
    vector
}

pub(crate) fn copy(a: &[f64]) -> Vec<f64> {
    combined(a, a, |a, _| a)
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    sum(a.len(), |own| aview1(&a[own.clone()]).dot(&aview1(&b[own])))
}

pub(crate) fn norm(a: &[f64]) -> f64 {
    dot(a, a).sqrt()
}

/// `a += factor * b`, as far as the shorter goes.
#[inline]
pub(crate) fn add_scaled(a: &mut [f64], factor: f64, b: &[f64]) {
    let length = a.len().min(b.len());
    update(&mut a[..length], |own, a| {
        let pairs = a.iter_mut().zip(&b[own]);
        let add = |(a, b): (&mut f64, &f64)| *a += factor * b;
        if length < 64 { pairs.for_each(add) } else { dispatch!(Level::new(), _ => pairs.for_each(add)) }
    });
}

/// `a - b`
pub(crate) fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    combined(a, b, |a, b| a - b)
}

/// `a * b`, element by element.
pub(crate) fn product(a: &[f64], b: &[f64]) -> Vec<f64> {
    combined(a, b, |a, b| a * b)
}

/// `out = matrix * vector`, for each of one or more `vectors` that lie end to end.
pub(crate) fn multiply(matrix: MatRef<'_, f64>, vectors: &[f64], out: &mut [f64]) {
    let count = (vectors.len() + out.len()) / (matrix.ncols() + matrix.nrows());
    let out = MatMut::from_column_major_slice_mut(out, matrix.nrows(), count);
    matmul(out, Accum::Replace, matrix, MatRef::from_column_major_slice(vectors, matrix.ncols(), count), 1.0, Par::Seq);
}
