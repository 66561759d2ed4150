//! A dense matrix as the CPU's kernels read it: as `f32` or `f64`, whatever it stores.

use std::ops::Range;

use super::{Matrix, Order, Pager, Precision, Real, Values};

/// A [`Matrix`] whose values are read as `T`.
#[derive(Clone, Copy)]
pub(crate) struct Dense<'a, T> {
    /// The values, if they are stored as `T`. It is empty otherwise.
    pub in_place: &'a [T],
    stored: &'a Values<'a>,
    start: &'a [u8],
    /// The size of one stored value.
    pub element_bytes: usize,
    pub rows: usize,
    pub columns: usize,
    pub order: Order,
    pager: Option<&'a Pager>,
}

impl Matrix<'_> {
    /// `T` must be the type of its [`precision`](Self::precision).
    pub(crate) fn dense<T: Real>(&self) -> Dense<'_, T> {
        assert!(!self.is_sparse() && self.selection.is_none() && T::PRECISION == self.precision());
        let (start, element_bytes) = self.values.bytes();
        Dense {
            in_place: if element_bytes == size_of::<T>() { bytemuck::cast_slice(start) } else { &[] },
            stored: &self.values,
            start,
            element_bytes,
            rows: self.rows,
            columns: self.columns,
            order: self.order,
            pager: self.pager,
        }
    }
}

impl<'a, T: Real> Dense<'a, T> {
    /// Whether its values are stored in a narrower type than `T`.
    #[inline(always)]
    pub fn is_narrow(&self) -> bool {
        T::PRECISION == Precision::F32 && self.element_bytes < size_of::<T>()
    }

    /// Must come before `rows` are read. If `in_order`, those after them are next.
    #[inline(always)]
    pub fn touch(&self, rows: Range<usize>, in_order: bool) {
        self.stored.touch(self.pager, rows.start * self.columns..rows.end * self.columns, in_order);
    }

    /// Where the value at `position` is, or would be, for prefetching.
    #[inline(always)]
    pub fn address(&self, position: usize) -> *const u8 {
        self.start.as_ptr().wrapping_add(position * self.element_bytes)
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> f64 {
        if self.is_narrow() { self.stored.get(position) } else { self.in_place[position].into() }
    }

    /// Fills `out` with the values from position `first` on.
    #[inline(always)]
    pub fn copy(&self, first: usize, out: &mut [T]) {
        match self.is_narrow() {
            true => self.stored.widen(first, bytemuck::cast_slice_mut(out)),
            false => out.copy_from_slice(&self.in_place[first..][..out.len()]),
        }
    }

    /// The `length` values from position `first` on: in place, or widened into `scratch`.
    #[inline(always)]
    pub fn run<'s>(&self, first: usize, length: usize, scratch: &'s mut Vec<T>) -> &'s [T]
    where
        'a: 's,
    {
        if !self.is_narrow() {
            return &self.in_place[first..][..length];
        }
        scratch.resize(length, T::default());
        self.copy(first, scratch);
        scratch
    }
}

/// Evaluates an expression with a [`Matrix`] as the [`Dense`] of its precision.
macro_rules! with_dense {
    ($matrix:expr, $dense:ident => $body:expr) => {
        match $matrix.precision() {
            $crate::data::Precision::F32 => {
                let $dense = $matrix.dense::<f32>();
                $body
            }
            $crate::data::Precision::F64 => {
                let $dense = $matrix.dense::<f64>();
                $body
            }
        }
    };
}
pub(crate) use with_dense;
