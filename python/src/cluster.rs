//! The library's cluster, carried by the Python object of `_cluster.py`.

use std::sync::{Mutex, PoisonError};

use downslope::{Dataset, Error};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::exception;
use crate::inputs::{Data, Options};

pub struct Cluster {
    carrier: Py<PyAny>,
    /// What the carrier raised, which says more than the library's error can.
    raised: Mutex<PyResult<()>>,
}

impl Cluster {
    pub fn new(carrier: Py<PyAny>) -> Self {
        Self { carrier, raised: Mutex::new(Ok(())) }
    }

    pub fn result(&self) -> PyResult<()> {
        std::mem::replace(&mut self.raised.lock().unwrap_or_else(PoisonError::into_inner), Ok(()))
    }
}

impl downslope::Cluster for Cluster {
    fn ask(&self, request: &[u8]) -> downslope::Result<Vec<Vec<u8>>> {
        let answers =
            Python::attach(|py| self.carrier.call_method1(py, "ask", (request,))?.extract::<Vec<PyBackedBytes>>(py));
        answers.map(|answers| answers.iter().map(|answer| answer.to_vec()).collect()).map_err(|error| {
            let message = error.to_string();
            *self.raised.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
            Error::Cluster(message)
        })
    }
}

#[pyclass(module = "downslope._core")]
pub struct Part {
    /// It borrows the arrays of the `Data`, and is dropped before that.
    part: downslope::Part<'static>,
    _data: Py<PyAny>,
}

#[pymethods]
impl Part {
    #[new]
    fn new(py: Python<'_>, owner: Bound<'_, PyAny>, options: Options, index: usize, slot: usize) -> PyResult<Self> {
        let data: Data<'_> = owner.extract()?;
        let (dataset, trainer) = (data.dataset().map_err(exception)?, options.trainer().map_err(exception)?);
        // SAFETY: the data set borrows nothing but the memory of the arrays of `owner`, which the part keeps.
        // That is frozen and private to it, and its arrays are results of Dask's tasks, which no task may change.
        let dataset = unsafe { std::mem::transmute::<Dataset<'_>, Dataset<'static>>(dataset) };
        let part = py.detach(|| trainer.part(dataset, index, slot)).map_err(exception)?;
        Ok(Self { part, _data: owner.unbind() })
    }
}

/// One answer for all of a worker's `parts`.
#[pyfunction]
pub fn answer(py: Python<'_>, mut parts: Vec<PyRefMut<'_, Part>>, request: &[u8]) -> PyResult<Vec<u8>> {
    let parts = Vec::from_iter(parts.iter_mut().map(|own| &mut own.part));
    py.detach(|| downslope::Part::answer(parts, request)).map_err(exception)
}
