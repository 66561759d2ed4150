//! Arithmetic on parameter vectors.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::aview1;

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    aview1(a).dot(&aview1(b))
}

pub(crate) fn norm(a: &[f64]) -> f64 {
    dot(a, a).sqrt()
}

/// `a += factor * b`
pub(crate) fn add_scaled(a: &mut [f64], factor: f64, b: &[f64]) {
    a.iter_mut().zip(b).for_each(|(a, b)| *a += factor * b);
}

/// `a - b`
pub(crate) fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// `a * b`, element by element.
pub(crate) fn product(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

/// `out = matrix * vector`
pub(crate) fn multiply(matrix: MatRef<'_, f64>, vector: &[f64], out: &mut [f64]) {
    let out = MatMut::from_column_major_slice_mut(out, matrix.nrows(), 1);
    matmul(out, Accum::Replace, matrix, MatRef::from_column_major_slice(vector, vector.len(), 1), 1.0, Par::Seq);
}
