//! The two floating-point types.

use std::borrow::Cow;

use super::Values;

/// A floating-point format, of stored values or of arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Single precision.
    F32,
    /// Double precision.
    F64,
}

impl Precision {
    /// The gap between 1 and the next number.
    pub(crate) fn epsilon(self) -> f64 {
        match self {
            Self::F32 => f32::EPSILON.into(),
            Self::F64 => f64::EPSILON,
        }
    }

    /// Whether products of `scale` with ordinary numbers stay well inside the range of this type.
    pub(crate) fn is_comfortable_with(self, scale: f64) -> bool {
        self == Self::F64 || (1e-25..1e25).contains(&scale)
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// `f32` or `f64`.
pub trait Real: fearless_simd::SimdFloatElement + bytemuck::Pod + Into<f64> + Send + Sync {
    /// Which of the two this is.
    const PRECISION: Precision;

    /// The nearest value of this type.
    fn nearest(value: f64) -> Self;

    #[doc(hidden)]
    fn erase(values: Cow<'_, [Self]>) -> Values<'_>;
}

impl Real for f32 {
    const PRECISION: Precision = Precision::F32;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }

    fn erase(values: Cow<'_, [Self]>) -> Values<'_> {
        Values::F32(values)
    }
}

impl Real for f64 {
    const PRECISION: Precision = Precision::F64;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }

    fn erase(values: Cow<'_, [Self]>) -> Values<'_> {
        Values::F64(values)
    }
}
