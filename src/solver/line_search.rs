//! The search along a direction for a point where J is lower and its slope flatter.

use crate::Result;

/// What is known of the line at its start.
pub(super) struct Line {
    pub value: f64,
    pub slope: f64,
    /// Where J moves by no more than this, only the slope can tell a good step.
    pub noise: f64,
    /// No step is longer.
    pub longest: f64,
}

impl Line {
    /// Searches from `length`. `probe` gives a point, with J and the slope there. Returns the point
    /// that meets Wolfe's conditions, or else the best that is lower.
    pub fn search<T>(&self, mut length: f64, mut probe: impl FnMut(f64) -> Result<(T, f64, f64)>) -> Result<Option<T>> {
        let (mut short, mut long) = ((0.0, self.value, self.slope), (f64::INFINITY, f64::NAN, f64::NAN));
        let (mut best, mut level_probes, mut least_share) = (None, 0, 0.1_f64);
        for _ in 0..60 {
            let (point, value, slope) = probe(length)?;
            let is_level = (value - self.value).abs() <= self.noise;
            let is_lower =
                if is_level { slope <= -0.8 * self.slope } else { value < self.value + 1e-4 * length * self.slope };
            if !(slope.is_finite() && is_lower) {
                long = (length, value, slope);
            } else if slope < 0.9 * self.slope && length < self.longest {
                (short, best) = ((length, value, slope), Some(point));
            } else {
                return Ok(Some(point));
            }
            // Slopes that are rounding noise lead nowhere.
            level_probes += usize::from(is_level && long.0.is_finite());
            if level_probes > 6 {
                break;
            }
            length = if long.0.is_infinite() {
                (4.0 * length).min(self.longest)
            } else if short.0 > 0.0 && long.0 > 16.0 * short.0 {
                short.0.sqrt() * long.0.sqrt()
            } else {
                // The secant is right for a parabola, and the meeting of the tangents for a corner.
                let (width, turn) = (long.0 - short.0, long.2 - short.2);
                let corner = if is_level { 0.5 } else { (long.2 - (long.1 - short.1) / width) / turn };
                let share = (-short.2 / turn).min(corner).max(if short.0 > 0.0 { 0.1 } else { least_share }).min(0.5);
                // A direction with next to no curvature can be too long by many orders of magnitude.
                least_share = least_share.powf(1.5).max(1e-8);
                short.0 + share * width
            };
        }
        Ok(best)
    }
}
