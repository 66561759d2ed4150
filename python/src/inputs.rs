//! The `Data` and `Options` of `_inputs.py`, as the library's data set and trainer.

use downslope::{Dataset, Init, Loss, Matrix, Model, Penalty, Result, Schema, Solver, StdErrors, Trainer, WeightType};
use numpy::{PyArray2, PyArrayMethods};
use pyo3::prelude::*;

use crate::arrays::{Matrix2, Targets, Vector1};

#[derive(FromPyObject)]
pub struct Data<'py> {
    pub x: Matrix2<'py>,
    y: Targets<'py>,
    weights: Option<Vector1<'py>>,
    class_weights: Option<Vector1<'py>>,
    offsets: Option<Vector1<'py>>,
    feature_names: Option<Vec<String>>,
    target_names: Vec<String>,
    classes: Vec<String>,
    /// If there is one, it holds the rows, and those here only show their form.
    pub cluster: Option<Py<PyAny>>,
}

impl Data<'_> {
    pub fn schema(&self, x: &Matrix<'_>) -> Schema {
        let columns =
            self.feature_names.as_ref().map_or_else(|| Schema::of_matrix(x, 1), |names| Schema::numeric("", names));
        Schema { targets: self.target_names.clone(), classes: self.classes.clone(), ..columns }
    }

    pub fn dataset(&self) -> Result<Dataset<'_>> {
        let x = self.x.view()?;
        let (schema, mut data) = (self.schema(&x), self.y.with(x)?);
        data = self.weights.iter().map(Vector1::view).try_fold(data, Dataset::with_weights)?;
        data = self.class_weights.iter().map(Vector1::view).try_fold(data, Dataset::with_weight_factors)?;
        self.offsets.iter().map(Vector1::view).try_fold(data, Dataset::with_offsets)?.with_schema(schema)
    }
}

#[derive(FromPyObject)]
pub struct Options {
    loss: (String, Option<f64>),
    pub penalty: (f64, f64),
    pub against_sum: bool,
    intercept: bool,
    positive: bool,
    std_errors: Option<String>,
    frequency_weights: bool,
    start: Option<Py<PyArray2<f64>>>,
    gradient_descent: bool,
    learning_rate: Option<f64>,
    max_iter: Option<usize>,
    tol: Option<f64>,
    tol_gap: Option<f64>,
    seed: u64,
    device: String,
    threads: Option<usize>,
}

impl Options {
    /// The penalty of J for an `(l1, l2)` in the estimator's terms, on rows of this total `weight`.
    pub fn penalty_on(&self, weight: f64, (l1, l2): (f64, f64)) -> Penalty {
        let divisor = if self.against_sum { weight } else { 1.0 };
        Penalty { l1: l1 / divisor, l2: l2 / divisor }
    }

    fn loss(&self) -> Result<Loss> {
        Loss::named(&self.loss.0, self.loss.1)
    }

    /// The warm start, if there is one. It is given the names of `data`, whatever those of the last fit were.
    pub fn start(&self, py: Python<'_>, data: &Data<'_>) -> Result<Option<Init>> {
        let Some(start) = &self.start else { return Ok(None) };
        let start = start.bind(py).readonly();
        let start = start.as_array();
        let features = start.ncols() - 1;
        let intercepts = start.column(features).to_vec();
        let coefficients = start.rows().into_iter().flat_map(|row| row.into_iter().take(features)).copied().collect();
        // A start has no use for the features' means and standard deviations.
        let unknown = vec![0.0; features];
        let schema = data.schema(&data.x.view()?);
        Ok(Some(Init::Model(Model::new(schema, self.loss()?, intercepts, coefficients, unknown.clone(), unknown)?)))
    }

    /// Its penalty has the right parts, and gets its size once the rows are weighed.
    pub fn trainer(&self) -> Result<Trainer> {
        let kind = |kind: &String| if kind == "robust" { StdErrors::Robust } else { StdErrors::Classical };
        let mut trainer = Trainer::new().loss(self.loss()?);
        trainer = trainer.penalty(self.penalty_on(1.0, self.penalty)).intercept(self.intercept);
        trainer = trainer.positive(self.positive).learning_rates(self.learning_rate).seed(self.seed);
        trainer = self.std_errors.iter().map(kind).fold(trainer, Trainer::std_errors);
        trainer =
            trainer.weight_type(if self.frequency_weights { WeightType::Frequency } else { WeightType::Variance });
        trainer = self.gradient_descent.then_some(Solver::Gd).into_iter().fold(trainer, Trainer::solver);
        trainer = self.max_iter.into_iter().fold(trainer, Trainer::max_iter);
        trainer = self.tol.into_iter().fold(trainer, Trainer::tol);
        trainer = self.tol_gap.into_iter().fold(trainer, Trainer::tol_gap);
        trainer = self.threads.into_iter().fold(trainer, Trainer::threads);
        Ok(trainer.device(self.device.parse()?))
    }
}
