//! Cross-validation whose penalties, and whose choice among them, are an estimator's: see `_search.py`.

use downslope::{Loaded, Path, PathFit, Penalty, Split, Trainer};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::exception;

#[derive(FromPyObject)]
pub struct Search {
    #[pyo3(from_py_with = splits)]
    splits: Vec<Split>,
    length: usize,
    needs_largest_l1: bool,
    penalties: Py<PyAny>,
    choose: Py<PyAny>,
}

fn splits(object: &Bound<'_, PyAny>) -> PyResult<Vec<Split>> {
    let pairs: Vec<[PyReadonlyArray1<'_, usize>; 2]> = object.extract()?;
    let split = |[train, test]: [PyReadonlyArray1<'_, usize>; 2]| Split {
        train: train.as_array().to_vec(),
        test: test.as_array().to_vec(),
    };
    Ok(pairs.into_iter().map(split).collect())
}

impl Search {
    pub fn fits(&self) -> usize {
        self.splits.len() * self.length
    }

    /// Fits every path, and returns the `(l1, l2)` that the estimator chooses.
    pub fn run(&self, trainer: &Trainer, data: &mut Loaded<'_>, against_sum: bool) -> PyResult<(f64, f64)> {
        let largest = if self.needs_largest_l1 { trainer.largest_l1(data).map_err(exception)? } else { 0.0 };
        let pairs: Vec<(f64, f64)> = Python::attach(|py| self.penalties.call1(py, (largest,))?.extract(py))?;
        let path = Path { penalties: pairs.into_iter().map(|(l1, l2)| Penalty { l1, l2 }).collect(), against_sum };
        let fits: Vec<PathFit> = trainer.fit_paths(data, &self.splits, &path).map_err(exception)?.concat();
        let figures = |fit: &PathFit| {
            [fit.loss, fit.accuracy.unwrap_or(f64::NAN), fit.iterations as f64, f64::from(fit.converged)]
        };
        Python::attach(|py| {
            let figures = PyArray1::from_iter(py, fits.iter().flat_map(figures));
            let parameters = PyArray1::from_iter(py, fits.into_iter().flat_map(|fit| fit.parameters));
            self.choose.call1(py, (figures, parameters))?.extract(py)
        })
    }
}
