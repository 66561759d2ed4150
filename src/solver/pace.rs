//! Whether steps along the diagonal will arrive before a factor would have paid for itself.

/// After each step, the least distance from the optimum so far, as a multiple of what is allowed.
#[derive(Default)]
pub(super) struct Pace(Vec<f64>);

impl Pace {
    /// Notes one more step, and returns whether more than `limit` in all are to be expected.
    pub fn is_too_slow(&mut self, distance: f64, limit: usize) -> bool {
        let least = *self.0.push_mut(self.0.last().map_or(distance, |last| last.min(distance)));
        // The first steps gain the most, so only the later half counts.
        let half = self.0.len() / 2;
        let gained = (self.0[self.0.len() - 1 - half] / least).ln();
        self.0.len() > (limit / 8).max(8)
            && half as f64 * least.ln() > limit.saturating_sub(self.0.len()) as f64 * gained
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_cannot_arrive_in_time_is_given_up_early() {
        let given_up_at = |rate: f64| {
            let (mut pace, distances) = (Pace::default(), std::iter::successors(Some(1e12), |last| Some(last * rate)));
            distances.take_while(|&distance| distance > 1.0).position(|distance| pace.is_too_slow(distance, 160))
        };
        // These take 124 and 263 steps.
        assert_eq!([0.8, 0.9].map(given_up_at), [None, Some(20)]);
    }
}
