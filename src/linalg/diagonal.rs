//! The diagonal preconditioner, for too many columns to factor. A few columns may keep a full block.

use super::{Cholesky, Factor};
use crate::problem::vector::{add_scaled, assign, dot};

/// The weighted means of the columns. Around them the intercept, which is the last variable, is
/// independent of the slopes, so that it can be eliminated exactly.
#[derive(Clone)]
pub(crate) struct ColumnMeans {
    pub means: Vec<f64>,
    /// The curvature along the intercept.
    pub weight: f64,
}

impl ColumnMeans {
    /// Before a solve: turns a `gradient` into that by the slopes of the centred columns, which it returns.
    pub fn centre<'g>(&self, gradient: &'g mut [f64]) -> &'g mut [f64] {
        let (intercept, slopes) = gradient.split_last_mut().expect("the intercept is last");
        add_scaled(slopes, -*intercept, &self.means);
        slopes
    }

    /// After the solve for the slopes: solves for the intercept.
    pub fn solve_intercept(&self, vector: &mut [f64]) {
        let (intercept, slopes) = vector.split_last_mut().expect("the intercept is last");
        *intercept = *intercept / self.weight - dot(&self.means, slopes);
    }
}

pub(crate) struct Diagonal {
    pub centring: ColumnMeans,
    /// The reciprocal of the curvature along each centred column.
    pub inverses: Vec<f64>,
    /// Some columns, and the factor of their centred block, which replaces their part of the diagonal.
    pub block: Option<(Vec<usize>, Cholesky)>,
}

impl Diagonal {
    /// The columns of the block, if there is one, and `g' inv(B) g` for their part of a centred `gradient`.
    pub fn block_decrement(&self, gradient: &[f64]) -> Option<(&[usize], f64)> {
        let (columns, factor) = self.block.as_ref()?;
        let centred = |&j: &usize| gradient[j] - self.centring.means[j] * gradient[self.inverses.len()];
        let part: Vec<f64> = columns.iter().map(centred).collect();
        let mut solved = part.clone();
        factor.solve(&mut solved);
        Some((columns, dot(&part, &solved)))
    }
}

impl Factor for Diagonal {
    fn solve(&self, vectors: &mut [f64]) {
        for vector in vectors.chunks_mut(self.inverses.len() + 1) {
            let slopes = self.centring.centre(vector);
            let in_block = self.block.as_ref().map(|(columns, factor)| {
                let mut part: Vec<f64> = columns.iter().map(|&j| slopes[j]).collect();
                factor.solve(&mut part);
                columns.iter().zip(part)
            });
            assign(slopes, [&self.inverses], |slope, [inverse]| slope * inverse);
            in_block.into_iter().flatten().for_each(|(&j, solved)| slopes[j] = solved);
            self.centring.solve_intercept(vector);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Precision;
    use crate::linalg::Workers;

    #[test]
    fn it_is_exact_where_only_the_block_and_the_intercept_are_coupled() {
        let covariance = [[2.0, 0.0, 1.0], [0.0, 4.0, 0.0], [1.0, 0.0, 3.0]];
        let block =
            Cholesky::new(&Workers::for_tests(), &(2, |i: usize, j: usize| covariance[2 * i][2 * j]), Precision::F64);
        let centring = ColumnMeans { means: vec![1.0, -2.0, 0.5], weight: 2.0 };
        let solution = [1.0, 2.0, 3.0, 4.0];
        let level = centring.weight * (dot(&centring.means, &solution[..3]) + solution[3]);
        let slopes = (0..3).map(|j| dot(&covariance[j], &solution[..3]) + centring.means[j] * level);
        let mut vector: Vec<f64> = slopes.chain([level]).collect();
        let block = Some((vec![0, 2], block.unwrap().unwrap()));
        Diagonal { centring, inverses: vec![0.5, 0.25, 1.0 / 3.0], block }.solve(&mut vector);
        approx::assert_abs_diff_eq!(&vector[..], &solution[..], epsilon = 1e-14);
    }
}
