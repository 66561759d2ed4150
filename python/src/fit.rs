//! Fitting and predicting, with the interpreter released.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use downslope::{Estimate, Iteration, Loss, Matrix, Real, Stop, Trainer, scores_into};
use numpy::{Element, PyArray2, PyArray3, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2};
use pyo3::prelude::*;

use crate::arrays::Matrix2;
use crate::cluster::Cluster;
use crate::exception;
use crate::inputs::{Data, Options};
use crate::model::Model;
use crate::search::Search;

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

/// Runs `work` without the interpreter. It gets a check that returns true once a signal's handler has raised.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Box<dyn Fn() -> bool + Send + Sync>) -> PyResult<T> + Send,
) -> PyResult<T> {
    let pulse = Arc::new(Pulse::new(Instant::now()));
    let signals = Arc::clone(&pulse);
    let outcome = py.detach(|| work(Box::new(move || signals.beat(|py| py.check_signals()))));
    pulse.result().and(outcome)
}

#[pyclass(frozen, get_all, module = "downslope._core")]
pub struct Fit {
    model: Py<Model>,
    /// The report as JSON, without the parameters.
    account: String,
    stop: String,
    /// The notices that point to a likely mistake.
    warnings: Vec<String>,
    /// The solver's estimate of J less its optimum. It is infinite if the fit ended without one.
    gap: f64,
    history: Vec<f64>,
    /// For each parameter: its standard error, its p-value and the ends of its interval.
    estimates: Vec<[f64; 4]>,
}

#[pyfunction]
pub fn fit(
    py: Python<'_>,
    data: Data<'_>,
    options: Options,
    search: Option<Search>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Fit> {
    let (dataset, pulse) = (data.dataset().map_err(exception)?, Pulse::new(Instant::now() - CHECK_EVERY));
    let cluster = data.cluster.as_ref().map(|carrier| Arc::new(Cluster::new(carrier.clone_ref(py))));
    let schema = cluster.as_ref().map(|_| data.x.view().map(|x| data.schema(&x))).transpose().map_err(exception)?;
    let observer = |iteration: &Iteration<'_>| {
        let show = |show: &Py<PyAny>| pulse.beat(|py| show.call1(py, (iteration.index, iteration.objective)).map(drop));
        if progress.as_ref().is_some_and(show) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let start = options.start(py, &data).map_err(exception)?;
    let trainer = start.into_iter().fold(options.trainer().map_err(exception)?, Trainer::init);
    let outcome = interruptible(py, |check| {
        let trainer = trainer.interrupt_when(check);
        let trainer = trainer.expect_fits(search.as_ref().map_or(0, Search::fits));
        let loaded = match cluster.clone().zip(schema) {
            Some((cluster, schema)) => trainer.load_cluster(cluster, &schema),
            None => trainer.load(&dataset),
        };
        let mut loaded = loaded.map_err(exception)?;
        let chosen =
            search.map_or(Ok(options.penalty), |search| search.run(&trainer, &mut loaded, options.against_sum))?;
        trainer
            .penalty(options.penalty_on(loaded.total_weight(), chosen))
            .fit_loaded(&mut loaded, observer)
            .map_err(exception)
    });
    let fit = cluster.map_or(Ok(()), |cluster| cluster.result()).and(pulse.result()).and(outcome)?;
    let figures = |found: Estimate| [found.std_error, found.p_value, found.interval[0], found.interval[1]];
    let estimates = fit.report.inference.iter().flat_map(|inference| &inference.estimates);
    let mistakes = fit.report.notices.iter().filter(|notice| notice.is_likely_mistake());
    Ok(Fit {
        warnings: mistakes.map(ToString::to_string).collect(),
        estimates: estimates.map(|estimate| estimate.map_or([f64::NAN; 4], figures)).collect(),
        account: serde_json::Value::from(fit.account()).to_string(),
        stop: fit.report.stop.to_string(),
        gap: match fit.report.stop {
            Stop::Optimum { distance, .. } => distance * fit.report.objective,
            Stop::Rounding => 0.0,
            _ => f64::INFINITY,
        },
        history: fit.report.history,
        model: Py::new(py, Model(fit.model))?,
    })
}

/// For each row, target and one of ridge's `alphas`, the error of the fit to all other rows.
#[pyfunction]
pub fn leave_one_out<'py>(
    py: Python<'py>,
    data: Data<'py>,
    options: Options,
    alphas: Vec<f64>,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let data = data.dataset().map_err(exception)?;
    let l2s: Vec<f64> =
        alphas.into_iter().map(|alpha| options.penalty_on(data.total_weight(), (0.0, alpha)).l2).collect();
    let trainer = options.trainer().map_err(exception)?;
    let errors =
        interruptible(py, |check| trainer.interrupt_when(check).leave_one_out(&data, &l2s).map_err(exception))?;
    Ok(PyArray3::from_owned_array(py, errors))
}

/// `x @ coefficients.T + intercepts`, as `f32` if it `is_single`.
#[pyfunction]
pub fn scores<'py>(
    py: Python<'py>,
    x: Matrix2<'py>,
    coefficients: PyReadonlyArray2<'py, f64>,
    intercepts: PyReadonlyArray1<'py, f64>,
    is_single: bool,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyAny>> {
    fn run<'py, T: Real + Element>(
        py: Python<'py>,
        x: &Matrix<'_>,
        model: (&[f64], &[f64]),
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let out = PyArray2::<T>::zeros(py, [x.rows(), model.1.len()], false);
        let mut borrowed = out.readwrite();
        let values = borrowed.as_slice_mut()?;
        py.detach(|| scores_into(x, model.0, model.1, threads, values)).map_err(exception)?;
        Ok(out.into_any())
    }
    let (x, model) = (x.view().map_err(exception)?, (coefficients.as_slice()?, intercepts.as_slice()?));
    if is_single { run::<f32>(py, &x, model, threads) } else { run::<f64>(py, &x, model, threads) }
}

/// Turns each row of `scores` into the predictions of the loss of this name.
#[pyfunction]
pub fn respond(loss: &str, mut scores: PyReadwriteArray2<'_, f64>) -> PyResult<()> {
    let (loss, outputs) = (Loss::named(loss, None).map_err(exception)?, scores.as_array().ncols());
    scores.as_slice_mut()?.chunks_mut(outputs).for_each(|row| loss.respond(row));
    Ok(())
}
