//! The update of gradient descent. `shaders/update.wgsl` is the GPU's copy.

/// A point on a solver's path.
#[derive(Clone, Debug)]
pub struct Iterate {
    /// The number of steps taken to get here.
    pub iteration: usize,
    pub theta: Vec<f64>,
    /// J at `theta`.
    pub value: f64,
    /// The gradient of J at `theta`.
    pub gradient: Vec<f64>,
    /// The running sum of gradients that momentum keeps.
    pub velocity: Vec<f64>,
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
    pub(crate) fn apply(&self, iteration: usize, theta: &mut [f64], velocity: &mut [f64], gradient: &[f64]) {
        let rate = self.learning_rate / (1.0 + self.decay * iteration as f64);
        for ((theta, velocity), gradient) in theta.iter_mut().zip(velocity).zip(gradient) {
            *velocity = self.momentum * *velocity + gradient;
            *theta -= rate * (gradient + self.momentum * *velocity);
        }
    }
}
