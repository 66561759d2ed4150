//! The curvature that L-BFGS has learnt from its last steps.

use std::collections::VecDeque;

use crate::problem::vector::{add_scaled, dot};

struct Pair {
    step: Vec<f64>,
    /// The change of the gradient over that step.
    change: Vec<f64>,
    curvature: f64,
}

#[derive(Default)]
pub(super) struct Memory(VecDeque<Pair>);

impl Memory {
    const PAIRS: usize = 12;

    /// Remembers a step, unless J did not curve upwards along it. Returns whether it did.
    pub fn push(&mut self, step: Vec<f64>, change: Vec<f64>) -> bool {
        let curvature = dot(&step, &change);
        let usable = curvature.is_normal() && curvature > 0.0;
        if usable {
            self.0.truncate(Self::PAIRS - 1);
            self.0.push_front(Pair { step, change, curvature });
        }
        usable
    }

    /// The quasi-Newton step, by the two-loop recursion around an `initial` inverse Hessian.
    pub fn direction(&self, gradient: &[f64], initial: impl FnOnce(&mut [f64])) -> Vec<f64> {
        let mut direction: Vec<f64> = gradient.iter().map(|entry| -entry).collect();
        let mut shares = Vec::with_capacity(self.0.len());
        for pair in &self.0 {
            let share = dot(&pair.step, &direction) / pair.curvature;
            add_scaled(&mut direction, -share, &pair.change);
            shares.push(share);
        }
        initial(&mut direction);
        for (pair, share) in self.0.iter().zip(shares).rev() {
            let correction = share - dot(&pair.change, &direction) / pair.curvature;
            add_scaled(&mut direction, correction, &pair.step);
        }
        direction
    }

    /// The factor that makes an `initial` inverse Hessian agree with the latest step, if there is one.
    pub fn scale(&self, initial: impl FnOnce(&mut [f64])) -> Option<f64> {
        let pair = self.0.front()?;
        let mut scaled = pair.change.clone();
        initial(&mut scaled);
        Some(pair.curvature / dot(&pair.change, &scaled))
    }
}
