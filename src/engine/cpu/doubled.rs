//! A pass in doubled precision, for the last digits of small problems.

use fearless_simd::{dispatch, prelude::*};

use super::Cpu;
use super::kernels::{lanes, load, splat};
use crate::data::{Dataset, Dense, Real, Scaling, Vector, with_dense};
use crate::engine::Sums;

/// An unevaluated sum of two vectors, good to about 32 digits.
#[derive(Clone, Copy)]
struct Doubled<S: Simd> {
    high: S::f64s,
    low: S::f64s,
}

impl<S: Simd> Doubled<S> {
    /// `a + b` exactly (Knuth's two-sum).
    #[inline(always)]
    fn sum(a: S::f64s, b: S::f64s) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// `a * b` exactly.
    #[inline(always)]
    fn product(a: S::f64s, b: S::f64s) -> Self {
        let high = a * b;
        Self { high, low: a.mul_sub_precise(b, high) }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let Self { high, low } = Self::sum(self.high, other.high);
        Self { high, low: low + (self.low + other.low) }
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let Self { high, low } = Self::product(self.high, other.high);
        Self { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, low)) }
    }

    #[inline(always)]
    fn add_lanes(self, simd: S) -> f64 {
        let lane = |k: usize| Self { high: splat(simd, self.high[k]), low: splat(simd, self.low[k]) };
        let mut total = lane(0);
        for k in 1..lanes::<S, f64>() {
            total = total.plus(lane(k));
        }
        total.high[0] + total.low[0]
    }
}

/// The sums of the squared loss in `units`, for a `model` in the data's own units.
pub(super) fn doubled_sums(cpu: Cpu, data: &Dataset<'_>, units: &Scaling, model: &[f64]) -> Sums {
    let mut sums = Sums { losses: Vec::new(), gradient: Vec::new(), weight: data.rows() as f64 };
    let x = data.x.to_dense();
    for (y, model) in data.y.iter().zip(model.chunks(data.columns() + 1)) {
        with_dense!(x, x => dispatch!(cpu.level, simd => add_target(simd, data, (x, y), units, model, &mut sums)));
    }
    sums
}

#[inline(always)]
fn add_target<S: Simd, T: Real>(
    simd: S,
    data: &Dataset<'_>,
    (x, y): (Dense<'_, T>, &Vector<'_>),
    units: &Scaling,
    model: &[f64],
    sums: &mut Sums,
) {
    let (lanes, zero, d) = (lanes::<S, f64>(), splat(simd, 0.0_f64), x.columns);
    let exact = |high| Doubled::<S> { high, low: zero };
    let (down, across) = x.order.strides(x.rows, d);
    // Rescaling by a power of two is exact, and keeps the products in range.
    let unit = units.score_scale.log2().round().exp2();
    let (mut gradient, mut loss) = (vec![exact(zero); d + 1], zero);
    // One lane a row: the features, then the target and the weight.
    let mut block = vec![0.0; (d + 2) * lanes];

    let mut counted = (0..x.rows).filter(|&row| data.weight(row) > 0.0).peekable();
    while counted.peek().is_some() {
        block[(d + 1) * lanes..].fill(0.0);
        for (lane, row) in counted.by_ref().take(lanes).enumerate() {
            for j in 0..d {
                block[j * lanes + lane] = x.get(row * down + j * across);
            }
            block[d * lanes + lane] = y.get(row);
            block[(d + 1) * lanes + lane] = data.weight(row);
        }
        let column = |j: usize| load::<S, f64>(simd, &block, j * lanes);

        let mut residual = Doubled::<S>::sum(splat(simd, model[d]), -column(d));
        for (j, &slope) in model[..d].iter().enumerate() {
            residual = residual.plus(Doubled::product(column(j), splat(simd, slope)));
        }
        let residual = Doubled::<S>::sum(residual.high / unit, residual.low / unit);
        let weighted = residual.times(exact(column(d + 1)));
        loss = weighted.high.mul_add(residual.high, loss);
        for (j, &centre) in units.centres.iter().enumerate() {
            gradient[j] = gradient[j].plus(weighted.times(Doubled::sum(column(j), splat(simd, -centre))));
        }
        gradient[d] = gradient[d].plus(weighted);
    }

    let to_units = unit / units.score_scale;
    for (j, scale) in units.scales.iter().chain([&1.0]).enumerate() {
        sums.gradient.push(gradient[j].add_lanes(simd) * to_units / scale);
    }
    sums.losses.push(loss.reduce_sum() * to_units * to_units / 2.0);
}
