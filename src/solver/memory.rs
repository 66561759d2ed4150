//! The curvature that L-BFGS has learnt from its last steps.

use std::collections::VecDeque;

use crate::problem::Task;
use crate::problem::vector::{add_scaled, combined, copy, dot, product};

struct Pair {
    step: Vec<f64>,
    /// The change of the gradient over that step.
    change: Vec<f64>,
    curvature: f64,
}

#[derive(Default)]
pub(super) struct Memory(VecDeque<Pair>);

impl Memory {
    /// The steps that are remembered where that costs next to nothing.
    pub const DEEPEST: usize = 12;

    /// Those worth remembering for `task`. Each costs four sweeps of the vectors a step, which for many
    /// columns of few entries each is more than the passes that it may save.
    pub fn depth(task: &Task<'_>) -> usize {
        match task.width() > 4096 && task.data.x.is_sparse() && task.whole.is_none() {
            true => (task.data.x.stored() / task.width() / 16).clamp(3, Self::DEEPEST),
            false => Self::DEEPEST,
        }
    }

    /// Remembers a step among the last `depth`, unless J did not curve upwards along it.
    pub fn push(&mut self, step: Vec<f64>, change: Vec<f64>, depth: usize) {
        let curvature = dot(&step, &change);
        if curvature.is_normal() && curvature > 0.0 {
            // Past the first three, pairs get 64 MiB.
            self.0.truncate(((1 << 22) / step.len()).clamp(3, depth) - 1);
            self.0.push_front(Pair { step, change, curvature });
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Each step, with the change of the gradient over it.
    pub fn oldest_first(&self) -> impl Iterator<Item = (&[f64], &[f64])> {
        self.0.iter().rev().map(|pair| (&pair.step[..], &pair.change[..]))
    }

    /// Follows a change of the Hessian's diagonal.
    pub fn stiffen(&mut self, by: &[f64]) {
        for Pair { step, mut change, .. } in std::mem::take(&mut self.0).into_iter().rev() {
            add_scaled(&mut change, 1.0, &product(by, &step));
            self.push(step, change, Self::DEEPEST);
        }
    }

    /// The quasi-Newton step, by the two-loop recursion around an `initial` inverse Hessian.
    pub fn direction(&self, gradient: &[f64], initial: impl FnOnce(&mut [f64])) -> Vec<f64> {
        let mut direction = combined(gradient, gradient, |entry, _| -entry);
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
        let mut scaled = copy(&pair.change);
        initial(&mut scaled);
        Some(pair.curvature / dot(&pair.change, &scaled))
    }
}
