//! The two floating-point types.

use super::Element;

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
}

/// `f32` or `f64`.
pub trait Real: Element + fearless_simd::SimdFloatElement + bytemuck::Pod + Into<f64> {
    /// Which of the two this is.
    const PRECISION: Precision;

    /// The nearest value of this type.
    fn nearest(value: f64) -> Self;
}

impl Real for f32 {
    const PRECISION: Precision = Precision::F32;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const PRECISION: Precision = Precision::F64;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}
