//! The options of a fit, and their defaults.

use super::{Search, StdErrors, WeightType};
use crate::data::Precision;
use crate::engine::Device;
use crate::model::Model;
use crate::objective::Definition;
use crate::problem::{Interruption, Loss, Penalty, StopRule, UpdateRule};

/// How to reach the optimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Solver {
    /// Descent corrected by curvature. It needs no tuning, and a handful of passes.
    Auto,
    /// The textbook algorithm: `theta := theta - learning_rate * gradient`.
    Gd,
}

/// Where to start.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a fit has one, and a box would only burden callers")]
pub enum Init {
    /// Every parameter at 0.
    Zeros,
    /// Small values drawn from the seed.
    Random,
    /// An earlier model of the same features.
    Model(Model),
}

/// Fits a linear model by minimising
///
/// ```text
/// J(w, b) = Σ s loss(y, x·w + b + o) / Σ s  +  l1 |w|₁  +  l2 |w|² / 2
/// ```
///
/// where `s` are the row weights and `o` the offsets. The defaults need no tuning.
///
/// | Option | Default | Range |
/// |---|---|---|
/// | [`loss`](Self::loss) | `Squared` | |
/// | [`l1`](Self::l1), [`l2`](Self::l2) | 0 | 0 or more |
/// | [`solver`](Self::solver) | `Auto`; `Gd` if one of the next four is set | |
/// | [`learning_rate`](Self::learning_rate) | from the largest curvature | above 0 |
/// | [`momentum`](Self::momentum) | 0 | 0 to below 1 |
/// | [`decay`](Self::decay) | 0 | 0 or more |
/// | [`batch_size`](Self::batch_size) | all rows | 1 or more |
/// | [`max_iter`](Self::max_iter) | 100,000; 1,000 with a batch size and a learning rate | |
/// | [`tol`](Self::tol) | 1e-6 for `Gd`; `Auto` has its own rule | 0 (off) or more |
/// | [`tol_gap`](Self::tol_gap) | 1e-9 for `f32` data, 1e-13 for `f64` | 1e-15 to below 1 |
/// | [`tol_step`](Self::tol_step), [`tol_loss`](Self::tol_loss) | off | 0 (off) or more |
///
/// A value out of range is reported by the fit, as [`Error::InvalidOption`](crate::Error::InvalidOption).
#[derive(Clone, Debug)]
#[must_use]
pub struct Trainer {
    pub(super) definition: Definition,
    pub(super) loss: Loss,
    pub(super) search: Option<Search>,
    /// The fits that the loaded data will serve besides this one.
    pub(super) expected_fits: usize,
    pub(super) std_errors: Option<StdErrors>,
    pub(super) weight_type: WeightType,
    pub(super) solver: Option<Solver>,
    pub(super) learning_rates: Vec<f64>,
    pub(super) momentum: Option<f64>,
    pub(super) decay: Option<f64>,
    pub(super) batch_size: Option<usize>,
    pub(super) init: Option<Init>,
    pub(super) seed: u64,
    max_iter: Option<usize>,
    pub(super) tol: Option<f64>,
    pub(super) tol_gap: Option<f64>,
    pub(super) tol_step: f64,
    pub(super) tol_loss: f64,
    pub(super) device: Device,
    pub(super) max_gpu_memory: usize,
    pub(super) threads: Option<usize>,
    pub(super) precision: Option<Precision>,
    pub(super) interruption: Interruption,
}

impl Default for Trainer {
    fn default() -> Self {
        Self::new()
    }
}

impl Trainer {
    /// The gradient, relative to its size at zero, at which `Gd` stops unless told otherwise.
    pub(super) const TOLERANCE: f64 = 1e-6;

    /// Ordinary least squares, with every option at its default.
    pub fn new() -> Self {
        Self {
            definition: Definition::default(),
            loss: Loss::Squared,
            search: None,
            expected_fits: 0,
            std_errors: None,
            weight_type: WeightType::default(),
            solver: None,
            learning_rates: Vec::new(),
            momentum: None,
            decay: None,
            batch_size: None,
            init: None,
            seed: 0,
            max_iter: None,
            tol: None,
            tol_gap: None,
            tol_step: 0.0,
            tol_loss: 0.0,
            device: Device::Auto,
            max_gpu_memory: usize::MAX,
            threads: None,
            precision: None,
            interruption: Interruption::default(),
        }
    }

    /// What to minimise.
    pub fn loss(self, loss: Loss) -> Self {
        Self { loss, ..self }
    }

    /// The lasso's penalty, which sets the coefficients that matter least to exactly 0.
    pub fn l1(self, l1: f64) -> Self {
        let l2 = self.definition.penalty.l2;
        self.penalty(Penalty { l1, l2 })
    }

    /// The ridge penalty. The `alpha` of scikit-learn's `Ridge` is this times the total weight of the rows.
    pub fn l2(self, l2: f64) -> Self {
        let l1 = self.definition.penalty.l1;
        self.penalty(Penalty { l1, l2 })
    }

    /// Both penalties.
    pub fn penalty(self, penalty: Penalty) -> Self {
        Self { definition: Definition { penalty, ..self.definition }, ..self }
    }

    /// Chooses the penalty by cross-validation, in place of any that was set, and then fits all rows with it.
    pub fn cv(self, search: Search) -> Self {
        let expected_fits = search.folds.saturating_mul(search.l1.typical_length() * search.l2.typical_length());
        Self { search: Some(search), expected_fits, ..self }
    }

    /// Tells device `Auto` that [`fit_paths`](Self::fit_paths) will make this many fits of the loaded data.
    pub fn expect_fits(self, fits: usize) -> Self {
        Self { expected_fits: fits, ..self }
    }

    /// Reports standard errors, intervals and p-values. The fit must have no penalty.
    pub fn std_errors(self, kind: StdErrors) -> Self {
        Self { std_errors: Some(kind), ..self }
    }

    /// What the rows' weights mean to [standard errors](Self::std_errors): `Variance` by default.
    /// The coefficients do not depend on it.
    pub fn weight_type(self, weight_type: WeightType) -> Self {
        Self { weight_type, ..self }
    }

    /// Whether to fit an intercept. It is never penalised.
    pub fn intercept(self, intercept: bool) -> Self {
        Self { definition: Definition { intercept, ..self.definition }, ..self }
    }

    /// Fits as if each column had been standardised first, which matters to a penalty and to a
    /// learning rate. Without an intercept, columns are scaled but not centred.
    /// Coefficients are in the data's own units either way.
    pub fn standardize(self, standardize: bool) -> Self {
        Self { definition: Definition { standardize, ..self.definition }, ..self }
    }

    /// Allows no negative coefficient; the intercept stays free.
    pub fn positive(self, positive: bool) -> Self {
        Self { definition: Definition { positive, ..self.definition }, ..self }
    }

    /// The solver.
    pub fn solver(self, solver: Solver) -> Self {
        Self { solver: Some(solver), ..self }
    }

    /// The step of gradient descent, in the data's own units.
    pub fn learning_rate(self, rate: f64) -> Self {
        self.learning_rates([rate])
    }

    /// Runs gradient descent with each of these rates, and keeps the fit with the lowest J.
    pub fn learning_rates(self, rates: impl IntoIterator<Item = f64>) -> Self {
        Self { learning_rates: rates.into_iter().collect(), ..self }
    }

    /// Nesterov's momentum: `v := momentum * v + gradient`, and the step follows `gradient + momentum * v`.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum: Some(momentum), ..self }
    }

    /// Divides the learning rate by `1 + decay * iteration`.
    pub fn decay(self, decay: f64) -> Self {
        Self { decay: Some(decay), ..self }
    }

    /// Updates after every `rows` shuffled rows, on the CPU. An iteration is then one epoch.
    pub fn batch_size(self, rows: usize) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// Where to start. By default `Gd` starts from zeros, and `Auto` from the fit of a sample or the best constant.
    pub fn init(self, init: Init) -> Self {
        Self { init: Some(init), ..self }
    }

    /// The seed of the random start, the shuffles and the sample. It is 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Stops after this many iterations.
    pub fn max_iter(self, iterations: usize) -> Self {
        Self { max_iter: Some(iterations), ..self }
    }

    /// Stops when the gradient's norm is this share of its norm at zero.
    pub fn tol(self, tolerance: f64) -> Self {
        Self { tol: Some(tolerance), ..self }
    }

    /// Solver `Auto` stops once J is within this fraction of its optimum. It also applies to the fits of
    /// a search, which otherwise stop at 1e-6.
    pub fn tol_gap(self, tolerance: f64) -> Self {
        Self { tol_gap: Some(tolerance), ..self }
    }

    /// Stops when a step's length is this share of the parameters' length.
    pub fn tol_step(self, tolerance: f64) -> Self {
        Self { tol_step: tolerance, ..self }
    }

    /// Stops when a step lowers J by no more than this share of it.
    pub fn tol_loss(self, tolerance: f64) -> Self {
        Self { tol_loss: tolerance, ..self }
    }

    /// Where to compute.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The most bytes to take of each GPU's memory. The CPU takes the rows that do not fit, as it does when a GPU is full.
    pub fn max_gpu_memory(self, bytes: usize) -> Self {
        Self { max_gpu_memory: bytes, ..self }
    }

    /// The CPU threads to use, instead of one a core. Results do not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Fits as accurately as data of this type would be, whatever its own type: J within 1e-9 of its
    /// optimum for `F32`, and 1e-13 for `F64`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Ends a fit as [`Stop::Interrupted`](crate::Stop::Interrupted) once `check` returns true, which it
    /// must then go on doing. It is called on the fitting thread at each iteration and, unlike an
    /// observer, also during long factorisations and waits for a GPU. If several GPUs share the rows, their threads call it too.
    pub fn interrupt_when(self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { interruption: Interruption(Some(std::sync::Arc::new(check))), ..self }
    }

    pub(super) fn update_rule(&self, learning_rate: f64) -> UpdateRule {
        UpdateRule { learning_rate, momentum: self.momentum.unwrap_or(0.0), decay: self.decay.unwrap_or(0.0) }
    }

    /// The stop rule, before it is given a unit for the gradient and a ceiling.
    pub(super) fn stop_rule(&self, default_tolerance: f64) -> StopRule {
        // Batches at a fixed rate hover around the optimum for good.
        let hovers = self.batch_size.is_some() && !self.learning_rates.is_empty();
        StopRule {
            max_iterations: self.max_iter.unwrap_or(if hovers { 1000 } else { 100_000 }),
            gradient: self.tol.unwrap_or(default_tolerance),
            gradient_unit: 1.0,
            step: self.tol_step,
            decrease: self.tol_loss,
            ceiling: f64::INFINITY,
        }
    }
}
