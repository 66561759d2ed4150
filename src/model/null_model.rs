//! The null model of a loss with a log link: the best intercept, together with each row's offset.

use crate::problem::Loss;

/// The rows that are held before they are pooled. Pooling has a small fixed cost, which this many rows
/// make negligible, while they still fit in the fastest cache.
const BLOCK_ROWS: usize = 1024;

/// Targets whose relative distance from the null model is below this are fitted exactly by it, but for
/// rounding: a score near the limit of `exp` has a rounding error of about 1e-13.
const ROUNDING_ERROR: f64 = 1e-12;

#[derive(Clone, Copy, Debug)]
struct Row {
    target: f64,
    offset: f64,
    weight: f64,
}

/// Adds up the null model's loss in one pass, although its intercept is known only after the last row.
///
/// As a function of the intercept, the summed loss of any rows is its minimum plus the loss of one
/// equivalent row. So each block is replaced by that row, and its minimum is added to a total.
/// No term of the total is negative, so nothing cancels.
#[derive(Clone, Debug)]
pub(crate) struct NullModel {
    loss: Loss,
    rows: Vec<Row>,
    pooled_loss: f64,
}

impl NullModel {
    pub fn new(loss: Loss) -> Self {
        Self { loss, rows: Vec::new(), pooled_loss: 0.0 }
    }

    /// Counts a row whose weight is above 0.
    pub fn add(&mut self, target: f64, offset: f64, weight: f64) {
        // With an exposure of 0, the prediction is 0 whatever the intercept.
        if offset > f64::NEG_INFINITY {
            self.rows.push(Row { target, offset, weight });
        }
        if self.rows.len() == BLOCK_ROWS {
            self.pool();
        }
    }

    /// The weighted sum of the losses at the best intercept, which is half the null deviance.
    pub fn summed_loss(mut self) -> f64 {
        let all = self.pool();
        if self.pooled_loss <= all.weight * ROUNDING_ERROR.powi(2) { 0.0 } else { self.pooled_loss }
    }

    /// Replaces the rows by their equivalent, and returns it.
    fn pool(&mut self) -> Row {
        let power = self.loss.power().expect("a loss with a log link has a variance power");
        // The best intercept is ln Σ weight target e^((1 - power) offset) - ln Σ weight e^((2 - power) offset).
        let observed = log_sum_exp(self.rows.iter().map(|row| (row.weight * row.target, (1.0 - power) * row.offset)));
        let expected = log_sum_exp(self.rows.iter().map(|row| (row.weight, (2.0 - power) * row.offset)));
        let equivalent = if observed == f64::NEG_INFINITY {
            // Every target is 0, which only a power below 2 allows, and predicting 0 loses nothing.
            Row { target: 0.0, offset: expected / (2.0 - power), weight: 1.0 }
        } else {
            let intercept = observed - expected;
            let row_loss = |row: &Row| row.weight * self.loss.terms(intercept + row.offset, row.target).value;
            self.pooled_loss += self.rows.iter().map(row_loss).sum::<f64>();
            Row { target: 1.0, offset: -intercept, weight: (expected + (2.0 - power) * intercept).exp() }
        };
        self.rows.clear();
        self.rows.push(equivalent);
        equivalent
    }
}

/// `ln Σ factor e^exponent` over pairs of a factor and an exponent, without overflow.
fn log_sum_exp(terms: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let terms = terms.filter(|&(factor, _)| factor > 0.0);
    let largest = terms.clone().map(|(_, exponent)| exponent).fold(f64::NEG_INFINITY, f64::max);
    largest + terms.map(|(factor, exponent)| factor * (exponent - largest).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    fn summed_loss(loss: Loss, rows: impl Iterator<Item = (f64, f64)>) -> f64 {
        let mut null = NullModel::new(loss);
        rows.for_each(|(target, offset)| null.add(target, offset, 1.0));
        null.summed_loss()
    }

    #[test]
    fn blocks_of_zeros_and_huge_offsets_give_the_loss_at_the_best_intercept() {
        // Half of the rows are 0 and half are 2, at one offset: the best prediction is 1.
        let rows = (0..6 * BLOCK_ROWS).map(|row| (if row < 3 * BLOCK_ROWS { 0.0 } else { 2.0 }, 5000.0));
        let expected = 3.0 * BLOCK_ROWS as f64 * 2.0 * 2_f64.ln();
        assert_relative_eq!(summed_loss(Loss::Poisson, rows), expected, max_relative = 1e-9);
    }

    #[test]
    fn targets_in_proportion_to_their_exposures_leave_nothing_to_explain() {
        for loss in [Loss::Poisson, Loss::Gamma, Loss::Tweedie { power: 1.5 }] {
            assert_eq!(summed_loss(loss, (1..3000).map(f64::from).map(|years| (0.3 * years, years.ln()))), 0.0);
        }
        assert_eq!(summed_loss(Loss::Poisson, [(0.0, f64::NEG_INFINITY), (0.0, 1.0)].into_iter()), 0.0);
    }
}
