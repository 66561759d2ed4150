//! What a fit has seen on its way.

use crate::solver::pace::Pace;

/// The steps since the sample or the precision last changed.
#[derive(Default)]
pub(super) struct Leg {
    pub steps: usize,
    pub is_rough: bool,
    /// The lowest gain expected so far, and the steps since either that or J clearly fell.
    pub best: Option<f64>,
    pub idle: usize,
    /// Whether a search found no lower point, which only rounding can cause.
    pub is_lost: bool,
}

impl Leg {
    pub fn new(is_rough: bool) -> Self {
        Self { is_rough, ..Self::default() }
    }

    /// For a sample that was drawn at some earlier point.
    pub fn after_steps() -> Self {
        Self { steps: 1, ..Self::default() }
    }
}

/// What is known of the end of the fit.
#[derive(Default)]
pub(super) struct Ending {
    /// The gains expected of the last few steps.
    pub recent: Vec<f64>,
    /// The steps left for the last digits of a small problem that has kept the promise.
    pub polish: Option<usize>,
    /// Whether the sample was drawn anew because steps led nowhere.
    pub has_retried: bool,
    /// The last J that was clearly the lowest so far, and its iteration.
    pub record: Option<(f64, usize)>,
    pub pace: Pace,
    /// The iteration at which dense rows gave up the diagonal.
    pub factored_from: usize,
    pub is_escaping: bool,
}
