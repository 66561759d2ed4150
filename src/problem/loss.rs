//! Losses, as functions of a score and a target. `shaders/loss.wgsl` is the GPU's copy.

use fearless_simd::prelude::*;

use crate::data::Real;

/// The value `(score - target)² / 2` and its derivative by the score, for a vector of rows.
#[inline(always)]
pub(crate) fn squared<S: Simd, A: Real>(score: A::Native<S>, target: A::Native<S>) -> [A::Native<S>; 2] {
    let residual = score - target;
    [residual * residual * A::nearest(0.5), residual]
}
