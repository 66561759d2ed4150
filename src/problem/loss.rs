//! Losses, as functions of a score and a target. `shaders/loss.wgsl` is the GPU's copy.

use std::f64::consts::TAU;
use std::fmt;

use statrs::function::gamma::ln_gamma;

use super::Lanes;
use crate::{Error, Result};

/// What a fit minimises, for a target `y` at the score `z = x·w + b + offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// `(z - y)² / 2`
    #[default]
    Squared,
    /// `ln(1 + e^z) - y z` for two classes, where `y` is 1 for the later in sorted order.
    Logistic,
    /// `ln(Σ e^z) - z[y]`, with one score a class.
    Multinomial,
    /// Half the deviance of counts whose mean is `e^z`.
    Poisson,
    /// Half the deviance of positive amounts whose mean is `e^z`.
    Gamma,
    /// Half the deviance of amounts whose mean is `e^z`.
    Tweedie {
        /// The variance grows as the mean to this power. From 1 to below 2 it suits amounts that are often 0.
        power: f64,
    },
    /// As `Squared` near the target, and linear further away, so that outliers count for less.
    Huber {
        /// Where it turns linear, in the target's units.
        delta: f64,
    },
}

/// How a score becomes a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Identity,
    Log,
    Logit,
    Softmax,
}

/// A loss, and its first two derivatives by the score.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms<L> {
    pub value: L,
    pub derivative: L,
    /// Never negative. For the Huber loss it is not 0 on the linear parts, but fades.
    pub curvature: L,
}

impl Loss {
    /// Every loss, with its usual parameter.
    pub const ALL: [Self; 7] = [
        Self::Squared,
        Self::Logistic,
        Self::Multinomial,
        Self::Poisson,
        Self::Gamma,
        Self::Tweedie { power: 1.5 },
        Self::Huber { delta: 1.0 },
    ];

    /// Its name on the command line and in files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Squared => "squared",
            Self::Logistic => "logistic",
            Self::Multinomial => "multinomial",
            Self::Poisson => "poisson",
            Self::Gamma => "gamma",
            Self::Tweedie { .. } => "tweedie",
            Self::Huber { .. } => "huber",
        }
    }

    /// The loss of this name. A `parameter` replaces the usual one, if it has any.
    ///
    /// # Errors
    /// If there is none of that name, or the parameter is out of range.
    pub fn named(name: &str, parameter: Option<f64>) -> Result<Self> {
        let loss = match (Self::ALL.into_iter().find(|loss| loss.name() == name), parameter) {
            (Some(Self::Tweedie { .. }), Some(power)) => Self::Tweedie { power },
            (Some(Self::Huber { .. }), Some(delta)) => Self::Huber { delta },
            (Some(loss), _) => loss,
            (None, _) => {
                let names = Self::ALL.map(Self::name).join(", ");
                return Err(Error::option("loss", format!("must be one of {names}, not {name:?}")));
            }
        };
        loss.check().map(|()| loss)
    }

    /// The name and the value of its parameter.
    pub fn parameter(self) -> Option<(&'static str, f64)> {
        match self {
            Self::Tweedie { power } => Some(("power", power)),
            Self::Huber { delta } => Some(("delta", delta)),
            _ => None,
        }
    }

    /// Whether its targets are the labels of classes.
    pub fn classifies(self) -> bool {
        matches!(self.link(), Link::Logit | Link::Softmax)
    }

    /// Turns the `scores` of one row into its predictions: expected targets, or probabilities.
    #[inline]
    pub fn respond(self, scores: &mut [f64]) {
        match self.link() {
            Link::Identity => {}
            Link::Log => scores[0] = scores[0].exp(),
            Link::Logit => scores[0] = (1.0 + (-scores[0]).exp()).recip(),
            Link::Softmax => {
                log_softmax(scores);
                scores.iter_mut().for_each(|score| *score = score.exp());
            }
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        match self {
            Self::Tweedie { power } if power != 0.0 && !(1.0..=10.0).contains(&power) => {
                Err(Error::option("power", format!("must be 0, or from 1 to 10, not {power}")))
            }
            Self::Huber { delta } if !(delta.is_finite() && delta > 0.0) => {
                Err(Error::option("delta", format!("must be a number above 0, not {delta}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn link(self) -> Link {
        match self {
            Self::Squared | Self::Huber { .. } => Link::Identity,
            Self::Logistic => Link::Logit,
            Self::Multinomial => Link::Softmax,
            Self::Poisson | Self::Gamma | Self::Tweedie { .. } => Link::Log,
        }
    }

    /// The power of the mean that the variance follows, for the losses that are Tweedie's.
    pub(crate) fn power(self) -> Option<f64> {
        match self {
            Self::Poisson => Some(1.0),
            Self::Gamma => Some(2.0),
            Self::Tweedie { power } => Some(power),
            _ => None,
        }
    }

    /// What targets must be, if `target` is not that.
    #[inline]
    pub(crate) fn refuses(self, target: f64) -> Option<&'static str> {
        match self.power()? {
            2.0.. => (target <= 0.0).then_some("above 0"),
            _ => (target < 0.0).then_some("0 or more"),
        }
    }

    /// The loss for targets that were divided by `scale`, and what a 1 of its values is in those of this.
    pub(crate) fn in_units(self, scale: f64) -> (Self, f64) {
        let loss = if let Self::Huber { delta } = self { Self::Huber { delta: delta / scale } } else { self };
        (loss, scale.powf(2.0 - self.power().unwrap_or(0.0)))
    }

    /// The loss of one output. For the multinomial loss, `score` is a class's log-probability and
    /// `target` is 1 on that class's rows.
    #[inline(always)]
    pub(crate) fn terms<L: Lanes>(self, score: L, target: L) -> Terms<L> {
        let (zero, half, one) = (score.constant(0.0), score.constant(0.5), score.constant(1.0));
        match self {
            Self::Squared => {
                let residual = score - target;
                Terms { value: half * residual * residual, derivative: residual, curvature: one }
            }
            Self::Huber { delta } => {
                let (residual, delta) = (score - target, score.constant(delta));
                let (derivative, share) = (residual.max(-delta).min(delta), delta / residual.abs().max(delta));
                Terms { value: derivative * (residual - half * derivative), derivative, curvature: share * share }
            }
            Self::Logistic => {
                let sign = one - target - target;
                let (wrongness, [odds, _]) = (sign * score, (-score.abs()).exponentials());
                let likelier = one / (one + odds);
                Terms {
                    value: wrongness.max(zero) + odds.ln_1p(),
                    derivative: sign * wrongness.if_positive(likelier, odds * likelier),
                    curvature: odds * likelier * likelier,
                }
            }
            Self::Multinomial => {
                let [probability, less_one] = score.exponentials();
                let derivative = target.if_positive(less_one, probability);
                Terms { value: -target * score, derivative, curvature: -probability * less_one }
            }
            Self::Poisson | Self::Gamma | Self::Tweedie { .. } => tweedie(self.power().unwrap_or(1.0), score, target),
        }
    }

    /// The second derivative by the score, which for the Huber loss is 0 on the linear parts.
    pub(crate) fn curvature(self, score: f64, target: f64) -> f64 {
        self.damped_curvature(score, target, 0.0)
    }

    /// The second derivative under Levenberg-Marquardt `damping`, from 0 to 1. A row that is far from its
    /// target has a slope and next to no curvature, so it asks for a huge step. Damped, it asks to move
    /// its score by at most `1 / damping`, or for the Huber loss by that many times its residual.
    pub(crate) fn damped_curvature(self, score: f64, target: f64, damping: f64) -> f64 {
        match self {
            Self::Huber { delta } if (score - target).abs() <= delta => 1.0,
            Self::Huber { delta } => damping * delta / (score - target).abs(),
            _ => {
                let terms = self.terms(score, target);
                terms.curvature.max(damping * terms.derivative.abs())
            }
        }
    }

    /// Whether the derivative can change by `change` while the curvature stays within a factor of 2 of what it is.
    pub(crate) fn stays_quadratic(self, score: f64, target: f64, curvature: f64, change: f64) -> bool {
        match self {
            Self::Squared => true,
            Self::Huber { delta } => change == 0.0 || curvature > 0.0 && (score - target + change).abs() <= delta,
            _ => {
                // The third derivative is at most this many times the second.
                let growth = self.power().map_or(1.0, |power| (2.0 - power).abs().max((1.0 - power).abs()));
                growth * change.abs() <= curvature / 2.0
            }
        }
    }

    /// The direction in which the score can go for ever with a loss that keeps falling, or 0 if there is none.
    pub(crate) fn recession(self, target: f64) -> f64 {
        match self.link() {
            Link::Logit | Link::Softmax => 2.0 * target - 1.0,
            Link::Log if target == 0.0 => -1.0,
            Link::Log | Link::Identity => 0.0,
        }
    }

    /// The curvature that the model itself expects at `score`: Fisher's information.
    pub(crate) fn information(self, score: f64, target: f64) -> f64 {
        self.power().map_or_else(|| self.curvature(score, target), |power| ((2.0 - power) * score).exp())
    }

    /// Whether the mean of a target settles its variance, so that no dispersion is estimated.
    pub(crate) fn fixes_dispersion(self) -> bool {
        self.classifies() || self == Self::Poisson
    }

    /// The log-likelihood of a target that is predicted exactly, where there is a formula for it.
    pub(crate) fn saturated_likelihood(self, target: f64, dispersion: f64) -> Option<f64> {
        let shape = dispersion.recip();
        match self {
            Self::Squared => Some(-(TAU * dispersion).ln() / 2.0),
            Self::Logistic | Self::Multinomial => Some(0.0),
            Self::Poisson => Some(target * target.max(f64::MIN_POSITIVE).ln() - target - ln_gamma(target + 1.0)),
            Self::Gamma => Some(shape * shape.ln() - shape - ln_gamma(shape) - target.ln()),
            Self::Tweedie { .. } | Self::Huber { .. } => None,
        }
    }
}

/// With `t = z - ln y`, `a = 2 - power` and `b = 1 - power`, half the deviance is
/// `y^a ((e^at - 1) / a - (e^bt - 1) / b)`. In this form large counts do not cancel.
#[inline(always)]
fn tweedie<L: Lanes>(power: f64, score: L, target: L) -> Terms<L> {
    #[inline(always)]
    fn grown<L: Lanes>(rate: f64, t: L) -> [L; 2] {
        if rate == 0.0 {
            return [t.constant(1.0), t];
        }
        let [power, less_one] = (t.constant(rate) * t).exponentials();
        [power, less_one * t.constant(rate.recip())]
    }
    let (a, b, zero, one) = (2.0 - power, 1.0 - power, score.constant(0.0), score.constant(1.0));
    // Where 0 is a valid target, one too small for `y^a` counts as that.
    let tiny = score.constant(if a > 1.0 { (-L::REACH / 2.0).exp() } else { (-L::REACH).exp() });
    let is_positive = if a > 0.0 { target - tiny } else { one };
    let target = is_positive.if_positive(target.max(tiny), one);
    let logarithm = target.ln();
    let base = if a == 1.0 { target } else { grown(a, logarithm)[0] };
    let ([by_a, sum_a], [by_b, sum_b]) = (grown(a, score - logarithm), grown(b, score - logarithm));
    let (a, b) = (score.constant(a), score.constant(b));
    Terms {
        value: is_positive.if_positive(base * (sum_a - sum_b), by_a / a),
        derivative: is_positive.if_positive(base * (a * sum_a - b * sum_b), by_a),
        curvature: is_positive.if_positive(base * (a * by_a - b * by_b), a * by_a).max(zero),
    }
}

/// Turns the scores of all classes into the logarithms of their probabilities.
#[inline(always)]
pub(crate) fn log_softmax<L: Lanes>(scores: &mut [L]) {
    let (zero, one, mut top) = (scores[0].constant(0.0), scores[0].constant(1.0), scores[0]);
    for &score in &*scores {
        top = top.max(score);
    }
    // The 1 of the top class is kept apart, so that a near certainty keeps its digits.
    let (mut below, mut ties) = (zero, -one);
    for score in &mut *scores {
        *score = *score - top;
        below = below + (-*score).if_positive(score.exponentials()[0], zero);
        ties = ties + (-*score).if_positive(zero, one);
    }
    let total = (below + ties).ln_1p();
    for score in scores {
        *score = *score - total;
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.parameter().map_or(Ok(()), |(name, value)| write!(f, " with {name} {value}"))
    }
}
