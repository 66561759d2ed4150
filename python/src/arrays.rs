//! NumPy arrays of either precision, borrowed in place.

use downslope::{Dataset, Matrix, Result, Vector};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub enum Matrix2<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
}

impl Matrix2<'_> {
    pub fn view(&self) -> Result<Matrix<'_>> {
        Ok(match self {
            Self::F64(array) => array.as_array().into(),
            Self::F32(array) => array.as_array().into(),
        })
    }
}

/// A column for each target.
#[derive(FromPyObject)]
pub enum Targets<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
}

impl Targets<'_> {
    pub fn with<'a>(&'a self, x: Matrix<'a>) -> Result<Dataset<'a>> {
        match self {
            Self::F64(array) => Dataset::with_targets(x, array.as_array()),
            Self::F32(array) => Dataset::with_targets(x, array.as_array()),
        }
    }
}

#[derive(FromPyObject)]
pub enum Vector1<'py> {
    F64(PyReadonlyArray1<'py, f64>),
    F32(PyReadonlyArray1<'py, f32>),
}

impl Vector1<'_> {
    pub fn view(&self) -> Vector<'_> {
        match self {
            Self::F64(array) => array.as_array().into(),
            Self::F32(array) => array.as_array().into(),
        }
    }
}
