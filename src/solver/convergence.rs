//! The convergence test of solver `auto`: whether J is shown to be within a tolerance of its optimum.

use crate::objective::Noise;
use crate::problem::Stop;

/// Rounding excuses no larger distance than this, in standard units. Parameters that have blown
/// up have a large rounding error too, and must not pass for an exact fit.
pub(super) const LARGEST_FLOOR: f64 = 1e-20;
/// Passes in `f32` can show convergence if their noise is at most this fraction of what is allowed.
const NOISE_SHARE: f64 = 0.5;
/// They can find no more once the predicted decrease is within this factor of their noise.
const NOISE_FACTOR: f64 = 4.0;

/// How close solver `auto` must come to the optimum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Accuracy {
    /// The distance of J from its optimum, relative to J.
    pub tolerance: f64,
    pub polish: Polish,
}

/// How far a problem is solved once it has converged. For small ones, a few more steps cost next to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Polish {
    None,
    /// To the last digit of J.
    Value,
    /// To the last digits of the parameters.
    Parameters,
}

impl Polish {
    /// The predicted decrease, relative to J, at which it ends.
    pub(super) fn least_decrease(self) -> f64 {
        match self {
            Self::None => f64::INFINITY,
            Self::Value => f64::EPSILON / 2.0,
            // J changes with the square of an error in the parameters.
            Self::Parameters => 1e-26,
        }
    }
}

/// What is known of the distance of one subproblem from its optimum.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    pub value: f64,
    /// A bound on the distance that needs no Hessian.
    pub bound: f64,
    /// The decrease that the quadratic model predicts or, after an audit, the duality gap of its step.
    pub decrease: f64,
    /// The factor by which that may understate the distance.
    pub margin: f64,
    pub noise: Noise,
}

impl Evidence {
    fn allowed(&self, tolerance: f64) -> f64 {
        tolerance * self.value.abs()
    }

    /// The factor by which a `distance` exceeds what is allowed, if it is known up to this `margin`.
    fn excess(&self, distance: f64, margin: f64, tolerance: f64) -> f64 {
        let floor = (margin * self.noise.floor).clamp(f64::MIN_POSITIVE, LARGEST_FLOOR);
        let excess = margin * distance / (self.allowed(tolerance) + floor);
        if excess.is_nan() { f64::INFINITY } else { excess }
    }

    /// Whether the bound shows convergence, so that the model need not be audited.
    pub fn is_bounded(&self, tolerance: f64) -> bool {
        self.excess(self.bound, 1.0, tolerance) <= 1.0
    }

    /// The factor by which the distance must still fall. At most 1 means converged.
    pub fn shortfall(&self, tolerance: f64) -> f64 {
        self.excess(self.bound, 1.0, tolerance).min(self.excess(self.decrease, self.margin, tolerance))
    }

    /// Whether the rounding errors of the passes are too small to fake convergence.
    pub fn is_clear_of_noise(&self, tolerance: f64) -> bool {
        self.noise.floor + self.noise.gradient <= NOISE_SHARE * self.allowed(tolerance)
    }

    /// Whether what is left to gain is lost in those errors.
    pub fn is_lost_in_noise(&self, tolerance: f64) -> bool {
        let hidden = if self.is_clear_of_noise(tolerance) { 0.0 } else { self.noise.gradient };
        self.decrease <= NOISE_FACTOR * (self.noise.floor + hidden)
    }
}

/// The reason to stop, for subproblems that have all converged.
pub(super) fn reason(evidence: &[Evidence], tolerance: f64) -> Stop {
    let distance = |own: &Evidence| own.bound.min(own.margin * own.decrease) / own.value.max(f64::MIN_POSITIVE);
    let distances = evidence.iter().map(distance).filter(|&distance| distance <= tolerance);
    distances.reduce(f64::max).map_or(Stop::Rounding, |distance| Stop::Optimum { distance, tolerance })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAR: Evidence = Evidence {
        value: 1.0,
        bound: 1.0,
        decrease: 1e-3,
        margin: 3.0,
        noise: Noise { value: 0.0, floor: 1e-30, gradient: 0.0 },
    };

    #[test]
    fn either_the_bound_or_the_model_with_its_margin_shows_convergence() {
        let passes = |evidence: Evidence| evidence.shortfall(1e-9) <= 1.0;
        assert!(!passes(FAR) && passes(Evidence { bound: 9e-10, ..FAR }));
        assert!(passes(Evidence { decrease: 3e-10, ..FAR }) && !passes(Evidence { decrease: 4e-10, ..FAR }));
        assert!(!passes(Evidence { decrease: 1e-12, margin: 1e8, ..FAR }));
        assert!(!passes(Evidence { decrease: 0.0, margin: f64::INFINITY, ..FAR }));
        assert!(!passes(Evidence { decrease: f64::NAN, ..FAR }));
    }

    #[test]
    fn an_exact_fit_ends_at_the_rounding_floor_but_a_blown_up_one_does_not() {
        let exact = Evidence { value: 1e-31, bound: 1e-31, decrease: 1e-31, ..FAR };
        assert!(exact.shortfall(1e-13) <= 1.0 && reason(&[exact], 1e-13) == Stop::Rounding);
        let blown_up = Evidence { noise: Noise { floor: 1e200, ..FAR.noise }, ..FAR };
        assert!(blown_up.shortfall(1e-13) > 1.0);
    }

    #[test]
    fn noise_that_could_fake_convergence_is_noticed() {
        let noisy = Evidence { decrease: 1e-8, noise: Noise { gradient: 1e-8, ..FAR.noise }, ..FAR };
        assert!(!noisy.is_clear_of_noise(1e-9) && noisy.is_lost_in_noise(1e-9));
        assert!(noisy.is_clear_of_noise(1e-6) && !noisy.is_lost_in_noise(1e-6));
    }
}
