//! Arithmetic on parameter vectors. Long ones are cut into fixed pieces for the fit's threads.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use fearless_simd::{Level, dispatch};
use ndarray::aview1;

use crate::data::zeros;
use crate::threads::Threads;

const PIECE: usize = 1 << 18;

/// Shorter vectors do not repay the choice of an instruction set.
const LONG: usize = 64;

/// Calls `change` with the positions and the entries of each piece of `vector`.
#[inline(always)]
pub(crate) fn update(vector: &mut [f64], change: impl Fn(Range<usize>, &mut [f64]) + Sync) {
    if vector.len() < LONG {
        return change(0..vector.len(), vector);
    }
    let of_piece =
        |(first, piece): (usize, &mut [f64])| dispatch!(Level::new(), _ => change(first..first + piece.len(), piece));
    if vector.len() <= PIECE {
        return of_piece((0, vector));
    }
    Threads::map_on_lent((0..).step_by(PIECE).zip(vector.chunks_mut(PIECE)), of_piece);
}

/// The sum of `term` over pairs of elements, as far as the shorter goes. Its rounding is the same on every processor.
#[inline(always)]
pub(crate) fn sum<A: Copy + Sync>(a: &[A], b: &[f64], term: impl Fn(A, f64) -> f64 + Sync) -> f64 {
    const LANES: usize = 32;
    let length = a.len().min(b.len());
    let in_turn = |a: &[A], b: &[f64]| a.iter().zip(b).fold(0.0, |total, (&a, &b)| total + term(a, b));
    if length < LONG {
        return in_turn(a, b);
    }
    let of_piece = |(a, b): (&[A], &[f64])| {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let totals = dispatch!(Level::new(), _ => {
            let mut totals = [0.0; LANES];
            for (a, b) in a.iter().zip(b) {
                (0..LANES).for_each(|lane| totals[lane] += term(a[lane], b[lane]));
            }
            totals
        });
        aview1(&totals).sum() + in_turn(a_rest, b_rest)
    };
    if length <= PIECE {
        return of_piece((&a[..length], &b[..length]));
    }
    Threads::map_on_lent(a[..length].chunks(PIECE).zip(b[..length].chunks(PIECE)), of_piece).iter().sum()
}

/// The sum of `term` over the elements of several `sources`, as far as the first goes.
#[inline(always)]
pub(crate) fn sum_of<const N: usize>(sources: [&[f64]; N], term: impl Fn([f64; N]) -> f64 + Sync) -> f64 {
    /// The terms are formed in runs that stay in the first-level cache.
    const RUN: usize = 1024;
    let mut terms = vec![0.0; sources[0].len().min(RUN)];
    let of_run = |first: usize| {
        let terms = &mut terms[..RUN.min(sources[0].len() - first)];
        assign(terms, sources.map(|source| &source[first..]), |_, elements| term(elements));
        sum(terms, terms, |term, _| term)
    };
    (0..sources[0].len()).step_by(RUN).map(of_run).sum()
}

pub(crate) fn from_fn(length: usize, entry: impl Fn(usize) -> f64 + Sync) -> Vec<f64> {
    let mut vector = zeros(length);
    update(&mut vector, |own, piece| own.zip(piece).for_each(|(at, out)| *out = entry(at)));
    vector
}

/// `entry` of each pair of elements.
pub(crate) fn combined(a: &[f64], b: &[f64], entry: impl Fn(f64, f64) -> f64 + Sync) -> Vec<f64> {
    if a.len() <= PIECE {
        return a.iter().zip(b).map(|(&a, &b)| entry(a, b)).collect();
    }
    let mut vector = zeros(a.len().min(b.len()));
    assign(&mut vector, [a, b], |_, [a, b]| entry(a, b));
    vector
}

/// Sets each element of `out` to what `entry` makes of it and of the elements of `sources` beside it.
#[inline(always)]
pub(crate) fn assign<const N: usize>(
    out: &mut [f64],
    sources: [&[f64]; N],
    entry: impl Fn(f64, [f64; N]) -> f64 + Sync,
) {
    update(
        out,
        #[inline(always)]
        |own, piece| {
            let sources = sources.map(|source| &source[own.start..][..piece.len()]);
            for (at, out) in piece.iter_mut().enumerate() {
                *out = entry(*out, std::array::from_fn(|k| sources[k][at]));
            }
        },
    );
}

pub(crate) fn copy(a: &[f64]) -> Vec<f64> {
    combined(a, a, |a, _| a)
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    sum(a, b, |a, b| a * b)
}

pub(crate) fn norm(a: &[f64]) -> f64 {
    dot(a, a).sqrt()
}

/// The position of the first of the largest entries.
pub(crate) fn position_of_largest(a: &[f64]) -> usize {
    (1..a.len()).fold(0, |best, at| if a[at] > a[best] { at } else { best })
}

/// `a += factor * b`, as far as the shorter goes.
#[inline]
pub(crate) fn add_scaled(a: &mut [f64], factor: f64, b: &[f64]) {
    let length = a.len().min(b.len());
    assign(&mut a[..length], [b], move |a, [b]| a + factor * b);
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
