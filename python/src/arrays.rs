//! NumPy arrays and SciPy matrices, borrowed in place.

use downslope::half::{bf16, f16};
use downslope::{Dataset, Error, Matrix, Real, Result, Vector};
use numpy::{Element, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::device::DeviceCopy;

#[derive(FromPyObject)]
pub enum Matrix2<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
    Sparse(Compressed<'py>),
    F16(PyReadonlyArray2<'py, f16>),
    I8(PyReadonlyArray2<'py, i8>),
    U8(PyReadonlyArray2<'py, u8>),
    /// A `DeviceMatrix`.
    Device {
        #[pyo3(attribute("_copy"))]
        copy: Bound<'py, DeviceCopy>,
        #[pyo3(attribute("_rows"))]
        rows: Option<PyReadonlyArray1<'py, usize>>,
    },
    /// An array of the `BFLOAT16` of `_dlpack.py`.
    Bf16 {
        #[pyo3(item("bfloat16"))]
        bits: PyReadonlyArray2<'py, u16>,
    },
}

/// One of SciPy's matrices, in the format CSR or CSC.
#[derive(FromPyObject)]
pub struct Compressed<'py> {
    format: String,
    shape: (usize, usize),
    indptr: Indices<'py>,
    indices: Indices<'py>,
    data: Vector1<'py>,
}

#[derive(FromPyObject)]
enum Indices<'py> {
    Narrow(PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>),
}

impl Compressed<'_> {
    fn view(&self) -> Result<Matrix<'_>> {
        match &self.data {
            Vector1::F64(values) => self.with(contiguous(values)?),
            Vector1::F32(values) => self.with(contiguous(values)?),
        }
    }

    fn with<'a, T: Real>(&'a self, values: &'a [T]) -> Result<Matrix<'a>> {
        let (rows, columns) = self.shape;
        let starts: Vec<usize> = match &self.indptr {
            Indices::Narrow(starts) => starts.as_array().iter().map(|&start| start as usize).collect(),
            Indices::Wide(starts) => starts.as_array().iter().map(|&start| start as usize).collect(),
        };
        match (&self.indices, self.format == "csr") {
            (Indices::Narrow(indices), true) => Matrix::csr(columns, starts, contiguous(indices)?, values),
            (Indices::Wide(indices), true) => Matrix::csr(columns, starts, contiguous(indices)?, values),
            (Indices::Narrow(indices), false) => Matrix::csc(rows, starts, contiguous(indices)?, values),
            (Indices::Wide(indices), false) => Matrix::csc(rows, starts, contiguous(indices)?, values),
        }
    }
}

fn contiguous<'a, T: Element>(array: &'a PyReadonlyArray1<'_, T>) -> Result<&'a [T]> {
    array.as_slice().map_err(|error| Error::Shape(error.to_string()))
}

impl Matrix2<'_> {
    pub fn view(&self) -> Result<Matrix<'_>> {
        Ok(match self {
            Self::F64(array) => array.as_array().into(),
            Self::F32(array) => array.as_array().into(),
            Self::Sparse(matrix) => matrix.view()?,
            Self::F16(array) => array.as_array().into(),
            Self::I8(array) => array.as_array().into(),
            Self::U8(array) => array.as_array().into(),
            Self::Device { copy, rows: None } => copy.get().matrix.view(),
            Self::Device { copy, rows: Some(rows) } => copy.get().matrix.select(contiguous(rows)?)?,
            // SAFETY: a `bf16` is a `u16` in another name, and the view lives no longer than the borrow of `bits`.
            Self::Bf16 { bits } => unsafe { bits.as_array().raw_view().cast::<bf16>().deref_into_view() }.into(),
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
