//! The arithmetic that losses are written in: one `f64`, or a SIMD vector with its own exp and log.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::ops::{Add, Div, Mul, Neg, Sub};

use fearless_simd::prelude::*;

use crate::data::{Precision, Real};

/// One number for each of some rows.
pub(crate) trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// `e` to the power of plus or minus this leaves room for further products.
    const REACH: f64;

    fn constant(self, value: f64) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn abs(self) -> Self;
    fn if_positive(self, then: Self, otherwise: Self) -> Self;
    /// `e^x` and `e^x - 1`.
    fn exponentials(self) -> [Self; 2];
    /// For normal, positive numbers.
    fn ln(self) -> Self;

    /// `ln(1 + x)` for `x >= 0`, also where `1 + x` rounds to 1.
    #[inline(always)]
    fn ln_1p(self) -> Self {
        let one = self.constant(1.0);
        let sum = one + self;
        sum.ln() + (self - (sum - one)) / sum
    }
}

impl Lanes for f64 {
    const REACH: f64 = 500.0;

    fn constant(self, value: f64) -> Self {
        value
    }

    fn max(self, other: Self) -> Self {
        self.max(other)
    }

    fn min(self, other: Self) -> Self {
        self.min(other)
    }

    fn abs(self) -> Self {
        self.abs()
    }

    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        if self > 0.0 { then } else { otherwise }
    }

    fn exponentials(self) -> [Self; 2] {
        let power = self.exp();
        [power, if self.abs() < 0.5 { self.exp_m1() } else { power - 1.0 }]
    }

    fn ln(self) -> Self {
        self.ln()
    }
}

/// A SIMD vector of `A`.
#[derive(Clone, Copy)]
pub(crate) struct Pack<S: Simd, A: Real>(pub A::Native<S>);

macro_rules! operators {
    ($($name:ident $method:ident),+) => {$(
        impl<S: Simd, A: Real> $name for Pack<S, A> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )+};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<S: Simd, A: Real> Neg for Pack<S, A> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl<S: Simd, A: Real> Pack<S, A> {
    const SINGLE: bool = matches!(A::PRECISION, Precision::F32);
    const MANTISSA: u32 = if Self::SINGLE { 23 } else { 52 };
    const BIAS: f64 = if Self::SINGLE { 127.0 } else { 1023.0 };
    /// The numbers from this to twice this are the whole ones, with their value in their last bits.
    const WHOLE: f64 = (1_u64 << Self::MANTISSA) as f64;

    /// `Σ coefficients[k] x^k`
    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        let mut sum = self.constant(coefficients[coefficients.len() - 1]).0;
        for &coefficient in coefficients.iter().rev().skip(1) {
            sum = sum.mul_add(self.0, self.constant(coefficient).0);
        }
        Self(sum)
    }
}

/// The series of `(e^r - 1) / r`, and of `2 atanh(s) / s` in `s²`.
const SERIES: [[f64; 13]; 2] = {
    let (mut series, mut k) = ([[1.0; 13], [2.0; 13]], 1);
    while k < 13 {
        series[0][k] = series[0][k - 1] / (k + 1) as f64;
        series[1][k] = 2.0 / (2 * k + 1) as f64;
        k += 1;
    }
    series
};

impl<S: Simd, A: Real> Lanes for Pack<S, A> {
    const REACH: f64 = if Self::SINGLE { 50.0 } else { 500.0 };

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self(A::Native::<S>::splat(self.0.token(), A::nearest(value)))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs())
    }

    #[inline(always)]
    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        Self(self.0.simd_gt(A::default()).select(then.0, otherwise.0))
    }

    /// `e^x = 2^n e^r`, with `|r| <= ln 2 / 2`. It stays far above the subnormal numbers, which are slow.
    #[inline(always)]
    fn exponentials(self) -> [Self; 2] {
        // The first part has so few digits that its product with `n` is exact.
        const LN_2_PARTS: [f64; 2] = [0.693_359_375, -2.121_944_400_546_905_8e-4];
        let x = self.max(self.constant(-1.2 * Self::REACH)).min(self.constant((Self::BIAS + 1.0) * LN_2));
        let (one, shift) = (self.constant(1.0), self.constant(Self::WHOLE + Self::BIAS));
        let exponent = x * self.constant(LOG2_E) + shift;
        let n = exponent - shift;
        let r = x - n * self.constant(LN_2_PARTS[0]) - n * self.constant(LN_2_PARTS[1]);
        let near = r * r.polynomial(&SERIES[0][..if Self::SINGLE { 7 } else { 13 }]);
        let power = Self(A::Native::<S>::from_bits(exponent.0.to_bits() << Self::MANTISSA)) * (one + near);
        [power, n.abs().if_positive(power - one, near)]
    }

    /// `x = 2^n m`, with `m` within a factor of √2 of 1, and `ln m = 2 atanh((m - 1) / (m + 1))`.
    #[inline(always)]
    fn ln(self) -> Self {
        let (one, whole) = (self.constant(1.0), self.constant(Self::WHOLE));
        let raised = self.0.to_bits() + one.0.to_bits();
        let exponent = (raised - self.constant(FRAC_1_SQRT_2).0.to_bits()) >> Self::MANTISSA;
        let m = Self(A::Native::<S>::from_bits(raised - (exponent << Self::MANTISSA)));
        let n = Self(A::Native::<S>::from_bits(exponent + whole.0.to_bits())) - self.constant(Self::WHOLE + Self::BIAS);
        let s = (m - one) / (m + one);
        n * self.constant(LN_2) + s * (s * s).polynomial(&SERIES[1][..if Self::SINGLE { 5 } else { 11 }])
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    fn check<S: Simd, A: Real>(simd: S) {
        let close = |found: Pack<S, A>, exact: f64, x: f64| {
            let error = (found.0[0].into() - exact).abs();
            assert!(error <= 4.0 * A::PRECISION.epsilon() * exact.abs(), "{:e} for {exact:e} at {x:e}", found.0[0]);
        };
        let pack = |x: f64| Pack::<S, A>(A::Native::<S>::splat(simd, A::nearest(x)));
        for k in -20_000..=20_000 {
            let x: f64 = A::nearest((f64::from(k) / 20_000.0).powi(5) * Pack::<S, A>::REACH).into();
            let [power, less_one] = pack(x).exponentials();
            close(power, x.exp(), x);
            close(less_one, x.exp_m1(), x);
            let y: f64 = power.0[0].into();
            close(power.ln(), y.ln(), y);
            close(power.ln_1p(), y.ln_1p(), y);
        }
        assert_eq!(pack(1e4).exponentials().map(|found| found.0[0].into()), [f64::INFINITY; 2]);
        assert!((0.0..1e-25).contains(&pack(-1e4).exponentials()[0].0[0].into()));
    }

    #[test]
    fn exp_and_log_are_right_to_a_few_units_in_the_last_place() {
        for level in [Level::new(), Level::baseline()] {
            dispatch!(level, simd => { check::<_, f32>(simd); check::<_, f64>(simd) });
        }
    }
}
