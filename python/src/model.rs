//! The library's model, with its file and its column encoding.

use std::path::PathBuf;

use downslope::io::{Cells, class_numbers, find_columns, score_columns};
use downslope::{Encoding, Schema, with_threads};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::arrays::Matrix2;
use crate::exception;

#[pyclass(frozen, module = "downslope._core")]
pub struct Model(pub downslope::Model);

#[derive(FromPyObject)]
enum Column<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Texts(Vec<Option<String>>),
}

#[pymethods]
impl Model {
    #[new]
    fn from_json(json: &str) -> PyResult<Self> {
        downslope::Model::from_json(json).map(Self).map_err(exception)
    }

    /// A pickle holds the model's file, so it lasts as long as that format does.
    fn __getnewargs__(&self) -> (String,) {
        (self.0.to_json(),)
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        downslope::Model::load(path).map(Self).map_err(exception)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(exception)
    }

    /// The same columns and loss, with these targets and parameters.
    fn replace(
        &self,
        targets: Vec<String>,
        intercepts: Vec<f64>,
        coefficients: PyReadonlyArray1<'_, f64>,
    ) -> PyResult<Self> {
        let (model, coefficients) = (&self.0, coefficients.as_array().to_vec());
        let (schema, means, deviations) =
            (Schema { targets, ..model.schema().clone() }, model.means(), model.deviations());
        downslope::Model::new(schema, model.loss(), intercepts, coefficients, means.into(), deviations.into())
            .map(Self)
            .map_err(exception)
    }

    /// The intercept and the coefficients by name, as JSON.
    fn parameters(&self) -> String {
        serde_json::Value::from(self.0.parameters_by_name()).to_string()
    }

    #[getter]
    fn intercepts<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_slice(py, self.0.intercepts())
    }

    /// NumPy makes the array, so that one too large for memory is a `MemoryError`.
    #[getter]
    fn coefficients<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let zeros = py.import("numpy")?.call_method1("zeros", (self.0.outputs() * self.width(),))?;
        let array = zeros.cast_into::<PyArray1<f64>>()?;
        self.0.write_coefficients(array.readwrite().as_slice_mut()?);
        Ok(array)
    }

    /// The number of features.
    #[getter]
    fn width(&self) -> usize {
        self.0.schema().width()
    }

    #[getter]
    fn loss(&self) -> &str {
        self.0.loss().name()
    }

    #[getter]
    fn targets(&self) -> Vec<String> {
        self.0.schema().targets.clone()
    }

    #[getter]
    fn classes(&self) -> Vec<String> {
        self.0.schema().classes.clone()
    }

    #[getter]
    fn has_offset(&self) -> bool {
        self.0.schema().offset.is_some()
    }

    /// Whether the offset is the logarithm of its column.
    #[getter]
    fn has_exposure(&self) -> bool {
        self.0.schema().offset.as_ref().is_some_and(|offset| offset.is_exposure)
    }

    #[getter]
    fn feature_names(&self) -> Vec<String> {
        self.0.schema().feature_names()
    }

    /// For each of the model's columns, and any offset's, its position among `names` and whether it holds numbers.
    fn find_columns(&self, names: Vec<String>) -> PyResult<Vec<(usize, bool)>> {
        let numeric = self.0.schema().columns.iter().map(|column| column.encoding == Encoding::Number).chain([true]);
        Ok(find_columns(&self.0, &names).map_err(exception)?.into_iter().zip(numeric).collect())
    }

    /// The position among the classes of each of the distinct `labels`, which come with their counts; and notices.
    fn class_numbers(&self, labels: Vec<(String, usize)>) -> PyResult<(Vec<usize>, Vec<String>)> {
        class_numbers(&self.0, &labels).map_err(exception)
    }

    /// The scores of a matrix. Unlike `coefficients`, they take no memory for the features that never occurred.
    fn scores<'py>(
        &self,
        py: Python<'py>,
        x: Matrix2<'py>,
        offsets: Option<Vec<f64>>,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let x = x.view().map_err(exception)?;
        let scores = py.detach(|| with_threads(threads, || self.0.scores(x, offsets.as_deref()))?);
        Ok(scores.map_err(exception)?.into_pyarray(py))
    }

    /// The scores for those columns, and notices of unseen levels.
    fn score_columns<'py>(
        &self,
        py: Python<'py>,
        columns: Vec<Column<'py>>,
        threads: Option<usize>,
    ) -> PyResult<(Bound<'py, PyArray1<f64>>, Vec<String>)> {
        let cells = |column: Column<'_>| match column {
            Column::Numbers(values) => Cells::Numbers(values.as_array().to_vec()),
            Column::Texts(values) => Cells::Texts(values),
        };
        let columns: Vec<Cells> = columns.into_iter().map(cells).collect();
        let (scores, notices) =
            py.detach(|| with_threads(threads, || score_columns(&self.0, &columns))?).map_err(exception)?;
        Ok((PyArray1::from_vec(py, scores), notices))
    }
}
