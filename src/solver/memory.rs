//! The curvature that L-BFGS has learnt from its last steps.

use crate::objective::SecantPair;
use crate::problem::vector::{add_scaled, copy, dot};

/// The pairs, the oldest first.
#[derive(Default)]
pub(super) struct Memory(pub Vec<SecantPair>);

impl Memory {
    /// Remembers a step among the last `depth`, unless J did not curve upwards along it.
    pub fn push(&mut self, step: Vec<f64>, change: Vec<f64>, depth: usize) {
        let curvature = dot(&step, &change);
        if curvature.is_normal() && curvature > 0.0 {
            self.0.drain(..(self.0.len() + 1).saturating_sub(depth));
            self.0.push(SecantPair { step, change, curvature });
        }
    }

    /// The first half of the two-loop recursion, which comes before the solve with the initial Hessian.
    pub fn first_loop(&self, vector: &mut [f64]) -> Vec<f64> {
        let remove = |pair: &SecantPair| {
            let coefficient = dot(&pair.step, vector) / pair.curvature;
            add_scaled(vector, -coefficient, &pair.change);
            coefficient
        };
        self.0.iter().rev().map(remove).collect()
    }

    /// The second half, given the `coefficients` of the first.
    pub fn second_loop(&self, vector: &mut [f64], coefficients: Vec<f64>) {
        for (pair, coefficient) in self.0.iter().zip(coefficients.into_iter().rev()) {
            let correction = coefficient - dot(&pair.change, vector) / pair.curvature;
            add_scaled(vector, correction, &pair.step);
        }
    }

    /// The factor that makes an `initial` inverse Hessian agree with the latest step, if there is one.
    pub fn scale(&self, initial: impl FnOnce(&mut [f64])) -> Option<f64> {
        let pair = self.0.last()?;
        let mut solved = copy(&pair.change);
        initial(&mut solved);
        Some(pair.curvature / dot(&pair.change, &solved)).filter(|scale| scale.is_normal())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conjugate_steps_teach_it_the_whole_hessian() {
        let mut memory = Memory::default();
        memory.push(vec![9.0, 9.0], vec![1.0, 2.0], 2);
        memory.push(vec![1.0, 0.0], vec![-1.0, 0.0], 2);
        // The Hessian is [[2, 1], [1, 3]].
        memory.push(vec![1.0, 0.0], vec![2.0, 1.0], 2);
        memory.push(vec![1.0, -2.0], vec![0.0, -5.0], 2);
        let mut vector = [4.0, 7.0];
        let coefficients = memory.first_loop(&mut vector);
        memory.second_loop(&mut vector, coefficients);
        approx::assert_abs_diff_eq!(&vector[..], &[1.0, 2.0][..], epsilon = 1e-15);
        assert_eq!(memory.0.len(), 2);
    }
}
