//! The types that a matrix can store. Those narrower than `f32` are widened as they are read, a few rows at a time.

use std::borrow::Cow;
use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Pager, Precision};

/// A type that a dense [`Matrix`](crate::Matrix) can store: `f64`, `f32`, [`half::f16`], [`half::bf16`], `i8`, `u8` or `bool`.
pub trait Element: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    fn erase(values: Cow<'_, [Self]>) -> Values<'_>;
}

/// Which [`Element`] a matrix stores. A `bool` is stored as a `u8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ElementType {
    F64,
    F32,
    F16,
    Bf16,
    I8,
    U8,
}

impl ElementType {
    pub fn bytes(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::I8 | Self::U8 => 1,
        }
    }

    /// The narrowest arithmetic that holds every value exactly.
    pub fn precision(self) -> Precision {
        if self == Self::F64 { Precision::F64 } else { Precision::F32 }
    }
}

/// Contiguous numbers of any [`Element`] type.
#[derive(Clone, Debug)]
pub enum Values<'a> {
    F64(Cow<'a, [f64]>),
    F32(Cow<'a, [f32]>),
    F16(Cow<'a, [f16]>),
    Bf16(Cow<'a, [bf16]>),
    I8(Cow<'a, [i8]>),
    U8(Cow<'a, [u8]>),
}

macro_rules! elements {
    ($($variant:ident: $type:ty),+) => {
        $(impl Element for $type {
            fn erase(values: Cow<'_, [Self]>) -> Values<'_> {
                Values::$variant(values)
            }
        })+

        impl Values<'_> {
            pub(crate) fn element_type(&self) -> ElementType {
                match self {
                    $(Self::$variant(_) => ElementType::$variant,)+
                }
            }
        }
    };
}
elements!(F64: f64, F32: f32, F16: f16, Bf16: bf16, I8: i8, U8: u8);

impl Element for bool {
    fn erase(values: Cow<'_, [Self]>) -> Values<'_> {
        Values::U8(match values {
            Cow::Borrowed(values) => bytemuck::cast_slice(values).into(),
            Cow::Owned(values) => values.into_iter().map(u8::from).collect(),
        })
    }
}

/// Evaluates an expression with the slice that some [`Values`] hold, whatever its type.
macro_rules! with_slice {
    ($values:expr, $slice:ident => $body:expr) => {
        with_slice!($values, $slice => $body, F64 F32 F16 Bf16 I8 U8)
    };
    ($values:expr, $slice:ident => $body:expr, $($variant:ident)+) => {
        match $values {
            $($crate::data::Values::$variant(values) => {
                let $slice = &values[..];
                $body
            })+
        }
    };
}
pub(super) use with_slice;

impl Values<'_> {
    pub(super) fn len(&self) -> usize {
        with_slice!(self, values => values.len())
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> f64 {
        fn to_f64(value: impl Into<f64>) -> f64 {
            value.into()
        }
        with_slice!(self, values => to_f64(values[index]))
    }

    pub(super) fn borrowed(&self) -> Values<'_> {
        with_slice!(self, values => Element::erase(values.into()))
    }

    /// The memory of all values, and the size of each.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> (&[u8], usize) {
        fn of<T: bytemuck::Pod>(values: &[T]) -> (&[u8], usize) {
            (bytemuck::cast_slice(values), size_of::<T>())
        }
        with_slice!(self, values => of(values))
    }

    #[inline(always)]
    pub(super) fn touch(&self, pager: Option<&Pager>, positions: Range<usize>, in_order: bool) {
        if let Some(pager) = pager {
            let (bytes, size) = self.bytes();
            pager.touch(&bytes[positions.start * size..positions.end * size], in_order);
        }
    }

    pub(super) fn first_not_finite(&self, pager: Option<&Pager>) -> Option<usize> {
        fn find<T: Copy + Into<f64>>(values: &[T], pager: Option<&Pager>) -> Option<usize> {
            let pieces =
                values.chunks(1 << 16).inspect(|piece| pager.iter().for_each(|pager| pager.touch(piece, true)));
            pieces.flatten().position(|&value| !value.into().is_finite())
        }
        with_slice!(self, values => find(values, pager))
    }

    /// Fills `out` with the values from position `first` on, in the instruction set of the caller.
    #[inline(always)]
    pub(super) fn widen(&self, first: usize, out: &mut [f32]) {
        #[inline(always)]
        fn convert<T: Copy>(values: &[T], out: &mut [f32], widened: impl Fn(T) -> f32) {
            out.iter_mut().zip(values).for_each(|(out, &value)| *out = widened(value));
        }
        let run = first..first + out.len();
        match self {
            Self::F16(values) => widen_halves(&values[run], out),
            // The library's conversion treats NaN apart, which keeps it from being vectorised.
            Self::Bf16(values) => convert(&values[run], out, |value| f32::from_bits(u32::from(value.to_bits()) << 16)),
            Self::I8(values) => convert(&values[run], out, f32::from),
            Self::U8(values) => convert(&values[run], out, f32::from),
            Self::F32(_) | Self::F64(_) => unreachable!("these are read in place"),
        }
    }
}

/// The library makes a function call for every eight values, which takes longer than a pass does.
#[inline(always)]
fn widen_halves(values: &[f16], out: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "f16c")]
        fn by_eights(values: &[f16], out: &mut [f32]) {
            let ((eights, rest), (outs, out_rest)) = (values.as_chunks::<8>(), out.as_chunks_mut::<8>());
            for (out, &eight) in outs.iter_mut().zip(eights) {
                *out = bytemuck::cast(std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(eight)));
            }
            out_rest.iter_mut().zip(rest).for_each(|(out, value)| *out = value.to_f32());
        }
        // SAFETY: the processor has these instructions.
        return unsafe { by_eights(values, out) };
    }
    values.convert_to_f32_slice(out);
}
