//! The penalty, and the corner that its l1 part makes at 0.

/// `l1 |w|₁ + l2 |w|² / 2`, on every coefficient but the intercept.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Penalty {
    /// The lasso's part, which sets coefficients to exactly 0.
    pub l1: f64,
    /// The ridge's part.
    pub l2: f64,
}

impl Penalty {
    pub(crate) fn is_zero(self) -> bool {
        self.l1 == 0.0 && self.l2 == 0.0
    }
}

/// The l1 penalty and the sign constraint of one variable: what it costs for each unit above and below 0.
/// `shaders/descent.wgsl` has the GPU's copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct L1Term {
    pub above: f64,
    /// Infinite if the variable may not be negative.
    pub below: f64,
}

impl L1Term {
    /// Keeps a variable at 0.
    pub const HELD: Self = Self { above: f64::MAX, below: f64::MAX };

    /// This term for an l1 penalty that is `factor` times as large. A sign constraint stays.
    pub fn times(self, factor: f64) -> Self {
        Self {
            above: factor * self.above,
            below: if self.below.is_finite() { factor * self.below } else { self.below },
        }
    }

    pub fn is_smooth(self) -> bool {
        self.below == 0.0
    }

    pub fn value(self, theta: f64) -> f64 {
        if theta < 0.0 { -self.below * theta } else { self.above * theta }
    }

    /// The change of the value from `from` to `to`, without cancellation.
    pub fn change(self, from: f64, to: f64) -> f64 {
        if from * to > 0.0 { self.slope(from, 0.0) * (to - from) } else { self.value(to) - self.value(from) }
    }

    /// The slope of the whole objective that is nearest to 0, given that of its `smooth` part.
    /// It is 0 where the variable is optimal.
    pub fn slope(self, theta: f64, smooth: f64) -> f64 {
        match theta {
            0.0 => (smooth + self.above).min(0.0) + (smooth - self.below).max(0.0),
            ..0.0 => smooth - self.below,
            _ => smooth + self.above,
        }
    }

    /// For a variable at 0 where the smooth part has this `slope`: by how much that exceeds what the term
    /// can hold. It is negative where the KKT conditions hold with room to spare.
    pub fn violation(self, slope: f64) -> f64 {
        (-slope - self.above).max(slope - self.below)
    }

    /// The proximal step: the minimum of `(theta - free)² / (2 rate)` plus the value.
    pub fn shrink(self, free: f64, rate: f64) -> f64 {
        (free - rate * self.above).max(0.0) + (free + rate * self.below).min(0.0)
    }
}
