//! NumPy arrays of either precision, borrowed in place.

use downslope::{Matrix, Vector};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub enum Matrix2<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
}

impl Matrix2<'_> {
    pub fn view(&self) -> Matrix<'_> {
        match self {
            Self::F64(array) => array.as_array().into(),
            Self::F32(array) => array.as_array().into(),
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
