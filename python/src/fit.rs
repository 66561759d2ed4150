//! Fitting and predicting, with the interpreter released.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use downslope::{Dataset, Iteration, Matrix, Precision, Real, Schema, Solver, Trainer, predict_into};
use numpy::{Element, PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::arrays::{Matrix2, Vector1};
use crate::exception;
use crate::model::Model;

/// How often a fit lets Python handle signals and show progress.
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// Calls into Python now and then, until a call raises.
struct Pulse(Mutex<(Instant, PyResult<()>)>);

impl Pulse {
    fn new(last: Instant) -> Self {
        Self(Mutex::new((last, Ok(()))))
    }

    /// Makes the `call` if it is due. Returns whether any call has raised.
    fn beat(&self, call: impl FnOnce(Python<'_>) -> PyResult<()>) -> bool {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if state.1.is_ok() && state.0.elapsed() >= CHECK_EVERY {
            *state = (Instant::now(), Python::attach(call));
        }
        state.1.is_err()
    }

    fn result(&self) -> PyResult<()> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner).1, Ok(()))
    }
}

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
    let (pulse, progress_pulse) = (Arc::new(Pulse::new(Instant::now())), Pulse::new(Instant::now() - CHECK_EVERY));
    let signals = Arc::clone(&pulse);
    let is_interrupted = move || signals.beat(|py| py.check_signals());
    let observer = |iteration: &Iteration<'_>| {
        let show = |show: &Py<PyAny>| {
            progress_pulse.beat(|py| show.call1(py, (iteration.index, iteration.objective)).map(drop))
        };
        if progress.as_ref().is_some_and(show) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = py.detach(|| {
        let data = weights.into_iter().try_fold(Dataset::new(x, y)?, Dataset::with_weights)?;
        let data = names.map(|names| Schema::numeric("y", names)).into_iter().try_fold(data, Dataset::with_schema)?;
        options.trainer(&data)?.interrupt_when(is_interrupted).fit_observed(&data, observer)
    });
    pulse.result().and(progress_pulse.result())?;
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
