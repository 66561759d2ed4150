//! Vectors of either precision, borrowed where their memory allows.

use std::borrow::Cow;

use ndarray::{Array1, ArrayView1};

use super::matrix::into_vec;
use super::{Pager, Real, Values};

/// A vector of `f32` or `f64`, made with `into()` from an ndarray view or array.
#[derive(Clone, Debug)]
pub struct Vector<'a>(Values<'a>, Option<&'a Pager>);

impl<'a> Vector<'a> {
    /// These `values`, which may lie in one of the files of a `pager`.
    pub(crate) fn paged(values: &'a [f64], pager: Option<&'a Pager>) -> Self {
        Self(Values::F64(values.into()), pager)
    }

    pub(crate) fn view(&self) -> Vector<'_> {
        Vector(self.0.borrowed(), self.1)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> f64 {
        self.0.touch(self.1, index..index + 1, false);
        self.0.get(index)
    }

    /// Where element `index` is, or would be, for prefetching.
    #[inline(always)]
    pub(crate) fn address(&self, index: usize) -> *const u8 {
        let (bytes, size) = self.0.bytes();
        bytes.as_ptr().wrapping_add(index * size)
    }

    /// Fills `out` with `(value - centre) * factor`, from element `first` on.
    #[inline(always)]
    pub(crate) fn read<A: Real>(&self, first: usize, centre: f64, factor: f64, out: &mut [A]) {
        #[inline(always)]
        fn convert<T: Real, A: Real>(values: &[T], centre: f64, factor: f64, out: &mut [A]) {
            for (out, &value) in out.iter_mut().zip(values) {
                *out = A::nearest((value.into() - centre) * factor);
            }
        }
        self.0.touch(self.1, first..first + out.len(), true);
        match &self.0 {
            Values::F32(values) => convert(&values[first..], centre, factor, out),
            Values::F64(values) => convert(&values[first..], centre, factor, out),
            _ => unreachable!("a vector is made of `Real` numbers"),
        }
    }

    pub(crate) fn check_finite(&self, array: &'static str) -> crate::Result<()> {
        match self.0.first_not_finite(self.1) {
            Some(row) => Err(crate::Error::NotFinite { array, row, column: None, value: self.get(row) }),
            None => Ok(()),
        }
    }
}

impl<'a, T: Real> From<ArrayView1<'a, T>> for Vector<'a> {
    fn from(view: ArrayView1<'a, T>) -> Self {
        Self(T::erase(view.to_slice().map_or_else(|| view.to_vec().into(), Cow::Borrowed)), None)
    }
}

impl<T: Real> From<Array1<T>> for Vector<'_> {
    fn from(array: Array1<T>) -> Self {
        Self(T::erase(into_vec(array).into()), None)
    }
}
