//! The core of a `DeviceMatrix`, and the one thing that DLPack needs beyond NumPy.

use std::ffi::c_void;

use downslope::{DeviceMatrix, Matrix};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arrays::Matrix2;
use crate::exception;
use crate::fit::interruptible;

#[pyclass(frozen, module = "downslope._core")]
pub struct DeviceCopy {
    /// It borrows the memory of the host's matrix, and is dropped before that.
    pub matrix: DeviceMatrix<'static>,
    _host: Py<PyAny>,
}

#[pymethods]
impl DeviceCopy {
    #[new]
    fn new(py: Python<'_>, host: Bound<'_, PyAny>, device: &str) -> PyResult<Self> {
        let (x, device): (Matrix2<'_>, _) = (host.extract()?, device.parse().map_err(exception)?);
        // SAFETY: the matrix borrows nothing but the memory of the arrays of `host`, which is kept here.
        // `to_device` makes that a private copy, unless its caller has promised not to change it.
        let x = unsafe { std::mem::transmute::<Matrix<'_>, Matrix<'static>>(x.view().map_err(exception)?) };
        let matrix = interruptible(py, |check| DeviceMatrix::interruptible(x, device, check).map_err(exception))?;
        Ok(Self { matrix, _host: host.unbind() })
    }

    /// Where it is, as JSON.
    #[getter]
    fn placement(&self) -> String {
        serde_json::json!(self.matrix.placement()).to_string()
    }
}

/// The start of DLPack's `DLTensor`, and so of its `DLManagedTensor`.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    type_code: u8,
}

/// The start of its `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// If a DLPack `capsule` that nobody has consumed holds bfloat16, labels that as uint16. Returns whether it did.
#[pyfunction]
pub fn relabel_bfloat16(capsule: &Bound<'_, PyCapsule>) -> PyResult<bool> {
    const UNSIGNED: u8 = 1;
    const BFLOAT: u8 = 4;
    // SAFETY: under these names a capsule points to these structs, which belong to its consumer. The layout
    // after the version is that of major version 1.
    let tensor = unsafe {
        if capsule.is_valid_checked(Some(c"dltensor")) {
            capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_mut()
        } else {
            let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<Versioned>().as_mut();
            if versioned.version[0] != 1 {
                return Ok(false);
            }
            &mut versioned.tensor
        }
    };
    let is_bfloat = tensor.type_code == BFLOAT;
    if is_bfloat {
        tensor.type_code = UNSIGNED;
    }
    Ok(is_bfloat)
}
