//! Fitting and predicting, with the interpreter released.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use downslope::{Dataset, Iteration, Matrix, Precision, Real, Schema, Solver, Trainer, predict_into};
use numpy::{Element, PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::arrays::{Matrix2, Vector1};
use crate::exception;
use crate::model::Model;

/// How often a fit lets Python handle signals and show progress.
const CHECK_EVERY: Duration = Duration::from_millis(50);

#[derive(FromPyObject)]
pub struct Options {
    alpha: f64,
    intercept: bool,
    positive: bool,
    gradient_descent: bool,
    learning_rate: Option<f64>,
    max_iter: Option<usize>,
    tol: Option<f64>,
    seed: u64,
    device: String,
    threads: Option<usize>,
}

impl Options {
    fn trainer(&self, data: &Dataset<'_>) -> downslope::Result<Trainer> {
        let mut trainer = Trainer::new().l2(self.alpha / data.total_weight()).intercept(self.intercept);
        trainer = trainer.positive(self.positive).learning_rates(self.learning_rate).seed(self.seed);
        trainer = self.gradient_descent.then_some(Solver::Gd).into_iter().fold(trainer, Trainer::solver);
        trainer = self.max_iter.into_iter().fold(trainer, Trainer::max_iter);
        trainer = self.tol.into_iter().fold(trainer, Trainer::tol);
        trainer = self.threads.into_iter().fold(trainer, Trainer::threads);
        Ok(trainer.device(self.device.parse()?))
    }
}

/// Returns the model, the report as JSON, why the fit ended, and J at each iteration.
#[pyfunction]
pub fn fit(
    py: Python<'_>,
    x: Matrix2<'_>,
    y: Vector1<'_>,
    weights: Option<Vector1<'_>>,
    names: Option<Vec<String>>,
    options: Options,
    progress: Option<Py<PyAny>>,
) -> PyResult<(Model, String, String, Vec<f64>)> {
    let (x, y, weights) = (x.view(), y.view(), weights.as_ref().map(Vector1::view));
    let (mut checked, mut interruption) = (Instant::now(), None);
    let observer = |iteration: &Iteration<'_>| {
        if interruption.is_none() && (checked.elapsed() > CHECK_EVERY || iteration.index == 0 && progress.is_some()) {
            checked = Instant::now();
            let show = |py: Python<'_>| {
                py.check_signals()?;
                progress.iter().try_for_each(|show| show.call1(py, (iteration.index, iteration.objective)).map(drop))
            };
            interruption = Python::attach(show).err();
        }
        if interruption.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = py.detach(|| {
        let data = weights.into_iter().try_fold(Dataset::new(x, y)?, Dataset::with_weights)?;
        let data = names.map(|names| Schema::numeric("y", names)).into_iter().try_fold(data, Dataset::with_schema)?;
        options.trainer(&data)?.fit_observed(&data, observer)
    });
    interruption.map_or(Ok(()), Err)?;
    let fit = outcome.map_err(exception)?;
    let report = serde_json::json!(fit).to_string();
    Ok((Model(fit.model), report, fit.report.stop.to_string(), fit.report.history))
}

/// `x @ coefficients + intercept`, in the precision of `x`.
#[pyfunction]
pub fn predict<'py>(
    py: Python<'py>,
    x: Matrix2<'py>,
    coefficients: PyReadonlyArray1<'py, f64>,
    intercept: f64,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyAny>> {
    fn run<'py, T: Real + Element>(
        py: Python<'py>,
        x: &Matrix<'_>,
        model: (&[f64], f64),
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let out = PyArray1::<T>::zeros(py, x.rows(), false);
        let mut borrowed = out.readwrite();
        let values = borrowed.as_slice_mut()?;
        py.detach(|| predict_into(x, model.0, model.1, threads, values)).map_err(exception)?;
        Ok(out.into_any())
    }
    let (x, model) = (x.view(), (coefficients.as_slice()?, intercept));
    match x.precision() {
        Precision::F32 => run::<f32>(py, &x, model, threads),
        Precision::F64 => run::<f64>(py, &x, model, threads),
    }
}
