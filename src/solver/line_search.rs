//! The search along a direction for a point that meets the Wolfe conditions: J is lower, and its slope flatter.

use crate::Result;

/// J must fall by this fraction of what its slope promises (Armijo's condition).
const SUFFICIENT_DECREASE: f64 = 1e-4;
/// The slope must flatten to this fraction (the curvature condition).
const FLATTENING: f64 = 0.9;
/// Where J is level within its noise, the slope may turn upwards to this fraction (the approximate Wolfe condition).
const LEVEL_OVERSHOOT: f64 = 0.8;
/// The most probes, and the most that follow slopes alone, which may be rounding noise.
const MOST_PROBES: usize = 60;
const MOST_LEVEL_PROBES: usize = 6;
/// A step that is too short grows by this factor.
const GROWTH: f64 = 4.0;
/// A bracket whose ends differ by more than this factor is halved on a logarithmic scale.
const WIDE_BRACKET: f64 = 16.0;
/// Interpolation moves at least this fraction into the bracket. Until a short step is found, that fraction shrinks
/// by this power at each probe, because a direction with next to no curvature can be too long by many orders of magnitude.
const LEAST_FRACTION: f64 = 0.1;
const ACCELERATION: f64 = 1.5;
const TINIEST_FRACTION: f64 = 1e-8;

/// J and its slope at some length along the line.
#[derive(Clone, Copy)]
struct Probe {
    length: f64,
    value: f64,
    slope: f64,
}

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
    /// Searches from `length`. `probe` gives a point, with J and the slope there. Returns the point that
    /// meets the Wolfe conditions, or else the best that is lower, with its length.
    pub fn search<T>(
        &self,
        mut length: f64,
        mut probe: impl FnMut(f64) -> Result<(T, f64, f64)>,
    ) -> Result<Option<(T, f64)>> {
        let mut short = Probe { length: 0.0, value: self.value, slope: self.slope };
        let mut long: Option<Probe> = None;
        let mut best = None;
        let mut level_probes = 0;
        let mut least_fraction = LEAST_FRACTION;
        for _ in 0..MOST_PROBES {
            let (point, value, slope) = probe(length)?;
            let is_level = (value - self.value).abs() <= self.noise;
            let is_lower = match is_level {
                true => slope <= -LEVEL_OVERSHOOT * self.slope,
                false => value < self.value + SUFFICIENT_DECREASE * length * self.slope,
            };
            if !(slope.is_finite() && is_lower) {
                long = Some(Probe { length, value, slope });
            } else if slope < FLATTENING * self.slope && length < self.longest {
                short = Probe { length, value, slope };
                best = Some((point, length));
            } else {
                return Ok(Some((point, length)));
            }
            level_probes += usize::from(is_level && long.is_some());
            if level_probes > MOST_LEVEL_PROBES {
                break;
            }
            length = match long {
                None => (GROWTH * length).min(self.longest),
                Some(long) if short.length > 0.0 && long.length > WIDE_BRACKET * short.length => {
                    short.length.sqrt() * long.length.sqrt()
                }
                Some(long) => {
                    // The secant is right for a parabola, and the meeting of the tangents for a corner.
                    let width = long.length - short.length;
                    let turn = long.slope - short.slope;
                    let corner = if is_level { 0.5 } else { (long.slope - (long.value - short.value) / width) / turn };
                    let least = if short.length > 0.0 { LEAST_FRACTION } else { least_fraction };
                    least_fraction = least_fraction.powf(ACCELERATION).max(TINIEST_FRACTION);
                    short.length + (-short.slope / turn).min(corner).max(least).min(0.5) * width
                }
            };
        }
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length that is found on a function of the length that gives J and its slope, and the probes that it took.
    fn search(noise: f64, function: impl Fn(f64) -> (f64, f64)) -> (Option<f64>, usize) {
        let (value, slope) = function(0.0);
        let mut probes = 0;
        let found = Line { value, slope, noise, longest: 1e6 }.search(1.0, |length| {
            probes += 1;
            Ok(((), function(length).0, function(length).1))
        });
        (found.unwrap().map(|own| own.1), probes)
    }

    fn parabola(minimum: f64) -> impl Fn(f64) -> (f64, f64) {
        move |length| ((length - minimum).powi(2), 2.0 * (length - minimum))
    }

    #[test]
    fn a_good_step_is_taken_at_once_and_others_are_corrected() {
        assert_eq!(search(0.0, parabola(1.2)), (Some(1.0), 1));
        assert_eq!(search(0.0, parabola(0.25)), (Some(0.25), 2));
        assert_eq!(search(0.0, parabola(100.0)), (Some(16.0), 3));
    }

    #[test]
    fn a_step_that_overflows_by_many_orders_of_magnitude_is_cut_back() {
        let steep = |length: f64| ((1e15 * length).exp() - 2e15 * length, 1e15 * ((1e15 * length).exp() - 2.0));
        let (length, probes) = search(0.0, steep);
        assert!(steep(length.unwrap()).0 < 1.0 && probes < 15);
    }

    #[test]
    fn slopes_decide_where_the_values_are_noise() {
        assert_eq!(search(1e-9, |length| (1.0 + 1e-12 * length, parabola(0.25)(length).1)), (Some(0.25), 2));
        assert_eq!(search(1e-9, |length| (1.0, if length > 0.0 { 1.0 } else { -1.0 })).0, None);
    }
}
