//! The update of gradient descent. `shaders/update.wgsl` is the GPU's copy.

use super::L1Term;

/// A point on a solver's path.
#[derive(Debug)]
pub struct Iterate {
    /// The number of steps taken to get here.
    pub iteration: usize,
    pub theta: Vec<f64>,
    /// J at `theta`.
    pub value: f64,
    /// The gradient of J at `theta`. Where J has a corner, it is the steepest slope.
    pub gradient: Vec<f64>,
    /// The running sum of gradients that momentum keeps.
    pub velocity: Vec<f64>,
}

impl Clone for Iterate {
    fn clone(&self) -> Self {
        let [theta, gradient, velocity] =
            [&self.theta, &self.gradient, &self.velocity].map(|own| super::vector::copy(own));
        Self { theta, gradient, velocity, ..*self }
    }
}

/// `theta := theta - rate * gradient`, with Nesterov's momentum and a decaying rate if asked.
#[derive(Clone, Copy, Debug)]
pub struct UpdateRule {
    pub learning_rate: f64,
    pub momentum: f64,
    pub decay: f64,
}

impl UpdateRule {
    /// Moves every parameter at once, along a `gradient` that was taken before any of them moved.
    /// With `l1_terms` and no momentum, this is the proximal gradient step.
    pub(crate) fn apply(
        &self,
        iteration: usize,
        theta: &mut [f64],
        velocity: &mut [f64],
        gradient: &[f64],
        l1_terms: &[L1Term],
    ) {
        let (rate, mut l1_terms) =
            (self.learning_rate / (1.0 + self.decay * iteration as f64), l1_terms.iter().cycle());
        for ((theta, velocity), gradient) in theta.iter_mut().zip(velocity).zip(gradient) {
            let old = *theta;
            *velocity = self.momentum * *velocity + gradient;
            *theta -= rate * (gradient + self.momentum * *velocity);
            // Beyond 0 the penalty pulls the other way, which the gradient did not know.
            if let Some(term) = l1_terms.next().filter(|term| !term.is_smooth() && old != 0.0 && old * *theta <= 0.0) {
                *theta = old.signum() * (old.signum() * *theta + rate * (term.above + term.below)).min(0.0) + 0.0;
                *velocity = 0.0;
            }
        }
    }
}
